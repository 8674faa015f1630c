"""The zip files of `torch.save`: a pickle of the structure, and an entry for each storage that its tensors view."""

from __future__ import annotations

import zipfile
from collections import Counter, OrderedDict
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _dtypes
from .._devices import device
from .._tensor import Size, Tensor
from ..nn import Parameter
from .restore import Restorer, Unreadable
from .unpickle import Maker, Scaffold, keys, unpickle

_STORAGES = {
    "Bool": "bool", "Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32", "Long": "int64",
    "Half": "float16", "BFloat16": "bfloat16", "Float": "float32", "Double": "float64",
}  # fmt: skip
_CONSTANTS = {f"torch.{name}": dtype for name, dtype in _dtypes.BY_NAME.items()}
_CONSTANTS |= {f"torch.{kind}Storage": _dtypes.BY_NAME[name] for kind, name in _STORAGES.items()}


def folder_in(archive: zipfile.ZipFile) -> str | None:
    """The folder in which PyTorch put the archive's entries, or None if it is not PyTorch's."""
    return next((name.removesuffix("data.pkl") for name in archive.namelist() if name.endswith("/data.pkl")), None)


def read(archive: zipfile.ZipFile, folder: str, restorer: Restorer) -> Any:
    """The tensors and plain data in a PyTorch file."""
    names = archive.namelist()
    if f"{folder}constants.pkl" in names:
        raise Unreadable("is a TorchScript program; in PyTorch, save torch.jit.load(path).state_dict() instead")
    reader = _Reader(archive, folder, restorer)
    if f"{folder}byteorder" in names and archive.read(f"{folder}byteorder") != b"little":
        raise Unreadable("was saved on a big-endian machine; open it in PyTorch on this one and save it again")
    return unpickle(archive.read(f"{folder}data.pkl"), reader.find, reader.storage)


@dataclass(eq=False)
class _Storage(Scaffold):
    key: str
    location: str
    values: np.ndarray


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, folder: str, restorer: Restorer) -> None:
        self._archive, self._folder, self._restorer = archive, folder, restorer
        self._bytes: dict[str, bytearray] = {}
        # A file chooses the arguments, so these call unbound methods, which refuse any other type.
        self._makers: dict[str, Any] = {
            "collections.OrderedDict": lambda: OrderedDict(),
            "collections.Counter": lambda counts: Counter(dict.copy(counts)),
            "builtins.set": lambda items: set(keys(items)),
            "builtins.bytes": lambda: b"",
            "_codecs.encode": lambda text, _: str.encode(text, "latin-1"),  # how protocol 2 spells bytes
            "torch.Size": lambda sizes: Size(_counts(sizes)),
            "torch.device": lambda kind, *index: device(str.lower(kind), *_counts(index)),
            "torch._utils._rebuild_tensor_v2": self._tensor,
            "torch._utils._rebuild_parameter": lambda data, trains, hooks: Parameter(data, trains is True),
        }

    def find(self, name: str) -> Any:
        name = name.replace("__builtin__.", "builtins.")
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if name in self._makers:
            return Maker(self._makers[name])
        if name.startswith("torch._") or name.endswith("Storage"):
            raise Unreadable(f"holds a kind of tensor that minigrad lacks ({name}); make it dense float32 in PyTorch")
        raise Unreadable(
            f"holds a pickled model or another Python object ({name}), and loading that would run code; in PyTorch, "
            "save only model.state_dict(), tensors and plain Python data"
        )

    def storage(self, identity: Any) -> _Storage:
        match identity:
            case "storage", _dtypes.dtype() as dtype, str(key), str(location), int(length):
                entry = self._archive.getinfo(f"{self._folder}data/{key}")
            case _:
                raise ValueError("its pickle describes a storage wrongly")
        if length * dtype.itemsize != entry.file_size:
            raise Unreadable(f"is damaged: storage {key} claims {length} of {dtype}, and has {entry.file_size} bytes")
        if key not in self._bytes:
            self._bytes[key] = bytearray(self._archive.read(entry))
        values = np.frombuffer(self._bytes[key], dtype._numpy.newbyteorder("<"))
        return _Storage(key, location, values.astype(dtype._numpy, copy=False))

    def _tensor(
        self, storage: _Storage, offset: int, shape: Any, strides: Any, trains: bool, hooks: Any, flags: Any = None
    ) -> Tensor:
        _counts((offset, *_counts(shape), *_counts(strides)))
        if flags:
            raise Unreadable("holds a lazily negated or conjugated tensor; in PyTorch, save its clone()")
        values = storage.values
        if 0 in shape:
            array = np.empty(shape, values.dtype)
        elif offset + sum((size - 1) * step for size, step in zip(shape, strides, strict=True)) < values.size:
            steps = [step * values.itemsize for step in strides]
            array = np.ndarray(shape, values.dtype, values.view(np.uint8), offset * values.itemsize, steps)
        else:
            raise Unreadable(
                f"is damaged: a tensor of shape {shape}, strides {strides} and offset {offset} reaches past the "
                f"{values.size} elements of its storage"
            )
        return self._restorer.tensor(array, storage.key, storage.location).requires_grad_(trains is True)


def _counts(numbers: Any) -> tuple[int, ...]:
    if type(numbers) is not tuple or not all(type(number) is int and 0 <= number < 1 << 63 for number in numbers):
        raise Unreadable("is damaged: a size, stride or offset is negative or not an integer")
    return numbers
