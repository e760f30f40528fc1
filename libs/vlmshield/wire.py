"""What every gRPC caller of vlmshield shares."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import grpc

from vlmshield.errors import (
    AuthenticationError,
    ShieldError,
    UnavailableError,
    UpstreamError,
    from_status,
)

TENANT_HEADER = "x-vlmshield-tenant"
KEY_PATTERN = r"[!-~]+"
KEEPALIVE_MS = 30_000

_UPSTREAM_STATUS, _UPSTREAM_BODY = "x-upstream-status", "x-upstream-body-bin"
# Clients refuse more than 8 KiB of trailers.
_MAX_BODY_BYTES = 4_000

CHANNEL_OPTIONS = (
    # The default of 4 MiB is less than one purified screenshot.
    ("grpc.max_receive_message_length", -1),
    # By default a channel leaves a restarted server unused for up to two minutes.
    ("grpc.max_reconnect_backoff_ms", 1_000),
    # A call with no deadline must still end when its server vanishes without closing the connection.
    ("grpc.keepalive_time_ms", KEEPALIVE_MS),
    ("grpc.http2.max_pings_without_data", 0),
)


def key_metadata(key: str | None) -> tuple[tuple[str, str], ...]:
    if not key:
        return ()
    # gRPC's own complaint about a header would quote the key.
    if not re.fullmatch(KEY_PATTERN, key := key.strip()):
        raise AuthenticationError("an API key is printable ASCII without spaces")
    return (("authorization", f"Bearer {key}"),)


def error_trailers(error: ShieldError) -> tuple[tuple[str, str | bytes], ...]:
    if not isinstance(error, UpstreamError):
        return ()
    wait = error.headers.get("retry-after", "")
    return (
        (_UPSTREAM_STATUS, str(error.http_status)),
        (_UPSTREAM_BODY, error.body[:_MAX_BODY_BYTES]),
        *([("retry-after", wait)] if re.fullmatch("[ -~]{1,64}", wait) else []),
    )


@contextmanager
def shield_errors(address: str) -> Iterator[None]:
    """Raise our own error in place of a gRPC status."""
    try:
        yield
    except grpc.RpcError as error:
        trailers: dict[str, Any] = dict(cast(Any, error.trailing_metadata()) or ())
        if status := trailers.pop(_UPSTREAM_STATUS, None):
            raise UpstreamError(int(status), trailers.pop(_UPSTREAM_BODY), trailers) from None
        details = error.details() or ""
        if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
            raise UnavailableError(f"{address} is unavailable: {details}") from None
        raise from_status(error.code().name, details) from None
