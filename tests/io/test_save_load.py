"""`save` and `load` of tensors and plain data in both formats, and the safety of the file on disk."""

import argparse
import errno
import io
import json
import os
import random
import shutil
import signal
import stat
import subprocess
import sys
import threading
import tracemalloc
import zipfile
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
from ..support.helpers import ROOT, assert_equal, host, noise

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")
windows = pytest.mark.skipif(os.name != "nt", reason="only Windows refuses to replace an open file")

SAFE = "model.safetensors"
both = pytest.mark.parametrize("name", ["model.pt", SAFE])


def again(obj, name, **options):
    return mg.load(io.BytesIO(saved(obj, name)), **options)


def with_metadata(data, **changes):
    """A file of ours after edits to its "minigrad.*" metadata."""
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    del header["__metadata__"]["minigrad.crc32"]
    header["__metadata__"] |= {f"minigrad.{key}": value for key, value in changes.items()}
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data[end:]


def everything():
    """What the samples in tests/data hold. Those never change: every later minigrad must read them."""
    weight = nn.Parameter(mg.tensor([[1.5, -2.0], [0.25, 8.0]], device="cpu"))
    return {
        "model": OrderedDict(embed=weight, head=weight, steps=mg.tensor(7, device="cpu")),
        "state": {0: {"half": mg.tensor([1.0, 3.0], dtype=mg.bfloat16, device="cpu")}, (1, "a"): None},
        "numbers": [True, 1, 1.0, -0.0, 1e-320, 2**53 + 1, -(2**200), float("inf"), float("-inf"), float("nan")],
        "numpy": (np.arange(3, dtype=np.uint32), np.float64(0.1), np.array(["cat", "émeu"]), np.array(2.5)),
        "kinds": [mg.float16, mg.Size([2, 3]), mg.device("cuda:1"), b"\x00\xff", {1, 2}, frozenset(), Counter([3, 3])],
    }


@pytest.mark.parametrize("name", ["all.pt", "all", "all.safetensors", "ALL.SafeTensors"])
def test_every_kind_of_value_comes_back_in_the_format_that_the_name_asks_for(name, tmp_path):
    mg.save(everything(), tmp_path / name)
    assert_same(mg.load(str(tmp_path / name), weights_only=True), everything())
    assert os.listdir(tmp_path) == [name]
    assert zipfile.is_zipfile(tmp_path / name) != name.lower().endswith("safetensors")
    assert saved(everything(), name) == saved(everything(), name)


@pytest.mark.parametrize("sample", ["version1.safetensors", "checksum.safetensors", "plain.pt"])
def test_the_files_of_earlier_releases_are_read_under_any_name(sample, tmp_path):
    loaded = mg.load(shutil.copy(ROOT / "tests/data" / sample, tmp_path / "model.pth"))
    assert_same(loaded, everything())
    assert loaded["model"]["embed"] is loaded["model"]["head"]


class Versioned(nn.Module):
    _version = 3

    def _load_from_state_dict(self, state_dict, prefix, local_metadata, *args):
        self.told = local_metadata.get("version")


@pytest.mark.parametrize("name", ["model.pt", "model.safetensors"])
def test_a_module_is_told_the_version_that_it_was_saved_with(name):
    model = nn.Sequential(Versioned())
    model.load_state_dict(mg.load(io.BytesIO(saved({"model": model.state_dict()}, name)))["model"])
    assert model[0].told == 3
    state = OrderedDict(epoch=1)
    state._metadata = None  # as scripts leave it that copy `getattr(old, "_metadata", None)`
    assert mg.load(io.BytesIO(saved(state, name))) == state


def test_the_sample_with_versions_is_still_read():
    model = nn.Sequential(Versioned())
    model.load_state_dict(mg.load(ROOT / "tests/data/versioned.safetensors"))
    assert model[0].told == 3


