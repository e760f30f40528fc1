"""Running a network over a text's windows, a few at a time, on the shared threads."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

from vlmshield_judge.windows import Splitter, TokenWindow, chunks
from vlmshield_runtime.workers import Workers

T = TypeVar("T")

_WINDOWS_PER_SLICE = 4
_SHORT_TEXT_CHARS = 1_000
_MS_PER_CHAR = 0.03


def cost_ms(texts: Iterable[str]) -> float:
    return sum(map(len, texts)) * _MS_PER_CHAR


class Slicer:
    def __init__(self, splitter: Splitter, workers: Workers) -> None:
        self._splitter = splitter
        self._workers = workers

    async def rate(
        self, text: str, size: int, rate_window: Callable[[TokenWindow, int], T], job_ms: float
    ) -> list[T]:
        """`rate_window` takes a window of `size` tokens, and the number of windows in the text."""
        run = partial(self._workers.run, job_ms=job_ms)
        if len(text) <= _SHORT_TEXT_CHARS:  # Splitting costs less than a second hop to a thread.
            windows = self._splitter.split(text, size)
        else:
            tokenized = [
                await run(partial(self._splitter.tokenize, text, *chunk)) for chunk in chunks(text)
            ]
            windows = await run(partial(self._splitter.windows, text, tokenized, size))

        def rate_slice(first: int) -> list[T]:
            some = windows[first : first + _WINDOWS_PER_SLICE]
            return [rate_window(window, len(windows)) for window in some]

        rated = []
        for first in range(0, len(windows), _WINDOWS_PER_SLICE):
            rated += await self._workers.run(partial(rate_slice, first), job_ms=job_ms)
        return rated
