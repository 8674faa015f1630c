"""Batches of sequences of different lengths: padded to one length, or packed step by step."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._base.errors import ShapeError
from ..._core import graph_break
from ..._tensor import Tensor
from ...ops import as_tensor, cat, stack, tensor
from .._arguments import check_choice

__all__ = ["PackedSequence", "pack_padded_sequence", "pack_sequence", "pad_packed_sequence", "pad_sequence"]


class PackedSequence(NamedTuple):
    """Step 0 of every sequence, longest first, then step 1 of those that have one, and so on."""

    data: Tensor
    batch_sizes: Tensor  # how many sequences have each step; always on the CPU
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        """See `Tensor.to`."""
        data = self.data.to(*args, **kwargs)
        orders = [None if x is None else x.to(data.device) for x in (self.sorted_indices, self.unsorted_indices)]
        return PackedSequence(data, self.batch_sizes, *orders)


def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Stack (length, ...) tensors as (longest, N, ...), filling out the shorter ones."""
    check_choice("pad_sequence", "padding_side", padding_side, ("right", "left"))
    listed = list(sequences)
    if not listed or not all(x.ndim and x.shape[1:] == listed[0].shape[1:] for x in listed):
        shapes = list(dict.fromkeys(x.shape for x in listed))
        raise ShapeError(f"pad_sequence: expected tensors that differ only in their first size, got shapes {shapes}")
    first, longest = listed[0], max(map(len, listed))
    filler = first.new_full((longest, *first.shape[1:]), padding_value)
    order = 1 if padding_side == "right" else -1
    return stack([cat([x.to(first.dtype), filler[len(x) :]][::order]) for x in listed], 0 if batch_first else 1)


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Pack (T, N, ...), so that a recurrent layer stops at each sequence's own end."""
    graph_break("pack_padded_sequence", "compile the parts around it, or run the padded batch with a mask")
    counts = as_tensor(lengths, device="cpu").long().numpy()
    x = input.transpose(0, 1) if batch_first else input
    if x.ndim < 2 or counts.shape != x.shape[1:2] or not counts.size or counts.min() < 1 or counts.max() > len(x):
        raise ShapeError(
            f"pack_padded_sequence: shape {input.shape} with batch_first={batch_first} needs a length for each "
            f"sequence, from 1 to the number of steps; got {counts}"
        )
    if enforce_sorted and (np.diff(counts) > 0).any():
        raise ShapeError("pack_padded_sequence: the lengths must be in decreasing order; or pass enforce_sorted=False")
    order = np.argsort(-counts, kind="stable")
    present = np.arange(counts.max())[:, None] < counts[order]
    steps, ranks = present.nonzero()
    orders = [] if enforce_sorted else [tensor(o, device=x.device) for o in (order, np.argsort(order))]
    return PackedSequence(x[steps, order[ranks]], tensor(present.sum(1), device="cpu"), *orders)


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """Undo `pack_padded_sequence`: the padded batch, and the lengths on the CPU."""
    data, sizes = sequence.data, sequence.batch_sizes.numpy()
    if total_length is not None and total_length < len(sizes):
        raise ValueError(f"pad_packed_sequence: total_length {total_length} is below the longest length, {len(sizes)}")
    present = np.arange(sizes[0]) < sizes[:, None]
    out = data.new_full((total_length or len(sizes), int(sizes[0]), *data.shape[1:]), padding_value)
    out[present.nonzero()] = data
    lengths = tensor(present.sum(0), device="cpu")
    if (order := sequence.unsorted_indices) is not None:
        out, lengths = out.index_select(1, order), lengths[order.cpu()]
    return out.transpose(0, 1).contiguous() if batch_first else out, lengths


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """`pad_sequence`, then `pack_padded_sequence`."""
    return pack_padded_sequence(pad_sequence(sequences), [len(x) for x in sequences], enforce_sorted=enforce_sorted)
