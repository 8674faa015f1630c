"""Batching: each tensor stands for a stack of samples, and each op's `batch` handles them all at once."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from .._base.errors import GradientError, ShapeError
from .._base.pytree import Structure, flatten, unflatten
from .._core import Grads, Inputs, Needs, Node, Op, is_tensor, node_of, wrap
from .._core.interpreters import Interpreter, innermost
from .._core.tracers import Tracer, sample_of
from .._tensor import Tensor
from ..ops import cat
from ._common import children, copy_laid_out
from ._functions import FunctionCall

Randomness: TypeAlias = Literal["error", "different", "same"]


class Batch(Interpreter):
    """Its tracers hold one tensor, with the samples along axis 0."""

    rule = "batch"

    def __init__(self, name: str, size: int, randomness: str, keys: dict[int, int]) -> None:
        super().__init__(name)
        self.size, self.randomness = size, randomness
        self.keys, self.draws = keys, itertools.count()  # all chunks share the keys

    def tensor(self, *parts: Tensor) -> Tensor:
        (stack,) = parts
        array = sample_of(stack._array)
        sample = array[0, ...] if self.size else stack._backend.empty(array.shape[1:], array.dtype)
        return wrap(Tracer(self, parts, sample), stack._backend, stack._version)

    def argument(self, stack: Tensor) -> Tensor:
        """The tensor that the function sees for a stack of samples."""
        parent, x = node_of(stack), self.tensor(stack)
        x._node = parent and Node(_Sample(), (parent,), x)
        return x

    def stack(self, x: Tensor) -> Tensor:
        """All the samples of `x`, which may be the same one."""
        return self.lower(x) if self.owns(x) else x.expand(self.size, *x.shape)

    def run(self, op: Op, inputs: Inputs) -> Any:
        out = op.batch([self.lower(x) for x in inputs], [self.owns(x) for x in inputs])
        if type(out) is tuple:
            return tuple([None if x is None else self.tensor(x) for x in out])
        if out is None or op.writes:
            return None
        array = sample_of(out._array)
        if op.keeps_layout and not array.flags.c_contiguous and array.strides[0] < max(array.strides):
            out = copy_laid_out(out, array.strides[1:])  # or each sample would have gaps, which `view` refuses
        return self.tensor(out)

    def call(self, function: type, ctx: Any, inputs: Inputs) -> Any:
        return FunctionCall(self, function, ctx, inputs).run(inputs)

    def lift(self, x: Tensor) -> Tensor:
        self.moved.add(x._version)
        return self.tensor(copy_laid_out(self.stack(x), x._array.strides))

    def detach(self, x: Tensor) -> Tensor:
        return wrap(self.tensor(self.lower(x).detach())._array, x._backend, x._version)

    def read(self, x: Tensor, purpose: str) -> Tensor:
        raise RuntimeError(
            f"{self.name}: {purpose} needs one value, but this tensor has one for each of {self.size} samples; "
            "use where() in place of a branch, or return the tensor and read it outside"
        )

    def prepare_write(self, name: str, target: Tensor) -> None:
        if self.owns(target):
            return
        if self not in target._version.made_inside:
            raise RuntimeError(
                f"{name}: inside {self.name}, {self.size} samples cannot be written into one tensor of shape "
                f"{target.shape} from outside the function; map over it too, or use the out-of-place form. For batch "
                "norm's running statistics, call eval(), pass track_running_stats=False, or use GroupNorm"
            )
        self.widen(target)

    def draws_apart(self) -> bool:
        """Whether each sample gets random numbers of its own."""
        if self.randomness == "error":
            raise RuntimeError(
                f"{self.name}: the function draws random numbers, as dropout does in training; "
                "pass randomness='different' or 'same', or call eval()"
            )
        return self.randomness == "different"

    def key_for(self, key: int) -> int:
        """The key of the next draw. If all samples share their numbers, it is the one that the first chunk had."""
        return self.keys.setdefault(next(self.draws), key) if self.randomness == "same" else key


class _Sample(Op):
    """Where the graph inside vmap ends."""

    name = "vmap"

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        raise GradientError(
            "vmap: a gradient taken inside the function cannot reach back through a mapped argument; "
            "take it by the argument itself, or outside vmap"
        )


def _spread(name: str, role: str, dims: Any, structure: Structure) -> list[int | None]:
    """A dim for each leaf. One that stands in the place of a container serves all that it holds."""
    if dims is None or type(dims) is int:
        return [dims] if structure is None else [d for part in structure[2] for d in _spread(name, role, dims, part)]
    if structure is None:
        raise ValueError(f"{name}: {role} must have an int or None for a tensor, not {dims!r}")
    return [dim for pair in children(name, role, dims, structure) for dim in _spread(name, role, *pair)]


def _stacks(name: str, leaves: Sequence[Any], dims: Sequence[int | None]) -> dict[int, Tensor]:
    """The mapped arguments by their places, each with its samples along axis 0."""
    stacks = {}
    for place, (x, dim) in enumerate(zip(leaves, dims)):
        if dim is None:
            continue
        if not is_tensor(x):
            raise ValueError(f"{name}: cannot map over a {type(x).__name__}; pass a tensor, or None in in_dims")
        if not -x.ndim <= dim < x.ndim:
            raise ShapeError(f"{name}: an argument of shape {x.shape} has no dim {dim}; share it with in_dims=None")
        stacks[place] = x.movedim(dim, 0) if dim else x
    if not stacks:
        raise ValueError(f"{name}: there is nothing to map over; pass a tensor by position, with an int in in_dims")
    if len({len(x) for x in stacks.values()}) > 1:
        raise ShapeError(f"{name}: the mapped dims must have one size, got {[len(x) for x in stacks.values()]}")
    return stacks


def _result(interpreter: Batch, x: Any, dim: int | None) -> Any:
    if dim is None:
        if interpreter.owns(x):
            raise ValueError(
                f"{interpreter.name}: out_dims is None for an output that differs between samples; give a dim"
            )
        return x
    if not is_tensor(x):
        raise ValueError(f"{interpreter.name}: the function returned a {type(x).__name__}; that needs out_dims=None")
    if not -x._array.ndim - 1 <= dim <= x._array.ndim:
        raise IndexError(f"{interpreter.name}: out_dims={dim} is out of range for samples of shape {x.shape}")
    return interpreter.stack(x).movedim(0, dim) if dim else interpreter.stack(x)


def check_options(name: str, randomness: str = "error", chunk_size: int | None = None) -> None:
    """Refuse bad options at once, not at the first call."""
    if randomness not in ("error", "different", "same"):
        raise ValueError(f"{name}: randomness must be 'error', 'different' or 'same', got {randomness!r}")
    if chunk_size is not None and (type(chunk_size) is not int or chunk_size < 1):
        raise ValueError(f"{name}: chunk_size must be None or a positive int, got {chunk_size!r}")


def mapped(
    name: str, func: Callable[..., Any], args: tuple[Any, ...], in_dims: Any = 0, out_dims: Any = 0,
    randomness: str = "error", chunk_size: int | None = None,
) -> Any:  # fmt: skip
    """One call of `vmap(func, ...)`."""
    leaves, structure = flatten(args)
    stacks = _stacks(name, leaves, _spread(name, "in_dims", in_dims, structure))
    size, chunks = len(next(iter(stacks.values()))), []
    keys: dict[int, int] = {}
    step = min(chunk_size or size, size)
    for start in range(0, size or 1, step or 1):
        with Batch(name, min(step, size - start), randomness, keys) as interpreter:
            for place, stack in stacks.items():
                leaves[place] = interpreter.argument(stack if step == size else stack[start : start + step])
            outs, out_structure = flatten(func(*unflatten(leaves, structure)))
            innermost(outs)
        if any(version.count != picked.assigned for version, picked in interpreter.picked.items()):
            raise RuntimeError(
                f"{name}: x[i] with a mapped integer i is a copy, not a view, so a write to it does not reach x; "
                "assign to x[i] or x[i, j] instead, or write to x[i].clone()"
            )
        if out_structure is None and isinstance(out_dims, tuple) and len(out_dims) == 1:
            (out_dims,) = out_dims
        dims = _spread(name, "out_dims", out_dims, out_structure)
        chunks.append([_result(interpreter, x, dim) for x, dim in zip(outs, dims)])
    joined = [parts[0] if dim is None or step == size else cat(parts, dim) for dim, *parts in zip(dims, *chunks)]
    return unflatten(joined, out_structure)


def vmap(
    func: Callable[..., Any], in_dims: Any = 0, out_dims: Any = 0, randomness: Randomness = "error", *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:  # fmt: skip
    """`func` for a batch of samples at once: it runs once, and each of its ops handles the whole batch.

    `in_dims` and `out_dims` say where the batch is in each positional argument and each result: an int, None for what
    all samples share, or containers of those. With `chunk_size` it runs once for each so many samples, to save memory.
    """
    check_options("vmap", randomness, chunk_size)

    @functools.wraps(func, updated=())
    def batched(*args: Any, **kwargs: Any) -> Any:
        return mapped("vmap", functools.partial(func, **kwargs), args, in_dims, out_dims, randomness, chunk_size)

    return batched
