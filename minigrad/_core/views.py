"""Keeps gradients right when tensors share memory.

A view knows its base and the steps that lead from there. A write through it becomes a new node of the base, and
every view of that base takes its steps again, from the new node, when it is next used.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.errors import GradientError, ShapeError
from ..backends._complex import as_pairs, from_pairs
from ..backends._interface import Array, Backend, Shape
from .modes import modes
from .node import Node, TensorBase, wrap
from .op import Grads, Inputs, Needs, Op
from .tracers import Tracer, sample_of

if TYPE_CHECKING:
    from .._tensor import Tensor

Steps = tuple[Any, Op]  # a linked list: (the steps before or None, the last step)


class View:
    """What a view knows of its base."""

    __slots__ = ("base", "count", "memory", "parent", "steps", "tracked")

    def __init__(self, source: Tensor, step: Op) -> None:
        earlier = source._view
        self.base: Tensor = earlier.base if earlier else source
        self.memory: Array = earlier.memory if earlier else source._array  # the base's, unless `.data` is assigned
        self.steps: Steps = (earlier and earlier.steps, step)
        # A view made under no_grad is cut off from the graph that its base has, like a detached tensor.
        self.tracked: bool = (modes.grad_enabled or self.base._node is None) and (earlier is None or earlier.tracked)
        self.count = source._version.count  # the version at which its node was right
        self.parent = self.base._node  # the base's node then


def in_order(steps: Steps | None) -> list[Op]:
    """The steps of a view, from its base on."""
    ops = []
    while steps:
        steps, op = steps
        ops.append(op)
    return ops[::-1]


def replay(steps: Steps, backend: Backend, array: Array) -> Array:
    """Take a view's steps from another array of its base's shape."""
    for op in in_order(steps):
        array = op.forward(backend, array)
    return array


def node_of(x: TensorBase) -> Node | None:
    """The node of a tensor, rebuilt first if it is a view whose memory has been written since."""
    view = x._view
    if view is None:
        return x._node
    while view.base._array is not view.memory:
        if type(tracer := view.base._array) is Tracer and any(old is view.memory for old in tracer.replaces):
            tracer.interpreter.refresh(x, view)
            break
        moved = view.base._view
        if moved is None or moved.memory is not view.memory:
            x._view = None  # the base has other memory now, so its history no longer tells of this tensor
            return x._node
        view.base = moved.base  # the base changed its shape in place, and is a view of what it was
    if view.count != (count := x._version.count) and view.tracked:
        # A write outside the graph, as through `.data`, leaves the node in place, with its hooks and its users.
        if (parent := view.base._node) is not view.parent:
            node, array = parent, sample_of(view.base._array)
            for op in in_order(view.steps) if parent else ():
                array = op.forward(x._backend, array)
                node = Node(op, (node,), wrap(array, x._backend))
            _replace_node(x, node)
        view.parent, view.count = parent, count  # last, or another thread would take the old node for right
    return x._node


def _replace_node(x: TensorBase, node: Node | None) -> None:
    if node is not None and x._node is not None:
        node.owner, x._node.owner = x._node.owner, None  # `retain_grad` follows the tensor
    x._node = node


def _overlaps_itself(shape: Shape, strides: Shape) -> bool:
    axes, reach = sorted([(abs(stride), n) for stride, n in zip(strides, shape) if n > 1]), 0
    for stride, n in axes:
        if stride <= reach:
            break
        reach += (n - 1) * stride
    else:
        return False  # each axis steps over all that the finer ones cover
    if not axes[0][0] or math.prod(shape) > sum([(n - 1) * stride for stride, n in axes]) + 1:
        return True
    offsets = sum(np.ix_(*[np.arange(n) * stride for stride, n in axes]))
    return len(np.unique(offsets)) < math.prod(shape)


def check_writable(name: str, target: Tensor, tracked: bool) -> None:
    """Refuse a write that would be ambiguous, or that the graph could not account for."""
    array, view = target._array, target._view
    flags = array.flags
    if not flags.c_contiguous and _overlaps_itself(array.shape, array.strides):
        raise ShapeError(
            f"{name}: several elements of the target of shape {array.shape} share one memory location, as after "
            "expand() or unfold(); clone() it first"
        )
    if not getattr(flags, "writeable", True):
        raise ShapeError(f"{name}: the target of shape {array.shape} is over read-only memory; clone() it first")
    if target._version.stands_for_view:
        raise ShapeError(
            f"{name}: the target of shape {array.shape} came from conj(), H or mH, and a write would not reach the "
            "original; write to that, or to a clone()"
        )
    if not modes.grad_enabled:
        return
    node = (view.base if view else target)._node
    if view and not view.tracked and (tracked or node is not None):
        raise GradientError(
            f"{name}: this view was made under no_grad and is written with gradients on; "
            "make the view and the write both inside no_grad, or both outside"
        )
    if node is not None and (node.op is None or node.op is ARGUMENT):
        raise GradientError(
            f"{name}: {'a view of ' if view else ''}a leaf tensor that requires grad cannot be used in an in-place "
            "operation; write under `with minigrad.no_grad():`, or to a clone()"
        )


def set_history(target: Tensor, node: Node) -> None:
    """Record that `target` now holds the value that `node` stands for."""
    view = target._view
    if view is None:
        _replace_node(target, node)
    else:
        _replace_node(view.base, Node(WriteThrough(view.steps), (view.base._node, node), view.base))


class Argument(Op):
    """A tensor with a history, as a transform's function sees it. Like a leaf, it cannot be written to."""

    name = "argument"

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        return (grad,)


ARGUMENT = Argument()


class WriteThrough(Op):
    """The base after a write through one of its views: (old base, the view's new value) to new base."""

    name = "write_through"

    def __init__(self, steps: Steps) -> None:
        self.steps = steps

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        shape, steps = inputs[1].shape, in_order(self.steps)
        if all(op.name == "reshape" for op in steps):  # as the results of many composites are
            return None, grad.reshape(shape)
        if all(op.name in ("slice", "transpose") for op in steps):  # these are views of any layout
            rest = grad.clone() if needs[0] else None
            if rest is not None:
                rest._take_steps(steps).zero_()
            return rest, grad._take_steps(steps)

        # Positions, not strides, say what the view covers: `grad` need not be laid out as the base is.
        # They count real numbers, since a step may split complex ones or join pairs; steps only move their bits.
        from_complex, to_complex = grad._array.dtype.kind == "c", inputs[1].dtype.kind == "c"
        whole = grad._view_as_real() if from_complex else grad

        def positions(backend: Backend) -> Array:
            every = backend.xp.arange(whole._array.size, dtype=np.int64).reshape(whole._array.shape)
            seen = replay(self.steps, backend, from_pairs(backend, every) if from_complex else every)
            return (as_pairs(seen) if to_complex else seen).view(np.int64).reshape(-1)

        covered, flat = wrap(grad._backend.run(positions), grad._backend), whole.reshape(-1)
        written = flat[covered].reshape(*shape, 2)._view_as_complex() if to_complex else flat[covered].reshape(shape)
        if not needs[0]:
            return None, written
        rest = flat.clone()
        rest[covered] = 0
        rest = rest.reshape(whole.shape)
        return rest._view_as_complex() if from_complex else rest, written
