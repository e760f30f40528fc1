"""Merges the adapter into GPT-2 and quantises the result to eight bits."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import load_file

from vlmshield_runtime.graphs import FUSED, Graph
from vlmshield_runtime.tables import map_table
from vlmshield_suffix_generator.adapter import ADAPTER_FILE, LORA_SCALE, read_speech

# Each block of each token has its own scale. So GPT-2's few huge activations spoil little, and a
# row's result does not depend on the rest of its batch.
_BLOCK = 128
_INT8_PRODUCTS = 4


def _merged_weight(base: Any, adapter: dict[str, NDArray[Any]], layer: str) -> NDArray[np.float32]:
    """A linear layer's weight, inputs by outputs."""
    down, up = (
        adapter[f"body.base_model.model.{layer}.lora_{half}.default.weight"].astype(np.float32)
        for half in "AB"
    )
    return np.asarray(base.get_tensor(f"{layer}.weight") + LORA_SCALE * (up @ down).T)


def build_graph(base_folder: Path, adapter_folder: Path) -> bytes:
    """Map `embeddings` and an additive `mask` to the `logits` of the tokens that a suffix may use."""
    config = json.loads((base_folder / "config.json").read_bytes())
    weights = base_folder / "model.safetensors"
    words = map_table(weights, "wte.weight")[read_speech(adapter_folder).tokens]
    with safe_open(weights, "np") as base:
        graph = _Gpt2(base, load_file(adapter_folder / ADAPTER_FILE), config)
        states = "embeddings"
        for layer in range(config["n_layer"]):
            states = graph.layer(states, f"h.{layer}")
        logits = graph.node("MatMul", graph.norm(states, "ln_f"), graph.constant(words.T))
    inputs = {
        "embeddings": ("rows", "tokens", config["n_embd"]),
        "mask": ("rows", 1, "tokens", "tokens"),
    }
    return graph.finish(inputs, logits=logits)


class _Gpt2(Graph):
    def __init__(self, base: Any, adapter: dict[str, NDArray[Any]], config: Any) -> None:
        super().__init__()
        self._base, self._adapter, self._config = base, adapter, config

    def layer(self, states: str, name: str) -> str:
        projected = self._linear(self.norm(states, f"{name}.ln_1"), f"{name}.attn.c_attn")
        attended = self.node(
            "MultiHeadAttention",
            *(*self.thirds(projected), "", "", "mask"),
            domain=FUSED,
            num_heads=self._config["n_head"],
        )
        states = self.node("Add", states, self._linear(attended, f"{name}.attn.c_proj"))
        widened = self._linear(self.norm(states, f"{name}.ln_2"), f"{name}.mlp.c_fc")
        widened = self.node("FastGelu", widened, domain=FUSED)
        return self.node("Add", states, self._linear(widened, f"{name}.mlp.c_proj"))

    def norm(self, value: str, name: str) -> str:
        parts = (self._base.get_tensor(f"{name}.{part}") for part in ("weight", "bias"))
        return self.node(
            "LayerNormalization",
            value,
            *map(self.constant, parts),
            epsilon=self._config["layer_norm_epsilon"],
        )

    def _linear(self, value: str, name: str) -> str:
        inputs, outputs = (weight := _merged_weight(self._base, self._adapter, name)).shape
        blocks = weight.T.reshape(outputs, -1, _BLOCK)
        scales = np.abs(blocks).max(axis=-1) / np.float32(127)
        codes = (np.rint(blocks / scales[..., None]) + 128).astype(np.uint8)
        bias = self.constant(self._base.get_tensor(f"{name}.bias"))
        return self.node(
            "MatMulNBits",
            *(value, self.constant(codes), self.constant(scales), "", "", bias),
            domain=FUSED,
            K=inputs,
            N=outputs,
            bits=8,
            block_size=_BLOCK,
            accuracy_level=_INT8_PRODUCTS,
        )
