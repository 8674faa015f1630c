"""Checks derivatives against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._base.caller import warn
from .._base.dtypes import float64
from .._base.errors import GradientError
from .._core import grad_mode, is_tensor
from .._core.engine import grad
from .._tensor import Tensor
from ..ops._creation import tensor
from ..ops._pairs import view_as_real
from ..ops._random.draw import Generator, randn_like


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _floats(result: Any) -> list[Tensor]:
    return [x for x in _as_tuple(result) if is_tensor(x) and x.dtype._differentiable]


def _parts(tensors: Sequence[Tensor]) -> list[Tensor]:
    """A complex number counts as two real ones, and so does its gradient."""
    return [view_as_real(x) if x.dtype.is_complex else x for x in tensors]


def _variables(inputs: Sequence[Any]) -> list[Tensor]:
    return [x for x in inputs if is_tensor(x) and x.requires_grad]


def _flat(tensors: Sequence[Tensor]) -> np.ndarray:
    return np.concatenate([np.zeros(0), *(x.numpy(force=True).ravel() for x in _parts(tensors))], dtype=np.float64)


def _analytic(outputs: Sequence[Tensor], variables: Sequence[Tensor]) -> np.ndarray:
    """The Jacobian of all output elements by all variable elements, a backward pass for each row."""
    rows, width = [], sum(x.numel() for x in _parts(variables))
    for out in _parts(outputs):
        for unit in np.eye(out.numel()):
            if not out.requires_grad:
                rows.append(np.zeros(width))
                continue
            seed = tensor(unit.reshape(out.shape), dtype=out.dtype, device=out.device)
            rows.append(_flat(grad(out, variables, seed, retain_graph=True, materialize_grads=True)))
    return np.reshape(rows, (len(rows), width))


def _numeric(evaluate: Callable[[], np.ndarray], variables: Sequence[Tensor], eps: float) -> list[np.ndarray]:
    """The Jacobian's columns. The variables themselves are nudged, since `func` may reach them by other routes."""
    columns = []
    for x in _parts(variables):
        values = x.detach()
        for place in np.ndindex(x.shape):
            original = values[place].item()
            try:
                values[place] = original + eps
                above = evaluate()
                values[place] = original - eps
                columns.append((above - evaluate()) / (2 * eps))
            finally:
                values[place] = original
    return columns


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Whether the gradients of `func(*inputs)` match central differences, for the inputs that require grad."""
    inputs = _as_tuple(inputs)
    variables = _variables(inputs)
    if not variables:
        raise ValueError("gradcheck: no input requires grad; call requires_grad_() on those to check")
    if any(x.dtype.to_real() is not float64 for x in variables):
        warn("gradcheck: finite differences are too coarse below float64; use .double()")
    with grad_mode(True):
        analytic = _analytic(_floats(func(*inputs)), variables)
        columns = _numeric(lambda: _flat(_floats(func(*inputs))), variables, eps)
    numeric = np.reshape(columns, analytic.shape[::-1]).T
    wrong = np.argwhere(~np.isclose(analytic, numeric, rtol, atol))
    if len(wrong) and raise_exception:
        row, column = wrong[0]
        which = np.searchsorted(np.cumsum([x.numel() for x in _parts(variables)]), column, side="right")
        raise GradientError(
            f"gradcheck: Jacobian mismatch in {len(wrong)} of {analytic.size} entries. For output element {row} and "
            f"differentiable input {which}, backward gives {analytic[row, column]:.8g} and finite differences give "
            f"{numeric[row, column]:.8g}"
        )
    return not len(wrong)


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """`gradcheck` of the gradients of `func`, weighted by `grad_outputs` or by random numbers."""
    inputs = _as_tuple(inputs)
    if grad_outputs is None:
        generator = Generator()
        grad_outputs = [randn_like(x, generator=generator, requires_grad=True) for x in _floats(func(*inputs))]

    def gradients(*both: Any) -> tuple[Tensor, ...]:
        arguments, seeds = both[: len(inputs)], both[len(inputs) :]
        pairs = [(out, seed) for out, seed in zip(_floats(func(*arguments)), seeds) if out.requires_grad]
        if not pairs:
            return ()
        outputs, weights = zip(*pairs)
        return grad(outputs, _variables(arguments), weights, create_graph=True, materialize_grads=True)

    both = inputs + _as_tuple(grad_outputs)
    return gradcheck(gradients, both, eps=eps, atol=atol, rtol=rtol, raise_exception=raise_exception)
