"""The methods of Tensor for linear algebra and sparse matrices, whose code loads on first use."""

from __future__ import annotations

import importlib
from typing import Any

from .._core import TensorBase


class _LateMethod:
    """Stands for the function of the same name in a module, with its signature and its docstring."""

    def __init__(self, module: str) -> None:
        self.module = module

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return getattr(importlib.import_module(self.module, __package__), self.name).__get__(instance, owner)


def _classic() -> Any:
    return _LateMethod("..ops._linalg.classic")


class LinalgMethods(TensorBase):
    """A base of Tensor."""

    __slots__ = ()

    _is_sparse = False  # in any layout, where `is_sparse` means COO

    cholesky = _classic()
    cholesky_inverse = _classic()
    cholesky_solve = _classic()
    lu = _classic()
    lu_solve = _classic()
    matrix_exp = _classic()
    matrix_power = _classic()
    pinverse = _classic()
    qr = _classic()
    svd = _classic()
    triangular_solve = _classic()
