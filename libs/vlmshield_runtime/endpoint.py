"""A service's methods, as both the gRPC runner and the in-process stub call them."""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message

from vlmshield.errors import DeadlineError, ShieldError

Handler = Callable[[str, Any], Awaitable[Message]]
"""Takes the tenant and the request."""

_log = logging.getLogger(__name__)


class Endpoint:
    """Binds each method of a proto service to the logic that answers it."""

    def __init__(self, service: ServiceDescriptor, **handlers: Handler) -> None:
        self.service = service
        self._handlers = {method.name: handlers[method.name] for method in service.methods}

    async def invoke(
        self, method: str, tenant: str, request: Message, timeout_seconds: float | None
    ) -> Message:
        """Answer within the deadline, or raise a `ShieldError`."""
        name = f"{self.service.name}.{method}"
        try:
            async with asyncio.timeout(timeout_seconds):
                return await self._handlers[method](tenant, request)
        except ShieldError:
            raise
        except TimeoutError:
            raise DeadlineError(f"{name} did not finish in time; try again") from None
        except Exception as error:
            # The error's text may hold a prompt, so only its type and place are kept.
            place = "".join(traceback.format_tb(error.__traceback__))
            _log.error("%s raised %s\n%s", name, type(error).__name__, place)
            raise ShieldError(f"{name} failed unexpectedly; see the server's log") from None