@pytest.mark.parametrize("views", [
    lambda x: x.chunk(2, 1), lambda x: [x[:5], x[3:].T], lambda x: [x[::2, 1], x[1, 0], x[2].expand(2, -1)],
    lambda x: [x.flatten().unfold(0, 9, 2), x[-1]],
])  # fmt: skip
def test_views_that_share_a_storage_are_written_a_little_at_a_time(views, monkeypatch):
    monkeypatch.setattr("minigrad._serialization.storages._CHUNK", 28)
    parts, sizes = list(views(mg.arange(80.0).reshape(8, 10))), []
    monkeypatch.setattr(np, "zeros", lambda size, dtype: sizes.append(size) or np.full(size, 0, dtype))
    data = saved(parts)
    monkeypatch.undo()
    assert max(sizes) == 7 and [x.tolist() for x in mg.load(io.BytesIO(data))] == [x.tolist() for x in parts]


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()) | st.binary()
keys = st.integers() | st.text(".#0a\ud800", max_size=3) | st.just("__metadata__") | st.tuples(st.integers())
leaves = scalars | st.lists(st.floats(), max_size=3).map(np.array)


@both
@given(st.recursive(leaves, lambda part: st.lists(part) | st.tuples(part, part) | st.dictionaries(keys, part)))
def test_random_structures_come_back(name, obj):
    assert_same(again(obj, name), obj)


@both
@given(arrays.arrays(arrays.scalar_dtypes() | arrays.byte_string_dtypes() | arrays.unicode_string_dtypes(), (2, 1)))
def test_arrays_of_random_dtypes_come_back(name, array):
    array = array.astype(array.dtype.newbyteorder("="))
    assert_same(again([array, array[0, 0], array[:0]], name), [array, array[0, 0], array[:0]])


@pytest.mark.parametrize("text", ["[" * 400, '"' + "{" * 400, "\\", '\\"', "\\\\"], ids=range(5))
def test_brackets_in_strings_are_not_nesting(text):
    obj = {text: [text, "[" * 400, np.ones(1)]}
    assert_same(again(obj, SAFE), obj)


def test_save_writes_nothing_that_load_would_refuse(monkeypatch):
    for array in np.ones(1, pytest.importorskip("ml_dtypes").float8_e5m2), np.array([2**31], "u4").view("U1"):
        with pytest.raises(TypeError, match="cannot be saved"):
            saved(array, SAFE)
    monkeypatch.setattr("minigrad._serialization.native._MAX_HEADER", 10_000)
    assert len(again("x" * 9000, SAFE)) == 9000
    with pytest.raises(ValueError, match="names take over"):
        saved({"x" * 4000: mg.ones(1)}, SAFE)  # once as a key, once as a name in the structure, and once beside it


@both
def test_keys_keep_their_order(name):
    assert list(again({"b": mg.ones(1), 2: 0, "a": mg.ones(9).double()}, name)) == ["b", 2, "a"]


def test_parts_whose_names_collide_stay_apart():
    obj = {"a.b": mg.ones(1), "a": {"b": mg.zeros(2)}, 1: mg.ones(3), "1": mg.ones(4), "__metadata__": mg.ones(5)}
    assert_same(again(obj, SAFE), obj)


@both
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_tensors_of_any_dtype_and_layout(dtype, name, monkeypatch):
    monkeypatch.setattr("minigrad._serialization.storages._CHUNK", 16)
    x = mg.arange(36).reshape(6, 6).to(dtype)
    views = [x, x.T, x[::2, 1:], x[1], x[2], x[1, 2], x[:0], x[:, :0], x[0].expand(3, 6)]
    for part in views, views[2:], *([view] for view in views):
        assert_same(again(part, name), part)
    for tensor in again(views[:-1], name):
        tensor.zero_()  # each is writable


@given(st.lists(st.tuples(st.slices(4), st.slices(5), st.booleans()), min_size=1, max_size=4))
def test_a_write_shows_in_the_same_views_after_loading(cuts):
    base = np.arange(20.0).reshape(4, 5)
    arrays = [base[slice(a.start, a.stop, abs(a.step or 1)), b.start : b.stop].T[:: 1 + turn] for a, b, turn in cuts]
    views = [mg.from_numpy(array) for array in arrays]
    loaded = again(views, "model.pt")
    for tensors in views, loaded:
        tensors[0].add_(100)
    assert_same(loaded, views)


