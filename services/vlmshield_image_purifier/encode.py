"""Writes purified pixels into a new file that holds nothing else."""

import io

from PIL import Image

from vlmshield_image_purifier.decode import Page
from vlmshield_image_purifier.tiles import Pixels

_JPEG_MAX_SIDE = 65_500
_JPEG_QUALITY = 92
# JPEG saves nothing worth its artefacts on an icon.
_ICON_PIXELS = 64 * 64
_SAMPLED_ROWS = 32


def encode(purified: Pixels, original: Page) -> tuple[bytes, str]:
    """Return a JPEG of a photo or a PNG of a graphic, with its media type."""
    image, file = Image.fromarray(purified), io.BytesIO()
    if max(image.size) <= _JPEG_MAX_SIDE and (original.was_jpeg or _is_photo(original.pixels)):
        image.save(file, "JPEG", quality=_JPEG_QUALITY, subsampling="4:4:4")
        return file.getvalue(), "image/jpeg"
    image.save(file, "PNG", compress_level=1)
    return file.getvalue(), "image/png"


def _is_photo(pixels: Pixels) -> bool:
    """In a graphic, most pixels are exactly like the one beside them."""
    height, width = pixels.shape[:2]
    if height * width <= _ICON_PIXELS or width == 1:
        return False
    rows = pixels[:: max(1, height // _SAMPLED_ROWS)]
    return bool((rows[:, 1:] == rows[:, :-1]).all(axis=2).mean() < 0.5)
