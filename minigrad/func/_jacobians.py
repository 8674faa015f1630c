"""Whole Jacobians: `vjp` or `jvp`, mapped over a basis."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from .._base.pytree import flatten, unflatten
from .._tensor import Tensor
from ..ops import arange, cat
from ..ops._conversion import check_real
from ._common import ArgNums, chosen, tensors_in
from ._forward import push
from ._reverse import Recording
from ._vmap import Randomness, check_options, mapped


def _basis(tensors: Sequence[Tensor], start: int, stop: int) -> list[Tensor]:
    """Those rows of the identity over the elements of all the tensors, cut into a stack like each."""
    stacks, offset = [], 0
    for x in tensors:
        rows = arange(start - offset, stop - offset, device=x.device)[:, None] == arange(x.numel(), device=x.device)
        stacks.append(rows.to(x.dtype).reshape(stop - start, *x.shape))
        offset += x.numel()
    return stacks


def _blocks(joined: Tensor, tensors: Sequence[Tensor], dim: int) -> list[Tensor]:
    """Undo the flattening and joining of the tensors' shapes along a dim."""
    before, after = joined.shape[:dim], joined.shape[dim + 1 :]
    parts = joined.split([x.numel() for x in tensors], dim)
    return [part.reshape(before + x.shape + after) for part, x in zip(parts, tensors)]


def jacrev(
    func: Callable[..., Any], argnums: ArgNums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Callable[..., Any]:
    """A function that gives the Jacobian of `func` by reverse mode, which suits few outputs and many inputs.

    The result is nested as the output is, and within that as the arguments are. Each block has the output's shape
    followed by the argument's. `chunk_size` limits how many rows are computed at once.
    """
    check_options("jacrev", chunk_size=chunk_size)

    @functools.wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        run = Recording("jacrev", *chosen("jacrev", func, argnums, args, kwargs), has_aux)
        for x in *run.primals, *run.outs:
            check_real("jacrev", x.dtype)
        size = sum(x.numel() for x in run.outs)
        edges = [*range(0, size or 1, chunk_size or size or 1), size]
        chunks = [
            mapped("jacrev", lambda seeds: flatten(run.pull(seeds, retain_graph=True))[0], (_basis(run.outs, *span),))
            for span in itertools.pairwise(edges)
        ]
        columns = [_blocks(cat(parts) if parts[1:] else parts[0].contiguous(), run.outs, 0) for parts in zip(*chunks)]
        result = unflatten([unflatten(row, run.structure) for row in zip(*columns)], run.out_structure)
        return (result, run.aux) if has_aux else result

    return jacobian


def jacfwd(
    func: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False, *, randomness: Randomness = "error"
) -> Callable[..., Any]:
    """Like `jacrev`, but by forward mode, which suits few inputs and many outputs."""
    check_options("jacfwd", randomness)

    @functools.wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        of_chosen, primals = chosen("jacfwd", func, argnums, args, kwargs)
        leaves, structure = tensors_in("jacfwd", "the arguments to differentiate", primals, differentiable=True)

        def column(tangents: Sequence[Tensor]) -> Any:
            return push("jacfwd", of_chosen, primals, unflatten(tangents, structure), False, has_aux)[1:]

        basis = _basis(leaves, 0, sum(x.numel() for x in leaves))
        found, aux = mapped("jacfwd", column, (basis,), out_dims=(-1, None), randomness=randomness)
        outs, out_structure = flatten(found)
        for x in *leaves, *outs:
            check_real("jacfwd", x.dtype)
        rows = [unflatten(_blocks(x.contiguous(), leaves, x.ndim - 1), structure) for x in outs]
        return (unflatten(rows, out_structure), aux) if has_aux else unflatten(rows, out_structure)

    return jacobian


def hessian(func: Callable[..., Any], argnums: ArgNums = 0) -> Callable[..., Any]:
    """A function that gives the second derivatives of `func`: `jacfwd` of `jacrev`."""
    return jacfwd(jacrev(func, argnums), argnums)
