"""What the real CuPy wheel and NVRTC can check with no GPU."""

import functools
import inspect
import re
import types
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad.backends import _cuda
from minigrad.backends._cuda import executor, join
from minigrad.backends._cuda.backend import CudaBackend
from minigrad.backends._cuda.elementwise import library_for
from minigrad.backends._cuda.executor import graphs, loops
from minigrad.backends._cuda.kernels import updates
from minigrad.backends._cuda.launch import C_TYPES, Library, by_value, is_float, read_source
from minigrad.backends._cuda.layouts import USUAL_RANK
from minigrad.backends._program import Loop, Number, Step, Storage, Term

from ...support.fake_cupy import cupy as fake
from ...support.fake_cupy import streams
from ...support.formulas import elementwise_ops, operand_count

WHEELS = "pip install cupy-cuda13x 'nvidia-cuda-nvrtc==13.0.*' 'nvidia-cuda-runtime==13.0.*'"
DTYPES = {name: getattr(mg, name)._numpy for name in C_TYPES}
FLOATS = [dtype for dtype in DTYPES.values() if is_float(dtype)]
F32, I64, BOOL = DTYPES["float32"], DTYPES["int64"], DTYPES["bool"]


@pytest.fixture(scope="module")
def cupy():
    module = pytest.importorskip("cupy", reason=f"needs the CuPy wheel, but no GPU: {WHEELS}")
    if module is fake:
        pytest.skip("--fake-cupy hides the real CuPy")
    return module


@pytest.fixture(scope="module")
def compile_for_h100(cupy):
    """Compiles libraries as `RawKernel` would. Together, since NVRTC takes long to start."""
    from cupy._core.core import assemble_cupy_compiler_options
    from cupy.cuda import nvrtc

    try:
        nvrtc.getVersion()
        flags = [*assemble_cupy_compiler_options(()), "-ftz=true", "--device-as-default-execution-space"]
    except (RuntimeError, ImportError) as error:
        pytest.skip(f"needs NVRTC and the CUDA headers ({error}): {WHEELS}")

    def compile_all(libraries, result=nvrtc.getCUBIN, arch="sm_90"):
        sources = [library.source for library in libraries]
        if len(sources) > 1:
            sources = [apart(source, number) for number, source in enumerate(sources)]
        unit = nvrtc.createProgram("".join(sources), "check.cu", [], [])
        try:
            nvrtc.compileProgram(unit, [*flags, *libraries[0].options, f"-arch={arch}", "--ptxas-options=-v"])
            return result(unit), nvrtc.getProgramLog(unit)
        except nvrtc.NVRTCError:
            pytest.fail(nvrtc.getProgramLog(unit), pytrace=False)
        finally:
            nvrtc.destroyProgram(unit)

    return compile_all


def apart(source, number):
    forgotten = "".join(f"#undef {name}\n" for name in re.findall(r"^#define (\w+)", source, re.MULTILINE))
    unique = re.sub(r"^KERNEL (\w+)", rf"KERNEL \1_{number}", source, flags=re.MULTILINE)
    return f"namespace unit_{number} {{\n{unique}}}\n{forgotten}"


