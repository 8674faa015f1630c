"""From ONNX's nodes to instructions: an op comes from the table or from its function body, or is noted as lacking."""

import collections
import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, get_args, get_origin

import numpy as np
import onnx
from onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    defs,
    helper,
    numpy_helper,
    version_converter,
)

from ... import ops
from ..._base import dtypes
from . import layer_ops, tensor_ops  # noqa: F401  (they fill the table)
from .rules import RULES, DTypeAttribute
from .running import Graph, Instruction
from .weights import Uses

OLDEST, NEWEST = 11, 29  # the opsets that the table was written for
DTYPES: dict[int, dtypes.dtype] = {
    TensorProto.BOOL: dtypes.bool, TensorProto.UINT8: dtypes.uint8, TensorProto.INT8: dtypes.int8,
    TensorProto.INT16: dtypes.int16, TensorProto.INT32: dtypes.int32, TensorProto.INT64: dtypes.int64,
    TensorProto.FLOAT16: dtypes.float16, TensorProto.BFLOAT16: dtypes.bfloat16, TensorProto.FLOAT: dtypes.float32,
    TensorProto.DOUBLE: dtypes.float64,
}  # fmt: skip
_STANDARD, _UNKNOWN = ("", "ai.onnx"), "minigrad.unknown"  # domains
_CHANGED_MEANING = {"PRelu": 7, "Resize": 11}  # in this opset, and in a way that ONNX's converter misses

Rename = Callable[[str], str]


