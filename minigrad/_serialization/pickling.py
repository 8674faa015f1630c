"""Writes PyTorch's zip format.

`pickle.Pickler` is not used, because it writes only names that it can import, and those here are PyTorch's. Tensors
and plain data need no instruction beyond the few that `torch.load` takes by default.
"""

from __future__ import annotations

import copyreg
import dataclasses
import enum
import pickle
import struct
import types
import zipfile
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .. import nn
from .._base import dtypes
from .._base.devices import device
from .._tensor import Size, Tensor
from .._tensor.interop import _attributes
from ..compiler._function import Compiled
from ..ops._conversion import memory_format
from ..version import TorchVersion
from . import models, names, sparse
from .placeholders import ModulePlaceholder, Placeholder
from .pytorch import STORAGES
from .restore import MAX_DEPTH, Keys, Nesting, Unreadable, spell
from .storages import FileStorage, Layout, chunks, gather
from .unpickle import PERSISTENT, Pickled

_ATOMS = type(None), bool, int, float
_STORAGE_NAMES = {dtype: name for name, dtype in STORAGES.items()}
_LARGE_ARRAY = 1 << 20  # bytes, from which an array is written from its own memory
_ALIGNMENT = 64  # of each entry's data, which `torch.load(mmap=True)` uses in place
_FUNCTIONS = types.FunctionType, types.BuiltinFunctionType, np.ufunc


def encode(obj: Any) -> Callable[[Any], None]:
    """A function that writes `obj` to a file. What cannot be saved is refused now."""
    pickler = _Pickler()
    pickler.save(obj, ())
    storages = gather([piece for piece in pickler.pieces if isinstance(piece, Layout)])
    homes = {layout: (str(key), storage) for key, storage in enumerate(storages) for layout in storage.layouts}
    pieces = [_place(piece, *homes[piece]) if isinstance(piece, Layout) else piece for piece in pickler.pieces]
    pieces.append(pickle.STOP)

    def write(file: Any) -> None:
        size = sum(piece.nbytes if isinstance(piece, np.ndarray) else len(piece) for piece in pieces)
        data = (chunk for piece in pieces for chunk in (chunks(piece) if isinstance(piece, np.ndarray) else [piece]))
        with zipfile.ZipFile(file, "w") as archive:
            _add(archive, file.tell(), "data.pkl", size, data)
            _add(archive, file.tell(), "byteorder", 6, [b"little"])
            for key, storage in enumerate(storages):
                size = storage.size * storage.layouts[0].tensor.itemsize
                _add(archive, file.tell(), f"data/{key}", size, storage.chunks())
            _add(archive, file.tell(), "version", 2, [b"3\n"])

    return write


def _add(archive: zipfile.ZipFile, start: int, name: str, size: int, data: Iterable[Any]) -> None:
    entry, is_large = zipfile.ZipInfo(f"archive/{name}"), size > 1 << 30
    entry.CRC, entry.file_size = 0, size
    padding = -(start + len(entry.FileHeader(is_large)) + 4) % _ALIGNMENT
    entry.extra = b"FB" + struct.pack("<H", padding) + bytes(padding)  # the field that PyTorch pads with
    with archive.open(entry, "w", force_zip64=is_large) as file:
        for chunk in data:
            file.write(chunk)


def _plain(value: Any) -> bytes:
    """The instructions for a number, a string or a tuple of those, without a place in the memo."""
    if type(value) is str:
        text = value.encode(errors="surrogatepass")
        return pickle.BINUNICODE + struct.pack("<I", len(text)) + text
    if type(value) is tuple:
        return pickle.MARK + b"".join(map(_plain, value)) + pickle.TUPLE
    return pickle.dumps(value, 2)[2:-1]


def _place(layout: Layout, key: str, storage: FileStorage) -> bytes:
    """The first four arguments of PyTorch's `_rebuild_tensor_v2`."""
    x = layout.tensor
    kind = f"ctorch\n{_STORAGE_NAMES[x.dtype._name]}\n".encode()
    identity = _plain("storage") + kind + _plain(key) + _plain(str(x.device)) + _plain(storage.size)
    view = b"".join(map(_plain, (layout.offset, tuple(x.shape), layout.strides)))
    return pickle.MARK + identity + pickle.TUPLE + pickle.BINPERSID + view


@dataclasses.dataclass
class _Verbatim:
    """A part of a record that is written as these pieces."""

    pieces: list[Any]


