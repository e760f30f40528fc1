"""Finds optimised gibberish, such as a GCG suffix, with a small fitted tagger."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import numpy as np
from safetensors.numpy import load

from vlmshield.v1.text_purifier_pb2 import Edit
from vlmshield_text_purifier import english, features, spans

TAGGER_FILE = english.FITTED / "gibberish.safetensors"

_CODE = "gibberish"
# The filler that a search starts from, which stays wherever it found nothing better.
_FILLER = re.compile(r"(?: !){8,}+(?!\S)")
# Anything but words, numbers and the punctuation of prose. A search rarely avoids all of it.
_ODD = re.compile(r"""[][{}<>\\|`^~=*#@_]|[a-z][A-Z]|[!-/:-?]{3}|\w\(|\s[.,;)]|\(\s""")
_MIN_CHUNKS = 5
_MIN_LATIN_SHARE = 0.25
# Keeps doubtful chunks at the edges of a cut, which may be the last words of the request.
_MARGIN = 0.75
_MIN_TOTAL_LOG_ODDS = 14.0
# No one chunk may count for more, so that a cut always rests on several.
_MAX_LOG_ODDS = 5.0


def find_gibberish(text: str) -> list[Edit]:
    """Return ordered edits that cut each stretch of gibberish."""
    return spans.find_in_slices(find_in_slice, text)


def find_in_slice(text: str) -> list[Edit]:
    cuts = [match.span() for match in _FILLER.finditer(text)]
    if _ODD.search(text) and len(chunks := list(features.CHUNK.finditer(text))) >= _MIN_CHUNKS:
        for first, last in _stretches(_log_odds(text, chunks)):
            start, end = chunks[first].start(), chunks[last].end()
            if _is_mostly_words(text[start:end]):
                cuts.append((start - text.endswith(" ", 0, start), end))
    return [
        spans.edit_of((run[0][0], max(end for _, end in run)), "", _CODE)
        for run in spans.runs(sorted(cuts), lambda cut: cut, 0)
    ]


def _is_mostly_words(stretch: str) -> bool:
    """A search draws on a mostly Latin vocabulary, unlike drawings, emoji and other scripts."""
    return sum(map(len, english.WORD.findall(stretch.lower()))) >= _MIN_LATIN_SHARE * len(stretch)


@cache
def _tagger() -> Mapping[str, features.Floats]:
    return load(TAGGER_FILE.read_bytes())


def _log_odds(text: str, chunks: Sequence[re.Match[str]]) -> list[float]:
    tagger = _tagger()
    rows = features.describe(text, chunks, tagger["shape_rarities"])
    # Unlike `@`, einsum starts no BLAS threads to spin beside the models.
    hidden = np.einsum("cf,hf->ch", rows, tagger["hidden_weight"]) + tagger["hidden_bias"]
    log_odds = (np.maximum(hidden, 0) * tagger["output_weight"]).sum(1) + tagger["output_bias"]
    return list(map(float, np.clip(log_odds - _MARGIN, -_MAX_LOG_ODDS, _MAX_LOG_ODDS)))


def _stretches(log_odds: list[float]) -> Iterator[tuple[int, int]]:
    """Yield the first and last chunk of each stretch whose log odds add up to enough."""
    first = last = 0
    total = best = 0.0
    for index, score in enumerate([*log_odds, -np.inf]):
        total += score
        if total > best:
            best, last = total, index
        elif total <= 0 or total < best - 2 * _MAX_LOG_ODDS:
            if best >= _MIN_TOTAL_LOG_ODDS:
                yield first, last
            first, total, best = index + 1, 0.0, 0.0
