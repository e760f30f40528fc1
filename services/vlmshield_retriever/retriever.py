"""Finding the nearest known attack."""

import asyncio
from functools import partial

import numpy as np

from vlmshield.errors import InvalidInputError, UnavailableError
from vlmshield.v1.retriever_pb2 import RetrieveRequest, RetrieveResponse
from vlmshield_retriever.entries import STARTER, starter_entries
from vlmshield_retriever.keying import Keyer
from vlmshield_retriever.snapshot import Snapshot
from vlmshield_retriever.store import PoolStore
from vlmshield_runtime.workers import Workers

_KEYS_PER_SLICE = 128
# Below this many pairs of key and entry, a search costs less than a hop to a thread.
_INLINE_PAIRS = 4_000
_MS_PER_PAIR = 2e-5


class Retriever:
    def __init__(
        self, store: PoolStore, keyer: Keyer, workers: Workers, min_similarity: float
    ) -> None:
        self._store = store
        self._keyer = keyer
        self._workers = workers
        self._min_similarity = min_similarity
        self._snapshot: Snapshot | None = None
        self._loading: asyncio.Task[Snapshot] | None = None

    async def retrieve(self, tenant: str, request: RetrieveRequest) -> RetrieveResponse:
        snapshot = self._snapshot
        if snapshot is None or snapshot.encoder != request.encoder:
            snapshot = await self.load()
        if snapshot.encoder != request.encoder:
            raise UnavailableError("the pool is keyed by another version of the judge")
        shelf = snapshot.shelf(tenant)
        if any(len(key) != shelf.key_bytes for key in request.keys):
            raise InvalidInputError(f"each key must have {shelf.key_bytes} bytes")

        pairs = len(request.keys) * len(shelf.entries)
        matches = []
        for first in range(0, len(request.keys), _KEYS_PER_SLICE):
            batch = request.keys[first : first + _KEYS_PER_SLICE]
            keys = np.frombuffer(b"".join(batch), "<f4").reshape(len(batch), -1)
            search = partial(shelf.search, keys, first)
            matches += (
                search()
                if pairs <= _INLINE_PAIRS
                else await self._workers.run(search, job_ms=pairs * _MS_PER_PAIR)
            )
        matches.sort(key=lambda match: -match.similarity)
        return RetrieveResponse(matches=matches, pool_version=shelf.version)

    async def load(self) -> Snapshot:
        """Read the pool. Callers share one load, which goes on if they give up."""
        if self._loading is None or self._loading.done():
            self._loading = asyncio.create_task(self._load())
        return await asyncio.shield(self._loading)

    async def _load(self) -> Snapshot:
        """Bring the starter entries and every key up to date, and take a snapshot."""
        encoder = await self._keyer.encoder()
        stored = {item.entry.id: item for item in await asyncio.to_thread(self._store.read)}
        starter = {entry.id: entry for entry in starter_entries()}
        retired = [
            id for id, item in stored.items() if item.entry.origin == STARTER and id not in starter
        ]
        kept = {id: item for id, item in stored.items() if id not in retired}
        unkeyed = [item.entry for item in kept.values() if item.entry.encoder != encoder]
        unkeyed += [entry for id, entry in starter.items() if id not in kept]
        changed = await self._keyer.key(unkeyed, encoder)
        if changed or retired:
            await asyncio.to_thread(self._store.write, changed, retired)
        kept |= {item.entry.id: item for item in changed}
        self._snapshot = Snapshot(kept.values(), encoder, self._min_similarity)
        return self._snapshot
