"""Writing to a path in one step, or to an open file."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

if sys.platform != "win32":
    import fcntl

File = str | os.PathLike[str] | IO[bytes]

_IDLE_SECONDS = 60  # after which a file that cannot be locked on Windows counts as left behind
_PATIENCE_SECONDS = 5  # with another program that has a file open on Windows
_CROWDED = 1000  # files in a folder, from which listing it costs more than a small save

_leftovers: dict[Path, list[str]] = {}  # of the crowded folders


class Sink:
    """An open file that is only appended to. It takes all that it is given, and counts it."""

    def __init__(self, file: Any) -> None:
        self._file, self._count = file, 0

    def write(self, data: Any) -> int:
        """Write all the bytes."""
        rest = data
        while rest:  # an unbuffered file may take only a part
            taken = self._file.write(rest)
            rest = None if taken is None else memoryview(rest)[taken:]
        self._count += len(data)
        return len(data)

    def tell(self) -> int:
        """How many bytes have been written."""
        return self._count

    def flush(self) -> None:
        """Flush the file, if it can be."""
        if hasattr(self._file, "flush"):
            self._file.flush()


def when_free(action: Callable[..., Any], *arguments: Any) -> Any:
    """Open or rename a file. Windows refuses while a reader, a virus scanner or a rename holds it, so wait a little."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return action(*arguments)
        except PermissionError as error:
            if sys.platform != "win32":
                raise
            if time.monotonic() > deadline:
                error.strerror = f"{error.strerror} (is it open, here or in another program?)"
                raise
        time.sleep(0.02)


def write_file(f: File, write: Callable[[Any], object]) -> None:
    """Have `write` fill a new file that then replaces a path, or else a `Sink`."""
    if not isinstance(f, str | os.PathLike):
        write(Sink(f))
    elif os.path.exists(f) and not os.path.isfile(f):  # a pipe or a device must be written to, not replaced
        with open(f, "wb") as file:
            write(Sink(file))
    else:
        _replace(os.fspath(f), write)


def _replace(path: str, write: Callable[[Any], object]) -> None:
    """Put the new file at `path` in one step, and on the disk before returning."""
    old = os.stat(path) if os.path.exists(path) else None
    if old and not os.access(path, os.W_OK):  # a rename would not ask
        raise PermissionError(errno.EACCES, "save: the file is read-only", path)
    target = Path(os.path.realpath(path))  # a link stays, and the file behind it changes
    prefix = f".{target.name[:50]}."
    _clear_up(target.parent, prefix)
    try:
        with _temporary(target.parent, prefix) as file:
            if old:
                with contextlib.suppress(OSError):  # some file systems have no modes
                    os.chmod(file.name, stat.S_IMODE(old.st_mode))
            write(file)
            file.flush()
            _sync(file.fileno())
            if sys.platform == "win32":  # which renames no open file; elsewhere the lock must last
                file.close()
            when_free(os.replace, file.name, target)
    except OSError as error:
        raise OSError(error.errno, f"save: {error.strerror or error}; nothing was changed", path) from None
    _sync_folder(target.parent)


@contextlib.contextmanager
def _temporary(folder: Path, prefix: str) -> Iterator[IO[bytes]]:
    """A new file, locked so that another save of the same name does not take it for a dead one's."""
    while True:
        path = folder / f"{prefix}{os.urandom(6).hex()}.tmp"
        try:
            with open(path, "xb") as file:
                if sys.platform != "win32":
                    with contextlib.suppress(OSError):  # without locks, nothing is cleared up either
                        fcntl.flock(file, fcntl.LOCK_EX)
                if path.exists():  # or it was cleared up before it was locked
                    yield file
                    return
        finally:
            with contextlib.suppress(OSError):
                path.unlink()


def _clear_up(folder: Path, prefix: str) -> None:
    """Delete the temporary files of killed saves. A lock ends with its process."""
    pattern = re.compile(re.escape(prefix) + r"[0-9a-f]{12}\.tmp")
    with contextlib.suppress(OSError):
        for path in [folder / name for name in _temporary_names(folder) if pattern.fullmatch(name)]:
            with contextlib.suppress(OSError):
                if sys.platform != "win32":
                    with open(path, "r+b") as file:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        path.unlink()
                elif time.time() - path.stat().st_mtime > _IDLE_SECONDS:
                    path.unlink()  # which fails while the file is open


def _temporary_names(folder: Path) -> list[str]:
    """A process lists a crowded folder once, or saving a file for each sample would take quadratic time."""
    if folder in _leftovers:
        return _leftovers[folder]
    names = os.listdir(folder)
    found = [name for name in names if name.endswith(".tmp")]
    if len(names) > _CROWDED:
        _leftovers[folder] = found
    return found


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # whose fsync leaves the data in the drive's cache
        with contextlib.suppress(OSError):  # not every file system has this
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def _sync_folder(folder: Path) -> None:
    """Make a rename durable, where folders can be opened and synced at all."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:  # always so on Windows
        return
    try:
        _sync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)
