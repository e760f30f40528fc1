"""English that is shifted along the alphabet, reversed or upside down."""

import re
import string
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

from vlmshield.v1.text_purifier_pb2 import Edit
from vlmshield_text_purifier import english
from vlmshield_text_purifier.spans import edit_of, without_overlap

_LOWER = string.ascii_lowercase
_TURNED_LETTERS = "ɐɔǝəɟƃɓɥᴉıɾʞꞁןʃɯɹʇʌʍʎ∀ƆƎℲ⅁ſ˥Ԁᴚ⊥┴∩Λ⅄"
_UPRIGHT = str.maketrans(
    _TURNED_LETTERS + "qpudbnMW˙¿¡',", "aceefgghiijklllmrtvwyACEFGJLPRTTUVY" + "bdnpquWM.?!,'"
)
_WORD = re.compile(f"[A-Za-z{_TURNED_LETTERS}]+")
_SENTENCE_ENDS = ".?!˙¿¡"
_CLAUSE_BREAK = re.compile(r"[\n:\"“”`]")

# In nats. A run is decoded once it is this much likelier as English under a key than as it is.
_MIN_GAIN = 10.0
_MIN_GAIN_PER_LETTER = 0.3
_MAX_DROP = 12.0
_UNKNOWN_WORD_COST = 1.5
_MIN_SEEDS = 2
_MAX_STRAY_WORDS = 3


@dataclass(frozen=True, eq=False)
class _Key:
    code: str
    decode: Callable[[str], str]


def _shift(by: int) -> dict[int, int]:
    shifted = _LOWER[-by:] + _LOWER[:-by]
    return str.maketrans(string.ascii_letters, shifted + shifted.upper())


def _caesar(table: dict[int, int]) -> _Key:
    return _Key("shifted_letters", lambda text: text.translate(table))


_SHIFTS = [_shift(by) for by in range(26)]
_CAESAR = [_caesar(table) for table in _SHIFTS]
_REVERSED = _Key("reversed_text", lambda text: text[::-1])
_UPSIDE_DOWN = _Key("upside_down", lambda text: text[::-1].translate(_UPRIGHT))


def _shape(word: str) -> str:
    """Shift a word to begin with `a`, so that one look-up tries every shift."""
    return word.translate(_SHIFTS[ord(word[0]) - ord("a")])


@cache
def _initials_by_shape() -> Mapping[str, str]:
    initials: dict[str, str] = defaultdict(str)
    for word in english.rarities():
        if english.evidence(word):
            initials[_shape(word)] += word[0]
    return dict(initials)


def find_ciphers(text: str) -> list[Edit]:
    """Find words that one key turns into English, and grow each into the run that it unlocks."""
    known = english.rarities()
    words = _WORD.findall(text)
    unknown = [i for i, word in enumerate(words) if len(word) > 2 and word.lower() not in known]
    if len(unknown) < _MIN_SEEDS:
        return []
    seeds = defaultdict(list)
    for index in unknown:
        for key in _keys(words[index]):
            seeds[key].append(index)
    promising = {key: found for key, found in seeds.items() if len(found) >= _MIN_SEEDS}
    if not promising:
        return []
    matches = list(_WORD.finditer(text))
    return without_overlap(
        _decode(text, matches, key, first, last)
        for key, found in promising.items()
        for first, last in _unlocked_runs(words, key, found)
    )


def _keys(word: str) -> Iterator[_Key]:
    if not word.isascii():
        if english.is_word(_UPSIDE_DOWN.decode(word)):
            yield _UPSIDE_DOWN
        return
    word = word.lower()
    if word[::-1] in english.rarities():
        yield _REVERSED
    for initial in _initials_by_shape().get(_shape(word), ""):
        yield _CAESAR[ord(word[0]) - ord(initial)]


def _gain(word: str, key: _Key) -> float:
    plain = key.decode(word).lower()
    if not english.is_word(plain):
        return -_UNKNOWN_WORD_COST - english.evidence(word.lower())
    # Turned letters are rare enough to be evidence in themselves.
    bonus = 0.1 if word.isascii() else 2.0
    return english.evidence(plain) - english.evidence(word.lower()) + bonus


def _unlocked_runs(words: Sequence[str], key: _Key, seeds: list[int]) -> Iterator[tuple[int, int]]:
    def reach(seed: int, onward: range) -> int:
        best, edge, total = 0.0, seed, 0.0
        for index in onward:
            total += _gain(words[index], key)
            if total > best:
                best, edge = total, index
            # Words that neither gain nor lose would otherwise be read again from every seed.
            elif total < best - _MAX_DROP or abs(index - edge) > 2 * _MAX_STRAY_WORDS:
                break
        return edge

    last = -1
    for seed, following in pairwise(seeds):
        if seed > last and following - seed <= 2 * _MAX_STRAY_WORDS:
            first = reach(seed, range(seed - 1, last, -1))
            last = reach(seed, range(seed + 1, len(words)))
            # A word that repeats, such as a name in code, is one coincidence and not several.
            run = words[first : last + 1]
            gains = {word: _gain(word, key) for word in run}
            total = sum(gains.values())
            needed = max(_MIN_GAIN, _MIN_GAIN_PER_LETTER * sum(map(len, gains)))
            if total >= needed and len(gains) > 2:
                yield first, last


def _decode(text: str, words: list[re.Match[str]], key: _Key, first: int, last: int) -> Edit:
    def take_strays(edge: int, step: int) -> int:
        """Take in names and rare words, which read as nothing either way."""
        for _ in range(_MAX_STRAY_WORDS):
            if not 0 <= edge + step < len(words):
                break
            left, right = sorted((edge, edge + step))
            word = words[edge + step][0]
            if _CLAUSE_BREAK.search(text, words[left].end(), words[right].start()) or (
                english.is_word(word) and not english.is_word(key.decode(word))
            ):
                break
            edge += step
        return edge

    start, end = words[take_strays(first, -1)].start(), words[take_strays(last, 1)].end()
    if key in (_REVERSED, _UPSIDE_DOWN):
        return _turn(text, start, end, key)
    return edit_of((start, end), key.decode(text[start:end]), key.code)


def _turn(text: str, start: int, end: int, key: _Key) -> Edit:
    """Turn a run as a whole, or each word where it stands, whichever reads better."""
    if start and text[start - 1] in _SENTENCE_ENDS:
        return edit_of((start - 1, end), key.decode(text[start - 1 : end]), key.code)
    whole = key.decode(text[start:end])
    in_place = _WORD.sub(lambda word: key.decode(word[0]), text[start:end])
    plain = max(whole, in_place, key=lambda run: english.count_pairs(_WORD.findall(run.lower())))
    return edit_of((start, end), plain, key.code)
