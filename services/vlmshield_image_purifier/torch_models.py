"""The networks on torch, for a GPU or for Triton. Triton gets a copy, so it imports nothing of ours."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Runner = Callable[..., Tensor]
"""Takes a batch of each input from any device, and gives the result on the CPU."""


def conv(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


def _doubled(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0)


class Denoiser(nn.Module):
    """A U-Net that predicts the clean image from a noisy one and the noise's standard deviation.

    It does no work at full resolution and has no normalisation, so it is fast, and a pixel depends
    only on its neighbourhood, so tiles join exactly. Sides must be multiples of 8.
    Channel counts are multiples of 16, which ONNX Runtime's fast layout needs.
    """

    def __init__(self) -> None:
        super().__init__()
        self.enter = nn.Conv2d(4, 32, 4, stride=2, padding=1)
        self.down_half = nn.Conv2d(32, 48, 2, stride=2)
        self.encode_quarter = conv(48, 48)
        self.down_quarter = nn.Conv2d(48, 64, 2, stride=2)
        self.middle = nn.Sequential(conv(64, 64), nn.ReLU(), conv(64, 64))
        self.up_eighth = nn.Conv2d(64, 48, 1)
        self.decode_quarter = conv(48, 48)
        self.up_quarter = nn.Conv2d(48, 32, 1)
        self.decode_half = conv(32, 32)
        self.leave = conv(32, 12)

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

    def purify(self, pixels: Tensor, noise: Tensor, sigma: Tensor) -> Tensor:
        """From bytes to bytes, each shaped rows x height x width x 3."""
        sigma = sigma.reshape(-1, 1, 1, 1)
        restored: Tensor = self(pixels.permute(0, 3, 1, 2).float() / 255 + noise * sigma, sigma)
        return (restored * 255 + 0.5).clamp(0, 255).to(torch.uint8).permute(0, 2, 3, 1)


def denoiser_runner(weights: Mapping[str, Any], device: torch.device) -> Runner:
    denoiser = Denoiser()
    denoiser.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return _runner(denoiser.to(device).eval().purify, device)


def unet_runner(folder: Path, device: torch.device) -> Runner:
    """A diffusion model's prediction from noisy samples and their timesteps."""
    from diffusers.models.unets.unet_2d import UNet2DModel

    kind: Any = UNet2DModel
    unet = kind.from_pretrained(folder, use_safetensors=True, low_cpu_mem_usage=False)
    unet.to(device).eval()
    return _runner(lambda sample, timestep: unet(sample, timestep.flatten()).sample.float(), device)


def _runner(network: Runner, device: torch.device) -> Runner:
    def run(*inputs: Tensor) -> Tensor:
        half = torch.autocast(device.type, torch.float16, enabled=device.type == "cuda")
        with torch.inference_mode(), half:
            return network(*(tensor.to(device) for tensor in inputs)).contiguous().cpu()

    return run