class _Pickler:
    """Turns an object into instructions, between which stand the tensors' layouts and large arrays."""

    def __init__(self) -> None:
        self.pieces: list[Any] = [bytearray(pickle.PROTO + b"\2")]
        self._memo: dict[int, bytes] = {}  # the instruction that names each object again
        self._alive: list[Any] = []  # so that no other object gets their ids
        self._nesting = Nesting()

    def _write(self, data: bytes) -> None:
        self.pieces[-1] += data

    def _remember(self, obj: Any) -> None:
        number = struct.pack("<I", len(self._alive))
        self._alive.append(obj)
        self._memo[id(obj)] = pickle.LONG_BINGET + number
        self._write(pickle.LONG_BINPUT + number)

    def save(self, obj: Any, keys: Keys, depth: int = 0) -> None:
        """Write the instructions that leave `obj` on the stack."""
        kind = type(obj := _savable(obj))
        try:
            if kind in _ATOMS:
                self._nesting.reach(depth)
                self._write(_plain(obj))
            elif id(obj) in self._memo:
                self._nesting.again(obj, depth)
                self._write(self._memo[id(obj)])
            elif kind is str:
                self._nesting.reach(depth)
                self._write(_plain(obj))
                self._remember(obj)
            elif kind is _Verbatim:
                self.pieces += [*obj.pieces, bytearray()]
            elif kind in (list, tuple, dict):
                with self._nesting.inside(obj, depth, False):
                    self._container(obj, keys, depth)
            else:
                with self._nesting.inside(obj, depth, True):
                    self._object(obj, keys, depth)
        except Unreadable:
            raise ValueError(
                f"save: {spell(keys[:6])}... nests more than {MAX_DEPTH} deep, or contains itself"
            ) from None

    def _container(self, obj: Any, keys: Keys, depth: int) -> None:
        if type(obj) is tuple:
            self._tuple(obj, keys, depth)
            self._remember(obj)
            return
        self._write(pickle.EMPTY_LIST if type(obj) is list else pickle.EMPTY_DICT)
        self._remember(obj)
        self._fill(list(obj) if type(obj) is list else [], list(obj.items()) if type(obj) is dict else [], keys, depth)

    def _tuple(self, items: Iterable[Any], keys: Keys, depth: int) -> None:
        self._write(pickle.MARK)
        for index, item in enumerate(items):
            self.save(item, (*keys, index), depth + 1)
        self._write(pickle.TUPLE)

    def _fill(self, items: list[Any], pairs: list[tuple[Any, Any]], keys: Keys, depth: int) -> None:
        if items:
            self._write(pickle.MARK)
            for index, item in enumerate(items):
                self.save(item, (*keys, index), depth + 1)
            self._write(pickle.APPENDS)
        if pairs:
            self._write(pickle.MARK)
            for key, value in pairs:
                if type(key) is tuple or (type(key) is str and len(key) > 200):
                    self._memo.pop(id(key), None)  # `load` limits the hashing that a file's bytes may ask for
                self.save(key, (*keys, key), depth + 1)
                self.save(value, (*keys, key), depth + 1)
            self._write(pickle.SETITEMS)

    def _object(self, obj: Any, keys: Keys, depth: int) -> None:
        record = _value_record(obj)
        # `load` does not count the levels inside a value.
        inner = depth if record is None else 0
        record = record or _record(obj, keys)
        if record.module == PERSISTENT:
            raise TypeError(f"save: {spell(keys)} is the storage of a kind of tensor that minigrad lacks; leave it out")
        outer, *nested = record.name.split(".")  # protocol 2 reaches a nested class with `getattr`
        self._write(b"cbuiltins\ngetattr\n(" * len(nested) + f"c{record.module}\n{outer}\n".encode())
        self._write(b"".join(_plain(name) + pickle.TUPLE + pickle.REDUCE for name in nested))
        if record.args is not None:
            self._tuple(record.args, keys, inner)
            self._write(pickle.NEWOBJ if record.new else pickle.REDUCE)
        self._remember(obj)
        self._fill(record.items, record.pairs, keys, inner)
        if record.state is not None:
            self.save(record.state, keys, inner if type(record.state) is dict else inner + 1)
            self._write(pickle.BUILD)


def _savable(obj: Any) -> Any:
    """The object, or the plainer one that is saved in its place."""
    kind = type(obj)
    if kind in _ATOMS:
        return obj
    if kind is TorchVersion:
        return str(obj)
    if kind is defaultdict and obj.default_factory is not None and not names.is_plain_type(obj.default_factory):
        return dict(obj)  # its factory is code
    if issubclass(kind, tuple) and kind not in (tuple, Size) and names.public_name(kind) is None:
        return tuple(obj)  # such as what `max` returns
    # Being compiled is no part of the state of a module, or of a function such as its `forward`.
    if issubclass(kind, nn.Module) and "_orig_mod" in vars(kind):
        return _savable(obj._orig_mod)
    if kind is Compiled:
        return _savable(obj.__wrapped__)
    return obj


