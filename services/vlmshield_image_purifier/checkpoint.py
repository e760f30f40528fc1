"""A diffusion checkpoint's files, and what sampling must know about it."""

import hashlib
import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from vlmshield.errors import SetupError
from vlmshield_runtime.models import describe_file

UNET_FILES = ("config.json", "diffusion_pytorch_model.safetensors")


class Checkpoint(BaseModel):
    version: str
    side: int
    """Of the squares that it was trained on."""
    out_channels: int
    scheduler: dict[str, Any]


def read_checkpoint(folder: Path) -> tuple[Path, Checkpoint]:
    """Return the U-Net's folder too. Older checkpoints keep all their files in one."""
    unet, scheduler = (
        folder / part if (folder / part).is_dir() else folder for part in ("unet", "scheduler")
    )
    try:
        config = json.loads((unet / UNET_FILES[0]).read_bytes())
        schedule = json.loads((scheduler / "scheduler_config.json").read_bytes())
        weights = describe_file(unet / UNET_FILES[1]).sha256
    except (OSError, ValueError) as error:
        raise SetupError(
            f"{folder} is not a `diffusers` checkpoint with safetensors weights: {error}"
        ) from None
    conditional = config.get("num_class_embeds") or config.get("class_embed_type")
    latent = any((folder / part).is_dir() for part in ("vqvae", "vae"))
    in_pixels = config.get("_class_name") == "UNet2DModel" and config.get("in_channels") == 3
    if conditional or latent or not in_pixels or "sigma_max" in schedule:
        raise SetupError(f"{folder} is not an unconditional DDPM of RGB pixels, as DiffPure needs")
    side = config["sample_size"]
    return unet, Checkpoint(
        version=hashlib.sha256(json.dumps([weights, schedule]).encode()).hexdigest()[:12],
        side=side if isinstance(side, int) else max(side),
        out_channels=config["out_channels"],
        scheduler=schedule,
    )
