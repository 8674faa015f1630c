"""ONNX nodes for one call of a model, with every size still a plain number."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, defs, helper

from ..._base.caller import describe_line

Line = tuple[str, int]
BOOL, INT32, INT64, FLOAT32, FLOAT64 = map(np.dtype, ("bool", "int32", "int64", "float32", "float64"))


class ExportError(RuntimeError):
    """Something in a model that an ONNX file would not repeat."""

    __module__ = "minigrad.onnx"


def refuse(problems: Sequence[tuple[str, Line]]) -> ExportError:
    """One error for all the problems, each with the user's lines."""
    places: dict[str, str] = {}
    for what, line in dict.fromkeys(problems):
        places[what] = places.get(what, "") + f"\n    at {describe_line(*line)}"
    return ExportError("onnx.export: cannot export" + "".join(f"\n  {what}{where}" for what, where in places.items()))


@dataclasses.dataclass(eq=False, repr=False)
class OnnxNode:
    """An ONNX op and its result, or else an "input", a "constant", one "result" of several, or a "problem"."""

    kind: str
    inputs: list[OnnxNode | None]
    attributes: dict[str, Any]
    dtype: np.dtype
    line: Line
    order: int
    shape: Any = None  # known for what the model itself has held as a tensor
    name: str = ""  # of an input or a weight
    values: Any = None  # of a constant. Python's numbers keep their full precision here.
    results: int = 1
    origin: tuple[Any, ...] = (None,)  # the op of ours that it stands for, and that op's operands
    # For each axis whose length is clamped or rounded, the numbers that decide it.
    uneven: dict[int, tuple[Any, ...]] = dataclasses.field(default_factory=dict)


class GraphBuilder:
    """Makes nodes. No rule may take a short cut for a special size, since graphs of all sizes must line up."""

    def __init__(self, opset: int) -> None:
        self.opset, self.line, self._order = opset, ("", 0), itertools.count()
        self.literal_zeros: dict[str, Any] = {"allowzero": 1} if opset >= 14 else {}  # for Reshape
        self.inputs: list[OnnxNode] = []
        self.outputs: list[OnnxNode] = []
        self.checks: list[OnnxNode] = []  # bool tensors that must be true throughout

    def __call__(self, kind: str, *inputs: Any, dtype: np.dtype | None = None, **attributes: Any) -> OnnxNode:
        """A node, by default of its first input's dtype. An input that is not a node is an int64 constant."""
        nodes: Any = [x if x is None or type(x) is OnnxNode else self.constant(x, INT64) for x in inputs]
        return OnnxNode(
            kind, nodes, attributes, nodes[0].dtype if dtype is None else dtype, self.line, next(self._order)
        )

    def constant(self, values: Any, dtype: np.dtype) -> OnnxNode:
        node = self("constant", dtype=dtype)
        node.values = np.asarray(values)
        node.shape = node.values.shape
        return node

    def several(self, node: OnnxNode, *dtypes: np.dtype) -> list[OnnxNode]:
        """The results of an op that has more than one."""
        node.results = len(dtypes)
        return [self("result", node, dtype=dtype, index=index) for index, dtype in enumerate(dtypes)]

    def cast(self, x: Any, dtype: np.dtype) -> OnnxNode:
        """A node or a Python number, in this dtype."""
        if type(x) is not OnnxNode:
            return self.constant(x, dtype)
        return x if x.dtype == dtype else self("Cast", x, dtype=dtype, to=element_type(dtype))

    def reshape(self, x: OnnxNode, shape: Sequence[int]) -> OnnxNode:
        source = x.inputs[0] if x.kind == "Reshape" else x
        return self("Reshape", source, shape, **self.literal_zeros)

    def transpose(self, x: OnnxNode, order: Sequence[int]) -> OnnxNode:
        return x if list(order) == sorted(order) else self("Transpose", x, perm=list(order))

    def positions(self, shape: Sequence[int]) -> OnnxNode:
        """Each element's place in a flat tensor."""
        node = self.reshape(self("Range", 0, math.prod(shape), 1), shape)
        node.shape = shape
        return node

    def scatter(self, x: OnnxNode, places: OnnxNode, values: OnnxNode, add: bool = False) -> OnnxNode:
        """`x` with `values` written or added at these of its `positions`."""
        dtype = wide(x.dtype) if add else x.dtype
        flat = [self.reshape(part, [-1]) for part in (self.cast(x, dtype), places, self.cast(values, dtype))]
        out = self("ScatterElements", *flat, reduction="add") if add else self("ScatterElements", *flat)
        return self.reshape(self.cast(out, x.dtype), x.shape)

    def needed(self) -> list[OnnxNode]:
        """The inputs, and all that the outputs and checks depend on, in the order that they were made."""
        found: set[OnnxNode] = set()
        stack: list[Any] = [*self.inputs, *self.outputs, *self.checks]
        while stack:
            if (node := stack.pop()) is not None and node not in found:
                found.add(node)
                stack += node.inputs
        return sorted(found, key=lambda node: node.order)

    def problem(self, node: OnnxNode) -> str:
        """Why a node cannot be in a file of this opset, if it cannot."""
        if node.kind.islower():
            return node.attributes.get("what", "")
        schema = defs.get_schema(node.kind, self.opset) if defs.has(node.kind, self.opset) else None
        if schema is None or not node.attributes.keys() <= schema.attributes.keys():
            return f"{node.kind} as opset {self.opset} has it; pass a later opset_version"
        for x, formal in zip(node.inputs, schema.inputs):
            if x and f"tensor({TensorProto.DataType.Name(element_type(x.dtype)).lower()})" not in formal.types:
                return f"{node.kind} of {x.dtype}, which opset {self.opset} lacks; convert to another dtype"
        return ""


def working(dtype: np.dtype) -> np.dtype:
    """The dtype to compute in: runtimes have little arithmetic for bool and the short integers."""
    return INT32 if dtype.kind in "biu" and dtype.itemsize < 4 else dtype


def wide(dtype: np.dtype) -> np.dtype:
    """`working`, and float32 for the halves."""
    return FLOAT32 if working(dtype).itemsize == 2 else working(dtype)


def element_type(dtype: np.dtype) -> int:
    """ONNX's number for a dtype."""
    return helper.np_dtype_to_tensor_dtype(dtype)
