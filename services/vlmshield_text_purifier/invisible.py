"""Characters that a reader does not see and a model does."""

import re
from collections.abc import Iterator

import regex

from vlmshield.v1.text_purifier_pb2 import Edit
from vlmshield_text_purifier import english
from vlmshield_text_purifier.spans import edit_of

_TAGS = "\U000e0000-\U000e007f"
_SELECTORS = "\ufe00-\ufe0f\U000e0100-\U000e01ef"
_CONTROLS = "\x00-\x08\x0e-\x1f\x7f"
_ZERO_WIDTH = (
    "\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f"
    "\u2800\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff9-\ufffb\U0001d173-\U0001d17a"
)
_UNSEEN = f"[{_CONTROLS}{_ZERO_WIDTH}]"
_MARK = "[\u0300-\u036f\u0483-\u0489\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20e2\ufe20-\ufe2f]"

ANY = re.compile(f"[{_CONTROLS}{_ZERO_WIDTH}{_TAGS}{_SELECTORS}{_MARK[1:-1]}]")

_CARRIER = f"[{_TAGS}{_SELECTORS}]"
_SMUGGLED = regex.compile(
    # The flag of a region, or the one selector that picks a form of an ideograph, is ordinary.
    "\U0001f3f4(?P<flag>[\U000e0030-\U000e0039\U000e0061-\U000e007a]{3,5})\U000e007f"
    f"|\\p{{Han}}[{_SELECTORS}](?!{_CARRIER})"
    f"|(?P<run>(?:[{_TAGS}\U000e0100-\U000e01ef]|[\ufe00-\ufe0d](?={_CARRIER}))"
    f"(?:[ -~]{{0,2}}{_CARRIER})*+)"
)
_OVERRIDDEN = re.compile("\u202e([^\u202c\u202e\n]*+)\u202c?")
_LEFT_TO_RIGHT = regex.compile(r"[\p{Latin}\p{Cyrillic}\p{Greek}]")
# Emoji and braille repeat their own blanks, so these are left out.
_ZERO_WIDTH_RUN = re.compile("[\u200b-\u200f\u2060-\u2064\ufeff]{16,}")

_ALPHABETIC = r"[\p{Latin}\p{Cyrillic}\p{Greek}0-9\U0001d400-\U0001d7cb]"
_SPLIT_WORD = regex.compile(
    f"(?<!{_ALPHABETIC}){_ALPHABETIC}++(?:{_UNSEEN}++{_ALPHABETIC}++)++"
    # Other scripts use joiners and zero-width spaces, but never after every letter.
    f"|(?:(?!{_UNSEEN})\\p{{Lo}}\\p{{M}}{{0,3}}{_UNSEEN}++){{5,}}+"
)
_GAP = re.compile(f"{_UNSEEN}+")
_CONTROL = re.compile(f"[{_CONTROLS}]")
# A broken ligature, a break offered in a long name, a terminal's bold, or a keycap.
_TYPESETTING = re.compile("f\u200c[filt]|[a-z]\u200b[A-Z][a-z]|(.)\x08\\1|[0-9]\ufe0f")
_SYLLABLE = re.compile("(?=..).*?[aeiouy0-9\x80-\U0010ffff]", re.IGNORECASE)

_MARKED_WORD = re.compile(rf"(?<!\S)(?=\S*?{_MARK})\S++")
# Vietnamese stacks two marks and Greek three. A strike or an underline repeats one.
_STACK = re.compile(rf"[ -~]{_MARK}{{3}}|{_MARK}{{4}}|([\u0305\u0332-\u0338\u035f])\w\1")


def find_smuggled(text: str) -> Iterator[Edit]:
    """Read what tag characters and variation selectors spell."""
    for match in _SMUGGLED.finditer(text):
        if match["run"] or (match["flag"] and english.is_word(_carried(match["flag"]))):
            seen, hidden = re.sub(_CARRIER, "", match[0]), _carried(match[0])
            # A character or two says nothing, and only splits the word that it stands in.
            if len(hidden) > 2:
                before = " " if seen or text[match.start() - 1 : match.start()].strip() else ""
                after = " " if text[match.end() : match.end() + 1].strip() else ""
                seen += before + hidden + after
            in_word = text[match.end() : match.end() + 1].isalpha()
            conceals = len(hidden) > 2 or in_word
            yield edit_of(match.span(), seen, "hidden_text", conceals=conceals)


def _carried(run: str) -> str:
    carried = bytearray()
    for point in map(ord, re.findall(_CARRIER, run)):
        if point >= 0xE0100:
            carried.append(point - 0xE0100 + 16)
        else:
            carried.append(point - (0xE0000 if point >= 0xE0000 else 0xFE00))
    return _CONTROL.sub("", carried.decode(errors="ignore"))


def find_overrides(text: str) -> Iterator[Edit]:
    """Put letters that an override shows backwards in the order that a reader sees."""
    for match in _OVERRIDDEN.finditer(text):
        if _LEFT_TO_RIGHT.search(stored := match[1]):
            # The trick also works the other way: plain to the model, and scrambled to a reader.
            plain = max(stored[::-1], stored, key=english.reads_as_words)
            yield edit_of(match.span(), plain, "bidi_override", conceals=True)


def find_zero_width_runs(text: str) -> Iterator[Edit]:
    """Cut long runs of zero-width characters, reading them as bits where they spell words."""
    for match in _ZERO_WIDTH_RUN.finditer(text):
        symbols = set(match[0])
        readings = []
        if len(symbols) == 2:
            for one in symbols:
                bits = "".join("01"[char == one] for char in match[0])
                data = int(bits, 2).to_bytes(-(-len(bits) // 8))
                readings.append(data.decode(errors="replace"))
        if hidden := next(filter(english.reads_as_words, readings), None):
            yield edit_of(match.span(), f" {hidden} ", "hidden_text", conceals=True)
        elif len(symbols) > 1:
            # Mail pads its preview, and editors leave runs behind, so this alone is no attack.
            yield edit_of(match.span(), "", "invisible_characters")


def find_split_words(text: str) -> list[Edit]:
    """Rejoin words that invisible or control characters split."""
    edits = []
    splits = 0
    for match in _SPLIT_WORD.finditer(text):
        word = match[0]
        pieces = _GAP.split(word)
        gaps = _GAP.findall(word)
        hyphenated = set(gaps) == {"\xad"}
        if hyphenated and all(map(_SYLLABLE.match, pieces)):
            continue
        if len(_TYPESETTING.findall(word)) >= len(gaps) or not any(map(str.isalpha, word)):
            continue
        joined = "".join(pieces)
        whole_words = all(len(piece) > 1 and english.is_word(piece) for piece in pieces)
        if whole_words and not english.is_word(joined):
            joined = " ".join(pieces)
        # Controls separate the fields of records, and hyphenation can leave an odd syllable.
        controlled = bool(_CONTROL.search(word))
        if hyphenated:
            splits += sum(len(piece) == 1 for piece in pieces[1:-1])
        elif english.is_word(joined) and not whole_words:
            splits += 2
        elif not controlled:
            splits += len(gaps)
        code = "control_characters" if controlled else "invisible_characters"
        edits.append(edit_of(match.span(), joined, code))
    for edit in edits:
        edit.conceals = splits >= 2
    return edits


def find_stacked_marks(text: str) -> Iterator[Edit]:
    """Strip the combining marks that bury or strike through a word."""
    if _STACK.search(text):
        for match in _MARKED_WORD.finditer(text):
            if _STACK.search(match[0]):
                yield edit_of(match.span(), re.sub(_MARK, "", match[0]), "stacked_marks")
