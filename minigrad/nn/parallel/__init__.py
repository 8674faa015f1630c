"""Wrappers that run a module on several processes, or as if on several GPUs."""

import typing as _typing

from ._data_parallel import DataParallel

__all__ = ["DataParallel", "DistributedDataParallel"]

if _typing.TYPE_CHECKING:
    from .distributed import DistributedDataParallel
else:

    def __getattr__(name: str) -> _typing.Any:
        if name != "DistributedDataParallel":
            raise AttributeError(f"module 'minigrad.nn.parallel' has no attribute {name!r}")
        from .distributed import DistributedDataParallel  # not sooner: under a launcher it enlists the process

        return DistributedDataParallel
