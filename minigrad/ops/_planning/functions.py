"""Replays our own functions of tensors: composites on small inputs, and the updates of optimizers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from ..._base import dtypes
from ..._core import Grads, Inputs, Needs, Node, Op, TensorBase, dispatch, grad_mode, modes, wrap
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
_NEVER_WRITTEN = Version()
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
    tensors, size, static = [], 0, [function, dtypes.get_default_dtype(), *kwargs]
    for x in (*args, *kwargs.values()):
        if isinstance(x, TensorBase) and x._backend.plans_eager_work and type(x._array) is not Tracer:
            tensors.append(x)
            size += x._array.size
            static.append(None)
        elif type(x) in _STATIC or (isinstance(x, tuple | list) and _NUMBERS.issuperset(map(type, x))):
            static.append(repr(x))  # which tells 1 from True
        else:
            return function(*args, **kwargs)
    if not 0 < size <= _SMALL or (is_linear and modes.grad_enabled and any(map(node_of, tensors))):
        return function(*args, **kwargs)
    if (op := _composites.get(key := tuple(static))) is None:
        if len(_composites) > 1024:
            _composites.clear()
        op = _composites[key] = Composite(function, args, kwargs)
    out = dispatch(op, *tensors)
    first = out[0] if op.pack else out
    if (node := first._node) and node.dtype.kind in "biu":
        first._node = None
    elif node:
        # Copies, since the parts might not have saved an input, and then a later write to it is no error.
        node.saved = [(slot, x._array.copy(), x._backend, _NEVER_WRITTEN, 0) for slot, x in enumerate(tensors)]
    return op.pack(out) if op.pack else out


class Composite(Op):
    """A function's ops as one, with its other arguments fixed. Of several results, only the first has a gradient."""

    prechecked = first_order_only = keeps_layout = True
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

    def forward(self, backend: Backend, *arrays: Array) -> Any:
        results = _results((self, *map(_LAYOUT, arrays)), self._values, backend, [*arrays])
        return tuple(results) if self.pack else results[0]

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        work, tensors = functools.partial(self._gradients, needs), [grad, *inputs]
        if modes.dispatch_modes or modes.transforms:
            grads = iter(work(tensors))
        else:
            arrays, backend = [*map(_ARRAY, tensors)], grad._backend
            key = (self, dtypes.get_default_dtype(), *needs, *map(_LAYOUT, arrays))
            results = _results(key, work, backend, arrays)
            grads = (array if array is None else wrap(array, backend) for array in results)
        return [next(grads) if needed else None for needed in needs]

    def _values(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        out = self.decompose(*tensors)
        if isinstance(out, tuple):
            self.pack = getattr(type(out), "_make", tuple)
            return out
        return [out]

    def _gradients(self, needs: Needs, tensors: Sequence[Tensor]) -> Grads:
        grad, *inputs = tensors
        nodes = [Node(None, (), x) if needed else None for x, needed in zip(inputs, needs)]
        leaves = [wrap(x._array, x._backend, node=node) for x, node in zip(inputs, nodes)]
        with grad_mode(True):
            root = self._values(leaves)[0]._node
        wanted: list[Any] = [x for x in leaves if x._node]
        found = BackwardPass({x._node for x in wanted}, False, False).run([root], [grad]) if root else {}
        return [found[x._node].contiguous() if x._node in found else None for x in wanted]


_composites: dict[tuple[Any, ...], Composite] = {}


def _results(
    key: tuple[Any, ...], function: Callable[[list[Tensor]], Grads], backend: Backend, arrays: list[Array]
) -> list[Any]:
    """The arrays, each in new memory, or the Nones that a function gives, which writes to nothing."""
    plan = CACHE.find(key)
    if plan is not None and (results := plan.run(arrays)) is not None:
        return results

    def work(arrays: list[Array]) -> list[Any]:
        inputs, results = [wrap(x, backend) for x in arrays], list[Any]()
        taken = {x._version for x in inputs}
        for x in function(inputs):
            if x is not None:
                x = x if x.is_contiguous() and x._version not in taken else x.clone()
                taken.add(x._version)
            results.append(x)
        return results

    if plan is None and CACHE.is_due(key, _COMPOSITE_SIZE):
        from .exact import checked_replay  # late, since the passes are slow to import

        plan = Plan(key, None, _COMPOSITE_SIZE)
        plan.replay = checked_replay(work, arrays, backend)
        CACHE.add(plan)
    return [x if x is None else x._array for x in work(arrays)]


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
