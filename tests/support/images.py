"""Pictures, and data sets' files, made up for tests."""

import pickle
import struct

import numpy as np
from PIL import Image


def picture(height=13, width=18, mode="RGB", seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)).convert(mode)


def write_folder(root, colors, count):
    """A folder for each class, with noisy pictures of its colour."""
    for name, color in colors.items():
        (root / name).mkdir(parents=True)
        for i in range(count):
            Image.blend(picture(40, 48, seed=i), Image.new("RGB", (48, 40), color), 0.7).save(root / name / f"{i}.png")
    return root


def python2_pickle(value):
    """As the published CIFAR files are spelt: text and bytes alike, and NumPy under its old name."""

    def spelt(x):
        if isinstance(x, str | bytes):
            raw = x.encode() if isinstance(x, str) else x
            return b"T" + struct.pack("<i", len(raw)) + raw
        if isinstance(x, dict):
            return b"}(" + b"".join(spelt(part) for item in x.items() for part in item) + b"u"
        if isinstance(x, list):
            return b"](" + b"".join(map(spelt, x)) + b"e"
        if isinstance(x, np.ndarray):
            empty = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85U\1b\x87R"
            dtype = b"cnumpy\ndtype\nU\2u1K\0K\1\x87R(K\3U\1|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tb"
            return empty + b"(K\1" + spelt(x.shape) + dtype + b"\x89" + spelt(x.tobytes()) + b"tb"
        return pickle.dumps(x, 2)[2:-1]

    return b"\x80\2" + spelt(value) + b"."


def write_cifar(root, kind, dumps=python2_pickle, count=2):
    """The files of CIFAR10 or CIFAR100. File number i has the label i, and its pixels are returned by its name."""
    (folder := root / kind.base_folder).mkdir(parents=True)
    meta, label = ("meta", "fine_label") if "100" in kind.base_folder else ("batches.meta", "label")
    (folder / meta).write_bytes(dumps({f"{label}_names": list("abcdef")}))
    pixels = {}
    for i, (name, _) in enumerate([*kind.train_list, *kind.test_list]):
        pixels[name] = np.random.default_rng(i).integers(0, 256, (count, 3072), np.uint8)
        (folder / name).write_bytes(dumps({"data": pixels[name], f"{label}s": [i] * count}))
    return pixels


def write_mnist(root, name):
    """Six pictures for training and three for testing, which are returned with their labels."""
    (folder := root / name / "raw").mkdir(parents=True)
    pixels, labels = np.random.default_rng(0).integers(0, 256, (9, 28, 28), np.uint8), np.arange(9, dtype=np.uint8)
    for part, rows in ("train", slice(6)), ("t10k", slice(6, 9)):
        for kind, array in ("images", pixels[rows]), ("labels", labels[rows]):
            header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
            (folder / f"{part}-{kind}-idx{array.ndim}-ubyte").write_bytes(header + array.tobytes())
    return pixels, labels
