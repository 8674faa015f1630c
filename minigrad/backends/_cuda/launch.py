"""The one way to a CUDA kernel. CuPy checks no argument, so a `Launcher` holds each to the kernel's C signature.

| parameter | argument |
|---|---|
| `Index n`, `double x` | a Python number |
| `Fresh<double> x`, `Fresh<Bits> key` | a Python number, or the `TableSlot` that holds it |
| `S* out /* rows * width */` | a contiguous array of that dtype and size, or None; a `const` one with gaps is copied |
| `S* out /* strided */` | any array of that dtype, or None; its strides were planned from its own layout |
| `List<Index>`, `List<S*>` | a tuple of integers; a sequence of arrays |
| `Walk<N>`, another struct | a `Walk`; a tuple of integers |
| `Ticket* tickets`, `Faults* faults` | none: the launcher adds them |
"""

from __future__ import annotations

import functools
import operator
import re
import struct
from collections.abc import Callable, Sequence
from importlib import resources
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._base.errors import DeviceError, DTypeError, ShapeError
from .._interface import Array, Shape
from .layouts import USUAL_RANK

if TYPE_CHECKING:
    from .backend import CudaBackend

THREADS = 256
MOST_BLOCKS = 1 << 16
TICKETS = 2048  # that a launch may use: see prelude.cuh
PACK = 16  # the bytes that one instruction can load
# A product contracted with a later sum would round unlike two ops: a * a - b * b could be negative where a equals b.
UNCONTRACTED = ("--fmad=false",)

C_TYPES = {
    "bool": "bool", "uint8": "unsigned char", "int8": "signed char", "int16": "short", "int32": "int",
    "int64": "Index", "float16": "Half", "bfloat16": "BFloat", "float32": "float", "float64": "double",
}  # fmt: skip
FLOAT32, FLOAT64, INT32, INT64 = (np.dtype(name) for name in ("float32", "float64", "int32", "int64"))
_PARAMETER = re.compile(r"\s*(?P<type>[^/]+?) (?P<name>\w+)\s*(?:/\* (?P<size>.+) \*/)?\s*")
_POINTER = re.compile(r"(?P<list>List<)?(?P<const>const )?(?P<to>\w+)\*>?")


def is_float(dtype: np.dtype) -> bool:
    """Whether the dtype is floating-point. NumPy gives bfloat16 the kind "V"."""
    return dtype.kind in "fV"


def arithmetic(dtype: np.dtype) -> np.dtype:
    """The dtype in which a kernel works on this one."""
    return FLOAT32 if is_float(dtype) and dtype.itemsize == 2 else dtype


