"""Linear maps, lookup tables, and the layers that only reshape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

from .._errors import DTypeError, ShapeError
from .._graph import apply, grad_mode
from .._graph.tracers import untraced
from .._tensor import Tensor
from ..ops._creation import count
from ..ops._indexing import Put, Take
from ..ops._linear import linear
from ..ops._scatter import require
from . import init
from ._layer import Device, DType, new_parameter, settings
from ._module import Module
from .parameter import Parameter

_ROWS = Take(0, 1)


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return input


class Flatten(Module):
    """Merges a range of axes: by default all but the batch."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)

    def extra_repr(self) -> str:
        return settings(self, "start_dim", "end_dim")


class Unflatten(Module):
    """Splits one axis into several."""

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.dim, self.unflattened_size = dim, unflattened_size

    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.dim, self.unflattened_size)

    def extra_repr(self) -> str:
        return settings(self, "dim", "unflattened_size")


class Affine(Module):
    """A layer with a weight and perhaps a bias, both drawn uniformly from within `fan_in ** -0.5`."""

    def __init__(self, shape: Sequence[int], biases: int | None, device: Device, dtype: DType) -> None:
        super().__init__()
        self.weight: Parameter = new_parameter(shape, device, dtype)
        self.register_parameter("bias", new_parameter(None if biases is None else [biases], device, dtype))

    def reset_parameters(self) -> None:
        """Draw the parameters afresh."""
        fan_in = math.prod(self.weight.shape[1:])
        bound = fan_in**-0.5 if fan_in else 0
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)


class Linear(Affine):
    """`input @ weight.T + bias`, along the last axis."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Device = None, dtype: DType = None
    ) -> None:
        super().__init__((out_features, in_features), out_features if bias else None, device, dtype)
        self.in_features, self.out_features = in_features, out_features
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{settings(self, 'in_features', 'out_features')}, bias={self.bias is not None}"


def _check_ids(name: str, ids: Tensor) -> None:
    if ids._array.dtype.kind not in "iu":
        raise DTypeError(f"{name}: the ids must be integers, got {ids.dtype}; convert them with .long()")


def _padding_row(padding_idx: int | None, rows: int) -> int | None:
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise ValueError(f"embedding: padding_idx {padding_idx} is out of range for {rows} embeddings")
    return None if padding_idx is None else padding_idx % rows


def embedding(
    input: Tensor, weight: Tensor, padding_idx: int | None = None, max_norm: float | None = None,
    norm_type: float = 2.0, scale_grad_by_freq: bool = False, sparse: bool = False,
) -> Tensor:  # fmt: skip
    """The rows of `weight` that `input` names. Row `padding_idx` gets no gradient; `max_norm` shrinks rows in place."""
    _check_ids("embedding", input)
    if weight.ndim != 2:
        raise ShapeError(f"embedding: the weight must be (embeddings, features), got shape {weight.shape}")
    if sparse:
        raise NotImplementedError("embedding: minigrad has no sparse gradients; use sparse=False")
    rows, ids = len(weight), input.long()
    padding_idx = _padding_row(padding_idx, rows)
    places = ids.where(ids >= 0, rows)  # a negative id must fail, not count from the end
    try:
        if max_norm is not None:
            with grad_mode(False):
                picked = apply(_ROWS, weight, places)
                norms = picked.norm(norm_type, -1, keepdim=True)
                picked = picked.where(norms <= max_norm, picked * (max_norm / (norms + 1e-7)))
                apply(Put(0, 1, accumulate=False), weight, picked, places)
        out = apply(_ROWS, weight, places)
    except IndexError:
        ids = untraced(ids)
        if not len(wrong := ids[(ids < 0) | (ids >= rows)]):
            raise  # a GPU's late report of an earlier op
        raise IndexError(
            f"embedding: id {int(wrong[0])} is out of range for {rows} embeddings; use 0 to {rows - 1}"
        ) from None
    if scale_grad_by_freq and out.requires_grad:
        uses = apply(Put(0, 1, accumulate=True), ids.new_zeros(rows), ids.new_ones(ids.shape), places)
        out = out.detach() + (out - out.detach()) / apply(_ROWS, uses, places).unsqueeze(-1)
    if padding_idx is not None and out.requires_grad:
        out = out.where((ids != padding_idx).unsqueeze(-1), out.detach())
    return out


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """int64 vectors with a 1 at each id, along a new last axis. By default the largest id sets their length."""
    _check_ids("one_hot", tensor)
    if num_classes == -1:
        if not tensor.numel():
            raise ShapeError("one_hot: an empty tensor does not tell the number of classes; pass num_classes")
        num_classes = int(tensor.max()) + 1
    require((tensor >= 0) & (tensor < num_classes), RuntimeError(f"one_hot: ids must be from 0 to {num_classes - 1}"))
    return (tensor.unsqueeze(-1) == count(num_classes, tensor._backend)).long()


class Embedding(Module):
    """A table of vectors, looked up by id. See `functional.embedding`."""

    def __init__(
        self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None, max_norm: float | None = None,
        norm_type: float = 2.0, scale_grad_by_freq: bool = False, sparse: bool = False, _weight: Tensor | None = None,
        _freeze: bool = False, device: Device = None, dtype: DType = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.num_embeddings, self.embedding_dim = shape = num_embeddings, embedding_dim
        self.padding_idx, self.max_norm, self.norm_type = _padding_row(padding_idx, num_embeddings), max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        if _weight is not None and _weight.shape != shape:
            raise ShapeError(f"Embedding: the weight must have shape {shape}, got {_weight.shape}")
        self.weight = Parameter(new_parameter(shape, device, dtype) if _weight is None else _weight, not _freeze)
        if _weight is None:
            self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, padding_idx: int | None = None, max_norm: float | None = None,
        norm_type: float = 2.0, scale_grad_by_freq: bool = False, sparse: bool = False,
    ) -> Self:  # fmt: skip
        """A layer over an existing table, which by default is not trained."""
        if embeddings.ndim != 2:
            raise ShapeError(f"Embedding: the table must be (embeddings, features), got shape {embeddings.shape}")
        rows, features = embeddings.shape
        return cls(rows, features, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse, embeddings, freeze)

    def reset_parameters(self) -> None:
        """Draw the table afresh from the standard normal, with zeros in the padding row."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx].zero_()

    def forward(self, input: Tensor) -> Tensor:
        return embedding(
            input, self.weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        )

    def extra_repr(self) -> str:
        unusual = settings(self, padding_idx=None, max_norm=None, norm_type=2, scale_grad_by_freq=False, sparse=False)
        return f"{self.num_embeddings}, {self.embedding_dim}, {unusual}".removesuffix(", ")
