"""The torch networks in this process, from arrays to arrays."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

from vlmshield_image_purifier.torch_models import Runner, denoiser_runner, unet_runner
from vlmshield_runtime.devices import best_device

OnArrays = Callable[..., NDArray[Any]]


def has_gpu() -> bool:
    return best_device().type == "cuda"


def denoiser(weights: Mapping[str, NDArray[Any]]) -> OnArrays:
    return _on_arrays(denoiser_runner(weights, best_device()))


def unet(folder: Path, *, gpu: bool) -> OnArrays:
    return _on_arrays(unet_runner(folder, best_device() if gpu else torch.device("cpu")))


def _on_arrays(runner: Runner) -> OnArrays:
    return lambda *arrays: runner(*map(torch.tensor, arrays)).numpy()
