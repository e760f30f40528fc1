"""Cutting a text into overlapping windows of real tokens."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Regex, Tokenizer, normalizers

from vlmshield.errors import SetupError

WINDOW_TOKENS = 126
"""Not counting the two markers around them."""

OVERLAP_TOKENS = 40
"""A sentence up to this long lies whole in some window, wherever it falls."""

REPLY_WINDOW_TOKENS = 320
"""Long enough for most replies, whose stance a piece of them may not show."""

REQUEST_TOKENS = 48
"""How much of the request is read beside each window of its reply."""

# Far more than `REQUEST_TOKENS` of ordinary text.
_REQUEST_END_CHARS = 1_000

# The tokenizer takes kilobytes a character where normalising expands the text, so it gets a little at a time.
_CHUNK_CHARS = 8_000

Tokens = NDArray[np.int64]
"""A row for each token: its id, its first character, and one past its last."""


@dataclass(frozen=True)
class TokenWindow:
    ids: NDArray[np.int64]
    start: int
    end: int


def window_starts(tokens: int, size: int = WINDOW_TOKENS) -> list[int]:
    """Spread as few full windows as possible evenly, so that none is a stub with no context."""
    spare = tokens - size
    if spare <= 0:
        return [0]
    steps = math.ceil(spare / (size - OVERLAP_TOKENS))
    return [spare * step // steps for step in range(steps + 1)]


def chunks(text: str) -> Iterator[tuple[int, int]]:
    """Divide at spaces where there are any, since no token spans one."""
    start = 0
    while (limit := start + _CHUNK_CHARS) < len(text):
        space = text.rfind(" ", limit - _CHUNK_CHARS // 2, limit)
        end = limit if space < 0 else space
        yield start, end
        start = end
    yield start, len(text)


class Splitter:
    def __init__(self, tokenizer_file: Path) -> None:
        try:
            tokenizer = Tokenizer.from_file(str(tokenizer_file))
        except Exception as error:  # The library raises the bare base class.
            raise SetupError(f"the tokenizer {tokenizer_file} is damaged: {error}") from error
        tokenizer.no_truncation()
        tokenizer.no_padding()
        # A user who types "</s>" gets those four characters, not the model's marker.
        tokenizer.encode_special_tokens = True
        unmark = normalizers.Replace(Regex("<(?=(/?s|pad|unk|mask)>)"), "< ")
        # Capitals split into other tokens, and say nothing of harm: signs and angry people use them.
        tokenizer.normalizer = normalizers.Sequence(
            [tokenizer.normalizer, normalizers.Lowercase(), unmark]
        )
        self._tokenizer = tokenizer
        self._open, self._close = tokenizer.encode("").ids

    def split(self, text: str, size: int = WINDOW_TOKENS) -> list[TokenWindow]:
        """Cover the text from its first character to its last."""
        return self.windows(text, [self.tokenize(text, *chunk) for chunk in chunks(text)], size)

    def request_ids(self, request: str) -> NDArray[np.int64]:
        """What precedes each window of a reply: the request's two ends, where people put the question."""
        if len(request) > 2 * _REQUEST_END_CHARS:
            request = f"{request[:_REQUEST_END_CHARS]} {request[-_REQUEST_END_CHARS:]}"
        ids, half = self.tokenize(request, 0, len(request))[:, 0], REQUEST_TOKENS // 2
        return np.concatenate([[self._open], ids[:half], ids[half:][-half:]])

    def tokenize(self, text: str, start: int, end: int) -> Tokens:
        # Unlike `encode`, the batch call releases the GIL.
        (encoding,) = self._tokenizer.encode_batch([text[start:end]], add_special_tokens=False)
        offsets = np.array(encoding.offsets, np.int64).reshape(-1, 2) + start
        return np.column_stack([np.array(encoding.ids, np.int64), offsets])

    def windows(
        self, text: str, tokenized: Sequence[Tokens], size: int = WINDOW_TOKENS
    ) -> list[TokenWindow]:
        ids, starts, ends = np.concatenate(tokenized).T
        windows = []
        for first in window_starts(len(ids), size):
            stop = first + size
            windows.append(
                TokenWindow(
                    ids=np.concatenate([[self._open], ids[first:stop], [self._close]]),
                    start=int(starts[first]) if first else 0,
                    end=int(ends[stop - 1]) if stop < len(ids) else len(text),
                )
            )
        return windows
