"""Sparse tensors: the matrices of graphs, and the gradients of embeddings.

One is a Tensor, so that modules and the engine can hold it, but no op can use its `_array` or its `_backend`. Its
methods are ordinary ops on the indices and the values, which is how they get derivatives, transforms and `compile`.
"""

# Its methods take fewer arguments than the dense ones.
# mypy: disable-error-code="override, assignment"

from __future__ import annotations

import functools
import itertools
import math
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from .. import ops
from .._base import dtypes, layouts
from .._base.errors import DTypeError, GradientError, ShapeError
from .._core import Grads, Inputs, Needs, Node, Op, dispatch, graph_break, is_tensor, modes
from ..backends._interface import Backend
from ..ops._arguments import Dims, axes_of, axis_of, broadcast
from ..ops._creation import count
from ..ops._indexing.subscript import Put
from ..ops._sparse import SparseMatMul
from . import Size, Tensor

_serial = itertools.count().__next__


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError(
        "this op does not take a sparse tensor, which has only a product with a dense matrix, +, -, *, /, t(), sum(), "
        "coalesce() and to(), as operators and methods; convert it with to_dense()"
    )


class Entries:
    """Where a sparse tensor is not zero, and what it holds there. It answers what the engine asks of an array."""

    flags = types.SimpleNamespace(c_contiguous=True)

    def __init__(self, indices: Tensor, values: Tensor, shape: Sequence[int], coalesced: bool, csr: bool) -> None:
        self.indices, self.values, self.coalesced, self.csr = indices, values, coalesced, csr
        self.shape, self.ndim, self.size = tuple(shape), len(shape), math.prod(shape)
        self.dtype, self.itemsize = values._array.dtype, values._array.itemsize
        # A trace keeps the entries' arrays as they are. This is part of its key, so other entries get another.
        self.strides = (_serial(),) * self.ndim
        self.made_under = [*map(weakref.ref, modes.dispatch_modes)]

    __getattr__ = __getitem__ = __setitem__ = __array__ = __float__ = __int__ = __complex__ = _refuse

    def __len__(self) -> int:
        return self.shape[0]


class NoBackend:
    """Stands for a sparse tensor's backend. It names the device, and stops every op that reaches `dispatch`."""

    def __init__(self, backend: Backend) -> None:
        self.device = backend.device

    __getattr__ = _refuse


_no_backend: Callable[[Backend], Any] = functools.cache(NoBackend)


class SparseGradient(Op):
    """Takes the values at some places of a leaf, and gives it a sparse gradient."""

    name = "sparse_values"
    runs_user_code = True  # its result is no array, so the backward pass must not be replayed from a plan

    def __init__(self, indices: Tensor, coalesced: bool, csr: bool) -> None:
        self.indices, self.coalesced, self.csr = indices, coalesced, csr

    def attach(self, values: Tensor, leaf: Tensor) -> Tensor:
        """Record `values`, which has no node, as having been taken from the leaf."""
        graph_break("a sparse gradient", "use sparse=False, or make the sparse tensor from values that require grad")
        values._node = Node(self, (leaf._node,), values)
        return values

    def vjp(self, grad: Tensor, inputs: Inputs, out: Any, needs: Needs) -> Grads:
        shape, (dims, entries) = inputs[0].shape, self.indices.shape
        return (assemble(self.indices, grad.reshape(entries, *shape[dims:]), shape, self.coalesced, self.csr),)


def assemble(
    indices: Tensor, values: Tensor, shape: Sequence[int], coalesced: bool = False, csr: bool = False
) -> SparseTensor:
    """A sparse tensor of int64 indices (sparse dims, entries) and values (entries, *dense dims), all unchecked."""
    x = object.__new__(SparseTensor)
    x._array = Entries(indices, values, shape, coalesced, csr)
    x._backend, x._version = _no_backend(values._backend), values._version
    x._node = x._view = x._grad = None
    return x


def _rebuild(indices: Tensor, values: Tensor, shape: Size, coalesced: bool, csr: bool, trains: bool) -> Tensor:
    """Pickles name this function, so it keeps its place and its arguments."""
    return assemble(indices, values, shape, coalesced, csr).requires_grad_(trains)


