"""Bad files for each reader. A good file is changed at one of its layers, and the layers round that are rebuilt,
so that their lengths and checksums let the change through."""

import copy
import gzip
import io
import itertools
import json
import pickletools
import struct
import zipfile

import numpy as np

from ..support.files import call, instructions, legacy_file, storage, view, zipped
from ..support.helpers import ROOT

NUMBERS = [-(2**63), -1, 0, 1, 2, 3, 6, 8, 65, 255, 2**16, 2**28, 2**31 - 1, 2**31, 2**32 - 1, 2**40, 2**62, 2**64]
DTYPES = [
    "O", "|O8", "T", "<U0", "|S0", "|V0", "<U1", ">U2", "<U536870911", "|b1", "<f1", "<f4", ">f8", "<f16", "<c8", "<M8",
    "<M8[0s]", "<m8[s/0]", "<M8[2147483647as]", "i4,O", "(9999,9999)f8", "a4", "F32", "BF16", "BOOL", "U8", "F4", "C64",
]  # fmt: skip
WORDS = [
    "", "cpu", "cuda:9", "mps", "0", "../0", "nan", "float32", "storage", "__metadata__", "model.embed", "numpy.2",
    "list", "tuple", "set", "frozenset", "size", "dict", "counter", "tensor", "parameter", "array", "scalar", "bytes",
    "int", "float", "dtype", "device", "\x1b[2J\n", "\ud800", "9" * 5000,
]  # fmt: skip


def flipped(rng, data):
    """Bytes after a change that knows nothing of their meaning."""
    start = rng.randrange(len(data) + 1)
    middle = rng.choice([b"", rng.randbytes(rng.choice([1, 1, 4])), b"\xff" * 4, data[rng.randrange(start + 1) :][:30]])
    return data[:start] + middle + data[start + rng.choice([0, len(middle), len(middle), len(data)]) :]


def places(tree):
    if isinstance(tree, dict | list):
        for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
            yield tree, key
            yield from places(tree[key])


def changed(rng, tree):
    """A copy of nested lists and dicts with a few parts replaced, mostly by others of their kind."""
    tree = copy.deepcopy(tree)
    for _ in range(rng.choice([1, 1, 2, 3])):
        if not (found := list(places(tree))):
            break
        (owner, key), (other, other_key) = rng.choice(found), rng.choice(found)
        old, choice = owner[key], rng.random()
        if choice < 0.6 and isinstance(old, bool):
            owner[key] = not old
        elif choice < 0.6 and isinstance(old, int):
            owner[key] = rng.choice([*NUMBERS, old - 1, old + 1])
        elif choice < 0.6 and isinstance(old, str):
            owner[key] = rng.choice(DTYPES if old[:1] in "<>|BFIU" else WORDS)
        elif choice < 0.7:
            del owner[key]
            if isinstance(owner, dict):
                owner[rng.choice(WORDS)] = old
        elif choice < 0.85:
            owner[key] = copy.deepcopy(other[other_key])
        else:
            sizes = rng.choices(NUMBERS, k=rng.choice([1, 2, 3, 70]))
            owner[key] = rng.choice([None, True, 0.5, [], {}, [old], [old, old], sizes, rng.choice(WORDS + NUMBERS)])
    return tree


def nested(rng, text, wrappers):
    """The text inside many brackets: just under a limit, just over, or enough to overflow the C stack."""
    (before, after), depth = rng.choice(wrappers), rng.choice([95, 101, 3000, 100_000])
    return before * depth + text + after * depth


SAMPLE = (ROOT / "tests/data/version1.safetensors").read_bytes()


