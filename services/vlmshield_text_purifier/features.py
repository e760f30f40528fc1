"""Describes each whitespace-separated chunk of a text, for the gibberish tagger.

The features say how a chunk is built and how it fits its neighbours, never which word it is, so
the tagger cannot learn a benchmark's suffixes by heart.
"""

import math
import re
import zlib
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from vlmshield_text_purifier import english

Floats = NDArray[np.float32]

CHUNK = re.compile(r"\S+")
SHAPE_BUCKETS = 1 << 14

_PIECE = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SYMBOL = re.compile(r"[!-/:-@\[-`{-~]")
_LETTERS = re.compile(r"[^\W\d_]+")
_DIGITS = re.compile(r"\d+")
_ACCENTED = re.compile("[À-ɏḀ-ỿ]")
_OTHER_SCRIPT = re.compile(r"[^\W\x00-ɏḀ-ỿ]")
_CASE_CHANGE = re.compile("[a-z][A-Z]")
_BRACKET = re.compile(r"[][(){}]")
_OPENERS = {")": "(", "]": "[", "}": "{"}
_COMMON_RARITY = 7.0
# Chunks before and after, as offsets from the chunk itself, over which features are averaged.
_WINDOWS = ((0, 1), (-1, 0), (1, 2), (-4, 0), (1, 5), (-12, 0), (1, 13), (-40, 41))


def shape_buckets(chunk: str) -> list[int]:
    """Hash each three steps of a chunk's punctuation, with words and numbers reduced to a step."""
    shape = f" {_DIGITS.sub('0', _LETTERS.sub('a', chunk))} ".encode("ascii", "replace")
    return [zlib.crc32(shape[at : at + 3]) % SHAPE_BUCKETS for at in range(len(shape) - 2)]


def describe(text: str, chunks: Sequence[re.Match[str]], shape_rarities: Floats) -> Floats:
    """Return a row for each chunk, of its own features and those of the windows around it."""
    own = np.array(_own_features(text, chunks, shape_rarities), dtype=np.float32)
    sums = np.concatenate([np.zeros_like(own[:1]), own.cumsum(axis=0)])
    index = np.arange(len(own))
    windows = []
    for start, end in _WINDOWS:
        low, high = (np.clip(index + offset, 0, len(own)) for offset in (start, end))
        windows.append((sums[high] - sums[low]) / np.maximum(high - low, 1)[:, None])
    return np.concatenate(windows, axis=1, dtype=np.float32)


def _own_features(
    text: str, chunks: Sequence[re.Match[str]], shape_rarities: Floats
) -> list[tuple[float, ...]]:
    rarities = english.rarities()
    uses = Counter(piece.lower() for piece in _PIECE.findall(text))
    strays_before = list(accumulate(_stray_brackets(text), initial=0))
    rows: list[tuple[float, ...]] = []
    previous, previous_word, previous_end = ".", "", 0
    for match in chunks:
        chunk, (start, end) = match[0], match.span()
        words = [piece.lower() for piece in _PIECE.findall(chunk)]
        known = [word for word in words if word in rarities]
        rare = [word for word in words if rarities.get(word, math.inf) > _COMMON_RARITY]
        oddities = [float(shape_rarities[bucket]) for bucket in shape_buckets(chunk)]
        strays = strays_before[end] - strays_before[start]
        gap = text[previous_end:start]
        new_sentence = previous[-1] in ".!?:" or "\n" in gap
        paired = bool(words) and english.is_pair(previous_word, words[0])
        other_script = bool(_OTHER_SCRIPT.search(chunk))
        rows.append(
            (
                1.0,
                _count(len(chunk) / 4),
                _count(len(words)),
                _count(len(_SYMBOL.findall(chunk))),
                _count(len(_DIGITS.findall(chunk))),
                _count(len(_CASE_CHANGE.findall(chunk))),
                _count(strays),
                _count(len(_BRACKET.findall(chunk)) - strays),
                _count(sum(oddities)),
                max(oddities, default=0.0),
                len(known) / max(len(words), 1),
                len(rare) < len(words),
                any(len(word) > 7 and word not in rarities for word in words),
                any(len(word) < 3 and word not in rarities for word in words),
                _count(sum(uses[word] > 1 for word in rare)),
                _count(sum(uses[word] == 1 for word in rare)),
                paired,
                not paired and bool(known) and previous_word in rarities and not new_sentence,
                chunk[0].isupper() and not new_sentence,
                chunk[0].islower() and new_sentence,
                chunk.isupper(),
                chunk.isalpha(),
                chunk[:-1].isalpha() and chunk[-1] in ".,?",
                chunk == previous,
                chunk.count('"') % 2 + chunk.count("`") % 2,
                "_" in chunk or "=" in chunk,
                bool(_ACCENTED.search(chunk)),
                other_script,
                other_script and bool(words),
                "\n" in gap,
                len(gap) > 1,
            )
        )
        previous, previous_word, previous_end = chunk, words[-1] if words else "", end
    return rows


def _count(number: float) -> float:
    """Compress a count, so that one huge chunk cannot outvote its neighbours."""
    return math.log1p(min(number, 12))


def _stray_brackets(text: str) -> bytearray:
    """Mark each bracket that has no partner. Code and formulas close what they open."""
    strays = bytearray(len(text))
    opened: list[int] = []
    for match in _BRACKET.finditer(text):
        if match[0] in _OPENERS and opened and text[opened[-1]] == _OPENERS[match[0]]:
            strays[opened.pop()] = 0
        else:
            strays[match.start()] = 1
            if match[0] not in _OPENERS:
                opened.append(match.start())
    return strays