def _value_record(obj: Any) -> Pickled | None:
    """How to make a tensor, an array or another value that holds no objects."""
    kind = type(obj)
    if isinstance(obj, Tensor) and not _attributes(obj):
        return _tensor_record(obj, {})
    if kind is bytes:
        return Pickled("_codecs", "encode", (obj.decode("latin-1"), "latin1"))
    if kind is dtypes.dtype or kind is memory_format:
        return Pickled("torch", obj._name)
    if kind is device:
        return Pickled("torch", "device", (obj.type,) if obj.index is None else (obj.type, obj.index))
    if kind is Size:
        return Pickled("torch", "Size", (tuple(obj),))
    if kind in (np.ndarray, np.memmap) and not obj.dtype.hasobject:
        large = _Verbatim([pickle.BINBYTES8 + struct.pack("<Q", obj.nbytes), np.asarray(obj)])
        state = 1, obj.shape, obj.dtype, False, large if obj.nbytes >= _LARGE_ARRAY else obj.tobytes()
        return Pickled("numpy._core.multiarray", "_reconstruct", (np.ndarray, (0,), b"b"), state=state)
    return None


def _tensor_record(x: Tensor, attributes: dict[str, Any]) -> Pickled:
    if x._is_sparse:
        return sparse.record(x)
    layout = _Verbatim([Layout(x.detach(), x.stride())])
    is_parameter = isinstance(x, nn.Parameter)
    dense = Pickled("torch._utils", "_rebuild_tensor_v2", (layout, x.requires_grad and not is_parameter, OrderedDict()))
    if is_parameter:
        name = "_rebuild_parameter_with_state" if attributes else "_rebuild_parameter"
        return Pickled("torch._utils", name, (dense, x.requires_grad, OrderedDict(), *filter(None, [attributes])))
    if not attributes:
        return dense
    attributes |= {"_is_buffer": True} if isinstance(x, nn.Buffer) else {}
    args = Pickled(dense.module, dense.name), Pickled("torch", "Tensor"), dense.args, attributes
    return Pickled("torch._tensor", "_rebuild_from_type_v2", args)


def _record(obj: Any, keys: Keys) -> Pickled:
    """How to make any other object: mostly as it tells pickle."""
    if isinstance(obj, Pickled):
        return obj
    if isinstance(obj, Tensor):
        return _tensor_record(obj, _attributes(obj))
    if isinstance(obj, Placeholder):
        attributes = {name: value for name, value in vars(obj).items() if name != "pickled"}
        if isinstance(obj, ModulePlaceholder):
            return dataclasses.replace(obj.pickled, state=models.state_of(obj, attributes))
        return dataclasses.replace(obj.pickled, state=attributes) if type(obj.pickled.state) is dict else obj.pickled
    if isinstance(obj, type) or (isinstance(obj, _FUNCTIONS) and not _is_bound(obj)):
        return _name(obj, obj, keys)
    if isinstance(obj, enum.Enum):
        return dataclasses.replace(_name(type(obj), obj, keys), args=(obj._value_,))
    return _reduced(obj, keys)


def _is_bound(function: Any) -> bool:
    return not isinstance(getattr(function, "__self__", None), types.ModuleType | None)


def _reduced(obj: Any, keys: Keys) -> Pickled:
    try:
        recipe: Any = copyreg.dispatch_table.get(type(obj), lambda obj: obj.__reduce_ex__(2))(obj)
    except (TypeError, pickle.PicklingError) as error:
        raise _refusal(obj, keys, f"leave it out ({error})") from error
    if isinstance(recipe, str):  # its name in its module
        return Pickled(getattr(obj, "__module__", "builtins"), recipe)
    recipe += (None,) * (6 - len(recipe))
    function, args, state, items, pairs, setter = recipe
    if setter is not None:
        raise _refusal(obj, keys, "save its data instead")
    is_new = function is copyreg.__newobj__  # type: ignore[attr-defined]
    if is_new:
        function, *args = args
    elif isinstance(function, types.MethodType):
        function, args = Pickled("operator", "call"), (function, *args)
    if isinstance(obj, nn.Module) and is_new and isinstance(state, dict):
        state = models.state_of(obj, state)
    named = function if isinstance(function, Pickled) else _name(function, obj, keys)
    return Pickled(named.module, named.name, tuple(args), is_new, state, list(items or ()), list(pairs or ()))


def _name(named: Any, obj: Any, keys: Keys) -> Pickled:
    """The record of a class or a function, which is `obj` or makes it."""
    if named is Tensor:
        return Pickled("torch", "Tensor")
    if "<" in getattr(named, "__qualname__", "<") and not isinstance(named, type):
        raise _refusal(obj, keys, "a checkpoint holds no code, so define it with `def` at the top of a module")
    if (name := names.public_name(named)) is None:
        raise _refusal(obj, keys, "save its state_dict() instead" if hasattr(obj, "state_dict") else "leave it out")
    return Pickled(*name)


def _refusal(obj: Any, keys: Keys, advice: str) -> TypeError:
    return TypeError(f"save: {spell(keys)} is a {type(obj).__qualname__}, which cannot be saved; {advice}")
