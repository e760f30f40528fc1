"""The fitted classifier on ONNX Runtime."""

import json
import uuid
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from vlmshield.errors import SetupError
from vlmshield_judge import tuning
from vlmshield_runtime.sessions import open_session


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
    """Merge the tuning into the base model and quantise it. A reader never sees half a file."""
    from vlmshield_judge.graph import build_graph  # Imports onnx, which only a first start needs.

    tensors = tuning.load_tuned(tuning.base_tensors(base_folder), tuning_file)
    graph = build_graph(tensors, json.loads((base_folder / "config.json").read_bytes()))
    unfinished = out.with_suffix(f".{uuid.uuid4().hex}")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        unfinished.write_bytes(graph)
        unfinished.replace(out)
    except OSError as error:
        raise SetupError(f"cannot write the compiled judge to {out}: {error.strerror}") from error


class _Encoder:
    """Reads one window a call: in a batch, int8 scales would make a score depend on its neighbours."""

    def __init__(self, base_folder: Path, compiled: Path) -> None:
        weights = base_folder / "model.safetensors"
        self._words = _map_word_embeddings(weights)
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


def _map_word_embeddings(weights: Path) -> NDArray[np.float32]:
    """Map the 384 MB table rather than read it, since traffic touches few of its rows."""
    with weights.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        table = header[tuning.WORD_EMBEDDINGS]
        offset = file.tell() + table["data_offsets"][0]
    return np.asarray(np.memmap(weights, "<f4", "r", offset, tuple(table["shape"])))
