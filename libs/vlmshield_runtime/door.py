"""What a call passes on its way into a process, whichever protocol brings it."""

from collections.abc import Iterator
from contextlib import contextmanager

from vlmshield.errors import InvalidInputError, OverloadedError
from vlmshield_runtime.auth import Authenticator
from vlmshield_runtime.memory import MemoryBudget


class TooLargeError(InvalidInputError):
    """A body is past the limit."""


class Door:
    def __init__(
        self, authenticate: Authenticator, memory: MemoryBudget, max_calls: int, max_bytes: int
    ) -> None:
        self.authenticate = authenticate
        self.memory = memory
        self.max_bytes = max_bytes
        self._max_calls = max_calls
        self._calls = 0

    @contextmanager
    def enter(self) -> Iterator[None]:
        """Count a call, here and not in the server, which would refuse health checks too."""
        if self._calls >= self._max_calls:
            raise OverloadedError(f"the server already has {self._max_calls} calls; try again")
        self._calls += 1
        try:
            yield
        finally:
            self._calls -= 1

    def check_size(self, size_bytes: int) -> None:
        if size_bytes > self.max_bytes:
            raise TooLargeError(
                f"the request has {size_bytes:,} bytes or more; the limit is {self.max_bytes:,}"
            )
