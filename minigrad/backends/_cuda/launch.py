"""The one way to a CUDA kernel. CuPy checks no argument, so a `Launcher` holds each to the kernel's C signature.

| parameter | argument |
|---|---|
| `Index n`, `double x` | a Python number |
| `Fresh<double> x`, `Fresh<Bits> key` | a Python number, or the `Slot` that holds it |
| `S* out /* rows * width */` | a contiguous array of that dtype and size; a `const` one is copied if it has gaps |
| `S* out /* strided */` | any array of that dtype, or None; its walk was planned from its own layout |
| `List<Index>`, `List<S*>` | a sequence of those |
| `Walk<N>`, another struct | a `Walk`, or a NamedTuple of integers |
| `Faults* faults` | none: the launcher adds it |
"""

from __future__ import annotations

import functools
import re
import struct
from collections.abc import Callable, Sequence
from importlib import resources
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._errors import DeviceError, DTypeError, ShapeError
from .._interface import Array
from .walks import USUAL_RANK, Walk, by_value

if TYPE_CHECKING:
    from .backend import CudaBackend

THREADS = 256
MOST_BLOCKS = 1 << 16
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
    """A file of the `source` folder."""
    return (resources.files(__package__) / "source" / name).read_text()


class Slot:
    """The place in device memory of a number that changes between the runs of a graph. Only a kernel can read it."""

    def __init__(self, address: int, kind: type) -> None:
        self.address, self.kind = address, kind

    def __bool__(self, *other: object) -> bool:
        raise TypeError("an op decides by a number that changes between runs")

    __eq__ = __bool__


class Program:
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
    """One kernel of a program. CuPy compiles the program at the first launch, and caches it on disk."""

    def __init__(self, program: Program, name: str) -> None:
        signature = re.search(rf"^KERNEL {name}\((.*?)\) {{$", program.source, re.DOTALL | re.MULTILINE)
        if not signature:
            raise AttributeError(f"no CUDA kernel is called {name}")
        self.name, self.program, self.backend = name, program, program.backend
        parameters: list[Any] = [_PARAMETER.fullmatch(text) for text in signature[1].split(",")]
        self.may_fault = parameters[-1]["type"] == "Faults*"
        parameters = parameters[: len(parameters) - self.may_fault]
        self.converters = [self._converter(*parameter.group("type", "name", "size")) for parameter in parameters]
        sized = [p for p in parameters if p["size"] not in (None, "strided")]
        found = [f"[x.size for x in {p['name']}]" if "List" in p["type"] else f"{p['name']}.size" for p in sized]
        # The sizes are expressions in our own source files. One function for them all costs a launch the least.
        names, wanted = ", ".join(p["name"] for p in parameters), ", ".join(p["size"] for p in sized)
        self.sizes = eval(f"lambda {names}: ([{', '.join(found)}], [{wanted}])", {"lengths": _lengths})
        self.kernel = self.backend.xp.RawKernel(program.source, name, program.options)

    def __call__(self, count: int, *arguments: Any, threads: int = THREADS) -> None:
        """Run about `count` threads, in blocks of `threads`."""
        found, wanted = self.sizes(*arguments)
        if found != wanted:
            raise ShapeError(f"{self.name}: the kernel needs arrays of sizes {wanted}, got {found}")
        if not count:
            return
        copies: list[Array] = []  # alive until the launch, so that the pool cannot hand their memory out again
        values = [convert(argument, copies) for convert, argument in zip(self.converters, arguments)]
        if self.may_fault:
            values.append(self.backend.faults.record)
        self.kernel((min(-(-count // threads), MOST_BLOCKS),), (threads,), tuple(values))
        if self.may_fault:
            self.backend.faults.expect()

    def _converter(self, kind: str, name: str, size: str | None) -> Callable[[Any, list[Array]], Any]:
        program, length = self.program, self.program.constants["LENGTH"]
        if pointer := _POINTER.fullmatch(kind):
            check = self._array_check(name, program.types[pointer["to"]], size != "strided", bool(pointer["const"]))
            if pointer["list"]:
                return lambda arrays, copies: by_value([check(x, copies).data.ptr for x in arrays], length)
            return check
        if kind in program.types:  # CuPy passes Python's numbers as 64 bits
            cast = {INT64: int, FLOAT64: float}[program.types[kind]]
            return lambda number, _: cast(number)
        if kind.startswith("Fresh<"):
            return functools.partial(_fresh, *_FRESH[kind[6:-1]])
        if kind == "List<Index>":
            return lambda numbers, _: _cached_by_value(tuple(numbers), length)
        if kind.startswith("Walk<"):
            words = 2 + program.constants["RANK"] * (1 + eval(kind[5:-1], dict(program.constants)))
            return lambda walk, _: self._checked_walk(walk, words)
        fields = re.findall(rf"struct {kind} {{ Index (.*); }};", program.source)[0].count(",") + 1
        return lambda numbers, _: _cached_by_value(numbers, fields)

    def _checked_walk(self, walk: Walk, words: int) -> np.ndarray:
        if walk.packed.nbytes != 8 * words:
            raise ShapeError(f"{self.name}: the walk was planned for another kernel")
        return walk.packed

    def _array_check(self, name: str, dtype: np.dtype, dense: bool, const: bool) -> Callable[[Any, list[Array]], Any]:
        backend, what = self.backend, f"{self.name}: the kernel's `{name}`"
        array_type: Any = backend.array_type

        def check(array: Array, copies: list[Array]) -> Array:
            if array is None:
                return None
            if not isinstance(array, array_type) or (array.data.device_id != backend.index and array.size):
                raise DeviceError(f"{what} must be on {backend.device}; move it with .to(device)")
            if array.dtype != dtype:
                raise DTypeError(f"{what} must be {dtype}, not {array.dtype}")
            if array.data.ptr % dtype.itemsize:  # reading it would end every later use of the GPU in this process
                raise ShapeError(f"{what} is not aligned to its {dtype} elements; import a copy of its bytes")
            if dense and not array.flags.c_contiguous:
                if not const:
                    raise ShapeError(f"{what} must be contiguous, not of strides {array.strides}")
                copies.append(array := backend.copy(array))
            return array

        return check


_cached_by_value = functools.lru_cache(1024)(by_value)
_FRESH = {"double": (float, struct.Struct("dQ").pack), "Bits": (int, struct.Struct("QQ").pack)}
_FRESH_DTYPE = np.dtype("V16")


def _fresh(kind: type, pack: Callable[..., bytes], number: Any, copies: list[Array]) -> np.ndarray:
    there = type(number) is Slot and number.kind is kind
    return np.frombuffer(pack(0, number.address) if there else pack(kind(number), 0), _FRESH_DTYPE)


def _lengths(ends: Sequence[int]) -> list[int]:
    return [end - start for start, end in zip((0, *ends), ends)]
