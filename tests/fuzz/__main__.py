"""Gives bad files to the readers, under caps on memory and time. Linux only.

    python -m tests.fuzz pytorch --first 5000 --count 100000

A case depends only on its reader and number. If the process dies, the last number printed is the one to run again.
"""

import argparse
import enum
import faulthandler
import gzip
import random
import resource
import signal
import struct
import sys
import tempfile
import types
import warnings
from collections import Counter, deque
from pathlib import Path

import numpy as np

import minigrad as mg
from minigrad._serialization.unpickle import Pickled
from minigrad.datasets import _mnist

from ..support import objects  # noqa: F401  (so that `load` rebuilds its classes)
from .files import MAKERS, SAMPLE

MEMORY, SECONDS = 400 << 20, 10  # beyond what the process starts with; of processor time for one file
FUNCTIONS = types.FunctionType, types.BuiltinFunctionType
RUNS_CODE = "exec", "os.system", "os.exec", "os.posix_spawn", "subprocess.Popen", "pickle.find_class"


def read_everything(obj, seen):
    """Every element of a result can be read, and it holds no function but ours and no record of the pickle's."""
    if id(obj) in seen or isinstance(obj, type | enum.Enum):
        return
    seen[id(obj)] = obj
    assert not isinstance(obj, Pickled | types.ModuleType), f"a {type(obj)} came out"
    if isinstance(obj, FUNCTIONS):
        assert obj.__module__.startswith("minigrad."), f"{obj} came out"
    elif isinstance(obj, np.ndarray) and obj.dtype == object:
        read_everything(obj.tolist(), seen)
    elif isinstance(obj, mg.Tensor | np.ndarray):
        array = obj if isinstance(obj, np.ndarray) else obj.numpy(force=True)
        assert not array.dtype.hasobject
        values = array[(slice(-9, None),) * array.ndim + (...,)].tobytes()
        assert array.dtype != bool or set(values) <= {0, 1}, "a bool is neither True nor False"
    elif isinstance(obj, mg.serialization.Placeholder):
        read_everything([obj.pickled.args, obj.pickled.state, obj.pickled.items, obj.pickled.pairs], seen)
    elif hasattr(obj, "__dict__") and not isinstance(obj, dict):
        read_everything(vars(obj), seen)
    elif isinstance(obj, dict | list | tuple | set | frozenset | deque):
        for part in [*obj, *obj.values()] if isinstance(obj, dict) else obj:
            read_everything(part, seen)


def outcome(reader, path):
    """Either "read" or "refused". Anything else raises."""
    refusal = ValueError if reader == "idx" else RuntimeError
    try:
        result = mg.datasets.mnist(path.parent, verify=False)[0].tensors if reader == "idx" else mg.load(path)
    except refusal as error:
        message = str(error)
        assert message.startswith((str(path), f"load: {path} ")), f"the file is not named: {message[:200]!r}"
        assert message.isprintable() and len(message) < 1000, f"the message is hard to read: {message[:200]!r}"
        return "refused"
    read_everything(result, {})
    return "read"


def set_caps():
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + MEMORY,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)  # ends the process even inside C, with a traceback
    sys.setrecursionlimit(1_000_000)  # as some scripts do, after which Python no longer guards the C stack


def main(folder):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reader", choices=MAKERS)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=1000)
    options = parser.parse_args()

    images, labels = struct.pack(">4I", 0x803, 3, 2, 2) + bytes(12), struct.pack(">2I", 0x801, 3) + bytes(3)
    for name, content in zip(_mnist._FILES, [images, labels] * 2):
        (folder / name).write_bytes(gzip.compress(content))
    path = folder / _mnist._FILES[0]
    outcome("idx", path)  # imports and threads come before the caps
    path.write_bytes(SAMPLE)
    outcome("native", path)
    mg.cuda.is_available()  # which a file may ask, and which imports CuPy
    (folder / "0").write_bytes(SAMPLE)  # a shard
    "".encode("cp437"), "".encode("raw-unicode-escape")
    warnings.simplefilter("ignore")
    set_caps()
    events, counts = [], Counter()
    sys.addaudithook(lambda event, _: event in RUNS_CODE and events.append(event))

    for number in range(options.first, options.first + options.count):
        print(f"case {number}", end="\r", flush=True)
        path.write_bytes(MAKERS[options.reader](random.Random(number)))
        events.clear()
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        try:
            result = outcome(options.reader, path)
            assert not events, f"code was run: {events}"
        except Exception as error:
            result = "failed"
            print(f"case {number}: {type(error).__name__}: {str(error)[:250]!a}")
        signal.setitimer(signal.ITIMER_PROF, 0)
        counts[result] += 1
    print(f"{counts['read']} read, {counts['refused']} refused, {counts['failed']} failed")
    return counts["failed"] > 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(main(Path(name)))