def number_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype in which a Python number travels to a kernel that works on this one."""
    return FLOAT64 if is_float(dtype) else INT64


@functools.cache
def read_source(name: str) -> str:
    """A file of the `source` folder, with those that it includes."""
    text = (resources.files(__package__) / "csrc" / name).read_text()
    return re.sub(r'^#include "(.*)"$', lambda included: read_source(included[1]), text, flags=re.MULTILINE)


def by_value(words: Sequence[int], length: int) -> np.ndarray:
    """A struct of `length` 64-bit integers, the last ones zero, in the form that CuPy passes by value."""
    return np.frombuffer(struct.pack(f"{len(words)}q{8 * (length - len(words))}x", *words), f"V{8 * length}")


class TableSlot:
    """The place in device memory of a number that changes between the runs of a graph. Only a kernel can read it."""

    def __init__(self, address: int, kind: type) -> None:
        self.address, self.kind = address, kind

    def __bool__(self, *other: object) -> bool:
        raise TypeError("an op decides by a number that changes between runs")

    __eq__ = __bool__


class Library:
    """Source text with its types and constants. Each attribute launches the kernel of that name."""

    def __init__(self, backend: CudaBackend, text: str, options: tuple[str, ...] = (), **names: Any) -> None:
        self.backend, self.options, self.constants = backend, options, {"RANK": USUAL_RANK, "LENGTH": 1}
        self.types = {"Index": INT64, "int": INT32, "double": FLOAT64}
        if "S" in names:
            names = {"T": arithmetic(names["S"]), "Number": number_dtype(names["S"]), **names}
        typedefs = ""
        for name, value in names.items():
            if isinstance(value, np.dtype):
                self.types[name] = value
                typedefs += f"typedef {C_TYPES[value.name]} {name};\n"
            else:
                self.constants[name] = int(value)
        defines = "".join(f"#define {name} {value}\n" for name, value in self.constants.items())
        self.source = defines + read_source("prelude.cuh") + typedefs + text

    def __getattr__(self, name: str) -> Launcher:
        launcher = vars(self)[name] = Launcher(self, name)
        return launcher


class Launcher:
    """One kernel of a library. CuPy compiles the library at the first launch, and caches it on disk."""

    def __init__(self, library: Library, name: str) -> None:
        signature = re.search(rf"^KERNEL {name}\((.*?)\) {{$", library.source, re.DOTALL | re.MULTILINE)
        if not signature:
            raise AttributeError(f"no CUDA kernel is called {name}")
        self.name, self.library, self.backend = name, library, library.backend
        parameters: list[Any] = [_PARAMETER.fullmatch(text) for text in signature[1].split(",")]
        self.may_fault, self.takes_tickets = "Faults*" in signature[1], "Ticket*" in signature[1]
        parameters = parameters[: len(parameters) - self.may_fault - self.takes_tickets]
        self.converters = [self._converter(*parameter.group("type", "name", "size")) for parameter in parameters]
        # The sizes are expressions in our own source files. One function for them all costs a launch the least.
        fits = [
            f"tuple([x.size for x in {p['name']}]) == ({p['size']})" if "List" in p["type"]
            else f"({p['name']} is None or {p['name']}.size == {p['size']})"
            for p in parameters if p["size"] not in (None, "strided")
        ]  # fmt: skip
        self.sizes_fit = eval(f"lambda {', '.join(p['name'] for p in parameters)}: {' and '.join(fits) or True}")
        self.kernel = self.backend.xp.RawKernel(library.source, name, library.options)

    def __call__(self, count: int, *arguments: Any, threads: int = THREADS) -> None:
        """Run about `count` threads, in blocks of `threads`."""
        if not self.sizes_fit(*arguments):
            found = [getattr(x, "shape", x) for x in arguments]
            raise ShapeError(f"{self.name}: the sizes of the kernel's arguments do not fit together: {found}")
        if not count:
            return
        # This also keeps copies alive until the launch, so that the pool cannot hand their memory out again.
        values = [*map(operator.call, self.converters, arguments)]
        if self.takes_tickets:
            values.append(self.backend.tickets())
        if self.may_fault:
            values.append(self.backend.faults.record)
            self.backend.faults.expect()
        self.kernel(grid(count, threads), (threads,), tuple(values))

    def _converter(self, kind: str, name: str, size: str | None) -> Callable[[Any], Any]:
        library, length = self.library, self.library.constants["LENGTH"]
        if pointer := _POINTER.fullmatch(kind):
            check = self._array_check(name, library.types[pointer["to"]], size != "strided", bool(pointer["const"]))
            if not pointer["list"]:
                return check
            # Only addresses travel, which would not keep a copy alive.
            check = self._array_check(name, library.types[pointer["to"]], size != "strided", False)
            addresses = self._struct(length)
            return lambda arrays: addresses(tuple([check(x).data.ptr for x in arrays]))
        if kind in library.types:  # CuPy passes Python's numbers as 64 bits
            return {INT64: int, FLOAT64: float}[library.types[kind]]
        if kind.startswith("Fresh<"):
            return functools.partial(self._fresh, *_FRESH[kind[6:-1]])
        if kind == "List<Index>":
            return self._struct(length)
        if kind.startswith("Walk<"):
            words = 2 + library.constants["RANK"] * (1 + eval(kind[5:-1], dict(library.constants)))
            path = self._struct(words, exact=True)
            return lambda walk: path(walk.words)
        return self._struct(re.findall(rf"struct {kind} {{ Index (.*); }};", library.source)[0].count(",") + 1, True)

    def _struct(self, length: int, exact: bool = False) -> Callable[[Shape], Any]:
        """CuPy takes longer over one struct than over a whole launch, so we keep them as it has converted them."""

        @functools.lru_cache(1024)
        def converted(words: Shape) -> Any:
            if len(words) > length or (exact and len(words) < length):
                raise ShapeError(f"{self.name}: an argument was planned for another kernel")
            return self.backend.xp.cuda.function.CNumpyArray(by_value(words, length))

        return converted

    def _fresh(self, kind: type, layout: struct.Struct, number: Any) -> Any:
        there = type(number) is TableSlot and number.kind is kind
        packed = layout.pack(0, number.address) if there else layout.pack(kind(number), 0)
        return _converted_bytes(self.backend, packed)

    def _array_check(self, name: str, dtype: np.dtype, dense: bool, may_copy: bool) -> Callable[[Array], Array]:
        backend, what = self.backend, f"{self.name}: the kernel's `{name}`"
        array_type: Any = backend.array_type
        index, itemsize = backend.index, dtype.itemsize

        def check(array: Array) -> Array:
            if array is None:
                return None
            if not isinstance(array, array_type) or (array.data.device_id != index and array.size):
                raise DeviceError(f"{what} must be on {backend.device}; move it with .to(device)")
            if array.dtype is not dtype and array.dtype != dtype:
                raise DTypeError(f"{what} must be {dtype}, not {array.dtype}")
            if array.data.ptr % itemsize:
                raise misaligned(what, dtype)
            if dense and not array._c_contiguous:  # `flags` takes ten times as long
                if not may_copy:
                    raise ShapeError(f"{what} must be contiguous, not of strides {array.strides}")
                return backend.copy(array)
            return array

        return check


def grid(count: int, threads: int = THREADS) -> tuple[int]:
    """The blocks for about `count` threads."""
    blocks = -(-count // threads)
    return (blocks if blocks < MOST_BLOCKS else MOST_BLOCKS,)


def misaligned(what: str, dtype: np.dtype) -> ShapeError:
    """The error for an array that no kernel may read: that would end every later use of the GPU in this process."""
    return ShapeError(f"{what} is not aligned to its {dtype} elements; import a copy of its bytes")


_FRESH = {"double": (float, struct.Struct("dQ")), "Bits": (int, struct.Struct("QQ"))}


@functools.lru_cache(256)
def _converted_bytes(backend: CudaBackend, packed: bytes) -> Any:
    return backend.xp.cuda.function.CNumpyArray(np.frombuffer(packed, f"V{len(packed)}"))
