"""The two networks. Channel counts are multiples of 16, which ONNX Runtime's fast layout needs."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


def _doubled(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0)


class Denoiser(nn.Module):
    """A U-Net that predicts the clean image from a noisy one and the noise's standard deviation.

    It does no work at full resolution and has no normalisation, so it is fast, and a pixel depends
    only on its neighbourhood, so tiles join exactly. Sides must be multiples of 8.
    """

    def __init__(self) -> None:
        super().__init__()
        self.enter = nn.Conv2d(4, 32, 4, stride=2, padding=1)
        self.down_half = nn.Conv2d(32, 48, 2, stride=2)
        self.encode_quarter = _conv(48, 48)
        self.down_quarter = nn.Conv2d(48, 64, 2, stride=2)
        self.middle = nn.Sequential(_conv(64, 64), nn.ReLU(), _conv(64, 64))
        self.up_eighth = nn.Conv2d(64, 48, 1)
        self.decode_quarter = _conv(48, 48)
        self.up_quarter = nn.Conv2d(48, 32, 1)
        self.decode_half = _conv(32, 32)
        self.leave = _conv(32, 12)

    def forward(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        scale = sigma.sqrt()
        level = (sigma.log() / 2 + 1.5).expand_as(noisy[:, :1])
        entered = self.enter(torch.cat([(noisy - 0.5) / scale, level], dim=1))
        half = entered.relu()
        quarter = self.down_half(half)
        quarter = quarter + self.encode_quarter(quarter).relu()
        eighth = self.down_quarter(quarter)
        eighth = eighth + self.middle(eighth)
        quarter = self.decode_quarter(quarter + _doubled(self.up_eighth(eighth))).relu()
        half = self.decode_half(half + _doubled(self.up_quarter(quarter))).relu()
        return noisy + scale * functional.pixel_shuffle(self.leave(half + entered), 2)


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
            _conv(32, 32),
            nn.ReLU(),
            nn.Conv2d(32, 1, 1),
        )

    def forward(self, image: Tensor) -> Tensor:
        # Kernels that sum to zero see only detail, so colour and brightness cannot be learned.
        kernels = self.detail - self.detail.mean(dim=(2, 3), keepdim=True)
        logarithm: Tensor = self.body(functional.conv2d(image, kernels * 30, stride=2))
        return logarithm - 4
