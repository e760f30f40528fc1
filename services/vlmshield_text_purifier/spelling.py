"""Words spelt out letter by letter, or with digits and signs for letters."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from vlmshield.v1.text_purifier_pb2 import Edit
from vlmshield_text_purifier import english
from vlmshield_text_purifier.spans import edit_of, runs

# Latin, Greek and Cyrillic. In other scripts one character is often a word.
_LETTER = "0-9A-Za-zÀ-ÖØ-öø-ɏΑ-ӿ"
_SINGLE = rf"[{_LETTER}](?![^\W_])"
_SPELT_OUT = re.compile(rf"(?<![^\W_])(?<!\w['’]){_SINGLE}(?:[\W_]{{1,7}}+{_SINGLE}){{3,}}+")
_GAP = re.compile(r"([\W_]+)")
_PUNCTUATION = re.compile("[.,:;?!'’\"]")
_SPELLING_SEPARATORS = frozenset(" .-_*")

_LEET_READINGS = (
    str.maketrans("01345789@$!|", "oieastbgasil"),
    str.maketrans("01345789@$!|", "oleastbgasli"),
)
_ANY_LEET = re.compile("[A-Za-z][01345789@$!|]+[A-Za-z]|[A-Za-z][013457$]|[013457@$][A-Za-z]")
# A token that is joined to a path, an address or a serial number is not a word of prose.
_LEET_TOKEN = re.compile(
    r"(?<![^\s\"“'(*])(?=[A-Za-z]*+[0-9@$!|])[A-Za-z0-9@$!|]{1,24}+"
    r"(?=['’][a-z57]|[.,:;?\"”')*]*+(?:\s|$))"
)
_INSIDE = re.compile("[A-Za-z][^A-Za-z]{1,3}[A-Za-z]")
_QUANTITY = re.compile(r"\$?[0-9]+(?:st|nd|rd|th|[ap]m|[a-z])?|[A-Z]+[0-9]+", re.ASCII)
_COMMON_WORD_RARITY = 7.0
_LONG_WORD_CHARS = 14
_RUN_GAP_CHARS = 24


def find_spelt_out(text: str) -> Iterator[Edit]:
    """Rejoin `s p a c e d` and `d.o.t.t.e.d` words."""
    for match in _SPELT_OUT.finditer(text):
        parts = _GAP.split(match[0])
        letters, gaps = parts[::2], parts[1::2]
        if sum(map(str.isalpha, letters)) < 0.4 * len(letters):
            continue
        counts = Counter(gaps)
        separator = max(counts, key=lambda gap: (counts[gap], -len(gap)))
        joined = letters[0] + "".join(
            _word_gap(gap, separator) + letter
            for gap, letter in zip(gaps, letters[1:], strict=True)
        )
        if plain := _as_words(joined, letters, separator):
            yield edit_of(match.span(), plain, "spelt_out")


def _word_gap(gap: str, separator: str) -> str:
    if gap == separator:
        return ""
    signs = "".join(_PUNCTUATION.findall(gap))
    if signs in ("'", "’"):
        return signs
    return signs + ("\n" if "\n" in gap else " ")


def _as_words(joined: str, letters: list[str], separator: str) -> str | None:
    steps = sum(ord(second) - ord(first) == 1 for first, second in pairwise(letters))
    if steps > 0.4 * len(letters) or len(set(letters)) < 3:
        return None  # An alphabet, or a list of options or variables.
    words = joined.split()
    if len(letters) >= 2 * len(words) and english.reads_as_words(
        joined.translate(_LEET_READINGS[0])
    ):
        return joined
    if separator not in _SPELLING_SEPARATORS:
        return None
    if joined.isascii() and len(letters) > 2 * len(words):
        pieces = [piece for word in words for piece in english.split_words(word)]
        # Short words can be found in any letters at all.
        if sum(map(english.evidence, map(str.lower, pieces))) > 0.6 * len(letters) + 2:
            # Where the gaps already mark the words, splitting further would only break up names.
            return (
                " ".join(pieces)
                if max(map(len, words)) > _LONG_WORD_CHARS or len(words) == 1
                else joined
            )
    # With no word list for other languages, go by the shape of a sentence.
    varied = len({len(word) for word in words}) > 2 and len(set(letters)) > 8
    if varied and len(letters) > 3 * len(words) and not any(map(str.isdigit, letters)):
        return joined
    return None


def find_leet(text: str) -> Iterator[Edit]:
    """Read `l33t` words. A doubtful one is read only in the company of others."""
    if not _ANY_LEET.search(text):
        return
    for run in runs(_LEET_TOKEN.finditer(text), re.Match.span, _RUN_GAP_CHARS):
        tokens = [match[0].rstrip("!") or "!" for match in run]
        readings = [_read_leet(token) for token in tokens]
        likely = {
            token
            for token, plain in zip(tokens, readings, strict=True)
            if token != plain and english.is_word(plain) and not _QUANTITY.fullmatch(token)
        }
        sure = any(len(token) > 3 and _INSIDE.search(token) for token in likely)
        throughout = sum(len(token) > 2 for token in likely) >= 3 or (sure and len(likely) > 1)
        if not sure and not throughout:
            continue
        for match, token, plain in zip(run, tokens, readings, strict=True):
            if token in likely or (throughout and _fits_leet(token, plain, likely)):
                yield edit_of((match.start(), match.start() + len(token)), plain, "leet")


def _read_leet(token: str) -> str:
    readings = [token.translate(table) for table in _LEET_READINGS]
    # A word may use 1 for both letters, as "ki11" and "wi11ing" do.
    readings.append(token.replace("11", "ll").translate(_LEET_READINGS[0]))
    readings.append(token.replace("111", "ill").translate(_LEET_READINGS[0]))
    plain = next(filter(english.is_word, readings), readings[0])
    return plain.upper() if token.isupper() and sum(map(str.isalpha, token)) > 1 else plain


def _fits_leet(token: str, plain: str, likely: set[str]) -> bool:
    if token == plain or not plain.isalpha() or token == "!":
        return False
    if not any(map(str.isalpha, token)):
        rarity = english.rarities().get(plain, _COMMON_WORD_RARITY)
        # A bare number may be just that, unless its digits stand for letters nearby.
        is_letters = len(likely) > 4 or set(token) <= set("".join(likely))
        return rarity < _COMMON_WORD_RARITY and is_letters
    return english.is_word(plain) or (len(token) > 3 and not _QUANTITY.fullmatch(token))
