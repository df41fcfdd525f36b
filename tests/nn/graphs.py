"""Random ONNX graphs, for differential.py. ONNX Runtime gives each node's result as it is added."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
import onnxruntime
from harness import Array
from onnx import helper, numpy_helper

T = TypeVar("T")
FLOATS = ["float32", "float32", "float64"]
SIGNED = ["int8", "int16", "int32", "int64", "int64"]
INTEGERS = [*SIGNED, "uint8", "uint16", "uint32", "uint64"]
TYPES = [*FLOATS, *FLOATS, *INTEGERS, "bool"]


class UnsuitableError(Exception):
    """ONNX Runtime does not take a node, or its result says nothing."""


def onnx_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def run_reference(model: onnx.ModelProto, inputs: dict[str, Array]) -> list[Array]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return list(session.run(None, inputs))
    except Exception as error:  # Its errors have no base class of their own.
        raise UnsuitableError(str(error)) from error


class Graph:
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.opset = self.pick([10, 11, 13, 17, 18, 19, 20, 21])
        self.nodes: list[onnx.NodeProto] = []
        self.values: dict[str, Array] = {}
        self.inputs: list[str] = []
        self.constants: list[str] = []
        # What a later node may read.
        self.results: list[str] = []
        # The floats whose last bits depend on the order of a sum, or on a library's function.
        self.rounded: set[str] = set()

    def pick(self, choices: Sequence[T]) -> T:
        return choices[self.between(0, len(choices) - 1)]

    def between(self, least: int, most: int) -> int:
        return int(self.rng.integers(least, most + 1))

    def axis(self, name: str) -> int:
        rank = self.values[name].ndim
        return self.between(-rank if self.opset > 10 else 0, rank - 1)

    def shape(self, rank: int) -> list[int]:
        sizes = [self.pick([1, 2, 3, 4, 5, 7]) for _ in range(rank)]
        if rank and self.between(0, 3) == 0:
            sizes[self.between(0, rank - 1)] = self.pick([17, 40, 300 if rank < 4 else 33])
        return sizes

    def draw(self, dtype: Any, shape: Sequence[int], *, small: bool = False) -> Array:
        """Half of the integer arrays cover their whole range, and some floats are whole."""
        kind = np.dtype(dtype).kind
        if kind == "f":
            values = self.rng.normal(0, 2, shape)
            return np.asarray(np.round(values) if self.between(0, 4) == 0 else values, dtype)
        if kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        limits = np.iinfo(dtype)
        if small or self.between(0, 1):
            return np.asarray(self.rng.integers(max(limits.min, -9), 10, shape), dtype)
        return np.asarray(self.rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))

    def constant(self, value: Any, dtype: Any = None) -> str:
        name = f"c{len(self.values)}"
        self.values[name] = np.asarray(value, dtype)
        self.constants.append(name)
        return name

    def given(self, value: Any, dtype: Any = None) -> str:
        """An input, or now and then a constant, so that folding is tried too."""
        if self.between(0, 3) == 0:
            return self.constant(value, dtype)
        name = f"x{len(self.values)}"
        self.values[name] = np.asarray(value, dtype)
        self.inputs.append(name)
        return name

    def operand(self, types: Sequence[str] = TYPES, ranks: Sequence[int] = range(5), *, exact: bool = False) -> str:
        """An earlier result if one suits. One that is `exact` has the same bits in any runtime."""
        suiting = [
            name
            for name in self.results
            if self.values[name].dtype.name in types
            and self.values[name].ndim in ranks
            and np.isfinite(self.values[name]).all()
            and not (exact and name in self.rounded)
        ]
        if suiting and self.between(0, 4):
            return self.pick(suiting[-3:])
        return self.given(self.draw(self.pick(types), self.shape(self.pick(ranks))))

    def beside(self, name: str, dtype: Any = None) -> Array:
        """Values that broadcast with an operand."""
        other = self.values[name]
        shape = [self.pick([size, size, 1]) for size in other.shape[self.pick([0, 0, 1, 9]) :]]
        return self.draw(dtype or other.dtype, shape)

    def add(self, operator: str, inputs: Sequence[str], *, rounds: bool = False, **attributes: Any) -> str:
        name = f"y{len(self.values)}"
        node = helper.make_node(operator, inputs, [name], **attributes)
        read = sorted(set(inputs) - {""})
        alone = self.assemble([node], read, [], [name])
        (value,) = run_reference(alone, {one: self.values[one] for one in read})
        is_float = value.dtype.kind == "f"
        if value.size > 20_000 or (is_float and np.any(np.abs(value[np.isfinite(value)]) > 1e20)):
            raise UnsuitableError(operator)
        self.nodes.append(node)
        self.values[name] = value
        self.results.append(name)
        if is_float and (rounds or self.rounded.intersection(inputs)):
            self.rounded.add(name)
        return name

    def assemble(
        self, nodes: list[onnx.NodeProto], inputs: list[str], constants: list[str], outputs: list[str]
    ) -> onnx.ModelProto:
        given = [(name, self.values[name]) for name in inputs]
        graph = helper.make_graph(
            nodes,
            "random",
            [helper.make_tensor_value_info(name, onnx_type(value.dtype), value.shape) for name, value in given],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [numpy_helper.from_array(self.values[name], name) for name in constants],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def outputs(self) -> list[str]:
        """The results that nothing reads. The others are left to be fused."""
        read = {name for node in self.nodes for name in node.input}
        return [name for name in self.results if name not in read]
