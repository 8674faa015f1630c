"""`load` on files that minigrad did not write, and on damaged ones. tests/parity has real PyTorch files."""

import argparse
import io
import json
import pickle
import struct
import tracemalloc
import zipfile
import zlib

import numpy as np
import pytest
import safetensors.numpy

import minigrad as mg

from ..support.files import assert_same, call, instructions, legacy_file, saved, storage, torch_file, view, zipped
from ..support.helpers import assert_equal, noise


def load(data):
    return mg.load(io.BytesIO(data))


def npz(write=np.savez, **arrays):
    write(file := io.BytesIO(), **arrays)
    return file.getvalue()


def safetensors_file(dtype, shape, offsets, data):
    header = json.dumps({"w": {"dtype": dtype, "shape": shape, "data_offsets": offsets}}).encode()
    return struct.pack("<Q", len(header)) + header + data


def npz_with(header, data=bytes(8)):
    """An .npz file of one array, whose header is this text, or a sound one with these changes."""
    if isinstance(header, dict):
        header = repr({"descr": "<f4", "fortran_order": False, "shape": (2,)} | header)
    entry = b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode() + data
    return zipped({"w.npy": entry}, zipfile.ZIP_DEFLATED)


def changed_entry(data, offset, *values):
    """An archive with other numbers in its last entry: the checksum is at 16, then the packed and unpacked sizes."""
    data = bytearray(data)
    struct.pack_into(f"<{len(values)}I", data, data.rindex(b"PK\x01\x02") + offset, *values)
    return bytes(data)


