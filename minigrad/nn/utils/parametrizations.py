"""Common parametrizations of a layer's weight."""

from __future__ import annotations

import functools
from typing import Any

from ... import linalg, ops
from ..._base.errors import ShapeError
from ..._core import is_tensor
from ..._tensor import Tensor
from .._arguments import check_choice
from .._module import Module
from ._normalized import _SpectralNorm, _WeightNorm, output_dim
from .parametrize import M, register_parametrization

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]


def _weight(caller: str, module: Module, name: str) -> Tensor:
    if not is_tensor(weight := getattr(module, name, None)):
        raise ValueError(f"{caller}: {type(module).__name__} has no parameter or buffer {name!r}")
    return weight


def _rename_older_keys(name: str, module: Module, state: dict[str, Any], prefix: str, *reports: Any) -> None:
    for index, key in enumerate([f"{prefix}{name}_g", f"{prefix}{name}_v"]):
        if key in state and key[len(prefix) :] not in module._parameters:
            state[f"{prefix}parametrizations.{name}.original{index}"] = state.pop(key)


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train the length of each slice along `dim` apart from its direction. It loads `nn.utils.weight_norm`'s state."""
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(functools.partial(_rename_older_keys, name))
    return module


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Divide a weight by its largest singular value, whose estimate each read in training improves."""
    weight, dim = _weight("spectral_norm", module, name), output_dim(module, dim)
    return register_parametrization(module, name, _SpectralNorm(weight, n_power_iterations, dim, eps))


def _identity(like: Tensor, rows: int, columns: int) -> Tensor:
    return ops.eye(rows, columns, dtype=like.dtype, device=like.device)


def _orthonormal(x: Tensor) -> Tensor:
    """Gram-Schmidt on the columns."""
    q, r = linalg.qr(x)
    return q * (1 - 2 * (r.diagonal(0, -2, -1).unsqueeze(-2) < 0))


def _reflections(x: Tensor) -> Tensor:
    """The first columns of a product of reflections, whose normals lie below the diagonal of `x`, after a 1."""
    identity, columns = _identity(x, *x.shape[-2:]), x.shape[-1]
    normals = x.tril(-1) + identity
    gram = normals.mT @ normals  # the product is I - V T^-1 V', where T is the upper half of this
    return identity - normals @ linalg.solve(gram.triu() - gram * identity[:columns] / 2, normals[..., :columns, :].mT)


class _Orthogonal(Module):
    def __init__(self, weight: Tensor, orthogonal_map: str, use_trivialization: bool) -> None:
        super().__init__()
        self.shape, self.orthogonal_map = weight.shape, orthogonal_map
        if use_trivialization:
            self.register_buffer("base", None)

    def forward(self, x: Tensor) -> Tensor:
        wide = x.shape[-2] < x.shape[-1]
        x = x.mT if wide else x
        rows, columns = x.shape[-2:]
        if self.orthogonal_map == "householder":
            q = _reflections(x) * x.diagonal(0, -2, -1).int().unsqueeze(-2)  # the diagonal holds fixed signs
        else:
            lower, identity = x.tril() @ _identity(x, columns, rows), _identity(x, rows, rows)
            skew = lower - lower.mT
            is_cayley = self.orthogonal_map == "cayley"
            q = linalg.solve(identity - skew / 2, identity + skew / 2) if is_cayley else linalg.matrix_exp(skew)
            q = q[..., :columns]
        q = self.base @ q if hasattr(self, "base") else q
        return q.mT if wide else q

    def right_inverse(self, value: Tensor) -> Tensor:
        if value.shape != self.shape:
            raise ShapeError(f"orthogonal: expected a weight of shape {self.shape}, got {value.shape}")
        wide = value.shape[-2] < value.shape[-1]
        q = value.mT if wide else value
        rows, columns = q.shape[-2:]
        if hasattr(self, "base"):  # the value goes there, with more columns, and the original gives the identity
            self.base = _orthonormal(ops.cat([q, ops.randn_like(q[..., :1].expand(*q.shape[:-1], rows - columns))], -1))
            return -_identity(value, *value.shape[-2:]).expand(value.shape).contiguous()
        if self.orthogonal_map != "householder":
            raise NotImplementedError(f"orthogonal: assigning with {self.orthogonal_map} needs use_trivialization=True")
        packed = q.clone()
        for index in range(columns):  # Householder's QR
            rest = packed[..., index:, index:]
            first = rest[..., :1, :1]
            sign = 2 * (first < 0) - 1
            normal = rest[..., :1] / (first - sign * rest[..., :1].norm(2, -2, keepdim=True))
            normal[..., 0, :] = 1
            rest -= normal @ (normal.mT @ rest) * (2 / normal.square().sum(-2, keepdim=True))
            rest[..., :1], rest[..., :1, :1] = normal, sign
        return packed.mT if wide else packed


def orthogonal(
    module: M, name: str = "weight", orthogonal_map: str | None = None, *, use_trivialization: bool = True
) -> M:
    """Keep a weight's rows or columns orthonormal, through "matrix_exp", "cayley" or "householder"."""
    weight = _weight("orthogonal", module, name)
    if weight.ndim < 2 or not weight.dtype.is_floating_point:
        raise ShapeError(f"orthogonal: expected real matrices, got {weight.dtype} of shape {weight.shape}")
    orthogonal_map = orthogonal_map or ("matrix_exp" if weight.shape[-2] == weight.shape[-1] else "householder")
    check_choice("orthogonal", "orthogonal_map", orthogonal_map, ("matrix_exp", "cayley", "householder"))
    return register_parametrization(module, name, _Orthogonal(weight, orthogonal_map, use_trivialization), unsafe=True)
