"""The network that estimates adversarial perturbation."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vlmshield_image_purifier.torch_models import conv


class Estimator(nn.Module):
    """Predicts the logarithm of the perturbation's root mean square in each cell of 8 pixels."""

    FLOOR = 0.003
    """Added before the logarithm, so that differences too small to matter cost little."""

    def __init__(self) -> None:
        super().__init__()
        self.detail = nn.Parameter(torch.randn(16, 3, 4, 4) * 0.1)
        self.body = nn.Sequential(
            nn.ReLU(),
            nn.Conv2d(16, 16, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, stride=2, padding=1),
            nn.ReLU(),
            conv(32, 32),
            nn.ReLU(),
            nn.Conv2d(32, 1, 1),
        )

    def forward(self, image: Tensor) -> Tensor:
        # Kernels that sum to zero see only detail, so colour and brightness cannot be learned.
        kernels = self.detail - self.detail.mean(dim=(2, 3), keepdim=True)
        logarithm: Tensor = self.body(functional.conv2d(image, kernels * 30, stride=2))
        return logarithm - 4
