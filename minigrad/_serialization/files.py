"""`save` and `load`: writing a file atomically, and telling a file's format from its content."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import stat
import struct
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

from . import archives, native, pytorch
from .restore import MapLocation, Restorer, Unreadable

File = str | os.PathLike[str] | IO[bytes]

# What parsers raise, ours too, on nonsense.
_DAMAGE = (
    ArithmeticError, AttributeError, EOFError, LookupError, NotImplementedError, RecursionError, TypeError, ValueError,
    struct.error, zlib.error,
)  # fmt: skip


def save(obj: Any, f: File) -> None:
    """Write tensors, arrays and plain Python data, nested at will, to a path or a binary file, as safetensors.

    With a path, the file there is either the old one or the complete new one, whenever the process or the disk fails.
    """
    check_file("save", f, "write", "save(obj, path)")
    write_file(f, native.encode(obj))


def write_file(f: File, data: bytes) -> None:
    """Write to an open file, or replace a path in one step."""
    if isinstance(f, str | os.PathLike):
        _replace(os.fspath(f), data)
        return
    rest = memoryview(data)
    while rest:  # an unbuffered file may take only a part
        taken = f.write(rest)
        rest = rest[len(rest) if taken is None else taken :]


def load(
    f: File, map_location: MapLocation = None, *, weights_only: bool | None = None, mmap: bool | None = None
) -> Any:
    """Read what `save` wrote, a safetensors file, an .npz file or a PyTorch state_dict. No code in a file is ever run.

    Tensors return to the device that they were saved from, unless `map_location` gives a device, a dict from saved
    names to devices, or a function of a CPU tensor and its saved name. `weights_only` and `mmap` change nothing.
    """
    check_file("load", f, "read", "load(path)")
    restorer = Restorer(map_location)
    if isinstance(f, str | os.PathLike):
        name, data = os.fspath(f), Path(f).read_bytes()
    else:
        name, data = getattr(f, "name", "the file"), f.read()
    try:
        return _decode(data, restorer)
    except Unreadable as error:
        raise _refusal(name, str(error), error.kind) from None
    except zipfile.BadZipFile as error:
        raise _refusal(name, f"is a truncated or damaged zip archive ({error}); fetch it again") from None
    except _DAMAGE as error:
        raise _refusal(name, f"is damaged ({type(error).__name__}: {error})") from error


def _refusal(name: object, cause: str, kind: type[RuntimeError] = RuntimeError) -> RuntimeError:
    """The cause may quote the file, whose text could be of any length, or control a terminal."""
    if len(cause) > 400:
        cause = f"{cause[:200]} ... {cause[-200:]}"
    return kind(f"load: {name} " + "".join(letter if letter.isprintable() else "?" for letter in cause))


def check_file(name: str, f: object, method: str, usage: str) -> None:
    if isinstance(f, io.TextIOBase):
        raise TypeError(f"{name}: the file is open in text mode; open it with mode '{method[0]}b'")
    if not isinstance(f, str | os.PathLike) and not hasattr(f, method):
        raise TypeError(f"{name}: expected a path or a binary file, got {type(f).__name__}; call it as {usage}")


def _decode(data: bytes, restorer: Restorer) -> Any:
    if not data:
        raise Unreadable("is empty; if it is a file object that was just written, seek(0) first")
    if data.startswith(b"version https://git-lfs"):
        raise Unreadable("is a Git LFS pointer, not the file that it stands for; fetch that with `git lfs pull`")
    # This comes first, because a header's length can begin with the same bytes as a pickle or a zip archive.
    if data[8:9] == b"{" and not any(data[5:8]):
        return native.decode(data, restorer)
    if data.startswith(b"PK"):
        archive = archives.open_zip(data)
        folder = pytorch.folder_in(archive)
        if folder is None:
            return archives.read_npz(archive, restorer)
        return pytorch.read(archive, folder, len(data), restorer)
    if len(data) <= 8:
        raise Unreadable(f"is truncated or not a checkpoint: it has only {len(data)} bytes")
    if data[0] == 0x80 and 2 <= data[1] <= 5:
        raise Unreadable(
            "is a bare pickle, as from pickle.dump or PyTorch before 1.6, and loading it could run code; "
            "if you trust it, open it in PyTorch and save its state_dict again"
        )
    raise Unreadable(f"is not a safetensors, .npz or PyTorch file: it begins with {data[:24]!r}")


def _replace(path: str, data: bytes) -> None:
    """Put `data` at `path` in one step, and on the disk before returning."""
    old = os.stat(path) if os.path.exists(path) else None
    if old and not stat.S_ISREG(old.st_mode):  # a pipe or a device must be written to, not replaced
        Path(path).write_bytes(data)
        return
    if old and not os.access(path, os.W_OK):  # a rename would not ask
        raise PermissionError(errno.EACCES, "save: the file is read-only", path)
    target = Path(os.path.realpath(path))  # a link stays, and the file behind it changes
    temporary = target.with_name(f".{target.name[:50]}.{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            if old:
                with contextlib.suppress(OSError):  # some file systems have no modes
                    os.chmod(temporary, stat.S_IMODE(old.st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        raise OSError(error.errno, f"save: {error.strerror or error}; nothing was changed", path) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
    _sync_folder(target.parent)


def _sync_folder(folder: Path) -> None:
    """Make a rename durable, where folders can be opened and synced at all."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:  # always so on Windows
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)