class Translator:
    """Translates one model, and gathers all that we lack for it."""

    def __init__(self, model: ModelProto) -> None:
        self.functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self.lacking: dict[str, set[str]] = collections.defaultdict(set)
        self.types: dict[str, TypeProto] = {}
        self.uses = Uses()
        self._calls = itertools.count()
        self._first_opset = _opset(model.opset_import) or NEWEST
        self._obstacle = ""  # to converting an old opset

    def dtype(self, code: int) -> Any:
        """Our dtype for one of ONNX's. Zero means that none is given."""
        if code and code not in DTYPES:
            self.lacking["dtypes"].add(TensorProto.DataType.Name(code).lower())
        return DTYPES.get(code)

    def tensor(self, proto: TensorProto) -> Any:
        """A CPU tensor, or None if we lack its dtype."""
        if proto.data_location == TensorProto.EXTERNAL:  # onnx would look for it in the working directory
            raise ValueError(f"the data of {proto.name!r} is in another file; load the model by its path")
        if not proto.data_type or min(proto.dims, default=0) < 0:
            raise ValueError(f"the tensor {proto.name!r} has no dtype, or a negative size")
        return self.dtype(proto.data_type) and ops.tensor(numpy_helper.to_array(proto), device="cpu")

    def sizes(self, name: str) -> list[int | None] | None:
        """A value's declared or inferred shape, if it has one, with None for each size that is left open."""
        kind = self._type(name).tensor_type
        return [max(dim.dim_value, 0) or None for dim in kind.shape.dim] if kind.HasField("shape") else None

    def checked(self, graph: GraphProto, imports: Sequence[Any]) -> Graph:
        """The model's graph. ONNX's checker sees it first, since type inference may crash on a damaged one."""
        imports = [*imports, helper.make_opsetid(_UNKNOWN, 1)]
        model = helper.make_model(graph, opset_imports=imports, functions=list(self.functions.values()))
        if (opset := _opset(imports)) > defs.onnx_opset_version():
            self.lacking["opsets"].add(f"{opset} (a newer onnx package may have it)")
        for node in all_nodes(model.graph):  # the checker would stop at the first op that it does not know
            if node.domain in _STANDARD and opset:
                is_current = defs.has(node.op_type, opset) and not defs.get_schema(node.op_type, opset).deprecated
                node.domain = "" if is_current else _UNKNOWN
        graph = GraphProto.FromString(model.graph.SerializeToString())
        for value in model.graph.output:  # the checker insists on types and shapes, which many files leave out
            value.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, ()))
        for value in model.graph.input:
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.shape.SetInParent()
        onnx.checker.check_model(model)
        if 0 < opset < OLDEST:
            graph, imports = self._converted(graph, imports)
            del model.opset_import[:]
            model.opset_import.extend(imports)
        translated = self._inferred(graph, imports, str)
        with contextlib.suppress(ValueError):  # which means a type that is unknown; a wrong one is an InferenceError
            model.graph.CopyFrom(graph)
            onnx.shape_inference.infer_shapes(model, check_type=True)
        return translated

    def _converted(self, graph: GraphProto, imports: Sequence[Any]) -> tuple[GraphProto, Sequence[Any]]:
        """The graph in our oldest opset. If ONNX's converter gives up, the ops that have changed are found lacking."""
        if _opset(imports) < 9 and any(node.op_type == "Scan" for node in all_nodes(graph)):
            self._obstacle = "the converter would drop the batch axis of Scan"
            return graph, imports
        graph = _without_broadcast_axes(graph)
        try:
            model = version_converter.convert_version(helper.make_model(graph, opset_imports=imports), OLDEST)
        except (RuntimeError, version_converter.ConvertError) as error:
            self._obstacle = str(error).rpartition("failed: ")[2]
            return graph, imports
        return model.graph, list(model.opset_import)

    def _type(self, name: str) -> TypeProto:
        return self.types.get(name, TypeProto())

    def _inferred(self, graph: GraphProto, imports: Sequence[Any], rename: Rename) -> Graph:
        """A graph that stands alone: the model's, or a function's body."""
        model = helper.make_model(graph, opset_imports=imports, functions=list(self.functions.values()))
        return self._graph(onnx.shape_inference.infer_shapes(model).graph, _opset(imports), rename)

    def _graph(self, graph: GraphProto, opset: int, rename: Rename) -> Graph:
        for value in *graph.input, *graph.value_info, *graph.output:
            if (kind := value.type.WhichOneof("value")) == "tensor_type":
                self.dtype(value.type.tensor_type.elem_type)
                self.types[rename(value.name)] = value.type
            elif kind:
                self.lacking["values that are not dense tensors"].add(kind.removesuffix("_type"))
        if graph.sparse_initializer:
            self.lacking["values that are not dense tensors"].add("sparse_tensor")
        inputs, outputs = ([rename(value.name) for value in values] for values in (graph.input, graph.output))
        steps = []
        for proto in graph.initializer:
            self.types[name := rename(proto.name)] = helper.make_tensor_type_proto(proto.data_type, proto.dims)
            if name not in inputs:
                steps.append(Instruction("Constant", name, [], [name], {"value": self.tensor(proto)}))
        for node in graph.node:
            steps += self._node(node, opset, rename)
        _join_log_sum_exp(steps)
        return Graph(inputs, steps, outputs)

    def _node(self, node: NodeProto, opset: int, rename: Rename) -> list[Instruction]:
        op = node.op_type
        inputs, outputs = (_trimmed([name and rename(name) for name in names]) for names in (node.input, node.output))
        if function := self.functions.get((node.domain, op, node.overload)):
            return self._call(node, function, function.attribute_proto, inputs, outputs)
        if node.domain not in _STANDARD or not defs.has(op, opset):
            self.lacking["ops"].add(op if node.domain in (*_STANDARD, _UNKNOWN) else f"{node.domain}.{op}")
            return []
        schema = defs.get_schema(op, opset)
        if not _is_in_range(schema, opset):
            advice = f"onnx.version_converter can bring them within {OLDEST} to {NEWEST}"
            advice = f"they could not be converted: {self._obstacle}" if self._obstacle else advice
            self.lacking[f"ops as in opset {opset} ({advice})"].add(op)
            return []
        self.uses.note(op, inputs, outputs)
        if op in RULES:
            attributes = self._attributes(node, schema, opset, rename)
            facts = {"opset": opset, "outputs": len(outputs)}
            attributes.update({name: fact for name, fact in facts.items() if name in RULES[op].parameters})
            if self._first_opset < _CHANGED_MEANING.get(op, 0):
                attributes["old_meaning"] = True
            return [Instruction(op, f"{node.name or ', '.join(outputs)!r} ({op})", inputs, outputs, attributes)]
        has_body = schema.has_context_dependent_function  # type: ignore[attr-defined]
        if has_body and self.lacking and not all(self._type(name).tensor_type.elem_type for name in inputs if name):
            return []  # its body depends on types that an op which we lack has hidden
        if found := _definition(node, schema, opset, list(map(self._type, inputs))):
            return self._call(node, *found, inputs, outputs)
        self.lacking["ops"].add(f"{op} on inputs of these types or of unknown rank" if has_body else op)
        return []

    def _attributes(self, node: NodeProto, schema: Any, opset: int, rename: Rename) -> dict[str, Any]:
        op, parameters = node.op_type, RULES[node.op_type].parameters
        defaults = {name: a.default_value for name, a in schema.attributes.items() if a.default_value.type}
        attributes = {}
        for name, proto in (defaults | {a.name: a for a in node.attribute}).items():
            value = _value(proto)
            if op == "Constant" and name.startswith(("value_int", "value_float")):
                name, value = "value", numpy_helper.from_array(np.array(value, "i8" if "int" in name else "f4"))
            annotation = parameters[name].annotation if name in parameters else None
            if isinstance(value, TensorProto):
                value = self.tensor(value)
            elif isinstance(value, GraphProto):
                value = self._graph(value, opset, rename)
            elif annotation is DTypeAttribute:
                value = self.dtype(value)
            if name not in parameters:
                if name not in defaults or value != _value(defaults[name]):
                    self.lacking["attributes"].add(f"{op}'s {name}")
                continue
            if get_origin(annotation) is Literal:
                others = set(value if isinstance(value, list) else [value]) - set(get_args(annotation))
                for other in others:
                    self.lacking["attributes"].add(f"{op}'s {name}={other!r}")
            attributes[name] = value
        return attributes

    def _call(
        self, node: NodeProto, function: Any, defaults: Any, inputs: list[str], outputs: list[str]
    ) -> list[Instruction]:
        """The steps of a function's body, with the caller's names and attributes."""
        prefix = f"\0{next(self._calls)}/"
        names = dict(itertools.zip_longest(function.input, inputs, fillvalue=""))
        given = [helper.make_value_info(name, self._type(theirs)) for name, theirs in names.items() if theirs]
        results = [helper.make_empty_tensor_value_info(name) for name in function.output[: len(outputs)]]
        graph = helper.make_graph(function.node, function.name, given, results)
        _bind(graph, {a.name: a for a in (*defaults, *node.attribute)}, {name for name in names if not names[name]})
        body = self._inferred(graph, function.opset_import, lambda name: names.get(name, prefix + name))
        steps = body.steps + [
            Instruction("Identity", "", [ours], [theirs], {}) for ours, theirs in zip(body.outputs, outputs)
        ]
        for step in steps:
            step.label = f"{node.name or ', '.join(outputs)!r} ({node.op_type})"
        return steps


