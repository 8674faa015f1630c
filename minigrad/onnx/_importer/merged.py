"""Parts what an exporter has merged.

PyTorch's default exporter writes equal tensors once, be they two layers' weights or a weight and a constant. Its
metadata says what each node read, so each reader gets its own tensor back. Without metadata, the values decide.
"""

import collections
import itertools
import re
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from onnx import ModelProto, NodeProto

from ..._base.caller import warn
from ..._tensor import Tensor
from .translation import all_nodes
from .weights import LAYERS, Uses

_CONSTANT = None  # the owner of all that is not trained
_RECURRENT = {"RNN", "GRU", "LSTM"}
_NORMS = {"BatchNormalization", "GroupNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization"}
# PyTorch's ops whose arguments begin with an input, a weight and a bias, and those that make a tensor from nothing.
_LAYER_CALL = re.compile(r"aten\.\w*(linear|conv|norm|prelu)")
_CREATED = re.compile(r"(new_)?(zeros|ones|full|empty|arange|linspace|eye)(_like)?(_\d+)?")


class _Read(NamedTuple):
    """An input of a node."""

    node: NodeProto
    position: int

    @property
    def is_state(self) -> bool:
        return self.node.op_type in _RECURRENT and self.position in (5, 6)


class Parting:
    """Gives each owner of a merged initializer a copy, in the model and in `tensors`."""

    def __init__(self, model: ModelProto, tensors: dict[str, Tensor], uses: Uses) -> None:
        self.copies: dict[str, str] = {}  # the initializer that each new tensor was made from
        self._tensors, self._uses = tensors, uses
        nodes = list(all_nodes(model.graph))
        self._reshaped = {name for node in nodes if node.op_type == "Reshape" for name in (*node.input, *node.output)}
        self._taken = {*tensors, *(value.name for value in model.graph.input), *(x for n in nodes for x in n.output)}
        self._facts = {value.name: _metadata(value) for value in model.graph.value_info}
        signature = _metadata(model.graph).get("pkg.torch.export.ExportedProgram.graph_signature", "")
        self._parameters = dict(re.findall(r"^(\w+): PARAMETER target='(.*)'", signature, re.MULTILINE))
        self._parameter_names = set(self._parameters.values())
        # These two write a tensor once only if it is one tensor.
        marks_ties = model.producer_name == "minigrad" or (model.producer_name == "pytorch" and model.ir_version < 10)
        reads = collections.defaultdict(list)
        for node in nodes:
            for position, name in enumerate(node.input):
                if (x := tensors.get(name)) is not None and x.dtype.is_floating_point:
                    reads[name].append(_Read(node, position))
        self._guessed: dict[bool, list[str]] = {True: [], False: []}  # by whether they were parted
        for name, places in reads.items():
            if self._parameters:
                self._part(name, places, list(self._recorded_owners(name, places)))
            elif tensors[name].ndim:
                self._part(name, places, self._likely_owners(name, places, marks_ties))

    def warn(self) -> None:
        """Say where the file left it open whether layers were tied."""
        for parted, outcome in (True, "each has a copy to train"), (False, "they train as one"):
            if names := self._guessed[parted]:
                shown = ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if names[5:] else "")
                warn(
                    f"onnx.load: several layers read {shown}, and the file does not say whether they were tied or only "
                    f"equal; {outcome}. If that is wrong, export the model from PyTorch again and keep its metadata"
                )

    def _recorded_owners(self, name: str, places: list[_Read]) -> Iterator[Hashable]:
        """For each read: a constant, a parameter's name, or else something that only the same layer's reads equal."""
        facts = self._facts.get(name, {})
        kind = facts.get("pkg.torch.export.graph_signature.InputSpec.kind")
        folded = re.findall(r"'([^']*)'", facts.get("pkg.onnxscript.optimizer.folded_from", ""))
        is_fixed = kind != "PARAMETER" if kind else bool(folded) and self._parameter_names.isdisjoint(folded)
        seen: collections.Counter[str] = collections.Counter()
        for read in places:
            metadata = _metadata(read.node)
            call = metadata.get("pkg.torch.onnx.fx_node", "")
            arguments = [found or None for found in re.findall(r"%(\w+)|\bNone\b", call.partition("(args")[2])]
            argument = _argument(read, call, arguments) if self._tensors[name].ndim or not is_fixed else None
            if argument in self._parameters and (self._tensors[name].ndim or not _LAYER_CALL.search(call)):
                yield self._parameters[argument]
            elif is_fixed or argument is None or argument.startswith(("b_", "c_")) or _CREATED.fullmatch(argument):
                yield _CONSTANT
            else:  # it was worked out from the weights of the module that ran
                module = metadata.get("pkg.torch.onnx.name_scopes", "").rpartition(",")[0]
                seen[call] += read.node.op_type in _RECURRENT  # one call has a node for each of its layers
                yield module, seen[call]

    def _likely_owners(self, name: str, places: list[_Read], marks_ties: bool) -> list[Hashable]:
        x = self._tensors[name]
        is_uniform = bool(x.numel() and (x == x.flatten()[0]).all())
        is_neutral = is_uniform and x.flatten()[0].item() in (0, 1)

        def is_constant(read: _Read) -> bool:
            op = read.node.op_type
            # PyTorch names a weight by its place in the model, and writes a group norm as an instance norm of a view.
            is_group_norm = op == "InstanceNormalization" and self._reshaped >= {read.node.input[0], *read.node.output}
            is_filler = is_group_norm or (op in _NORMS and re.fullmatch(r"val_\d+", name) is not None)
            is_statistic = op == "BatchNormalization" and read.position > 2
            return is_statistic or (is_neutral and (read.is_state or is_filler))

        layers = {*LAYERS, *_NORMS, *_RECURRENT, *(("Add", "Mul") if is_uniform and x.numel() > 1 else ())}
        roles = [(r.node.op_type, r.position) for r in places if r.node.op_type in layers and not is_constant(r)]
        is_open = not marks_ties and len(roles) > (1 if is_uniform else len(set(roles)))
        if is_open:  # new layers begin with equal norms and biases, and other weights are hardly ever equal by chance
            self._guessed[is_uniform].append(name)
        numbers = itertools.count()
        apart = is_open and is_uniform
        return [
            _CONSTANT if is_constant(r) else next(numbers) if apart and r.node.op_type in layers else 0 for r in places
        ]

    def _part(self, name: str, places: list[_Read], owners: list[Hashable]) -> None:
        names = {name if name in owners else min(owners, key=lambda owner: owner == _CONSTANT): name}
        for read, owner in zip(places, owners):
            if owner not in names:
                wanted = owner if owner in self._parameter_names else f"{name}_{len(names)}"
                names[owner] = copy = self._free(str(wanted))
                self._tensors[copy], self.copies[copy] = self._tensors[name].clone(), name
            read.node.input[read.position] = names[owner]
        for owner, own in names.items():
            if owner == _CONSTANT:
                self._uses.untrained.add(own)
            elif owner in self._parameter_names:
                self._uses.trained.add(own)

    def _free(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def _metadata(proto: Any) -> dict[str, str]:
    return {entry.key: entry.value for entry in proto.metadata_props}


def _argument(read: _Read, call: str, arguments: list[str | None]) -> str | None:
    """The tensor that PyTorch's op was given for this input: None if the exporter made one up, and "" if unknown."""
    op, position = read.node.op_type, read.position
    if op in _RECURRENT:
        return arguments[position - 4] if read.is_state and len(arguments) > 2 else ""
    if not _LAYER_CALL.search(call):
        return arguments[position] if len(arguments) == len(read.node.input) else ""
    if op == "InstanceNormalization" and "group_norm" in call:
        return None
    position = {"Mul": 1, "Add": 2}.get(op, position)
    argument = arguments[position] if position < len(arguments) else None
    return "" if argument is None and op not in (*_NORMS, "Add", "Mul") else argument  # such as a fused norm's bias
