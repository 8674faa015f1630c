"""Adam and AdamW."""

from __future__ import annotations

import math
from typing import Any

from ..backends import _kernels as kernels
from ..backends._kernels import AdamStep
from ..ops._updates import adam, run_kernel
from ._first_order import FirstOrder
from .optimizer import Group, Params


class Adam(FirstOrder):
    """Steps along the gradient's running mean, scaled by the root of its running mean square."""

    _numbers = ("lr", "eps", "weight_decay", "amsgrad")

    def __init__(
        self, params: Params, lr: float = 1e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0, amsgrad: bool = False, *, maximize: bool = False,
        decoupled_weight_decay: bool = False, **hints: bool | None,
    ) -> None:  # fmt: skip
        super().__init__(
            params, hints, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, amsgrad=amsgrad, maximize=maximize,
            decoupled_weight_decay=decoupled_weight_decay,
        )  # fmt: skip

    def _buffers(self, group: Group) -> dict[str, float]:
        if group["amsgrad"]:
            return {"exp_avg": 0, "exp_avg_sq": 0, "max_exp_avg_sq": 0}
        return {"exp_avg": 0, "exp_avg_sq": 0}

    def _coefficients(self, group: Group, count: float) -> AdamStep:
        lr, decay, (beta1, beta2) = float(group["lr"]), group["weight_decay"], map(float, group["betas"])
        l2, shrink = (0, 1 - lr * decay) if group["decoupled_weight_decay"] else (decay, 1)
        return AdamStep(
            lr / (1 - beta1**count), 1 - beta1, beta2, 1 - beta2, math.sqrt(1 - beta2**count), group["eps"], l2,
            shrink, -1 if group["maximize"] else 1,
        )  # fmt: skip

    def _run_kernel(self, group: Group, numbers: Any, params: Any, grads: Any, *buffers: Any) -> bool:
        return not group["amsgrad"] and run_kernel(kernels.adam, (params, *buffers, grads), AdamStep(*numbers))

    def _update(self, group: Group, numbers: Any, params: Any, grads: Any, *buffers: Any) -> None:
        step = AdamStep(*numbers)
        if not group["amsgrad"]:
            adam(params, buffers[0], buffers[1], grads, step)
            return
        adam(params, buffers[0], buffers[1], grads, step._replace(step_size=0, eps=1))  # all but the move itself
        for param, mean, square, peak in zip(params, *buffers):
            peak.copy_(peak.maximum(square))
            param -= mean / (peak.sqrt() / step.correction + step.eps) * step.step_size


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters directly, instead of joining the gradient."""

    def __init__(
        self, params: Params, lr: float = 1e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 1e-2, amsgrad: bool = False, *, maximize: bool = False, **hints: bool | None,
    ) -> None:  # fmt: skip
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize, decoupled_weight_decay=True, **hints
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:  # also when the options were saved by Adam
            group["decoupled_weight_decay"] = True
