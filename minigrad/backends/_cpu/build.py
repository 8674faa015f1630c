"""Compiles C on first use, for this processor, into a private cache.

An entry is named by a hash of everything that shaped it and a hash of its own bytes, and appears by an atomic rename.
So processes may race, and a damaged entry or one for another processor is never loaded.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

SOURCES = Path(__file__).with_name("csrc")
_MOST_ENTRIES = 2000


class BuildError(Exception):
    """Why some C could not be compiled or loaded."""


@functools.cache
def _command() -> list[str]:
    if sys.platform == "win32":
        raise BuildError("the kernels need POSIX threads, which Windows lacks")
    native = "-march=native" if os.uname().machine in ("x86_64", "amd64") else "-mcpu=native"
    return [
        *(os.environ.get("CC", "").split() or ["cc"]), "-O3", native, "-shared", "-fPIC", "-pthread", "-fopenmp-simd",
        "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math", f"-DOBJECT_HEAD={object.__basicsize__}",
        *(["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []),
        *os.environ.get("MINIGRAD_CFLAGS", "").split(),
    ]  # fmt: skip


def _processor() -> str:
    """Text that changes whenever the instructions that the compiler may use do."""
    features = str(np._core._multiarray_umath.__cpu_features__)  # type: ignore[attr-defined]
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as info:
        features += next((line for line in info if line.startswith(("flags", "Features"))), "")
    return os.uname().machine + features


@functools.cache
def _setting() -> bytes:
    headers = [path.read_text() for path in sorted(SOURCES.glob("*.h"))]
    return "\0".join([*_command(), sys.platform, _processor(), *headers]).encode()


def cache_folder() -> Path | None:
    """The cache, or None if we cannot have one that only this user can write to."""
    try:
        root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(os.environ.get("MINIGRAD_CACHE") or Path(root, "minigrad")) / "kernels"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):
        return None
    return folder.absolute() if status.st_uid == os.getuid() and not status.st_mode & 0o022 else None


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=10).hexdigest()


def _prefix(name: str, source: str) -> str:
    return f"{name}-{_digest(_setting() + source.encode())}-"


def _cached(prefix: str, folder: Path | None) -> Path | None:
    with contextlib.suppress(OSError):
        for entry in [folder / name for name in os.listdir(folder) if name.startswith(prefix)] if folder else ():
            if entry.stem == prefix + _digest(entry.read_bytes()):
                return entry
            entry.unlink()
    return None


def is_cached(name: str, source: str) -> bool:
    """Whether `load` will have nothing to compile."""
    return _cached(_prefix(name, source), cache_folder()) is not None


def _prune(folder: Path) -> None:
    """Each compiled step of each shape adds an entry, so the oldest go when there are many."""
    with contextlib.suppress(OSError):  # another process is at it too
        if len(entries := list(folder.glob("*.so"))) > _MOST_ENTRIES:
            for entry in sorted(entries, key=lambda entry: entry.stat().st_mtime)[: _MOST_ENTRIES // 4]:
                entry.unlink()


@contextlib.contextmanager
def _built(prefix: str, source: str, folder: Path | None, flags: Sequence[str] = ()) -> Iterator[Path]:
    """A new library: in `folder`, or else in a temporary one that lasts for the block."""
    import tempfile  # this and subprocess are slow to import, and a warm cache needs neither

    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        built = _compile(source, Path(scratch, "built.so"), flags)
        if folder:
            _prune(folder)
        yield built.replace(Path(folder or scratch, f"{prefix}{_digest(built.read_bytes())}.so"))


def load(name: str, source: str, shared: bool = False, flags: Sequence[str] = ()) -> ctypes.CDLL:
    """The library compiled from `source`. With `shared`, those loaded later can use its symbols."""
    mode = ctypes.RTLD_GLOBAL if shared else ctypes.RTLD_LOCAL
    prefix, folder, failure = _prefix(name, "".join([source, *flags])), cache_folder(), None
    if entry := _cached(prefix, folder):
        with contextlib.suppress(OSError):
            return ctypes.CDLL(str(entry), mode)
    for place in [folder, None] if folder else [None]:  # the cache may be full, read-only or mounted noexec
        try:
            with _built(prefix, source, place, flags) as entry:
                return ctypes.CDLL(str(entry), mode)
        except (OSError, BuildError) as error:
            failure = error
    raise BuildError(str(failure))


def fill_cache(sources: dict[str, str], jobs: int) -> None:
    """Compile side by side those of some libraries that the cache lacks. Failures are left for `load` to report."""
    by_prefix, folder = {_prefix(name, source): source for name, source in sources.items()}, cache_folder()
    missing = [prefix for prefix in by_prefix if folder and not _cached(prefix, folder)]

    def fill(prefix: str) -> None:
        with contextlib.suppress(OSError, BuildError), _built(prefix, by_prefix[prefix], folder):
            pass

    if len(missing) > 1 and jobs > 1:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(jobs) as pool:
            list(pool.map(fill, missing))


def _compile(source: str, target: Path, flags: Sequence[str]) -> Path:
    import subprocess

    command = [*_command(), *flags, f"-I{SOURCES}", "-o", str(target), "-x", "c", "-", "-lm"]
    try:
        done = subprocess.run(command, input=source, capture_output=True, text=True, errors="replace")
    except OSError:
        raise BuildError(f"no C compiler ({command[0]}) was found; install gcc or clang, or name one in CC") from None
    if done.returncode:
        raise BuildError(f"{command[0]} failed: {done.stderr.strip()[-400:]}")
    return target
