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
from vlmshield_runtime.workers import Workers
from vlmshield_text_purifier import gibberish, normalize, spans

# Below this, handing work to a thread costs about as much as doing it.
_INLINE_CHARS = 1000
# What a text costs however short it is, counted as characters.
_OVERHEAD_CHARS = 40
_CHARS_PER_MS = 2000


class TextPurifier:
    """Applies the rules, which are the same for every tenant and keep nothing."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers

    async def normalize(self, tenant: str, request: NormalizeRequest) -> NormalizeResponse:
        return NormalizeResponse(texts=await self._find(normalize.find_in_slice, request.texts))

    async def find_gibberish(
        self, tenant: str, request: FindGibberishRequest
    ) -> FindGibberishResponse:
        return FindGibberishResponse(texts=await self._find(gibberish.find_in_slice, request.texts))

    async def _find(self, find: spans.Finder, requested: Sequence[str]) -> list[Edits]:
        texts = list(requested)  # Each read of a proto's field copies the string.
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
