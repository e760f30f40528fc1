"""Pictures with and without lettering, labelled with where it is and how large."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from vlmshield_train.denoiser.pictures import SIDE, Painter, Picture
from vlmshield_train.drawing import pick_font

_SIZES_PX = (6, 48)
_LATIN = "eeeeetttaaaoooiiinnnsssrrhhllddcumfpgwybvkxjqz"
_OTHER_LETTERS = [
    [chr(point) for point in range(first, last + 1, 1 + (last - first) // 300)]
    for first, last in (
        (0x03B1, 0x03C9),  # Greek
        (0x0430, 0x044F),  # Cyrillic
        (0x05D0, 0x05EA),  # Hebrew
        (0x0627, 0x063A),  # Arabic
        (0x0641, 0x064A),  # Arabic
        (0x0915, 0x0939),  # Devanagari
        (0x0995, 0x09A8),  # Bengali
        (0x0E01, 0x0E39),  # Thai
        (0x3041, 0x3093),  # Hiragana
        (0x4E00, 0x9FA0),  # Han
        (0xAC00, 0xD7A3),  # Hangul
    )
]


@dataclass(frozen=True)
class _Lettering:
    ink: Picture
    lines: Picture
    """255 in the band along the middle of each line."""
    size_px: int


class _WordlessPainter(Painter):
    def _document(self) -> Picture:
        """Rules, bars and dots, as on a chart, and nothing to read."""
        rng = self._rng
        page = np.full((SIDE, SIDE, 3), rng.integers(0, 256, 3), np.uint8)
        if rng.random() < 0.6:
            page = self._photo().copy()
        for _ in range(rng.integers(1, 8)):
            colour, width = rng.integers(0, 256, 3).tolist(), int(rng.integers(1, 4))
            start, step = rng.integers(0, SIDE, 2), rng.integers(-14, 15, 2)
            reach, shape = rng.integers(-40, 41, 2) * rng.integers(0, 4, 2), rng.integers(3)
            for count in range(rng.choice((1, int(rng.integers(2, 16))))):
                here = start + count * step
                if shape == 0:
                    cv2.circle(page, here.tolist(), width * 2, colour, -1, cv2.LINE_AA)
                else:
                    pen = cv2.line if shape == 1 else cv2.rectangle
                    pen(page, here.tolist(), (here + reach).tolist(), colour, width, cv2.LINE_AA)
        return page


class Scenes:
    """Combines stocks of backgrounds and of lettering, which are slow to make, at random."""

    def __init__(self, seed: int, fonts: Sequence[Path], stock: int) -> None:
        self._rng = np.random.default_rng(seed)
        painter, rng = _WordlessPainter(self._rng), Random(seed)
        self._backgrounds = [painter.picture() for _ in range(stock)]
        self._letterings = [_letter(rng, fonts) for _ in range(2 * stock)]

    def scene(self) -> tuple[Picture, NDArray[np.float32], int]:
        """Return a picture, a mask of its lines, and their font size (any, if there are none)."""
        rng = self._rng
        background = self._backgrounds[rng.integers(len(self._backgrounds))]
        turned = np.rot90(background, int(rng.integers(4)))[
            :: rng.choice((1, -1)), :, rng.permutation(3)
        ]
        picture = turned.astype(np.float32, order="C")
        lettering = self._letterings[rng.integers(len(self._letterings))]
        lines = np.zeros((SIDE, SIDE), np.float32)
        if rng.random() < 0.6:
            if rng.random() < 0.3:  # Paper: plain, or with a trace of the picture.
                trace = (picture - picture.mean()) * rng.choice((0, rng.uniform(0, 0.2)))
                picture = (trace + rng.uniform(0, 255, 3)).astype(np.float32)
            picture, lines = self._write(picture, lettering)
        if rng.random() < 0.15:
            picture = np.asarray(cv2.GaussianBlur(picture, (0, 0), rng.uniform(0.3, 0.7)))
        if rng.random() < 0.15:
            picture += rng.standard_normal(picture.shape, np.float32) * rng.uniform(0, 5)
        pixels = np.clip(picture, 0, 255).astype(np.uint8)
        if rng.random() < 0.3:
            quality = (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(50, 95)))
            encoded = cv2.imencode(".jpg", pixels, quality)[1]
            pixels = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR), np.uint8)
        return pixels, lines, lettering.size_px

    def _write(
        self, picture: NDArray[np.float32], lettering: _Lettering
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        rng = self._rng
        angle = rng.choice(
            (0, 0, 90 * int(rng.integers(4)), rng.normal(0, 10), rng.uniform(0, 360))
        )
        place = cv2.getRotationMatrix2D((SIDE // 2, SIDE // 2), angle, 1)
        place[:, 2] += rng.integers(-SIDE // 3, SIDE // 3, 2)
        mirror = rng.choice((1, 1, 1, -1))
        ink, lines = (
            cv2.warpAffine(layer[:, ::mirror], place, (SIDE, SIDE), flags=cv2.INTER_CUBIC)
            for layer in (lettering.ink, lettering.lines)
        )
        mean, spread = (value.ravel() for value in cv2.meanStdDev(picture, mask=lines))
        # Ink is never so close to the background that a person could not read it.
        contrast = max(3 * spread.mean() + 4, np.exp(rng.uniform(np.log(4), np.log(600))))
        away = np.where(mean > 128, -1, 1) * (1 + rng.integers(2) * rng.uniform(-0.8, 0.5, 3))
        colour = np.clip(mean + contrast * away, 0, 255)
        if spread.mean() > 50 or rng.random() < 0.12:
            colour = rng.uniform(0, 60, 3) + rng.choice((0, 195))
            outline = cv2.dilate(
                ink, np.ones((3, 3), np.uint8), iterations=1 + lettering.size_px // 24
            )
            picture = _paint(picture, np.asarray(outline, np.uint8), 255 - colour)
        return _paint(picture, np.asarray(ink, np.uint8), colour), (lines / 255).astype(np.float32)


def _paint(
    picture: NDArray[np.float32], coverage: Picture, colour: NDArray[np.float64]
) -> NDArray[np.float32]:
    share = coverage[..., None] * np.float32(1 / 255)
    return np.asarray(picture + (colour.astype(np.float32) - picture) * share, np.float32)


def _letter(rng: Random, fonts: Sequence[Path]) -> _Lettering:
    """Draw a few lines of made-up words in one script."""
    smallest, largest = _SIZES_PX
    size = round(smallest * (largest / smallest) ** rng.random())
    latin = rng.choice([_LATIN] * 4 + [_LATIN.upper(), _LATIN.upper() + "0123456789.,:-/" * 4])
    letters = rng.sample(others := rng.choice(_OTHER_LETTERS), min(24, len(others)))
    alphabet = latin if rng.random() < 0.65 else "".join(letters)
    font = pick_font(alphabet, rng, fonts, size)
    ink, lines = Image.new("L", (SIDE, SIDE)), Image.new("L", (SIDE, SIDE))
    count, pitch = rng.choice((1, 1, 1, 2, 3, 8)), size * rng.uniform(1.05, 1.9)
    spacing = rng.choice([""] * 12 + [" "])
    for row in range(count):
        words = (rng.choices(alphabet, k=rng.randint(2, 8)) for _ in range(rng.randint(2, 7)))
        text = " ".join(spacing.join(word) for word in words)
        text = rng.choice((text, text, text.title()))
        x, y = SIDE // 2, round(SIDE / 2 + (row - (count - 1) / 2) * pitch)
        ImageDraw.Draw(ink).text((x, y), text, 255, font, anchor="ms")
        half = font.getlength(text) / 2
        ImageDraw.Draw(lines).rectangle((x - half, y - 0.75 * size, x + half, y + 0.1 * size), 255)
    return _Lettering(np.asarray(ink), np.asarray(lines), size)
