"""`DataParallel` as it behaves with at most one GPU, for the scripts that always import it or wrap their model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import cuda
from ..._base.devices import DeviceLike, device
from ..._core import is_tensor
from .._arguments import ArgumentError
from .._module import Module


class DataParallel(Module):
    """Runs `module` on one GPU if there is any, and moves tensor arguments there. It never splits a batch."""

    def __init__(
        self, module: Module, device_ids: Sequence[DeviceLike] | None = None, output_device: DeviceLike | None = None,
        dim: int = 0,
    ) -> None:  # fmt: skip
        super().__init__()
        named = [*(device_ids or [0]), output_device] if cuda.is_available() else []  # with no GPU, as in PyTorch
        cards = {device(card).index or 0 for card in named if card is not None}
        if len(cards) > 1:
            raise ArgumentError(f"DataParallel: only one GPU is supported, got cards {sorted(cards)}; name one")
        self.dim, self._device = dim, device(*cards) if cards else None
        self.module = module if self._device is None else module.to(self._device)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if self._device is not None:
            (inputs,), (kwargs,) = self.scatter(inputs, kwargs, [self._device.index or 0])
        return self.module(*inputs, **kwargs)

    def scatter(self, inputs: Any, kwargs: Any, device_ids: Sequence[int]) -> Any:
        """The arguments and the keyword arguments for each GPU. A subclass may override it, to move its own types."""

        def moved(x: Any) -> Any:
            return x.to(self._device) if is_tensor(x) else x

        return [tuple(map(moved, inputs))], [{name: moved(x) for name, x in kwargs.items()}]
