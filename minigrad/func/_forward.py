"""Forward mode: each tensor carries a tangent, and each op's `jvp` carries it on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._base.errors import GradientError
from .._base.pytree import map_leaves, unflatten
from .._core import Inputs, Node, Op, dispatch, is_tensor, node_of, wrap
from .._core.interpreters import Interpreter, innermost
from .._core.tracers import Tracer, sample_of
from .._core.views import ARGUMENT
from .._tensor import Tensor
from ..ops import zeros_like
from ._common import copy_laid_out, matching, split_aux, tensors_in
from ._functions import FunctionCall


class Forward(Interpreter):
    """Its tracers hold (primal, tangent). The two have the same layout, so that views and writes apply to both."""

    rule = "jvp"

    def tensor(self, *parts: Tensor) -> Tensor:
        primal = parts[0]
        return wrap(Tracer(self, parts, sample_of(primal._array)), primal._backend, primal._version)

    def tangent(self, x: Any) -> Tensor | None:
        """The tangent of `x`, or None for zero."""
        return x._array.parts[1] if self.owns(x) else None

    def run(self, op: Op, inputs: Inputs) -> Any:
        primals, tangents = [self.lower(x) for x in inputs], [self.tangent(x) for x in inputs]
        out = dispatch(op, *primals, promoted=True)
        if op.writes:
            return None if tangents[0] is None else op.jvp(tangents, primals, out)
        if not op.differentiable:
            return out
        found = op.jvp(tangents, primals, out)
        outs, found = (x if type(x) is tuple else (x,) for x in (out, found))
        if not op.is_view:
            found = [fitted(tangent, primal, tangents) for tangent, primal in zip(found, outs)]
        elif found and found[0]._version is not tangents[0]._version:  # type: ignore[union-attr]
            version = inputs[0]._version  # the tangent had to be copied, so a write could not reach both
            version.made_inside = tuple([interpreter for interpreter in version.made_inside if interpreter is not self])
        duals = (*map(self.tensor, outs, found), *outs[len(found) :])
        return duals if type(out) is tuple else duals[0]

    def call(self, function: type, ctx: Any, inputs: Inputs) -> Any:
        return FunctionCall(self, function, ctx, inputs).run(inputs)

    def lift(self, x: Tensor) -> Tensor:
        return self.tensor(x, fitted(None, x, ()))

    def detach(self, x: Tensor) -> Tensor:
        return self.lower(x).detach()

    def prepare_write(self, name: str, target: Tensor) -> None:
        if not target.dtype._differentiable:
            return
        if self not in target._version.made_inside:
            raise GradientError(
                f"{name}: inside {self.name}, a tensor from outside the function cannot have its tangent changed; "
                "write to a clone(), or use the out-of-place form"
            )
        if not self.owns(target):
            self.widen(target)


def fitted(tangent: Tensor | None, primal: Tensor, others: Inputs) -> Tensor:
    """A tangent with the shape, dtype and layout of its primal, in memory that none of `others` has."""
    tangent = zeros_like(primal) if tangent is None else tangent.to(primal.dtype)
    ours, theirs = tangent._array, primal._array
    alike = (ours.flags.c_contiguous and theirs.flags.c_contiguous) or ours.strides == theirs.strides
    if alike and ours.shape == theirs.shape and all(x is None or x._version is not tangent._version for x in others):
        return tangent
    return copy_laid_out(tangent.expand(theirs.shape), theirs.strides)


def push(name: str, func: Callable[[Any], Any], primals: Any, tangents: Any, strict: bool, has_aux: bool) -> Any:
    """(output, its tangent, aux) of a function of one tree."""
    leaves, structure = tensors_in(name, "the primals", primals, differentiable=True)
    given = matching(name, "the tangents", tangents, leaves, structure)
    with Forward(name) as interpreter:
        arguments = []
        for pair in zip(leaves, given):
            parents = [node_of(x) for x in pair]
            arguments.append(dual := interpreter.tensor(*pair))
            dual._node = Node(ARGUMENT, parents, dual) if any(parents) else None
        output, aux = split_aux(name, func(unflatten(arguments, structure)), has_aux)
        outs, out_structure = tensors_in(name, "the function's outputs", output)
        aux = map_leaves(lambda x: interpreter.lower(x) if is_tensor(x) and innermost([x]) else x, aux)
        innermost(outs)
    if strict and not all(map(interpreter.owns, outs)):
        raise GradientError(f"{name}: an output does not depend on the primals; pass strict=False to get zeros for it")
    found = [interpreter.tangent(x) if interpreter.owns(x) else zeros_like(x) for x in outs]
    return unflatten(map(interpreter.lower, outs), out_structure), unflatten(found, out_structure), aux


def jvp(
    func: Callable[..., Any], primals: tuple[Any, ...], tangents: tuple[Any, ...], *, strict: bool = False,
    has_aux: bool = False,
) -> tuple[Any, ...]:  # fmt: skip
    """`func(*primals)` and its derivative along `tangents`, in one forward pass.

    With `strict`, an output that does not depend on the primals is an error. With `has_aux`, `func` returns
    (output, aux), and aux comes third.
    """
    if not (isinstance(primals, tuple) and isinstance(tangents, tuple)):
        raise TypeError("jvp: primals and tangents must be tuples, with an item for each argument: (x,), not x")
    return push("jvp", lambda args: func(*args), primals, tangents, strict, has_aux)[: 2 + bool(has_aux)]
