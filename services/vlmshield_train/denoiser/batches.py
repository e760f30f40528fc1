"""Random crops of clean pictures and of perturbations."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from rich.progress import Progress
from torch import Tensor

from vlmshield_train.denoiser.perturbations import perturbation
from vlmshield_train.denoiser.pictures import Painter

_CROP = 64


class Batches:
    """Generates its material once, since drawing a picture costs more than a training step."""

    def __init__(self, pictures: int, seed: int, device: torch.device, progress: Progress) -> None:
        self._rng = np.random.default_rng(seed)
        self._device = device
        painter = Painter(self._rng)
        drawing = progress.track(range(pictures), description="Drawing pictures")
        self._pictures = [painter.picture() for _ in drawing]
        self._perturbations = [perturbation(self._rng) for _ in range(pictures // 3 + 1)]

    def clean(self, count: int) -> Tensor:
        """Crops with values from 0 to 1."""
        return self._crops(self._pictures, count) / 255

    def perturbations(self, count: int) -> Tensor:
        """Crops with a root mean square of about 1."""
        return self._crops(self._perturbations, count)

    def uniform(self, count: int, low: float = 0, high: float = 1) -> Tensor:
        """One number for each crop."""
        return torch.rand(count, 1, 1, 1, device=self._device) * (high - low) + low

    def _crops(self, sources: Sequence[NDArray[np.generic]], count: int) -> Tensor:
        crops = []
        for index, turns, mirror in self._rng.integers((len(sources), 4, 2), size=(count, 3)):
            top, left = self._rng.integers(len(sources[index]) - _CROP + 1, size=2)
            crop = np.rot90(sources[index][top : top + _CROP, left : left + _CROP], turns)
            crops.append(crop[::-1] if mirror else crop)
        stacked = torch.from_numpy(np.ascontiguousarray(np.stack(crops)))
        return stacked.to(self._device, torch.float32).permute(0, 3, 1, 2)
