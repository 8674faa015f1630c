"""Writes the C that build_kernels.py compiles beside csrc/: a loop for each formula, and the tables of runtime.h."""

from __future__ import annotations

import functools
import gc
import importlib
import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import minigrad
from minigrad.backends._cpu.elementwise import CALL, VECTOR_FUNCTIONS
from minigrad.backends._cpu.native import primitive_name
from minigrad.backends._interface import Formula

PACKAGE = Path(minigrad.__file__).resolve().parent
C_TYPES = {
    "float32": "float", "float64": "double", "bool": "uint8_t", "uint8": "uint8_t", "int8": "int8_t",
    "int16": "int16_t", "int32": "int32_t", "int64": "int64_t",
}  # fmt: skip
CODES = {
    "float16": "F16", "bfloat16": "BF16", "float32": "F32", "float64": "F64", "bool": "BOOL", "uint8": "U8",
    "int8": "I8", "int16": "I16", "int32": "I32", "int64": "I64",
}  # fmt: skip
LETTERS = {"Array *": "a", "List *": "l", "Long": "q", "uint64_t": "Q", "double": "d"}
ON_BITS = re.compile(r" [&|^%] |~|<<|>>")
LOOP = """
static void {name}(Long n, void *out, const void *as, const void *bs, const void *cs, const void *ds) {{
    typedef {working} T;{far_angles}
#pragma omp simd
    for (Long i = 0; i < n; i++) {{
        T {loads};
        (({result} *)out)[i] = {value};
    }}
}}
"""
FAR_ANGLES = """
    RealBits far = 0;
#pragma omp simd reduction(| : far)
    for (Long i = 0; i < n; i++) {{
        T {loads};
        far |= {is_far};
    }}
    for (Long i = 0; far && i < n; i++) {{
        T {loads};
        (({result} *)out)[i] = {value};
    }}
    if (far) return;"""


def _formula_files() -> list[Path]:
    files = [*(PACKAGE / "ops").rglob("[!.]*.py"), *(PACKAGE / "nn").rglob("[!.]*.py")]
    return [path for path in files if re.search(r"\bElementwise[()]", path.read_text("utf-8"))]


def inputs() -> list[Path]:
    """The files, besides those of csrc/, that the binary depends on."""
    scripts = [Path(__file__).resolve().with_name(name) for name in ("build_kernels.py", "generate_kernels.py")]
    backends = PACKAGE / "backends"
    return [*scripts, backends / "_cpu" / "elementwise.py", backends / "_expressions.py", *_formula_files()]


@functools.cache
def _formulas() -> list[Formula]:
    for path in _formula_files():
        importlib.import_module(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))
    return [x for x in gc.get_objects() if type(x) is Formula]


def _primitives() -> Iterator[tuple[str, str, str]]:
    """The working dtype, the result's dtype and the expression of each formula's loop."""
    for formula in _formulas():
        on_integers = formula.c_integer or formula.c
        expressions = {} if ON_BITS.search(formula.c) else dict.fromkeys(["float32", "float64"], formula.c)
        if not CALL.search(on_integers) and not re.search(r"[/%]|\d\.\d", on_integers):  # dividing can raise an error
            expressions |= dict.fromkeys(["int64", "bool"], on_integers)
        for working, expression in expressions.items():
            if expression != "a" or formula.predicate:  # that is a cast
                yield working, "bool" if formula.predicate else working, expression


def _angles(expression: str) -> Iterator[str]:
    """What each sine and cosine is taken of, in its brackets."""
    for call in re.finditer(r"\bvector_(?:sin|cos)(?=\()", expression):
        rest = expression[call.end() :]
        depths = itertools.accumulate((letter == "(") - (letter == ")") for letter in rest)
        yield rest[: [*depths].index(0) + 1]


def _loop(name: str, working: str, result: str, expression: str) -> str:
    def in_c(call: re.Match[str]) -> str:
        return VECTOR_FUNCTIONS.get(call[1], call[1] + "f" * (working == "float32")) + "("

    value = CALL.sub(in_c, expression)
    value = f"({value}) != 0" if "bool" in (working, result) else value
    letters = sorted(set(re.findall(r"\b[abcd]\b", expression)))
    truth = " != 0" * (working == "bool")  # NumPy takes any nonzero byte as true
    loads = ", ".join(f"{letter} = ((const T *){letter}s)[i]{truth}" for letter in letters)
    is_far = " | ".join(f"!is_near{angle}" for angle in _angles(value))
    slowly = re.sub(r"\bvector_(sin|cos)\b", r"any_\1", value)
    far_angles = is_far and FAR_ANGLES.format(loads=loads, is_far=is_far, result=C_TYPES[result], value=slowly)
    return LOOP.format(
        name=name, working=C_TYPES[working], result=C_TYPES[result], loads=loads, value=value, far_angles=far_angles
    )