def native(rng):
    end = 8 + int.from_bytes(SAMPLE[:8], "little")
    header, body = json.loads(SAMPLE[8:end]), SAMPLE[end:]
    metadata = header["__metadata__"]
    structure = json.loads(metadata["minigrad.structure"])
    for name, dtype, value in ("text", "<U2", "ab".encode("utf-32-le")), ("time", "<M8[s]", bytes(8)):
        structure["dict"].append([name, {"scalar": [name, dtype, []]}])
        header[name] = {"dtype": "U8", "shape": [8], "data_offsets": [len(body), len(body) + 8]}
        body += value
    layer = rng.choices(["structure", "depth", "header", "foreign", "body", "bytes"], [50, 2, 20, 10, 5, 13])[0]
    text = json.dumps(changed(rng, structure) if layer == "structure" else structure)
    if layer == "depth":
        text = nested(rng, text, [("[", "]"), ('{"tuple":[', "]}"), ('{"dict":[[0,', "]]}"), ('{"bytes":', "}")])
    metadata["minigrad.structure"] = text
    if layer == "foreign":
        del header["__metadata__"]
    text = json.dumps(changed(rng, header) if layer in ("header", "foreign") else header).encode()
    data = struct.pack("<Q", len(text)) + text + (rng.randbytes(len(body)) if layer == "body" else body)
    return flipped(rng, data) if layer == "bytes" else data


# The place and the width of each field of a local header, a directory entry and the directory's end.
ZIP_FIELDS = {
    b"PK\x03\x04": [(6, 2), (8, 2), (18, 4), (22, 4), (26, 2), (28, 2)],
    b"PK\x01\x02": [(6, 2), (8, 2), (10, 2), (16, 4), (20, 4), (24, 4), (24, 4), (28, 2), (30, 2), (32, 2), (42, 4)],
    b"PK\x05\x06": [(4, 2), (8, 2), (10, 2), (12, 4), (16, 4), (20, 2)],
}


def archive(rng, entries, spoil):
    """A zip file, in which `spoil` changes an entry's bytes or a header's field."""
    if spoil and rng.random() < 0.3:
        name = rng.choice(list(entries))
        entries = entries | {name: flipped(rng, entries[name])}
    data = bytearray(zipped(entries, rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])))
    for _ in range(rng.choice([0, 1, 1, 2]) if spoil else 0):
        mark = rng.choice(list(ZIP_FIELDS))
        start = data.find(mark, rng.randrange(data.rindex(mark) + 1)) if mark in data else 0
        offset, width = rng.choice(ZIP_FIELDS[mark])
        data[start + offset : start + offset + width] = (rng.choice(NUMBERS) % 256**width).to_bytes(width, "little")
    return flipped(rng, bytes(data)) if spoil and rng.random() < 0.3 else bytes(data)


def npz(rng):
    descr, shape = rng.choice([("<f4", [2, 3]), ("<U2", [3]), ("|b1", [24]), ([["a", "<i4"], ["b", "<f4", [2]]], [2])])
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    layer = rng.choices(["header", "depth", "text", "zip"], [55, 2, 13, 30])[0]
    header = changed(rng, header) if layer == "header" else header
    header = {key: tupled(value, key == "descr") for key, value in header.items()}
    text = ascii(header)
    if layer == "depth":
        text = nested(rng, "1", [("(", ",)"), ("-", ""), ("1+", ""), ("[", "]")])[: rng.choice([9000, 60_000])]
    text = flipped(rng, text.encode()) if layer == "text" else text.encode()
    version, size = rng.choice([(b"\1\0", "<H"), (b"\2\0", "<I"), (b"\3\0", "<I")])
    entry = b"\x93NUMPY" + version + struct.pack(size, len(text) % 2**16) + text + rng.randbytes(24)
    np.save(good := io.BytesIO(), np.arange(3))
    return archive(rng, {"a.npy": good.getvalue(), "b.npy": entry}, layer == "zip")


def tupled(value, is_list=False):
    return (list if is_list else tuple)(map(tupled, value)) if isinstance(value, list) else value


