"""What a checkout and an installed package do about their kernels, and the stand-in for Python's headers."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from ..support.helpers import ROOT

CPU = Path("minigrad/backends/_cpu")
HEADERS = Path(sysconfig.get_path("include"))
REPORT = """
import minigrad as mg
print([mg.nn.functional.linear(mg.ones(99, 99), mg.ones(99, 99)).mean().item() for _ in range(2)])
print(mg.backends._cpu.native.status, mg.backends._cpu.native.runtime.__doc__)
"""


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(ROOT / "minigrad", tmp_path / "minigrad", ignore=shutil.ignore_patterns("__pycache__"))
    for name in "build_kernels.py", "generate_kernels.py":
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def report(folder, **settings):
    environment = os.environ | {"MINIGRAD_KERNELS": "1", **settings}
    done = subprocess.run([sys.executable, "-c", REPORT], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.startswith("[99.0, 99.0]"), done.stderr
    return done.stdout, done.stderr


@pytest.mark.skipif(not (ROOT / "build/kernels").exists(), reason="a whole build takes too long")
def test_a_checkout_is_built_again_when_its_c_changes_or_its_binary_goes(checkout):
    (checkout / CPU / "csrc/._loop.c").write_bytes(b"\0\5\x16\7\xff")  # as macOS leaves on a foreign drive
    shutil.copytree(ROOT / "build/kernels", checkout / "build/kernels", ignore=shutil.ignore_patterns("tmp*"))
    source = checkout / CPU / "csrc/module.c"
    source.write_text(
        source.read_text().replace("PyModuleDef_HEAD_INIT,", 'PyModuleDef_HEAD_INIT, .m_doc = "changed",')
    )
    assert "changed" in report(checkout)[0]
    for path in (checkout / CPU).glob("_native.*"):
        if path.suffix != ".sources":
            path.unlink()
    assert "changed" in report(checkout)[0]


def test_a_build_for_another_system_cannot_replace_the_checkouts(checkout):
    command = [sys.executable, "build_kernels.py", "--target", "win_amd64"]
    assert "needs --into" in subprocess.run(command, cwd=checkout, capture_output=True, text=True).stderr


def test_a_changed_checkout_that_cannot_be_built_runs_on_numpy_and_not_on_its_old_kernels(checkout):
    (checkout / CPU / "csrc/new.h").touch()
    (checkout / "ziglang.py").write_text("raise SystemExit('this compiler is broken')")
    out, err = report(checkout, CC="no-such-compiler")
    assert "not in use" in out and err.count("runs on NumPy alone") == 1 and "this compiler is broken" in err


@pytest.mark.parametrize(("damaged", "reason"), [(False, "installed without its kernels"), (True, "_native")])
def test_a_package_without_working_kernels_says_so_once(checkout, damaged, reason):
    shutil.rmtree(checkout / CPU / "csrc")
    for path in (checkout / CPU).glob("_native.*"):
        path.unlink()
    if damaged:
        (checkout / CPU / f"_native{sysconfig.get_config_var('EXT_SUFFIX')}").write_text("no library")
    out, err = report(checkout)
    assert "not in use" in out and err.count("runs on NumPy alone") == 1 and reason in err


@pytest.mark.skipif(not shutil.which("cc"), reason="it needs a C compiler")
def test_the_module_compiles_with_numpys_headers_and_without_pythons():
    sources = ROOT / CPU / "csrc"
    flags = ["-fsyntax-only", "-DPy_LIMITED_API=0x030B0000", f"-I{sources / 'stable_abi'}", f"-I{np.get_include()}"]
    done = subprocess.run(["cc", *flags, sources / "module.c"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(
    sys.platform == "win32" or not (shutil.which("cc") and (HEADERS / "Python.h").exists()) or "t" in sys.abiflags,
    reason="it needs a C compiler, and the headers of a Python with a stable ABI",
)
def test_the_stand_in_declares_what_pythons_own_headers_do(tmp_path):
    stand_in = ROOT / CPU / "csrc/stable_abi"
    declarations = re.findall(r"^IMPORTED (.*)", (stand_in / "Python.h").read_text(), re.MULTILINE)
    names = [re.search(r"(\w+)[(;]", declaration)[1] for declaration in declarations]
    facts = ["METH_VARARGS", "METH_NOARGS", "METH_O", "METH_FASTCALL", "offsetof(PyObject, ob_type)"]
    facts += [
        f"sizeof({name})" for name in ("PyObject", "PyMethodDef", "PyModuleDef", "PyModuleDef_Slot", "PyType_Slot")
    ]
    facts += [f"offsetof(PyModuleDef, {field})" for field in ("m_name", "m_size", "m_methods", "m_slots")]
    facts += [f"offsetof(PyMethodDef, {field})" for field in ("ml_meth", "ml_flags")]
    (tmp_path / "facts.c").write_text("\n".join([
        "#include <Python.h>", "#include <stddef.h>", "#include <stdio.h>",
        *[f"extern char is_in_the_limited_api[sizeof(&{name})];" for name in names],
        *[f"extern {declaration}" for declaration in declarations],  # a compiler refuses a conflicting one
        "int main(void) {", *[f'printf("%d ", (int){fact});' for fact in facts], "}",
    ]))  # fmt: skip

    def printed(headers):
        flags = ["-DPy_LIMITED_API=0x030B0000", f"-I{headers}", f"-I{np.get_include()}"]
        subprocess.run(["cc", *flags, "facts.c", "-o", "facts"], cwd=tmp_path, check=True)
        return subprocess.check_output([tmp_path / "facts"]).split()

    assert len(names) > 40 and printed(stand_in) == printed(HEADERS) != []
