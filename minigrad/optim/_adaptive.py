"""RMSprop, Adagrad and Adadelta, which scale each element's step by its past gradients."""

from __future__ import annotations

from typing import Any

from .._tensor import Tensor
from ._first_order import FirstOrder, descent_gradient
from .optimizer import Group, Params


def _average_in(average: Tensor, value: Tensor, memory: float) -> Tensor:
    return average.copy_(average * memory + value * (1 - memory))


class RMSprop(FirstOrder):
    """Divides the gradient by the root of its running mean square, or with `centered` of its running variance."""

    _numbers = ("lr", "alpha", "eps", "weight_decay", "momentum")

    def __init__(
        self, params: Params, lr: float = 1e-2, alpha: float = 0.99, eps: float = 1e-8, weight_decay: float = 0,
        momentum: float = 0, centered: bool = False, *, maximize: bool = False, **hints: bool | None,
    ) -> None:  # fmt: skip
        super().__init__(
            params, hints, lr=lr, alpha=alpha, eps=eps, weight_decay=weight_decay, momentum=momentum,
            centered=centered, maximize=maximize,
        )  # fmt: skip

    def _buffers(self, group: Group) -> dict[str, float]:
        wanted = {"square_avg": True, "momentum_buffer": group["momentum"], "grad_avg": group["centered"]}
        return {key: 0 for key in wanted if wanted[key]}

    def _update(self, group: Group, count: float, params: Any, grads: Any, *buffers: Any) -> None:
        for param, grad, square, *others in zip(params, grads, *buffers):
            grad = descent_gradient(group, param, grad)
            spread = _average_in(square, grad.square(), group["alpha"])
            if group["centered"]:  # rounding can take the variance of a steady gradient below zero
                spread = (spread - _average_in(others[-1], grad, group["alpha"]).square()).clamp(min=0)
            move = grad / (spread.sqrt() + group["eps"])
            if group["momentum"]:
                move = others[0].copy_(others[0] * group["momentum"] + move)
            param -= move * float(group["lr"])


class Adagrad(FirstOrder):
    """Divides the gradient by the root of the sum of all its squares so far."""

    _numbers = ("lr", "lr_decay", "weight_decay", "initial_accumulator_value", "eps")

    def __init__(
        self, params: Params, lr: float = 1e-2, lr_decay: float = 0, weight_decay: float = 0,
        initial_accumulator_value: float = 0, eps: float = 1e-10, *, maximize: bool = False, **hints: bool | None,
    ) -> None:  # fmt: skip
        super().__init__(
            params, hints, lr=lr, lr_decay=lr_decay, weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value, eps=eps, maximize=maximize,
        )  # fmt: skip

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"sum": group["initial_accumulator_value"]}

    def _update(self, group: Group, count: float, params: Any, grads: Any, *buffers: Any) -> None:
        lr = float(group["lr"]) / (1 + (count - 1) * group["lr_decay"])
        for param, grad, total in zip(params, grads, *buffers):
            grad = descent_gradient(group, param, grad)
            total += grad.square()
            param -= grad / (total.sqrt() + group["eps"]) * lr


class Adadelta(FirstOrder):
    """Scales the gradient by the typical size of recent steps over that of recent gradients."""

    _numbers = ("lr", "rho", "eps", "weight_decay")

    def __init__(
        self, params: Params, lr: float = 1.0, rho: float = 0.9, eps: float = 1e-6, weight_decay: float = 0, *,
        maximize: bool = False, **hints: bool | None,
    ) -> None:  # fmt: skip
        super().__init__(params, hints, lr=lr, rho=rho, eps=eps, weight_decay=weight_decay, maximize=maximize)

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        if group["rho"] > 1:
            raise ValueError(f"Adadelta: rho must be in [0, 1], got {group['rho']}")

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"square_avg": 0, "acc_delta": 0}

    def _update(self, group: Group, count: float, params: Any, grads: Any, *buffers: Any) -> None:
        rho, eps = group["rho"], group["eps"]
        for param, grad, grad_square, move_square in zip(params, grads, *buffers):
            grad = descent_gradient(group, param, grad)
            _average_in(grad_square, grad.square(), rho)
            move = (move_square + eps).sqrt() / (grad_square + eps).sqrt() * grad
            _average_in(move_square, move.square(), rho)
            param -= move * float(group["lr"])
