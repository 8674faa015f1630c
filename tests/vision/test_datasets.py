import functools
import gzip
import hashlib
import http.server
import os
import pickle
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import minigrad as mg
from minigrad.vision import datasets, io

from ..support.images import picture, python2_pickle, write_cifar, write_folder, write_mnist


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The URL of a server on loopback, whose files are in `tmp_path / "served"`."""
    monkeypatch.setenv("no_proxy", "*")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_mnist_is_downloaded_to_where_both_readers_look(served, tmp_path, monkeypatch):
    pixels, labels = write_mnist(tmp_path, "served")
    files = [tmp_path / "served" / "raw" / name for name in mg.datasets._mnist._FILES]
    for path in files:
        path.with_suffix(".gz").write_bytes(gzip.compress(path.read_bytes()))
    checksums = tuple(hashlib.sha256(path.read_bytes()).hexdigest() for path in files)
    monkeypatch.setattr(datasets.MNIST, "_source", datasets.MNIST._source._replace(checksums=checksums))
    monkeypatch.setattr(datasets.MNIST, "mirrors", [served + "raw/"])
    with pytest.raises(FileNotFoundError, match="download=True"):
        datasets.MNIST(tmp_path / "data")
    test = datasets.MNIST(tmp_path / "data", False, np.asarray, str, download=True)
    assert np.array_equal(test[1][0], pixels[7]) and [label for _, label in test] == ["6", "7", "8"]
    assert mg.datasets.mnist(tmp_path / "data", verify=False)[0].tensors[1].tolist() == labels[:6].tolist()


def test_files_that_are_not_the_published_ones_are_taken_with_a_warning(tmp_path):
    write_mnist(tmp_path, "FashionMNIST")
    with pytest.warns(UserWarning, match="does not hold the published Fashion-MNIST"):
        assert len(datasets.FashionMNIST(tmp_path)) == 6


@pytest.mark.parametrize("dumps", [python2_pickle, lambda x: pickle.dumps({k.encode(): v for k, v in x.items()})])
def test_cifar_is_downloaded_and_only_its_files_are_unpacked(dumps, served, tmp_path, monkeypatch):
    pixels = write_cifar(tmp_path / "made", datasets.CIFAR100, dumps)
    (tmp_path / "made" / "stray").touch()
    (tmp_path / "served").mkdir()
    archive = shutil.make_archive(tmp_path / "served" / "c", "gztar", tmp_path / "made", datasets.CIFAR100.base_folder)
    monkeypatch.setattr(datasets.CIFAR100, "url", served + "c.tar.gz")
    with pytest.raises(FileNotFoundError, match="lacks train, meta"):
        datasets.CIFAR100(tmp_path / "data")
    with pytest.raises(OSError, match="wrong checksum"):
        datasets.CIFAR100(tmp_path / "data", download=True)
    assert not (tmp_path / "data").exists()
    monkeypatch.setattr(datasets.CIFAR100, "tgz_md5", hashlib.md5(Path(archive).read_bytes()).hexdigest())
    with pytest.warns(UserWarning, match="checksums differ"):
        train = datasets.CIFAR100(tmp_path / "data", download=True)
        assert sorted(os.listdir(tmp_path / "data" / train.base_folder)) == ["meta", "train"]
        test = datasets.CIFAR100(tmp_path / "data", train=False)  # from the archive that was kept
    assert (train.targets, test.targets, test.class_to_idx["c"]) == ([0, 0], [1, 1], 2)
    assert test[1][0].getpixel((5, 2)) == tuple(pixels["test"][1, 2 * 32 + 5 :: 1024])


@pytest.mark.filterwarnings("ignore:load. placeholders", "ignore:.*checksums differ")
def test_a_bad_cifar_file_is_named_and_runs_nothing(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write_cifar(tmp_path, datasets.CIFAR10)
    path = tmp_path / datasets.CIFAR10.base_folder / "data_batch_2"
    for content in path.read_bytes()[:999], b"", b"<html>", pickle.dumps({"data": Trap(), "labels": [0]}):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"data_batch_2 .* get it again"):
            datasets.CIFAR10(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_folder_as_people_keep_it(tmp_path):
    gray = Image.new("L", (4, 3), 100)
    palette = gray.convert("RGB").quantize()
    palette.info["transparency"] = b"\x80"
    deep = Image.fromarray(np.full((3, 4), 100 * 257, np.uint16))
    images = {
        "A.JPG": gray, "b.Png": gray.convert("RGBA"), "c.png": palette, "d.png": deep, "e.tif": deep, "f.pgm": deep,
        "g.jpeg": gray.convert("CMYK"), "h.bmp": gray, "é [1].png": gray.convert("LA"), "sub/i.png": gray,
    }  # fmt: skip
    litter = ".DS_Store", "labels.csv", "cat/._A.JPG", "cat/Thumbs.db", "cat/.ipynb_checkpoints/a.png", "__MACOSX/a.jpg"
    for name in *litter, ".git/a.png", "cat/sub/notes.txt":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"not an image")
    for name, image in images.items():
        image.save(tmp_path / "cat" / name)
    gray.save(tmp_path / "cat" / "png-in-disguise.jpg", "png")
    folder = datasets.ImageFolder(tmp_path)
    assert folder.classes == ["cat"] and folder.targets == [0] * 11
    assert [image.getcolors() for image, _ in folder] == [[(12, (100, 100, 100))]] * 11


def test_what_is_wrong_with_a_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="no folder for a class"):
        datasets.ImageFolder(tmp_path)
    path = write_folder(tmp_path, {"cat": "red"}, 1) / "cat" / "0.png"
    (tmp_path / "dog").mkdir()
    with pytest.raises(FileNotFoundError, match="dog has no valid file"):
        datasets.ImageFolder(tmp_path)
    folder = datasets.ImageFolder(tmp_path, allow_empty=True)
    Image.new("F", (2, 2), 0.5).save(tmp_path / "floats.tif")
    for content in path.read_bytes()[:200], b"", b"<html>", (tmp_path / "floats.tif").read_bytes():
        path.write_bytes(content)
        with pytest.raises(OSError, match=r"cannot read the image .*0\.png"):
            folder[0]


def test_decode_image(tmp_path):
    (exif := Image.Exif())[0x0112] = 3  # upside down
    picture().save(path := tmp_path / "a.png", exif=exif)
    want = np.asarray(picture()).transpose(2, 0, 1)
    assert np.array_equal(io.read_image(path), want)
    assert np.array_equal(io.decode_image(mg.tensor(np.fromfile(path, np.uint8)), "RGB", True), want[:, ::-1, ::-1])
    assert np.array_equal(io.decode_image(path, io.image.ImageReadMode.GRAY)[0], picture(mode="L"))
