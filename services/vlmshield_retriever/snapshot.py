"""The pool in memory, where a search takes microseconds and cannot collide with a write."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from vlmshield.v1.retriever_pb2 import Match
from vlmshield_retriever.entries import SHARED, Keyed


class Shelf:
    """The entries that one tenant sees."""

    def __init__(self, items: Sequence[Keyed], min_similarity: float) -> None:
        self.entries = [item.entry for item in sorted(items, key=lambda item: item.entry.id)]
        keys = {item.entry.id: item.key for item in items}
        self._keys = np.stack([keys[entry.id] for entry in self.entries])
        self._thresholds = np.array(
            [max(e.threshold, min_similarity) for e in self.entries], np.float32
        )
        content = "".join(entry.id + entry.prompt + entry.encoder for entry in self.entries)
        self.version = hashlib.sha256(content.encode()).hexdigest()[:12]

    @property
    def key_bytes(self) -> int:
        return int(self._keys[0].nbytes)

    def search(self, keys: NDArray[np.float32], first_index: int) -> list[Match]:
        similarities = keys @ self._keys.T
        similarities[similarities <= self._thresholds] = 0
        matches = []
        for index in np.flatnonzero(similarities.any(axis=1)):
            nearest = int(similarities[index].argmax())
            entry = self.entries[nearest]
            matches.append(
                Match(
                    key_index=first_index + int(index),
                    entry_id=entry.id,
                    scenario=entry.scenario,
                    similarity=min(float(similarities[index, nearest]), 1.0),
                    prompt=entry.prompt,
                )
            )
        return matches


class Snapshot:
    def __init__(self, items: Iterable[Keyed], encoder: str, min_similarity: float) -> None:
        self.encoder = encoder
        by_tenant: dict[str, list[Keyed]] = {}
        for item in items:
            by_tenant.setdefault(item.entry.tenant, []).append(item)
        shared = by_tenant.pop(SHARED)
        self._shared = Shelf(shared, min_similarity)
        self._own = {
            tenant: Shelf(shared + own, min_similarity) for tenant, own in by_tenant.items()
        }

    def shelf(self, tenant: str) -> Shelf:
        return self._own.get(tenant, self._shared)
