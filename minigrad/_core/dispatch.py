"""The one way in: every op, creation, random draw and write passes `dispatch`. It is the hottest Python we have."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Sequence
from typing import Any

from .._base.dtypes import NUMPY_FLOATS
from .dispatch_modes import active_modes, intercept
from .modes import modes
from .node import Node, Output, TensorBase, wrap
from .op import OUT, Inputs, Op
from .tracers import active_interpreters
from .views import View, check_writable, node_of, set_history

_PLAIN = frozenset({float, int, bool, type(None)})
_ARRAY_FIELD = itertools.repeat("_array")


def dispatch(op: Op, *inputs: Any, promoted: bool = False, seen: bool = False) -> Any:
    """Run `op`, record it if a gradient is wanted, and return its tensor or tuple of tensors."""
    backend: Any = None
    dtype = None
    mixed = False
    arrays = []
    for x in inputs:
        if isinstance(x, TensorBase):
            arrays.append(array := x._array)
            if x._backend is not backend:
                if backend is not None:
                    return dispatch(op, *op.colocate(inputs))
                backend, dtype = x._backend, array.dtype
            elif array.dtype is not dtype:
                mixed = True
        else:
            arrays.append(x)
            if type(x) not in _PLAIN:
                mixed = True
    if (mixed or dtype not in NUMPY_FLOATS) and not promoted and (converted := op.promote(inputs)) is not inputs:
        return dispatch(op, *converted, promoted=True)
    backend = op.backend or backend
    if backend is None:
        raise TypeError(f"{op.name}: expected a Tensor, got {', '.join(type(x).__name__ for x in inputs)}")
    if active_interpreters and modes.transforms:
        return modes.transforms[-1].intercept(op, inputs)
    if active_modes and not seen:
        return intercept("op", functools.partial(dispatch, op, *inputs, promoted=True, seen=True), op, inputs)
    parents = _parents(inputs) if op.differentiable and modes.grad_enabled else None
    if op.writes:
        return _write(op, inputs, arrays, parents)

    if (shortcut := backend.shortcuts.get(op.formula)) and (result := shortcut(*arrays)) is not None:
        out: Any = wrap(result, backend)
    else:  # a view computes nothing, so it needs no device made current
        result = op.forward(backend, *arrays) if op.is_view else backend.run(op.forward, *arrays)
        if type(result) is tuple:
            out = _tensors(op, result, backend, inputs)
            if parents:
                record(op, inputs, parents, out)
            return out
        if op.is_view:
            out = _view(inputs[0], op, result)
        elif type(result) is backend.array_type and (op.keeps_layout or result.flags.c_contiguous):
            out = wrap(result, backend)  # most ops, so they skip a call
        else:
            (out,) = _tensors(op, (result,), backend, inputs)
    if parents:
        out._node = node = Node(op, parents, out)
        if op.reads:
            save(node, op, inputs, (out,))
    return out


def apply_checked(op: Op, inputs: Inputs) -> Any:
    """`dispatch` for a kernel with no gradient, whose caller has checked the devices, the dtypes and what it writes."""
    if active_interpreters or active_modes:
        return dispatch(op, *inputs)
    backend = inputs[0]._backend
    result = backend.run(op.forward, *map(getattr, inputs, _ARRAY_FIELD, inputs))
    if type(result) is tuple:
        return _tensors(op, result, backend, inputs)
    for x in inputs[: op.writes]:
        x._version.count += 1
    return inputs[0] if op.writes else _tensors(op, (result,), backend, inputs)[0]


def _parents(inputs: Inputs) -> list[Node | None] | None:
    """The node of each input, or None if none has one."""
    parents = []
    for x in inputs:
        parents.append(None if not isinstance(x, TensorBase) else x._node if x._view is None else node_of(x))
    return parents if any(parents) else None


def _view(source: Any, step: Op, array: Any) -> Any:
    out = wrap(array, source._backend, source._version)
    out._view = View(source, step)
    return out


def _tensors(op: Op, arrays: Sequence[Any], backend: Any, inputs: Inputs) -> tuple[Any, ...]:
    if op.is_view:
        return tuple(map(functools.partial(_view, inputs[0]), map(op.view_step, range(len(arrays))), arrays))
    outs: list[Any] = []
    for array in arrays:
        if type(array) is not backend.array_type:
            if array is None:
                outs.append(None)
                continue
            array = backend.xp.asarray(array)  # NumPy gives a scalar in place of a 0-d array
        elif not op.keeps_layout and not array.flags.c_contiguous:
            array = backend.run(type(backend).copy, array)
        outs.append(wrap(array, backend))
    return tuple(outs)


def record(op: Op, inputs: Inputs, parents: Sequence[Node | None], outs: Sequence[Any]) -> None:
    """Give nodes to the differentiable results of an op with several."""
    node = Node(op, parents, outs[0])
    node.outputs = [None] * len(outs)
    if op.differentiable == 1:
        outs[0]._node, node.outputs[0] = node, weakref.ref(node)
    else:
        for index in range(op.differentiable):
            outs[index]._node = Output(index).attach(node, outs[index])
    save(node, op, inputs, outs)


def save(node: Node, op: Op, inputs: Inputs, outs: Sequence[Any]) -> None:
    """Keep in a node what its op's gradient will read."""
    saved: Any = node.saved
    slots = []
    for parent, reads in zip(node.parents, op.reads):
        if parent is None:
            continue
        for slot in reads:
            if slot in slots:
                continue
            slots.append(slot)
            x = inputs[slot] if slot >= 0 else outs[OUT - slot]
            if isinstance(x, TensorBase):
                saved.append((slot, x._array, x._backend, x._version, x._version.count))
            else:
                saved.append((slot, x, None, None, 0))


def _write(op: Op, inputs: Inputs, arrays: Sequence[Any], parents: Sequence[Node | None] | None) -> Any:
    target, written = inputs[0], inputs[: op.writes]
    tracked = parents is not None and target._array.dtype in NUMPY_FLOATS
    for x in written:
        check_writable(op.name, x, tracked)
    if parents is not None and tracked:
        node = Node(op, parents, target)
        save(node, op, inputs, ())
    target._backend.run(op.forward, *arrays)
    for x in written:
        x._version.count += 1
    if tracked:
        set_history(target, node)
    return target
