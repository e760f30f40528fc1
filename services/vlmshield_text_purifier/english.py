"""How much a word, or a pair of words, looks like English."""

import math
import re
import zlib
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path

FITTED = Path(__file__).with_name("fitted")
WORDS_FILE = FITTED / "words.txt"
PAIRS_FILE = FITTED / "pairs.bin"
PAIR_BITS = 1 << 20
WORD = re.compile("[a-z]+")

_NATS_PER_LETTER = math.log(26)
_LONGEST_WORD = 16
_UNKNOWN_LETTER_NATS = 7.0


@cache
def rarities() -> Mapping[str, float]:
    """Map each known word to the negative log of its frequency, by Zipf's law from its rank."""
    words = WORDS_FILE.read_text(encoding="ascii").split()
    return {word: math.log(10 * rank) for rank, word in enumerate(words, start=2)}


@cache
def _pairs() -> bytes:
    return PAIRS_FILE.read_bytes()


def is_word(word: str) -> bool:
    return word.lower() in rarities()


def evidence(word: str) -> float:
    """Return the log odds that lower-case letters are a word rather than random, or 0."""
    rarity = rarities().get(word)
    return 0.0 if rarity is None else max(len(word) * _NATS_PER_LETTER - rarity, 0.0)


def reads_as_words(text: str) -> bool:
    """Say whether known words make up most of a text, and too much of it for chance."""
    known = [word for word in WORD.findall(text.lower()) if is_word(word)]
    visible = len("".join(text.split()))
    return sum(map(len, known)) >= 0.6 * visible and sum(map(evidence, known)) >= 1.5


def pair_bit(first: str, second: str) -> int:
    return zlib.crc32(f"{first} {second}".encode()) % PAIR_BITS


def is_pair(first: str, second: str) -> bool:
    """Say whether one lower-case word often follows another. A few false pairs pass."""
    byte, bit = divmod(pair_bit(first, second), 8)
    return bool(_pairs()[byte] >> bit & 1)


def count_pairs(words: Sequence[str]) -> int:
    return sum(is_pair(first, second) for first, second in pairwise(words))


def split_words(letters: str) -> list[str]:
    """Put the likeliest word breaks into unbroken ASCII. What is no word stays in one piece."""
    known, lower = rarities(), letters.lower()
    best = [(0.0, 0, False)]
    for end in range(1, len(lower) + 1):
        choice = (best[-1][0] + _UNKNOWN_LETTER_NATS, end - 1, False)
        for start in range(max(end - _LONGEST_WORD, 0), end):
            if (rarity := known.get(lower[start:end])) and best[start][0] + rarity < choice[0]:
                choice = (best[start][0] + rarity, start, True)
        best.append(choice)

    breaks, end = {0, len(lower)}, len(lower)
    while end:
        _, start, is_known = best[end]
        if is_known:
            breaks |= {start, end}
        end = start
    return [letters[start:end] for start, end in pairwise(sorted(breaks))]
