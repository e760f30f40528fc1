"""A service's methods, as both the gRPC runner and the in-process stub call them."""

import asyncio
import logging
import traceback
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import Any, cast

from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message

from vlmshield.errors import DeadlineError, ShieldError

Handler = Callable[[str, Any], Awaitable[Message]]
"""Takes the tenant and the request."""

StreamHandler = Callable[[str, Any], AsyncGenerator[Message, None]]

Readiness = Callable[[], Awaitable[bool]]
"""Says whether a model that runs elsewhere can answer."""

_log = logging.getLogger(__name__)


async def _always() -> bool:
    return True


@contextmanager
def only_shield_errors(name: str) -> Iterator[None]:
    """Turn whatever the named piece of work raises into an error that a caller may see."""
    try:
        yield
    except ShieldError:
        raise
    except TimeoutError:
        raise DeadlineError(f"{name} did not finish in time; try again") from None
    except Exception as error:
        # The error's text may hold a prompt, so only its type and place are kept.
        place = "".join(traceback.format_tb(error.__traceback__))
        _log.error("%s raised %s\n%s", name, type(error).__name__, place)
        raise ShieldError(f"{name} failed unexpectedly; see the server's log") from None


class Endpoint:
    """Binds each method of a proto service to the logic that answers it."""

    def __init__(
        self,
        service: ServiceDescriptor,
        ready: Readiness = _always,
        **handlers: Handler | StreamHandler,
    ) -> None:
        self.service = service
        self.ready = ready
        self._handlers = {method.name: handlers[method.name] for method in service.methods}

    async def invoke(
        self, method: str, tenant: str, request: Message, timeout_seconds: float | None
    ) -> Message:
        """Answer within the deadline, or raise a `ShieldError`."""
        with only_shield_errors(f"{self.service.name}.{method}"):
            async with asyncio.timeout(timeout_seconds):
                return await cast(Handler, self._handlers[method])(tenant, request)

    async def stream(
        self, method: str, tenant: str, request: Message, send: Callable[[Message], Awaitable[None]]
    ) -> None:
        """Send each response of a streaming method. The transport cancels it at its deadline."""
        with only_shield_errors(f"{self.service.name}.{method}"):
            handler = cast(StreamHandler, self._handlers[method])
            async with aclosing(handler(tenant, request)) as responses:
                async for response in responses:
                    await send(response)
