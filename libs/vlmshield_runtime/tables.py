"""Embedding tables that stay on disk."""

import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def map_table(safetensors: Path, name: str) -> NDArray[np.float32]:
    """Map a table rather than read it, since traffic touches few of its rows."""
    with safetensors.open("rb") as file:
        table = json.loads(file.read(int.from_bytes(file.read(8), "little")))[name]
        offset = file.tell() + table["data_offsets"][0]
    return np.asarray(np.memmap(safetensors, "<f4", "r", offset, tuple(table["shape"])))
