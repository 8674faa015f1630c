"""Reverse mode. It is ordinary autograd from arguments with nodes of their own, so it needs no tracers."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from .._base.errors import GradientError, ShapeError
from .._base.pytree import flatten, map_leaves, unflatten
from .._core import DispatchMode, Grads, Inputs, Needs, Node, Op, grad_mode, is_tensor, modes, node_of, wrap
from .._core.engine import BackwardPass
from .._core.interpreters import Interpreter, innermost
from .._core.node import next_order
from .._core.views import ARGUMENT
from .._tensor import Tensor
from ..ops import ones_like, zeros_like
from ..ops._conversion import check_real
from ._common import ArgNums, chosen, matching, split_aux, tensors_in


class Recording:
    """One run of a function, whose graph can be walked back to its arguments."""

    def __init__(self, name: str, func: Callable[[Any], Any], primals: Any, has_aux: bool) -> None:
        self.name, self.start = name, next_order()
        self.primals, self.structure = tensors_in(name, "the arguments to differentiate", primals, differentiable=True)
        arguments = [_argument(x) for x in self.primals]
        self.targets: list[Any] = [x._node for x in arguments]
        with Interpreter(name), grad_mode(True):
            output, aux = split_aux(name, func(unflatten(arguments, self.structure)), has_aux)
        self.outs, self.out_structure = tensors_in(name, "the function's outputs", output, differentiable=True)
        self.roots = [node_of(x) for x in self.outs]
        # Unless something outside is being differentiated too, the graph stays private and backward can use kernels.
        # Within another recording it never does: a hook or a user's backward may read what that one differentiates.
        returned = self.roots + [node_of(x) for x in flatten(aux)[0] if is_tensor(x)]
        within = any(not interpreter.rule for interpreter in modes.transforms)
        self.is_nested = modes.grad_enabled and (within or _reaches_before(returned, self.start))
        self.output, self.aux = (output, aux) if self.is_nested else map_leaves(_without_graph, (output, aux))

    def pull(self, seeds: Sequence[Tensor], retain_graph: bool, create_graph: bool | None = None) -> Any:
        """The gradient of each argument, from one for each output."""
        watch = None
        if create_graph is None:
            create_graph = modes.grad_enabled and (self.is_nested or any(x.requires_grad for x in seeds))
            if modes.grad_enabled and not create_graph and any(map(_runs_user_code, _nodes_under(self.roots))):
                watch = _NodesRead()
        walk = BackwardPass(set(self.targets), create_graph, retain_graph or create_graph)
        used = [(root, seed) for root, seed in zip(self.roots, seeds) if root is not None]
        with Interpreter(self.name), grad_mode(create_graph), watch or contextlib.nullcontext():
            found = walk.run([root for root, _ in used], [seed for _, seed in used])
            grads = [walk.own(found[n]) if n in found else zeros_like(x) for n, x in zip(self.targets, self.primals)]
        if watch and _reaches_before(watch.nodes, self.start):
            grads = [x + _Unrecorded.zero_for(x, watch.nodes) for x in grads]
        return unflatten(grads, self.structure)


def _runs_user_code(node: Node) -> bool:
    return bool(node.hooks or (node.op and node.op.runs_user_code))


class _NodesRead(DispatchMode):
    """Notes the nodes of the tensors that ops read."""

    def __init__(self) -> None:
        self.nodes: set[Node] = set()

    def op(self, proceed: Callable[[], Any], op: Op, inputs: Inputs) -> Any:
        self.nodes.update(node for x in inputs if is_tensor(x) and (node := node_of(x)))
        return proceed()


class _Unrecorded(Op):
    """Stands for the graph that a gradient lacks, because only its backward pass showed that it would need one."""

    name = "unrecorded"

    @classmethod
    def zero_for(cls, x: Tensor, parents: Iterable[Node]) -> Tensor:
        """A zero to add to a gradient. It is a plain tensor, so it reaches the graph outside every transform."""
        zero = x.new_zeros(())
        zero._node = Node(cls(), tuple(parents), zero)
        return zero

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        raise GradientError(
            "backward: a gradient from minigrad.func depends on a tensor that a hook or a Function's backward only "
            "captured; pass that tensor to the Function as an input, or detach() it"
        )


def _argument(x: Tensor) -> Tensor:
    """`x` with a new node, which tells this derivative from any other that is being taken by the same tensor."""
    parent = node_of(x)
    node = Node(None, (), x) if parent is None else Node(ARGUMENT, (parent,), x)
    return wrap(x._array, x._backend, x._version, node)


def _nodes_under(roots: Iterable[Node | None]) -> Iterator[Node]:
    stack, seen = list(roots), set()
    while stack:
        node = stack.pop()
        if node is not None and node not in seen:
            yield node
            seen.add(node)
            stack += node.parents


def _reaches_before(roots: Iterable[Node | None], start: int) -> bool:
    """Whether the graph under `roots` holds a node that was made before `start`."""
    return any(node.order > start for node in _nodes_under(roots))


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
    check_real(name, run.output.dtype)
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
