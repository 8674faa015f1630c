"""Each floor imports only from itself and from those below it: see docs/architecture.md."""

import ast
import importlib.util
import subprocess
import sys
from pathlib import Path

import minigrad as mg

PACKAGE = Path(mg.__file__).parent
FLOORS = [
    ["_caller", "_devices", "_dtypes", "_errors", "_hooks", "_trees"],
    ["backends"],
    ["_graph"],
    ["ops"],
    ["_engine"],
    ["_interop", "_legacy", "_printing", "_tensor", "autograd", "distributed"],
    [
        "_profile", "_serialization", "_undo", "accelerator", "amp", "compiler", "cuda", "distributions", "func",
        "linalg", "nn", "optim", "utils",
    ],
    ["datasets", "onnx", "quant", "viz"],
    ["__init__", "__main__"],
]
FLOOR = {room: number for number, rooms in enumerate(FLOORS) for room in rooms}


def imported(node, package):
    """The full name of everything imported under a node, in functions too, but not under TYPE_CHECKING."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{module}.{alias.name}" for alias in node.names)
    only_typing = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in node.orelse if only_typing else ast.iter_child_nodes(node):
        yield from imported(child, package)


def room_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


IMPORTS = [
    (path, name.split("."))
    for path in PACKAGE.rglob("*.py")
    for name in imported(ast.parse(path.read_text("utf-8")), ".".join(path.relative_to(PACKAGE.parent).parts[:-1]))
]


def test_every_room_is_on_a_floor():
    assert {room_of(path) for path in PACKAGE.rglob("*.py")} - set(FLOOR) == set()


def test_imports_point_down():
    ours = [(path, name[1] if name[1:] else "__init__") for path, name in IMPORTS if name[0] == "minigrad"]
    assert (PACKAGE / "_engine.py", "ops") in ours
    assert [(path, room) for path, room in ours if FLOOR.get(room, FLOOR["__init__"]) > FLOOR[room_of(path)]] == []


def test_only_backends_import_cupy_and_nothing_imports_pytorch():
    assert {room_of(path) for path, name in IMPORTS if name[0] in ("cupy", "cupyx", "cupy_backends")} <= {"backends"}
    assert [path for path, name in IMPORTS if name[0] == "torch"] == []


def test_importing_loads_nothing_heavy():
    code = "import sys, minigrad; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=PACKAGE.parent, text=True).split()
    assert "numpy" in loaded
    assert {"torch", "cupy", "tqdm", "safetensors", "ml_dtypes"}.isdisjoint(loaded)
