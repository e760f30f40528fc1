"""What each network is asked to do."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from vlmshield_image_purifier.torch_models import Denoiser
from vlmshield_runtime.devices import mixed_precision
from vlmshield_train.denoiser.batches import Batches
from vlmshield_train.denoiser.estimator import Estimator

_DENOISER_BATCH = 16
_SIGMA_RANGE = (0.01, 0.25)

_ESTIMATOR_BATCH = 32
_PERTURBATION_RANGE = (0.005, 0.3)
# Most images are clean, so too high an estimate costs this many times as much as too low a one.
_OVERESTIMATE_COST = 3


def denoising_loss(denoiser: Denoiser, batches: Batches) -> Tensor:
    """Recover the clean picture from under both our noise and a perturbation up to its size."""
    count = _DENOISER_BATCH
    clean = batches.clean(count)
    sigma = batches.uniform(count, *map(math.log, _SIGMA_RANGE)).exp()
    size = sigma * batches.uniform(count, -0.4, 1.1).clamp(min=0)
    attacked = (clean + size * batches.perturbations(count)).clamp(0, 1)
    noisy = attacked + sigma * torch.randn_like(clean)
    with mixed_precision(clean.device):
        restored = denoiser(noisy, sigma)
    # Scaled so that neither strong noise nor busy pictures drown out the rest.
    squared: Tensor = ((restored - clean).square() / sigma).mean(dim=(1, 2, 3))
    return (squared + 1e-6).sqrt().mean()


def estimation_loss(estimator: Estimator, batches: Batches) -> Tensor:
    """Tell how strongly each cell is perturbed, where a perturbation may cover only a part."""
    count = _ESTIMATOR_BATCH
    clean = _confusing(batches, count)
    size = batches.uniform(count, *map(math.log, _PERTURBATION_RANGE)).exp()
    patches = torch.rand(count, 1, 2, 2, device=clean.device) < batches.uniform(count, -1, 2)
    covered = functional.interpolate(patches.float(), clean.shape[2:])
    attacked = (clean + size * covered * batches.perturbations(count)).clamp(0, 1)
    truth = functional.avg_pool2d((attacked - clean).square().mean(dim=1, keepdim=True), 8).sqrt()
    excess: Tensor = estimator((attacked * 255).round() / 255) - (truth + Estimator.FLOOR).log()
    return torch.maximum(excess * _OVERESTIMATE_COST, -excess).mean()


def _confusing(batches: Batches, count: int) -> Tensor:
    """Clean crops, many with the fine, colourful detail that could pass for a perturbation."""

    def sometimes(share: float) -> Tensor:
        return (batches.uniform(count) < share).float()

    clean = batches.clean(count)
    # Two pictures woven together by a third one's texture, like foliage against flowers.
    texture = clean.roll(1, 0).mean(dim=1, keepdim=True)
    texture = texture - texture.mean(dim=(2, 3), keepdim=True)
    weave = (texture * batches.uniform(count, 1, 8) + 0.5).clamp(0, 1) * sometimes(0.3)
    clean = clean.lerp(clean.roll(2, 0), weave)
    # Colour fringes, from lenses and from subpixel text.
    red, green, blue = clean.chunk(3, dim=1)
    fringed = torch.cat([red.roll(1, 3), green, blue.roll(-1, 3)], dim=1)
    clean = clean.lerp(fringed, batches.uniform(count, 0, 0.45) * sometimes(0.25))
    # Saturated colours, and the faint grain of a sensor.
    grey = clean.mean(dim=1, keepdim=True)
    clean = clean + (clean - grey) * batches.uniform(count, 0, 1.5) * sometimes(0.3)
    grain = torch.randn_like(grey) * batches.uniform(count, 0, 0.02) * sometimes(0.3)
    return (clean + grain).clamp(0, 1)
