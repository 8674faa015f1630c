"""The structure that docs/architecture.md describes."""

import ast
import collections
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

import minigrad as mg

PACKAGE = Path(mg.__file__).parent
LAYERS = [
    ["_base"],
    ["backends"],
    ["_core"],
    ["ops"],
    ["_tensor"],
    ["autograd", "distributed"],
    [
        "_debug", "_serialization", "accelerator", "amp", "compiler", "cuda", "distributions", "func", "linalg", "nn",
        "fft", "optim", "serialization", "sparse", "special", "utils",
        "_compat", "cpu", "jit", "mps", "multiprocessing", "profiler", "quasirandom", "random", "testing", "types",
        "version", "xpu",
    ],
    ["datasets", "hub", "onnx", "quant", "vision", "viz"],
    ["__init__", "__main__", "_alias", "_neighbours", "_old_pickles"],
]  # fmt: skip
LAYER = {package: number for number, packages in enumerate(LAYERS) for package in packages}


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


def package_of(path):
    if path == PACKAGE / "autograd/functional.py":  # which is imported on first use, and built on `func`
        return "func"
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


IMPORTS = [
    (path, name.split("."))
    for path in PACKAGE.rglob("*.py")
    for name in imported(ast.parse(path.read_text("utf-8")), ".".join(path.relative_to(PACKAGE.parent).parts[:-1]))
]


def test_every_package_is_in_a_layer():
    assert {package_of(path) for path in PACKAGE.rglob("*.py")} - set(LAYER) == set()


def test_imports_point_down():
    ours = [(path, name[1] if name[1:] else "__init__") for path, name in IMPORTS if name[0] == "minigrad"]
    assert (PACKAGE / "linalg.py", "ops") in ours
    assert [(path, name) for path, name in ours if LAYER.get(name, LAYER["__init__"]) > LAYER[package_of(path)]] == []


def test_only_backends_import_cupy_and_nothing_imports_pytorch():
    assert {package_of(path) for path, name in IMPORTS if name[0] in ("cupy", "cupyx", "cupy_backends")} <= {"backends"}
    assert [path for path, name in IMPORTS if name[0] == "torch"] == []


def test_importing_loads_nothing_heavy():
    code = "import sys, numpy; before = {*sys.modules}; import minigrad; print(*sys.modules.keys() - before)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=PACKAGE.parent, text=True).split()
    assert "minigrad.ops" in loaded
    assert {"torch", "cupy", "tqdm", "safetensors", "ml_dtypes", "tempfile", "subprocess"}.isdisjoint(loaded)


def test_no_class_name_means_two_things():
    homes = collections.defaultdict(set)
    for path in {*PACKAGE.rglob("*.py")} - {*PACKAGE.glob("vision/**/*.py")}:  # whose names are torchvision's
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].add(path.relative_to(PACKAGE).as_posix())
    assert len(homes) > 200
    # ONNX, PyTorch or torchvision chose these.
    named_by_others = {"Backend", "Event", "GradScaler", "Transform", "autocast", "profile"}
    assert {name for name, paths in homes.items() if len(paths) > 1} == named_by_others


def test_no_op_asks_which_kind_of_device_it_is_on():
    asking = re.compile(r"\.is_cuda|\.is_cpu|device\.type [=!]=|\bis (not )?CPU\b")
    files = [*(PACKAGE / "ops").rglob("*.py"), *(PACKAGE / "nn/functional").glob("*.py")]
    assert [path.name for path in files if asking.search(path.read_text("utf-8"))] == []


def test_no_test_module_imports_another():
    tests = Path(__file__).parents[1]
    names = [
        name
        for path in tests.rglob("*.py")
        for name in imported(ast.parse(path.read_text("utf-8")), ".".join(path.relative_to(tests.parent).parts[:-1]))
    ]
    assert "tests.support.helpers.host" in names
    assert [name for name in names if name.startswith("tests.") and ".test_" in name] == []


@pytest.mark.parametrize("backend", ["_cpu", "_cuda"])
def test_a_backend_with_a_kernel_has_its_backward_too(backend):
    registry = importlib.import_module(f"minigrad.backends.{backend}.kernels.context").REGISTRY
    names = {kernel.name for kernel in registry.implementations}
    stems = [path.stem for path in PACKAGE.glob("backends/*_kernels.py")]
    files = [importlib.import_module(f"minigrad.backends.{stem}") for stem in stems]
    paired = {name for file in files for name in vars(file) if f"{name}_backward" in vars(file)}
    assert len(paired & names) > 8 and "grid_sample" in paired
    assert [name for name in paired if (name in names) != (f"{name}_backward" in names)] == []