def _of_values(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def mapped(self: SparseTensor, *args: Any, **kwargs: Any) -> Tensor:
        values = self._tracked_values()
        changed = method(values, *args, **kwargs)
        return self if changed is values else self._with(changed)

    mapped.__doc__ = "The dense method of this name, applied to the values."
    return mapped


class SparseTensor(Tensor):
    """A tensor that stores only some of its elements. Make one with `sparse_coo_tensor` or `to_sparse`."""

    __slots__ = ()
    _is_sparse = True
    _array: Entries

    @staticmethod
    @functools.cache
    def _combined_with(cls: type[Tensor]) -> type[Tensor]:
        """The class of a sparse Parameter or Buffer."""
        return cls if cls._is_sparse else type(f"Sparse{cls.__name__}", (SparseTensor, cls), {"__slots__": ()})

    # What it holds

    @property
    def layout(self) -> layouts.layout:
        """`sparse_coo` or `sparse_csr`."""
        return layouts.sparse_csr if self._array.csr else layouts.sparse_coo

    is_sparse = property(lambda self: not self._array.csr)
    is_sparse_csr = property(lambda self: self._array.csr)
    stride = is_contiguous = __iter__ = __getitem__ = _refuse

    def _tracked_values(self) -> Tensor:
        entries = self._array
        if self._node is not None and modes.grad_enabled:
            return SparseGradient(entries.indices, True, entries.csr).attach(entries.values.detach(), self)
        if entries.values.requires_grad and entries.made_under != [*map(weakref.ref, modes.dispatch_modes)]:
            graph_break("a sparse tensor whose values require grad", "make it inside the compiled function")
        return entries.values

    def _with(self, values: Tensor) -> SparseTensor:
        entries = self._array
        return assemble(entries.indices.to(values.device), values, entries.shape, entries.coalesced, entries.csr)

    def _indices(self) -> Tensor:
        return self._array.indices[...]

    def _values(self) -> Tensor:
        return self._array.values.detach()[...]

    def _nnz(self) -> int:
        return len(self._array.values)

    def sparse_dim(self) -> int:
        """How many leading axes are indexed."""
        return len(self._array.indices)

    def dense_dim(self) -> int:
        """How many axes each value has."""
        return self._array.values.ndim - 1

    def is_coalesced(self) -> bool:
        """Whether the indices are known to be in order, with none repeated."""
        return self._array.coalesced

    def _require_coalesced(self, name: str) -> SparseTensor:
        if not self._array.coalesced:
            raise RuntimeError(f"{name}: the tensor is uncoalesced; call coalesce() first, or use _{name}()")
        return self

    def indices(self) -> Tensor:
        """The place of each entry of a coalesced tensor, as a column."""
        return self._require_coalesced("indices")._indices()

    def values(self) -> Tensor:
        """The entries of a coalesced tensor, with their gradient."""
        return self._require_coalesced("values")._tracked_values()[...]

    def crow_indices(self) -> Tensor:
        """Where each row's entries begin, and where the last row's end."""
        return ops.searchsorted(self.indices()[0], count(len(self) + 1, self._array.values._backend))

    def col_indices(self) -> Tensor:
        """The column of each entry."""
        return self.indices()[1]

    def __repr__(self) -> str:
        indices, values = repr(self._indices()).replace("\n", "\n" + " " * 8), repr(self._array.values)
        parts = f"indices={indices}", f"values={values}", f"size={tuple(self.shape)}"
        return "tensor(" + ",\n".join(parts).replace("\n", "\n       ") + f", nnz={self._nnz()}, layout={self.layout})"

    # Its place in the graph

    requires_grad = property(
        lambda self: self._node is not None or self._array.values.requires_grad, lambda self, x: self.requires_grad_(x)
    )
    grad_fn = property(lambda self: self._array.values.grad_fn)

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """Start or stop recording. The tensor is coalesced, and its `.grad` will have the same indices."""
        if requires_grad and not self.requires_grad:
            self._become(self.coalesce())
        return super().requires_grad_(requires_grad)

    def detach(self) -> Tensor:
        """The same entries, cut off from the graph."""
        return self._with(self._values())

    def _become(self, other: Tensor) -> Tensor:
        if self._node is not None and modes.grad_enabled:
            raise GradientError("a sparse leaf that requires grad cannot be changed in place; do it under no_grad")
        self._array, self._backend, self._version = other._array, other._backend, other._version
        return self

    def copy_(self, src: Tensor, non_blocking: bool = False) -> Tensor:
        """Take a copy of the entries of a sparse tensor of the same shape."""
        if not src._is_sparse or src.shape != self.shape:
            raise ShapeError(f"copy_: expected a sparse tensor of shape {self.shape}, got {src.layout} of {src.shape}")
        return self._become((src.to_sparse_csr() if self._array.csr else src.to_sparse()).to(self, copy=True))

    def zero_(self) -> Tensor:
        """Drop every entry."""
        entries = self._array
        return self._become(assemble(entries.indices[:, :0], self._values()[:0], self.shape, True, entries.csr))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        flags = self._array.coalesced, self._array.csr, self.requires_grad
        return _rebuild, (self._indices(), self._values(), self.shape, *flags)

    def __deepcopy__(self, memo: dict[Any, Any]) -> Tensor:
        return self.detach().clone().requires_grad_(self.requires_grad)

    # Conversions

    def to(self, *args: Any, **kwargs: Any) -> Tensor:
        """The tensor on a device, in a dtype, or like another tensor."""
        return _of_values(Tensor.to)(self, *args, **kwargs)

    def clone(self) -> Tensor:
        """A copy in new memory, through which gradients flow."""
        entries, values = self._array, self._tracked_values().clone()
        return assemble(entries.indices.clone(), values, self.shape, entries.coalesced, entries.csr)

    def to_dense(self) -> Tensor:
        """The ordinary tensor with these elements. Repeated entries add up."""
        indices, values = self._array.indices, self._tracked_values()
        return dispatch(Put(0, len(indices), accumulate=True), values.new_zeros(self.shape), values, *indices.unbind())

    def to_sparse(self, sparse_dim: int | None = None) -> Tensor:
        """The tensor in the COO layout."""
        if sparse_dim not in (None, self.sparse_dim()):
            raise ShapeError(f"to_sparse: it has {self.sparse_dim()} sparse dims already; call to_dense() first")
        return assemble(self._array.indices, self._tracked_values(), self.shape, True) if self._array.csr else self

    def to_sparse_csr(self) -> Tensor:
        """The matrix in the CSR layout."""
        self._check_matrix("to_sparse_csr")
        ordered = self.coalesce()
        return assemble(ordered._array.indices, ordered._tracked_values(), self.shape, True, csr=True)

    def coalesce(self) -> SparseTensor:
        """The tensor with its entries in order, and repeated ones added up. It waits for a GPU."""
        indices = self._array.indices
        if self._array.coalesced:
            return self
        keys, values = indices[0], self._tracked_values()
        for row, length in zip(indices[1:], self.shape[1:]):
            keys = keys * length + row
        keys, order = keys.sort(stable=True)
        first = keys.new_ones(keys.shape, dtype=dtypes.bool)
        first[1:] = keys[1:] != keys[:-1]
        kept, values = order[first], values[order]
        if len(kept) < len(order):
            values = values.new_zeros(len(kept), *values.shape[1:]).index_add_(0, first.cumsum(0) - 1, values)
        return assemble(indices[:, kept], values, self.shape, True)

    # Arithmetic

    def _check_matrix(self, name: str) -> None:
        if (self.sparse_dim(), self.ndim) != (2, 2):
            raise ShapeError(f"{name}: expected a matrix with two sparse dims, got {self.sparse_dim()} of {self.shape}")

    def t(self) -> Tensor:
        """A transposed copy, in the COO layout."""
        self._check_matrix("t")
        return assemble(self._array.indices.flip(0), self._tracked_values().clone(), self.shape[::-1])

    T = mT = property(t)
    H = mH = property(lambda self: self.t().conj())

    def transpose(self, dim0: int, dim1: int) -> Tensor:
        """`t()`, unless the two dims are the same."""
        return self if axis_of("transpose", dim0, self.shape) == axis_of("transpose", dim1, self.shape) else self.t()

    def _matmul(self, a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> Tensor:
        """`matmul`, of which this is an operand."""
        if self is a:
            return self._product(b.mT if transpose_b and b.ndim > 1 else b, transpose_a)
        out = self._product(a if transpose_a or a.ndim < 2 else a.mT, not transpose_b)
        return out.mT.contiguous() if out.ndim > 1 else out

    def _product(self, other: Tensor, transposed: bool) -> Tensor:
        """This matrix or its transpose, times a dense vector, a matrix or a stack of them."""
        self._check_matrix("matmul")
        if other._is_sparse:
            raise NotImplementedError("matmul: two sparse tensors cannot be multiplied; convert one with to_dense()")
        (height, depth), shape = self._array.shape[:: -1 if transposed else 1], other._array.shape
        if shape[-2:][:1] != (depth,):
            raise ShapeError(f"matmul: a sparse {self.shape} needs a dense operand of inner size {depth}, got {shape}")
        if self._array.dtype != other._array.dtype:
            raise DTypeError(f"matmul: expected one dtype, got {self.dtype} and {other.dtype}; convert with .to(dtype)")
        op, places = SparseMatMul(height), self._array.indices.unbind()[:: -1 if transposed else 1]
        if len(shape) == 2:
            return dispatch(op, self._tracked_values(), other, *places)
        axis = max(len(shape) - 2, 0)
        rest = shape[:axis] + shape[axis + 1 :]
        out = dispatch(op, self._tracked_values(), other.movedim(axis, 0).reshape(depth, math.prod(rest)), *places)
        return out.reshape(height, *rest).movedim(0, axis).contiguous()

    def _factors(self, name: str, other: Any) -> Any:
        """A number, or the elements of a dense tensor at the entries' places."""
        if not is_tensor(other) or not other.ndim:
            return other
        if other._is_sparse or broadcast(name, self.shape, other.shape) != self.shape:
            raise ShapeError(
                f"{name}: a sparse {self.shape} needs a dense tensor that broadcasts to it, got {other.layout} of "
                f"{other.shape}; convert with to_dense()"
            )
        places = self._array.indices.unbind()
        other = other[(None,) * (self.ndim - other.ndim)]
        return other[tuple([row if n > 1 else row * 0 for row, n in zip(places, other.shape)])]

    def _as_operand(self, op: Op, inputs: Inputs) -> Inputs:
        """The inputs of an op that has met this tensor beside a dense one. Their sum is dense anyway."""
        return [x.to_dense() for x in inputs] if op.name in ("add", "sub") else _refuse()

    def mul(self, other: Any) -> Tensor:
        """Each entry times a number, or times its element of a dense tensor."""
        return self._with(self._tracked_values() * self._factors("mul", other))

    def div(self, other: Any) -> Tensor:
        """Each entry over a number, or over its element of a dense tensor."""
        return self._with(self._tracked_values() / self._factors("div", other))

    def add(self, other: Tensor, *, alpha: float = 1) -> Tensor:
        """The sum with `alpha` times a tensor, which is sparse if both are."""
        if not is_tensor(other):
            _refuse()
        if not isinstance(other, SparseTensor):
            return self.to_dense().add(other, alpha=alpha)
        if (self.shape, self.sparse_dim()) != (other.shape, other.sparse_dim()):
            raise ShapeError(f"add: sparse tensors must have one shape and sparse_dim, got {self.shape}, {other.shape}")
        ours, theirs = self._tracked_values(), other._tracked_values()
        theirs = theirs if alpha == 1 else theirs * alpha
        if self._array.indices is other._array.indices:
            return self._with(ours + theirs)
        out = assemble(ops.cat([self._array.indices, other._array.indices], 1), ops.cat([ours, theirs]), self.shape)
        return out.to_sparse_csr() if self._array.csr else out

    def sub(self, other: Tensor, *, alpha: float = 1) -> Tensor:
        """`add` of the negative."""
        return self.add(other, alpha=-alpha)

    def sum(self, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
        """The sum over some dims, or over all. It is sparse unless no sparse dim is left."""
        if keepdim:
            _refuse()
        axes, dims = axes_of("sum", dim, self.shape), self.sparse_dim()
        kept, dense = [i for i in range(dims) if i not in axes], [axis - dims + 1 for axis in axes if axis >= dims]
        values = self._tracked_values().unsqueeze(-1).sum([*dense, -1] if kept else [0, *dense, -1], dtype=dtype)
        if not kept:
            return values
        shape = [n for axis, n in enumerate(self.shape) if axis not in axes]
        return assemble(ops.stack([self._array.indices[i] for i in kept]), values, shape).coalesce()

    __mul__ = __rmul__ = mul
    __truediv__ = div
    __add__ = __radd__ = add
    __sub__ = sub
    neg = __neg__ = _of_values(Tensor.neg)
    conj = _of_values(Tensor.conj)

    def __rsub__(self, other: Any) -> Tensor:
        return (-self).add(other)

    def _store(self, result: Tensor) -> Tensor:
        if result.dtype._kind > self.dtype._kind:
            raise DTypeError(f"a result of {result.dtype} cannot be stored in a sparse {self.dtype}; convert it first")
        return self._become(result.to(self))

    def add_(self, other: Tensor, *, alpha: float = 1) -> Tensor:
        """`add` of another sparse tensor, in place."""
        return self._store(self.add(other, alpha=alpha)) if getattr(other, "_is_sparse", 0) else _refuse()

    def mul_(self, other: Any) -> Tensor:
        """`mul`, in place."""
        return self._store(self.mul(other))

    def div_(self, other: Any) -> Tensor:
        """`div`, in place. As in PyTorch it writes to the values, so it works through `.data`."""
        self._become(self)._array.values.div_(self._factors("div_", other))
        return self

    __iadd__, __imul__, __itruediv__ = add_, mul_, div_

    # These come last, since they hide the built-in types from the annotations.
    bfloat16, half, float, double = map(_of_values, (Tensor.bfloat16, Tensor.half, Tensor.float, Tensor.double))
    int, long = map(_of_values, (Tensor.int, Tensor.long))
