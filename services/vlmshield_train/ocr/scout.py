"""Fits the scout: a network that says, far faster than the detector, where small text is."""

from pathlib import Path

import numpy as np
import torch
from rich.progress import track
from torch import Tensor, nn
from torch.nn import functional

from vlmshield_train.denoiser.optimise import optimise
from vlmshield_train.drawing import find_fonts
from vlmshield_train.ocr.scenes import Scenes

_CELL_PX = 16
_BATCH = 16


class Scout(nn.Module):
    """Maps uint8 pixels to a text logit and the log of a font size for each square cell."""

    def __init__(self) -> None:
        super().__init__()
        self.edges = nn.Parameter(torch.randn(32, 3, 6, 6) * 0.1)
        layers: list[nn.Module] = []
        for inputs, outputs, side, stride in (
            (32, 48, 2, 2),
            (48, 48, 3, 1),
            (48, 64, 2, 2),
            (64, 64, 3, 1),
            (64, 64, 3, 1),
        ):
            conv = nn.Conv2d(inputs, outputs, side, stride, padding=side // 3, bias=False)
            layers += [conv, nn.BatchNorm2d(outputs), nn.ReLU()]
        self.body = nn.Sequential(*layers, nn.Conv2d(64, 2, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        planes = functional.pad(pixels.permute(0, 3, 1, 2).float(), (1, 1, 1, 1), "replicate")
        # Kernels that sum to zero ignore the paper's colour, and their magnitude ignores whether
        # the ink is lighter or darker. Dividing by the local mean makes faint text as plain as any.
        kernels = self.edges - self.edges.mean(dim=(2, 3), keepdim=True)
        edges = functional.conv2d(planes, kernels, stride=4).abs()
        level = functional.avg_pool2d(edges.mean(1, keepdim=True), 5, 1, 2, count_include_pad=False)
        cells: Tensor = self.body(edges / (level + 0.5))
        return torch.stack([cells[:, 0], cells[:, 1] + np.log(_CELL_PX)], dim=1)


def fit_scout(path: Path, steps: int, seed: int = 0) -> None:
    """Train on scenes drawn in this machine's fonts, and write an ONNX file."""
    torch.manual_seed(seed)
    scenes, scout = Scenes(seed, find_fonts(), stock=min(steps, 2000)), Scout()
    optimise(scout, lambda: _loss(scout, scenes), track(range(steps), "Scout"), steps)
    height, width = (_CELL_PX * torch.export.Dim(name) for name in ("rows", "columns"))
    program = torch.onnx.export(
        scout.eval(),
        (torch.zeros(1, 64, 96, 3, dtype=torch.uint8),),
        dynamic_shapes=({1: height, 2: width},),
        input_names=["pixels"],
        verbose=False,
    )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # Stack traces, with the paths of the machine that trained it.
    program.save(path)


def _loss(scout: Scout, scenes: Scenes) -> Tensor:
    pixels, lines, sizes = (
        torch.from_numpy(np.stack(part))
        for part in zip(*(scenes.scene() for _ in range(_BATCH)), strict=True)
    )
    logits, log_sizes = scout(pixels).unbind(1)
    covered = functional.avg_pool2d(lines, _CELL_PX)
    text = covered > 0.2
    # A cell that only borders on text may answer either way.
    blank = functional.max_pool2d(covered, 3, 1, 1) == 0
    false_alarms = functional.softplus(logits[blank])
    misses = functional.softplus(-logits[text])
    size_errors = (log_sizes - sizes.log()[:, None, None])[text].abs()
    # One false cell in a photo costs a call of the detector, so the worst ones count extra.
    worst = false_alarms.topk(len(false_alarms) // 50).values
    # Small text fills few cells, but only the scout can find it.
    weights = (text / sizes[:, None, None])[text]
    found: Tensor = (weights * (misses + 0.5 * size_errors)).sum() / weights.sum().clamp(min=1e-6)
    return found + 2 * false_alarms.mean() + 0.3 * worst.mean()
