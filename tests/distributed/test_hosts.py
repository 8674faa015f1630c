"""Data-parallel training over TCP between two network namespaces, and what a cut link does to it."""

import contextlib
import importlib.util
import os
import shutil
import subprocess
import sys
import time

import pytest

import minigrad as mg

from ..support import ranks
from ..support.helpers import ROOT, assert_close
from ..support.hosts import ADDRESSES, two_hosts

MPIEXEC = shutil.which("mpiexec.hydra", path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]))
TIMEOUT, DEADLINE = 4, 90  # the job's own, and how long the test waits for anything


@pytest.fixture
def hosts(tmp_path):
    if not MPIEXEC or not importlib.util.find_spec("mpi4py"):
        pytest.skip("needs `pip install mpi4py mpich`")
    mg.set_default_device("cpu")
    with two_hosts(tmp_path) as made:
        yield made or pytest.skip("needs root on Linux, and iproute2")


@contextlib.contextmanager
def launched(hosts, *names):
    launcher = MPIEXEC, "-launcher", "ssh", "-launcher-exec", hosts.ssh, "-iface", "link0"
    program = sys.executable, "-m", "mpi4py", "-m", "tests.support.ranks", "cpu", *names
    command = [*hosts.on(0), *launcher, "-hosts", ",".join(ADDRESSES), "-n", "2", *program]
    variables = {"UCX_TLS": "self,tcp", "OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT), "TIMEOUT": str(TIMEOUT)}
    with open(hosts.folder / "log", "w") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        with subprocess.Popen(command, cwd=hosts.folder, env=os.environ | variables, **streams) as job:
            try:
                yield job
            finally:
                job.kill()


def eventually(condition):
    deadline = time.monotonic() + DEADLINE
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


@pytest.mark.parametrize("ending", ["slow_at_the_end", "ends_mpi_itself"])
def test_two_hosts_train_as_one_process(hosts, ending):
    with launched(hosts, "hosts_differ", "training_agrees_with_one_process", ending) as job:
        assert job.wait(DEADLINE) == 0, (hosts.folder / "log").read_text()


@pytest.mark.parametrize("name, message", [("cut_in_training", "waited 4 s"), ("cut_at_the_end", "heard nothing")])
def test_a_cut_link_ends_the_job_on_both_hosts_and_the_last_checkpoint_is_whole(hosts, name, message):
    with launched(hosts, name) as job:
        assert eventually(lambda: len(list(hosts.folder.glob("ready-*"))) == 2), (hosts.folder / "log").read_text()
        hosts.cut()
        assert job.wait(DEADLINE) != 0
    assert eventually(lambda: not hosts.processes(1))
    assert all(message in (hosts.folder / f"errors-{rank}").read_text() for rank in range(2))
    saved, step = mg.load(hosts.folder / "run.safetensors"), ranks.stepper(alone := ranks.network())
    for number in range(saved["steps"]):
        step(*ranks.batch(number))
    assert saved["steps"] >= 5
    for key, want in alone.state_dict().items():
        assert_close(saved["model"][key], want, 1e-4)
