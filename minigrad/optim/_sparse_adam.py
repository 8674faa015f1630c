"""Adam for sparse gradients."""

from __future__ import annotations

import math
from typing import Any

from ..backends._kernels import AdamStep
from ..ops._updates import adam
from ._first_order import FirstOrder
from .optimizer import Group, Params


class SparseAdam(FirstOrder):
    """Adam for `Embedding(sparse=True)`: only the rows that a step looked up move, and only their moments decay."""

    _numbers = ("lr", "eps")
    _takes_dense, _takes_sparse = False, True

    def __init__(
        self, params: Params, lr: float = 1e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(params, {}, lr=lr, betas=betas, eps=eps, maximize=maximize)

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"exp_avg": 0, "exp_avg_sq": 0}

    def _coefficients(self, group: Group, count: float) -> AdamStep:
        beta1, beta2 = map(float, group["betas"])
        size = float(group["lr"]) * math.sqrt(1 - beta2**count) / (1 - beta1**count)  # so eps is not corrected
        return AdamStep(size, 1 - beta1, beta2, 1 - beta2, 1, group["eps"], 0, 1, -1 if group["maximize"] else 1)

    def _update(self, group: Group, numbers: Any, params: Any, grads: Any, *buffers: Any) -> None:
        adam(params, buffers[0], buffers[1], grads, AdamStep(*numbers))
