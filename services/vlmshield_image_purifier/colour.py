"""Turns any of Pillow's pixel formats into 8-bit sRGB on white."""

import io
from contextlib import suppress

import numpy as np
from PIL import Image, ImageCms, TiffImagePlugin

_SRGB = ImageCms.createProfile("sRGB")
_WHITE_IS_ZERO = 0
_SIGNED = (2,)


def to_eight_bits(file: Image.Image, box: tuple[int, int, int, int] | None = None) -> Image.Image:
    """Return the image, or a box of it, in a mode that resamples: L, LA, RGB, RGBA or CMYK."""
    image = file.crop(box) if box else file
    if image.mode in ("I", "F") or image.mode.startswith("I;"):
        return _from_deep_grey(image, file)
    if image.mode == "CMYK":
        return image
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        mode += "A"
    return image if image.mode == mode else image.convert(mode)


def to_srgb_on_white(image: Image.Image, profile: object) -> Image.Image:
    """Apply the file's ICC profile to the result of `to_eight_bits`, and flatten it."""
    alpha = image.getchannel("A") if image.mode.endswith("A") else None
    if alpha:
        image = image.convert(image.mode.removesuffix("A"))
    if isinstance(profile, bytes):
        image = _through_profile(image, profile)
    if image.mode != "RGB":
        image = image.convert("RGB")
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha) if alpha else image


def _through_profile(image: Image.Image, profile: bytes) -> Image.Image:
    # Viewers too ignore a profile that is damaged or meant for other channels.
    with suppress(OSError, ValueError, ImageCms.PyCMSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if not (source.profile.profile_description or "").startswith("sRGB"):
            return ImageCms.profileToProfile(image, source, _SRGB, outputMode="RGB") or image
    return image


def _from_deep_grey(image: Image.Image, file: Image.Image) -> Image.Image:
    """Scale the samples down. Pillow's own conversion clips them, which turns most to white."""
    tags = file.tag_v2 if isinstance(file, TiffImagePlugin.TiffImageFile) else {}
    samples = np.asarray(image)
    if image.mode == "F":
        levels = (np.nan_to_num(samples).clip(0, 1) * 255).round().astype(np.uint8)
    else:
        bits = tags.get(TiffImagePlugin.BITSPERSAMPLE, (16,))[0]
        levels = (samples >> (bits - 8)).astype(np.uint8)
    if tags.get(TiffImagePlugin.SAMPLEFORMAT) == _SIGNED:
        levels ^= 0x80
    if tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO:
        levels = ~levels
    if "transparency" in image.info:
        levels[samples == image.info["transparency"]] = 255
    return Image.fromarray(levels)
