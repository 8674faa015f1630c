"""`save` and `load` in minigrad's own format, and the safety of the file on disk."""

import argparse
import errno
import io
import json
import os
import random
import signal
import stat
import subprocess
import sys
from collections import Counter, OrderedDict, defaultdict, namedtuple

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import minigrad as mg
from minigrad import nn

from ..support.files import DTYPES, assert_same, saved
from ..support.helpers import ROOT, assert_equal, noise

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")


def again(obj, **options):
    return mg.load(io.BytesIO(saved(obj)), **options)


def with_metadata(data, **changes):
    """A file of ours after edits to its "minigrad.*" metadata."""
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    header["__metadata__"] |= {f"minigrad.{key}": value for key, value in changes.items()}
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data[end:]


def everything():
    """What tests/data/version1.safetensors holds. That file never changes: every later minigrad must read it."""
    weight = nn.Parameter(mg.tensor([[1.5, -2.0], [0.25, 8.0]], device="cpu"))
    return {
        "model": OrderedDict(embed=weight, head=weight, steps=mg.tensor(7, device="cpu")),
        "state": {0: {"half": mg.tensor([1.0, 3.0], dtype=mg.bfloat16, device="cpu")}, (1, "a"): None},
        "numbers": [True, 1, 1.0, -0.0, 1e-320, 2**53 + 1, -(2**200), float("inf"), float("-inf"), float("nan")],
        "numpy": (np.arange(3, dtype=np.uint32), np.float64(0.1), np.array(["cat", "émeu"]), np.array(2.5)),
        "kinds": [mg.float16, mg.Size([2, 3]), mg.device("cuda:1"), b"\x00\xff", {1, 2}, frozenset(), Counter([3, 3])],
    }


def test_every_kind_of_value_comes_back(tmp_path):
    mg.save(everything(), tmp_path / "all.pt")
    assert_same(mg.load(str(tmp_path / "all.pt"), weights_only=True), everything())
    assert os.listdir(tmp_path) == ["all.pt"]


def test_a_file_of_version_1_is_still_read():
    loaded = mg.load(ROOT / "tests/data/version1.safetensors")
    assert_same(loaded, everything())
    assert loaded["model"]["embed"] is loaded["model"]["head"]


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()) | st.binary()
keys = st.integers() | st.text(".#0a\ud800", max_size=3) | st.just("__metadata__") | st.tuples(st.integers())
leaves = scalars | st.lists(st.floats(), max_size=3).map(np.array)


@given(st.recursive(leaves, lambda part: st.lists(part) | st.tuples(part, part) | st.dictionaries(keys, part)))
def test_random_structures_come_back(obj):
    assert_same(again(obj), obj)


@given(arrays.arrays(arrays.scalar_dtypes() | arrays.byte_string_dtypes() | arrays.unicode_string_dtypes(), (2, 1)))
def test_arrays_of_random_dtypes_come_back(array):
    array = array.astype(array.dtype.newbyteorder("="))
    assert_same(again([array, array[0, 0], array[:0]]), [array, array[0, 0], array[:0]])


@pytest.mark.parametrize("text", ["[" * 400, '"' + "{" * 400, "\\", '\\"', "\\\\"], ids=range(5))
def test_brackets_in_strings_are_not_nesting(text):
    obj = {text: [text, "[" * 400, np.ones(1)]}
    assert_same(again(obj), obj)


def test_save_writes_nothing_that_load_would_refuse(monkeypatch):
    for array in np.ones(1, pytest.importorskip("ml_dtypes").float8_e5m2), np.array([2**31], "u4").view("U1"):
        with pytest.raises(TypeError, match="cannot be saved"):
            saved(array)
    monkeypatch.setattr("minigrad._serialization.native._MAX_HEADER", 10_000)
    assert len(again("x" * 9000)) == 9000
    with pytest.raises(ValueError, match="names take over"):
        saved({"x" * 4000: mg.ones(1)})  # once as a key, once as a name in the structure, and once beside it


def test_keys_keep_their_order():
    assert list(again({"b": mg.ones(1), 2: 0, "a": mg.ones(9).double()})) == ["b", 2, "a"]


def test_parts_whose_names_collide_stay_apart():
    obj = {"a.b": mg.ones(1), "a": {"b": mg.zeros(2)}, 1: mg.ones(3), "1": mg.ones(4), "__metadata__": mg.ones(5)}
    assert_same(again(obj), obj)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_tensors_of_any_dtype_and_layout(dtype):
    x = mg.arange(36).reshape(6, 6).to(dtype)
    views = [x, x.T, x[::2, 1:], x[1], x[2], x[1, 2], x[:0], x[:, :0], x[0].expand(3, 6)]
    loaded = again(views)
    assert_same(loaded, views)
    for tensor in loaded:
        tensor.zero_()  # each is writable


