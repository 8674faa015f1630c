import functools
import gzip
import hashlib
import http.server
import struct
import sys
import threading

import numpy as np
import pytest

import minigrad as mg
from minigrad.datasets import _mnist
from tests.support.helpers import assert_equal, host

PIXELS = np.random.default_rng(0).integers(0, 256, (9, 28, 28), np.uint8)
ARRAYS = PIXELS[:6], np.arange(6, dtype=np.uint8), PIXELS[6:], np.array([9, 8, 7], np.uint8)


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


FILES = {name: idx(array) for name, array in zip(_mnist._FILES, ARRAYS)}
IMAGES, LABELS = _mnist._FILES[:2]


def write(folder, rename=lambda name: name + ".gz", pack=gzip.compress):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in FILES.items():
        (folder / rename(name)).parent.mkdir(exist_ok=True)
        (folder / rename(name)).write_bytes(pack(content))
    return folder


def check(train, test):
    for tensor, array in zip(train.tensors + test.tensors, ARRAYS):
        assert tensor.dtype is (mg.int64 if array.ndim == 1 else mg.float32)
        assert_equal(tensor, array if array.ndim == 1 else array[:, None] / np.float32(255))


@pytest.fixture
def small(monkeypatch, tmp_path):
    """Makes the files above the published MNIST, with no mirror, no system copy and an empty cache."""
    checksums = tuple(hashlib.sha256(content).hexdigest() for content in FILES.values())
    monkeypatch.setattr(_mnist, "MNIST", _mnist.Source("MNIST", (), checksums))
    monkeypatch.setattr(_mnist, "_COUNTS", (6, 6, 3, 3))
    monkeypatch.setattr(_mnist, "_SYSTEM", tmp_path / "system")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def mirror(small, tmp_path):
    """The URL of a server on loopback, whose files are in `tmp_path / "served"`."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=write(tmp_path / "served"))
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.parametrize("folder, options", [
    ("", {}),
    ("", {"rename": str, "pack": bytes}),
    ("", {"pack": bytes}),
    ("", {"rename": lambda name: name.replace("-idx", ".idx"), "pack": bytes}),
    ("MNIST/raw", {}),
    ("", {"rename": lambda name: f"{name}/{name.replace('-idx', '.idx')}", "pack": bytes}),
    ("", {"rename": lambda name: f"{name}.gz/{name}", "pack": bytes}),
], ids=["gzipped", "plain", "unpacked by a browser", "dotted", "torchvision", "by 7-Zip", "by name"])  # fmt: skip
def test_a_named_folder(folder, options, small, tmp_path):
    write(tmp_path / folder, **options)
    check(*mg.datasets.mnist(str(tmp_path)))


def test_the_system_copy_needs_no_download(small, tmp_path):
    write(tmp_path / "system" / "mnist")
    check(*mg.datasets.mnist())
    with pytest.raises(FileNotFoundError, match=f"typo lacks {IMAGES}"):
        mg.datasets.mnist(tmp_path / "typo")


@pytest.mark.parametrize("message, content", [
    ("truncated or damaged", gzip.compress(FILES[IMAGES])[:-20]),
    ("is truncated", FILES[IMAGES][:-1]),
    ("is truncated", FILES[IMAGES][:6]),
    ("is damaged", FILES[IMAGES] + b"\n"),
    ("holds more than the 4,720 bytes", gzip.compress(FILES[IMAGES]) + gzip.compress(b"x" * 2**22)[:-9]),
    ("promises 3,367,254,359,296 bytes", gzip.compress(struct.pack(">4I", 0x803, 2**32 - 1, 28, 28))),
    ("shape .0, 4294967295, 4294967295.", struct.pack(">4I", 0x803, 0, 2**32 - 1, 2**32 - 1)),
    ("is empty", b""),
    ("not an IDX file of images: it starts with b'<!DOCTYPE", b"<!DOCTYPE html>"),
    ("not an IDX file of images", FILES[LABELS]),
    ("different data sets", idx(PIXELS)),
    ("checksum differs", idx(PIXELS[3:])),
], ids=lambda value: value if isinstance(value, str) else "")  # fmt: skip
def test_a_bad_file_is_named_and_left_alone(message, content, small, tmp_path):
    path = write(tmp_path) / f"{IMAGES}.gz"
    path.write_bytes(content)
    with pytest.raises(ValueError, match=f"{IMAGES}.gz .*{message}"):
        mg.datasets.mnist(tmp_path)
    assert path.read_bytes() == content


def test_files_of_another_size_are_taken_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="not the published Fashion-MNIST"):
        check(*mg.datasets.fashion_mnist(write(tmp_path)))


def test_checksums_can_be_waived(small, tmp_path):
    (write(tmp_path) / LABELS).write_bytes(idx(ARRAYS[1] + 1))
    assert_equal(mg.datasets.mnist(tmp_path, verify=False)[0].tensors[1], ARRAYS[1] + 1)


def test_a_download_shows_progress_and_is_kept(mirror, tmp_path, capsys):
    with pytest.raises(FileNotFoundError):
        mg.datasets.mnist(download=False, mirror=mirror)
    check(*mg.datasets.mnist(mirror=mirror))
    assert f"{IMAGES}: 100%" in capsys.readouterr().err
    check(*mg.datasets.mnist(download=False))
    check(*mg.datasets.mnist(tmp_path / "new", download=True, mirror=mirror))
    assert {path.name for path in (tmp_path / "new").iterdir()} == set(FILES)


def test_the_next_mirror_is_tried(mirror, monkeypatch):
    monkeypatch.setattr(_mnist, "MNIST", _mnist.MNIST._replace(mirrors=(mirror + "gone", mirror)))
    check(*mg.datasets.mnist())


@pytest.mark.parametrize("message, spoil", [
    ("404", lambda path: path.unlink()),
    ("wrong checksum", lambda path: path.write_bytes(gzip.compress(idx(ARRAYS[1] + 1)))),
    ("truncated", lambda path: path.write_bytes(path.read_bytes()[:-5])),
])  # fmt: skip
def test_a_failed_download_leaves_nothing_and_can_be_tried_again(message, spoil, mirror, tmp_path):
    spoil(tmp_path / "served" / f"{LABELS}.gz")
    with pytest.raises(OSError, match=f"could not download {LABELS}.*{message}"):
        mg.datasets.mnist(tmp_path / "new", download=True, mirror=mirror)
    assert [path.name for path in (tmp_path / "new").iterdir()] == [IMAGES]
    write(tmp_path / "served")
    check(*mg.datasets.mnist(tmp_path / "new", download=True, mirror=mirror))


@pytest.mark.skipif(not (_mnist._SYSTEM / "fashion-mnist").is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_debians_fashion_mnist():
    for part, count in zip(mg.datasets.fashion_mnist(download=False), (6000, 1000)):
        assert part.tensors[0].shape == (count * 10, 1, 28, 28)
        assert_equal(np.bincount(host(part.tensors[1])), [count] * 10)


def test_digits_are_scikit_learns_split_by_class_and_seed():
    pixels, labels = pytest.importorskip("sklearn.datasets").load_digits(return_X_y=True)
    train, test = mg.datasets.digits(1)
    assert (train.tensors[0].shape[1:], [x.dtype for x in test.tensors]) == ((1, 8, 8), [mg.float32, mg.int64])
    rows = np.concatenate([np.c_[host(x).reshape(-1, 64) * 16, host(y)] for x, y in (train.tensors, test.tensors)])
    assert sorted(rows.tolist()) == sorted(np.c_[pixels, labels].tolist())
    assert np.abs(np.bincount(host(test.tensors[1])) - np.bincount(labels) / 5).max() < 0.5
    assert [mg.equal(mg.datasets.digits(seed)[1].tensors[0], test.tensors[0]) for seed in (1, 2)] == [True, False]


def test_digits_say_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(ModuleNotFoundError, match="pip install scikit-learn"):
        mg.datasets.digits()
