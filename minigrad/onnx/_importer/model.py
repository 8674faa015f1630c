"""An ONNX file as a Module: reading and checking it, and choosing which of its tensors are trained."""

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import onnx
from onnx import ModelProto, external_data_helper, helper

from ... import ops
from ..._base import dtypes
from ..._base.devices import DeviceLike
from ..._base.errors import DTypeError, ShapeError
from ..._core import grad_mode
from ..._tensor import Tensor
from ...nn import Module, Parameter
from .merged import Parting
from .running import Graph, Known, Rebatched, Run
from .translation import DTYPES, Translator, all_nodes, pruned
from .weights import Uses, sort, sources_of


def load(f: str | os.PathLike[str] | IO[bytes] | ModelProto, *, device: DeviceLike | None = None) -> Module:
    """The model in an ONNX file, as a Module whose floating-point weights are Parameters.

    Call it with the graph's inputs, in order or by name. It returns the only output, or a tuple of them. A damaged file
    is a ValueError. A model that needs what minigrad lacks is a NotImplementedError, which lists all of it.
    """
    if not isinstance(f, str | os.PathLike | ModelProto) and not hasattr(f, "read"):
        raise TypeError(f"onnx.load: expected a path, a binary file or a ModelProto, got {type(f).__name__}")
    source = repr(os.fspath(f)) if isinstance(f, str | os.PathLike) else "the model"
    try:
        model = _translate(_read(f), source)
    except (OSError, MemoryError, NotImplementedError, Warning):
        raise
    except _ExternalDataError as error:
        raise ValueError(f"onnx.load: {source} {error}") from None
    except Exception as error:  # protobuf and onnx raise many kinds
        raise ValueError(f"onnx.load: {source} is damaged or is not valid ONNX: {error}") from error
    return model.to(ops.empty(0, device=device).device)


def _read(f: Any) -> ModelProto:
    """A ModelProto that is ours to change."""
    if isinstance(f, ModelProto):
        (model := ModelProto()).CopyFrom(f)
    else:
        model = onnx.load(f, format="protobuf", load_external_data=False)
    if not model.graph.output:
        raise ValueError("it has no graph with outputs")
    if isinstance(f, str | os.PathLike):
        try:  # onnx itself refuses absolute paths, `..` and links
            _read_linked_data(model, Path(f))
            onnx.load_external_data_for_model(model, os.path.dirname(os.path.abspath(f)))
        except (onnx.checker.ValidationError, ValueError) as error:
            raise _ExternalDataError(
                "cannot be read, as its external data must be whole, in plain files within its folder; from Hugging "
                f"Face, download them all with local_dir=. {error}"
            ) from None
    return model


class _ExternalDataError(Exception):
    """The model itself may be sound."""


def _read_linked_data(model: ModelProto, path: Path) -> None:
    """In the Hugging Face cache, the model and its data are links to files that lie together in another folder."""
    if not path.is_symlink():
        return
    home, nodes = Path(os.path.realpath(path)).parent, list(all_nodes(model.graph))
    attributes = [attribute for node in nodes for attribute in node.attribute]
    for tensor in *model.graph.initializer, *(t for a in attributes for t in (a.t, *a.g.initializer)):
        for entry in tensor.external_data if tensor.data_location == tensor.EXTERNAL else ():
            location = Path(entry.value)
            if entry.key == "location" and not location.anchor and ".." not in location.parts:
                if (real := Path(os.path.realpath(path.parent / location))).parent == home:
                    entry.value = real.name
                    external_data_helper.load_external_data_for_tensor(tensor, os.fspath(home))
                    tensor.data_location = tensor.DEFAULT
                break


