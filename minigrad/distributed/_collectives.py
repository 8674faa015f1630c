"""Collectives on tensors. Starting one and waiting for it are ops, so that a compiled step repeats them."""

from __future__ import annotations

import enum
import operator
import pickle
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.dtypes import int32
from .._base.errors import DTypeError, ShapeError, type_name
from .._core import Op, dispatch, graph_break, is_tensor
from ..backends._cpu import CPU
from ..backends._interface import Array, Backend
from ..ops._creation import filled
from ._job import ranks

if TYPE_CHECKING:
    from .._tensor import Tensor


class ReduceOp(enum.Enum):
    """How `all_reduce` and `reduce` combine the ranks' values."""

    SUM, AVG, PRODUCT, MIN, MAX, BAND, BOR, BXOR = range(8)


class Start(Op):
    """Begins a collective that overwrites its input: see `Ranks.start`."""

    writes, differentiable, has_effects = 1, 0, True

    def __init__(self, name: str, label: str, kind: str, argument: Any) -> None:
        self.name, self.label, self.kind, self.argument = name, label, kind, argument

    def forward(self, backend: Backend, array: Array) -> None:
        ranks(self.name).start(self.label, self.kind, self.argument, backend, array)


class Wait(Op):
    """Ends the collective on its input, and all others that have begun."""

    name = "wait"
    writes, differentiable, has_effects = 1, 0, True

    def forward(self, backend: Backend, array: Array) -> None:
        ranks(self.name).finish()


class Work:
    """What a collective returns with `async_op=True`. Leave its tensors alone until `wait`."""

    def __init__(self, buffer: Tensor, then: Callable[[], object] | None) -> None:
        self._buffer: Tensor | None = buffer
        self._then = then

    def wait(self) -> bool:
        """Wait until the result is in place."""
        buffer, self._buffer = self._buffer, None
        if buffer is not None:
            dispatch(Wait(), buffer)
            if self._then:
                self._then()
        return True


def start(
    name: str, detail: str, kind: str, argument: Any, buffer: Tensor, then: Callable[[], object] | None = None
) -> Work:
    """Begin a collective on `buffer`, outside the graph. `detail` is whatever else the ranks must agree on."""
    buffer = buffer.detach()
    label = f"{name}({detail}) of {buffer.dtype._name} {tuple(buffer.shape)}"
    dispatch(Start(name, label, kind, argument), buffer)
    return Work(buffer, then)


def _outcome(work: Work, async_op: bool) -> Any:
    if async_op:
        return work
    work.wait()
    return None


def _check(name: str, group: None, *tensors: Tensor) -> None:
    ranks(name, group)
    for x in tensors:
        if not is_tensor(x):
            raise TypeError(f"{name}: expected a Tensor, got {type_name(x)}; wrap it with minigrad.tensor")


def _root(name: str, rank: int) -> int:
    if not 0 <= (rank := operator.index(rank)) < (size := ranks(name).size):
        raise ValueError(f"{name}: there is no rank {rank}; use 0 to {size - 1}")
    return rank


def _operator(name: str, op: ReduceOp, tensor: Tensor) -> str:
    if not isinstance(op, ReduceOp):
        raise TypeError(f"{name}: expected a ReduceOp such as ReduceOp.SUM, got {op!r}")
    if op is ReduceOp.AVG and not tensor.dtype.is_floating_point:
        raise DTypeError(f"{name}: {tensor.dtype} cannot hold an average; convert with .float(), or use ReduceOp.SUM")
    if op in (ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR) and tensor.dtype._differentiable:
        raise DTypeError(f"{name}: {op} needs integers or bools, got {tensor.dtype}; convert with .long()")
    return op.name


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: None = None, async_op: bool = False) -> Any:
    """Overwrite `tensor`, on every rank, with the sum or other reduction of all the ranks' tensors."""
    _check("all_reduce", group, tensor)
    how = _operator("all_reduce", op, tensor)
    return _outcome(start("all_reduce", how, "reduce", how, tensor), async_op)


def reduce(tensor: Tensor, dst: int, op: ReduceOp = ReduceOp.SUM, group: None = None, async_op: bool = False) -> Any:
    """`all_reduce`, but only the tensor of rank `dst` changes."""
    _check("reduce", group, tensor)
    how, dst = _operator("reduce", op, tensor), _root("reduce", dst)
    buffer = tensor if dst == ranks("reduce").rank else tensor.detach().clone()
    return _outcome(start("reduce", f"{how}, dst={dst}", "reduce", how, buffer), async_op)


