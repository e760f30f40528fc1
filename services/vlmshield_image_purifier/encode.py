"""Writes purified pixels into a new file that holds nothing else."""

import cv2
import numpy as np
from cv2.typing import MatLike

from vlmshield.errors import ShieldError
from vlmshield_image_purifier.decode import Page
from vlmshield_image_purifier.strength import Level
from vlmshield_image_purifier.tiles import Pixels

_JPEG_MAX_SIDE = 65_500
_FINE_QUALITY = 95
# JPEG saves nothing worth its artefacts on an icon.
_ICON_PIXELS = 64 * 64
_SAMPLED_ROWS = 32


def encode(purified: Pixels, original: Page, level: Level) -> tuple[bytes, str]:
    """Return a JPEG of a photo or a PNG of a graphic, with its media type."""
    bgr = cv2.cvtColor(purified, cv2.COLOR_RGB2BGR)
    if max(bgr.shape) <= _JPEG_MAX_SIDE:
        # Graphics too, or a plain border around an attack would be enough to avoid this step.
        if level.coarse_quality:
            return _jpeg(bgr, level.coarse_quality, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420)
        if original.was_jpeg or _is_photo(original.pixels):
            return _jpeg(bgr, _FINE_QUALITY, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)
    # OpenCV's default PNG is both faster and smaller than Pillow's fastest.
    return _write(".png", bgr, ()), "image/png"


def as_sent(encoded: bytes) -> Pixels:
    """Return the pixels that the model will decode from what `encode` wrote."""
    bgr = np.asarray(cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR))
    return np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB))


def _jpeg(bgr: MatLike, quality: int, sampling: int) -> tuple[bytes, str]:
    options = cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling
    return _write(".jpg", bgr, options), "image/jpeg"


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
