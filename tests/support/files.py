"""Checkpoints to test with: ours, and PyTorch files made by hand."""

import io
import pickle
import zipfile

import numpy as np

import minigrad as mg

from .helpers import host

DTYPES = [mg.bool, mg.uint8, mg.int8, mg.int16, mg.int32, mg.int64, mg.float16, mg.bfloat16, mg.float32, mg.float64]
NUMBERS = np.arange(6, dtype="<f4").tobytes()


def saved(obj, name="model.pt"):
    file = io.BytesIO()
    file.name = name
    mg.save(obj, file)
    return file.getvalue()


def assert_same(got, want):
    """Equal in type and bits, at every level."""
    assert type(got) is type(want)
    if isinstance(want, mg.Tensor):
        assert (got.dtype, got.device, got.requires_grad) == (want.dtype, want.device, want.requires_grad)
        assert_same(host(got), host(want))
    elif isinstance(want, np.ndarray) and want.dtype == object:
        assert_same(got.tolist(), want.tolist())
    elif isinstance(want, np.ndarray | np.generic):
        assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes())
    elif isinstance(want, dict):
        assert_same(*(sorted(each.items(), key=lambda item: repr(item[0])) for each in (got, want)))
    elif isinstance(want, list | tuple):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif isinstance(want, float):
        assert repr(got) == repr(want)
    else:
        assert got == want


def zipped(entries, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    return file.getvalue()


def instructions(obj):
    """The pickle instructions that build a plain object."""
    return pickle.dumps(obj, 2)[2:-1]


def storage(length=6, key="0"):
    return b"(%bctorch\nFloatStorage\n%b%b%btQ" % tuple(map(instructions, ("storage", key, "cpu", length)))


def call(name, *arguments):
    """The instructions that call "module name"."""
    return b"c%b\n(%btR" % (name.replace(b" ", b"\n"), b"".join(arguments))


def torch_file(program, **entries):
    """A PyTorch archive with this pickle, and one storage of the float32 numbers 0 to 5."""
    entries = {"data.pkl": b"\x80\x02" + program + b".", "data/0": NUMBERS, **entries}
    return zipped({f"archive/{name}": data for name, data in entries.items()})


def legacy_file(program, storage=b"\6" + 7 * b"\0" + NUMBERS):
    """The same in the format before PyTorch 1.6."""
    head = b"".join(pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}))
    return head + b"\x80\x02" + program + b"." + pickle.dumps(["0"] if b"Storage" in program else [], 2) + storage


def view(offset=0, shape=(2, 3), strides=(3, 1), length=6, key="0"):
    arguments = b"".join(map(instructions, (offset, shape, strides, False, None)))
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage(length, key) + arguments + b"tR"
