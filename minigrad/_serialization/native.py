"""safetensors, with the structure around the tensors as JSON in its metadata."""

from __future__ import annotations

import json
import math
import re
import shutil
import tempfile
import zlib
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import safetensors

from .._base import dtypes
from .._base.devices import device
from .._tensor import Size, Tensor
from ..nn import Parameter
from ..ops._pairs import view_as_real
from ..version import TorchVersion
from .restore import MAX_DEPTH, Keys, Restorer, Unreadable, array_over, check_depth, plain_dtype, spell, trainable
from .storages import address, chunks

VERSION = "1"
_VERSION_KEY, _STRUCTURE_KEY, _CHECKSUM_KEY = "minigrad.version", "minigrad.structure", "minigrad.crc32"
_MAX_HEADER = 100_000_000  # safetensors reads no longer one
_NOT_MARKS = bytes(set(range(256)) - set(b'"[]{}'))

_DTYPES = {
    "BOOL": "bool", "U8": "uint8", "U16": "uint16", "U32": "uint32", "U64": "uint64", "I8": "int8", "I16": "int16",
    "I32": "int32", "I64": "int64", "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64",
    "C64": "complex64",
}  # fmt: skip
_CODES = {name: code for code, name in _DTYPES.items()}
_SEQUENCES = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset, "size": Size}
_MAPPINGS = {"dict": dict, "ordered_dict": OrderedDict, "counter": Counter}
_TAGS: dict[type, str] = {kind: tag for tag, kind in (_SEQUENCES | _MAPPINGS).items()} | {defaultdict: "dict"}


