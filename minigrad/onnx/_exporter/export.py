"""Writes a model as an ONNX file. See docs/onnx_export.md."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx

from ... import ops
from ..._base.caller import user_frame
from ..._base.pytree import flatten, unflatten
from ..._core import grad_mode, is_tensor
from ..._debug.undo import Undo
from ..._serialization.files import check_file
from ..._serialization.writing import File, write_file
from ..._tensor import Tensor
from ...nn import Module
from ...ops._random.draw import default_generator
from .graph import ExportError, GraphBuilder, refuse
from .sizes import Writer, first_difference, spell
from .trace import ExportTrace, Lowering

_OPSETS = range(13, 24)
_FAR_SIZE, _FAR_WORK = 1031, 1 << 25  # the largest size to try, and about how many elements that call may make

NamedSizes = dict[str, int]


def export(
    model: Module,
    args: Any = (),
    f: File | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    opset_version: int | None = None,
    export_params: bool = True,
    do_constant_folding: bool = True,
    verbose: bool | None = None,
    dynamo: bool = True,
) -> onnx.ModelProto:
    """Trace `model(*args, **kwargs)` in eval mode, and return it as ONNX. `f` is a path or binary file to write it to.

    The tensors among the arguments and the results are the file's inputs and outputs. `dynamic_axes`, such as
    `{"images": {0: "batch"}}`, says which of their axes may have other sizes. The model is left as it was.
    `verbose` prints the graph. `dynamo` chooses between PyTorch's two exporters, and changes nothing here.
    """
    if not isinstance(model, Module):
        raise TypeError(f"onnx.export: expected a Module, got {type(model).__name__}")
    if f is not None:
        check_file("onnx.export", f, "write", "export(model, args, path)")
    if (opset := 18 if opset_version is None else opset_version) not in _OPSETS:
        raise ValueError(f"onnx.export: opset_version must be from {_OPSETS[0]} to {_OPSETS[-1]}, got {opset!r}")
    if not export_params:
        raise ValueError("onnx.export: export_params=False is not supported; the file always holds the weights")
    args = args if type(args) is tuple else (args,)
    if kwargs is None and args and type(args[-1]) is dict:  # PyTorch's older way to pass keywords
        args, kwargs = args[:-1], args[-1]

    with Undo() as undo:
        undo.remember([model, default_generator])  # `eval` may be the user's own
        call = _ExampleCall(model.eval(), (args, dict(kwargs or {})), input_names, dynamic_axes or {}, opset)
        graphs, sizes = [call.graph(call.sizes)], [call.sizes]
        outputs = _named("output", output_names, len(graphs[0].outputs))
        call.check_names(outputs, graphs[0])
        for other, graph in call.at_other_sizes():
            if line := first_difference(graphs[0], graph):
                what = f"ops that are not the same for {spell(other)} as for {spell(call.sizes)}"
                way_out = "avoid loops and branches on a dynamic size, and squeeze() with no dim, or fix the axis"
                raise refuse([(f"{what}; {way_out}", line)])
            graphs.append(graph)
            sizes.append(other)
        body = Writer(graphs, outputs).write(outputs, call.axes, sizes)

    opsets = [onnx.helper.make_opsetid("", opset)]
    version = onnx.helper.find_min_ir_version_for(opsets)  # the oldest, so that the most runtimes read it
    proto = onnx.helper.make_model(body, opset_imports=opsets, ir_version=version, producer_name="minigrad")
    onnx.checker.check_model(data := proto.SerializeToString(), full_check=True)
    if f is not None:
        write_file(f, lambda file: file.write(data))
    if verbose:
        print(onnx.printer.to_text(onnx.helper.make_graph(body.node, body.name, body.input, body.output)))
    return proto


def _named(kind: str, given: Sequence[str] | None, count: int) -> list[str]:
    if isinstance(given, str) or not all(isinstance(name, str) and name for name in given or ()):
        raise TypeError(f"onnx.export: {kind}_names must be a list of names, got {given!r}")
    if len(names := list(given or ())) > count:
        raise ValueError(f"onnx.export: {len(names)} {kind}_names for {count} {kind} tensors: {names}")
    return names + [kind if count == 1 else f"{kind}_{i}" for i in range(len(names), count)]


class _ExampleCall:
    """A model with example arguments, which can be traced at any sizes of their dynamic axes."""

    def __init__(self, model: Module, arguments: Any, names: Any, dynamic_axes: Mapping[str, Any], opset: int) -> None:
        self.model, self.arguments, self.opset, self.asked = model, arguments, opset, dynamic_axes
        frame = user_frame()[0]
        self.line = frame.f_code.co_filename, frame.f_lineno
        tensors = list(filter(is_tensor, flatten(arguments)[0]))
        self.names = _named("input", names, len(tensors))
        if not tensors:
            raise TypeError("onnx.export: there is no tensor among the arguments; convert arrays with minigrad.tensor")
        # Held, so that no other array takes the id of one. Of tied weights, the first name stands.
        self.state = [*model.state_dict().items(), *model.named_parameters(), *model.named_buffers()]
        self.weights = {id(x._array): name for name, x in reversed(self.state) if is_tensor(x)}
        self.axes: dict[str, dict[int, str]] = {}
        self.sizes: NamedSizes = {}
        self.work = 0
        for name, x in zip(self.names, tensors):
            for axis, label in self._read_axes(name, x.shape).items():
                if (size := self.sizes.setdefault(label, x.shape[axis])) != x.shape[axis] or not size:
                    found = f"both {size} and {x.shape[axis]}; use two names" if size else "0; give it some elements"
                    raise ValueError(f"onnx.export: in the example, the dynamic axis {label!r} has size {found}")

    def _read_axes(self, name: str, shape: Sequence[int]) -> dict[int, str]:
        asked = self.asked.get(name, {})
        if isinstance(asked, list | tuple):
            asked = {axis: f"{name}_dynamic_axes_{i}" for i, axis in enumerate(asked, 1)}
        if not isinstance(asked, Mapping) or not all(
            axis in range(-len(shape), len(shape)) and isinstance(label, str) and label for axis, label in asked.items()
        ):
            raise ValueError(
                f"onnx.export: dynamic_axes[{name!r}] must list axes of the shape {tuple(shape)}, or name them as in "
                f"{{0: 'batch'}}; got {self.asked[name]!r}"
            )
        self.axes[name] = {axis % len(shape): label for axis, label in asked.items()}
        return self.axes[name]

    def check_names(self, outputs: Sequence[str], graph: GraphBuilder) -> None:
        ends = [*self.names, *outputs]
        weights = {node.name for node in graph.needed() if node.kind == "constant"}
        if twice := sorted({name for name in ends if ends.count(name) > 1 or name in weights}):
            raise ValueError(f"onnx.export: inputs, outputs and weights need different names, but share {twice}")
        if unknown := [name for name in self.asked if name not in ends]:
            raise ValueError(f"onnx.export: dynamic_axes has {unknown}, but the inputs and outputs are {ends}")
        named = [self._read_axes(name, node.shape) for name, node in zip(outputs, graph.outputs)]
        if any(named) and not self.sizes:
            raise ValueError(f"onnx.export: dynamic_axes has only outputs; add the axes of the inputs {self.names}")

    def graph(self, sizes: NamedSizes) -> GraphBuilder:
        """The graph at these sizes, or an error that lists all that cannot be exported."""
        leaves, structure = flatten(self.arguments)
        places = [i for i, x in enumerate(leaves) if is_tensor(x)]
        for i, name in zip(places, self.names):
            leaves[i] = _resized(leaves[i], {axis: sizes[label] for axis, label in self.axes[name].items()})
        args, kwargs = unflatten(leaves, structure)
        with Undo() as undo, grad_mode(any(leaves[i].requires_grad for i in places)):
            undo.remember([self.model, default_generator, leaves])
            with ExportTrace(self.opset) as trace:
                inputs = [trace.ref(leaves[i]) for i in places]
                results = [x for x in flatten(self.model(*args, **kwargs))[0] if x is not None]
                if not results or not all(map(is_tensor, results)):
                    kinds = ", ".join(type(x).__name__ for x in results) or "nothing"
                    raise TypeError(f"onnx.export: the model must return tensors, in any containers; it gave {kinds}")
                outputs = [trace.ref(x) for x in results]
        graph = Lowering(trace, self.weights).run(list(zip(self.names, inputs)), outputs, self.line)
        nodes = graph.needed()
        if problems := trace.problems + [(what, node.line) for node in nodes if (what := graph.problem(node))]:
            raise refuse(problems)
        if (total := sum(node.values.nbytes for node in nodes if node.kind == "constant")) >= 2**31:
            raise ExportError(f"onnx.export: the weights take {total:,} bytes, and one ONNX file holds under 2 GiB")
        self.work = self.work or trace.work()
        return graph

    def at_other_sizes(self) -> Iterator[tuple[NamedSizes, GraphBuilder]]:
        """Graphs with each dynamic axis changed alone, and then with all changed, at sizes that the model takes."""
        good: dict[str, list[int]] = {label: [] for label in self.sizes}
        errors: list[Exception] = []

        def attempt(sizes: NamedSizes) -> GraphBuilder | None:
            try:
                with warnings.catch_warnings(action="ignore"):
                    return self.graph(sizes)
            except Exception as error:
                error.add_note(f"when the model ran with {spell(sizes)}")
                if isinstance(error, ExportError):
                    raise
                errors[:] = errors or [error]
                return None

        def stuck(what: str) -> ExportError:
            return ExportError(
                f"onnx.export: the model does not run with {what}: {errors[0]}\n  Write sizes as x.shape[0] or -1, "
                "list every input that has the axis in dynamic_axes, and give one name to axes that must be equal"
            )

        for label, n in self.sizes.items():
            far = max(2 * n + 1, min(_FAR_SIZE, n * _FAR_WORK // max(self.work, 1)))
            usual, halves = [2, 3, 1, 8, 13, n + 1], [far >> i for i in range(11) if far >> i > max(n + 1, 13)]
            spare = [2 * n, 3 * n, 4 * n, n // 2, n - 1, n - 2, n - 3]
            tried, found = {0, n}, good[label]
            for group, enough in (usual, len(usual)), (halves, 0), (spare, 4):
                enough = enough or len(found) + 1
                for size in group:
                    if size > 0 and size not in tried and len(found) < enough:
                        tried.add(size)
                        if graph := attempt(sizes := {**self.sizes, label: size}):
                            found.append(size)
                            yield sizes, graph
            if len(found) < 3:
                raise stuck(f"other sizes of the dynamic axis {label!r}") from errors[0]
            errors.clear()
        for turn in range(3 if len(good) > 1 else 0):
            choices = [sorted(found, key=lambda size: (size == 1, size))[:3] for found in good.values()]
            sizes = {label: choices[i][(i + turn) % 3] for i, label in enumerate(good)}
            if not (graph := attempt(sizes)):
                raise stuck(spell(sizes)) from errors[0]
            yield sizes, graph


def _resized(x: Tensor, sizes: Mapping[int, int]) -> Tensor:
    """A copy that repeats or drops entries along some axes, so that token ids and masks stay valid."""
    out = x.detach()
    for axis, size in sizes.items():
        out = out.index_select(axis, ops.arange(size, device=x.device) % x.shape[axis])
    return out.clone().contiguous().requires_grad_(x.requires_grad)
