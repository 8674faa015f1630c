"""A short run of the fuzzer. A fault that a longer one finds becomes a case in test_foreign_files.py."""

import re
import subprocess
import sys

import pytest

from ..support.helpers import ROOT
from .files import MAKERS


@pytest.mark.skipif(sys.platform != "linux", reason="the caps on memory and time need Linux")
@pytest.mark.parametrize("reader", MAKERS)
def test_bad_files_are_read_or_clearly_refused(reader):
    command = [sys.executable, "-m", "tests.fuzz", reader, "--count", "500"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    report = re.sub(r"case \d+\n(?=case)", "", done.stdout) + done.stderr
    assert done.returncode == 0, report
    read, refused = map(int, re.search(r"(\d+) read, (\d+) refused", report).groups())
    assert read > 25 and refused > 150  # or the changes are too coarse, or too slight, to show anything
