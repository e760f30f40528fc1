"""Who is calling."""

import hashlib
import ipaddress
from collections.abc import Callable, Iterable, Mapping

from vlmshield.errors import AuthenticationError, InvalidInputError
from vlmshield.wire import TENANT_HEADER

DEFAULT_TENANT = "default"

Authenticator = Callable[[Mapping[str, str]], str]
"""Takes a call's metadata and returns its tenant, or raises."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def by_api_key(keys: Mapping[str, Iterable[str]]) -> Authenticator:
    """For the gateway: the key decides the tenant. With no tenants, every caller is the default one."""
    tenants = {_digest(key): tenant for tenant, own in keys.items() for key in own}

    def authenticate(metadata: Mapping[str, str]) -> str:
        if not keys:
            return DEFAULT_TENANT
        if tenant := tenants.get(_presented(metadata)):
            return tenant
        raise AuthenticationError(
            "the API key is missing or unknown; send `authorization: Bearer KEY`"
        )

    return authenticate


def by_service_key(key: str | None) -> Authenticator:
    """For internal services: a caller that holds the key is trusted to name the tenant."""

    def authenticate(metadata: Mapping[str, str]) -> str:
        if key and _presented(metadata) != _digest(key):
            raise AuthenticationError("the service key is missing or wrong")
        if tenant := metadata.get(TENANT_HEADER):
            return tenant
        raise InvalidInputError(f"the call names no tenant in `{TENANT_HEADER}`")

    return authenticate


def _presented(metadata: Mapping[str, str]) -> bytes:
    if key := metadata.get("x-api-key"):  # As LiteLLM sends it.
        return _digest(key)
    scheme, _, key = metadata.get("authorization", "").partition(" ")
    return _digest(key.strip() if scheme.lower() == "bearer" else "")


def _digest(key: str) -> bytes:
    """The time that it takes to compare digests says nothing about a key."""
    return hashlib.sha256(key.encode(errors="replace")).digest()