@pytest.mark.parametrize("value", [
    np.asfortranarray(noise(2, 3)), noise(5)[::-1], np.zeros((0, 2), "U3"), np.array([1 + 2j]), np.bool_(True),
    np.str_(""), np.str_("a"), np.datetime64("2020-01-02"), np.uint64(2**64 - 1), np.array([b"ab"]), 10**5000,
], ids=lambda value: type(value).__name__)  # fmt: skip
def test_unusual_values(value):
    assert_same(again(value), value)


def test_big_endian_arrays_keep_their_values():
    assert_same(again(np.array([1, 2], ">i4")), np.array([1, 2], np.int32))


def test_the_states_of_other_generators_come_back():
    states = [random.getstate(), np.random.get_state(), np.random.default_rng(1).bit_generator.state]
    assert_same(again(states), states)


def test_a_defaultdict_comes_back_as_a_dict():
    assert_same(again(defaultdict(list, a=[1])), {"a": [1]})


def test_requires_grad_is_kept_and_the_graph_is_not():
    frozen, trained = nn.Parameter(mg.ones(2), requires_grad=False), nn.Parameter(mg.ones(2))
    a, b, product = again([frozen, trained, trained * 2])
    assert_same([a, b], [frozen, trained])
    assert type(product) is mg.Tensor and product.requires_grad and product.is_leaf


def test_tied_tensors_are_stored_once_and_stay_tied():
    weight = nn.Parameter(mg.ones(100, 100))
    obj = {"model": {"a": weight, "b": weight.detach(), "c": weight.view(100, 100).detach(), "d": weight.data.clone()}}
    assert len(saved(obj)) < 2.1 * 40_000
    a, b, c, d = again(obj)["model"].values()
    loss = (a * a).sum()
    b.add_(1)
    assert [x[0, 0].item() for x in (a, b, c, d)] == [2, 2, 2, 1]
    with pytest.raises(mg.GradientError, match="modified"):
        loss.backward()


def test_a_flat_state_dict_is_plain_safetensors_even_if_tied():
    weight = mg.tensor(noise(3, 2)).T
    data = saved({"embed.weight": weight, "head.weight": weight.detach()})
    arrays = safetensors.numpy.load(data)
    assert sorted(arrays) == ["embed.weight", "head.weight"]
    for array in arrays.values():
        assert_equal(array, weight)
    embed, head = mg.load(io.BytesIO(data)).values()
    embed.zero_()
    assert not head.any()


@pytest.mark.parametrize(("obj", "message"), [
    ({"run": [1, {"args": argparse.Namespace()}]}, r"obj\['run'\]\[1\]\['args'\] is a Namespace"),
    ({"model": nn.Linear(1, 1)}, r"obj\['model'\] is a Linear.*state_dict\(\)"),
    ([lambda: 0], r"obj\[0\] is a function.*no code"),
    ({3: np.array([None])}, r"obj\[3\] is a NumPy array of dtype object"),
    (np.ma.array([1], mask=[True]), "MaskedArray"),
    (namedtuple("Pair", "a b")(1, 2), "Pair"),
])  # fmt: skip
def test_what_cannot_be_saved_is_named_and_the_old_file_stays(obj, message, tmp_path):
    path = tmp_path / "old.pt"
    mg.save("old", path)
    with pytest.raises(TypeError, match=message):
        mg.save(obj, path)
    assert mg.load(path) == "old"


def test_nesting_has_one_limit_for_saving_and_loading():
    deep = np.array(["x"])  # the node with the most brackets
    for _ in range(100):
        deep = {"a": deep}
    assert again(deep) == deep
    cycle = []
    cycle.append(cycle)
    for obj in [deep], cycle:
        with pytest.raises(ValueError, match="more than 100 deep"):
            saved(obj)
    for depth in 101, 100_000:
        with pytest.raises(RuntimeError, match="more than 100 deep"):
            mg.load(io.BytesIO(with_metadata(saved(0), structure='{"list":[' * depth + "0" + "]}" * depth)))


