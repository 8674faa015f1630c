"""Batch norm over the batches of all the processes of a job."""

from __future__ import annotations

from typing import Any

from ..._base.errors import ShapeError
from ..._core import assume, grad_mode
from ..._tensor import Tensor
from ...autograd import Function
from ...distributed import all_reduce, get_world_size, is_initialized
from ...ops import cat
from ...ops._conversion import widened
from .._module import Module
from ..functional._norm import check_statistics
from . import Device, DType
from .norm import _BatchNorm


class _SumOverRanks(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        all_reduce(total := x.clone())
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return _SumOverRanks.apply(grad)


class SyncBatchNorm(_BatchNorm):
    """Batch norm of (N, C, ...). In training, every process must call it, and their batches count as one."""

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float | None = 0.1, affine: bool = True,
        track_running_stats: bool = True, process_group: Any = None, device: Device = None, dtype: DType = None, *,
        bias: bool = True,
    ) -> None:  # fmt: skip
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim < 2:
            raise ShapeError(f"SyncBatchNorm: expected (N, C, ...), got shape {input.shape}")

    def _normalize(self, input: Tensor, running: tuple[Any, Any], by_batch: bool, momentum: Any) -> Tensor:
        assume("is_initialized()", is_initialized)
        if not (self.training and is_initialized() and get_world_size(self.process_group) > 1):
            return super()._normalize(input, running, by_batch, momentum)
        x = widened(check_statistics("SyncBatchNorm", input, *running, self.weight, self.bias))
        axes, shape = (0, *range(2, x.ndim)), (-1, *[1] * (x.ndim - 2))
        totals = _SumOverRanks.apply(cat([x.sum(axes), x.new_full((1,), x.numel() // x.shape[1])]))
        samples = totals[-1].detach()
        mean = totals[:-1] / samples
        centred = x - mean.reshape(shape)
        squares = _SumOverRanks.apply(centred.square().sum(axes))
        with grad_mode(False):
            for old, new in zip(running, (mean, squares / (samples - 1))):
                if old is not None:
                    old.copy_(old * (1 - momentum) + new * momentum)
        scale = (squares / samples + self.eps).rsqrt()
        out = centred * (scale if self.weight is None else scale * self.weight).reshape(shape)
        return (out if self.bias is None else out + self.bias.reshape(shape)).to(input.dtype)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        """The module with each batch norm replaced by one of these, which shares its parameters and statistics."""
        converted = module
        if isinstance(module, _BatchNorm):
            settings = module.num_features, module.eps, module.momentum, module.affine, module.track_running_stats
            converted = SyncBatchNorm(*settings, process_group).train(module.training)
            for name in "weight", "bias", "running_mean", "running_var", "num_batches_tracked":
                setattr(converted, name, getattr(module, name))
        for name, child in module.named_children():
            converted.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return converted
