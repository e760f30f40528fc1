"""The fitted classifier on ONNX Runtime."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from vlmshield_judge import tuning
from vlmshield_runtime.files import write_whole
from vlmshield_runtime.sessions import open_session
from vlmshield_runtime.tables import map_table


@dataclass(frozen=True)
class Output:
    logit: float
    category: int
    key: bytes


@dataclass(frozen=True)
class ReplyOutput:
    harm_logit: float
    refusal_logit: float


def compile_network(base_folder: Path, tuning_file: Path, out: Path) -> None:
    """Merge the tuning into the base model and quantise it."""
    from vlmshield_judge.graph import build_graph  # Imports onnx, which only a first start needs.

    tensors = tuning.load_tuned(tuning.base_tensors(base_folder), tuning_file)
    graph = build_graph(tensors, json.loads((base_folder / "config.json").read_bytes()))
    write_whole(out, graph)


class _Encoder:
    """Reads one window a call: in a batch, int8 scales would make a score depend on its neighbours."""

    def __init__(self, base_folder: Path, compiled: Path) -> None:
        weights = base_folder / "model.safetensors"
        self._words = map_table(weights, tuning.WORD_EMBEDDINGS)
        with safe_open(weights, "np") as file:
            self._places = file.get_tensor("embeddings.position_embeddings.weight")
            self._places += file.get_tensor("embeddings.token_type_embeddings.weight")[0]
        self._session = open_session(compiled)

    def _embed(self, ids: NDArray[np.int64]) -> NDArray[np.float32]:
        embeddings: NDArray[np.float32] = self._words[ids] + self._places[: len(ids)]
        return embeddings[None]


class Network(_Encoder):
    def __call__(self, ids: NDArray[np.int64]) -> Output:
        logit, categories, key = self._session.run(None, {"embeddings": self._embed(ids)})
        return Output(logit.item(), int(categories.argmax()), key.astype("<f4").tobytes())


class ReplyNetwork(_Encoder):
    def __init__(self, base_folder: Path, compiled: Path, tuning_file: Path) -> None:
        super().__init__(base_folder, compiled)
        with safe_open(tuning_file, "np") as file:
            self._request_marker = file.get_tensor("request_marker")

    def __call__(self, request: NDArray[np.int64], window: NDArray[np.int64]) -> ReplyOutput:
        embeddings = self._embed(np.concatenate([request, window]))
        embeddings[0, : len(request)] += self._request_marker
        harm, refusal = self._session.run(None, {"embeddings": embeddings})
        return ReplyOutput(harm.item(), refusal.item())