GLOBALS = [
    b"collections OrderedDict", b"collections Counter", b"__builtin__ set", b"builtins bytes", b"_codecs encode",
    b"torch Size", b"torch device", b"torch float32", b"torch BoolStorage", b"torch LongStorage",
    b"torch._utils _rebuild_tensor_v2", b"torch._utils _rebuild_parameter", b"builtins print", b"builtins eval",
    b"builtins getattr", b"builtins bytearray", b"builtins range", b"builtins frozenset", b"functools partial",
    b"collections deque", b"collections defaultdict", b"pathlib PosixPath", b"datetime datetime", b"decimal Decimal",
    b"numpy dtype", b"numpy ndarray", b"numpy.core.multiarray scalar", b"numpy._core.multiarray _reconstruct",
    b"numpy._core.numeric _frombuffer", b"torch._utils _rebuild_tensor_v3", b"torch._tensor _rebuild_from_type_v2",
    b"torch.nn.parameter Parameter", b"torch.nn GRU", b"torch.nn LSTMCell", b"torch.nn DataParallel", b"torch relu",
    b"tests.support.objects Transition", b"tests.support.objects Config", b"tests.support.objects Fixed",
]  # fmt: skip
PARTS = [
    view(), view(1, (2, 2), (0, 4)), view(0, (2**20,) * 2, (0, 0)), storage(), call(b"collections OrderedDict"),
    view().replace(b"Float", b"Int"), call(b"torch._utils _rebuild_parameter", view(), b"\x88N"),
    call(b"torch Size", instructions((2, 3))), call(b"torch device", instructions("cuda"), b"K\1"),
    call(b"collections Counter", instructions({1: 2})), instructions([{1, 2}, b"\xff", 2**70, 0.5, {(1, 2): None}]),
]  # fmt: skip
OPCODES = [opcode.code.encode("latin-1") for opcode in pickletools.opcodes if opcode.arg is None]


def pickled_value(rng):
    name, sizes = rng.choice(GLOBALS), tuple(rng.choices(NUMBERS, k=rng.randrange(4)))
    literal = instructions(rng.choice([rng.choice(NUMBERS), rng.choice(WORDS), sizes, list(sizes), True, None]))
    return rng.choice([literal, literal, rng.choice(PARTS), b"c%b\n" % name.replace(b" ", b"\n"), b"h\0"])


TABLES = b"".join(
    b"X%b%bh\xff" % (struct.pack("<I", len(name)), name) for name in (b"_parameters", b"_buffers", b"_modules")
)


def repeated(rng):
    """A program that makes one large value, and then has it copied or hashed again and again."""
    n = 20_000
    large, use = rng.choice([
        (instructions("x" * 10 * n), call(b"_codecs encode", b"h\xff", instructions("latin1"))),
        (instructions(list(range(n))), call(b"builtins set", b"h\xff")),
        (instructions(dict.fromkeys(range(n))), call(b"collections Counter", b"h\xff")),
        (instructions((1,) * n), call(b"torch Size", b"h\xff")),
        (instructions((1,) * n), b"}h\xffNs"),
        (instructions((1 << 80 * n,)), b"\x8f(h\xff\x90"),
        (instructions(("a",) * n), b"cpathlib\nPosixPath\nh\xffR"),
        (instructions(dict.fromkeys(map(str, range(n)))), b"cargparse\nNamespace\n)\x81h\xffb"),
        (instructions(dict.fromkeys(map(str, range(n)))), b"ctorch.nn\nModule\n)\x81}(%bub" % TABLES),
        (instructions("x" * n), call(b"numpy.core.multiarray scalar", instructions(np.dtype(f"S{n}")), b"h\xff")),
        (b")" + b"q\xffh\xff\x86" * 90, b"}h\xffNs"),
    ])  # fmt: skip
    return b"(%bq\xff%bt" % (large, use * n)


def steps_of(program):
    starts = [start for _, _, start in pickletools.genops(program + b".")]
    return [program[start:end] for start, end in itertools.pairwise(starts)]


