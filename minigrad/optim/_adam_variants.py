"""RAdam, NAdam and Adamax."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._tensor import Tensor
from ._first_order import FirstOrder, average_in, descent_gradient
from .optimizer import Group, Params


class _Moments(FirstOrder):
    """Keeps the gradient's running mean and mean square. `_coefficients` begins with `_shared`."""

    _numbers: tuple[str, ...] = ("lr", "eps", "weight_decay")

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"exp_avg": 0, "exp_avg_sq": 0}

    def _shared(self, group: Group) -> list[float]:
        (beta1, beta2), decay = map(float, group["betas"]), group["weight_decay"]
        return [1 - float(group["lr"]) * decay, decay, 1 - beta1, beta2, 1 - beta2]

    def _track(self, group: Group, numbers: Any, param: Tensor, grad: Tensor, mean: Tensor, square: Tensor) -> Tensor:
        """Decay the weights, update both moments, and give the gradient."""
        shrink, decay, gain, *shares = numbers[:5]
        if group["weight_decay"] and group["decoupled_weight_decay"]:
            param *= shrink
        grad = descent_gradient(group, param, grad, 0 if group["decoupled_weight_decay"] else decay)
        mean += (grad - mean) * gain
        average_in(square, grad.square(), *shares)
        return grad


class RAdam(_Moments):
    """Adam that warms itself up: it follows the plain mean until the mean square is worth trusting."""

    def __init__(
        self, params: Params, lr: float = 1e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0, decoupled_weight_decay: bool = False, *, maximize: bool = False, **hints: bool | None,
    ) -> None:  # fmt: skip
        super().__init__(
            params, hints, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, maximize=maximize,
            decoupled_weight_decay=decoupled_weight_decay,
        )  # fmt: skip

    def _coefficients(self, group: Group, count: float) -> Sequence[float]:
        beta1, beta2 = map(float, group["betas"])
        size, correction, limit = float(group["lr"]) / (1 - beta1**count), 1 - beta2**count, 2 / (1 - beta2) - 1
        rho = limit - 2 * count * beta2**count / correction
        if rho <= 5:  # as numbers, so that one trace serves both phases
            return [*self._shared(group), size, 0, 1]
        trust = (rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho)
        return [*self._shared(group), 0, size * math.sqrt(trust * correction), group["eps"]]

    def _update(self, group: Group, numbers: Any, params: Any, grads: Any, *buffers: Any) -> None:
        plain, adaptive, eps = numbers[5:]
        for param, grad, mean, square in zip(params, grads, *buffers):
            self._track(group, numbers, param, grad, mean, square)
            param -= mean * (adaptive / (square.sqrt() + eps) + plain)


class NAdam(_Moments):
    """Adam with Nesterov's momentum, which rises from half of `betas[0]` at the rate `momentum_decay`."""

    _numbers = (*_Moments._numbers, "momentum_decay")

    def __init__(
        self, params: Params, lr: float = 2e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0, momentum_decay: float = 4e-3, decoupled_weight_decay: bool = False, *,
        maximize: bool = False, **hints: bool | None,
    ) -> None:  # fmt: skip
        super().__init__(
            params, hints, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, momentum_decay=momentum_decay,
            decoupled_weight_decay=decoupled_weight_decay, maximize=maximize,
        )  # fmt: skip

    def _tallies(self, group: Group) -> dict[str, float]:
        return {"mu_product": 1}

    def _coefficients(self, group: Group, count: float, *tallies: Any) -> Sequence[float]:
        lr, (beta1, beta2), (product,) = float(group["lr"]), map(float, group["betas"]), tallies
        mu, next_mu = (beta1 * (1 - 0.96 ** (step * group["momentum_decay"]) / 2) for step in (count, count + 1))
        product *= mu
        sizes = lr * (1 - mu) / (1 - product.item()), lr * next_mu / (1 - product.item() * next_mu)
        return [*self._shared(group), *sizes, 1 / math.sqrt(1 - beta2**count), group["eps"]]

    def _update(self, group: Group, numbers: Any, params: Any, grads: Any, *buffers: Any) -> None:
        of_grad, of_mean, correction, eps = numbers[5:]
        for param, grad, mean, square in zip(params, grads, *buffers):
            grad = self._track(group, numbers, param, grad, mean, square)
            param -= (grad * of_grad + mean * of_mean) / (square.sqrt() * correction + eps)


class Adamax(FirstOrder):
    """Adam that divides by a decaying maximum of the gradient's size."""

    _numbers = ("lr", "eps", "weight_decay")

    def __init__(
        self, params: Params, lr: float = 2e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0, *, maximize: bool = False, **hints: bool | None,
    ) -> None:  # fmt: skip
        super().__init__(params, hints, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, maximize=maximize)

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"exp_avg": 0, "exp_inf": 0}

    def _coefficients(self, group: Group, count: float) -> Sequence[float]:
        beta1, beta2 = map(float, group["betas"])
        return float(group["lr"]) / (1 - beta1**count), group["weight_decay"], 1 - beta1, beta2, group["eps"]

    def _update(self, group: Group, numbers: Any, params: Any, grads: Any, *buffers: Any) -> None:
        size, decay, gain, beta2, eps = numbers
        for param, grad, mean, peak in zip(params, grads, *buffers):
            grad = descent_gradient(group, param, grad, decay)
            mean += (grad - mean) * gain
            peak.copy_((peak * beta2).maximum(grad.abs() + eps))
            param -= mean / peak * size
