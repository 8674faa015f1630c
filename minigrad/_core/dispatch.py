"""The one way to run an op. Every op, creation, random draw and write passes here, so it is our hottest Python."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Sequence
from typing import Any

from .._base.dtypes import BY_NUMPY, NUMPY_FLOATS
from .._base.errors import type_name
from .dispatch_modes import active_modes, intercept
from .interpreters import innermost, mark_made_inside, outside
from .modes import modes
from .node import Node, Output, TensorBase, wrap
from .op import OUT, Inputs, Op
from .saved import hold, is_data, spare_holders
from .tracers import active_interpreters, has_rules
from .views import View, check_writable, node_of, set_history

_PLAIN = frozenset({float, int, bool, type(None)})
_ARRAY_FIELD = itertools.repeat("_array")


def dispatch(op: Op, *inputs: Any, promoted: bool = False, intercepted: bool = False) -> Any:
    """Run `op`, record it if a gradient is wanted, and return its tensor or tuple of tensors."""
    # Bring the inputs to one device, and to dtypes that the op takes.
    backend: Any = None
    if op.prechecked:
        backend, arrays = inputs[0]._backend, [*map(getattr, inputs, _ARRAY_FIELD, inputs)]
    else:
        dtype, mixed, arrays = None, False, []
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
            given = ", ".join(type_name(x) for x in inputs)
            raise TypeError(f"{op.name}: expected a Tensor, got {given}; use minigrad.tensor(data)")

    # Find out who runs it: a transform's interpreter, the op's decomposition, or a backend under the dispatch modes.
    interpreter = None
    if active_interpreters and modes.transforms and not (interpreter := innermost(inputs)):
        if op.writes and is_data(inputs[0]):
            spare_holders(inputs[0]._version)  # while their tracers can still be copied
        with outside(modes.transforms[0]):
            out = dispatch(op, *inputs, promoted=True)
        return mark_made_inside(op, out)
    if op.is_fused and not (op.has_kernel(backend, inputs) and (not interpreter or has_rules(op))):
        if active_modes and not interpreter:
            return intercept("decompose", functools.partial(op.decompose, *inputs), op, inputs)
        return op.decompose(*inputs)
    if active_modes and not (intercepted or interpreter):
        return intercept("op", functools.partial(dispatch, op, *inputs, promoted=True, intercepted=True), op, inputs)

    # Run it, and record it.
    parents = _parents(inputs) if op.differentiable and modes.grad_enabled else None
    if op.writes:
        return _write(op, inputs, arrays, parents, interpreter)
    if interpreter:
        out = interpreter.process(op, inputs)
    elif (kernel := backend.elementwise_kernels.get(op.formula)) and (result := kernel(*arrays)) is not None:
        out = wrap(result, backend)
    elif op.is_view:  # it computes nothing, so it needs no device made current
        out = _as_views(op, inputs[0], op.forward(backend, *arrays))
    else:
        result = backend.run(op.forward, *arrays)
        if type(result) is backend.array_type and (op.keeps_layout or result.flags.c_contiguous):
            out = wrap(result, backend)  # most ops, so they skip a call
        else:
            out = _as_tensors(op, backend, result)
    if parents:
        if type(out) is tuple:
            record(op, inputs, parents, out)
        else:
            out._node = node = Node(op, parents, out)
            if op.reads:
                _save(node, op, inputs, (out,))
    return out


def _parents(inputs: Inputs) -> list[Node | None] | None:
    """The node of each input, or None if none has one."""
    parents, found = [], None
    for x in inputs:
        node = None if not isinstance(x, TensorBase) else x._node if x._view is None else node_of(x)
        parents.append(node)
        if node is not None:
            found = parents
    return found


def _as_views(op: Op, source: Any, result: Any) -> Any:
    if type(result) is tuple:
        return tuple([_as_views(op.view_step(index), source, array) for index, array in enumerate(result)])
    out = wrap(result, source._backend, source._version)
    out._view = View(source, op)
    return out


def _as_tensors(op: Op, backend: Any, result: Any) -> Any:
    outs: list[Any] = []
    for array in result if type(result) is tuple else (result,):
        if type(array) is not backend.array_type:
            if array is None:
                outs.append(None)
                continue
            array = backend.xp.asarray(array)  # NumPy gives a scalar in place of a 0-d array
        elif not op.keeps_layout and not array.flags.c_contiguous:
            array = backend.run(type(backend).copy, array)
        outs.append(wrap(array, backend))
    return tuple(outs) if type(result) is tuple else outs[0]


def _write(op: Op, inputs: Inputs, arrays: Sequence[Any], parents: Any, interpreter: Any) -> Any:
    target, written = inputs[0], inputs[: op.writes]
    tracked = parents is not None and BY_NUMPY[target._array.dtype]._differentiable
    if not op.prechecked:
        for x in written:
            check_writable(op.name, x, tracked)
        for x in written:
            if is_data(x):
                spare_holders(x._version)
                x._version.spared += 1
    if interpreter:
        interpreter.check_rule(op)
        interpreter.prepare_write(op.name, target)
    if tracked:
        node = Node(op, parents, target)
        _save(node, op, inputs, ())
    if interpreter:
        interpreter.process(op, inputs)
    else:
        target._backend.run(op.forward, *arrays)
    for x in written:
        x._version.count += 1
    if tracked:
        set_history(target, node)
    return target


def record(op: Op, inputs: Inputs, parents: Sequence[Node | None], outs: Sequence[Any]) -> None:
    """Give nodes to the differentiable results of an op with several."""
    node = Node(op, parents, outs[0])
    node.outputs = [None] * len(outs)
    if op.differentiable == 1:
        outs[0]._node, node.outputs[0] = node, weakref.ref(node)
    else:
        for index in range(op.differentiable):
            outs[index]._node = Output(index).attach(node, outs[index])
    _save(node, op, inputs, outs)


def _save(node: Node, op: Op, inputs: Inputs, outs: Sequence[Any]) -> None:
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
    hold(node)
