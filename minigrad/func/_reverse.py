"""Reverse mode. It is ordinary autograd from arguments with nodes of their own, so it needs no tracers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .._base.errors import ShapeError
from .._base.pytree import flatten, map_leaves, unflatten
from .._core import Node, grad_mode, is_tensor, modes, node_of, wrap
from .._core.engine import BackwardPass
from .._core.interpreters import Interpreter, innermost
from .._core.node import next_order
from .._core.views import ARGUMENT
from .._tensor import Tensor
from ..ops import ones_like, zeros_like
from ._common import ArgNums, chosen, matching, split_aux, tensors_in


class Recording:
    """One run of a function, whose graph can be walked back to its arguments."""

    def __init__(self, name: str, func: Callable[[Any], Any], primals: Any, has_aux: bool) -> None:
        self.name, start = name, next_order()
        self.primals, self.structure = tensors_in(name, "the arguments to differentiate", primals, floating=True)
        arguments = [_argument(x) for x in self.primals]
        self.targets: list[Any] = [x._node for x in arguments]
        with Interpreter(name), grad_mode(True):
            output, aux = split_aux(name, func(unflatten(arguments, self.structure)), has_aux)
        self.outs, self.out_structure = tensors_in(name, "the function's outputs", output, floating=True)
        self.roots = [node_of(x) for x in self.outs]
        # Unless something outside is being differentiated too, the graph stays private and backward can use kernels.
        # Within another recording it never does: a hook or a user's backward may read what that one differentiates.
        returned = self.roots + [node_of(x) for x in flatten(aux)[0] if is_tensor(x)]
        within = any(not interpreter.rule for interpreter in modes.transforms)
        self.is_nested = modes.grad_enabled and (within or _reaches_before(returned, start))
        self.output, self.aux = (output, aux) if self.is_nested else map_leaves(_without_graph, (output, aux))

    def pull(self, seeds: Sequence[Tensor], retain_graph: bool, create_graph: bool | None = None) -> Any:
        """The gradient of each argument, from one for each output."""
        if create_graph is None:
            create_graph = modes.grad_enabled and (self.is_nested or any(x.requires_grad for x in seeds))
        walk = BackwardPass(set(self.targets), create_graph, retain_graph or create_graph)
        used = [(root, seed) for root, seed in zip(self.roots, seeds) if root is not None]
        with Interpreter(self.name), grad_mode(create_graph):
            found = walk.run([root for root, _ in used], [seed for _, seed in used])
            grads = [walk.own(found[n]) if n in found else zeros_like(x) for n, x in zip(self.targets, self.primals)]
        return unflatten(grads, self.structure)


def _argument(x: Tensor) -> Tensor:
    """`x` with a new node, which tells this derivative from any other that is being taken by the same tensor."""
    parent = node_of(x)
    node = Node(None, (), x) if parent is None else Node(ARGUMENT, (parent,), x)
    return wrap(x._array, x._backend, x._version, node)


def _reaches_before(roots: Sequence[Node | None], start: int) -> bool:
    """Whether the graph under `roots` holds a node that was made before `start`."""
    stack, seen = list(roots), set()
    while stack:
        node = stack.pop()
        if node is not None and node not in seen:
            if node.order > start:
                return True
            seen.add(node)
            stack += node.parents
    return False


def _without_graph(x: Any) -> Any:
    """Like `detach`, but it keeps tangents, and passes over whatever is not a tensor."""
    if not is_tensor(x) or not x.requires_grad:
        return x
    interpreter = innermost([x])
    array = interpreter.tensor(*map(_without_graph, x._array.parts))._array if interpreter else x._array
    return wrap(array, x._backend, x._version)


def vjp(func: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and a function from cotangents like that output to a tuple of gradients like `primals`.

    With `has_aux`, `func` returns (output, aux), and aux comes third.
    """
    run = Recording("vjp", lambda args: func(*args), primals, has_aux)

    def pull(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        seeds = matching("vjp", "the cotangents", cotangents, run.outs, run.out_structure)
        return run.pull(seeds, retain_graph, create_graph)

    return (run.output, pull, run.aux) if has_aux else (run.output, pull)


def _gradient(name: str, func: Callable[[Any], Any], primals: Any, has_aux: bool) -> tuple[Any, Recording]:
    run = Recording(name, func, primals, has_aux)
    if not is_tensor(run.output) or run.output.ndim:
        got = f"shape {run.output.shape}" if is_tensor(run.output) else f"a {type(run.output).__name__}"
        raise ShapeError(
            f"{name}: the function must return one 0-d tensor, not {got}; "
            "reduce it with sum(), pass has_aux=True, or use vjp or jacrev"
        )
    return run.pull([ones_like(run.output)], retain_graph=False), run


def grad(func: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that gives the gradient of a scalar `func` by the arguments at `argnums`.

    With `has_aux`, `func` returns (output, aux), and the result is (gradient, aux).
    """

    @functools.wraps(func, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        grads, run = _gradient("grad", *chosen("grad", func, argnums, args, kwargs), has_aux)
        return (grads, run.aux) if has_aux else grads

    return gradient


def grad_and_value(func: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """Like `grad`, but the function gives (gradient, output), or with `has_aux` (gradient, (output, aux))."""

    @functools.wraps(func, updated=())
    def both(*args: Any, **kwargs: Any) -> Any:
        grads, run = _gradient("grad_and_value", *chosen("grad_and_value", func, argnums, args, kwargs), has_aux)
        return grads, (run.output, run.aux) if has_aux else run.output

    return both
