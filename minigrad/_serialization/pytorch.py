"""The zip files of `torch.save`: a pickle of the structure, and an entry for each storage that its tensors view."""

from __future__ import annotations

import math
import zipfile
from collections import Counter, OrderedDict
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base import dtypes
from .._tensor import Size, Tensor
from ..nn import Parameter
from .archives import rest_of
from .restore import Restorer, Unreadable, array_over, counts, saved_device, trainable
from .unpickle import Maker, Scaffold, unpickle

# PyTorch compresses nothing, but people zip files again. A byte of a pickle can become 200 of Python objects.
_MOST_PICKLE_GROWTH, _SMALL_PICKLE = 20, 1 << 20
_MAX_EXPANDED = 1 << 32  # elements of a view that repeats those of its storage

_STORAGES = {
    "Bool": "bool", "Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32", "Long": "int64",
    "Half": "float16", "BFloat16": "bfloat16", "Float": "float32", "Double": "float64",
}  # fmt: skip
_CONSTANTS = {f"torch.{name}": dtype for name, dtype in dtypes.BY_NAME.items()}
_CONSTANTS |= {f"torch.{kind}Storage": dtypes.BY_NAME[name] for kind, name in _STORAGES.items()}


def folder_in(archive: zipfile.ZipFile) -> str | None:
    """The folder in which PyTorch put the archive's entries, or None if it is not PyTorch's."""
    return next((name.removesuffix("data.pkl") for name in archive.namelist() if name.endswith("/data.pkl")), None)


def read(archive: zipfile.ZipFile, folder: str, file_size: int, restorer: Restorer) -> Any:
    """The tensors and plain data in a PyTorch file."""
    names = archive.namelist()
    if f"{folder}constants.pkl" in names:
        raise Unreadable("is a TorchScript program; in PyTorch, save torch.jit.load(path).state_dict() instead")
    if f"{folder}byteorder" in names:
        with archive.open(f"{folder}byteorder") as file:
            if (order := file.read(7)) != b"little":
                raise Unreadable(
                    "was saved on a big-endian machine; open it in PyTorch on this one and save it again"
                    if order == b"big" else f"is damaged: its byte order is {order!r}"
                )  # fmt: skip
    entry = archive.getinfo(f"{folder}data.pkl")
    if entry.file_size > max(_SMALL_PICKLE, _MOST_PICKLE_GROWTH * file_size):
        raise Unreadable(
            f"has a pickle that unpacks to {entry.file_size} bytes, over {_MOST_PICKLE_GROWTH} times the file's size; "
            "if you trust it, zip it again without compression"
        )
    reader = _Reader(archive, folder, restorer)
    with archive.open(entry) as file:
        return unpickle(bytes(rest_of(file)), reader.find, reader.storage)


@dataclass(eq=False)
class _PickledStorage(Scaffold):
    key: str
    location: str
    values: np.ndarray


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, folder: str, restorer: Restorer) -> None:
        self._archive, self._folder, self._restorer = archive, folder, restorer
        self._values: dict[str, np.ndarray] = {}
        # A file chooses the arguments, so these call unbound methods, which refuse any other type.
        self._makers: dict[str, Any] = {
            "collections.OrderedDict": lambda: OrderedDict(),
            "collections.Counter": lambda tally: Counter(dict.copy(tally)),
            "builtins.set": lambda items: set(list.copy(items)),
            "builtins.bytes": lambda: b"",
            "_codecs.encode": lambda text, _: str.encode(text, "latin-1"),  # how protocol 2 spells bytes
            "torch.Size": lambda sizes: Size(counts(sizes)),
            "torch.device": lambda kind, *index: saved_device(":".join([kind, *map(str, counts(index))])),
            "torch._utils._rebuild_tensor_v2": self._tensor,
            "torch._utils._rebuild_parameter": _parameter,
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

    def storage(self, identity: Any) -> _PickledStorage:
        match identity:
            case "storage", dtypes.dtype() as dtype, str(key), str(location), int(length):
                entry = self._archive.getinfo(f"{self._folder}data/{key}")
            case _:
                raise ValueError("its pickle describes a storage wrongly")
        if length * dtype.itemsize != entry.file_size:
            raise Unreadable(f"is damaged: storage {key} claims {length} of {dtype}, and has {entry.file_size} bytes")
        if key not in self._values:
            with self._archive.open(entry) as file:
                values = array_over(rest_of(file), dtype._numpy.newbyteorder("<"), (length,), entry.filename)
            self._values[key] = values.astype(dtype._numpy, copy=False)
        if self._values[key].dtype != dtype._numpy:
            raise Unreadable(f"is damaged: storage {key} has two dtypes")
        return _PickledStorage(key, location, self._values[key])

    def _tensor(
        self, storage: Any, offset: int, shape: Any, strides: Any, trains: bool, hooks: Any, flags: Any = None
    ) -> Tensor:
        counts((offset,))
        if not isinstance(storage, _PickledStorage) or len(counts(shape)) != len(counts(strides)):
            raise Unreadable("is damaged: a tensor lacks a storage, or a stride for each of its dimensions")
        if flags not in (None, {}):
            raise Unreadable("holds a lazily negated or conjugated tensor; in PyTorch, save its clone()")
        values = storage.values
        if 0 in shape:
            array = np.empty(shape, values.dtype)
        elif offset + sum((size - 1) * step for size, step in zip(shape, strides)) >= values.size:
            raise Unreadable(
                f"is damaged: a tensor of shape {shape}, strides {strides} and offset {offset} reaches past the "
                f"{values.size} elements of its storage"
            )
        elif math.prod(shape) > max(values.size, _MAX_EXPANDED):
            raise Unreadable(f"expands {values.size} elements to the shape {shape}, which has over {_MAX_EXPANDED}")
        else:
            steps = [step * values.itemsize for step in strides]
            array = np.ndarray(shape, values.dtype, values.view(np.uint8), offset * values.itemsize, steps)
        return trainable(self._restorer.tensor(array, storage.key, storage.location), trains is True)


def _parameter(data: Any, trains: bool, hooks: Any) -> Parameter:
    if not isinstance(data, Tensor):
        raise Unreadable("is damaged: a parameter holds no tensor")
    return Parameter(trainable(data.detach(), trains is True), trains is True)
