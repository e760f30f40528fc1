"""Turns the line recogniser in a Tesseract `.traineddata` file into an ONNX model.

The `tessdata_fast` networks all have one shape: a 3 x 3 convolution, a max pool, an LSTM down each
column, three LSTMs along the line, and a softmax that was trained with CTC.
"""

import io
import json
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper, parser

_NETWORK, _CHARACTERS, _CODES = 17, 21, 22  # Entries in the file's table of contents.
_HAS_LEARNING_RATES = 64
_CONTAINERS = {"Series", "RTLReversed", "XYTranspose"}
_LAYERS = ["Input", "Convolve", "Tanh", "Maxpool", "SummLSTM", "LSTM", "LSTM", "LSTM", "Softmax"]
# Tesseract stores 8 bits a weight. With 6, the files compress to fit the package.
_WEIGHT_STEP = 4

# Tesseract has no convolution layer: it stacks each pixel's neighbours, column by column.
_GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
line (float[batch, 1, {height}, width] x) => (float[batch, frames, classes] y) {{
    kernels = Transpose <perm = [0, 1, 3, 2]> (stacked_kernels)
    edges = Conv <pads = [1, 1, 1, 1]> (x, kernels, conv_bias)
    strongest = MaxPool <kernel_shape = [3, 3], strides = [3, 3]> (edges)
    pooled = Tanh (strongest)
    by_row = Transpose <perm = [2, 3, 0, 1]> (pooled)
    columns = Reshape (by_row, as_columns)
    unused, summaries = LSTM <hidden_size = {0}> (columns, w0, r0, b0)
    frames_and_batch = Shape <start = 1, end = 3> (by_row)
    as_frames = Concat <axis = 0> (frames_and_batch, rest)
    x1 = Reshape (summaries, as_frames)
    y1 = LSTM <hidden_size = {1}> (x1, w1, r1, b1)
    x2 = Squeeze (y1, direction)
    y2 = LSTM <hidden_size = {2}, direction = "reverse"> (x2, w2, r2, b2)
    x3 = Squeeze (y2, direction)
    y3 = LSTM <hidden_size = {3}> (x3, w3, r3, b3)
    x4 = Squeeze (y3, direction)
    by_line = Transpose <perm = [1, 0, 2]> (x4)
    products = MatMul (by_line, output_weights)
    logits = Add (products, output_bias)
    y = Softmax (logits)
}}
"""


@dataclass(frozen=True)
class _Matrix:
    """A row for each output. The last column is the bias."""

    integers: NDArray[np.int8]
    scales: NDArray[np.float64]

    @property
    def bias(self) -> NDArray[np.float32]:
        return (self.integers[:, -1] * self.scales).astype(np.float32)


@dataclass(frozen=True)
class _Layer:
    kind: str
    inputs: int
    matrices: list[_Matrix]


class _Stream(io.BytesIO):
    def take(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self.read(struct.calcsize(f"<{layout}")))

    def string(self) -> str:
        return self.read(*self.take("i")).decode()

    def matrix(self) -> _Matrix:
        mode, rows, columns, _ = self.take("Biib")
        if not mode & 1:
            raise ValueError("the weights are not integers; use the files of tessdata_fast")
        integers = np.frombuffer(self.read(rows * columns), np.int8).reshape(rows, columns)
        return _Matrix(integers, np.frombuffer(self.read(8 * self.take("i")[0]), "<f8"))


def convert(traineddata: bytes) -> onnx.ModelProto:
    """Return a model from grey lines in [-1, 1] to class probabilities for every third column.

    Its metadata holds `blank`, the CTC blank's class, and `spellings`, which pairs each run of
    classes with its text.
    """
    offsets = struct.unpack_from(f"<{_CODES + 1}q", traineddata, 4)
    network = _Stream(traineddata[offsets[_NETWORK] :])
    layers = list(_layers(network))
    if [layer.kind for layer in layers] != _LAYERS:
        raise ValueError("the network has an unknown shape; use the files of tessdata_fast")
    network.string()
    *_, blank = network.take("4i")

    model = _model(layers)
    spellings = _spellings(
        _Stream(traineddata[offsets[_CHARACTERS] :]), _Stream(traineddata[offsets[_CODES] :])
    )
    metadata = {"blank": str(blank), "spellings": json.dumps(list(spellings), ensure_ascii=False)}
    onnx.helper.set_model_props(model, metadata)
    onnx.checker.check_model(model)
    return model


def _layers(stream: _Stream) -> Iterator[_Layer]:
    stream.take("b")
    kind = stream.string()
    _, _, flags, inputs, _, _ = stream.take("bb4i")
    stream.string()
    if kind in _CONTAINERS:
        for _ in range(*stream.take("i")):
            yield from _layers(stream)
        if flags & _HAS_LEARNING_RATES:
            stream.read(4 * stream.take("i")[0])
        return
    stream.take(
        {"Input": "5i", "Convolve": "2i", "Maxpool": "2i", "Tanh": "", "Softmax": ""}.get(kind, "i")
    )
    count = 4 if kind.endswith("LSTM") else int(kind in {"Tanh", "Softmax"})
    yield _Layer(kind, inputs, [stream.matrix() for _ in range(count)])


def _spellings(characters: _Stream, codes: _Stream) -> Iterator[tuple[list[int], str]]:
    names = [characters.readline().split()[0].decode() for _ in range(int(characters.readline()))]
    codes.take("i")
    for index, name in enumerate(names):
        _, length = codes.take("bi")
        classes = list(codes.take(f"{length}i"))
        if index not in {1, 2}:  # Markers for joined and broken letters.
            yield classes, name if index else " "


def _model(layers: list[_Layer]) -> onnx.ModelProto:
    image, _, conv, _, *lstms, output = layers
    sizes = [len(lstm.matrices[0].scales) for lstm in lstms]
    model = parser.parse_model(_GRAPH.format(*sizes, height=image.inputs))
    graph = model.graph

    def constant(name: str, values: NDArray[Any]) -> None:
        graph.initializer.append(numpy_helper.from_array(np.ascontiguousarray(values), name))

    def weights(name: str, integers: NDArray[np.int8], scales: NDArray[np.float64]) -> None:
        # The runtime folds these two nodes into plain floats when it loads the model.
        constant(f"{name}_integers", np.round(integers / _WEIGHT_STEP).astype(np.int8))
        constant(f"{name}_scales", (scales * _WEIGHT_STEP).astype(np.float32))
        graph.node.insert(0, parser.parse_node(f"{name} = Mul ({name}_floats, {name}_scales)"))
        graph.node.insert(0, parser.parse_node(f"{name}_floats = Cast <to = 1> ({name}_integers)"))

    (kernels,), (classes,) = conv.matrices, output.matrices
    stacked = (kernels.integers[:, :-1] * kernels.scales[:, None]).astype(np.float32)
    constant("stacked_kernels", stacked.reshape(-1, 1, 3, 3))
    constant("conv_bias", kernels.bias)
    constant("as_columns", np.array([0, -1, len(stacked)], np.int64))
    constant("rest", np.array([-1], np.int64))
    constant("direction", np.array([1], np.int64))
    for index, lstm in enumerate(lstms):
        cell, input_gate, forget_gate, output_gate = lstm.matrices
        gates = (input_gate, output_gate, forget_gate, cell)
        joined = _Matrix(
            np.concatenate([gate.integers for gate in gates]),
            np.concatenate([gate.scales for gate in gates]),
        )
        weights(f"w{index}", joined.integers[None, :, : lstm.inputs], joined.scales[:, None])
        weights(f"r{index}", joined.integers[None, :, lstm.inputs : -1], joined.scales[:, None])
        constant(f"b{index}", np.concatenate([joined.bias, np.zeros_like(joined.bias)])[None])
    weights("output_weights", classes.integers[:, :-1].T, classes.scales)
    constant("output_bias", classes.bias)
    return model
