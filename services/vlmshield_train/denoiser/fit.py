"""`vlmshield train denoiser`."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch
from rich.console import Console
from rich.progress import Progress

from vlmshield.errors import InvalidInputError
from vlmshield_image_purifier.torch_models import Denoiser
from vlmshield_runtime.devices import best_device
from vlmshield_train.denoiser.batches import Batches
from vlmshield_train.denoiser.estimator import Estimator
from vlmshield_train.denoiser.export import export
from vlmshield_train.denoiser.losses import denoising_loss, estimation_loss
from vlmshield_train.denoiser.optimise import optimise

N = TypeVar("N", bound=torch.nn.Module)

_MAX_PICTURES = 3000
_ESTIMATOR_SHARE = 0.25


def train(out: Path, steps: int = 28_000, seed: int = 0) -> None:
    """Fit the denoiser for `steps` and the estimator for fewer, and write both into `out`."""
    if steps < 1:
        raise InvalidInputError("training needs at least 1 step")
    out.mkdir(parents=True, exist_ok=True)  # A bad path should fail before the long wait.
    device = best_device()
    torch.manual_seed(seed)
    with Progress(console=Console(stderr=True)) as progress:
        batches = Batches(min(steps, _MAX_PICTURES), seed, device, progress)

        def fit(network: N, loss: Callable[[N, Batches], torch.Tensor], count: int) -> N:
            description = f"Fitting the {type(network).__name__.lower()}"
            ticks = progress.track(range(count), description=description)
            optimise(network.to(device), lambda: loss(network, batches), ticks, count)
            return network

        denoiser = fit(Denoiser(), denoising_loss, steps)
        estimator = fit(Estimator(), estimation_loss, max(1, int(steps * _ESTIMATOR_SHARE)))
    export(denoiser, estimator, out)
