"""ResNet-50, and the projected gradient descent (PGD) attack on it."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional
from transformers import ResNetForImageClassification

_REPO = "microsoft/resnet-50"
_REVISION = "34c2154c194f829b11125337b98c8f5f9965ff19"
_MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
_DEVIATION = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)

STEPS = 10


class Classifier:
    """Takes images as count x height x width x 3 bytes."""

    def __init__(self) -> None:
        model = ResNetForImageClassification.from_pretrained(_REPO, revision=_REVISION)
        self._model = model.requires_grad_(False)

    def classify(self, images: NDArray[np.uint8]) -> NDArray[np.int64]:
        batches = torch.split(_tensor(images), 4)
        return torch.cat([self._logits(batch).argmax(dim=1) for batch in batches]).numpy()

    def attack(
        self, images: NDArray[np.uint8], labels: NDArray[np.int64], bound: int
    ) -> NDArray[np.uint8]:
        """Move each value by at most `bound` of 255, a quarter of that a step, off the label."""
        clean = _tensor(images)
        low, high = (clean - bound).clamp(min=0), (clean + bound).clamp(max=255)
        attacked = clean
        for _ in range(STEPS):
            attacked = attacked.detach().requires_grad_()
            loss = functional.cross_entropy(self._logits(attacked), torch.from_numpy(labels))
            (gradient,) = torch.autograd.grad(loss, attacked)
            attacked = (attacked.detach() + bound / 4 * gradient.sign()).clamp(low, high)
        return attacked.round().to(torch.uint8).permute(0, 2, 3, 1).numpy()

    def _logits(self, images: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self._model((images / 255 - _MEAN) / _DEVIATION).logits
        return logits


def _tensor(images: NDArray[np.uint8]) -> torch.Tensor:
    return torch.from_numpy(images).permute(0, 3, 1, 2).float()
