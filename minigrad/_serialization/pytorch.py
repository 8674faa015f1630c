"""Reads the files of `torch.save`: a pickle of the structure, and the storages that its tensors view."""

from __future__ import annotations

import io
import math
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from .._base import dtypes
from .._tensor import Tensor
from . import sparse
from .archives import rest_of
from .rebuild import Rebuilder
from .restore import Restorer, Unreadable, array_over, counts, trainable
from .unpickle import PERSISTENT, Budget, Pickled, unpickle

# PyTorch compresses nothing, but people zip files again. A byte of a pickle can become 200 of Python objects.
_MOST_PICKLE_GROWTH, _SMALL_PICKLE = 20, 1 << 20
_MAX_EXPANDED = 1 << 32  # elements of a view that repeats those of its storage
LEGACY_MARK = b"\x8a\x0a" + 0x1950A86A20F9469CFC6C.to_bytes(10, "little")  # its first pickle is this number

STORAGES = {
    "BoolStorage": "bool", "ByteStorage": "uint8", "CharStorage": "int8", "ShortStorage": "int16",
    "IntStorage": "int32", "LongStorage": "int64", "HalfStorage": "float16", "BFloat16Storage": "bfloat16",
    "FloatStorage": "float32", "DoubleStorage": "float64", "ComplexFloatStorage": "complex64",
    "ComplexDoubleStorage": "complex128",
}  # fmt: skip
_OTHER_STORAGES = {
    "UntypedStorage": "uint8", "QInt8Storage": "int8", "QUInt8Storage": "uint8", "QInt32Storage": "int32",
    "QUInt4x2Storage": "uint8", "QUInt2x4Storage": "uint8",
}  # fmt: skip
_UNTYPED = {f"torch.uint{bits}": np.dtype(f"uint{bits}") for bits in (16, 32, 64)}


def folder_in(archive: zipfile.ZipFile) -> str | None:
    """The folder in which PyTorch put the archive's entries, or None if it is not PyTorch's."""
    return next((name.removesuffix("data.pkl") for name in archive.namelist() if name.endswith("/data.pkl")), None)


def read_zip(archive: zipfile.ZipFile, folder: str, file_size: int, restorer: Restorer) -> Any:
    """The object in a file of PyTorch 1.6 or later, or of ours."""
    names = archive.namelist()
    if f"{folder}constants.pkl" in names:
        raise Unreadable("is a TorchScript program; in PyTorch, save torch.jit.load(path).state_dict() instead")
    if not any(entry.CRC for entry in archive.infolist()):  # as after `set_crc32_options(False)`
        for entry in archive.infolist():
            entry.CRC = None  # type: ignore[assignment]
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
    budget = Budget(entry.file_size)
    with archive.open(entry) as file:
        root, _ = unpickle(io.BytesIO(rest_of(file)), budget)

    def content(key: str, size: int) -> bytearray:
        if (entry := archive.getinfo(f"{folder}data/{key}")).file_size != size:
            raise Unreadable(f"is damaged: storage {key} claims {size} bytes, and has {entry.file_size}")
        with archive.open(entry) as file:
            return rest_of(file)

    return Rebuilder(budget, _Tensors(content, restorer).makers, restorer.script_classes).result(root)


def read_legacy(data: bytes, restorer: Restorer) -> Any:
    """The object in a file from before PyTorch 1.6: five pickles, then each storage's length and elements."""
    file, budget = io.BytesIO(data), Budget(len(data))
    try:
        _, _, _, (root, storages), (keys, _) = [unpickle(file, budget) for _ in range(5)]
    except ValueError as error:
        raise Unreadable(f"is truncated or damaged ({error})") from None
    budget = Budget(file.tell())  # the storages' bytes must not pay for work on the pickle
    kinds = {key: dtype for dtype, key, *_ in (_described(*storage.args or ()) for storage in storages)}
    contents = {key: _next_storage(file, len(data), kinds[key]) for key in list.copy(keys)}

    def content(key: str, size: int) -> bytearray:
        if len(contents[key]) != size:
            raise Unreadable(f"is damaged: storage {key} claims {size} bytes, and has {len(contents[key])}")
        return contents[key]

    return Rebuilder(budget, _Tensors(content, restorer).makers, restorer.script_classes).result(root)


def _next_storage(file: IO[bytes], end: int, dtype: np.dtype) -> bytearray:
    size = int.from_bytes(length := file.read(8), "little") * dtype.itemsize
    if len(length) < 8 or size > end - file.tell():
        raise Unreadable("is truncated or damaged: a storage claims more bytes than the file holds")
    file.readinto(content := bytearray(size))  # type: ignore[attr-defined]
    return content


