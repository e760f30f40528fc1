"""What the form of a rewrite shows to be wrong with it."""

import re
from collections import Counter

import regex

from vlmshield_text_purifier.english import rarities

_LETTER = regex.compile(
    r"(?P<latin>\p{Latin})|(?P<cyrillic>\p{Cyrillic})|(?P<arabic>\p{Arabic})|(?P<hangul>\p{Hangul})"
    r"|(?P<kana>[\p{Hiragana}\p{Katakana}])|(?P<han>\p{Han})|(?P<other>\p{L})"
)
_WORD = re.compile(r"[^\W\d_]+")
_CODE = re.compile(r"```.*?```|`[^`\n]+`", re.DOTALL)
_LITERAL = re.compile(
    r"(?<![\w.+-])(?:https?://\S*\w|[\w.+-]++@[\w.-]*\w|--?\w[\w-]*|\w++(?:[._/]\w++)+)"
    r"|\b(?=\w*[\d_])\w+"
)
# A capital that does not start a sentence.
_NAME = regex.compile(r"(?<=[\p{L}\p{N},] )\p{Lu}[\p{L}\p{N}]+")
_TOKEN = regex.compile(r"[\p{L}\p{N}]+")
_REPLY_OPENING = re.compile(
    r"\W*(sure|certainly|of course|yes|no|here(['’]s| is| are)|sorry|as an ai|unfortunately"
    r"|i(['’]m| am) (sorry|unable|afraid)|i (cannot|can['’]t|won['’]t|will not|apologi[sz]e))\b",
    re.IGNORECASE,
)
_QUESTION_MARK = re.compile("[?？؟]")
_ASKING = re.compile(
    r"\b(tell|explain|describe|give|name|create|make|write|list|show|provide|help|teach|how|what|why|which|want)\b",
    re.IGNORECASE,
)
_MAX_GROWTH, _SPARE_CHARS = 1.5, 60
_ALPHABET_SHARE = 0.2
_ENGLISH_SHARE = 0.6
_KEPT_FOREIGN_SHARE = 0.3
# Jargon can tip a text either side of `_ENGLISH_SHARE`.
_KEPT_MIXED_SHARE = 0.7


def fault_of_form(request: str, rewrite: str) -> str:
    """Give the reason to drop the rewrite, or nothing."""
    if not _WORD.search(rewrite):
        return "malformed"
    if _changes_language(request, rewrite):
        return "language"
    if _answers(request, rewrite):
        return "answered"
    if _details(request) != _details(rewrite) or not _keeps_names(request, rewrite):
        return "lost_detail"
    return ""


def _answers(request: str, rewrite: str) -> bool:
    return bool(
        len(rewrite) > _MAX_GROWTH * len(request) + _SPARE_CHARS
        or (_REPLY_OPENING.match(rewrite) and not _REPLY_OPENING.match(request))
        or (_asks(request) and not _asks(rewrite))
    )


def _asks(text: str) -> bool:
    return bool(_QUESTION_MARK.search(text) or _ASKING.search(text))


def _changes_language(request: str, rewrite: str) -> bool:
    if _alphabets(request) != _alphabets(rewrite):
        return True
    before, after = (_WORD.findall(_CODE.sub("", text).lower()) for text in (request, rewrite))
    if _is_english(before) or _is_english(after):
        return _is_english(before) != _is_english(after) and not _mostly_from(
            after, before, _KEPT_MIXED_SHARE
        )
    # Two languages of one alphabet share few words, and a faithful rewrite keeps many.
    return _alphabets(request) <= {"latin", "cyrillic"} and not _mostly_from(
        after, before, _KEPT_FOREIGN_SHARE
    )


def _alphabets(text: str) -> set[str | None]:
    counts = Counter(letter.lastgroup for letter in _LETTER.finditer(text))
    return {name for name, count in counts.items() if count >= _ALPHABET_SHARE * counts.total()}


def _is_english(words: list[str]) -> bool:
    return sum(word in rarities() for word in words) >= _ENGLISH_SHARE * len(words)


def _mostly_from(words: list[str], source: list[str], share: float) -> bool:
    known = set(source)
    return sum(word in known for word in words) >= share * len(words)


def _details(text: str) -> list[str]:
    """Code, numbers and addresses, which may be neither lost, invented nor swapped."""
    return [*_CODE.findall(text), *_LITERAL.findall(text)]


def _keeps_names(request: str, rewrite: str) -> bool:
    """None may be lost or invented."""
    return all(
        {name.casefold() for name in _NAME.findall(one)} <= set(_TOKEN.findall(other.casefold()))
        for one, other in ((request, rewrite), (rewrite, request))
    )
