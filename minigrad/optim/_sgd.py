"""Stochastic gradient descent, plain and averaged."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..backends import _kernels as kernels
from ..backends._kernels import SgdStep
from ..ops._updates import run_kernel, sgd
from ._first_order import FirstOrder, average_in, descent_gradient
from .optimizer import Group, Params


class SGD(FirstOrder):
    """Gradient descent, with optional momentum: Polyak's, or Nesterov's."""

    _numbers = ("lr", "momentum", "weight_decay", "nesterov")
    _counts_steps, _takes_sparse = False, True

    def __init__(
        self, params: Params, lr: float = 1e-3, momentum: float = 0, dampening: float = 0, weight_decay: float = 0,
        nesterov: bool = False, *, maximize: bool = False, **hints: bool | None,
    ) -> None:  # fmt: skip
        super().__init__(
            params, hints, lr=lr, momentum=momentum, dampening=dampening, weight_decay=weight_decay,
            nesterov=nesterov, maximize=maximize,
        )  # fmt: skip
        if nesterov and (not momentum or dampening):
            raise ValueError("SGD: Nesterov momentum needs momentum above 0 and dampening of 0")

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"momentum_buffer": 0} if group["momentum"] else {}

    def _coefficients(self, group: Group, count: float) -> SgdStep:
        dampening = 0 if count == 1 else group["dampening"]  # the velocity starts as the whole first gradient
        return SgdStep(
            float(group["lr"]), group["momentum"], 1 - dampening, group["weight_decay"], float(group["nesterov"]),
            -1 if group["maximize"] else 1,
        )  # fmt: skip

    def _run_kernel(self, group: Group, numbers: Any, params: Any, grads: Any, *buffers: Any) -> bool:
        return run_kernel(kernels.sgd, (params, buffers[0] if buffers else (), grads), SgdStep(*numbers))

    def _update(self, group: Group, numbers: Any, params: Any, grads: Any, *buffers: Any) -> None:
        sgd(params, buffers[0] if buffers else (), grads, SgdStep(*numbers))


class ASGD(FirstOrder):
    """Gradient descent with a falling rate. The state "ax" is the average of the parameters after step `t0`."""

    _numbers = ("lr", "lambd", "weight_decay")

    def __init__(
        self, params: Params, lr: float = 1e-2, lambd: float = 1e-4, alpha: float = 0.75, t0: float = 1e6,
        weight_decay: float = 0, *, maximize: bool = False, **hints: bool | None,
    ) -> None:  # fmt: skip
        super().__init__(
            params, hints, lr=lr, lambd=lambd, alpha=alpha, t0=t0, weight_decay=weight_decay, maximize=maximize
        )

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"ax": 0}

    def _tallies(self, group: Group) -> dict[str, float]:
        return {"eta": group["lr"], "mu": 1}

    def _coefficients(self, group: Group, count: float, *tallies: Any) -> Sequence[float]:
        lr, lambd, (eta, mu) = float(group["lr"]), group["lambd"], map(float, tallies)
        tallies[0][()] = lr / (1 + lambd * lr * count) ** group["alpha"]
        tallies[1][()] = 1 / max(1, count - group["t0"])
        return eta, 1 - lambd * eta, group["weight_decay"], 1 - mu, mu

    def _update(self, group: Group, numbers: Any, params: Any, grads: Any, *buffers: Any) -> None:
        eta, shrink, decay, *shares = numbers
        for param, grad, average in zip(params, grads, *buffers):
            param.copy_(param * shrink - descent_gradient(group, param, grad, decay) * eta)
            average_in(average, param, *shares)
