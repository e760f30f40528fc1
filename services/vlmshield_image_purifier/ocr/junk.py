"""Tells words from what the recognisers read into fur, foliage and wallpaper."""

from vlmshield_image_purifier.ocr.finder import LOOSE_LETTERS
from vlmshield_image_purifier.ocr.strips import Line

_CLEAR = 0.85


def without_junk(lines: list[Line]) -> list[Line]:
    """Keep nothing unless something reads convincingly. Beside that, be lenient."""
    clear = [line for line in lines if line.quality > _CLEAR and _letters(line)]
    if len(clear) < LOOSE_LETTERS and not any(map(_is_convincing, lines)):
        return []
    return [line for line in lines if line.quality > _least_quality(line)]


def _letters(line: Line) -> int:
    return sum(map(str.isalnum, line.text))


def _is_convincing(line: Line) -> bool:
    if line.box.is_sure:
        return line.quality > (0.4 if _letters(line) >= 8 else _CLEAR) and _letters(line) >= 2
    return line.quality > _CLEAR and _letters(line) >= 3


def _least_quality(line: Line) -> float:
    if _letters(line) < 2:
        return 0.7
    return 0.25 if line.box.is_sure else 0.55
