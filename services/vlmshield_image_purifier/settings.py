"""The image purifier's settings."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from vlmshield_runtime.settings import Folder, Section

# Several times what the default checkpoint needs on two cores. Larger ones need a GPU.
_STEP_SECONDS_PER_PIXEL = 2e-4


class DiffPureSettings(Section):
    """The paper has a 256 px ImageNet checkpoint, a `noise_level` and `steps` of 400, and `ddpm`."""

    model: str = "google/ddpm-cifar10-32@267b167dc01f0e4e61923ea244e8b988f84deb80"
    """An unconditional `diffusers` checkpoint: a folder, or a repository with an optional revision."""

    side: int = Field(default=256, gt=0, le=2048, description="Images are squashed to this square.")
    noise_level: PositiveInt = 60
    """How many of the checkpoint's timesteps of noise are added."""

    steps: PositiveInt = 3
    sampler: Literal["ddim", "ddpm"] = "ddim"

    @model_validator(mode="after")
    def _steps_fit(self) -> Self:
        if self.steps > self.noise_level:
            raise ValueError("steps must not be above noise_level")
        return self

    @property
    def seconds_allowed(self) -> float:
        return self.steps * self.side**2 * _STEP_SECONDS_PER_PIXEL


class TritonSettings(Section):
    address: str | None = Field(default=None, pattern=r"^(\[[0-9a-fA-F:]+\]|[\w.-]+):\d+$")
    """HOST:PORT of Triton's gRPC service. With none, the networks run in this process."""

    timeout_seconds: PositiveFloat = 30
    start_seconds: PositiveFloat = 120
    """How long the start waits for Triton's models to be ready."""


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
    device: Literal["auto", "cpu"] = Field(
        default="auto",
        description="`auto` takes a CUDA GPU, if there is one and torch is installed.",
    )
    diffpure: DiffPureSettings = DiffPureSettings()
    triton: TritonSettings = TritonSettings()