def deflated(data, **changes):
    """An archive zipped again with compression, with these entries last."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    return zipped({name: archive.read(name) for name in archive.namelist()} | changes, zipfile.ZIP_DEFLATED)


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


def test_what_python_2_and_early_pytorch_wrote():
    def text(data):
        return b"U%c%b" % (len(data), data)

    early = call(b"torch._utils _rebuild_tensor", storage(), *map(instructions, (1, (2,), (2,))))
    parameter = call(b"torch.nn.parameter Parameter", early.replace(b"torch\nFloat", b"torch.cuda\nFloat"), b"\x89")
    scalar = call(b"numpy.core.multiarray scalar", instructions(np.dtype("<i2")), text(b"\xff\x7f"))
    pairs = b"](](%be](%bee" % (text("é".encode()) + parameter, text(b"n") + scalar)
    (name, weight), (_, number) = load(legacy_file(call(b"collections OrderedDict", pairs))).items()
    assert (name, type(weight), weight.tolist(), weight.requires_grad) == ("é", mg.nn.Parameter, [1, 3], False)
    assert number == 32767


def test_shards_open_by_their_index(tmp_path):
    state = {"b": mg.ones(2), "a": mg.zeros(3), "c": mg.arange(2)}
    places = {"b": "2.safetensors", "a": "1.bin", "c": "2.safetensors"}
    for name in places.values():
        mg.save({key: state[key] for key in places if places[key] == name}, tmp_path / name)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": places}, indent=2), "utf-8-sig")
    with open(index, "rb") as file:
        for source in index, file:
            assert_same(list(mg.load(source).items()), list(state.items()))
    with pytest.raises(RuntimeError, match="by its own path"):
        load(index.read_bytes())
    index.write_text(json.dumps({"weight_map": {"b": "1.bin"}}))
    with pytest.raises(RuntimeError, match=r"places 'b' in '1\.bin', which lacks it"):
        mg.load(index)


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
    "long npy": (npz_with({"shape": (2**29,)}), "do not match its shape"),
    "long entry": (changed_entry(npz(w=np.zeros(2)), 20, 2**31, 2**31), "claims more bytes"),
    "objects in npz": (npz(w=np.array([{}])), "'w' as pickled Python objects"),
    "script": (torch_file(b"N", **{"constants.pkl": b""}), "TorchScript"),
    "big-endian": (torch_file(b"N", byteorder=b"big"), "big-endian"),
    "past the end": (torch_file(view(offset=1)), "reaches past"),
    "long stride": (torch_file(view(strides=(2**62, 1))), "reaches past"),
    "negative stride": (torch_file(view(strides=(-3, 1))), "negative"),
    "negative offset": (torch_file(view(offset=-1)), "negative"),
    "too few strides": (torch_file(view(strides=(1,))), "damaged"),
    "long storage": (torch_file(view(length=2**29)), "claims 2147483648 bytes"),
    "attribute of a dtype": (torch_file(b"ctorch\nfloat32\n" + instructions({"itemsize": 1}) + b"b"), "BUILD"),
    "deep": (torch_file(b")" + b"\x85" * 5000), "more than 100 deep"),
    "cycle": (torch_file(b"]q\x00h\x00a"), "contains itself"),
    "deep key": (torch_file(b"})" + b"\x85" * 5000 + b"Ns"), "more than 100 deep"),
    "doubling key": (torch_file(b"})" + b"q\0h\0\x86" * 90 + b"Ns"), "over and over"),
    "copies": (
        torch_file(b"(%bcbuiltins\nbytearray\nq\1%bt" % (instructions("x" * 6000), b"h\1h\0\x85R" * 900)),
        "over",
    ),
    "long name": (torch_file(b"cos\n" + b"x" * 9000 + b"\n"), "up to 1000 characters"),
    "allocation": (torch_file(call(b"builtins bytearray", instructions(2**40))), "damaged"),
    "deep objects": (torch_file(b"cx\ny\nq\0" + b"h\0" * 199 + b"N" + b"\x85R" * 200), "more than 100 deep"),
    "long legacy storage": (legacy_file(view(), struct.pack("<Q", 2**40)), "claims more bytes"),
    "short legacy storage": (legacy_file(view(), bytes(8)), "claims 24 bytes"),
    "tar": (bytes(257) + b"ustar", "tar archive"),
    "other JSON": (b'{"model_type": "gpt2"}', "no 'weight_map'"),
    "deep JSON": (b'{"a":' + b"[" * 9000, "more than 100 deep"),
    "absent shard": (b'{"weight_map": {"w": "absent"}}', "needs the shard 'absent'"),
    "shard elsewhere": (b'{"weight_map": {"w": "../bad.pt"}}', "not a file in its own folder"),
    "index as its shard": (b'{"weight_map": {"w": "bad.pt"}}', "is an index of shards"),
    "packed pickle": (deflated(torch_file(b"\x8f" * 2**21)), "unpacks to 2097155 bytes"),
    "expanded": (torch_file(view(0, (2**20, 2**20), (0, 0))), "expands 6 elements"),
    "many dimensions": (torch_file(view(0, (1,) * 65, (1,) * 65)), "65 dimensions"),
    "two dtypes": (torch_file(view() + view().replace(b"Float", b"Int") + b"\x86"), "two dtypes"),
    "trained integers": (torch_file(view().replace(b"Float", b"Int").replace(b"\x89", b"\x88")), "requires a gradient"),
    "terminal codes": (torch_file(view(key="\x1b[2J" + "x" * 9000)), r"\[2J.{200,400}$"),
    "time unit": (npz_with({"descr": [("t", "<m8[s/0]")], "shape": (1,)}), "unknown dtype"),
    "negative shape": (npz_with({"shape": (-1, -2)}), "negative"),
    "deep npy header": (npz_with("-" * 9000 + "1"), "the header of 'w'"),
    "not Unicode": (npz_with({"descr": "<U1"}, b"\xff" * 8), "not Unicode"),
    "short entry": (changed_entry(deflated(torch_file(view(length=7))), 24, 28), "24 bytes .* do not match"),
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


def test_an_entry_is_not_unpacked_beyond_its_stated_size():
    data = deflated(torch_file(view()), **{"archive/data/0": bytes(2**24)})
    data = changed_entry(changed_entry(data, 16, zlib.crc32(bytes(24))), 24, 24)
    tracemalloc.start()
    try:
        assert not load(data).any()
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_a_bool_of_any_other_byte_than_0_is_true():
    for data in safetensors_file("BOOL", [2], [0, 2], b"\0\7"), npz_with({"descr": "|b1"}, b"\0\7"):
        assert load(data)["w"].numpy().tobytes() == b"\0\1"


def test_npz_of_records_and_from_python_2():
    records = np.array([(1, [2, 3])], np.dtype([("km/h", "i1"), ("at", "f4", 2)], align=True))
    assert load(npz(w=records))["w"] == records
    assert load(npz_with("{'descr': '<f4', 'fortran_order': False, 'shape': (1L, 2L), }"))["w"].shape == (1, 2)


def test_real_data_that_names_one_key_very_often_is_within_the_limits():
    rows = [{key: None} for key in [("a" * 300, (1, 2))] * 2000]
    assert load(deflated(torch_file(instructions(rows)))) == rows
    runs = [argparse.Namespace(**options) for options in [{letter * 99: None for letter in "abcdefghij"}] * 999]
    assert load(torch_file(instructions(runs))) == runs


def test_shared_parts_of_a_pickle_are_not_unfolded():
    doubled = load(torch_file(b")" + b"q\x00h\x00\x86" * 90))
    assert doubled[0] is doubled[1]


def samples():
    return [
        saved({"w": mg.ones(2), "n": [1]}, "x.safetensors"),
        npz(np.savez_compressed, w=np.ones(2)),
        torch_file(view()),
    ]


def test_every_truncation_is_called_that():
    for data in *samples(), legacy_file(view()):
        for length in range(1, len(data)):
            with pytest.raises(RuntimeError, match="truncated"):
                load(data[:length])


@pytest.mark.filterwarnings("ignore:load")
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
