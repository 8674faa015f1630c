"""Names for annotations."""

from typing import TypeAlias

from ._base.devices import device as _device
from ._base.dtypes import dtype as _dtype  # noqa: F401
from ._tensor import Size

__all__ = ["Device", "Number"]

Number: TypeAlias = int | float | bool
Device: TypeAlias = _device | str | int | None

_size: TypeAlias = Size | list[int] | tuple[int, ...]
_int, _float, _bool = int, float, bool
