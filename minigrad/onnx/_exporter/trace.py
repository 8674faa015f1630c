"""Traces one call of a model, and turns its steps, which write to shared memory, into nodes, which do not."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..._base.caller import user_frame
from ..._core import Inputs, Op
from ...backends._program import Ref, Step, Storage
from ...ops._fused import Fused
from ...ops._indexing.subscript import Put, Take
from ...ops._inplace import Assign
from ...ops._planning.trace import Trace
from ...ops._shape.views import Permute, Reshape
from .graph import INT64, GraphBuilder, Line, OnnxNode
from .rules import RULES, composite, is_native


class ExportTrace(Trace):
    """A trace of ops that ONNX has, as far as there are any. It goes on after a problem, so as to find them all."""

    varies_sizes = True  # which asks `interpolate` for ops that serve every size

    def __init__(self, opset: int) -> None:
        super().__init__()
        self.opset = opset
        self.problems: list[tuple[str, Line]] = []

    def refuse(self, what: str, way_out: str, where: bool = True) -> None:
        frame = user_frame()[0]
        problem = f"{what}, as the file would keep what happened for the example; use tensor ops such as where()"
        self.problems.append((problem, (frame.f_code.co_filename, frame.f_lineno)))

    def op(self, proceed: Callable[[], Any], op: Op, inputs: Inputs) -> Any:
        if not self.paused and (function := composite(op, inputs, self.opset)):
            return function(*inputs)
        return super().op(proceed, op, inputs)

    def decompose(self, proceed: Callable[[], Any], op: Op, inputs: Inputs) -> Any:
        """Record a fused op as itself, also where no kernel runs it."""
        if self.paused or not isinstance(op, Fused) or not is_native(op, inputs, self.opset):
            return proceed()
        return super().op(lambda: self._unseen(proceed), op, inputs)

    def work(self) -> int:
        """How many elements the steps made."""
        return sum(x.size for step in self.steps if not step.op.is_view for x in step.outputs if type(x) is Ref)


class Lowering:
    """Keeps each storage's present value. A view is worked out from it, and a write through one gives it a new value.

    Refs are told apart by identity: `x[0]` and `x[-1]` are equal refs in a batch of one, yet not the same view.
    """

    def __init__(self, trace: ExportTrace, names: Mapping[int, str]) -> None:
        self.trace, self.names, self.graph = trace, names, GraphBuilder(trace.opset)
        self.values: dict[Storage, OnnxNode] = {}
        self.views: dict[int, tuple[Ref, Op, Line]] = {}  # what each is a view of, and how
        self.known: dict[int, tuple[OnnxNode, OnnxNode]] = {}  # a view's source and its value, when it was last read

    def run(self, inputs: Sequence[tuple[str, Ref]], outputs: Sequence[Ref], line: Line) -> GraphBuilder:
        """The graph from these inputs to these outputs. `line` is the user's, for what no step made."""
        g = self.graph
        g.line = line
        for name, ref in inputs:
            node = self.values[ref.storage] = g("input", dtype=ref.dtype)
            node.name, node.shape = name, ref.shape
            g.inputs.append(node)
        for step in self.trace.steps:
            g.line = step.line
            self._step(step)
        g.outputs = [self._read(ref) for ref in outputs]
        return g

    def _step(self, step: Step) -> None:
        op, g = step.op, self.graph
        outs: Any = step.outputs
        if step.backend is None:  # a random key, whose users are refused
            return
        if op.is_view:
            for index, out in enumerate(outs):
                self.views[id(out)] = step.inputs[0], op.view_step(index), step.line
                self._read(out)
            return
        operands = [self._read(x) if type(x) is Ref else x for x in step.inputs]
        if isinstance(op, Assign):
            target, source = step.inputs[0], operands[1]
            self._write(target, g("Expand", g.cast(source, target.dtype), target.shape))
        elif isinstance(op, Put):
            old, values, *indices = operands
            places = RULES["index"](g, Take(op.axis, op.indices), None, g.positions(old.shape), *indices)
            values = g("Expand", g.cast(values, old.dtype), g("Shape", places, dtype=INT64))
            self._write(step.inputs[0], g.scatter(old, places, values, op.accumulate))
        elif op.writes:
            for target in step.inputs[: op.writes]:
                self._write(target, self._problem(op, target, operands))
        elif op.name == "require":
            g.checks.append(operands[0])
        else:
            for out, node in zip(outs, self._apply(op, outs, operands)):
                if out is not None:
                    self.values[out.storage] = node

    def _apply(self, op: Op, outs: Sequence[Ref], operands: Sequence[Any]) -> list[OnnxNode]:
        made = RULES[op.name](self.graph, op, outs[0], *operands) if op.name in RULES else []
        nodes = made if isinstance(made, list) else [made]
        nodes += [out and self._problem(op, out, operands) for out in outs[len(nodes) :]]
        for index, out in enumerate(outs):
            if out is not None:
                node = nodes[index] = self.graph.cast(nodes[index], out.dtype)
                if node.shape is None:
                    node.shape, node.origin = out.shape, (op, *operands)
        return nodes

    def _problem(self, op: Op, out: Ref, operands: Sequence[Any]) -> OnnxNode:
        what = f"{op.name}, which has no ONNX form; compute it outside the model, or from other ops"
        if op.name in ("rand", "dropout"):
            what = "random numbers; pass them in as an input, and give dropout `training=self.training`"
        return self.graph("problem", *[x for x in operands if type(x) is OnnxNode], dtype=out.dtype, what=what)

    def _read(self, ref: Ref) -> OnnxNode:
        if id(ref) not in self.views:
            if ref.storage not in self.values:
                self.values[ref.storage] = self._outside(ref.storage)
            return self.values[ref.storage]
        parent, op, line = self.views[id(ref)]
        source = self._read(parent)
        if self.known.get(id(ref), (None,))[0] is not source:
            before, self.graph.line = self.graph.line, line
            self.known[id(ref)] = source, self._apply(op, [ref], [source])[0]
            self.graph.line = before
        return self.known[id(ref)][1]

    def _outside(self, storage: Storage) -> OnnxNode:
        array, version = self.trace.arrays[storage], self.trace.outside[storage]._version
        node = self.graph.constant(storage.backend.to_host(array), array.dtype)
        node.name = self.names.get(id(array), "")
        for step in self._writes_to(version):
            what = f"{node.name or 'a tensor'} is state that the model both reads and changes; pass it in and return it"
            node.kind, node.attributes, node.line = "problem", {"what": what}, step.line
        return node

    def _writes_to(self, version: Any) -> list[Step]:
        outside = self.trace.outside
        return [
            step for step in self.trace.steps if step.op.writes
            for x in step.inputs[: step.op.writes] if x.storage.outside and outside[x.storage]._version is version
        ]  # fmt: skip

    def _write(self, ref: Ref, value: OnnxNode) -> None:
        g, value.shape = self.graph, ref.shape
        if id(ref) not in self.views:
            self.values[ref.storage] = value
            return
        parent, op, _ = self.views[id(ref)]
        if isinstance(op, Reshape):
            self._write(parent, g.reshape(value, parent.shape))
        elif isinstance(op, Permute):
            self._write(parent, g.transpose(value, np.argsort(op.order).tolist()))
        else:
            whole = ref.storage.whole
            self._write(whole, g.scatter(self._read(whole), self._places(ref), value))

    def _places(self, ref: Ref) -> OnnxNode:
        """Where a view's elements lie in its storage."""
        if id(ref) not in self.views:
            return self.graph.positions(ref.shape)
        parent, op, _ = self.views[id(ref)]
        return self._apply(op, [ref._replace(dtype=INT64)], [self._places(parent)])[0]
