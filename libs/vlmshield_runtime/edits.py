"""Applying the text purifier's edits, and tracing a span of the result back."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable

from vlmshield.v1.text_purifier_pb2 import Edit


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    """Apply edits that are in order and do not overlap."""
    pieces, done = [], 0
    for edit in edits:
        pieces += [text[done : edit.start], edit.replacement]
        done = edit.end
    return "".join([*pieces, text[done:]])


class SpanTracer:
    """Maps a span of an edited text to the span of the original that it came from."""

    def __init__(self, edits: Iterable[Edit]) -> None:
        self._edits = list(edits)
        self._starts: list[int] = []
        growth = 0
        for edit in self._edits:
            self._starts.append(edit.start + growth)
            growth += len(edit.replacement) - (edit.end - edit.start)

    def trace(self, start: int, end: int) -> tuple[int, int]:
        """An edit that the span touches is included whole."""
        first = bisect_right(self._starts, start) - 1
        last = bisect_left(self._starts, end) - 1
        if first >= 0:
            past = self._past_replacement(first, start)
            start = self._edits[first].start if past < 0 else self._edits[first].end + past
        if last >= 0:
            end = self._edits[last].end + max(self._past_replacement(last, end), 0)
        return start, max(start, end)

    def _past_replacement(self, index: int, offset: int) -> int:
        return offset - self._starts[index] - len(self._edits[index].replacement)
