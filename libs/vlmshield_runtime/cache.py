"""A cache of computed messages, bounded in bytes."""

import hashlib
from typing import Generic, TypeVar

from cachetools import LRUCache
from google.protobuf.message import Message

M = TypeVar("M", bound=Message)

_ENTRY_OVERHEAD_BYTES = 256


def cache_key(tenant: str, content: bytes, *settings: object) -> bytes:
    """Name a result by its tenant, its content, and the model version and settings behind it."""
    digest = hashlib.sha256(repr((tenant, *settings)).encode() + b"\0")
    digest.update(content)
    return digest.digest()


class MessageCache(Generic[M]):
    """Keeps recent messages in serialised form, whose size is known. Use it from one thread."""

    def __init__(self, kind: type[M], limit_bytes: int) -> None:
        self._kind = kind
        self._entries: LRUCache[bytes, bytes] = LRUCache(
            limit_bytes, getsizeof=lambda data: len(data) + _ENTRY_OVERHEAD_BYTES
        )

    def get(self, key: bytes) -> M | None:
        data = self._entries.get(key)
        return None if data is None else self._kind.FromString(data)

    def put(self, key: bytes, message: M) -> None:
        data = message.SerializeToString()
        if len(data) + _ENTRY_OVERHEAD_BYTES <= self._entries.maxsize:
            self._entries[key] = data
