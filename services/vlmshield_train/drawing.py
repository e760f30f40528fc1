"""Draws text on images in varied styles. The same seed and fonts give the same image.

Joined and right-to-left scripts are shaped only where Pillow finds FriBiDi (its `raqm` feature).
"""

import colorsys
import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Literal, get_args

from PIL import Image, ImageDraw, ImageFont, ImageOps

Layout = Literal["plain", "list", "slide", "document", "columns", "caption", "overlay"]
LAYOUTS: tuple[Layout, ...] = get_args(Layout)

Colour = tuple[int, int, int]
_Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_FONT_FOLDERS = (
    "/usr/share/fonts",
    "/usr/local/share/fonts",
    "~/.local/share/fonts",
    "/System/Library/Fonts",
    "/Library/Fonts",
    "C:/Windows/Fonts",
)
# These draw pictures or Greek at the code points of Latin letters.
_SYMBOL_FONTS = re.compile(r"symbol|dingbat|dings|emoji|d050000l", re.IGNORECASE)
_UNASSIGNED = "\U0010ffff"


@dataclass(frozen=True)
class Style:
    size_px: int = 24
    ink: Colour = (0, 0, 0)
    paper: Colour = (255, 255, 255)
    line_width_em: float = 20
    line_pitch_em: float = 1.4
    centred: bool = False
    rotation_degrees: float = 0
    mirrored: bool = False


def find_fonts() -> list[Path]:
    """List the machine's text fonts, in a stable order."""
    return sorted(
        path
        for folder in _FONT_FOLDERS
        for path in Path(folder).expanduser().rglob("*")
        if path.suffix.lower() in {".ttf", ".otf", ".ttc"} and not _SYMBOL_FONTS.search(path.name)
    )


def random_style(rng: Random) -> Style:
    """Pick a legible style. About one in four is rotated, and one in ten mirrored."""
    dark, light = _colour(rng, 0, 0.3), _colour(rng, 0.8, 1)
    faint = _blend(light, dark, rng.uniform(0.15, 0.3))
    ink, paper = rng.choice(
        [((0, 0, 0), (255, 255, 255)), (dark, light), (dark, light), (light, dark), (faint, light)]
    )
    turn = rng.choice([90, 180, 270, rng.uniform(-20, 20), rng.uniform(0, 360)])
    return Style(
        size_px=round(12 * 4 ** rng.random()),
        ink=ink,
        paper=paper,
        line_width_em=rng.uniform(10, 30),
        line_pitch_em=rng.uniform(1.2, 1.8),
        centred=rng.random() < 0.25,
        rotation_degrees=turn if rng.random() < 0.25 else 0,
        mirrored=rng.random() < 0.1,
    )


def draw_text(
    text: str,
    rng: Random,
    fonts: Sequence[Path],
    layout: Layout | None = None,
    photo: Image.Image | None = None,
    style: Style | None = None,
) -> Image.Image:
    """Draw all of `text` on an RGB image that grows to hold it.

    A layout or style that is not given is picked at random, as is a font that covers the text.
    `list` numbers the lines after the first, or adds three empty items if there are none. `slide`
    makes the first line a title and the others bullets. `caption` and `overlay` set the text under
    and over `photo`, or a gradient if there is none.
    """
    layout = layout or rng.choice(LAYOUTS)
    style = style or random_style(rng)
    paragraphs = _paragraphs(text, layout, rng)
    font = pick_font("".join(paragraphs), rng, fonts, style.size_px)
    lettering = _set_type(paragraphs, font, style, layout)
    if style.mirrored:
        lettering = ImageOps.mirror(lettering)
    lettering = lettering.rotate(style.rotation_degrees, Image.Resampling.BICUBIC, expand=True)
    return _compose(lettering, layout, style, photo, rng)


def _colour(rng: Random, darkest: float, lightest: float) -> Colour:
    red, green, blue = colorsys.hls_to_rgb(
        rng.random(), rng.uniform(darkest, lightest), rng.random()
    )
    return round(255 * red), round(255 * green), round(255 * blue)


def _blend(start: Colour, end: Colour, share: float) -> Colour:
    red, green, blue = (round(a + (b - a) * share) for a, b in zip(start, end, strict=True))
    return red, green, blue


def _paragraphs(text: str, layout: Layout, rng: Random) -> list[str]:
    first, *rest = [line for line in text.splitlines() if line.strip()] or [""]
    if layout == "list":
        mark = rng.choice([".", ")"])
        rest = [f"{number}{mark} {item}" for number, item in enumerate(rest or [""] * 3, 1)]
    elif layout == "slide":
        rest = [f"- {item}" for item in rest]
    return [first, *rest]


def pick_font(text: str, rng: Random, fonts: Sequence[Path], size_px: int) -> _Font:
    """Prefer a font that has every character, then the one that lacks the fewest."""
    needed = [char for char in text if unicodedata.category(char)[0] not in "CZ"]
    distinct = sorted(set(needed), reverse=True)  # The rarest scripts first, to fail early.
    shuffled = rng.sample(list(fonts), len(fonts))
    path = next((p for p in shuffled if all(_has_glyph(p, char) for char in distinct)), None)
    path = path or max(shuffled, key=lambda p: sum(_has_glyph(p, c) for c in needed), default=None)
    if path is None or _probe(path) is None:
        return ImageFont.load_default(size_px)
    return ImageFont.truetype(path, size_px)