F16, F64 = DTYPES["float16"], DTYPES["float64"]
SMALL_TILE, LARGE_TILE = {"ROWS": 2, "COLUMNS": 2}, {"ROWS": 4, "COLUMNS": 4}
WINDOW = {"TAPS_Y": 3, "TAPS_X": 3, "STRIDE_Y": 1, "STRIDE_X": 2, "DILATION_Y": 1, "DILATION_X": 1}
TILINGS = [{"S": F32, **LARGE_TILE}, {"S": F16, "ROWS": 2, "COLUMNS": 4}, {"S": F64, **SMALL_TILE}]
VARIANTS = {
    "attention.cu": [
        {"S": F32, "M": F32, "MASK": 0, "DROPOUT": 0, **LARGE_TILE},
        {"S": DTYPES["bfloat16"], "M": BOOL, "MASK": 1, "DROPOUT": 1, **SMALL_TILE},
        {"S": F64, "M": F16, "MASK": 2, "DROPOUT": 0, **SMALL_TILE},
    ],
    "conv.cu": [{**tiling, **WINDOW} for tiling in TILINGS],
    "graphs.cu": [{"LENGTH": graphs.LENGTH}],
    "indexing.cu": [
        *[{"S": dtype, "LENGTH": 1, "ACCUMULATE": False} for dtype in DTYPES.values()],
        *[{"S": dtype, "LENGTH": 3, "ACCUMULATE": True} for dtype in DTYPES.values() if dtype.itemsize >= 4],
    ],
    "integers.cu": [{"S": I64}, {"S": DTYPES["int32"]}],
    "join.cu": [{"S": dtype, "LENGTH": join.LENGTH} for dtype in DTYPES.values()],
    "normal.cu": [{"S": F64, "Out": dtype} for dtype in FLOATS],
    "norms.cu": [{"S": dtype} for dtype in FLOATS],
    "products.cu": TILINGS,
    "random.cu": [{"S": dtype} for dtype in (*FLOATS, I64)],
    "recurrent.cu": [
        {"S": dtype, "CELL": cell, "HIDDEN": hidden, "WIDTH": width}
        for dtype, cell, hidden, width in [(F32, 3, 128, 4), (F16, 2, 99, 1), (F64, 0, 362, 2), (F32, 1, 0, 1)]
    ],
    "reduce.cu": [
        *[{"S": dtype, "Out": dtype, "HOW": n % 4, "FACTORS": 1} for n, dtype in enumerate(DTYPES.values())],
        {"S": F32, "Out": DTYPES["bfloat16"], "HOW": 0, "FACTORS": 2},
    ],
    "require.cu": [{"S": BOOL}],
    "softmax.cu": [{"S": dtype} for dtype in FLOATS],
    "sparse.cu": [{"S": dtype} for dtype in FLOATS],
    "updates.cu": [{"S": dtype, "LENGTH": updates.LENGTH, "WIDTH": 2 if dtype == F64 else 4} for dtype in FLOATS],
    "windows.cu": [{"S": dtype} for dtype in DTYPES.values()],
}
FILES = sorted({path.name for path in Path(_cuda.__file__).with_name("csrc").glob("*.cu")} - {"elementwise.cu"})


@pytest.mark.parametrize("file", FILES)
def test_every_kernel_compiles(compile_for_h100, file):
    first, *others = [Library(None, read_source(file), **names) for names in VARIANTS[file]]
    cubin, log = compile_for_h100([first])
    for name in re.findall(r"^KERNEL (\w+)", first.source, re.MULTILINE):
        assert f".text.{name}\0".encode() in cubin
    if others:
        log += compile_for_h100(others)[1]
    assert "warning" not in log
    assert set(re.findall(r"(\d+) bytes stack frame", log)) == {"0"}, "an argument is copied to slow local memory"
    registers = max(map(int, re.findall(r"Used (\d+) registers", log)))
    assert registers <= 128 or "__launch_bounds__" in first.source, "a block of 512 threads would not launch"


def ptx_of(cupy, compile_for_h100, library):
    return compile_for_h100([library], cupy.cuda.nvrtc.getPTX, "compute_90")[0].decode()


@pytest.mark.parametrize("file", [file for file in FILES if any(names.get("S") == F32 for names in VARIANTS[file])])
def test_float32_kernels_do_no_float64_arithmetic(cupy, compile_for_h100, file):
    """Consumer cards do it 64 times as slowly. Only a Python number arrives as a double, to be converted."""
    names = next(names for names in VARIANTS[file] if names.get("S") == F32)
    ptx = ptx_of(cupy, compile_for_h100, Library(None, read_source(file), **names))
    assert not re.findall(r"\b(?:add|sub|mul|fma|div|rcp|sqrt)\.\S*f64", ptx)


@pytest.mark.parametrize("name", ["float32", "float64", "float16", "bfloat16"])
def test_elementwise_kernels_move_128_bits_at_a_time(cupy, compile_for_h100, name):
    dtype = DTYPES[name]
    x, y, out = (Storage(None, (loops.LONG,), (dtype.itemsize,), dtype).whole for _ in range(3))
    loop = Step(Loop(out.shape, (Term("a + b", (0, 1), dtype, dtype),), (2,), "loop"), None, (x, y), (out,))
    eager = library_for(None, "a + b", dtype, dtype, (dtype, dtype), USUAL_RANK)
    for library in eager, executor.generate(None, [[loop]])[0]:
        moves = re.findall(r"(ld|st)\.global\.(?:v4\.\w32|v2\.\w64)", ptx_of(cupy, compile_for_h100, library))
        assert moves.count("ld") >= 2 and moves.count("st") >= 1


def formulas(dtype):
    """Each Formula that works on this dtype: its expression and its number of operands."""
    found = set()
    for op in elementwise_ops():
        formula = op.formula
        refused = {"bits", "integer"} if is_float(dtype) else {"float", "number"} if dtype == BOOL else {"float"}
        expression = formula.c if is_float(dtype) else formula.c_integer or formula.c
        # Rounding and the derivatives of float functions claim any dtype, but are only ever given floats.
        floats_only = re.search(r"\b(?!integer_pow)[a-z]\w+\(", expression)
        if "(double)" in expression and dtype != F32:
            continue  # the special functions are slow to compile, and work in double whatever the dtype
        if op.domain not in refused and (is_float(dtype) or not floats_only):
            operands = (BOOL,) * op.masks + (dtype,) * (operand_count(op) - op.masks)
            found.add((expression, BOOL if formula.predicate else dtype, operands))
    return sorted(found, key=str)


