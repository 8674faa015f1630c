"""`load` on files that minigrad did not write, and on damaged ones. tests/parity has real PyTorch files."""

import io
import json
import pickle
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
import safetensors.numpy

import minigrad as mg

from .helpers import assert_equal, noise
from .test_checkpoints import saved


def load(data):
    return mg.load(io.BytesIO(data))


def zipped(entries, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    return file.getvalue()


def npz(write=np.savez, **arrays):
    write(file := io.BytesIO(), **arrays)
    return file.getvalue()


def instructions(obj):
    """The pickle instructions that build a plain object."""
    return pickle.dumps(obj, 2)[2:-1]


def torch_file(program, **entries):
    """A PyTorch archive with this pickle, and one storage of the float32 numbers 0 to 5."""
    entries = {"data.pkl": b"\x80\x02" + program + b".", "data/0": np.arange(6, dtype="<f4").tobytes(), **entries}
    return zipped({f"archive/{name}": data for name, data in entries.items()})


def storage(length=6):
    return b"(%bctorch\nFloatStorage\n%b%b%btQ" % tuple(map(instructions, ("storage", "0", "cpu", length)))


def view(offset=0, shape=(2, 3), strides=(3, 1), length=6):
    arguments = b"".join(map(instructions, (offset, shape, strides, False, None)))
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage(length) + arguments + b"tR"


def safetensors_file(dtype, shape, offsets, data):
    header = json.dumps({"w": {"dtype": dtype, "shape": shape, "data_offsets": offsets}}).encode()
    return struct.pack("<Q", len(header)) + header + data


def npy_claiming(shape):
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": shape})
    return file.getvalue() + bytes(8)


def zip_claiming(size):
    data = bytearray(npz(w=np.zeros(2)))
    struct.pack_into("<II", data, data.rindex(b"PK\x01\x02") + 20, size, size)
    return bytes(data)


@pytest.mark.parametrize("write", [
    safetensors.numpy.save, lambda arrays: npz(**arrays), lambda arrays: npz(np.savez_compressed, **arrays),
])  # fmt: skip
def test_arrays_load_as_tensors_whatever_the_file_is_called(write, tmp_path):
    arrays = {"w": noise(2, 3), "n": np.array(3), "none": np.zeros((0, 2), np.int8), "ids": np.ones(2, np.uint16)}
    (tmp_path / "model.txt").write_bytes(write(arrays))
    loaded = mg.load(tmp_path / "model.txt")
    assert {name: x.dtype for name, x in loaded.items()} == {
        "w": mg.float64, "n": mg.int64, "none": mg.int8, "ids": np.uint16,
    }  # fmt: skip
    for name, array in arrays.items():
        assert_equal(loaded[name], array)
    loaded["w"].zero_()


def test_npz_in_another_byte_or_axis_order():
    assert_equal(load(npz(w=np.asfortranarray(noise(2, 3)).astype(">f8")))["w"], noise(2, 3))


def test_bfloat16_safetensors():
    w = load(safetensors_file("BF16", [2], [0, 4], b"\x80\x3f\x20\xc0"))["w"]
    assert w.dtype is mg.bfloat16 and w.tolist() == [1, -2.5]


@pytest.mark.parametrize("length", [0x4B50, 0x0280])
def test_a_header_length_that_spells_another_format(length):
    header = b'{"w":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}'.ljust(length)
    assert load(struct.pack("<Q", length) + header + b"\x07")["w"].item() == 7


def test_pytorch_views():
    assert load(torch_file(view())).tolist() == [[0, 1, 2], [3, 4, 5]]
    assert load(torch_file(view(1, (2, 2), (0, 4)))).tolist() == [[1, 5], [1, 5]]
    assert load(torch_file(view(5, (), ()))).item() == 5


BAD = {
    "empty": (b"", "is empty"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
    "web page": (b"<!DOCTYPE html><html>", "not a safetensors.*DOCTYPE"),
    "bare pickle": (pickle.dumps({"a": 1}), "bare pickle"),
    "other zip": (zipped({"notes.txt": "hello"}), "notes.txt.*unpack"),
    "bzip2": (zipped({"w.npy": "hello"}, zipfile.ZIP_BZIP2), "another method"),
    "long header": (struct.pack("<Q", 2**32) + b"{}", "truncated: its header alone"),
    "long tensor": (safetensors_file("U8", [2**31], [0, 2**31], b"x"), "truncated: its header describes"),
    "wrong shape": (safetensors_file("U8", [2**31], [0, 1], b"x"), "damaged safetensors"),
    "float8": (safetensors_file("F8_E4M3", [1], [0, 1], b"x"), "'w' as F8_E4M3"),
    "long npy": (zipped({"w.npy": npy_claiming((2**29,))}), "do not match its shape"),
    "long entry": (zip_claiming(2**31), "claims more bytes"),
    "objects in npz": (npz(w=np.array([{}])), "'w' as pickled Python objects"),
    "model": (torch_file(b"c__main__\nNet\n)\x81"), r"pickled model.*__main__\.Net.*state_dict"),
    "script": (torch_file(b"N", **{"constants.pkl": b""}), "TorchScript"),
    "big-endian": (torch_file(b"N", byteorder=b"big"), "big-endian"),
    "past the end": (torch_file(view(offset=1)), "reaches past"),
    "long stride": (torch_file(view(strides=(2**62, 1))), "reaches past"),
    "negative stride": (torch_file(view(strides=(-3, 1))), "negative"),
    "negative offset": (torch_file(view(offset=-1)), "negative"),
    "too few strides": (torch_file(view(strides=(1,))), "damaged"),
    "long storage": (torch_file(view(length=2**29)), "claims 536870912"),
    "bare storage": (torch_file(storage()), "bare storage"),
    "class": (torch_file(b"ccollections\nOrderedDict\n"), "holds a class"),
    "attribute of a dtype": (torch_file(b"ctorch\nfloat32\n" + instructions({"itemsize": 1}) + b"b"), "BUILD"),
    "call of a dtype": (torch_file(b"ctorch\nfloat32\n)R"), "REDUCE"),
    "deep": (torch_file(b")" + b"\x85" * 5000), "more than 100 deep"),
    "cycle": (torch_file(b"]q\x00h\x00a"), "contains itself"),
    "deep key": (torch_file(b"})\x85\x85Ns"), "tuple within a tuple"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_named_with_its_cause_and_costs_no_memory(name, tmp_path):
    data, message = BAD[name]
    (tmp_path / "bad.pt").write_bytes(data)
    load(saved(0))  # so that imports are not counted
    tracemalloc.start()
    try:
        with pytest.raises(RuntimeError, match=rf"bad\.pt .*{message}"):
            mg.load(tmp_path / "bad.pt")
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("protocol", [2, 4])
def test_code_in_a_file_is_not_run(protocol, tmp_path):
    class Creates:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    program = pickle.dumps(Creates(), protocol)
    for data in program, torch_file(program[2:-1]), npz(w=np.array([Creates()])):
        with pytest.raises(RuntimeError, match="run code"):
            mg.load(io.BytesIO(data), weights_only=False)
    assert not (tmp_path / "ran").exists()


def test_shared_parts_of_a_pickle_are_not_unfolded():
    doubled = load(torch_file(b")" + b"q\x00h\x00\x86" * 90))
    assert doubled[0] is doubled[1]


def samples():
    return [saved({"w": mg.ones(2), "n": [1]}), npz(np.savez_compressed, w=np.ones(2)), torch_file(view())]


def test_every_truncation_is_called_that():
    for data in samples():
        for length in range(1, len(data)):
            with pytest.raises(RuntimeError, match="truncated"):
                load(data[:length])


def test_a_changed_byte_never_gives_a_stray_exception():
    refused = 0
    for wrap, data in [*((bytes, data) for data in samples()), (torch_file, view())]:
        for place in range(len(data)):
            for mask in 0x01, 0x20, 0xFF:
                try:
                    load(wrap(data[:place] + bytes([data[place] ^ mask]) + data[place + 1 :]))
                except RuntimeError as error:
                    assert str(error).startswith("load: ")
                    refused += 1
    assert refused > 1000
