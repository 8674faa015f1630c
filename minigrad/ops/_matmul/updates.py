"""Products that are added to a tensor, as forms of `addmm`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._base.errors import ShapeError
from .._declare import tensor_op
from .contractions import addmm

if TYPE_CHECKING:
    from ..._tensor import Tensor


@tensor_op()
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * mv(mat, vec)`."""
    if mat.ndim != 2 or vec.shape != mat.shape[1:] or input.shape not in ((), (1,), mat.shape[:1]):
        raise ShapeError(f"addmv: expected shapes (n,), (n, m) and (m,), got {input.shape}, {mat.shape}, {vec.shape}")
    return addmm(input[..., None], mat, vec[:, None], beta=beta, alpha=alpha).squeeze(1)


@tensor_op()
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`."""
    if vec1.ndim != 1 or vec2.ndim != 1:
        raise ShapeError(f"addr: expected two vectors, got shapes {vec1.shape} and {vec2.shape}")
    return addmm(input, vec1[:, None], vec2[None], beta=beta, alpha=alpha)


@tensor_op()
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2).sum(0)`."""
    if batch1.ndim != 3 or batch2.ndim != 3 or batch1.shape[::2] != batch2.shape[:2]:
        raise ShapeError(f"addbmm: expected shapes (b, n, m) and (b, m, p), got {batch1.shape} and {batch2.shape}")
    return addmm(input, batch1.transpose(0, 1).flatten(1), batch2.flatten(0, 1), beta=beta, alpha=alpha)