@pytest.mark.parametrize("structure", [
    '{"tensor":["absent","cpu",false]}', '{"tensor":["value","cpu",false]}', '{"module":"os"}', "[]", "{",
    '{"array":["value","O",[1]]}', '{"array":["value","<U1",[1000000000000]]}', '{"list":"abc"}', '{"dict":["ab"]}',
    '{"array":["value","<m8[s/0]",[1]]}', '{"list":[{"bytes":"value"},{"scalar":["value","|S8",[]]}]}',
])  # fmt: skip
def test_a_malformed_structure_is_refused(structure):
    with pytest.raises(RuntimeError, match=r"is (truncated or )?damaged"):
        mg.load(io.BytesIO(with_metadata(saved(np.zeros(1, np.uint64)), structure=structure)))


def test_a_later_version_is_refused():
    with pytest.raises(RuntimeError, match=r"format version 2.*upgrade"):
        mg.load(io.BytesIO(with_metadata(saved(0), version="2")))


def test_map_location(device):
    data = with_metadata(saved(mg.ones(2)), structure='{"tensor":["value","cuda:99",true]}')
    with pytest.raises(mg.DeviceError, match="saved on cuda:99; pass map_location='cpu'"):
        mg.load(io.BytesIO(data))
    rules = [device, mg.device(device), {"cuda:99": device}, lambda x, name: x.to({"cuda:99": device}[name])]
    for rule in *rules, {mg.device("cuda:99"): device}:
        assert_same(mg.load(io.BytesIO(data), rule), mg.ones(2, requires_grad=True))
    for undecided in {"cuda:99": "cpu"}, lambda x, name: None:
        assert_same(again(mg.ones(2), map_location=undecided), mg.ones(2))
    with pytest.raises(mg.DeviceError, match="unknown device"):
        again(1, map_location="gpu")
    with pytest.raises(RuntimeError, match=r"map_location\(tensor, .* raised TypeError"):
        again(mg.ones(1), map_location=lambda x: x)


def test_wrong_arguments_are_explained(tmp_path):
    with pytest.raises(TypeError, match=r"save\(obj, path\)"):
        mg.save(tmp_path / "x.pt", {"a": 1})
    with pytest.raises(TypeError, match="'wb'"):
        mg.save(1, io.StringIO())
    with pytest.raises(TypeError, match="'rb'"):
        mg.load(io.StringIO())
    with pytest.raises(FileNotFoundError, match=r"absent.x\.pt"):
        mg.save(1, tmp_path / "absent" / "x.pt")
    with pytest.raises(OSError):
        mg.save(1, tmp_path)
    assert not os.listdir(tmp_path)


def test_a_file_that_takes_a_little_at_a_time_gets_everything():
    class Slow(io.BytesIO):
        def write(self, data):
            return super().write(data[:7])

    mg.save([1, 2], file := Slow())
    assert mg.load(io.BytesIO(file.getvalue())) == [1, 2]


@posix
def test_links_and_modes_are_kept(tmp_path):
    real, link = tmp_path / ("r" * 255), tmp_path / "latest.pt"
    mg.save(1, real)
    real.chmod(0o640)
    link.symlink_to(real)
    mg.save(2, link)
    assert link.is_symlink() and mg.load(real) == 2 and stat.S_IMODE(real.stat().st_mode) == 0o640


@posix
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        mg.save("through", pipe)
        assert mg.load(reader) == "through" and pipe.is_fifo()


@posix
def test_the_file_is_synced_before_the_rename_and_the_folder_after(tmp_path, monkeypatch):
    path, synced = tmp_path / "x.pt", []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor), path.exists())))
    mg.save(1, path)
    (file, early), (folder, late) = synced
    assert (file.st_size, early, folder.st_ino, late) == (path.stat().st_size, False, tmp_path.stat().st_ino, True)


@posix
@pytest.mark.parametrize("fate", ["killed while writing", "killed before the rename", "refused"])
def test_the_old_file_survives_a_save_that_ends_early(fate, tmp_path):
    path = tmp_path / "model.pt"
    mg.save("old", path)
    # The kernel stops a write at the size limit: by ending the process, or with an error as on a full disk.
    limit = "resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))"
    sabotage, status = {
        "killed while writing": (f"{limit}; signal.signal(signal.SIGXFSZ, signal.SIG_DFL)", -signal.SIGXFSZ),
        "killed before the rename": ("os.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL),
        "refused": (limit, 1),
    }[fate]
    script = f"import os, resource, signal, sys; from minigrad import save; {sabotage}; save(bytes(50000), sys.argv[1])"
    run = subprocess.run([sys.executable, "-B", "-c", script, path], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == status, run.stderr
    assert mg.load(path) == "old"
    if fate == "refused":
        assert f"[Errno {errno.EFBIG}]" in run.stderr and "nothing was changed" in run.stderr
        assert os.listdir(tmp_path) == ["model.pt"]
    mg.save("new", path)
    assert mg.load(path) == "new"
