"""Arrays and kernels for each device. Nothing here knows of gradients.

The public names are only the switches that PyTorch's scripts look for here.
"""

import types as _types

from . import _precision, cudnn

__all__ = ["cuda", "cudnn", "mps"]


class _Matmul:
    @property
    def allow_tf32(self) -> bool:
        """The older spelling of `set_float32_matmul_precision("high")`."""
        return _precision.get_float32_matmul_precision() != "highest"

    @allow_tf32.setter
    def allow_tf32(self, allow: bool) -> None:
        _precision.set_float32_matmul_precision("high" if allow else "highest")


cuda = _types.SimpleNamespace(matmul=_Matmul())
mps = _types.SimpleNamespace(is_available=lambda: False, is_built=lambda: False)
