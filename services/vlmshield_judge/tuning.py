"""The files that training writes and serving reads: changes to the base model, and a calibration."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from safetensors import safe_open
from safetensors.numpy import load_file, save

from vlmshield.errors import UnavailableError
from vlmshield_runtime.models import HubSource, Model, ModelFile

BASE = Model(
    "judge-base",
    HubSource(
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    ),
    {
        "config.json": ModelFile(
            645, "6300193cb75e01cf80c96decef7187dfb33094d97cc1490b7ead6ff134476e4e"
        ),
        "tokenizer.json": ModelFile(
            9_081_518, "2c3387be76557bd40970cec13153b3bbf80407865484b209e655e5e4729076b8"
        ),
        "model.safetensors": ModelFile(
            470_641_600, "eaa086f0ffee582aeb45b36e34cdd1fe2d6de2bef61f8a559a1bbc9bd955917b"
        ),
    },
)
TUNING_FILE = "tuning.safetensors"
CALIBRATION_FILE = "calibration.json"
WORD_EMBEDDINGS = "embeddings.word_embeddings.weight"

Tensors = dict[str, NDArray[Any]]

_BLOCK = 64
_CODES, _SCALES = ":codes", ":scales"


class Calibration(BaseModel):
    """Turns the network's outputs into a probability and a category."""

    categories: list[str]
    scale: float = 1.0
    shift: float = 0.0
    length_discount: float = 0.0
    """Log-odds taken off each window for each e-fold of the number of windows in its text."""

    def risk(self, logit: float, windows: int) -> float:
        if not math.isfinite(logit):
            raise UnavailableError("the judge's model gave no score")
        log_odds = self.scale * logit + self.shift - self.length_discount * math.log(windows)
        return 0.5 + 0.5 * math.tanh(log_odds / 2)


def base_tensors(base_folder: Path) -> Tensors:
    """Read all but the word embeddings, which are never tuned and are four fifths of the file."""
    with safe_open(base_folder / "model.safetensors", "np") as file:
        names = set(file.keys()) - {WORD_EMBEDDINGS}
        return {name: file.get_tensor(name) for name in names}


def save_tuning(tuned: Mapping[str, NDArray[Any]], base: Tensors, path: Path) -> None:
    """Store each matrix as its change from the base, in four bits a weight, and the rest whole.

    The changes are a few percent of the weights, so rounding them costs less than serving in int8.
    """
    stored: Tensors = {}
    for name, tensor in tuned.items():
        if name not in base or tensor.ndim == 1:
            stored[name] = tensor
            continue
        change = (tensor - base[name]).reshape(-1, _BLOCK)
        scales = np.maximum(np.abs(change).max(axis=1, keepdims=True) / 7, 1e-7).astype(np.float16)
        codes = (np.rint(change / scales).clip(-7, 7) + 8).astype(np.uint8)
        stored[name + _CODES] = codes[:, ::2] << 4 | codes[:, 1::2]
        stored[name + _SCALES] = scales
    path.write_bytes(save(stored))  # `save_file` would make it readable by its owner alone.


def load_tuned(base: Tensors, path: Path) -> Tensors:
    stored = load_file(path)
    tensors = dict(base)
    for key, tensor in stored.items():
        if key.endswith(_CODES):
            name = key.removesuffix(_CODES)
            codes = np.stack([tensor >> 4, tensor & 15], axis=-1).reshape(-1, _BLOCK)
            change = (codes.astype(np.float32) - 8) * stored[name + _SCALES]
            tensors[name] = base[name] + change.reshape(base[name].shape)
        elif not key.endswith(_SCALES):
            tensors[key] = tensor
    return tensors
