"""`save` and `load`: choosing a format by the name, and telling it from the content."""

from __future__ import annotations

import codecs
import errno
import io
import os
import struct
import zipfile
import zlib
from pathlib import Path, PureWindowsPath
from typing import IO, Any

from . import archives, native, pickling, pytorch
from .restore import MapLocation, Restorer, Unreadable
from .writing import File, when_free, write_file

# What parsers raise, ours too, on nonsense.
_DAMAGE = (
    ArithmeticError, AttributeError, EOFError, LookupError, NotImplementedError, RecursionError, TypeError, ValueError,
    struct.error, zlib.error,
)  # fmt: skip


def save(
    obj: Any, f: File, pickle_module: Any = None, pickle_protocol: int = 2, _use_new_zipfile_serialization: bool = True
) -> None:
    """Write tensors, models, settings and other data, nested at will, to a path or a binary file.

    A name that ends in ".safetensors" gives that format, which holds tensors, arrays and plain data. Anything else
    gives PyTorch's zip format. With a path, the file there is either the old one or the complete new one, whenever the
    process or the disk fails. The other arguments choose among PyTorch's encodings, and change nothing.
    """
    check_file("save", f, "write", "save(obj, path)")
    name = f if isinstance(f, str | os.PathLike) else getattr(f, "name", None)
    is_safetensors = isinstance(name, str | os.PathLike) and os.fspath(name).lower().endswith(".safetensors")
    write_file(f, native.encode(obj) if is_safetensors else pickling.encode(obj))


def load(
    f: File, map_location: MapLocation = None, pickle_module: Any = None, *, weights_only: bool | None = None,
    mmap: bool | None = None, encoding: str | None = None,
) -> Any:  # fmt: skip
    """Read what `save` or PyTorch wrote, safetensors or their index, or an .npz file. No code in a file is ever run.

    An object that cannot be rebuilt without running code becomes a `serialization.Placeholder`. With
    `weights_only=False`, the plain classes that the running script defines are rebuilt too, by setting attributes.

    Tensors return to the device that they were saved from, unless `map_location` gives a device, a dict from saved
    names to devices, or a function of a CPU tensor and its saved name. The other arguments change nothing.
    """
    check_file("load", f, "read", "load(path)")
    restorer = Restorer(map_location, script_classes=weights_only is False)
    if isinstance(f, str | os.PathLike):
        return _load_path(os.fspath(f), restorer, Path(f).parent)
    name = getattr(f, "name", "the file")
    folder = Path(name).parent if isinstance(name, str) and os.path.isfile(name) else None
    return _load(io.BytesIO(f.read()), name, restorer, folder)


def _load_path(path: str, restorer: Restorer, folder: Path | None) -> Any:
    with when_free(open, path, "rb") as file:
        return _load(file if os.path.isfile(path) else io.BytesIO(file.read()), path, restorer, folder)


def _load(file: IO[bytes], name: object, restorer: Restorer, folder: Path | None) -> Any:
    """`folder` is where the shards are, if the file may be an index."""
    try:
        return _decode(file, restorer, folder)
    except Unreadable as error:
        raise _refusal(name, str(error), error.kind) from None
    except zipfile.BadZipFile as error:
        raise _refusal(name, f"is a truncated or damaged zip archive ({error}); fetch it again") from None
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.EINVAL:  # which is a seek to an impossible place
            raise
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


def _decode(file: IO[bytes], restorer: Restorer, folder: Path | None) -> Any:
    head, size = file.read(512), file.seek(0, os.SEEK_END)
    file.seek(0)
    if not head:
        raise Unreadable("is empty; if it is a file object that was just written, seek(0) first")
    if head.startswith(b"version https://git-lfs"):
        raise Unreadable("is a Git LFS pointer, not the file that it stands for; fetch that with `git lfs pull`")
    # This comes first, because a header's length can begin with the same bytes as a pickle or a zip archive.
    if head[8:9] == b"{" and not any(head[5:8]):
        return native.decode(file.read(), restorer)
    if head.startswith(b"PK"):
        archive = archives.open_zip(file, size)
        if (inner := pytorch.folder_in(archive)) is None:
            return archives.read_npz(archive, restorer)
        return pytorch.read_zip(archive, inner, size, restorer)
    if size <= 8 or (b"\x80\2" + pytorch.LEGACY_MARK).startswith(head):
        raise Unreadable(f"is truncated or not a checkpoint: it has only {size} bytes")
    if head[0] == 0x80 and pytorch.LEGACY_MARK in head[:24]:
        return pytorch.read_legacy(file.read(), restorer)
    if head[0] == 0x80 and 2 <= head[1] <= 5:
        raise Unreadable(
            "is a bare pickle, as from pickle.dump, and loading it could run code; if you trust it, use pickle.load"
        )
    if head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
        return _read_shards(file.read().removeprefix(codecs.BOM_UTF8), restorer, folder)
    if head[257:262] == b"ustar":
        raise Unreadable(
            "is a tar archive; unpack it, or if PyTorch 0.1 wrote it, open it in PyTorch and save it again"
        )
    raise Unreadable(f"is not a safetensors, .npz or PyTorch file: it begins with {head[:24]!r}")


def _read_shards(index: bytes, restorer: Restorer, folder: Path | None) -> dict[str, Any]:
    """The tensors that an index, such as model.safetensors.index.json, finds in the files beside it."""
    places = native.parse_json(index).get("weight_map")
    if not isinstance(places, dict):
        raise Unreadable("is JSON, but not an index of shards: it has no 'weight_map'")
    if folder is None:
        raise Unreadable("is an index of shards; load it by its own path, so that they can be found")
    shards = {}
    for name in dict.fromkeys(places.values()):
        if PureWindowsPath(name).name != name:  # which knows both kinds of slash, and drives
            raise Unreadable(f"names the shard {name!r}, which is not a file in its own folder")
        if len(name) > 255 or not os.path.isfile(folder / name):
            raise Unreadable(f"needs the shard {name!r}, which is not beside it; fetch that too")
        shards[name] = _load_path(os.fspath(folder / name), restorer.for_another_file(), None)
    for key, name in places.items():
        if not isinstance(shards[name], dict) or key not in shards[name]:
            raise Unreadable(f"places {key!r} in {name!r}, which lacks it; they come from different checkpoints")
    return {key: shards[name][key] for key, name in places.items()}
