"""The image purifier's settings."""

from pydantic import Field

from vlmshield_runtime.settings import Folder, Section


class ImagePurifierSettings(Section):
    max_image_bytes: int = Field(default=20_000_000, gt=0, description="The largest image file.")
    max_image_pixels: int = Field(
        default=100_000_000, gt=0, description="The most pixels in one file, over all its pages."
    )
    max_image_side: int = Field(
        default=1_000_000, gt=0, description="The longest side in pixels. libpng reads none longer."
    )
    max_pages: int = Field(default=50, gt=0, description="The most pages in one TIFF.")
    max_output_pixels: int = Field(
        default=4_200_000, gt=0, description="A page with more pixels is scaled down to this many."
    )
    cache_bytes: int = Field(
        default=128_000_000, ge=0, description="Room for purified images. 0 turns the cache off."
    )
    weights_dir: Folder | None = Field(
        default=None,
        description="A folder from `vlmshield train denoiser`, instead of the shipped one.",
    )