def _translate(model: ModelProto, source: str) -> "Model":
    translator, proto = Translator(model), model.graph
    tensors = {tensor.name: translator.tensor(tensor) for tensor in proto.initializer}
    inputs = [value for value in proto.input if value.name not in tensors]
    parting = Parting(model, tensors, translator.uses)
    # The checker and type inference copy the model, and cannot pass 2 GB. So they see the weights as inputs.
    by_name = {t.name: t for t in proto.initializer}
    stored = [(t.name, t) for t in proto.initializer] + [(copy, by_name[name]) for copy, name in parting.copies.items()]
    weights = [helper.make_tensor_value_info(name, t.data_type, t.dims) for name, t in stored]
    bare = helper.make_graph(proto.node, "model", inputs + weights, proto.output, value_info=proto.value_info)
    bare.sparse_initializer.extend(proto.sparse_initializer)
    bare.initializer.extend(t for t in proto.initializer if t.data_type == t.INT64 and len(t.dims) < 2)
    try:
        graph = translator.checked(bare, model.opset_import)
    finally:  # an error on the way may only follow from what we lack
        if translator.lacking:
            lines = [f"\n  {kind}: {', '.join(sorted(names))}" for kind, names in sorted(translator.lacking.items())]
            raise NotImplementedError(f"onnx.load: {source} needs what minigrad lacks:{''.join(lines)}")

    # PyTorch writes weights that happen to be equal, such as a new norm's, once. They must be free to part again.
    for node in proto.node:
        if node.op_type == "Identity" and node.input[0] in tensors:
            tensors[node.output[0]] = tensors[node.input[0]].clone()
    graph.steps = [step for step in graph.steps if not (step.op == "Identity" and step.outputs[0] in tensors)]
    graph.inputs = [value.name for value in inputs]
    declared = [(DTYPES[value.type.tensor_type.elem_type], translator.sizes(value.name)) for value in inputs]
    parting.warn()
    return Model(graph, declared, tensors, translator.uses, parting.copies)


class _ModelPlan(NamedTuple):
    """All of a model but its state."""

    graph: Graph  # its outputs are the file's, and then the next values of `updated`
    declared: list[Any]  # each input's dtype and sizes
    known: dict[str, Known | None]
    paths: dict[str, list[str]]  # where each parameter and buffer is
    constant: set[str]  # the values that do not depend on the inputs' elements
    updated: list[str]  # the running statistics of batch norms


class _Sealed:
    """Keeps a plan from `compile`, which would take the values that it remembers for a change of state."""

    __slots__ = ("_sealed_plan",)

    def __init__(self, plan: _ModelPlan) -> None:
        self._sealed_plan = plan