def test_a_file_holds_only_what_its_tensors_view():
    x = mg.rand(500, 500)
    for views in x[3], x[:, 3], [x[0], x[-1]], x[0].expand(10**6, 500):
        assert len(saved(views)) < 6000
    assert host(x[0, 5]).tobytes() not in saved([x[:2, :3], x[:2, 1:4]])
    assert_same(again(backwards := mg.from_numpy(noise(5)[::-1]), "model.pt"), backwards)


@both
def test_saving_takes_little_memory_beside_the_tensors(name, tmp_path):
    x = mg.ones(3000, 3000, device="cpu")
    state = {"plain": x, "turned": x.clone().T, "row": x[1], "gaps": x.clone()[:, 1:], "array": np.ones(x.shape)}
    tracemalloc.start()
    try:
        mg.save(state, tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 2
    finally:
        tracemalloc.stop()
    assert_same(mg.load(tmp_path / name), state)


@both
def test_no_flipped_bit_changes_what_is_loaded(name):
    obj = {"w": mg.tensor([1.5, 2.5]), "epoch": 17}
    data, refused = saved(obj, name), 0
    for place in range(len(data)):
        for mask in 0x01, 0x10:
            try:
                loaded = mg.load(io.BytesIO(data[:place] + bytes([data[place] ^ mask]) + data[place + 1 :]))
            except RuntimeError:
                refused += 1
            else:
                assert_same(loaded, obj)
    assert refused > 300


def test_the_checksum_survives_another_programs_layout(tmp_path):
    mg.save(everything()["numpy"], path := tmp_path / SAFE)
    with safetensors.safe_open(path, "np") as file:
        data = safetensors.numpy.save({key: file.get_tensor(key) for key in file.offset_keys()}, file.metadata())
    assert_same(mg.load(io.BytesIO(data)), everything()["numpy"])


@both
@pytest.mark.parametrize("value", [
    np.asfortranarray(noise(2, 3)), noise(5)[::-1], np.zeros((0, 2), "U3"), np.array([1 + 2j]), np.bool_(True),
    np.str_(""), np.str_("a"), np.datetime64("2020-01-02"), np.uint64(2**64 - 1), np.array([b"ab"]), 10**5000,
], ids=lambda value: type(value).__name__)  # fmt: skip
def test_unusual_values(value, name):
    assert_same(again(value, name), value)


def test_big_endian_arrays_keep_their_values():
    assert_same(again(np.array([1, 2], ">i4"), SAFE), np.array([1, 2], np.int32))
    assert_same(again(np.array([1, 2], ">i4"), "model.pt"), np.array([1, 2], ">i4"))


@both
def test_the_states_of_other_generators_come_back(name):
    states = [random.getstate(), np.random.get_state(), np.random.default_rng(1).bit_generator.state]
    assert_same(again(states, name), states)


def test_a_defaultdict_comes_back_as_a_dict_unless_its_factory_can_be_named():
    assert_same(again(defaultdict(list, a=[1]), SAFE), {"a": [1]})
    assert_same(again(defaultdict(lambda: 0, a=1), "model.pt"), {"a": 1})
    assert again(defaultdict(list, a=[1]), "model.pt")["b"] == []


@both
def test_requires_grad_is_kept_and_the_graph_is_not(name):
    frozen, trained = nn.Parameter(mg.ones(2), requires_grad=False), nn.Parameter(mg.ones(2))
    a, b, product = again([frozen, trained, trained * 2], name)
    assert_same([a, b], [frozen, trained])
    assert type(product) is mg.Tensor and product.requires_grad and product.is_leaf


@both
def test_tied_tensors_are_stored_once_and_stay_tied(name):
    weight = nn.Parameter(mg.ones(100, 100))
    obj = {"model": {"a": weight, "b": weight.detach(), "c": weight.view(100, 100).detach(), "d": weight.data.clone()}}
    assert len(saved(obj, name)) < 2.1 * 40_000
    a, b, c, d = again(obj, name)["model"].values()
    loss = (a * a).sum()
    b.add_(1)
    assert [x[0, 0].item() for x in (a, b, c, d)] == [2, 2, 2, 1]
    with pytest.raises(mg.GradientError, match="modified"):
        loss.backward()


def test_a_flat_state_dict_is_plain_safetensors_even_if_tied():
    weight = mg.tensor(noise(3, 2)).T
    data = saved({"embed.weight": weight, "head.weight": weight.detach()}, SAFE)
    arrays = safetensors.numpy.load(data)
    assert sorted(arrays) == ["embed.weight", "head.weight"]
    for array in arrays.values():
        assert_equal(array, weight)
    embed, head = mg.load(io.BytesIO(data)).values()
    embed.zero_()
    assert not head.any()


@pytest.mark.parametrize(("obj", "message"), [
    ({"run": [1, {"args": argparse.Namespace()}]}, r"obj\['run'\]\[1\]\['args'\] is a Namespace.*\.pt"),
    ({"model": nn.Linear(1, 1)}, r"obj\['model'\] is a Linear.*state_dict\(\)"),
    ([lambda: 0], r"obj\[0\] is a function"),
    ({3: np.array([None])}, r"obj\[3\] is a NumPy array of dtype object"),
    (np.ma.array([1], mask=[True]), "MaskedArray"),
    (namedtuple("Pair", "a b")(1, 2), "Pair"),
])  # fmt: skip
def test_what_safetensors_cannot_hold_is_named_and_the_old_file_stays(obj, message, tmp_path):
    path = tmp_path / SAFE
    mg.save("old", path)
    with pytest.raises(TypeError, match=message):
        mg.save(obj, path)
    assert mg.load(path) == "old"


@both
def test_nesting_has_one_limit_for_saving_and_loading(name):
    deep = np.array(["x"])  # the node with the most brackets
    for _ in range(100):
        deep = {"a": deep}
    assert again(deep, name) == deep
    cycle = []
    cycle.append(cycle)
    for obj in [deep], cycle, [deep["a"], [deep["a"]]]:
        with pytest.raises(ValueError, match="more than 100 deep"):
            saved(obj, name)


def test_a_structure_that_nests_too_deep_is_refused():
    for depth in 101, 100_000:
        with pytest.raises(RuntimeError, match="more than 100 deep"):
            mg.load(io.BytesIO(with_metadata(saved(0, SAFE), structure='{"list":[' * depth + "0" + "]}" * depth)))


@pytest.mark.parametrize("structure", [
    '{"tensor":["absent","cpu",false]}', '{"tensor":["value","cpu",false]}', '{"module":"os"}', "[]", "{",
    '{"array":["value","O",[1]]}', '{"array":["value","<U1",[1000000000000]]}', '{"list":"abc"}', '{"dict":["ab"]}',
    '{"array":["value","<m8[s/0]",[1]]}', '{"list":[{"bytes":"value"},{"scalar":["value","|S8",[]]}]}',
])  # fmt: skip
def test_a_malformed_structure_is_refused(structure):
    with pytest.raises(RuntimeError, match=r"is (truncated or )?damaged"):
        mg.load(io.BytesIO(with_metadata(saved(np.zeros(1, np.uint64), SAFE), structure=structure)))


def test_a_later_version_is_refused():
    with pytest.raises(RuntimeError, match=r"format version 2.*upgrade"):
        mg.load(io.BytesIO(with_metadata(saved(0, SAFE), version="2")))


def test_map_location(device):
    data = with_metadata(saved(mg.ones(2), SAFE), structure='{"tensor":["value","cuda:99",true]}')
    with pytest.raises(mg.DeviceError, match="saved on cuda:99; pass map_location='cpu'"):
        mg.load(io.BytesIO(data))
    rules = [device, mg.device(device), {"cuda:99": device}, lambda x, name: x.to({"cuda:99": device}[name])]
    for rule in *rules, {mg.device("cuda:99"): device}:
        assert_same(mg.load(io.BytesIO(data), rule), mg.ones(2, requires_grad=True))
    for undecided in {"cuda:99": "cpu"}, lambda x, name: None:
        assert_same(again(mg.ones(2), SAFE, map_location=undecided), mg.ones(2))
    with pytest.raises(mg.DeviceError, match="unknown device"):
        again(1, SAFE, map_location="gpu")
    with pytest.raises(RuntimeError, match=r"map_location\(tensor, .* raised TypeError"):
        again(mg.ones(1), SAFE, map_location=lambda x: x)


def test_wrong_arguments_are_explained(tmp_path):
    with pytest.raises(TypeError, match=r"save\(obj, path\)"):
        mg.save(tmp_path / "x.pt", {"a": 1})
    with pytest.raises(TypeError, match="'wb'"):
        mg.save(1, io.StringIO())
    with pytest.raises(TypeError, match="'rb'"):
        mg.load(io.StringIO())
    with pytest.raises(FileNotFoundError, match=r"absent(/|\\\\)x\.pt"):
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
@both
def test_a_pipe_is_written_to_and_not_replaced(name, tmp_path):
    os.mkfifo(pipe := tmp_path / name)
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


def test_a_save_succeeds_while_the_old_file_is_being_read(tmp_path):
    mg.save("old", path := tmp_path / "model.pt")
    with open(path, "rb") as reader:
        (closing := threading.Timer(0.3, reader.close)).start()
        mg.save("new", path)
        closing.join()
    assert mg.load(path) == "new" and os.listdir(tmp_path) == ["model.pt"]


@windows
def test_a_file_that_stays_open_is_kept_and_the_error_says_why(tmp_path, monkeypatch):
    monkeypatch.setattr("minigrad._serialization.writing._PATIENCE_SECONDS", 0.1)
    mg.save("old", path := tmp_path / "model.pt")
    with open(path, "rb"), pytest.raises(PermissionError, match=r"is it open.*nothing was changed"):
        mg.save("new", path)
    assert mg.load(path) == "old" and os.listdir(tmp_path) == ["model.pt"]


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
    assert len(os.listdir(tmp_path)) == (1 if fate == "refused" else 2)
    mg.save("new", path)
    assert mg.load(path) == "new" and os.listdir(tmp_path) == ["model.pt"]


def test_the_next_save_clears_up_after_a_crash_on_any_system(tmp_path, monkeypatch):
    mg.save("old", path := tmp_path / "model.pt")
    script = "import os, sys; from minigrad import save; os.fsync = lambda _: os._exit(3); save('lost', sys.argv[1])"
    assert subprocess.run([sys.executable, "-c", script, path], cwd=ROOT).returncode == 3
    assert mg.load(path) == "old" and len(os.listdir(tmp_path)) == 2
    monkeypatch.setattr("minigrad._serialization.writing._IDLE_SECONDS", -1)
    mg.save("new", path)
    assert mg.load(path) == "new" and os.listdir(tmp_path) == ["model.pt"]


def test_clearing_up_spares_a_save_in_progress_and_other_files(tmp_path, monkeypatch):
    others = [".model.pt.notes.tmp", ".other.pt.0123456789ab.tmp"]
    for other in others:
        (tmp_path / other).touch()

    def save_meanwhile(*paths):
        monkeypatch.undo()
        mg.save("second", tmp_path / "model.pt")
        os.replace(*paths)

    monkeypatch.setattr(os, "replace", save_meanwhile)
    mg.save("first", tmp_path / "model.pt")
    assert mg.load(tmp_path / "model.pt") == "first" and sorted(os.listdir(tmp_path)) == [*others, "model.pt"]


def test_a_crowded_folder_is_listed_once_and_still_cleared_up(tmp_path, monkeypatch):
    for name in *map(str, range(1000)), ".b.pt.0123456789ab.tmp":
        (tmp_path / name).touch()
    os.utime(tmp_path / ".b.pt.0123456789ab.tmp", (1e9, 1e9))  # Windows goes by age, not by a lock
    mg.save(0, tmp_path / "a.pt")
    monkeypatch.setattr(os, "listdir", lambda _: pytest.fail("listed again"))
    mg.save(0, tmp_path / "b.pt")
    assert not (tmp_path / ".b.pt.0123456789ab.tmp").exists()
