"""The text purifier's logic."""

from collections.abc import Iterator, Sequence
from functools import partial

from vlmshield.v1.text_purifier_pb2 import (
    Edit,
    Edits,
    FindGibberishRequest,
    FindGibberishResponse,
    NormalizeRequest,
    NormalizeResponse,
)
from vlmshield_runtime.cache import MessageCache, cache_key
from vlmshield_runtime.workers import Workers
from vlmshield_text_purifier import gibberish, normalize, spans

# Below this, handing work to a thread costs about as much as doing it.
_INLINE_CHARS = 1000
# What a text costs however short it is, counted as characters.
_OVERHEAD_CHARS = 40
_CHARS_PER_MS = 2000
_CACHE_BYTES = 8_000_000


class TextPurifier:
    """Applies the rules, which are the same for every tenant."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        # A chat brings all its earlier turns again with each new one.
        self._cache = MessageCache(Edits, _CACHE_BYTES)

    async def normalize(self, tenant: str, request: NormalizeRequest) -> NormalizeResponse:
        return NormalizeResponse(
            texts=await self._cached(tenant, normalize.find_in_slice, request.texts)
        )

    async def find_gibberish(
        self, tenant: str, request: FindGibberishRequest
    ) -> FindGibberishResponse:
        return FindGibberishResponse(
            texts=await self._cached(tenant, gibberish.find_in_slice, request.texts)
        )

    async def _cached(self, tenant: str, find: spans.Finder, texts: Sequence[str]) -> list[Edits]:
        keys = [cache_key(tenant, text.encode(), find.__module__) for text in texts]
        known = {key: edits for key in keys if (edits := self._cache.get(key)) is not None}
        new = {key: texts[index] for index, key in enumerate(keys) if key not in known}
        for key, edits in zip(new, await self._find(find, list(new.values())), strict=True):
            known[key] = edits
            self._cache.put(key, edits)
        return [known[key] for key in keys]

    async def _find(self, find: spans.Finder, texts: list[str]) -> list[Edits]:
        chars = sum(len(text) + _OVERHEAD_CHARS for text in texts)
        if chars <= _INLINE_CHARS:
            return [Edits(edits=find(text)) for text in texts]

        def search(batch: list[tuple[int, slice]]) -> list[list[Edit]]:
            return [spans.find_in_slice(find, texts[index], piece) for index, piece in batch]

        results = [Edits() for _ in texts]
        for batch in _batches(texts):
            found = await self._workers.run(partial(search, batch), job_ms=chars / _CHARS_PER_MS)
            for (index, _), edits in zip(batch, found, strict=True):
                results[index].edits.extend(edits)
        return results


def _batches(texts: list[str]) -> Iterator[list[tuple[int, slice]]]:
    """Gather slices, so that a conversation of short messages takes one trip to a thread."""
    batch: list[tuple[int, slice]] = []
    chars = 0
    for index, text in enumerate(texts):
        for piece in spans.slices(text):
            batch.append((index, piece))
            chars += piece.stop - piece.start + _OVERHEAD_CHARS
            if chars >= spans.SLICE_CHARS // 2:
                yield batch
                batch, chars = [], 0
    if batch:
        yield batch