def _without_broadcast_axes(graph: GraphProto) -> GraphProto:
    """Before opset 7 a second operand could be aligned at any `axis`, which ONNX's converter often gets wrong.

    With the axes reversed, it is aligned at the end, whatever the ranks are.
    """
    nodes = []
    for node in graph.node:
        attributes = {attribute.name: attribute.i for attribute in node.attribute}
        if not attributes.get("broadcast") or "axis" not in attributes:
            nodes.append(node)
            continue
        (a, b), (out,), axis = node.input, node.output, attributes["axis"]
        if axis not in range(64):
            raise ValueError(f"the node {out!r} broadcasts at axis {axis}")
        if axis:
            nodes.append(helper.make_node("Unsqueeze", [b], [b := f"{out}/aligned"], axes=list(range(axis))))
        nodes += [
            helper.make_node("Transpose", [a], [f"{out}/a"]),
            helper.make_node("Transpose", [b], [f"{out}/b"]),
            helper.make_node(node.op_type, [f"{out}/a", f"{out}/b"], [f"{out}/out"], node.name, broadcast=1),
            helper.make_node("Transpose", [f"{out}/out"], [out]),
        ]
    return helper.make_graph(
        nodes, graph.name, graph.input, graph.output, graph.initializer, value_info=graph.value_info
    )