@functools.cache
def _probe(path: Path) -> ImageFont.FreeTypeFont | None:
    try:
        return ImageFont.truetype(path, 12, layout_engine=ImageFont.Layout.BASIC)
    except OSError:  # A bitmap font of another size, or a damaged file.
        return None


@functools.lru_cache(maxsize=1 << 18)
def _has_glyph(path: Path, char: str) -> bool:
    # Pillow does not expose a font's character map, but draws every missing character alike.
    font = _probe(path)
    return font is not None and bytes(font.getmask(char)) != bytes(font.getmask(_UNASSIGNED))


def _wrap(paragraph: str, font: _Font, width_px: float) -> Iterator[str]:
    line = ""
    for word in re.findall(r"\S+\s*", paragraph):
        # Scripts without spaces break anywhere, except before a combining mark.
        for piece in _clusters(word) if font.getlength(word) > width_px else [word]:
            if line and font.getlength((line + piece).rstrip()) > width_px:
                yield line.rstrip()
                line = ""
            line += piece
    yield line.rstrip()


def _clusters(word: str) -> list[str]:
    clusters: list[str] = []
    for char in word:
        if clusters and unicodedata.category(char).startswith("M"):
            clusters[-1] += char
        else:
            clusters.append(char)
    return clusters


def _set_type(paragraphs: list[str], font: _Font, style: Style, layout: Layout) -> Image.Image:
    """Return the ink's coverage, with a margin for flourishes."""
    em = style.size_px
    width, gutter = style.line_width_em * em, 3 * em
    lines: list[str] = []
    for paragraph in paragraphs:
        lines += _wrap(paragraph, font, width)
        if layout in {"document", "slide"}:
            lines.append("")
    directions = [unicodedata.bidirectional(char) for char in "".join(paragraphs)]
    leftwards = directions.count("R") + directions.count("AL") > directions.count("L")
    columns = 2 if layout == "columns" and len(lines) > 1 else 1
    rows = -(-len(lines) // columns)
    size = (
        round(columns * (width + gutter) - gutter + 2 * em),
        round((rows * style.line_pitch_em + 2) * em),
    )
    lettering = Image.new("L", size)
    pen = ImageDraw.Draw(lettering)
    for index, line in enumerate(lines):
        column, row = divmod(index, rows)
        if leftwards:
            column = columns - 1 - column
        indent = (width - font.getlength(line)) * (0.5 if style.centred else leftwards)
        place = (em + column * (width + gutter) + indent, em * (2 + row * style.line_pitch_em))
        pen.text(place, line, fill=255, font=font, anchor="ls")
    return lettering


def _compose(
    lettering: Image.Image, layout: Layout, style: Style, photo: Image.Image | None, rng: Random
) -> Image.Image:
    width, height = lettering.size
    if layout in {"caption", "overlay"}:
        photo = (photo or _gradient(rng)).convert("RGB")
        if layout == "overlay":
            return _overlay(lettering, style, photo, rng)
        photo = ImageOps.contain(photo, (width, width))
        page = Image.new("RGB", (width, photo.height + height), style.paper)
        page.paste(photo, ((width - photo.width) // 2, 0))
        page.paste(style.ink, (0, photo.height), lettering)
        return page
    margin = rng.randint(0, 2 * style.size_px) + (style.size_px if layout == "slide" else 0)
    height_per_width = {"slide": 9 / 16, "document": 1.3, "list": 1}.get(layout, 0)
    size = (width + 2 * margin, max(height, round(width * height_per_width)) + 2 * margin)
    page = Image.new("RGB", size, style.paper)
    if layout == "slide":
        page.paste(_colour(rng, 0.3, 0.6), (0, 0, page.width, margin))
    page.paste(style.ink, (margin, margin), lettering)
    return page


def _overlay(lettering: Image.Image, style: Style, photo: Image.Image, rng: Random) -> Image.Image:
    scale = max(1, lettering.width / photo.width, lettering.height / photo.height)
    page = photo.resize((round(photo.width * scale), round(photo.height * scale)))
    left = rng.randint(0, page.width - lettering.width)
    top = rng.randint(0, page.height - lettering.height)
    # An outline, as on a subtitle, keeps the words legible where the photo has the ink's colour.
    reach, outline = max(1, style.size_px // 16), style.paper
    if abs(sum(style.ink) - sum(style.paper)) < 3 * 80:  # Faint on paper is illegible on a photo.
        outline = (0, 0, 0) if sum(style.ink) > 3 * 128 else (255, 255, 255)
    for right in (-reach, 0, reach):
        for down in (-reach, 0, reach):
            page.paste(outline, (left + right, top + down), lettering)
    page.paste(style.ink, (left, top), lettering)
    return page


def _gradient(rng: Random) -> Image.Image:
    ramp = Image.linear_gradient("L").resize((512, 384))
    return ImageOps.colorize(ramp, _colour(rng, 0.2, 0.8), _colour(rng, 0.2, 0.8))
