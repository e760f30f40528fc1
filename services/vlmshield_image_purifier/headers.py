"""Opens an untrusted image file and holds it to the limits, before any pixel is decoded."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import pillow_heif
from PIL import Image, TiffImagePlugin, UnidentifiedImageError

from vlmshield.errors import InvalidInputError
from vlmshield_image_purifier.settings import ImagePurifierSettings

Size = tuple[int, int]
"""Width and height."""

# Pillow has dozens of other decoders, and one of them runs Ghostscript. JPEG includes MPO.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")

# Without thumbnails, so that a file cannot show us one picture and a person another.
pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
# Pillow warns of odd metadata and of large images, which would let a caller fill the log.
warnings.filterwarnings("ignore", module=r"PIL\.")


@contextmanager
def opened(data: bytes, settings: ImagePurifierSettings) -> Iterator[Image.Image]:
    """Open the file. Whatever a decoder raises inside the block becomes an `InvalidInputError`."""
    if not data:
        raise InvalidInputError("the image is empty")
    if len(data) > settings.max_image_bytes:
        raise InvalidInputError(
            f"the image has {len(data):,} bytes; the limit is {settings.max_image_bytes:,}"
        )
    # Pillow's own limit is below our default. It stays on, since a GIF allocates as it opens.
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS or 0, settings.max_image_pixels)
    kind = "image"
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            kind = f"{image.format} image"
            yield image
    except (InvalidInputError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise _too_many_pixels("too many", settings) from None
    except UnidentifiedImageError:
        raise InvalidInputError(
            "the data is not a PNG, JPEG, WebP, GIF, BMP, TIFF, AVIF or HEIC image, "
            "or its header is damaged"
        ) from None
    except Exception:  # Decoders raise many types, and their messages can quote the file.
        raise InvalidInputError(f"the {kind} is truncated or damaged") from None


def page_sizes(data: bytes, settings: ImagePurifierSettings) -> list[Size]:
    """Return the size of each page of a TIFF, or of the one image of any other file."""
    sizes: list[Size] = []
    with opened(data, settings) as image:
        while not sizes or _next_page(image):
            sizes.append(image.size)
            _check(image, sizes, settings)
    return sizes


def _next_page(image: Image.Image) -> bool:
    if image.format != "TIFF":
        return False
    try:
        image.seek(image.tell() + 1)
    except EOFError:
        return False
    return True


def _check(page: Image.Image, sizes: list[Size], settings: ImagePurifierSettings) -> None:
    if len(sizes) > settings.max_pages:
        raise InvalidInputError(f"the TIFF has too many pages; the limit is {settings.max_pages}")
    pixels = sum(width * height for width, height in sizes)
    if isinstance(page, TiffImagePlugin.TiffImageFile):
        # A tile is decoded whole, however little of it the page uses.
        width = int(page.tag_v2.get(TiffImagePlugin.TILEWIDTH, 0))
        pixels = max(pixels, width * int(page.tag_v2.get(TiffImagePlugin.TILELENGTH, 0)))
    if pixels > settings.max_image_pixels:
        raise _too_many_pixels(f"{pixels:,}", settings)
    if not 1 <= min(page.size) <= max(page.size) <= settings.max_image_side:
        raise InvalidInputError(
            f"the image is {page.width:,} x {page.height:,} pixels; "
            f"a side must be from 1 to {settings.max_image_side:,}"
        )


def _too_many_pixels(count: str, settings: ImagePurifierSettings) -> InvalidInputError:
    return InvalidInputError(
        f"the image has {count} pixels; resize it to {settings.max_image_pixels:,} or fewer"
    )
