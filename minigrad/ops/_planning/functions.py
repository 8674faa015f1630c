"""Replays our own functions of tensors: composites on small inputs, and the updates of optimizers."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from itertools import compress
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from ..._base import dtypes
from ..._core import Grads, Inputs, Needs, Node, Op, TensorBase, grad_mode, modes, wrap
from ..._core.dispatch_modes import eagerly
from ..._core.engine import BackwardPass
from ..._core.node import Version
from ..._core.tracers import Tracer
from ..._core.views import node_of
from ...backends._interface import Array, Backend
from .cache import CACHE, Plan

if TYPE_CHECKING:
    from ..._tensor import Tensor

_SMALL = 1 << 15  # elements in all. Beyond this, Python costs less than backward's second run of the function.
_NUMBERS = {int, float, bool}
_STATIC = {*_NUMBERS, str, type(None), dtypes.dtype}
_ARRAY, _BACKEND, _LAYOUT = attrgetter("_array"), attrgetter("_backend"), attrgetter("shape", "strides", "dtype")
_COMPOSITE_SIZE = 8  # about as many nodes take as long to plan


def call_composite(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], is_linear: bool = False
) -> Any:
    """`function(*args, **kwargs)`, as one op if its tensors are small and nobody is watching its parts.

    That op saves its inputs. The parts of a linear one save nothing, and so allow any number of backward passes: they
    are what a graph records.
    """
    if modes.dispatch_modes or modes.transforms or modes.autocast:
        return function(*args, **kwargs)
    tensors, arrays, parents, size, static = [], [], [], 0, [function, dtypes.get_default_dtype(), *kwargs]
    is_tracked, is_recording = False, modes.grad_enabled
    for x in (*args, *kwargs.values()) if kwargs else args:
        if type(x) is int:
            static.append(x)
        elif isinstance(x, TensorBase) and x._backend.plans_eager_work and type(array := x._array) is not Tracer:
            tensors.append(x)
            arrays.append(array)
            parents.append(parent := node_of(x) if is_recording else None)
            is_tracked, size = is_tracked or parent is not None, size + array.size
            static.append(None)
        elif type(x) in _STATIC or (isinstance(x, tuple | list) and _NUMBERS.issuperset(map(type, x))):
            static.append(repr(x))  # which tells 1 from True
        else:
            return function(*args, **kwargs)
    if not 0 < size <= _SMALL or (is_linear and is_tracked):
        return function(*args, **kwargs)
    if (op := _composites.get(key := tuple(static))) is None:
        if len(_composites) > 1024:
            _composites.clear()
        op = _composites[key] = Composite(function, args, kwargs)
    backend = tensors[0]._backend
    outs = _replayed((op, *map(_LAYOUT, arrays)), op.values, backend, arrays)
    if is_tracked:
        # Copies, since the parts might not have saved an input, and then a later write to it is no error.
        copies, version = [x.copy() for x in arrays], _Copied()
        if outs is None and all(x.flags.c_contiguous for x in arrays):
            leaves = _leaves([wrap(x, backend) for x in copies], parents)
            parts = _in_new_memory(op.values, leaves)
            outs = [wrap(x._array, backend, x._version) for x in parts]
            version.parts = leaves, parts[0], parts[0]._version.count
    outs = outs or _in_new_memory(op.values, [wrap(x, backend) for x in arrays])
    if is_tracked and outs[0]._array.dtype.kind not in "biu":
        outs[0]._node = node = Node(op, parents, outs[0])
        node.saved = [(slot, x, backend, version, 0) for slot, x in enumerate(copies)]
    return op.pack(outs) if op.pack else outs[0]


class _Copied(Version):
    """The version of a composite's saved copies, which nothing writes to."""

    # Where no plan ran: the parts' leaves, their result and its version's count, which spare backward a second run.
    parts: tuple[Sequence[Tensor], Tensor, int] | None = None


