"""Decodes one page into the pixels that a viewer would show."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image

from vlmshield_image_purifier.colour import to_eight_bits, to_srgb_on_white
from vlmshield_image_purifier.headers import Size, opened
from vlmshield_image_purifier.settings import ImagePurifierSettings
from vlmshield_image_purifier.tiles import Pixels

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_JPEG_FORMATS = ("JPEG", "MPO")
_PNG_BIT_DEPTH_OFFSET = 24
_BAND_PIXELS = 1_000_000


@dataclass(frozen=True)
class Page:
    pixels: Pixels
    was_jpeg: bool
    notes: list[str]


def output_size(size: Size, max_pixels: int) -> Size:
    """Shrink a size, in shape, until it holds at most `max_pixels`."""
    scale = math.sqrt(max_pixels / math.prod(size))
    if scale >= 1:
        return size
    width, height = (min(max(1, int(side * scale)), max_pixels) for side in size)
    return width, height


def decode_page(data: bytes, index: int, settings: ImagePurifierSettings) -> Page:
    """Decode a page of a file that `page_sizes` has accepted."""
    notes = []
    with opened(data, settings) as file:
        was_jpeg = file.format in _JPEG_FORMATS
        if file.format == "TIFF":
            _turn_to_page(file, index)
        # A JPEG's further frames are previews, gain maps or a second eye's view.
        elif not was_jpeg and getattr(file, "is_animated", False):
            notes.append("first_frame_only")
        size = output_size(file.size, settings.max_output_pixels)
        if size != file.size:
            notes.append("image_downscaled")
            file.draft(None, size)  # A JPEG decodes much faster at a half, quarter or eighth.
        file.load()
        if file.format == "PNG":
            _scale_colour_key(file, data[_PNG_BIT_DEPTH_OFFSET])
        image = to_srgb_on_white(_shrink(file, size), file.info.get("icc_profile"))
        if (turn := _turn_upright(file)) is not None:
            image = image.transpose(turn)
        return Page(np.asarray(image), was_jpeg, notes)


def _shrink(file: Image.Image, size: Size) -> Image.Image:
    factor = min(file.width // size[0], file.height // size[1])
    if factor < 2:
        image = to_eight_bits(file)
        return image if image.size == size else image.resize(size, Image.Resampling.BICUBIC)
    # A band at a time, since converting and resampling would each copy the whole of a huge image.
    rows = factor * math.ceil(_BAND_PIXELS / file.width / factor)
    bands = [
        to_eight_bits(file, (0, top, file.width, min(top + rows, file.height))).reduce(factor)
        for top in range(0, file.height, rows)
    ]
    image = Image.new(bands[0].mode, (bands[0].width, sum(band.height for band in bands)))
    for index, band in enumerate(bands):
        image.paste(band, (0, index * rows // factor))
    return image.resize(size, Image.Resampling.BICUBIC)


def _turn_to_page(file: Image.Image, index: int) -> None:
    if index:
        file.info.pop("icc_profile", None)  # Or a page without one may inherit the first page's.
        file.seek(index)


def _scale_colour_key(png: Image.Image, bit_depth: int) -> None:
    """Pillow scales a PNG's samples to 8 bits, but not the one value that is transparent."""
    key = png.info.get("transparency")
    if png.mode == "L" and isinstance(key, int) and key < 2**bit_depth:
        png.info["transparency"] = key * 255 // (2**bit_depth - 1)
    elif png.mode == "RGB" and isinstance(key, tuple) and bit_depth == 16:
        png.info["transparency"] = tuple(sample >> 8 for sample in key)


def _turn_upright(file: Image.Image) -> Image.Transpose | None:
    try:
        return _UPRIGHT.get(file.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Damaged EXIF raises many types, and a viewer would show the image anyway.
        return None