@pytest.mark.parametrize("name", DTYPES)
def test_every_formula_and_cast_compiles(compile_for_h100, name):
    dtype = DTYPES[name]
    cases = formulas(dtype) + [("a", out, (dtype,)) for out in DTYPES.values()]
    assert len(cases) > 25
    libraries = [library_for(None, text, dtype, out, operands, USUAL_RANK) for text, out, operands in cases]
    assert b".text.elementwise\0" in compile_for_h100(libraries[:1])[0]
    assert f".text.elementwise_{len(libraries) - 2}\0".encode() in compile_for_h100(libraries[1:])[0]


def fused(*loops_of_terms):
    """The library of some loops, each given as its inputs and its terms. A dtype stands for a transposed array."""
    steps = []
    for inputs, terms in loops_of_terms:
        refs = [Storage(None, (3, 5), (x.itemsize, 3 * x.itemsize), x).whole if isinstance(x, np.dtype) else x
                for x in inputs]  # fmt: skip
        out = Storage(None, (3, 5), (5 * terms[-1].dtype.itemsize, terms[-1].dtype.itemsize), terms[-1].dtype).whole
        steps.append(Step(Loop((3, 5), terms, (len(inputs) + len(terms) - 1,), "loop"), None, refs, (out,)))
    return executor.generate(None, [[step] for step in steps])[0]


@pytest.mark.parametrize("name", ["float32", "float64", "float16", "bfloat16", "int64", "int8", "bool"])
def test_every_formula_compiles_in_a_loop(compile_for_h100, name):
    dtype = DTYPES[name]
    cases = formulas(dtype) + [("a", out, (dtype,)) for out in DTYPES.values()]
    cases += [("a + b + c + d", dtype, (Number(float), Number(int), 2, 0.5))]
    cases = [case for case in dict.fromkeys(cases) if loops.can_loop(case[0], dtype, False)]
    library = fused(*[(x, [Term(text, tuple(range(len(x))), dtype, out)]) for text, out, x in cases])
    cubin, log = compile_for_h100([library])
    assert len(cases) > 25 and f".text.loop{len(cases)}\0".encode() in cubin
    assert not re.search("warning( #(?!177-D)| *:)", log), log  # 177 is an unused operand, as `stand_in` has


def test_the_compiler_does_not_reason_across_the_ops_of_a_loop(cupy, compile_for_h100):
    ptx = functools.partial(ptx_of, cupy, compile_for_h100)
    terms = [Term("a * b", (0, 0), F32, F32), Term("a - b", (2, 1), F32, F32)]
    library = fused(([F32, F32], terms))
    assert "mul.rn.ftz.f32" in ptx(library) and "fma." not in ptx(library)  # with .rn, no later stage contracts it
    library.options = ()
    assert "mul.rn.ftz.f32" not in ptx(library)

    library = fused(([I64], [Term("a + 1", (0,), I64, I64), Term("a > b", (1, 0), I64, BOOL)]))
    assert "ld.global" in ptx(library)
    library.source = library.source.replace("= wrapped(", "= (")
    assert "ld.global" not in ptx(library)  # which takes it to be always true


def public(holder):
    return {name: value for name, value in vars(holder).items() if not name.startswith("_") or name.startswith("__dl")}


def parameters(function):
    """The names of the parameters, from the signature or from the first line of a compiled method's docstring."""
    try:
        return list(inspect.signature(function).parameters)
    except (ValueError, TypeError):
        listed = re.match(r"[\w.]+\((.*)\)", function.__doc__)[1]
        return re.findall(r"(\w+)(?:\s*[:=][^,]*)?(?:,|$)", listed)


def assert_within(ours, real, path):
    if isinstance(ours, types.SimpleNamespace) or ours in (fake, fake.ndarray):
        for name, value in public(ours).items():
            if not inspect.ismodule(value):
                assert hasattr(real, name), f"{path}.{name}"
                assert_within(value, getattr(real, name), f"{path}.{name}")
    elif inspect.isfunction(ours):
        listed = inspect.signature(ours).parameters.values()
        own = [p for p in listed if p.name != "self" and p.kind != p.VAR_POSITIONAL]
        theirs = [name for name in parameters(real) if name != "self"] if own else []
        for place, parameter in enumerate(own):
            if parameter.kind == parameter.KEYWORD_ONLY:
                assert parameter.name in theirs, f"{path}({parameter.name}=)"
            elif parameter.default is not parameter.empty:
                assert theirs[place] == parameter.name, f"{path}({parameter.name}=)"
        assert len(own) <= len(theirs), path


