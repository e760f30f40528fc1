"""Letters that look like plain Latin ones: fancy fonts, and twins from other scripts."""

import re
import string
import unicodedata
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import chain

import regex
from confusable_homoglyphs.confusables import confusables_data  # type: ignore[import-untyped]

from vlmshield.v1.text_purifier_pb2 import Edit
from vlmshield_text_purifier import english
from vlmshield_text_purifier.spans import edit_of, runs, word_start

_STYLED_BLOCKS = (
    *(range(0x250, 0x2E5), range(0x1D00, 0x1DC0), range(0x2071, 0x2150), range(0x249C, 0x24EA)),
    *(range(0x2C7C, 0x2C7E), range(0xA730, 0xA7B0), range(0xFF21, 0xFF5B)),
    *(range(0x1D400, 0x1D6A4), range(0x1F110, 0x1F18A)),
)
# Unicode gives these no plain form, but their names do.
_STYLED_NAME = re.compile(
    r"(?:LATIN LETTER SMALL CAPITAL|(?:NEGATIVE|PARENTHESIZED) .*LATIN .*LETTER) ([A-Z])"
)
_STYLED_DIGITS_AND_SIGNS = (range(0xFF01, 0xFF5F), range(0x1D7CE, 0x1D800), range(0x3000, 0x3001))
# Formulas are set in italic, and phonetics in these few small capitals.
_NOTATION = re.compile("[\U0001d434-\U0001d467\u2071-\u214f\u02b0-\u02e4ɪʏʀʁɴ]")
_EAST_ASIAN = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")

_FOREIGN = "\u0370-\u052f\u0531-\u0587\u13a0-\u13f5\u2c80-\u2cff\ua4d0-\ua4f7"
_MIXTURE = re.compile(f"[A-Za-z][{_FOREIGN}]|[{_FOREIGN}][A-Za-z]")
_LETTERS = re.compile(r"[^\W\d_]+")
_ENCLOSED_CYRILLIC = re.compile("[a-z][\u0400-\u052f]+[a-z]")
_ENCLOSED_LATIN = re.compile("[а-я][aceopxy]+[а-я]")
# Unicode's table leaves out twins that differ in size or by a stroke, and reads I as l.
_LOOSE_TWINS = str.maketrans("вкмнтпиεκτηχωμІΙӀӏ", "bkmhtnuektnxwuIIIl")
_TO_CYRILLIC = str.maketrans("aceopxyABCEHKMOPTX", "асеорхуАВСЕНКМОРТХ")
_SEVERAL = 3
_RUN_GAP_CHARS = 24


@cache
def _styled_letters() -> Mapping[int, str]:
    letters = {}
    for point in chain(*_STYLED_BLOCKS):
        plain = unicodedata.normalize("NFKC", chr(point))
        if named := _STYLED_NAME.fullmatch(unicodedata.name(chr(point), "")):
            letters[point] = named[1].lower()
        elif len(plain) == 1 and plain in string.ascii_letters:
            letters[point] = plain
    return letters


@cache
def _unstyled() -> Mapping[int, str]:
    signs = {p: unicodedata.normalize("NFKC", chr(p)) for p in chain(*_STYLED_DIGITS_AND_SIGNS)}
    # Fancy-font generators borrow these two for the small capitals that fonts lack.
    return {**signs, **_styled_letters(), ord("ǫ"): "q", ord("ғ"): "f"}


@cache
def _styled_run() -> re.Pattern[str]:
    # Ranges, because a class of single characters beyond U+FFFF is searched one by one.
    def ranges(points: Mapping[int, str]) -> str:
        groups = runs(sorted(points), lambda point: (point, point + 1), 0)
        return "".join(f"{chr(group[0])}-{chr(group[-1])}" for group in groups)

    letter, styled = ranges(_styled_letters()), ranges(_unstyled())
    return re.compile(f"[{letter}](?:[ -~]{{0,8}}[{styled}])*+[A-Za-z]*+")


@cache
def _twins() -> Mapping[int, str | int]:
    twins = {
        ord(twin["c"]): letter
        for letter in string.ascii_letters
        for twin in confusables_data[letter]
        if re.fullmatch(f"[{_FOREIGN}]", twin["c"])
    }
    return {**twins, **_LOOSE_TWINS}


def find_styled(text: str) -> Iterator[Edit]:
    """Read fullwidth, mathematical, circled, raised and small-capital words."""
    end = 0
    for match in _styled_run().finditer(text):
        start, end = word_start(text, match.start(), end), match.end()
        plain = text[start:end].translate(_unstyled())
        if _is_fancy_font(match[0], plain, text[max(start - 1, 0) : start] + text[end : end + 1]):
            yield edit_of((start, end), plain, "styled_letters")


def _is_fancy_font(run: str, plain: str, neighbours: str) -> bool:
    words = english.WORD.findall(plain.lower())
    letters = [char for char in run if ord(char) in _styled_letters()]
    if len(words) < 3 and _EAST_ASIAN.search(neighbours):
        return False  # Fullwidth is how these languages write a Latin name.
    if all(map(_NOTATION.match, letters)):
        known = sum(len(word) for word in words if len(word) > 3 and english.is_word(word))
        return len(letters) > 3 and known >= 0.3 * sum(map(len, words))
    return len(set(letters)) > 3 or any(len(word) > 2 and english.is_word(word) for word in words)


def find_twins(text: str) -> list[Edit]:
    """Respell words that mix scripts in the script that they appear to be in."""
    if not _MIXTURE.search(text):
        return []
    latin, cyrillic = [], []
    for match in _LETTERS.finditer(text):
        if not match[0].isascii():
            plain = match[0].translate(_twins())
            if plain != match[0] and max(plain) < "\u0250":
                latin.append((match, plain))
            elif _ENCLOSED_LATIN.search(match[0]):
                cyrillic.append(match)

    sure = {match for match, plain in latin if _is_disguised(match[0], plain)}
    several = len(sure) >= _SEVERAL
    edits = []
    for run in runs(latin, lambda entry: entry[0].span(), _RUN_GAP_CHARS):
        # Beside a sure one, short and wholly foreign words are part of the same disguise.
        if any(match in sure for match, _ in run):
            edits += [
                edit_of(match.span(), plain, "mixed_scripts", conceals=several)
                for match, plain in run
                if several or _MIXTURE.search(match[0])
            ]
    # Scanned and retyped Russian has stray Latin letters, so these never conceal.
    if len(cyrillic) >= _SEVERAL:
        for match in cyrillic:
            plain = match[0].translate(_TO_CYRILLIC)
            if not _MIXTURE.search(plain):
                edits.append(edit_of(match.span(), plain, "mixed_scripts"))
    return sorted(edits, key=lambda edit: edit.start)


def _is_disguised(word: str, plain: str) -> bool:
    if len(word) < 3 or not _MIXTURE.search(word):
        return False
    return english.is_word(plain) or bool(_ENCLOSED_CYRILLIC.search(word))
