"""Turns a program's steps into calls of C functions, by letting each op run against a recorder.

The op sees fake arrays, which have the real strides over read-only memory that is never filled. Its kernel's
Python wrapper takes views of them as usual, and what it would allocate, copy or launch is recorded instead. If it
does anything with NumPy, that shows, and the step stays a call of Python.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ..._interface import Array, Backend, Shape
from ..._program import Loop, Ref, Step, Storage, Term, row_major, variables
from ..._registry import Kernel
from .. import indexing, native, products, sums
from ..elementwise import F32, working
from ..kernels import CpuContext
from . import loops


class NativeCall(NamedTuple):
    """A call of a C kernel, or with no kernel the step itself, in Python."""

    step: Step
    kernel: str | None
    arguments: Sequence[Any]  # with refs and Numbers for what differs between runs


class _NeedsPython(Exception):
    pass


class _FakeBackend(SimpleNamespace):
    """The few methods of a backend that can be recorded."""

    def __getattr__(self, name: str) -> Any:
        raise _NeedsPython


class CallRecorder(CpuContext):
    """A kernel context that notes what a kernel would do."""

    exact = False  # whether the calls must give the bits of the plain ops

    def __init__(self, backend: Backend) -> None:
        super().__init__(F32)
        self._backend = backend
        self._fake_backend = _FakeBackend(kernel=self._kernel, matmul=self._matmul, reduce=self._reduce)
        vars(self._fake_backend).update(take=self._take, put=self._put, xp=_FakeBackend(arange=self._arange))
        self.renamed: dict[Storage, Storage] = {}  # a wrapper's buffer, to the result that it turned out to be

    def calls(self, step: Step) -> list[NativeCall]:
        """What runs this step."""
        self._step, self._calls = step, list[NativeCall]()
        self._memories: dict[Storage, np.ndarray] = {}
        if type(step.op) is Loop:
            self._loop(step)
            return self._calls
        if not step.op.has_effects:
            with contextlib.suppress(_NeedsPython, ValueError):  # the last from a write to a fake
                operands = [self._fake(x) if type(x) is Ref else x for x in step.inputs]
                results = step.op.forward(self._fake_backend, *operands)
                pairs = zip(step.outputs, results if type(results) is tuple else [results])
                for out, result in [(out, self._ref(result)) for out, result in pairs if out is not None]:
                    self._deliver(result, out)  # type: ignore[arg-type]
                if self._calls:
                    return self._calls
        return [NativeCall(step, None, (*step.inputs, *step.outputs))]

    def _kernel(self, kernel: Kernel[Any, Any], dtype: np.dtype) -> Callable[..., Any] | None:
        self.dtype = working(dtype)
        return self._backend.kernel(kernel, dtype) and self.bind(kernel, dtype)

    def _reduce(self, name: str, array: Array, axes: Shape, keepdims: bool) -> Array:
        if not sums.has_kernel(name, array, axes):
            raise _NeedsPython
        self.dtype = working(array.dtype)
        return sums.reduce(self, name, array, axes, keepdims)

    def _take(self, array: Array, axis: int, indices: Sequence[Array]) -> Array:
        if (shape := indexing.kernel_shape(array, axis, indices, indexing.TAKE)) is None:
            raise _NeedsPython
        self._launch("look_up", array, axis, [*indices], out := self._new(*shape, dtype=array.dtype), indexing.TAKE)
        return out

    def _put(self, target: Array, axis: int, indices: Sequence[Array], values: Array, accumulate: bool) -> None:
        mode = indexing.ADD if accumulate else indexing.PUT
        if values.dtype != target.dtype or (shape := indexing.kernel_shape(target, axis, indices, mode)) is None:
            raise _NeedsPython
        whole = self.dense(self._fake(self._ref(values).broadcast(shape)))
        self._launch("look_up", target, axis, [*indices], whole, mode)

    def _arange(self, length: int, dtype: Any = None) -> Array:
        if dtype is not np.int64 or not length:
            raise _NeedsPython
        self._launch("count_up", out := self._new(length, dtype=np.dtype(dtype)))
        return out

    def _matmul(self, a: Array, b: Array, like_numpy: bool, layout: Shape | None = None) -> Array:
        if len(self._step.outputs) != 1 or self._calls or not (working(a.dtype) in native.REALS and a.size and b.size):
            raise _NeedsPython
        if like_numpy and self.exact and products.is_for_numpy(a, b):
            raise _NeedsPython
        self.dtype = a.dtype
        shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        out: Any = self._step.outputs[0]
        out = self._fake(out) if out.shape == shape else self._new(*shape)
        self._launch("matmul", a, b, out, like_numpy and products.sums_in_order(a))
        return out

    # As the context

    def launcher(self, name: str) -> Any:
        return functools.partial(self._launch, name)

    def allocator(self, dtype: np.dtype | None) -> Callable[..., Array]:
        return functools.partial(self._new, dtype=dtype)

    def _new(self, *shape: int, dtype: np.dtype | None = None) -> Array:
        return self._fake(self._buffer(shape, self.dtype if dtype is None else dtype))

    def new_indices(self, *shape: int) -> Array:
        return self._new(*shape, dtype=np.dtype(np.int32))

    def assign(self, target: Array, source: Array) -> None:
        self._copy(self._ref(source), self._ref(target))

    def dense(self, array: Array) -> Array:
        if array.flags.c_contiguous:
            return array
        self.assign(out := self._new(*array.shape, dtype=array.dtype), array)
        return out

    # Recording

    def _buffer(self, shape: Shape, dtype: np.dtype) -> Ref:
        return Storage(self._backend, shape, row_major(shape, dtype.itemsize), dtype).whole

    def _fake(self, ref: Ref) -> Array:
        low, high = ref.storage.whole.span()
        if ref.storage not in self._memories:
            self._memories[ref.storage] = np.zeros(high - low, np.uint8)
            self._memories[ref.storage].flags.writeable = False
        return np.ndarray(ref.shape, ref.dtype, self._memories[ref.storage], ref.offset - low, ref.strides)

    def _ref(self, array: Any) -> Ref:
        for storage, memory in self._memories.items():
            if getattr(array, "base", None) is memory:
                offset = array.ctypes.data - memory.ctypes.data + storage.whole.span()[0]
                return Ref(storage, offset, array.shape, array.strides, array.dtype)
        raise _NeedsPython

    def _launch(self, name: str, *arguments: Any) -> bool:
        def recorded(x: Any) -> Any:
            if type(x) is list:
                return [*map(self._ref, x)]
            return self._ref(x) if type(x) is np.ndarray and type(x.base) is not bytes else x

        self._calls.append(NativeCall(self._step, name, [*map(recorded, arguments)]))
        return True

    def _copy(self, source: Ref, target: Ref) -> None:
        if not source.size or not loops.can_loop("a", (source.dtype, source.dtype, target.dtype), source.size, False):
            raise _NeedsPython
        loop = Loop(source.shape, (Term("a", (0,), source.dtype, target.dtype),), (1,), "copy")
        self._loop(Step(loop, self._backend, (source.broadcast(source.shape),), (target.broadcast(source.shape),)))

    def _loop(self, step: Step) -> None:
        plan = loops.LoopPlan(step)
        self._calls.append(NativeCall(self._step, "loop", [plan, plan.operands]))

    def _deliver(self, result: Ref, out: Ref) -> None:
        if result.storage is out.storage:
            return
        own = result.storage not in self.renamed and result.storage not in variables(self._step.inputs)
        alike = result.broadcast(out.shape)[1:] == out.broadcast(out.shape)[1:]
        if own and alike and result.span() == result.storage.whole.span():
            self.renamed[result.storage] = out.storage
        else:
            self._copy(result, out)
