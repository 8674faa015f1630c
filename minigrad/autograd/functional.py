"""Jacobians, Hessians and their products with vectors, for functions of a tensor or a tuple of tensors.

Results have a graph only with `create_graph`. With `strict`, an output that does not depend on an input is an error
instead of zeros. `minigrad.func` has the same derivatives as transforms, which nest and take any containers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._base.errors import GradientError, ShapeError
from .._core import grad_mode, is_tensor
from .._core.engine import grad
from .._tensor import Tensor
from ..func import jacfwd, vmap
from ..ops import eye, ones_like, stack, zeros_like

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Function = Callable[..., Any]


def _tensors(name: str, role: str, value: Any) -> tuple[Tensor, ...]:
    items = value if isinstance(value, tuple) else (value,)
    for item in items:
        if not is_tensor(item):
            raise TypeError(f"{name}: {role} must be a Tensor or a tuple of Tensors, got {type(item).__name__}")
    return items


def _like(model: Any, items: Sequence[Any]) -> Any:
    """A tuple if `model` is one, and else the only item."""
    return tuple(items) if isinstance(model, tuple) else items[0]


def for_each_seed(pull: Function, stacks: Any) -> tuple[Any, ...]:
    """What `grad(is_grads_batched=True)` does: `pull` for a stack of seeds for each output, in one pass."""
    found: list[Any] = []

    def used(*seeds: Tensor) -> dict[int, Tensor]:  # vmap returns no None
        found.extend(pull(seeds))
        return {place: x for place, x in enumerate(found) if x is not None}

    stacks = _tensors("grad", "batched grad_outputs", tuple(stacks) if isinstance(stacks, list) else stacks)
    return tuple(map(vmap(used)(*stacks).get, range(len(found))))


class _Evaluation:
    """One recorded call of a function. Its methods must run with recording on."""

    def __init__(self, name: str, func: Function, inputs: Any, create_graph: bool, strict: bool) -> None:
        self.name, self.create_graph, self.strict = name, create_graph, strict
        # A copy has a node of its own, which keeps apart the derivatives by a tensor that is passed twice.
        self.inputs = [
            x.clone() if create_graph and x.requires_grad else x.detach().requires_grad_()
            for x in _tensors(name, "the inputs", inputs)
        ]
        self.output = func(*self.inputs)
        self.outputs = _tensors(name, "the function's result", self.output)

    def vectors(self, v: Any, models: Sequence[Tensor]) -> Sequence[Tensor]:
        """The user's `v`, checked against the tensors that it multiplies."""
        if v is None:
            if len(models) != 1 or models[0].numel() != 1:
                raise GradientError(f"{self.name}: v can be left out only where it would have one element; pass it")
            return [ones_like(models[0])]
        vectors = _tensors(self.name, "v", v)
        if (got := [x.shape for x in vectors]) != (wanted := [x.shape for x in models]):
            raise ShapeError(f"{self.name}: v must have the shapes {wanted}, got {got}")
        return vectors

    def pull(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], seeds: Sequence[Tensor], create_graph: bool
    ) -> list[Tensor]:
        """The product of the seeds with the Jacobian."""
        used = [(out, seed) for out, seed in zip(outputs, seeds) if out.requires_grad]
        found: Sequence[Any] = [None] * len(inputs)
        if used:
            found = grad([x for x, _ in used], inputs, [x for _, x in used], True, create_graph, allow_unused=True)
        independent = len(used) < len(outputs) or any(x is None or (create_graph > x.requires_grad) for x in found)
        if self.strict and independent:
            raise GradientError(
                f"{self.name}: an output, or its derivative, is independent of an input, which strict=True does not "
                "allow; pass strict=False to get zeros"
            )
        return [zeros_like(x, requires_grad=create_graph) if g is None else g for g, x in zip(found, inputs)]

    def push(self, outputs: Sequence[Tensor], tangents: Sequence[Tensor]) -> list[Tensor]:
        """The product of the Jacobian with the tangents. `pull` is linear in its seeds, and this is its transpose."""
        seeds = [zeros_like(out, requires_grad=True) for out in outputs]
        return self.pull(self.pull(outputs, self.inputs, seeds, True), seeds, tangents, self.create_graph)

    def gradient(self) -> list[Tensor]:
        """The gradient of a scalar function, with its graph."""
        if not is_tensor(self.output) or self.output.numel() != 1:
            got = f"shape {self.output.shape}" if is_tensor(self.output) else "a tuple"
            raise ShapeError(f"{self.name}: the function must return a single Tensor of one element, got {got}")
        return self.pull(self.outputs, self.inputs, [ones_like(self.output)], True)

    def blocks(self, out: Tensor, vectorize: bool) -> list[Tensor]:
        """The Jacobian of one output by each input."""
        if vectorize and self.strict:
            raise GradientError(f"{self.name}: strict=True cannot be used with vectorize=True; drop one of them")
        flat, size = out.reshape(-1), out.numel()

        def row(seed: Tensor) -> list[Tensor]:
            return self.pull([flat], self.inputs, [seed], self.create_graph)

        def unit(place: int) -> Tensor:
            seed = zeros_like(flat)
            seed[place] = 1
            return seed

        if not size:
            return [x.new_zeros(out.shape + x.shape) for x in self.inputs]
        if vectorize:
            blocks = vmap(row)(eye(size, dtype=out.dtype, device=out.device))
        else:
            blocks = [stack(rows) for rows in zip(*[row(unit(place)) for place in range(size)])]
        return [block.contiguous().reshape(out.shape + x.shape) for block, x in zip(blocks, self.inputs)]

    def results(self, model: Any, tensors: Sequence[Tensor]) -> Any:
        """The tensors as the user gets them."""
        return _like(model, [x if self.create_graph else x.detach() for x in tensors])