def _join_log_sum_exp(steps: list[Instruction]) -> None:
    """Run each `Log(ReduceSum(Exp(x)))` as one op, which neither overflows nor rounds a small result to zero."""
    powers, totals = ({step.outputs[0]: step for step in steps if step.op == op} for op in ("Exp", "ReduceSum"))
    for step in steps:
        if step.op == "Log" and (total := totals.get(step.inputs[0])) and (power := powers.get(total.inputs[0])):
            step.op, step.inputs, step.attributes = "ReduceLogSumExp", power.inputs + total.inputs[1:], total.attributes


def _opset(imports: Sequence[Any]) -> int:
    return max((entry.version for entry in imports if entry.domain in _STANDARD), default=0)


def _trimmed(names: list[str]) -> list[str]:
    return _trimmed(names[:-1]) if names and not names[-1] else names


def _is_in_range(schema: Any, opset: int) -> bool:
    """Whether an op means what it does in one of our opsets. Many have not changed since long before."""
    if opset < OLDEST:
        return schema.since_version == defs.get_schema(schema.name, OLDEST).since_version
    return schema.since_version <= NEWEST


def _value(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.STRINGS:
        return [text.decode(errors="replace") for text in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _definition(node: NodeProto, schema: Any, opset: int, types: list[TypeProto]) -> tuple[Any, list[Any]] | None:
    """ONNX's own body for a node, and the defaults of its attributes. An op may have got its body in a later opset."""
    for version in range(opset, max(opset, NEWEST) + 1):
        later: Any = defs.get_schema(schema.name, version)
        plain, tailored = later.function_opset_versions, later.context_dependent_function_opset_versions
        if not (written := [v for v in plain + tailored if OLDEST <= v <= version]):
            continue
        if max(written) in plain:
            body = later.get_function_with_opset_version(max(written))
        else:
            context = node.SerializeToString(), [kind.SerializeToString() for kind in types]
            body = later.get_context_dependent_function_with_opset_version(max(written), *context)
        defaults = [a.default_value for a in later.attributes.values() if a.default_value.type]
        function = onnx.FunctionProto.FromString(body)
        return (function, defaults) if function.node else None
    return None


def all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    """Those of its branches and bodies too."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def _bind(graph: GraphProto, attributes: dict[str, AttributeProto], absent: set[str]) -> None:
    """Put a call's attributes in place of a body's references to them, and blank the inputs that it leaves out."""
    for node in list(all_nodes(graph)):
        node.input[:] = ["" if name in absent else name for name in node.input]
        for index, attribute in reversed(list(enumerate(node.attribute))):
            if attribute.ref_attr_name in attributes:
                name = attribute.name
                attribute.CopyFrom(attributes[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                del node.attribute[index]


def pruned(graph: Graph) -> set[str]:
    """Drop the steps that no output needs, tell the others what they may free, and give the names read from outside."""
    needed, steps = set(graph.outputs), []
    own = {*graph.inputs, *(name for step in graph.steps for name in step.outputs)} - {""}
    for step in reversed(graph.steps):
        if needed.intersection(step.outputs) - {""}:
            read = set(step.inputs).union(*map(pruned, step.graphs()))
            step.spent = sorted((read.union(step.outputs) - needed) & own)
            needed |= read
            steps.append(step)
    graph.steps = steps[::-1]
    return needed - own
