"""A model's ops as the graph that TensorBoard draws. tensorboardX imports `graph` from a module of this name."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any

from tensorboardX.proto.graph_pb2 import GraphDef

from ..._base.pytree import flatten
from ..._core import Inputs, Op, is_tensor
from ..._debug.undo import Undo
from ...nn import Module
from ...ops._random.draw import default_generator


def graph(model: Module, args: Any, verbose: bool = False, use_strict_trace: bool = True) -> tuple[Any, Any]:
    """The GraphDef of one call of the model in eval mode, and timings, of which there are none."""
    drawn = _GraphRecorder().record(model, args if isinstance(args, tuple | list) else [args])
    if verbose:
        print(drawn)
    return drawn, GraphDef()  # any empty message is spelt the same


class _GraphRecorder(Undo):
    """Makes a node of each op that runs, and then undoes the run."""

    def record(self, model: Module, arguments: Any) -> Any:
        self.graph, self.counts = GraphDef(), collections.Counter[str]()
        self.graph.versions.producer = 22  # the least that TensorBoard reads
        self.sources: dict[int, tuple[str, Any]] = {}  # by the id of an array, which is kept so that no other gets it
        self.scopes = [root := type(model).__name__]
        with self:
            self.remember([arguments, model, default_generator])
            for path, module in model.named_modules(prefix=root):
                module.training, scope = False, path.replace(".", "/")
                module.register_forward_pre_hook(lambda *_, scope=scope: self.scopes.append(scope))
                module.register_forward_hook(lambda *_: self.scopes.__delitem__(-1))
            for path, tensor in *model.named_parameters(root), *model.named_buffers(root):
                self.add(path.replace(".", "/"), "parameter", (), tensor)
            for tensor in flatten(arguments)[0]:
                self.add("input", "input", (), tensor)
            self.add("output", "output", flatten(model(*arguments))[0], ())
        return self.graph

    def op(self, proceed: Callable[[], Any], op: Op, inputs: Inputs) -> Any:
        self.add(f"{self.scopes[-1]}/{op.name}", op.name, inputs, out := super().op(proceed, op, inputs))
        return out

    def graph_break(self, proceed: Callable[[], Any], what: str, way_out: str) -> Any:
        return proceed()  # a mode that has this counts as a trace, so no short cut hides an op from it

    def add(self, name: str, kind: str, inputs: Inputs, out: Any) -> None:
        self.counts[name] += 1
        node = self.graph.node.add(name=name if self.counts[name] == 1 else f"{name}[{self.counts[name]}]", op=kind)
        node.input.extend(
            self.sources[id(x._array)][0] for x in inputs if is_tensor(x) and id(x._array) in self.sources
        )
        for index, x in enumerate(filter(is_tensor, flatten(out)[0])):
            self.sources[id(x._array)] = f"{node.name}:{index}" if index else node.name, x._array
            shape = node.attr["_output_shapes"].list.shape.add()
            for size in x.shape:
                shape.dim.add(size=size)
