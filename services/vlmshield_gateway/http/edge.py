"""What every HTTP route shares: keys, bodies, and errors in OpenAI's format."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from aiohttp import web

from vlmshield.errors import (
    AuthenticationError,
    DeadlineError,
    InvalidInputError,
    OverloadedError,
    ShieldError,
    UnavailableError,
    UpstreamError,
)
from vlmshield.v1.shield_pb2 import ProtectResponse
from vlmshield_gateway.metrics import action_name
from vlmshield_gateway.proxy.request import parse_object
from vlmshield_gateway.settings import Limits
from vlmshield_runtime.auth import is_loopback
from vlmshield_runtime.completions import Json, error_body
from vlmshield_runtime.door import Door, TooLargeError
from vlmshield_runtime.http import json_response
from vlmshield_runtime.llm import BadGatewayError
from vlmshield_runtime.memory import Grow

_BODY_SECONDS = 120
# The first that fits. OpenAI's clients retry 429 and every 5xx, unless told not to.
_STATUSES = (
    (TooLargeError, 413),
    (InvalidInputError, 400),
    (AuthenticationError, 401),
    (OverloadedError, 429),
    (DeadlineError, 504),
    (BadGatewayError, 502),
    (UnavailableError, 503),
    (ShieldError, 500),
)


def tenant_of(request: web.Request, door: Door) -> str:
    try:
        tenant = door.authenticate({})
    except AuthenticationError:
        names = ("authorization", "x-api-key")
        return door.authenticate({name: request.headers.get(name, "") for name in names})
    # With no keys, any page in the operator's browser could post here and spend the upstream's.
    origin = request.headers.get("Origin", "")
    web_page = origin == "null" or origin.startswith(("http://", "https://"))
    if web_page and not is_loopback(urlsplit(origin).hostname or ""):
        raise AuthenticationError(
            "a server without API keys takes no calls from other sites' pages"
        )
    return tenant


@asynccontextmanager
async def admitted(
    request: web.Request, door: Door, limits: Limits
) -> AsyncIterator[tuple[Json, Grow]]:
    """Count the call, and hold room for its JSON body while it lasts."""
    door.check_size(request.content_length or 0)
    with door.enter(), door.memory.admit() as grow:
        data = bytearray()
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                async for piece in request.content.iter_any():
                    door.check_size(len(data) + len(piece))
                    grow(len(piece))
                    data += piece
        except web.RequestPayloadError:
            raise InvalidInputError("the body does not match its Content-Encoding") from None
        body = parse_object(data, limits)
        del data
        yield body, grow


def verdict_headers(verdict: ProtectResponse) -> dict[str, str]:
    headers = {
        "x-vlmshield-action": action_name(verdict),
        "x-vlmshield-request-id": verdict.request_id,
    }
    if verdict.reasons:
        codes = dict.fromkeys(reason.code for reason in verdict.reasons)
        headers["x-vlmshield-reasons"] = ",".join(codes)
    return headers


def error_json(error: ShieldError) -> Json:
    return error_body(str(error), _status(error), error.status.lower())


def error_response(error: ShieldError) -> web.Response:
    if isinstance(error, UpstreamError):
        return web.Response(body=error.body, status=error.http_status, headers=error.headers)
    headers = {"retry-after": "1"} if error.retryable else {"x-should-retry": "false"}
    return json_response(error_json(error), _status(error), headers=headers)


def _status(error: ShieldError) -> int:
    return next(status for kind, status in _STATUSES if isinstance(error, kind))
