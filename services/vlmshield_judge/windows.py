"""Cutting a text into overlapping windows of real tokens."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, normalizers

from vlmshield.errors import SetupError

WINDOW_TOKENS = 126
"""Not counting the two markers around them."""

OVERLAP_TOKENS = 40
"""A sentence up to this long lies whole in some window, wherever it falls."""


@dataclass(frozen=True)
class TokenWindow:
    ids: NDArray[np.int64]
    start: int
    end: int


def window_starts(tokens: int) -> list[int]:
    """Spread as few full windows as possible evenly, so that none is a stub with no context."""
    spare = tokens - WINDOW_TOKENS
    if spare <= 0:
        return [0]
    steps = math.ceil(spare / (WINDOW_TOKENS - OVERLAP_TOKENS))
    return [spare * step // steps for step in range(steps + 1)]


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
        # Capitals split into other tokens, and say nothing of harm: signs and angry people use them.
        tokenizer.normalizer = normalizers.Sequence([tokenizer.normalizer, normalizers.Lowercase()])
        self._tokenizer = tokenizer
        self._open, self._close = tokenizer.encode("").ids

    def split(self, text: str) -> list[TokenWindow]:
        """Cover the text from its first character to its last."""
        # Unlike `encode`, the batch call releases the GIL.
        (encoding,) = self._tokenizer.encode_batch([text], add_special_tokens=False)
        ids, offsets = encoding.ids, encoding.offsets
        windows = []
        for first in window_starts(len(ids)):
            stop = first + WINDOW_TOKENS
            windows.append(
                TokenWindow(
                    ids=np.array([self._open, *ids[first:stop], self._close], np.int64),
                    start=offsets[first][0] if first else 0,
                    end=offsets[stop - 1][1] if stop < len(ids) else len(text),
                )
            )
        return windows
