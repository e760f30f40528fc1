"""Building an ONNX graph by hand, so that serving needs no torch to export one."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

FUSED = "com.microsoft"


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"value{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def thirds(self, value: str) -> list[str]:
        """Part a value into its queries, keys and values."""
        parts = [f"{value}.{part}" for part in "qkv"]
        self._nodes.append(helper.make_node("Split", [value], parts, axis=-1))
        return parts

    def constant(self, array: NDArray[Any]) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def finish(self, inputs: Mapping[str, Sequence[int | str]], **outputs: str) -> bytes:
        """`inputs` gives the shape of each."""
        self._nodes += [
            helper.make_node("Identity", [value], [name]) for name, value in outputs.items()
        ]
        graph = helper.make_graph(
            self._nodes,
            "vlmshield",
            [
                helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
                for name, shape in inputs.items()
            ],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            self._constants,
        )
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(FUSED, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