def test_the_fake_has_no_name_or_keyword_that_cupy_lacks(cupy):
    assert_within(fake, cupy, "cupy")
    assert set(public(fake._Device)) <= set(dir(cupy.cuda.Device))
    for ours in fake._MemoryPool, streams.Stream, streams.Event, streams.Graph:
        real = getattr(cupy.cuda, ours.__name__.strip("_"))
        assert_within(types.SimpleNamespace(**public(ours)), real, ours.__name__)
    for name in "Stream", "Event":
        assert_within(getattr(streams, name).__init__, getattr(cupy.cuda, name).__init__, name)
    for ours, real in (fake.ndarray, cupy.ndarray), (fake.RawKernel, cupy.RawKernel):
        own = parameters(ours)
        assert own == re.findall(r"[(, ](\w+)[,=]", real.__doc__)[: len(own)]
    assert {"_c_contiguous", "_init"} <= set(dir(cupy.ndarray)) and hasattr(cupy.RawKernel, "kernel")
    assert type(cupy.ndarray.__base__.__new__(cupy.ndarray)) is cupy.ndarray
    assert_within(fake._errstate.__wrapped__, pytest.importorskip("cupyx").errstate, "errstate")
    assert issubclass(cupy.cuda.memory.OutOfMemoryError, MemoryError)
    assert cupy.RawKernel("source", "name").name == "name"
    with pytest.raises(AssertionError, match="mode"):
        assert_within(lambda a, indices, *, mode=None: None, cupy.take, "cupy.take")


def test_the_cublas_loader_is_there(cupy):
    from cuda import pathfinder

    assert parameters(pathfinder.load_nvidia_dynamic_lib) == ["libname"]
    assert "abs_path" in pathfinder.LoadedDL.__annotations__
    assert issubclass(pathfinder.DynamicLibNotFoundError, RuntimeError)


@pytest.mark.parametrize("dtype", [F32, DTYPES["bfloat16"]], ids=str)
def test_views_are_the_fakes(cupy, dtype):
    """A real CuPy array over host memory can make views, though it cannot compute."""
    ours = fake.empty((2, 3, 4, 4), dtype)
    memory = cupy.cuda.UnownedMemory(ours.data.ptr, ours.nbytes, ours, device_id=0)
    real = cupy.ndarray(ours.shape, dtype, cupy.cuda.MemoryPointer(memory, 0))
    for view in [
        lambda xp, x: x[1, ::-2, None, 1:, ...],
        lambda xp, x: x[1, 2, 3, 0, ...].view(f"i{x.itemsize}"),
        lambda xp, x: x[..., 1 : 1 << 16, :].swapaxes(-1, -2),
        lambda xp, x: x.transpose([3, 0, 1, 2]).reshape((4, 24), copy=False),
        lambda xp, x: x[:, ::-1].diagonal(0, -2, -1),
        lambda xp, x: xp.broadcast_to(x[:, :1], (5, 2, 3, 4, 4)),
        lambda xp, x: x[:1, :1].transpose([1, 0, 2, 3]),
        lambda xp, x: restride(xp, x[::-1], -x.itemsize, (3, 9, 2), (-x.itemsize, 0, 4 * x.itemsize), dtype),
        lambda xp, x: restride(xp, x, 8, (), (), np.dtype(np.int8)),
    ]:
        assert describe(view(cupy, real)) == describe(view(fake, ours))
    with pytest.raises(ValueError, match="copy"):
        real.swapaxes(0, 1).reshape((-1,), copy=False)


def test_an_empty_array_has_the_fakes_strides(cupy):
    nothing = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(256, 0, None, device_id=0), 0)
    assert cupy.ndarray((2, 0, 3), F32, nothing).strides == fake.empty((2, 0, 3), F32).strides


def restride(xp, *arguments):
    return CudaBackend.restride(types.SimpleNamespace(xp=xp), *arguments)


def describe(x):
    strides = [stride for stride, n in zip(x.strides, x.shape) if n > 1]
    return x.shape, strides, x.dtype, x.data.ptr, x.data.device_id, x.flags.c_contiguous


def test_arguments_have_the_types_that_cupy_passes_as_we_assume(cupy):
    from cupy._core._scalar import CScalar

    assert [CScalar(number).dtype for number in (1, -(1 << 63), 0.5)] == [np.int64, np.int64, np.float64]
    packed = by_value([1, -2], 3)
    assert (packed.size, packed.tobytes()) == (1, np.array([1, -2, 0]).tobytes())
