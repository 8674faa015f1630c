"""RMSprop, Adagrad, Adadelta and Rprop, which scale each element's step by its past gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ._first_order import FirstOrder, average_in, descent_gradient
from .optimizer import Group, Params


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

    def _coefficients(self, group: Group, count: float) -> Sequence[float]:
        alpha = group["alpha"]
        return group["lr"], group["weight_decay"], group["eps"], group["momentum"], alpha, 1 - alpha

    def _update(self, group: Group, numbers: Any, params: Any, grads: Any, *buffers: Any) -> None:
        lr, decay, eps, momentum, *shares = numbers
        for param, grad, square, *others in zip(params, grads, *buffers):
            grad = descent_gradient(group, param, grad, decay)
            spread = average_in(square, grad.square(), *shares)
            if group["centered"]:  # rounding can take the variance of a steady gradient below zero
                spread = (spread - average_in(others[-1], grad, *shares).square()).clamp(min=0)
            move = grad / (spread.sqrt() + eps)
            if group["momentum"]:
                move = others[0].copy_(others[0] * momentum + move)
            param -= move * lr


class Adagrad(FirstOrder):
    """Divides the gradient by the root of the sum of all its squares so far."""

    _numbers = ("lr", "lr_decay", "weight_decay", "initial_accumulator_value", "eps")
    _takes_sparse = True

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

    def _coefficients(self, group: Group, count: float) -> Sequence[float]:
        return float(group["lr"]) / (1 + (count - 1) * group["lr_decay"]), group["weight_decay"], group["eps"]

    def _update(self, group: Group, numbers: Any, params: Any, grads: Any, *buffers: Any) -> None:
        lr, decay, eps = numbers
        for param, grad, total in zip(params, grads, *buffers):
            grad = descent_gradient(group, param, grad, decay)
            total += grad.square()
            param -= grad / (total.sqrt() + eps) * lr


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

    def _coefficients(self, group: Group, count: float) -> Sequence[float]:
        return group["lr"], group["weight_decay"], group["eps"], group["rho"], 1 - group["rho"]

    def _update(self, group: Group, numbers: Any, params: Any, grads: Any, *buffers: Any) -> None:
        lr, decay, eps, *shares = numbers
        for param, grad, grad_square, move_square in zip(params, grads, *buffers):
            grad = descent_gradient(group, param, grad, decay)
            average_in(grad_square, grad.square(), *shares)
            move = ((move_square + eps) / (grad_square + eps)).sqrt() * grad
            average_in(move_square, move.square(), *shares)
            param -= move * lr


class Rprop(FirstOrder):
    """Steps by the gradient's sign. Each element's step grows while that holds, and shrinks when it flips."""

    _numbers = ("lr",)

    def __init__(
        self, params: Params, lr: float = 1e-2, etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50), *, maximize: bool = False, **hints: bool | None,
    ) -> None:  # fmt: skip
        super().__init__(params, hints, lr=lr, etas=etas, step_sizes=step_sizes, maximize=maximize)

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        if len(etas := group.get("etas", ())) != 2 or not 0 < etas[0] < 1 < etas[1]:
            raise ValueError(f"Rprop: etas must be a number in (0, 1) and one above 1, got {etas}")

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"prev": 0, "step_size": group["lr"]}

    def _coefficients(self, group: Group, count: float) -> Sequence[float]:
        return *group["etas"], *group["step_sizes"]

    def _update(self, group: Group, numbers: Any, params: Any, grads: Any, *buffers: Any) -> None:
        shrink, grow, least, most = numbers
        for param, grad, before, size in zip(params, grads, *buffers):
            grad = descent_gradient(group, param, grad, 0)
            agreement = grad * before
            flipped = agreement < 0
            size.copy_((size * shrink).where(flipped, (size * grow).where(agreement > 0, size)).clamp(least, most))
            param -= before.copy_(grad.masked_fill(flipped, 0)).sign() * size
