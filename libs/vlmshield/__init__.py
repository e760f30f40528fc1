"""The client of vlmshield, a firewall for vision-language models."""

from vlmshield._client import AsyncClient, Client
from vlmshield._verdict import Action, ReplyVerdict, Verdict
from vlmshield.errors import (
    AuthenticationError,
    DeadlineError,
    InvalidInputError,
    OverloadedError,
    SetupError,
    ShieldError,
    UnavailableError,
    UpstreamError,
)

__all__ = [
    "Action",
    "AsyncClient",
    "AuthenticationError",
    "Client",
    "DeadlineError",
    "InvalidInputError",
    "OverloadedError",
    "ReplyVerdict",
    "SetupError",
    "ShieldError",
    "UnavailableError",
    "UpstreamError",
    "Verdict",
]
