"""Nodes, and the part of a tensor that the graph knows.

A node points only to older nodes and to arrays, never to a tensor, so a graph has no cycle and is freed as soon as
its last tensor is.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

from .._base.errors import GradientError
from ..backends._interface import Array, Backend
from .dispatch_modes import active_modes
from .modes import modes
from .op import OUT, Inputs, Op
from .places import Locator, Place

if TYPE_CHECKING:
    from .._tensor import Tensor
    from .views import View


class Version:
    """Counts the writes to some memory. Every tensor over that memory holds the same one."""

    count = 0
    spared = 0  # how many of them spared what graphs had saved, as those through `.data` do: see `saved`
    stands_for_view = False  # a copy where PyTorch has a view, so that a write to it would be lost
    holders: weakref.WeakSet[Any] | None = None
    made_inside: tuple[Any, ...] = ()  # the transforms that were running when the memory was made
    writes: tuple[tuple[int, str, Place], ...] = ()  # the latest that `detect_anomaly` saw: (count after, op, place)

    @property
    def strict_count(self) -> int:
        """How many writes did not spare what graphs had saved."""
        return self.count - self.spared

    def writer(self, since: int) -> str:
        """For an error, what has written to the memory since the count was `since`."""
        for count, name, place in self.writes:
            if count > since:
                return f"it was written by {name} {place}"
        return "to see the line that wrote it, run that code under minigrad.autograd.detect_anomaly()"


class TensorBase:
    """The fields of a tensor. `Tensor` adds the methods, from above the ops."""

    __slots__ = ("__dict__", "__weakref__", "_array", "_backend", "_grad", "_node", "_version", "_view")

    _array: Array
    _backend: Backend
    _grad: Tensor | None
    _node: Node | None  # None unless it requires a gradient. A view's may be stale: ask `node_of`.
    _version: Version
    _view: View | None
    _is_data = False  # whether it is another tensor's `.data`
    _is_parameter = False


_tensor_class: Any = TensorBase
_new = object.__new__


def set_tensor_class(cls: type[TensorBase]) -> None:
    """The hook by which this layer makes Tensors without importing them."""
    global _tensor_class
    _tensor_class = cls


def is_tensor(obj: object) -> TypeGuard[Tensor]:
    """Whether `obj` is a Tensor."""
    return isinstance(obj, TensorBase)


def wrap(array: Array, backend: Backend, version: Version | None = None, node: Node | None = None) -> Tensor:
    """A tensor over `array`. Pass the version of any tensor whose memory it shares."""
    tensor = _new(_tensor_class)
    tensor._array = array
    tensor._backend = backend
    tensor._version = version or Version()
    tensor._node = node
    tensor._view = tensor._grad = None
    return tensor


# Counts down, so that a min-heap of `order` gives each node before any that it came from.
next_order = itertools.count(0, -1).__next__


class Node:
    """How one tensor was made: its `grad_fn`. A leaf's node has no op."""

    __slots__ = (
        "__weakref__", "backend", "dtype", "hooks", "op", "order", "outputs", "owner", "parents", "place", "saved",
        "shape",
    )  # fmt: skip

    place: Place  # where the op ran. It is set only while a `Locator` is active.

    def __init__(self, op: Op | None, parents: Sequence[Node | None], like: TensorBase) -> None:
        self.op = op
        self.parents = parents
        self.order = next_order()
        array, self.backend = like._array, like._backend
        self.shape, self.dtype = array.shape, array.dtype
        # (slot, array, backend, version, count then) of each value that the gradient reads. None once freed.
        self.saved: list[tuple[int, Any, Any, Any, int]] | None = []
        # Only for an op with several outputs: a weak reference to the node of each, if it has one.
        self.outputs: list[weakref.ref[Node] | None] | None = None
        self.hooks: dict[object, Callable[[Tensor], Tensor | None]] | None = None
        # The tensor whose `.grad` receives this node's gradient: a leaf, or one that called `retain_grad`.
        self.owner: weakref.ref[Tensor] | None = None
        if active_modes:
            for mode in modes.dispatch_modes:
                if isinstance(mode, Locator):
                    self.place = mode.locate()

    def unpack(self, connected: bool, saved: Any = None) -> tuple[Inputs, Any]:
        """The `inputs` and `out` for the op's vjp. If `connected`, they carry their nodes, for higher derivatives."""
        saved = saved or self.saved
        if saved is None:
            raise GradientError(
                f"backward: {self.name()} has already run and freed what it saved; pass retain_graph=True to the "
                "first backward, or detach() what is carried over from an earlier step"
            )
        if not saved:
            return self.parents, None
        inputs: list[Any] = list(self.parents)
        outs: list[Any] = [None] * len(self.outputs) if self.outputs else [None]
        for slot, value, backend, version, count in saved:
            if version is not None:
                if version.count != count:
                    raise GradientError(
                        f"backward: the {'input' if slot >= 0 else 'output'} of shape {value.shape} that "
                        f"{self.name()} saved has since been modified by an inplace operation; "
                        f"write to a clone(), or use the out-of-place form\n  {version.writer(count)}"
                    )
                value = wrap(value, backend, version)
                if connected:
                    value._node = self.parents[slot] if slot >= 0 else self._node_of_output(OUT - slot, value)
            if slot >= 0:
                inputs[slot] = value
            else:
                outs[OUT - slot] = value
        return inputs, outs if self.outputs else outs[0]

    def _node_of_output(self, index: int, like: TensorBase) -> Node | None:
        if self.outputs is None:
            return self
        reference = self.outputs[index]
        return None if reference is None else reference() or Output(index).attach(self, like)

    def name(self) -> str:
        """The op's name in PyTorch's style, such as "MatmulBackward"."""
        if self.op is None:
            return "AccumulateGrad"
        return "".join(word[:1].upper() + word[1:] for word in self.op.name.split("_")) + "Backward"

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        """The nodes of the op's inputs, None for those without a gradient, each paired with 0 as in PyTorch."""
        return tuple((parent, 0) for parent in self.parents)

    def __repr__(self) -> str:
        return f"<{self.name()}>"


class Output(Op):
    """One of an op's several differentiable results. It gets a node of its own, so that a node has one gradient."""

    def __init__(self, index: int) -> None:
        self.index = index

    def attach(self, source: Node, like: TensorBase) -> Node:
        """Make this output's node, below the op's."""
        assert source.op is not None and source.outputs is not None
        self.name = source.op.name
        node = Node(self, (source,), like)
        source.outputs[self.index] = weakref.ref(node)
        return node
