"""The bilinear map."""

from __future__ import annotations

from ..._base.errors import ShapeError
from ..._tensor import Tensor
from ...ops._declare import tensor_op


@tensor_op()
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """(..., m), (..., n) and (out, m, n) to (..., out): `input1 @ weight[k] @ input2 + bias[k]` for each k."""
    sides = input1.shape[-1:] + input2.shape[-1:]
    if weight.ndim != 3 or weight.shape[1:] != sides or input1.shape[:-1] != input2.shape[:-1]:
        raise ShapeError(
            f"bilinear: expected shapes (..., m), (..., n) and (out, m, n), got {input1.shape}, {input2.shape} and "
            f"{weight.shape}"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ShapeError(f"bilinear: a weight of shape {weight.shape} needs {len(weight)} biases, got {bias.shape}")
    halfway = (input2 @ weight.flatten(0, 1).T).unflatten(-1, weight.shape[:2])
    out = (halfway * input1.unsqueeze(-2)).sum(-1)
    return out if bias is None else out + bias