class Model(Module):
    """What `load` returns. Its parameters and buffers have the file's names, in which each dot opens a submodule."""

    _copied_keys: Mapping[str, str] = {}  # for each tensor that the file had merged with another, the key of that

    def __init__(
        self, graph: Graph, declared: list[Any], tensors: dict[str, Tensor], uses: Uses, copies: dict[str, str]
    ) -> None:
        super().__init__()
        self.input_names, self.output_names = tuple(graph.inputs), tuple(graph.outputs)
        self._device = ops.empty(0, device="cpu").device
        self._floats: dtypes.dtype | None = None
        norms = [step for step in graph.steps if step.op == "BatchNormalization"]
        updates = {old: new for s in norms for old, new in zip(s.inputs[3:], s.outputs[1:]) if new and old in tensors}
        graph.outputs = [*graph.outputs, *updates.values()]
        used, sources = pruned(graph), sources_of(graph, tensors)
        self._plan = _Sealed(plan := _ModelPlan(graph, declared, {"": None}, {}, set(sources), list(updates)))
        for name, value in sort(graph, {name: x for name, x in tensors.items() if name in used}, sources, uses).items():
            if isinstance(value, Known):
                plan.known[name] = value
            else:
                plan.paths[name] = self._add(name, value)
        keys = {name: ".".join(path) for name, path in plan.paths.items()}
        self._copied_keys = {keys[copy]: keys[name] for copy, name in copies.items() if copy in keys and name in keys}

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        """A state that has merged tensors only once, as the file does, fills them all."""
        if not any(prefix + copy in state_dict for copy in self._copied_keys):
            found = {prefix + copy: state_dict.get(prefix + key) for copy, key in self._copied_keys.items()}
            state_dict.update({copy: x.detach().clone() for copy, x in found.items() if isinstance(x, Tensor)})
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _add(self, name: str, tensor: Tensor) -> list[str]:
        """Register a tensor under its name. A part of it that is empty, taken or special gains underscores."""
        owner: Module = self
        path, parts = [], name.split(".")
        for depth, part in enumerate(parts, 1):
            if not part or part.endswith(("__", "extra_state")):
                part += "_"
            while hasattr(owner, part) and not (depth < len(parts) and part in owner._modules):
                part += "_"
            path.append(part)
            if depth < len(parts):
                if part not in owner._modules:
                    owner.add_module(part, Module())
                owner = owner._modules[part]
        if isinstance(tensor, Parameter):
            owner.register_parameter(path[-1], tensor)
        else:
            owner.register_buffer(path[-1], tensor)
        return path

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # Constants and casts must follow the weights, so see what becomes of two floats.
        half, double = [fn(ops.empty(0, dtype=d, device=self._device)) for d in (dtypes.float16, dtypes.float64)]
        super()._apply(fn, recurse)
        self._device, self._floats = half.device, half.dtype if half.dtype is double.dtype else self._floats
        return self

    def forward(self, /, *args: Tensor, **kwargs: Tensor) -> Any:
        """The graph's only output, or a tuple of them."""
        inputs = dict(zip(self.input_names, args)) | kwargs
        if inputs.keys() != set(self.input_names) or len(args) + len(kwargs) != len(inputs):
            got = f"{len(args)} by position and {tuple(kwargs)} by name"
            raise TypeError(f"the ONNX model takes the inputs {self.input_names}, each once, but got {got}")
        plan, tensors = self._plan._sealed_plan, [inputs[name] for name in self.input_names]
        batch = _check_inputs(self.input_names, tensors, plan.declared)
        state = {name: functools.reduce(getattr, path, self) for name, path in plan.paths.items()}
        call = plan.known | state, self._device, self._floats, self.training
        run = Rebatched(*call, batch[0], batch[1], plan.constant) if batch else Run(*call)
        values = run.graph(plan.graph, *tensors)
        # What is known is kept for the next call, so the caller gets a copy.
        outputs = [run.tensor(value).clone() if type(value) is Known else value for value in values]
        if self.training:
            with grad_mode(False):
                for name, value in zip(plan.updated, outputs[len(self.output_names) :]):
                    state[name].copy_(value)
        return outputs[0] if len(self.output_names) == 1 else tuple(outputs[: len(self.output_names)])

    def extra_repr(self) -> str:
        return f"inputs={self.input_names}, outputs={self.output_names}"

    def _child_lines(self) -> list[str]:
        return []  # they only hold tensors


def _check_inputs(names: tuple[str, ...], tensors: list[Tensor], declared: list[Any]) -> tuple[int, ...]:
    """Refuse inputs that the file does not declare. If they differ only in one first size, give its and theirs."""
    for name, x, (dtype, _) in zip(names, tensors, declared):
        if not isinstance(x, Tensor):
            raise TypeError(f"the ONNX input {name!r} must be a Tensor, got {type(x).__name__}; use minigrad.tensor")
        if x.dtype is not dtype and not (x.dtype.is_floating_point and dtype.is_floating_point):
            raise DTypeError(f"the ONNX input {name!r} must be {dtype}, got {x.dtype}; convert it with .to(dtype)")
    batch, *others = {(*(sizes or ())[:1], *x.shape[:1]) for x, (_, sizes) in zip(tensors, declared)} or {()}
    is_other = not others and len(batch) == 2 and batch[0] not in (None, batch[1])
    for name, x, (_, sizes) in zip(names, tensors, declared):
        sizes = [None, *sizes[1:]] if is_other else sizes
        if sizes is not None and (len(sizes) != x.ndim or any(n not in (None, m) for n, m in zip(sizes, x.shape))):
            wanted = ", ".join("any" if size is None else str(size) for size in sizes)
            raise ShapeError(f"the ONNX input {name!r} must have shape ({wanted}), got {tuple(x.shape)}")
    return batch if is_other else ()