class Composite(Op):
    """A function's ops as one, with its other arguments fixed. Of several results, only the first has a gradient."""

    first_order_only = True
    pack: Callable[[Any], Any] | None = None  # makes the function's kind of tuple, if it gives one

    def __init__(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.name, self.function, self.keywords = function.__name__, function, tuple(kwargs)
        given = [*args, *kwargs.values()]
        self.arguments = [... if isinstance(x, TensorBase) else x[:] if type(x) is list else x for x in given]

    __eq__, __hash__ = object.__eq__, object.__hash__

    def decompose(self, *tensors: Tensor) -> Any:
        remaining = iter(tensors)
        given = [next(remaining) if x is ... else x for x in self.arguments]
        named = len(given) - len(self.keywords)
        with eagerly():  # so that a composite inside it stays in parts, as in a trace
            return self.function(*given[:named], **dict(zip(self.keywords, given[named:])))

    def values(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """The results, always as a sequence."""
        out = self.decompose(*tensors)
        if isinstance(out, tuple):
            self.pack = getattr(type(out), "_make", tuple)
            return out
        return [out]

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        tensors, parts = [grad, *inputs], getattr(inputs[0]._version, "parts", None)
        work = functools.partial(self._gradients, needs)
        if modes.dispatch_modes or modes.transforms:
            return work(tensors)
        if parts and parts[1]._version.count == parts[2]:
            return _walk(parts[0], parts[1], grad, needs)
        arrays = [*map(_ARRAY, tensors)]
        key = (self, dtypes.get_default_dtype(), *needs, *map(_LAYOUT, arrays))
        if (grads := _replayed(key, lambda x: [*compress(work(x), needs)], grad._backend, arrays)) is None:
            return work(tensors)
        return [grads.pop(0) if needed else None for needed in needs]

    def _gradients(self, needs: Needs, tensors: Sequence[Tensor]) -> Grads:
        leaves = _leaves(tensors[1:], needs)
        with grad_mode(True):
            result = self.values(leaves)[0]
        return _walk(leaves, result, tensors[0], needs)


_composites: dict[tuple[Any, ...], Composite] = {}


def _leaves(tensors: Sequence[Tensor], needs: Sequence[Any]) -> list[Tensor]:
    leaves = [wrap(x._array, x._backend) for x in tensors]
    for x in compress(leaves, needs):
        x._node = Node(None, (), x)
        x._node.owner = weakref.ref(x)
    return leaves


def _walk(leaves: Sequence[Tensor], result: Tensor, grad: Tensor, needs: Needs) -> Grads:
    """The gradients of the leaves that need one, laid out as a replay gives them."""
    found = BackwardPass(None, False, True).run([result._node], [grad]) if result._node else {}
    return [found[x._node].contiguous() if need and x._node in found else None for x, need in zip(leaves, needs)]


def _in_new_memory(function: Callable[[list[Tensor]], Grads], inputs: list[Tensor]) -> list[Any]:
    """A function's tensors, none of which shares memory with an input or another, and its Nones."""
    taken, results = {x._version for x in inputs}, list[Any]()
    for x in function(inputs):
        if x is not None:
            x = x if x.is_contiguous() and x._version not in taken else x.clone()
            taken.add(x._version)
        results.append(x if x is None else wrap(x._array, x._backend, x._version, node_of(x)))
    return results


def _replayed(
    key: tuple[Any, ...], function: Callable[[list[Tensor]], Grads], backend: Backend, arrays: list[Array]
) -> list[Any] | None:
    """What a function that writes to nothing gives, if it has a plan or is due for one."""
    plan = CACHE.find(key)
    if plan is None and CACHE.is_due(key, _COMPOSITE_SIZE):
        from .exact import checked_replay  # late, since the passes are slow to import

        plan = Plan(key, None, _COMPOSITE_SIZE)
        plan.replay = checked_replay(lambda x: _in_new_memory(function, [wrap(a, backend) for a in x]), arrays, backend)
        CACHE.add(plan)
    results = plan.run(arrays) if plan else None
    return results and [x if x is None else wrap(x, backend) for x in results]


def update_in_place(
    function: Callable[[Sequence[Tensor], Sequence[float]], None], options: Hashable, written: Sequence[Tensor],
    read: Sequence[Tensor], numbers: Sequence[float],
) -> None:  # fmt: skip
    """`function([*written, *read], numbers)` under no_grad, fused once it has come up a few times.

    Its ops must follow from `options`, the tensors' layouts and the signs of the numbers, which it hands to ops as they
    are: see `runtime_scalars`.
    """
    tensors, backend = [*written, *read], written[0]._backend
    arrays, plan = [*map(_ARRAY, tensors)], None
    watched = modes.dispatch_modes or modes.transforms
    if watched or not backend.plans_eager_work or {*map(_BACKEND, tensors)} != {backend}:
        return function(tensors, numbers)
    if backend.are_apart(arrays, len(written)):
        key = (options, len(written), *[(x > 0) - (x < 0) for x in numbers], *map(_LAYOUT, arrays))
        plan = CACHE.find(key)
        if plan is None and CACHE.is_due(key, len(arrays)):
            from .exact import traced_replay

            def work(values: list[Any]) -> Sequence[Tensor]:
                function([wrap(x, backend, old._version) for x, old in zip(values, tensors)], values[len(arrays) :])
                return ()

            plan = Plan(key, None, len(arrays))
            plan.replay = traced_replay(work, [*arrays, *numbers], backend)
            return CACHE.add(plan)
    if plan is None or plan.run([*arrays, *numbers]) is None:
        return function(tensors, numbers)
    for x in written:
        x._version.count += 1
