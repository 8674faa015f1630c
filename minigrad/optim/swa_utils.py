"""Averages of a model's weights over training: equal ones (SWA), and exponential ones (EMA)."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._base.devices import DeviceLike
from .._base.errors import ShapeError
from .._core import assume
from .._tensor import Tensor
from ..autograd import no_grad
from ..nn._layers.norm import _BatchNorm
from ..nn._module import Module
from ..ops import tensor
from .lr_scheduler import LRScheduler, _cosine, _line
from .optimizer import Optimizer

__all__ = [
    "SWALR", "AveragedModel", "get_ema_avg_fn", "get_ema_multi_avg_fn", "get_swa_avg_fn", "get_swa_multi_avg_fn",
    "update_bn",
]  # fmt: skip


def _equal(average: Tensor, latest: Tensor, count: Any) -> Tensor:
    return average + (latest - average) / (count + 1)


def _exponential(decay: float, average: Tensor, latest: Tensor, count: Any) -> Tensor:
    if not average.dtype._differentiable:
        return average * decay + latest * (1 - decay)
    return average + (latest - average) * (1 - decay)


@no_grad()
def _each(avg_fn: Callable[..., Tensor], averages: Sequence[Tensor], latest: Sequence[Tensor], count: Any) -> None:
    for average, x in zip(averages, latest, strict=True):
        average.copy_(avg_fn(average, x, count))


def get_swa_avg_fn() -> Callable[..., Tensor]:
    """An `avg_fn` that weighs every update equally."""
    return _equal


def get_ema_avg_fn(decay: float = 0.999) -> Callable[..., Tensor]:
    """An `avg_fn` that keeps the share `decay` of the average."""
    if not 0 <= decay <= 1:
        raise ValueError(f"an exponential average's decay must be in [0, 1], got {decay}")
    return functools.partial(_exponential, decay)


def get_swa_multi_avg_fn() -> Callable[..., None]:
    """`get_swa_avg_fn` as a `multi_avg_fn`."""
    return functools.partial(_each, _equal)


def get_ema_multi_avg_fn(decay: float = 0.999) -> Callable[..., None]:
    """`get_ema_avg_fn` as a `multi_avg_fn`."""
    return functools.partial(_each, get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of a model, `module`, that holds the average of its parameters, and with `use_buffers` of its buffers.

    `avg_fn(average, latest, count)` gives one new average. `multi_avg_fn` takes lists, and works in place.
    """

    def __init__(
        self, model: Module, device: DeviceLike | None = None, avg_fn: Callable[..., Tensor] | None = None,
        multi_avg_fn: Callable[..., None] | None = None, use_buffers: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        if avg_fn and multi_avg_fn:
            raise ValueError("AveragedModel: give either avg_fn or multi_avg_fn, but not both")
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def _is_empty(self) -> bool:
        return not self.n_averaged._backend.to_host(self.n_averaged._array)  # `item` would be a graph break

    @no_grad()
    def update_parameters(self, model: Module) -> None:
        """Take the model's present values into the average. The first call copies them."""
        ours, theirs = ([*module.parameters(), *module.buffers()] for module in (self.module, model))
        if [x.shape for x in ours] != [x.shape for x in theirs]:
            raise ShapeError("update_parameters: the model's parameters and buffers differ from those of the average")
        assume("whether an average has begun", self._is_empty)
        averaged = 0 if self._is_empty() else len(ours) if self.use_buffers else len([*self.module.parameters()])
        batches: dict[Any, list[tuple[Tensor, Tensor]]] = {}
        for average, x in zip(ours[:averaged], theirs):
            batches.setdefault((average.device, average.dtype), []).append((average, x.to(average.device)))
        update = self.multi_avg_fn or functools.partial(_each, self.avg_fn or _equal)
        for (device, _), pairs in batches.items():
            update(*map(list, zip(*pairs)), self.n_averaged.to(device))
        for average, x in zip(ours[averaged:], theirs[averaged:]):
            average.copy_(x)
        self.n_averaged.add_(1)


@no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: DeviceLike | None = None) -> None:
    """Work out every batch norm's running statistics anew, from a pass over inputs or (input, ...) batches."""
    momenta = {layer: layer.momentum for layer in model.modules() if isinstance(layer, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    try:
        for layer in momenta:
            layer.reset_running_stats()
            layer.momentum = None  # so that each batch counts equally
        model.train()
        for batch in loader:
            x = batch[0] if isinstance(batch, list | tuple) else batch
            model(x if device is None else x.to(device))
    finally:
        for layer, momentum in momenta.items():
            layer.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Brings the rate to `swa_lr` over `anneal_epochs` epochs, and keeps it there."""

    def __init__(
        self, optimizer: Optimizer, swa_lr: float | Sequence[float], anneal_epochs: int = 10,
        anneal_strategy: str = "cos", last_epoch: int = -1,
    ) -> None:  # fmt: skip
        self._attach(optimizer)
        self._require(anneal_strategy in ("cos", "linear"), f"anneal in 'cos' or 'linear', not {anneal_strategy!r}")
        self._require(anneal_epochs >= 0, f"anneal_epochs cannot be negative, got {anneal_epochs}")
        for group, rate in zip(optimizer.param_groups, self._for_each_group("swa_lr", swa_lr)):
            group["swa_lr"] = rate
        self.anneal_epochs, self._anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        anneal, epochs = _cosine if self._anneal_strategy == "cos" else _line, self.anneal_epochs
        step = self._step_count - 1
        left = anneal(1, 0, step / epochs) / anneal(1, 0, max(step - 1, 0) / epochs) if step < epochs else 0
        groups = self.optimizer.param_groups
        return [group["swa_lr"] + (rate - group["swa_lr"]) * left for group, rate in zip(groups, self._rates())]
