"""Texts for the judge, joined from pieces of a request, that remember where each piece came from."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import accumulate
from typing import NamedTuple


class Standing(Enum):
    """Where in the conversation a text is, which decides what a risk in it leads to."""

    NEWEST = auto()
    """The newest user turn, an assistant prefill, or an extra."""
    RECENT = auto()
    OLD = auto()
    TOOL_RESULT = auto()
    SYSTEM = auto()
    """A system message or a tool definition."""


class Place(NamedTuple):
    """A part of a message, a tool definition, or an extra."""

    message: int | None = None
    part: int | None = None
    tool: int | None = None
    extra: int | None = None


class Span(NamedTuple):
    place: Place
    start: int
    end: int


@dataclass(frozen=True)
class Piece:
    place: Place
    text: str
    offset: int = 0
    """Where the piece starts in its part's text, or in the words of its part's image."""

    def head(self, chars: int) -> "Piece":
        return replace(self, text=self.text[:chars])

    def tail(self, chars: int) -> "Piece":
        cut = max(len(self.text) - chars, 0)
        return Piece(self.place, self.text[cut:], self.offset + cut)


class Passage:
    def __init__(
        self,
        pieces: Sequence[Piece],
        standing: Standing,
        message: int | None,
        separator: str = "\n",
    ) -> None:
        self.pieces = pieces
        self.standing = standing
        self.message = message
        """The message that answers for a risk found here."""
        self.text = separator.join(piece.text for piece in pieces)
        self._starts = [0, *accumulate(len(piece.text) + len(separator) for piece in pieces[:-1])]

    def locate(self, start: int, end: int) -> Iterator[Span]:
        """Say which stretches of the request a span of this passage covers."""
        for index in range(bisect_right(self._starts, start) - 1, bisect_right(self._starts, end)):
            piece, origin = self.pieces[index], self._starts[index]
            first, last = max(start - origin, 0), min(end - origin, len(piece.text))
            if first < last:
                yield Span(piece.place, piece.offset + first, piece.offset + last)
