"""The errors that vlmshield raises, the same in one process and across gRPC."""

from collections.abc import Mapping


class ShieldError(Exception):
    """A request was not checked. The message names the cause and never quotes the request."""

    status = "INTERNAL"
    retryable = False


class InvalidInputError(ShieldError):
    """The request is malformed or past a limit."""

    status = "INVALID_ARGUMENT"


class AuthenticationError(ShieldError):
    """The API key is missing or unknown."""

    status = "UNAUTHENTICATED"


class SetupError(ShieldError):
    """A setting, a model file or a package is wrong or missing."""

    status = "FAILED_PRECONDITION"


class UnavailableError(ShieldError):
    """A check could not run just now."""

    status = "UNAVAILABLE"
    retryable = True


class DeadlineError(UnavailableError):
    """A check did not finish in time."""

    status = "DEADLINE_EXCEEDED"


class OverloadedError(UnavailableError):
    """The server has more work than it can hold."""

    status = "RESOURCE_EXHAUSTED"


class UpstreamError(ShieldError):
    """The model's own server answered with an error, which this carries."""

    def __init__(self, http_status: int, body: bytes, headers: Mapping[str, str]) -> None:
        super().__init__(f"the upstream answered with HTTP status {http_status}")
        self.http_status = http_status
        self.body = body
        self.headers = headers
        """Those that a caller needs, such as `retry-after`, in lower case."""
        self.retryable = http_status in (408, 409, 429) or http_status >= 500
        self.status = _UPSTREAM_STATUSES.get(
            http_status, "UNAVAILABLE" if self.retryable else "INVALID_ARGUMENT"
        )


# Not UNAUTHENTICATED, which would tell a caller that its own key is wrong.
_UPSTREAM_STATUSES = {
    401: "PERMISSION_DENIED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
}
_BY_STATUS = {
    kind.status: kind
    for kind in (
        InvalidInputError,
        AuthenticationError,
        SetupError,
        UnavailableError,
        DeadlineError,
        OverloadedError,
    )
}


def from_status(status: str, details: str) -> ShieldError:
    """Return the error for a gRPC status name."""
    # gRPC itself refuses an oversized message with the status for overload, but a retry cannot help.
    if status == OverloadedError.status and "larger than max" in details:
        return InvalidInputError(f"the message is past the size limit, in bytes: {details}")
    return _BY_STATUS.get(status, ShieldError)(details)
