"""One budget for the request bodies and the decoded pixels that a process holds."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from vlmshield.errors import OverloadedError

Grow = Callable[[int], None]
"""Takes room for further bytes of a call as they arrive, or refuses them."""


class MemoryBudget:
    """Bodies are refused when there is no room for them; decoding waits for room."""

    def __init__(self, limit_bytes: int) -> None:
        self._limit = limit_bytes
        self._bodies = 0
        self._working = 0
        self._freed = asyncio.Event()

    @contextmanager
    def admit(self, size_bytes: int = 0) -> Iterator[Grow]:
        """Hold room for a request's body, or refuse it. Bodies may fill half of the budget."""
        held = 0

        def grow(more_bytes: int) -> None:
            nonlocal held
            if self._bodies > held and self._bodies + more_bytes > self._limit // 2:
                raise OverloadedError("the server's memory for requests is full; try again")
            self._bodies += more_bytes
            held += more_bytes

        if size_bytes:
            grow(size_bytes)
        try:
            yield grow
        finally:
            self._bodies -= held
            self._freed.set()

    @asynccontextmanager
    async def reserve(self, size_bytes: int) -> AsyncIterator[None]:
        """Wait for working memory. A job larger than the room that is left runs alone."""
        while self._working and self._bodies + self._working + size_bytes > self._limit:
            self._freed.clear()
            await self._freed.wait()
        self._working += size_bytes
        try:
            yield
        finally:
            self._working -= size_bytes
            self._freed.set()
