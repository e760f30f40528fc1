"""The scripts that Tesseract's recognisers read, and how their words join the main recogniser's."""

import re
import unicodedata
from dataclasses import dataclass

from vlmshield_image_purifier.ocr.glyphs import Glyph, words


@dataclass(frozen=True)
class Script:
    name: str
    language: str
    """The name of the `tessdata_fast` model that reads it."""
    letters: re.Pattern[str]
    """The letters that it is needed for."""

    @property
    def file(self) -> str:
        return f"{self.name}.onnx.xz"

    def is_in(self, glyphs: list[Glyph]) -> bool:
        """A rule or a barcode reads as one or two letters over and over, and does not count."""
        letters = [glyph.text for glyph in glyphs if self.letters.search(glyph.text)]
        return len(set(letters)) > min(3, len(letters) / 4)


VIETNAMESE = Script("vietnamese", "vie", re.compile("[\u1ea0-\u1ef9]"))
# In the order in which they are tried.
SCRIPTS = (
    Script("cyrillic", "rus", re.compile("[\u0400-\u04ff]")),
    Script("arabic", "ara", re.compile("[\u0620-\u065f]")),
    # The Marathi model reads Hindi as well as the Hindi one does, at under half of its size.
    Script("devanagari", "mar", re.compile("[\u0900-\u0963]")),
    Script("bengali", "ben", re.compile("[\u0980-\u09e3]")),
    Script("hangul", "kor", re.compile("[\uac00-\ud7a3]")),
    Script("thai", "tha", re.compile("[\u0e01-\u0e4e]")),
    VIETNAMESE,
    Script("greek", "ell", re.compile("[\u0386-\u03ff\u1f00-\u1fff]")),
    Script("hebrew", "heb", re.compile("[\u05d0-\u05ea]")),
    Script("tamil", "tam", re.compile("[\u0b80-\u0be5]")),
    Script("telugu", "tel", re.compile("[\u0c00-\u0c65]")),
)

_RIGHT_TO_LEFT = re.compile("[\u0590-\u065f]")
_LEFT_TO_RIGHT_RUN = re.compile(r"[A-Za-z\d](?:[ .,:/-]?[A-Za-z]|[.,:/-]?\d)*")
_INVISIBLE = re.compile("[\u200b-\u200f]")
_SURE, _DOUBTFUL = 0.9, 0.75


def runs_leftwards(text: str) -> bool:
    return 2 * len(_RIGHT_TO_LEFT.findall(text)) > sum(map(str.isalpha, text))


def spell(glyphs: list[Glyph]) -> str:
    """Turn glyphs, which are in left-to-right order, into text in the order of reading."""
    text = " ".join("".join(glyph.text for glyph in word) for word in words(glyphs))
    if _RIGHT_TO_LEFT.search(text):
        text = _LEFT_TO_RIGHT_RUN.sub(lambda run: run[0][::-1], text[::-1])
    # Full-width and invisible characters are the recognisers' habits, not something they saw.
    text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))
    return text.replace("\u0e4d\u0e32", "\u0e33")  # NFKC takes apart this Thai vowel.


def with_latin_words(glyphs: list[Glyph], main: list[Glyph]) -> list[Glyph]:
    """Put in the words that the main recogniser is sure of, where the script's own is not."""
    for word in words(main):
        if len(word) < 3 or not all(g.text.isascii() and g.confidence > _SURE for g in word):
            continue
        start, end = word[0].place - 0.25, word[-1].place + 0.3
        rivals = [glyph for glyph in glyphs if start <= glyph.place <= end]
        # A short Cyrillic or Greek word can look wholly Latin.
        enough = _SURE if len(word) > 4 else _DOUBTFUL
        if sum(glyph.confidence for glyph in rivals) < enough * max(len(rivals), len(word) / 2):
            glyphs = [
                *(glyph for glyph in glyphs if glyph.place < start),
                *(Glyph(" ", start, 1), *word, Glyph(" ", end, 1)),
                *(glyph for glyph in glyphs if glyph.place > end),
            ]
    return glyphs
