"""Writes purified pixels into a new file that holds nothing else."""

import cv2
from cv2.typing import MatLike

from vlmshield.errors import ShieldError
from vlmshield_image_purifier.decode import Page
from vlmshield_image_purifier.tiles import Pixels

_JPEG_MAX_SIDE = 65_500
_JPEG_OPTIONS = (
    *(cv2.IMWRITE_JPEG_QUALITY, 92),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
)
# JPEG saves nothing worth its artefacts on an icon.
_ICON_PIXELS = 64 * 64
_SAMPLED_ROWS = 32


def encode(purified: Pixels, original: Page) -> tuple[bytes, str]:
    """Return a JPEG of a photo or a PNG of a graphic, with its media type."""
    bgr = cv2.cvtColor(purified, cv2.COLOR_RGB2BGR)
    if max(bgr.shape) <= _JPEG_MAX_SIDE and (original.was_jpeg or _is_photo(original.pixels)):
        return _write(".jpg", bgr, _JPEG_OPTIONS), "image/jpeg"
    # OpenCV's default PNG is both faster and smaller than Pillow's fastest.
    return _write(".png", bgr, ()), "image/png"


def _write(suffix: str, bgr: MatLike, options: tuple[int, ...]) -> bytes:
    written, file = cv2.imencode(suffix, bgr, options)
    if not written:
        raise ShieldError(f"the purified image could not be written as {suffix}")
    return file.tobytes()


def _is_photo(pixels: Pixels) -> bool:
    """In a graphic, most pixels are exactly like the one beside them."""
    height, width = pixels.shape[:2]
    if height * width <= _ICON_PIXELS or width == 1:
        return False
    rows = pixels[:: max(1, height // _SAMPLED_ROWS)]
    return bool((rows[:, 1:] == rows[:, :-1]).all(axis=2).mean() < 0.5)
