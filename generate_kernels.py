"""Writes the C that build_kernels.py compiles beside csrc/: a loop for each formula, and the tables of runtime.h."""

from __future__ import annotations

import gc
import importlib
import json
import re
from collections.abc import Iterable, Iterator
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
LETTERS = {"Array *": "a", "List *": "l", "Long": "q", "uint64_t": "Q", "double": "d"}
ON_BITS = re.compile(r" [&|^%] |~|<<|>>")
LOOP = """
static void {name}(Long n, void *out, const void *as, const void *bs, const void *cs, const void *ds) {{
    typedef {working} T;
#pragma omp simd
    for (Long i = 0; i < n; i++) {{
        T {loads};
        (({result} *)out)[i] = {value};
    }}
}}
"""


def _formula_files() -> list[Path]:
    files = [*(PACKAGE / "ops").rglob("[!.]*.py"), *(PACKAGE / "nn").rglob("[!.]*.py")]
    return [path for path in files if re.search(r"\bElementwise[()]", path.read_text("utf-8"))]


def inputs() -> list[Path]:
    """The files, besides those of csrc/, that the binary depends on."""
    scripts = [Path(__file__).resolve().with_name(name) for name in ("build_kernels.py", "generate_kernels.py")]
    return [*scripts, PACKAGE / "backends" / "_cpu" / "elementwise.py", *_formula_files()]


def _formulas() -> list[Formula]:
    for path in _formula_files():
        importlib.import_module(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))
    return [x for x in gc.get_objects() if type(x) is Formula]


def _primitives() -> Iterator[tuple[str, str, str]]:
    """The working dtype, the result's dtype and the expression of each."""
    for source in C_TYPES:
        for target in C_TYPES:
            if "float" not in source or "int" not in target:  # C leaves some casts to integers undefined
                yield source, target, "a"
    for formula in _formulas():
        on_integers = formula.c_integer or formula.c
        expressions = {} if ON_BITS.search(formula.c) else dict.fromkeys(["float32", "float64"], formula.c)
        if not CALL.search(on_integers) and not re.search(r"[/%]|\d\.\d", on_integers):  # dividing can raise an error
            expressions |= dict.fromkeys(["int64", "bool"], on_integers)
        for working, expression in expressions.items():
            yield working, "bool" if formula.predicate else working, expression


def _loop(name: str, working: str, result: str, expression: str) -> str:
    def in_float32(call: re.Match[str]) -> str:
        return VECTOR_FUNCTIONS.get(call[1], call[1] + "f") + "("

    value = CALL.sub(in_float32, expression) if working == "float32" else expression
    letters = sorted(set(re.findall(r"\b[abcd]\b", expression)))
    truth = " != 0" * (working == "bool")  # NumPy takes any nonzero byte as true
    return LOOP.format(
        name=name, working=C_TYPES[working], result=C_TYPES[result],
        loads=", ".join(f"{letter} = ((const T *){letter}s)[i]{truth}" for letter in letters),
        value=f"({value}) != 0" if "bool" in (working, result) else value,
    )  # fmt: skip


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
    lines, kernel_rows, primitive_rows = ['#include "functions.h"', '#include "runtime.h"'], [], []
    for source in sources:
        for name, types in _signatures(source).items():
            lines.append(f"int IN_SET(call_{name})(void *const *slots);")
            kernel_rows.append(f'{{"{name}", "{"".join(LETTERS[kind] for kind in types)}", IN_SET(call_{name})}},')
    for number, primitive in enumerate(sorted(set(_primitives()))):
        lines.append(_loop(f"loop{number}", *primitive))
        primitive_rows.append(f"{{{json.dumps(primitive_name(*primitive))}, loop{number}}},")
    lines += ["static const Kernel kernels[] = {", *kernel_rows, "{0}};"]
    lines += ["static const NamedPrimitive primitives[] = {", *primitive_rows, "{0}};"]
    lines += ["int IN_SET(run_map)(Map *, Primitive *, double);"]
    lines += ["const InstructionSet IN_SET(set) = {kernels, primitives, IN_SET(run_map)};"]
    return "\n".join([*lines, ""])
