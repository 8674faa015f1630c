"""A user's `autograd.Function` on traced tensors.

Its forward runs once. Each interpreter hands the call on as `_Lowered`, so that the graphs outside record it too, and a
gradient taken there steps back inside to run the user's backward.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from .._base.errors import GradientError
from .._core import Inputs, grad_mode, is_tensor
from .._core.interpreters import innermost, outside
from ..autograd._function import Function, FunctionCtx, run_forward
from ..ops import zeros_like
from ..ops._reduction.reduce import sum_to_shape


def _listed(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple) else [result]


class FunctionCall:
    """One call of a Function at one interpreter."""

    def __init__(self, interpreter: Any, function: Any, ctx: FunctionCtx, inputs: Inputs) -> None:
        self.interpreter, self.function, self.ctx, self.batches = (
            interpreter,
            function,
            ctx,
            interpreter.rule == "batch",
        )
        self.scope = interpreter if self.batches else contextlib.nullcontext()  # under jvp the user sees only primals
        self.shapes = [x.shape if is_tensor(x) else None for x in inputs]
        self.traced = [interpreter.owns(x) for x in inputs]
        self.seen: list[Any] = []  # the inputs and outputs of the user's forward

    def run(self, inputs: Inputs) -> Any:
        """The result, with `ctx` as the user's forward would have left it at this interpreter."""
        interpreter, ctx = self.interpreter, self.ctx
        lowered = [interpreter.lower(x) for x in inputs]
        if self.batches and hasattr(self.function, "vmap"):
            return self._by_its_own_rule(inputs, lowered)
        if not self.batches and not hasattr(self.function, "jvp"):
            raise GradientError(
                f"{interpreter.name}: {self.function.__name__} has no forward-mode rule; "
                "give it a static jvp(ctx, *tangents), or use vjp or jacrev"
            )
        with outside(interpreter):
            outs = _Lowered.apply(self, *lowered)
            saved = ctx.saved_tensors
            if self.batches:
                results = [interpreter.tensor(x) if is_tensor(x) else x for x in outs]
            else:
                results = self._duals(inputs, outs)
        if not self.batches:  # the user may have returned an input, whose tangent is another
            results = [x.clone() if interpreter.owns(x) else x for x in results]
        ctx.saved_tensors, ctx._constant = (self._swapped(xs, [*inputs, *results]) for xs in (saved, ctx._constant))
        self.seen, ctx._for_forward = [], ()
        return tuple(results) if self.gives_tuple else results[0]

    def _by_its_own_rule(self, inputs: Inputs, lowered: Inputs) -> Any:
        interpreter, in_dims = self.interpreter, tuple(0 if traced else None for traced in self.traced)
        with outside(interpreter):
            info = SimpleNamespace(batch_size=interpreter.size, randomness=interpreter.randomness)
            out, dims = self.function.vmap(info, in_dims, *lowered)
            dims = dims if isinstance(dims, tuple) else [dims] * len(_listed(out))
            pairs = zip(_listed(out), dims, strict=True)
            results = [x if dim is None else interpreter.tensor(x.movedim(dim, 0)) for x, dim in pairs]
        result = tuple(results) if isinstance(out, tuple) else results[0]
        with grad_mode(False):
            self.function.setup_context(self.ctx, inputs, result)
        return result

    def _duals(self, inputs: Inputs, outs: Sequence[Any]) -> list[Any]:
        interpreter, ctx = self.interpreter, self.ctx
        primals, tangents = [interpreter.lower(x) for x in inputs], [interpreter.tangent(x) for x in inputs]
        if ctx._materialize:
            tangents = [zeros_like(x) if t is None and is_tensor(x) else t for x, t in zip(primals, tangents)]
        ctx.saved_tensors = self._swapped(ctx._for_forward, [*primals, *outs])
        found = _listed(self.function.jvp(ctx, *tangents))
        if len(found) != len(outs) or any(t is not None and t.shape != x.shape for x, t in zip(outs, found)):
            raise GradientError(f"{self.function.__name__}.jvp must return None or a tensor like each output")
        return [x if tangent is None else interpreter.tensor(x, tangent) for x, tangent in zip(outs, found)]

    def _swapped(self, tensors: Sequence[Any], stand_ins: Sequence[Any]) -> tuple[Any, ...]:
        """The tensors, with a fake for each that was an input or an output of the user's forward."""
        return tuple(next((new for old, new in zip(self.seen, stand_ins) if old is x), x) for x in tensors)

    def _raised(self, tensors: Sequence[Any], traced: Sequence[bool]) -> list[Any]:
        pairs = zip(tensors, traced)
        return [self.interpreter.argument(x) if self.batches and flag and is_tensor(x) else x for x, flag in pairs]

    def _stacked(self, values: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(self.interpreter.stack(x) if self.batches and is_tensor(x) else x for x in values)

    def forward(self, outer: FunctionCtx, given: Inputs) -> tuple[Any, ...]:
        """Run the user's forward, and leave in `outer` what it left in its own ctx."""
        ctx = self.ctx
        with self.scope:
            inputs = self._raised(given, self.traced)
            returned = _listed(result := run_forward(self.function, ctx, inputs))
            innermost([*returned, *ctx.saved_tensors])
        if ctx._dirty:
            raise GradientError(
                f"{self.interpreter.name}: {self.function.__name__} writes to an input; write to a clone()"
            )
        self.seen, self.gives_tuple, outs = [*inputs, *returned], isinstance(result, tuple), self._stacked(returned)
        self.saved_traced = {}
        for field in "saved_tensors", "_for_forward", "_constant":
            ours = getattr(ctx, field)
            setattr(outer, field, theirs := tuple(map(self.interpreter.lower, self._swapped(ours, [*given, *outs]))))
            self.saved_traced[field] = [x is not None and x._array.ndim < y._array.ndim for x, y in zip(ours, theirs)]
        outer._materialize = ctx._materialize
        return outs

    def derive(self, method: str, outer: FunctionCtx, changes: Inputs) -> tuple[Any, ...]:
        """Run the user's "backward" or "jvp" for the interpreter outside."""
        backward = method == "backward"
        if not hasattr(self.function, method):
            raise GradientError(f"jvp: {self.function.__name__} has no forward-mode rule; give it a static jvp")
        with self.scope:
            flags, before = self.saved_traced["saved_tensors" if backward else "_for_forward"], self.ctx.saved_tensors
            self.ctx.saved_tensors = tuple(self._raised(outer.saved_tensors, flags))
            changes = self._raised(changes, [True] * len(changes) if backward else self.traced)
            found = _listed(getattr(self.function, method)(self.ctx, *changes))
            self.ctx.saved_tensors = before
            for i, shape in enumerate(self.shapes[: len(found)] if backward else ()):
                if shape is not None and is_tensor(found[i]) and found[i].ndim > len(shape):
                    found[i] = sum_to_shape(found[i], shape)  # or the engine would take its first axis for the batch
            innermost(found)
        return self._stacked(found)


class _Lowered(Function):
    """(a FunctionCall, *its inputs one interpreter out)."""

    @staticmethod
    def forward(ctx: Any, call: FunctionCall, *inputs: Any) -> Any:
        ctx.call = call
        return call.forward(ctx, inputs)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return None, *ctx.call.derive("backward", ctx, grads)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> Any:
        return ctx.call.derive("jvp", ctx, tangents)
