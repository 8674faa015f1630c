"""Adafactor and Muon, which treat a weight as a matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._base import dtypes
from .._base.errors import ShapeError
from .._core.modes import autocast_mode
from .._tensor import Tensor
from ._first_order import FirstOrder, descent_gradient
from .optimizer import Group, Params

_MUON_SCALES: dict[Any, Any] = {
    **dict.fromkeys([None, "original"], lambda rows, columns: math.sqrt(max(1, rows / columns))),
    "match_rms_adamw": lambda rows, columns: 0.2 * math.sqrt(max(rows, columns)),
}


def _mean(x: Tensor, dim: int) -> Tensor:
    return x.sum(dim, keepdim=True) / max(x.shape[dim], 1)  # `mean` takes a second pass in case the sum overflows


def _root_mean_square(x: Tensor) -> Tensor:
    return (x.square().sum() / max(x.numel(), 1)).sqrt()


class Adafactor(FirstOrder):
    """Keeps a matrix's mean squares by row and by column only, and steps in proportion to the parameter's size."""

    _numbers = ("lr", "d", "weight_decay")

    def __init__(
        self, params: Params, lr: float = 1e-2, beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3), d: float = 1.0, weight_decay: float = 0.0, *,
        maximize: bool = False, **hints: bool | None,
    ) -> None:  # fmt: skip
        super().__init__(
            params, hints, lr=lr, beta2_decay=beta2_decay, eps=eps, d=d, weight_decay=weight_decay, maximize=maximize
        )

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        if not (group["beta2_decay"] <= 0 and group["d"] >= 1 and all((eps or 0) >= 0 for eps in group["eps"])):
            raise ValueError("Adafactor: beta2_decay must be at most 0, d at least 1, and both of eps at least 0")
        if any(isinstance(param, Tensor) and param.is_complex() for param in group["params"]):
            raise ValueError("Adafactor: complex parameters are not supported; use Adam for those")

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"row_var": 0, "col_var": 0, "variance": 0}

    def _shape(self, key: str, param: Tensor) -> Sequence[int] | None:
        if param.ndim < 2:
            return param.shape if key == "variance" else None
        *batch, rows, columns = param.shape
        return {"row_var": (*batch, rows, 1), "col_var": (*batch, 1, columns)}.get(key)

    def _switches(self, group: Group) -> Any:
        return super()._switches(group), group["eps"][0] is None

    def _coefficients(self, group: Group, count: float) -> Sequence[float]:
        lr, eps1, eps2 = float(group["lr"]), group["eps"][0] or 0, group["eps"][1]
        gain, shrink = count ** group["beta2_decay"], 1 - lr * group["weight_decay"]
        return min(lr, count**-0.5), gain, shrink, group["d"], eps2, eps1, eps1**2

    def _update(self, group: Group, numbers: Any, params: Any, grads: Any, *buffers: Any) -> None:
        rate, gain, shrink, limit, least_size, least, least_square = numbers
        if group["eps"][0] is None:
            least = dtypes.finfo(params[0].dtype).eps
            least_square = least**2
        for param, grad, rows, columns, variance in zip(params, grads, *buffers):
            grad = descent_gradient(group, param, grad, 0)
            square = grad.square()
            if variance is None:
                rows += (_mean(square, -1) - rows) * gain
                columns += (_mean(square, -2) - columns) * gain
                variance = rows / _mean(rows, -2).clamp(min=least) * columns
            else:
                variance += (square - variance) * gain
            move = grad / variance.clamp(min=least_square).sqrt()
            size = _root_mean_square(param).clamp(min=least_size) * rate
            size = size / (_root_mean_square(move) / limit).clamp(min=1)
            param.copy_(param * shrink - move * size)


class Muon(FirstOrder):
    """Steps along the momentum with its singular values brought near 1. It is for matrices: give AdamW the rest."""

    _numbers = ("lr", "weight_decay", "momentum", "eps", "ns_steps")
    _counts_steps = False

    def __init__(
        self, params: Params, lr: float = 1e-3, weight_decay: float = 0.1, momentum: float = 0.95,
        nesterov: bool = True, ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7, ns_steps: int = 5, adjust_lr_fn: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            params, {}, lr=lr, weight_decay=weight_decay, momentum=momentum, nesterov=nesterov,
            ns_coefficients=ns_coefficients, eps=eps, ns_steps=ns_steps, adjust_lr_fn=adjust_lr_fn,
        )  # fmt: skip

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        if group["adjust_lr_fn"] not in _MUON_SCALES or len(group["ns_coefficients"]) != 3:
            raise ValueError(f"Muon: adjust_lr_fn must be in {list(_MUON_SCALES)}, and ns_coefficients 3 numbers")
        for param in group["params"]:
            if isinstance(param, Tensor) and (param.ndim != 2 or param.is_complex()):
                raise ShapeError(f"Muon: takes real matrices, not {param.dtype} {param.shape}; give AdamW the others")

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"momentum_buffer": 0}

    def _switches(self, group: Group) -> Any:
        return group["nesterov"], group["ns_steps"], group["adjust_lr_fn"]

    def _coefficients(self, group: Group, count: float) -> Sequence[float]:
        lr, momentum = float(group["lr"]), float(group["momentum"])
        return lr, 1 - lr * group["weight_decay"], 1 - momentum, group["eps"], *group["ns_coefficients"]

    def _update(self, group: Group, numbers: Any, params: Any, grads: Any, *buffers: Any) -> None:
        lr, shrink, gain, *rest = numbers
        for param, grad, mean in zip(params, grads, *buffers):
            mean += (grad - mean) * gain
            if param.numel():
                ahead = mean + (grad - mean) * gain if group["nesterov"] else mean
                move = _newton_schulz(ahead, group["ns_steps"], *rest).to(param.dtype)
                param.copy_(param * shrink - move * lr * _MUON_SCALES[group["adjust_lr_fn"]](*param.shape))


def _rounded(x: Tensor) -> Tensor:
    """PyTorch iterates in bfloat16. These are its values, with products in float32, which every device has."""
    return x.bfloat16().float()


def _newton_schulz(x: Tensor, steps: int, eps: float, a: float, b: float, c: float) -> Tensor:
    """Takes each singular value s, once they are all below 1, to `a s + b s^3 + c s^5` so many times."""
    tall = x.shape[0] > x.shape[1]
    x = _rounded(x.T if tall else x)
    x = _rounded(x / _rounded(x.norm().clamp(min=eps)))
    with autocast_mode():
        for _ in range(steps):
            gram = _rounded(x @ x.T)
            x = _rounded(x * a + _rounded(gram * b + (gram @ gram) * c) @ x)
    return x.T if tall else x