def vjp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """`func(*inputs)`, and the product of `v`, which is shaped like that output, with its Jacobian."""
    with grad_mode(True):
        run = _Evaluation("vjp", func, inputs, create_graph, strict)
        product = run.pull(run.outputs, run.inputs, run.vectors(v, run.outputs), create_graph)
        return run.results(run.output, run.outputs), run.results(inputs, product)


def jvp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """`func(*inputs)`, and the product of its Jacobian with `v`, which is shaped like the inputs."""
    with grad_mode(True):
        run = _Evaluation("jvp", func, inputs, create_graph, strict)
        product = run.push(run.outputs, run.vectors(v, run.inputs))
        return run.results(run.output, run.outputs), run.results(run.output, product)


def vhp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The scalar `func(*inputs)`, and the product of `v` with its Hessian."""
    with grad_mode(True):
        run = _Evaluation("vhp", func, inputs, create_graph, strict)
        product = run.pull(run.gradient(), run.inputs, run.vectors(v, run.inputs), create_graph)
        return run.results(run.output, run.outputs), run.results(inputs, product)


def hvp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The scalar `func(*inputs)`, and the product of its Hessian with `v`. `vhp` is usually equal, and quicker."""
    with grad_mode(True):
        run = _Evaluation("hvp", func, inputs, create_graph, strict)
        product = run.push(run.gradient(), run.vectors(v, run.inputs))
        return run.results(run.output, run.outputs), run.results(inputs, product)


def _is_forward(name: str, strategy: str, create_graph: bool, strict: bool, vectorize: bool) -> bool:
    if strategy not in ("forward-mode", "reverse-mode"):
        raise ValueError(f"{name}: the strategy must be 'forward-mode' or 'reverse-mode', got {strategy!r}")
    if strategy == "forward-mode" and (create_graph or strict or not vectorize):
        raise NotImplementedError(f"{name}: forward mode needs vectorize=True, and neither create_graph nor strict")
    return strategy == "forward-mode"


def _by_forward_mode(name: str, func: Function, inputs: Any) -> Any:
    arguments = _tensors(name, "the inputs", inputs)
    return jacfwd(func, tuple(range(len(arguments))) if isinstance(inputs, tuple) else 0)(*arguments)


def jacobian(
    func: Function, inputs: Any, create_graph: bool = False, strict: bool = False, vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:  # fmt: skip
    """The derivative of each output by each input, with the output's shape followed by the input's.

    It is nested as the outputs are, and within that as the inputs are. `vectorize` finds all rows in one pass.
    """
    if _is_forward("jacobian", strategy, create_graph, strict, vectorize):
        return _by_forward_mode("jacobian", func, inputs)
    with grad_mode(True):
        run = _Evaluation("jacobian", func, inputs, create_graph, strict)
        return _like(run.output, [run.results(inputs, run.blocks(out, vectorize)) for out in run.outputs])


def hessian(
    func: Function, inputs: Any, create_graph: bool = False, strict: bool = False, vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:  # fmt: skip
    """The second derivatives of a scalar function: the `jacobian` of its gradient."""

    def gradient(*arguments: Tensor) -> Any:
        return _like(inputs, _Evaluation("hessian", func, arguments, True, strict).gradient())

    with grad_mode(True):
        if _is_forward("hessian", outer_jacobian_strategy, create_graph, strict, vectorize):
            return _by_forward_mode("hessian", gradient, inputs)
        run = _Evaluation("hessian", func, inputs, create_graph, strict)
        return _like(inputs, [run.results(inputs, run.blocks(out, vectorize)) for out in run.gradient()])