def _primitive_table(table: str, functions: dict[tuple[str, ...], str]) -> list[str]:
    rows = [f"{{{json.dumps(primitive_name(*primitive))}, {name}}}," for primitive, name in functions.items()]
    return [f"const NamedPrimitive IN_SET({table})[] = {{", *rows, "{0}};", ""]


def formulas(dtypes: Collection[str], table: str) -> str:
    """The file of the loops that work in these dtypes."""
    found = sorted({primitive for primitive in _primitives() if primitive[0] in dtypes})
    names = {primitive: f"loop{number}" for number, primitive in enumerate(found)}
    lines = ['#include "functions.h"', '#include "runtime.h"', *[_loop(name, *x) for x, name in names.items()]]
    return "\n".join(lines + _primitive_table(table, names))


def casts() -> str:
    """The file of the casts, and of `mg_cast`. C leaves some casts of floats to integers undefined."""
    pairs = [(a, b) for a in C_TYPES for b in C_TYPES if "float" not in a or "int" not in b]
    lines = ['#include "halves.h"', '#include "runtime.h"', *[_loop(f"{a}_to_{b}", a, b, "a") for a, b in pairs]]
    pairs += [pair for half in ("float16", "bfloat16") for pair in [(half, "float32"), ("float32", half)]]
    pairs += [("float64", "float16")]
    lines += ["Primitive *mg_cast(Long from, Long to) {", "switch (from << 8 | to) {"]
    lines += [f"case {CODES[a]} << 8 | {CODES[b]}: return {a}_to_{b};" for a, b in pairs]
    lines += ["default: return NULL;", "}}"]
    return "\n".join(lines + _primitive_table("casts", {(a, b): f"{a}_to_{b}" for a, b in pairs}))


def has_wide_form(source: str) -> bool:
    """Whether a file of kernels is compiled for float64 too."""
    return bool(re.search(r"\bReal\b", source))


def _signatures(source: str) -> dict[str, list[str]]:
    """The C types of each KERNEL's parameters."""
    found = re.findall(r"^KERNEL (\w+)\(([^)]*)", source, re.MULTILINE)
    return {name: re.findall(r"(\w+(?: \*)?) ?\b\w+(?:,|$)", parameters) for name, parameters in found}


def with_calls(file: str, source: str) -> str:
    """A file of kernels, and for each a function that takes its arguments from slots."""
    lines = [f'#line 1 "{file}"', source]
    for name, types in _signatures(source).items():
        arguments = [f"slots[{i}]" if "*" in kind else f"*({kind} *)slots[{i}]" for i, kind in enumerate(types)]
        lines.append(f"int IN_SET(call_{name})(void *const *slots) {{ return {name}({', '.join(arguments)}); }}")
    return "\n".join([*lines, ""])


def tables(sources: Iterable[str]) -> str:
    """The file that defines an InstructionSet, with the kernels of these sources."""
    lines, rows = ['#include "runtime.h"', "#define IN_WIDE_SET(name) SUFFIXED(IN_SET(name), wide)"], []
    for source in sources:
        for name, types in _signatures(source).items():
            calls = ", ".join([f"IN_SET(call_{name})", *[f"IN_WIDE_SET(call_{name})"] * has_wide_form(source)])
            lines.append(f"Caller {calls};")
            rows.append(f'{{"{name}", "{"".join(LETTERS[kind] for kind in types)}", {calls}}},')
    names = ["IN_SET(casts)", "IN_SET(on_integers)", "IN_SET(on_reals)", "IN_WIDE_SET(on_reals)"]
    lines += ["static const Kernel kernels[] = {", *rows, "{0}};"]
    lines += [f"extern const NamedPrimitive {name}[];" for name in names]
    lines += [f"static const NamedPrimitive *const primitives[] = {{{', '.join(names)}, NULL}};"]
    lines += ["int IN_SET(run_map)(Map *, Primitive *, double);"]
    lines += ["const InstructionSet IN_SET(set) = {kernels, primitives, IN_SET(run_map), mg_cast};"]
    return "\n".join([*lines, ""])
