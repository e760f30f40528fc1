"""Writes the networks as ONNX graphs that take and give pixels as the service holds them."""

import logging
import warnings
from pathlib import Path

import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from vlmshield_image_purifier.denoiser import DENOISER_FILE, ESTIMATOR_FILE
from vlmshield_image_purifier.tiles import CELL
from vlmshield_image_purifier.torch_models import Denoiser
from vlmshield_runtime.models import write_manifest
from vlmshield_train.denoiser.estimator import Estimator


def _planar(interleaved: Tensor) -> Tensor:
    return interleaved.permute(2, 0, 1)[None]


class _Purify(nn.Module):
    def __init__(self, denoiser: Denoiser) -> None:
        super().__init__()
        self.denoiser = denoiser

    def forward(self, pixels: Tensor, noise: Tensor, sigma: Tensor) -> Tensor:
        return self.denoiser.purify(pixels[None], noise, sigma)[0]


class _Estimate(nn.Module):
    def __init__(self, estimator: Estimator) -> None:
        super().__init__()
        self.estimator = estimator

    def forward(self, pixels: Tensor) -> Tensor:
        logarithm: Tensor = self.estimator(_planar(pixels).float() / 255)
        return (logarithm.exp() - Estimator.FLOOR).clamp(0, 1)[0, 0]


def export(denoiser: Denoiser, estimator: Estimator, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    height, width = (CELL * torch.export.Dim(name, min=2) for name in ("rows", "columns"))
    pixels = torch.zeros(64, 96, 3, dtype=torch.uint8)
    _write(
        _Purify(denoiser),
        {"pixels": pixels, "noise": torch.zeros(1, 3, 64, 96), "sigma": torch.ones(1)},
        ({0: height, 1: width}, {2: height, 3: width}, None),
        out / DENOISER_FILE,
    )
    _write(_Estimate(estimator), {"pixels": pixels}, ({0: height, 1: width},), out / ESTIMATOR_FILE)
    write_manifest(out, [DENOISER_FILE, ESTIMATOR_FILE])


def _write(
    graph: nn.Module, example: dict[str, Tensor], shapes: tuple[object, ...], path: Path
) -> None:
    for parameter in graph.cpu().eval().parameters():
        parameter.data = parameter.data.contiguous()
    # The exporter reports on optional packages and on its own internals.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            graph,
            tuple(example.values()),
            input_names=list(example),
            dynamic_shapes=shapes,
            verbose=False,
        )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # It holds the paths of this machine's files.
    program.save(path, external_data=False)