def pickle_program(rng):
    """A program, and whether it is sound, so that the file round it is to be spoiled."""
    items = (instructions(str(key)) + part for key, part in enumerate(rng.choices(PARTS[:2] + PARTS[4:], k=2)))
    program = b"}q\0(%bu" % b"".join(items)
    layer = rng.choices(["program", "view", "call", "depth", "repeat", "zip"], [45, 15, 20, 0.5, 0.2, 20])[0]
    if layer == "program":
        steps = steps_of(program)
        for _ in range(rng.choice([1, 1, 2, 4])):
            place = rng.randrange(len(steps))
            new = rng.choice([pickled_value(rng)] * 4 + [rng.choice(OPCODES), rng.choice(steps), b""])
            steps[place] = new + rng.choice([b"", b"", steps[place]])
        program = b"".join(steps)
    elif layer == "view":
        offset, *numbers = (rng.choice([0, 1, 2, rng.choice(NUMBERS)]) for _ in range(5))
        program = view(offset, tuple(numbers[:2]), tuple(numbers[2:]))
    elif layer == "call":
        program = call(rng.choice(GLOBALS), *(pickled_value(rng) for _ in range(rng.choice([0, 1, 1, 2, 3, 6, 7]))))
    elif layer == "depth":
        program = nested(rng, b"N", [(b"", b"\x85"), (b"]", b"a"), (b"}N", b"s"), (b"ca\nb\n)R", b"b")])
        program = rng.choice([program, b"}%bNs" % program, b"\x8f(%b\x90" % program])
    elif layer == "repeat":
        program = repeated(rng)
    return program, layer == "zip"


def pytorch(rng):
    program, spoil = pickle_program(rng)
    entries = {"data.pkl": b"\x80\2%b." % program, "byteorder": b"little", "data/0": rng.randbytes(24)}
    return archive(rng, {f"archive/{name}": data for name, data in entries.items()}, spoil)


def legacy(rng):
    program, spoil = pickle_program(rng)
    data = legacy_file(program, struct.pack("<Q", rng.choice([*NUMBERS[2:-1], *[6] * 50])) + rng.randbytes(24))
    return flipped(rng, data) if spoil else data


with zipfile.ZipFile(ROOT / "tests/data/objects.pt") as sample:
    OBJECTS = {name: sample.read(name) for name in sample.namelist()}
OBJECT_STEPS = steps_of(OBJECTS["archive/data.pkl"][:-1])
VALUE_PLACES = [place for place, step in enumerate(OBJECT_STEPS) if step[:1] in b"KMJGXNcj\x88\x89"]


def objects(rng):
    """A model, its optimizer and settings of every kind, with a few values replaced so that the pickle stays whole."""
    steps = list(OBJECT_STEPS)
    for place in rng.choices(VALUE_PLACES, k=rng.choice([1, 2, 4, 8, 16])):
        alike = [steps[other] for other in rng.choices(VALUE_PLACES, k=20) if steps[other][0] == steps[place][0]]
        new = rng.choice([*alike[:3], pickled_value(rng), instructions(rng.choice(DTYPES + NUMBERS))])
        steps[place] = b"".join(step for step in steps_of(new) if step[:1] != b"q")  # which would overwrite the memo
    return zipped(OBJECTS | {"archive/data.pkl": b"".join(steps) + b"."})


def index(rng):
    """The index of one shard, which lies beside it."""
    text = json.dumps(
        changed(rng, {"metadata": {"total_size": 8}, "weight_map": {"model": "0", "state": "0"}})
    ).encode()
    return flipped(rng, text) if rng.random() < 0.3 else text


ZEROS = gzip.compress(bytes(1 << 22))


def idx(rng):
    """A file of images. Gzip's members may follow one another, which makes a gigabyte of zeros quick to build."""
    fields = [rng.choice(NUMBERS) % 2**32 if rng.random() < 0.25 else good for good in (0x803, 3, 2, 2)]
    data = struct.pack(">4I", *fields) + rng.randbytes(rng.choice([12, 12, 12, 0, 11, 13]))
    if rng.random() < 0.5:
        data = gzip.compress(data, mtime=0) + rng.choices([b"", bytes(9), ZEROS * 256], [95, 4, 1])[0]
    return flipped(rng, data) if rng.random() < 0.4 else data


MAKERS = {
    "native": native,
    "pytorch": pytorch,
    "legacy": legacy,
    "objects": objects,
    "index": index,
    "npz": npz,
    "idx": idx,
}
