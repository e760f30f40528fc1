"""One line in one pose, and its readings in each script."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from statistics import mean

from vlmshield_image_purifier.ocr.boxes import Box
from vlmshield_image_purifier.ocr.glyphs import Glyph, ink_along, quality, words
from vlmshield_image_purifier.ocr.paddle import STRIP_HEIGHT_PX, PaddleRecogniser
from vlmshield_image_purifier.ocr.pages import black_on_white
from vlmshield_image_purifier.ocr.scripts import VIETNAMESE, Script, spell, with_latin_words
from vlmshield_image_purifier.ocr.tesseract import TesseractRecogniser
from vlmshield_image_purifier.ocr.types import Pixels

_AMPLE_ROOM = 1.3
_DOUBTFUL = 0.7
_HINT_OF_VIETNAMESE = re.compile("[àáâãèéêìíòóôõùúýăđĩũơưåő]", re.IGNORECASE)


@dataclass(frozen=True)
class Recognisers:
    main: PaddleRecogniser
    scripts: Mapping[Script, TesseractRecogniser]


@dataclass(frozen=True)
class Line:
    box: Box
    text: str
    quality: float
    glyphs: tuple[Glyph, ...]
    script: Script | None
    """None if the main recogniser read it."""


class Strip:
    """Keeps the work that a line's readings share."""

    def __init__(self, recognisers: Recognisers, pixels: Pixels, box: Box) -> None:
        self._recognisers = recognisers
        self._box = box
        self._pixels = box.cut_from(pixels, STRIP_HEIGHT_PX)
        self._ink = ink_along(self._pixels)
        # Not `cached_property`, which in Python 3.11 holds one lock for all instances.
        self._pages = cache(partial(black_on_white, self._pixels))
        self._main_glyphs = recognisers.main.read(self._pixels)
        self._main = self._first_reading()

    def read(self, script: Script | None) -> Line:
        """Return the better of the main recogniser's reading and that of the script's own."""
        if script is None:
            return self._main
        other = self._read_as(script)
        if script is VIETNAMESE and self._has_more_vowels(other, self._main):
            return other
        return max(other, self._main, key=lambda line: line.quality)

    def mend(self, line: Line) -> Line:
        """Take more trouble over a reading of this strip that is nearly right."""
        main = self._recognisers.main
        if line.script is None:
            return self._line(main.read(self._pixels, _AMPLE_ROOM))
        # Amid another script the main recogniser may skip a Latin word, which it reads when alone.
        glyphs = list(line.glyphs)
        for word in words(glyphs):
            if len(word) >= 3 and mean(glyph.confidence for glyph in word) < _DOUBTFUL:
                start, end = max(0, word[0].place - 0.5), word[-1].place + 0.4
                columns = slice(round(start * STRIP_HEIGHT_PX), round(end * STRIP_HEIGHT_PX))
                alone = main.read(self._pixels[:, columns])
                glyphs = with_latin_words(
                    glyphs, [replace(g, place=g.place + start) for g in alone]
                )
        return self._line(glyphs, line.script)

    def _first_reading(self) -> Line:
        line = self._line(self._main_glyphs)
        if not _HINT_OF_VIETNAMESE.search(line.text):
            return line
        vietnamese = self._read_as(VIETNAMESE)
        return vietnamese if self._has_more_vowels(vietnamese, line) else line

    @staticmethod
    def _has_more_vowels(vietnamese: Line, main: Line) -> bool:
        """The main recogniser drops the vowels that it lacks so neatly that it seems to read well."""
        return len(vietnamese.text) > len(main.text) and vietnamese.quality > main.quality - 0.2

    def _read_as(self, script: Script) -> Line:
        lines = [self._line([])]
        for page in self._pages():
            glyphs = self._recognisers.scripts[script].read(page)
            if script is not VIETNAMESE:
                glyphs = with_latin_words(glyphs, self._main_glyphs)
            if script.is_in(glyphs):
                lines.append(self._line(glyphs, script))
        return max(lines, key=lambda line: line.quality)

    def _line(self, glyphs: list[Glyph], script: Script | None = None) -> Line:
        return Line(self._box, spell(glyphs), quality(glyphs, self._ink), tuple(glyphs), script)