def broadcast(tensor: Tensor, src: int, group: None = None, async_op: bool = False) -> Any:
    """Overwrite `tensor`, on every rank, with that of rank `src`."""
    _check("broadcast", group, tensor)
    src = _root("broadcast", src)
    return _outcome(start("broadcast", f"src={src}", "broadcast", src, tensor), async_op)


def _gather(name: str, outputs: Sequence[Tensor], tensor: Tensor, then: Callable[[Tensor], object]) -> Work:
    for out in outputs:
        if out.dtype is not tensor.dtype:
            raise DTypeError(f"{name}: the input is {tensor.dtype}, so the output must be too, not {out.dtype}")
    job = ranks(name)
    rows = tensor.new_empty(job.size, *tensor.shape)
    rows[job.rank] = tensor.detach()
    return start(name, "", "gather", None, rows, lambda: then(rows))


def all_gather(tensor_list: Sequence[Tensor], tensor: Tensor, group: None = None, async_op: bool = False) -> Any:
    """Copy the `tensor` of each rank r into `tensor_list[r]`, on every rank. All have one shape."""
    _check("all_gather", group, tensor, *tensor_list)
    shapes, size = [tuple(out.shape) for out in tensor_list], ranks("all_gather").size
    if shapes != [tensor.shape] * size:
        raise ShapeError(
            f"all_gather: expected a list of {size} tensors of shape {tensor.shape}, got {shapes}; "
            "all_gather_object takes any shapes"
        )

    def deliver(rows: Tensor) -> None:
        for out, row in zip(tensor_list, rows):
            out.detach().copy_(row)

    return _outcome(_gather("all_gather", tensor_list, tensor, deliver), async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: None = None, async_op: bool = False
) -> Any:
    """Write the ranks' inputs into `output_tensor`, on every rank: stacked, or end to end along the first axis."""
    name, out = "all_gather_into_tensor", output_tensor
    _check(name, group, out, input_tensor)
    size, shape = ranks(name).size, tuple(input_tensor.shape)
    if out.shape not in (fits := [(size, *shape), *[(size * n, *shape[1:]) for n in shape[:1]]]):
        raise ShapeError(f"{name}: {size} inputs of shape {shape} fill {' or '.join(map(str, fits))}, not {out.shape}")
    return _outcome(_gather(name, [out], input_tensor, lambda rows: out.detach().copy_(rows.view(out.shape))), async_op)


def barrier(group: None = None, async_op: bool = False, device_ids: Sequence[int] | None = None) -> Any:
    """Wait until every rank has come here. `device_ids` is a hint."""
    _check("barrier", group)
    return _outcome(start("barrier", "", "reduce", "SUM", filled((), 0, int32, CPU)), async_op)


def exchange(name: str, obj: Any) -> list[Any]:
    """Every rank's object, by way of pickle."""
    job = ranks(name)
    graph_break(name, "call it outside the compiled function")
    mine = np.frombuffer(pickle.dumps(obj), np.uint8)
    lengths = np.full(job.size, len(mine), np.int64)
    job.start(name, "gather", None, CPU, lengths)
    job.finish()
    rows = np.zeros((job.size, lengths.max()), np.uint8)
    rows[job.rank, : len(mine)] = mine
    job.start(name, "gather", None, CPU, rows)
    job.finish()
    return [pickle.loads(row[:length].data) for row, length in zip(rows, lengths)]


def all_gather_object(object_list: list[Any], obj: Any, group: None = None) -> None:
    """Put the `obj` of each rank r in `object_list[r]`, on every rank. It travels as a pickle."""
    if len(object_list) != (size := ranks("all_gather_object", group).size):
        raise ValueError(f"all_gather_object: expected a list of length {size}, one a rank, got {len(object_list)}")
    object_list[:] = exchange("all_gather_object", obj)


def broadcast_object_list(object_list: list[Any], src: int = 0, group: None = None, device: object = None) -> None:
    """Fill `object_list`, on every rank, with the items that rank `src` has, as pickles. `device` is a hint."""
    name = "broadcast_object_list"
    sends = ranks(name, group).rank == (src := _root(name, src))
    items = exchange(f"{name}(src={src}) of {len(object_list)} items", object_list if sends else None)[src]
    if not sends:
        object_list[:] = items
