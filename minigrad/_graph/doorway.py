"""The one way in: every op, creation, random draw and write passes `apply`. It is the hottest Python we have."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from typing import Any

from .._dtypes import NUMPY_FLOATS
from .aliasing import View, check_writable, node_of, set_history
from .modes import modes
from .node import Node, Output, Value, wrap
from .op import OUT, Inputs, Op
from .tracers import tracing
from .watchers import watched, watching

_PLAIN = frozenset({float, int, bool, type(None)})


def apply(op: Op, *inputs: Any, promoted: bool = False, seen: bool = False) -> Any:
    """Run `op`, record it if a gradient is wanted, and return its tensor or tuple of tensors."""
    backend: Any = None
    dtype = None
    mixed = tracked = False
    arrays, parents = [], []
    for x in inputs:
        if isinstance(x, Value):
            array = x._array
            if backend is None:
                backend, dtype = x._backend, array.dtype
            elif x._backend is not backend:
                return apply(op, *op.colocate(inputs))
            elif array.dtype is not dtype:
                mixed = True
            parent = x._node if x._view is None else node_of(x)
            if parent is not None:
                tracked = True
            arrays.append(array)
            parents.append(parent)
        else:
            if type(x) not in _PLAIN:
                mixed = True
            arrays.append(x)
            parents.append(None)
    if (mixed or dtype not in NUMPY_FLOATS) and not promoted and (converted := op.promote(inputs)) is not inputs:
        return apply(op, *converted, promoted=True)
    backend = op.backend or backend
    if backend is None:
        raise TypeError(f"{op.name}: expected a Tensor, got {', '.join(type(x).__name__ for x in inputs)}")
    if tracing and modes.transforms:
        return modes.transforms[-1].intercept(op, inputs)
    if watching and not seen:
        return watched("op", functools.partial(apply, op, *inputs, promoted=True, seen=True), op, inputs)
    tracked = tracked and op.differentiable > 0 and modes.grad_enabled
    if op.writes:
        return _write(op, inputs, arrays, parents if tracked else None)

    result = backend.run(op.forward, *arrays)
    if type(result) is tuple:
        out: Any = tuple([_tensor(op, array, backend, inputs, i) for i, array in enumerate(result)])
        if tracked:
            record(op, inputs, parents, out)
        return out
    if type(result) is backend.array_type and (op.keeps_layout or (not op.is_view and result.flags.c_contiguous)):
        out = wrap(result, backend)  # most ops, so they skip a call
    else:
        out = _tensor(op, result, backend, inputs, 0)
    if tracked:
        out._node = node = Node(op, parents, out)
        if op.reads:
            save(node, op, inputs, (out,))
    return out


def _tensor(op: Op, array: Any, backend: Any, inputs: Inputs, index: int) -> Any:
    if op.is_view:
        source = inputs[0]
        out = wrap(array, backend, source._version)
        out._view = View(source, op.view_step(index))
        return out
    if type(array) is not backend.array_type:
        if array is None:
            return None
        array = backend.xp.asarray(array)  # NumPy gives a scalar in place of a 0-d array
    elif not op.keeps_layout and not array.flags.c_contiguous:
        array = backend.run(type(backend).copy, array)
    return wrap(array, backend)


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
            if isinstance(x, Value):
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
