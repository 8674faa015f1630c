"""Models whose weights are stored in int8, and whose activations are quantized as they arrive."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, Self

from .. import nn, ops
from .._base import dtypes
from .._base.devices import DeviceLike
from .._base.errors import DTypeError, GradientError, ShapeError
from .._tensor import Tensor
from ..autograd import Function
from ..ops._conversion import check_floating
from ._affine import choose_qparams, positive, quantize

_LONGEST_SUM = 2**17  # this many products of 127 and 128 still fit int32


class DynamicLinear(nn.Module):
    """`nn.Linear` for inference, with int8 weights and a scale for each output.

    Each row of the input gets a scale of its own, so a sample's result does not depend on the rest of its batch.
    """

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: DeviceLike | None = None
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        # Not called `weight`, so that neither a float state dict nor code that reads one can mistake it.
        self.register_buffer("qweight", ops.zeros(out_features, in_features, dtype=dtypes.int8, device=device))
        self.register_buffer("scale", ops.ones(out_features, dtype=dtypes.float32, device=device))
        self.register_buffer("bias", ops.zeros_like(self.scale) if bias else None)

    @classmethod
    def from_float(cls, layer: nn.Linear) -> Self:
        """A quantized copy of a layer, on its device."""
        weight = layer.weight.detach().float()
        new = cls(weight.shape[1], len(weight), layer.bias is not None, weight.device)
        if weight.numel():
            new.scale.copy_(choose_qparams(weight, axis=0, symmetric=True)[0])
            new.qweight.copy_(quantize(weight, new.scale, axis=0))
        if layer.bias is not None:
            new.bias.copy_(layer.bias.detach())
        return new.train(layer.training)

    def forward(self, input: Tensor) -> Tensor:
        check_floating("DynamicLinear", input)
        if input.shape[-1:] != (self.in_features,):
            raise ShapeError(f"DynamicLinear: shape {input.shape} must end in the in_features, {self.in_features}")
        rows = input.reshape(math.prod(input.shape[:-1]), self.in_features)
        out = _Int8Linear.apply(rows.float(), self.qweight, self.scale, self.bias)
        return out.reshape(*input.shape[:-1], self.out_features).to(input.dtype)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for name, buffer in self._buffers.present():  # only move them: in float16 a small scale would be lost
            self._buffers[name] = buffer.to(fn(buffer.new_empty(0)).device)
        return self

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


class _Int8Linear(Function):
    """A Function, so that backward fails instead of silently stopping here."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
        # A row with inf or NaN gets such a scale, which carries it to the result.
        step = positive(x.abs().amax(1, keepdim=True) / 127) if x.shape[1] else 1.0
        levels = (x / step).round().to(dtypes.int8)
        first, *rest = [
            ops.matmul(a, b, transpose_b=True).float()
            for a, b in zip(levels.split(_LONGEST_SUM, 1), weight.split(_LONGEST_SUM, 1))
        ]
        out = sum(rest, first) * scale * step
        return out if bias is None else out + bias

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        raise GradientError("DynamicLinear is for inference; train the float model, through quant.fake_quantize")


def quantize_dynamic(
    model: nn.Module, qconfig_spec: Collection[type | str] | None = None, dtype: dtypes.dtype = dtypes.int8, *,
    inplace: bool = False,
) -> nn.Module:  # fmt: skip
    """A copy of a model in evaluation mode, with a `DynamicLinear` for each `nn.Linear`.

    `qconfig_spec` is `{nn.Linear}`, or the dotted names of the submodules to convert. Subclasses of Linear stay as
    they are, and so do the projections of MultiheadAttention.
    """
    if dtype is not dtypes.int8:
        raise DTypeError(f"quantize_dynamic: only int8 is supported, not {dtype}; for float16 use model.half()")
    if isinstance(qconfig_spec, str | type | Mapping):
        raise TypeError("quantize_dynamic: qconfig_spec must be a set, such as {nn.Linear} or {'encoder', 'head'}")
    if inplace and type(model) is nn.Linear:
        raise ValueError("quantize_dynamic: a lone Linear cannot be replaced in place; use the layer that is returned")
    model = model if inplace else copy.deepcopy(model)
    chosen = {layer for choice in ([""] if qconfig_spec is None else qconfig_spec) for layer in _linears(model, choice)}
    chosen -= {x.out_proj for x in model.modules() if isinstance(x, nn.MultiheadAttention)}  # it reads the weight
    # All are converted before any is replaced, so that a failure changes nothing.
    swaps: dict[nn.Module, nn.Module] = {layer: DynamicLinear.from_float(layer) for layer in chosen}
    for old, new in swaps.items():
        new._forward_pre_hooks, new._forward_hooks = old._forward_pre_hooks, old._forward_hooks
    for parent in list(model.modules()):
        parent._modules.update({name: swaps[child] for name, child in parent._modules.present() if child in swaps})
    return swaps.get(model, model).eval()


def _linears(model: nn.Module, choice: type | str) -> list[nn.Linear]:
    if choice is not nn.Linear and not isinstance(choice, str):
        raise ValueError(f"quantize_dynamic: only nn.Linear can be quantized, not {choice}")
    root = model.get_submodule(choice) if isinstance(choice, str) else model
    return [layer for layer in root.modules() if type(layer) is nn.Linear]
