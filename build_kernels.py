#!/usr/bin/env python3
"""Builds the CPU kernels into one extension module. pip runs this, and so does an editable install that is out of date.

For this Python it takes the system's C compiler, or else the one in the `ziglang` package. For a `--target` it always
takes the latter, and the result loads in every Python from 3.11 on that has a GIL.
"""

from __future__ import annotations

import argparse
import functools
import hashlib
import importlib.util
import os
import platform
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PACKAGE = ROOT / "minigrad" / "backends" / "_cpu"
SOURCES = PACKAGE / "csrc"
RUNTIME = ("module.c", "pool.c", "memory.c", "system.c")  # compiled once; the other files once for each set
TARGETS = {  # by the platform tag of their wheels
    "manylinux_2_28_x86_64": "x86_64-linux-gnu.2.28",
    "manylinux_2_28_aarch64": "aarch64-linux-gnu.2.28",
    "win_amd64": "x86_64-windows-gnu",
    "macosx_11_0_arm64": "aarch64-macos.11.0",
    "macosx_11_0_x86_64": "x86_64-macos.11.0",
}
AVX2 = ["-mavx2", "-mfma", "-mf16c", "-mbmi", "-mbmi2"]  # what `choose_level` in system.c looks for
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mprefer-vector-width=512"]
FLAGS = ["-O3", "-g0", "-fPIC", "-fvisibility=hidden", "-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math"]
FLAGS += ["-Wno-psabi"]  # no vector is passed between files
# The few x86 processors without AVX2 are not worth a third of the build's time.
X86_SETS = {"baseline": ["-O2", "-fno-unroll-loops"], "avx2": AVX2, "avx512": AVX512}
# A formula rounds each of its steps, as NumPy does. Otherwise a * a - b * b could be negative where a equals b.
FORMULA_FLAGS = ["-ffp-contract=off", "-fwrapv"]
SANITIZER = ["-fsanitize=address", "-O1", "-g1"]  # its library must be preloaded
ZIG = [sys.executable, "-m", "ziglang"]
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))  # such a Python has no stable ABI


class BuildError(Exception):
    pass


def run(*command: object) -> None:
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise BuildError(f"{words[0]} could not be run: {error}") from None
    if done.returncode:
        raise BuildError(f"{shlex.join(words)} failed:\n{done.stderr.strip()[-3000:]}")


def read_sources(pattern: str) -> dict[str, str]:
    """The text of files in csrc/ by name, without the hidden ones that editors and macOS leave there."""
    return {path.name: path.read_text("utf-8") for path in sorted(SOURCES.glob(pattern)) if path.name[0] != "."}


def included(source: str) -> dict[str, str]:
    """The text of our headers that a source includes, directly or not."""
    headers: dict[str, str] = {}
    for name in re.findall(r'^#include "(.*)"', source, re.MULTILINE):
        headers[name] = (SOURCES / name).read_text("utf-8")
        headers |= included(headers[name])
    return headers


@functools.cache
def system_compiler() -> list[str] | None:
    """The command of a gcc or clang that can link a library, if there is one."""
    if sys.platform == "win32":
        return None
    command = shlex.split(os.environ.get("CC") or "cc")
    is_apples = sys.platform == "darwin" and command == ["cc"]
    command += ["-arch", platform.machine()] * is_apples  # Python's own, which may run under Rosetta
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "probe.c")
        source.write_text("#include <math.h>\n#include <pthread.h>\n#include <stdatomic.h>\nint probe;\n")
        try:
            if is_apples:
                run("xcode-select", "-p")  # without the developer tools, `cc` only opens a window that offers them
            run(*command, *FLAGS, "-shared", source, "-o", Path(folder, "probe.so"))
        except BuildError:
            return None
    return command


def own_target() -> str | None:
    """What zig calls this Python's system, if the `ziglang` package is made for it."""
    windows = {"win-amd64": "amd64", "win-arm64": "arm64"}  # by the interpreter's own processor, which may be emulated
    machine = windows.get(sysconfig.get_platform()) if sys.platform == "win32" else platform.machine()
    processor = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}.get(machine or "")
    library, version = platform.libc_ver()
    linux = f"linux-gnu.{min(version, '2.28')}" if library == "glibc" else "linux-musl"
    system = {"linux": linux, "win32": "windows-gnu", "darwin": "macos.11.0"}.get(sys.platform)
    return f"{processor}-{system}" if processor and system and sys.maxsize > 2**32 else None