def encode(obj: Any) -> Callable[[Any], None]:
    """A function that writes `obj` to a file. What cannot be saved is refused now.

    The library's writer is not used, since it needs every tensor contiguous and on the host at once.
    """
    encoder = _Encoder(flat=isinstance(obj, dict))
    structure = json.dumps(encoder.node(obj, ()), separators=(",", ":"))
    # Hugging Face's loaders insist on a "format" that they know.
    metadata = {"format": "pt", _VERSION_KEY: VERSION, _STRUCTURE_KEY: structure, _CHECKSUM_KEY: "0" * 8}
    arrays = dict(sorted(encoder.arrays.items(), key=lambda item: -item[1].itemsize))  # so that each is aligned
    entries, end = {}, 0
    for name, x in arrays.items():
        code = _CODES[x.dtype._name if isinstance(x, Tensor) else x.dtype.name]
        entries[name] = {"dtype": code, "shape": list(x.shape), "data_offsets": [end, end + x.nbytes]}
        end += x.nbytes

    def header() -> bytes:
        text = json.dumps({"__metadata__": metadata, **entries}, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        return len(text).to_bytes(8, "little") + text

    if (start := len(header())) > 0.99 * _MAX_HEADER:
        raise ValueError(
            "save: the Python data and the tensors' names take over 99 MB as text; turn long lists into tensors or "
            "arrays, and stack small tensors"
        )

    def write(file: Any) -> None:
        if not hasattr(file, "seek"):  # the header comes first, and its checksum is known last
            with tempfile.TemporaryFile() as spool:
                write(spool)
                spool.seek(0)
                shutil.copyfileobj(spool, file)
            return
        file.seek(start)
        sums = dict.fromkeys(arrays, 0)
        for name, x in arrays.items():
            for chunk in chunks(x):
                sums[name] = zlib.crc32(chunk, sums[name])
                file.write(chunk)
        metadata[_CHECKSUM_KEY] = _checksum(metadata, entries, sums)
        file.seek(0)
        file.write(header())

    return write


def _checksum(metadata: dict[str, str], entries: dict[str, Any], sums: dict[str, int]) -> str:
    """Of the content alone, so that it still holds when another program has laid the file out anew."""
    arrays = [[name, entries[name]["dtype"], entries[name]["shape"], sums[name]] for name in sorted(sums)]
    content = [metadata.get(_VERSION_KEY), metadata.get(_STRUCTURE_KEY), arrays]
    return f"{zlib.crc32(json.dumps(content, separators=(',', ':')).encode()):08x}"


class _Encoder:
    """Splits an object into a JSON tree and the arrays that the tree names."""

    def __init__(self, flat: bool) -> None:
        self.arrays: dict[str, Tensor | np.ndarray] = {}
        self._flat = flat
        self._names: dict[Hashable, str] = {}

    def node(self, obj: Any, keys: Keys) -> Any:
        kind = type(obj)  # exactly, since a subclass would come back without its behaviour
        if len(keys) > MAX_DEPTH:
            raise ValueError(f"save: {spell(keys[:6])}... nests more than {MAX_DEPTH} deep, or contains itself")
        if obj is None or kind in (bool, str, TorchVersion):
            return obj
        if kind is int:
            return obj if abs(obj) <= 1 << 53 else {"int": hex(obj)}
        if kind is float:
            return obj if math.isfinite(obj) else {"float": repr(obj)}
        if (tag := _TAGS.get(kind)) in _SEQUENCES:
            return {tag: [self.node(item, (*keys, index)) for index, item in enumerate(obj)]}
        versions = vars(obj).get("_metadata") if kind is OrderedDict else None
        if isinstance(versions, dict) and any(entry != {"version": 1} for entry in versions.values()):
            return {"versioned": [self.node(OrderedDict(obj), keys), self.node(versions, (*keys, "_metadata"))]}
        if tag in _MAPPINGS:
            return {tag: [[self.node(key, (*keys, key)), self.node(item, (*keys, key))] for key, item in obj.items()]}
        if isinstance(obj, Tensor) and not obj._is_sparse:
            return self._tensor(obj, keys)
        if kind in (np.ndarray, np.memmap) or isinstance(obj, np.generic):
            return self._array(obj, keys)
        if kind is bytes:
            return {"bytes": self._store(np.frombuffer(obj, np.uint8), keys)}
        if kind is dtypes.dtype:
            return {"dtype": obj._name}
        if kind is device:
            return {"device": str(obj)}
        advice = "save its state_dict()" if hasattr(kind, "state_dict") else "convert it to plain data"
        raise TypeError(
            f"save: {spell(keys)} is a {kind.__qualname__}, which cannot be saved as safetensors; {advice}, or give "
            "the file a name that ends in .pt"
        )

    def _tensor(self, x: Tensor, keys: Keys) -> dict[str, Any]:
        view = x.device, address(x), x.shape, x._array.strides, x.dtype
        as_pairs = x.dtype is dtypes.complex128  # safetensors has no such dtype
        name = self._names.get(view) if x.numel() else None
        if name is None:
            name = self._names[view] = self._store(view_as_real(x.detach()) if as_pairs else x.detach(), keys)
        elif self._flat and len(keys) == 1:  # other readers know nothing of ties, and need every key of a state_dict
            self._store(self.arrays[name], keys)
        tag = "parameter" if isinstance(x, Parameter) else "tensor"
        return {tag: [name, str(x.device), x.requires_grad] + (["complex"] if as_pairs else [])}

    def _array(self, value: Any, keys: Keys) -> dict[str, Any]:
        array = np.asarray(value)
        if array.dtype.name in _DTYPES.values():
            fields: list[Any] = [self._store(array.astype(array.dtype.newbyteorder("<"), copy=False), keys)]
        elif array.dtype.kind in "USMmcf" and _comes_back(array):  # safetensors has no such dtype, so it gets the bytes
            fields = [self._store(np.frombuffer(array.tobytes(), np.uint8), keys), array.dtype.str, array.shape]
        else:
            raise TypeError(
                f"save: {spell(keys)} is a NumPy array of dtype {array.dtype}, which cannot be saved; "
                "convert it with astype() or tolist()"
            )
        return {"scalar" if isinstance(value, np.generic) else "array": fields}

    def _store(self, array: Tensor | np.ndarray, keys: Keys) -> str:
        name = ".".join(map(str, keys)).encode(errors="replace").decode() if keys else "value"
        while name in self.arrays or name == "__metadata__":
            name += f"#{len(self.arrays)}"
        self.arrays[name] = array
        return name


def _comes_back(array: np.ndarray) -> bool:
    """Whether `load` would take the array's bytes. It would not for the 8-bit floats of ml_dtypes, for one."""
    try:
        return array_over(array.tobytes(), plain_dtype(array.dtype.str, ""), array.shape, "").dtype == array.dtype
    except (Unreadable, TypeError):
        return False


def decode(data: bytes, restorer: Restorer) -> Any:
    """The object in a file of ours, or the dict of tensors in any other safetensors file."""
    start = 8 + int.from_bytes(data[:8], "little")
    if start > len(data):
        raise Unreadable(f"is truncated: its header alone needs {start} bytes, and it has {len(data)}")
    if start - 8 > _MAX_HEADER:
        raise Unreadable(f"has a header of {start - 8} bytes, and safetensors allows {_MAX_HEADER}")
    header = parse_json(data[8:start])
    metadata = header.pop("__metadata__", None) or {}
    if (version := metadata.get(_VERSION_KEY, VERSION)) != VERSION:
        raise Unreadable(f"has format version {version}, and this minigrad reads version {VERSION}; upgrade minigrad")
    if (end := start + max((entry["data_offsets"][1] for entry in header.values()), default=0)) > len(data):
        raise Unreadable(f"is truncated: its header describes {end} bytes, and it has {len(data)}")
    try:
        entries = dict(safetensors.deserialize(data))
    except safetensors.SafetensorError as error:
        raise Unreadable(f"is a damaged safetensors file ({error})") from None
    if _CHECKSUM_KEY in metadata:
        sums = {name: zlib.crc32(entry["data"]) for name, entry in entries.items()}
        if metadata[_CHECKSUM_KEY] != _checksum(metadata, header, sums):
            raise Unreadable(
                "is damaged: its content does not match its checksum; fetch it again, or if another program changed it "
                f"on purpose, have that leave out the metadata entry {_CHECKSUM_KEY!r}"
            )
    arrays = {name: _as_array(name, entry) for name, entry in entries.items()}
    if _VERSION_KEY not in metadata:
        return {name: restorer.tensor_or_array(arrays[name], name) for name in header}
    return _Decoder(arrays, restorer).value(parse_json(metadata[_STRUCTURE_KEY].encode()), 0)


def parse_json(text: bytes) -> Any:
    """The depth is measured first: in a script that has raised the recursion limit, `json` overflows the C stack."""
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(bytes.maketrans(b"{}", b"[]"), _NOT_MARKS), np.uint8)
    brackets = marks[(marks != ord('"')) & ~np.logical_xor.accumulate(marks == ord('"'))]
    depths = np.cumsum(np.where(brackets == ord("["), np.int8(1), np.int8(-1)), dtype=np.int32)
    check_depth((depths.max(initial=0) - 1) // 3)  # a dict of ours takes three brackets
    return json.loads(text.decode())


def _as_array(name: str, entry: dict[str, Any]) -> np.ndarray:
    if entry["dtype"] not in _DTYPES:
        raise Unreadable(f"holds {name!r} as {entry['dtype']}, a dtype that minigrad lacks; convert it to float32")
    spelling = _DTYPES[entry["dtype"]]
    dtype = dtypes.bfloat16._numpy if spelling == "bfloat16" else np.dtype(spelling)
    return array_over(entry["data"], dtype.newbyteorder("<"), tuple(entry["shape"]), name).astype(dtype, copy=False)


class _Decoder:
    """The inverse of `_Encoder`."""

    def __init__(self, arrays: dict[str, np.ndarray], restorer: Restorer) -> None:
        self._arrays, self._restorer = arrays, restorer
        self._made: dict[Hashable, Any] = {}

    def value(self, node: Any, depth: int) -> Any:
        check_depth(depth)
        if not isinstance(node, dict | list):
            return node
        if isinstance(node, list) or len(node) != 1:
            raise Unreadable("is damaged: its structure has a node that is not an object with one key")
        ((tag, content),) = node.items()
        if tag in _SEQUENCES and isinstance(content, list):
            return _SEQUENCES[tag](self.value(item, depth + 1) for item in content)
        if tag in _MAPPINGS and isinstance(content, list) and all(isinstance(pair, list) for pair in content):
            return _MAPPINGS[tag]({self.value(key, depth + 1): self.value(item, depth + 1) for key, item in content})
        if tag == "versioned" and isinstance(content, list) and len(content) == 2:
            state, versions = self.value(content[0], depth + 1), self.value(content[1], depth + 1)
            if type(state) is OrderedDict and isinstance(versions, dict):
                vars(state)["_metadata"] = versions
                return state
        spelling = json.dumps(node)  # so that a Parameter that was saved twice comes back as one
        if spelling not in self._made:
            self._made[spelling] = self._leaf(tag, content)
        return self._made[spelling]

    def _leaf(self, tag: str, content: Any) -> Any:
        match tag, content:
            case "int", str(digits):
                return int(digits, 16)
            case "float", "inf" | "-inf" | "nan":
                return float(content)
            case "tensor" | "parameter", [str(name), str(place), bool(requires_grad), *pairs]:
                if (array := self._array(name)).dtype.name not in dtypes.BY_NAME:
                    raise Unreadable(f"is damaged: {name!r} is called a tensor, and no tensor holds {array.dtype}")
                if pairs and (pairs, array.dtype, array.shape[-1:]) != (["complex"], np.float64, (2,)):
                    raise Unreadable(f"is damaged: {name!r} is called complex, and does not hold pairs of float64")
                array = array.view(np.complex128)[..., 0] if pairs else array
                x = trainable(self._restorer.tensor(array, name, place), requires_grad)
                return Parameter(x, requires_grad) if tag == "parameter" else x
            case "array" | "scalar", [str(name)]:
                array = self._take(name)
                return array[()] if tag == "scalar" else array
            case "array" | "scalar", [str(name), str(spelling), list(shape)]:
                array = array_over(self._take(name), plain_dtype(spelling, name), tuple(shape), name)
                return array[()] if tag == "scalar" else array
            case "bytes", str(name):
                return self._take(name).tobytes()
            case "dtype", str(name) if name in dtypes.BY_NAME:
                return dtypes.BY_NAME[name]
            case "device", str(name) if re.fullmatch(r"(cpu|cuda)(:\d+)?", name):
                return device(name)
        raise Unreadable(f"is damaged: its structure has a malformed {tag!r} node")

    def _array(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            raise Unreadable(f"is damaged: its structure names an array {name!r} that is missing or already used")
        return self._arrays[name]

    def _take(self, name: str) -> np.ndarray:
        """Only tensors share an array. Other nodes may copy theirs, and many could ask for one large array."""
        array = self._array(name)
        del self._arrays[name]
        return array
