"""Builds the tuned encoder as an int8 ONNX graph, so that serving needs no torch to export it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vlmshield_judge.tuning import Tensors
from vlmshield_runtime.graphs import FUSED, Graph

# Without VNNI, x86 sums two 8-bit products in 16 bits, which overflows above seven-bit weights.
_MAX_WEIGHT = 63


def build_graph(tensors: Tensors, config: Mapping[str, Any]) -> bytes:
    """Map one window's `embeddings` [1, tokens, width] to the outputs of the heads in `tensors`.

    A request's are `logit`, `categories` and `key`. A reply's are `harm` and `refusal`.
    """
    graph = _Encoder(tensors, config)
    states = graph.node(
        "LayerNormalization",
        "embeddings",
        *graph.norm("embeddings"),
        epsilon=config["layer_norm_eps"],
    )
    for layer in range(config["num_hidden_layers"]):
        states = graph.layer(states, f"encoder.layer.{layer}")

    inputs = {"embeddings": (1, "tokens", config["hidden_size"])}
    pooled = graph.pool(states, "focus")
    if "refusal.weight" in tensors:
        return graph.finish(
            inputs,
            harm=graph.linear(pooled, "risk"),
            refusal=graph.linear(graph.pool(states, "refusal_focus"), "refusal"),
        )
    mean = graph.node("ReduceMean", states, axes=[1])
    return graph.finish(
        inputs,
        logit=graph.linear(pooled, "risk"),
        categories=graph.linear(pooled, "category"),
        key=graph.node("LpNormalization", graph.linear(mean, "key")),
    )


class _Encoder(Graph):
    def __init__(self, tensors: Tensors, config: Mapping[str, Any]) -> None:
        super().__init__()
        self._tensors = tensors
        self._config = config

    def layer(self, states: str, name: str) -> str:
        projections = [f"{name}.attention.self.{part}" for part in ("query", "key", "value")]
        parts = self.thirds(self._int8_linear(states, *projections))
        heads = self._config["num_attention_heads"]
        attended = self.node("MultiHeadAttention", *parts, domain=FUSED, num_heads=heads)
        states = self._residual(states, attended, f"{name}.attention.output")
        widened = self._int8_linear(states, f"{name}.intermediate.dense")
        return self._residual(states, self.node("Gelu", widened, domain=FUSED), f"{name}.output")

    def pool(self, states: str, name: str) -> str:
        """Pooling by attention lets one harmful sentence outweigh the harmless text around it."""
        focus = self.node("Softmax", self.linear(states, name), axis=1)
        return self.node("MatMul", self.node("Transpose", focus, perm=[0, 2, 1]), states)

    def norm(self, name: str) -> list[str]:
        return [
            self.constant(self._tensors[f"{name}.LayerNorm.{part}"]) for part in ("weight", "bias")
        ]

    def linear(self, value: str, name: str) -> str:
        product = self.node("MatMul", value, self.constant(self._tensors[f"{name}.weight"].T))
        return self.node("Add", product, self.constant(self._tensors[f"{name}.bias"]))

    def _residual(self, states: str, update: str, name: str) -> str:
        return self.node(
            "SkipLayerNormalization",
            self._int8_linear(update, f"{name}.dense"),
            states,
            *self.norm(name),
            domain=FUSED,
            epsilon=self._config["layer_norm_eps"],
        )

    def _int8_linear(self, value: str, *names: str) -> str:
        """Apply one or more linear layers, with their outputs side by side."""
        weight = np.concatenate([self._tensors[f"{name}.weight"] for name in names]).T
        bias = np.concatenate([self._tensors[f"{name}.bias"] for name in names])
        scales = np.abs(weight).max(axis=0) / np.float32(_MAX_WEIGHT)
        codes = np.rint(weight / scales).astype(np.int8)
        inputs = [self.constant(codes), self.constant(scales), "", self.constant(bias)]
        return self.node("DynamicQuantizeMatMul", value, *inputs, domain=FUSED)