class Toolchain:
    """Compiles for a zig target, or with None for this Python."""

    def __init__(self, target: str | None) -> None:
        headers = Path(sysconfig.get_path("include"))
        self.has_headers = not target and (headers / "Python.h").exists()
        if not target and FREE_THREADED and not self.has_headers:
            raise BuildError("a free-threaded Python needs its headers; install them, and then minigrad again")
        self.zig = bool(target) or not system_compiler()
        self.target = target or own_target() or f"{platform.machine()}-{sys.platform}"
        if self.zig and not importlib.util.find_spec("ziglang"):
            raise BuildError("no working C compiler was found; install gcc or clang, or run `pip install ziglang`")
        self.command = [*ZIG, "cc", "-target", self.target] if self.zig else [*(system_compiler() or ())]
        self.extra = shlex.split(os.environ.get("MINIGRAD_CFLAGS", ""))  # last, so that they override ours
        self.python_flags = [f"-I{headers if self.has_headers else SOURCES / 'stable_abi'}"]
        self.python_flags += ["-idirafter", str(headers.parent)] * self.has_headers  # for Debian's pyconfig.h
        self.python_flags += ["-DPy_GIL_DISABLED=1" if FREE_THREADED and not target else "-DPy_LIMITED_API=0x030B0000"]
        self.python_flags += ["-DMS_WIN64"] * ("windows" in self.target)  # which pyconfig.h defines only for MSVC
        self.sets = X86_SETS if "x86_64" in self.target else {"baseline": []}
        self.folder = ROOT / "build" / "kernels" / self.target
        self.folder.mkdir(parents=True, exist_ok=True)

    def compile(self, name: str, source: str, flags: list[str]) -> Path:
        """An object file, which is kept until its source, its flags or one of its headers changes."""
        headers = included(source) | (read_sources("*/*.h") if name == "module.c" else {})
        flags = flags + self.extra
        digest = hashlib.sha256(repr([self.command, FLAGS, flags, source, headers]).encode()).hexdigest()[:16]
        result = self.folder / f"{name}-{digest}.o"
        if not result.exists():
            with tempfile.TemporaryDirectory(dir=self.folder) as scratch:  # since processes may race
                Path(scratch, "unit.c").write_text(source, "utf-8")
                built = Path(scratch, "unit.o")
                run(*self.command, *FLAGS, *flags, f"-I{SOURCES}", "-c", Path(scratch, "unit.c"), "-o", built)
                built.replace(result)
        return result

    def link(self, objects: list[Path], output: Path) -> None:
        with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
            if "windows" in self.target:
                libraries = [self._import_library(Path(scratch))]
            elif "macos" in self.target or "darwin" in self.target:
                libraries = ["-undefined", "dynamic_lookup", f"-Wl,-install_name,{output.name}"]
            else:
                libraries = ["-pthread", "-lm"]
            built = Path(scratch, output.name)
            run(*self.command, "-shared", "-O3", "-g0", *self.extra, *objects, *libraries, "-o", built)
            built.replace(output)

    def _import_library(self, folder: Path) -> object:
        if self.has_headers:
            name = "python{}{}t.lib".format(*sys.version_info[:2]) if FREE_THREADED else "python3.lib"
            return Path(sys.base_prefix, "libs", name)
        declared = re.findall(r"^IMPORTED [^(;]*?(\w+)([(;])", read_sources("*/Python.h")["Python.h"], re.M)
        exports = [name + " DATA" * (after == ";") for name, after in declared]
        (folder / "python3.def").write_text("\n".join(["LIBRARY python3.dll", "EXPORTS", *exports, ""]))
        machine = "i386:x86-64" if "x86_64" in self.target else "arm64"
        run(*ZIG, "dlltool", "-m", machine, "-d", folder / "python3.def", "-l", folder / "python3.lib")
        return folder / "python3.lib"


def build(target: str | None, folder: Path, sanitized: str | None = None) -> None:
    """Write the module into a folder. The runtime and a `sanitized` instruction set get AddressSanitizer."""
    toolchain = Toolchain(target)
    os.environ["MINIGRAD_KERNELS"] = "0"  # the generator imports minigrad, which must not start a build of its own
    sys.path.insert(0, str(ROOT))
    import numpy

    import generate_kernels as generate
    from minigrad.backends._cpu import native

    checksums = native.checksums([str(path.relative_to(ROOT)) for path in generate.inputs()])
    kernels = read_sources("*.c")
    runtime = {name: kernels.pop(name) for name in RUNTIME}
    per_set = [  # name, source, flags, and whether it is the wide form
        ("float32", generate.formulas(["float32"], "on_reals"), FORMULA_FLAGS, False),
        ("float64", generate.formulas(["float64"], "on_reals"), FORMULA_FLAGS, True),
        ("integers", generate.formulas(["int64", "bool"], "on_integers"), FORMULA_FLAGS, False),
        ("casts", generate.casts(), FORMULA_FLAGS, False),
        ("tables", generate.tables(kernels.values()), [], False),
    ]
    for name, text in kernels.items():
        forms = [False, True] if generate.has_wide_form(text) else [False]
        per_set += [(name, generate.with_calls(name, text), ["-ffp-contract=fast"], wide) for wide in forms]
    sets = {isa: flags + SANITIZER * (isa == sanitized) for isa, flags in toolchain.sets.items()}
    units = [
        (f"{name}-{isa}", source, [*flags, *instructions, f"-DSET={isa}{'_wide' * wide}", *["-DWIDE"] * wide])
        for name, source, flags, wide in per_set
        for isa, instructions in sets.items()
    ]
    checks = SANITIZER * bool(sanitized)
    python = [*toolchain.python_flags, f"-I{numpy.get_include()}"]
    units += [(name, source, python * (name == "module.c") + checks) for name, source in runtime.items()]
    with ThreadPoolExecutor(native.threads.get_num_threads()) as pool:
        objects = list(pool.map(lambda unit: toolchain.compile(*unit), units))

    suffix = ".pyd" if "windows" in toolchain.target else ".abi3.so"
    output = folder / f"_native{sysconfig.get_config_var('EXT_SUFFIX') if FREE_THREADED and not target else suffix}"
    toolchain.link(objects, output)
    if folder == PACKAGE:
        (folder / "_native.sources").write_text(checksums, "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=TARGETS)
    parser.add_argument("--into", type=Path, default=PACKAGE, help="the folder for the module; by default the package")
    parser.add_argument("--sanitize", choices=X86_SETS, help="the set to build with AddressSanitizer")
    options = parser.parse_args()
    if options.target and options.into == PACKAGE:
        parser.error("--target needs --into, so that this checkout keeps its own kernels")
    try:
        build(TARGETS.get(options.target), options.into, options.sanitize)
    except BuildError as error:
        sys.exit(f"the kernels could not be built: {error}")
