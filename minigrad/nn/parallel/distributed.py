"""One copy of a model on each rank, kept equal by averaging their gradients."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

from ..._base.devices import DeviceLike, device
from ..._base.interrupts import always_runs
from ..._base.pytree import map_leaves
from ..._core import is_tensor
from ...distributed._collectives import exchange
from ...distributed._job import ranks
from .._arguments import ArgumentError
from .._module import Module
from ._averaging import copy_from_first_rank, follow

__all__ = ["DistributedDataParallel"]


class DistributedDataParallel(Module):
    """Gives `module` rank 0's weights, and has every `backward` that reaches it average its `.grad` over the ranks.

    With `broadcast_buffers`, that backward also copies rank 0's buffers. Inputs are moved to the one device in
    `device_ids`. Unused parameters are always handled, so `find_unused_parameters` is a hint, as are
    `gradient_as_bucket_view` and `static_graph`.
    """

    def __init__(
        self, module: Module, device_ids: Sequence[DeviceLike] | None = None, output_device: DeviceLike | None = None,
        dim: int = 0, broadcast_buffers: bool = True, init_sync: bool = True, process_group: None = None,
        bucket_cap_mb: float | None = None, find_unused_parameters: bool = False, *,
        gradient_as_bucket_view: bool = False, static_graph: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        name = "DistributedDataParallel"
        job = ranks(name, process_group)
        if not isinstance(module, Module):
            raise TypeError(f"{name}: expected a Module, got {type(module).__name__}")
        if getattr(module, "_ddp_params_and_buffers_to_ignore", None):
            raise ArgumentError(
                f"{name}: _ddp_params_and_buffers_to_ignore is not supported; keep those in another module"
            )
        if bucket_cap_mb is not None and not bucket_cap_mb > 0:
            raise ArgumentError(f"{name}: bucket_cap_mb must be positive, got {bucket_cap_mb}")
        self.module, self.device_ids, self.output_device, self.dim = module, device_ids, output_device, dim
        self.broadcast_buffers, self.find_unused_parameters = broadcast_buffers, find_unused_parameters
        self.bucket_bytes_cap = int((bucket_cap_mb or 25) * 2**20)
        self.require_backward_grad_sync = True
        self._input_device = _input_device(module, device_ids, output_device)
        if job.size > 1:
            _check_alike(exchange(name, self._outline()))
            if init_sync:
                copy_from_first_rank([*module.parameters(), *module.buffers()], self.bucket_bytes_cap)
            follow(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        follow(self)

    def _outline(self) -> list[str]:
        """What must be the same on every rank."""
        lines = [
            f"{'trained' if x.requires_grad else 'fixed'} {name}: {x.dtype._name} {tuple(x.shape)}"
            for name, x in itertools.chain(self.module.named_parameters(), self.module.named_buffers())
        ]
        lines += [f"layer {name}: {type(layer).__name__}" for name, layer in self.module.named_modules()]
        return [*lines, f"broadcast_buffers={self.broadcast_buffers}", f"buckets of {self.bucket_bytes_cap} bytes"]

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        ranks("DistributedDataParallel")  # without the group, each rank would quietly train alone
        if (where := self._input_device) is not None:
            inputs, kwargs = map_leaves(lambda x: x.to(where) if is_tensor(x) else x, (inputs, kwargs))
        return self.module(*inputs, **kwargs)

    def no_sync(self) -> _NoSync:
        """Inside, `backward` only adds to this rank's `.grad`. The next one outside averages the sums."""
        return _NoSync(self)


class _NoSync(contextlib.ContextDecorator):
    def __init__(self, wrapper: DistributedDataParallel) -> None:
        self.attributes = vars(wrapper)
        self.before: list[bool] = []

    def __enter__(self) -> None:
        self.before += [self.attributes["require_backward_grad_sync"]]
        self.attributes["require_backward_grad_sync"] = False

    @always_runs
    def __exit__(self, *exception: object) -> None:
        self.attributes["require_backward_grad_sync"] = self.before[-1]
        del self.before[-1]


def _input_device(module: Module, ids: Sequence[DeviceLike] | None, output: DeviceLike | None) -> device | None:
    named = [device(where) for where in [*(ids or ()), output] if where is not None]
    if not named:
        return None
    homes = list(dict.fromkeys(x.device for x in module.parameters())) or named[:1]
    if len(homes) > 1 or any(where not in (homes[0], device(homes[0].type)) for where in named):
        raise ArgumentError(
            f"DistributedDataParallel: device_ids and output_device name {', '.join(map(str, named))}, but the module "
            f"is on {', '.join(map(str, homes))}; name the one device that it is on, or leave them out"
        )
    return homes[0] if ids else None


def _check_alike(outlines: Sequence[list[str]]) -> None:
    for rank, outline in enumerate(outlines):
        for first, other in zip(outlines[0], outline):  # all end alike, so a longer one differs before that
            if first != other:
                raise ArgumentError(
                    f"DistributedDataParallel: the models differ. Where rank 0 has '{first}', rank {rank} has "
                    f"'{other}'; build and wrap the same model on every rank"
                )
