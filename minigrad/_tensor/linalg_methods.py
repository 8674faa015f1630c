"""The methods of Tensor for linear algebra and sparse matrices, whose code loads on first use."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._base.errors import ShapeError
from .._core import TensorBase

if TYPE_CHECKING:
    from . import Tensor


class _Classic:
    """Stands for the function of the same name in `classic`, with its signature and its docstring."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        from ..ops._linalg import classic

        return getattr(classic, self.name).__get__(instance, owner)


class LinalgMethods(TensorBase):
    """A base of Tensor."""

    __slots__ = ()

    _is_sparse = False  # in any layout, where `is_sparse` means COO

    cholesky = _Classic()
    cholesky_inverse = _Classic()
    cholesky_solve = _Classic()
    lu = _Classic()
    lu_solve = _Classic()
    matrix_exp = _Classic()
    matrix_power = _Classic()
    pinverse = _Classic()
    qr = _Classic()
    svd = _Classic()
    triangular_solve = _Classic()

    def to_sparse(self: Any, sparse_dim: int | None = None) -> Tensor:
        """The elements that are not zero, as a COO tensor: or such slices along leading axes. It waits for a GPU."""
        from .sparse import assemble

        dims = self.ndim if sparse_dim is None else sparse_dim
        if not 0 < dims <= self.ndim:
            raise ShapeError(f"to_sparse: a tensor of shape {self.shape} cannot have {dims} sparse dims")
        indices = (self != 0).unsqueeze(-1).flatten(dims).any(-1).nonzero().T.contiguous()
        return assemble(indices, self[indices.unbind()], self.shape, coalesced=True)

    def to_sparse_coo(self: Any) -> Tensor:
        """`to_sparse()`."""
        return self.to_sparse()

    def to_sparse_csr(self: Any) -> Tensor:
        """The elements of a matrix that are not zero, in the CSR layout. It waits for a GPU."""
        return self.to_sparse().to_sparse_csr()

    def to_dense(self: Any) -> Tensor:
        """The tensor itself, unless it is sparse."""
        return self