def _described(*identity: Any) -> tuple[np.dtype, str, str, int, Any]:
    """The dtype, key, device and length of a storage, and the part of it that is meant if not all is."""
    match identity:
        case "storage", Pickled(name=kind), str(key), str(location), int(length), *view if len(view) < 2:
            if name := STORAGES.get(kind) or _OTHER_STORAGES.get(kind):
                dtype = dtypes.BY_NAME[name]._numpy if name in dtypes.BY_NAME else np.dtype(name)
                return dtype, key, location, counts((length,))[0], view[0] if view else None
    raise ValueError("its pickle describes a storage wrongly")


@dataclass(eq=False)
class _PickledStorage:
    key: str
    location: str
    values: np.ndarray


class _Tensors:
    """Makes the storages and the dense tensors of one file."""

    def __init__(self, content: Callable[[str, int], bytearray], restorer: Restorer) -> None:
        self._content, self._restorer = content, restorer
        self._values: dict[str, np.ndarray] = {}
        self._resolved: dict[tuple[str, np.ufunc], np.ndarray] = {}
        self.makers: dict[str, Callable[..., Any]] = {
            f"{PERSISTENT}.storage": self._storage,
            "torch._utils._rebuild_tensor": self._tensor,
            "torch._utils._rebuild_tensor_v2": self._tensor,
            "torch._utils._rebuild_tensor_v3": self._untyped_tensor,
            "torch._utils._rebuild_sparse_tensor": sparse.rebuild,
            "torch._utils._rebuild_device_tensor_from_cpu_tensor": self._moved_tensor,
            "torch._utils._rebuild_device_tensor_from_numpy": self._moved_tensor,
        }

    def _storage(self, *identity: Any) -> _PickledStorage:
        dtype, key, location, length, view = _described(*identity)
        if key not in self._values:
            values = array_over(self._content(key, length * dtype.itemsize), dtype.newbyteorder("<"), (length,), key)
            self._values[key] = values.astype(dtype, copy=False)
        if self._values[key].dtype != dtype:
            raise Unreadable(f"is damaged: storage {key} has two dtypes")
        if self._values[key].size != length:
            raise Unreadable(f"is damaged: storage {key} has two lengths")
        start, size = (0, length) if view is None else counts(view[1:])
        return _PickledStorage(key, location, self._values[key][start : start + size])

    def _tensor(
        self, storage: Any, offset: int, shape: Any, strides: Any, trains: bool = False, hooks: Any = None,
        flags: Any = None,
    ) -> Any:  # fmt: skip
        counts((offset,))
        if not isinstance(storage, _PickledStorage) or len(counts(shape)) != len(counts(strides)):
            raise Unreadable("is damaged: a tensor lacks a storage, or a stride for each of its dimensions")
        values, key = storage.values, storage.key
        put_off = np.conjugate if flags == {"conj": True} else np.negative if flags == {"neg": True} else None
        if put_off and values.size == self._values[key].size:  # PyTorch does both lazily
            if (key, put_off) not in self._resolved:
                self._resolved[key, put_off] = put_off(self._values[key])
            values = self._resolved[key, put_off].view(values.dtype)
        elif flags:
            return NotImplemented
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
        if array.dtype.name not in dtypes.BY_NAME:
            return array
        return trainable(self._restorer.tensor(array, (key, put_off), storage.location), trains is True)

    def _untyped_tensor(
        self, storage: Any, offset: int, shape: Any, strides: Any, trains: bool, hooks: Any, dtype: Any,
        flags: Any = None,
    ) -> Any:  # fmt: skip
        if type(dtype) is not Pickled or dtype.path not in _UNTYPED:
            return NotImplemented
        typed = _PickledStorage(storage.key, storage.location, storage.values.view(_UNTYPED[dtype.path]))
        return self._tensor(typed, offset, shape, strides, trains, hooks, flags)

    def _moved_tensor(self, data: Any, dtype: Any, location: Any, trains: bool) -> Any:
        """One from a device without storages, such as a TPU."""
        array = data.numpy(force=True) if type(data) is Tensor else data
        if type(array) is not np.ndarray or type(dtype) is not Pickled or dtype.name != array.dtype.name:
            return NotImplemented
        if dtype.name not in dtypes.BY_NAME or not array.dtype.isnative or type(location) is not str:
            return NotImplemented
        return trainable(self._restorer.tensor(array, array.ctypes.data, location), trains is True)
