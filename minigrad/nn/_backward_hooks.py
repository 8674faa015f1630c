"""A module's backward hooks. Its arguments and its results each pass through a node that shows their gradients."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from .._base.errors import GradientError
from .._core import graph_break, is_tensor, modes
from ..autograd import Function

Values: TypeAlias = tuple[Any, ...]


class _Tap(Function):
    """The identity, whose gradients go through `on_grads`."""

    @staticmethod
    def forward(ctx: Any, on_grads: Callable[[Values], Values], *tensors: Any) -> Any:
        ctx.on_grads = on_grads
        ctx.set_materialize_grads(False)
        return tensors

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return None, *ctx.on_grads(grads)


def _tapped(values: Values, on_grads: Callable[[Values], Values]) -> Values:
    """The same values. `on_grads` takes and gives a gradient or None for each."""
    places = [i for i, x in enumerate(values) if is_tensor(x) and x.requires_grad]
    if not (places and modes.grad_enabled):
        return values
    graph_break("a module's backward hook", "remove it, or use Tensor.register_hook on the parameters")
    tapped = _Tap.apply(functools.partial(_at_places, on_grads, places, len(values)), *[values[i] for i in places])
    found = dict(zip(places, tapped))
    return tuple(found.get(i, x) for i, x in enumerate(values))


def _at_places(on_grads: Callable[[Values], Values], places: list[int], count: int, grads: Values) -> Values:
    grads = on_grads(tuple(map(dict(zip(places, grads)).get, range(count))))
    return tuple(grads[i] for i in places)


class HookedCall:
    """The backward hooks of one call. It holds no tensor of the graph, which would make a cycle."""

    def __init__(self, module: Any, pre_hooks: Iterable[Any], hooks: Iterable[Any]) -> None:
        self.module, self.pre_hooks, self.hooks = module, list(pre_hooks), list(hooks)
        self.grad_output: Values | None = None

    def arguments(self, args: Values) -> Values:
        """What to give `forward` in place of these."""
        tapped = _tapped(args, self._on_arguments)
        self.count, self.reaches_arguments = len(args), tapped is not args
        return tapped

    def results(self, out: Any) -> Any:
        """What to return in place of this."""
        if is_tensor(out):
            return _tapped((out,), self._on_results)[0]
        if not isinstance(out, tuple):
            raise TypeError(
                f"{type(self.module).__name__}: backward hooks need forward to return a Tensor or a tuple, not a "
                f"{type(out).__name__}; use Tensor.register_hook"
            )
        return getattr(out, "_make", type(out))(_tapped(out, self._on_results))

    def _on_results(self, grads: Values) -> Values:
        self.grad_output = grads = self._run(self.pre_hooks, grads)
        if not self.reaches_arguments and any(g is not None for g in self._on_arguments((None,) * self.count)):
            raise GradientError(f"{type(self.module).__name__}: no argument requires grad, so a hook must return None")
        return grads

    def _on_arguments(self, grads: Values) -> Values:
        grad_output, self.grad_output = self.grad_output, None  # None if the gradient did not come through the results
        return grads if grad_output is None else self._run(self.hooks, grads, grad_output)

    def _run(self, hooks: list[Any], grads: Values, *more: Values) -> Values:
        for hook in hooks:
            changed = hook(self.module, grads, *more)
            if changed is not None and (is_tensor(changed) or len(changed) != len(grads)):
                name = type(self.module).__name__
                raise GradientError(f"{name}: a backward hook must return None or a tuple of {len(grads)} gradients")
            grads = grads if changed is None else tuple(changed)
        return grads
