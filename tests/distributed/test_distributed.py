"""Data-parallel training. Real ranks run the functions of ranks.py, under a launcher that opens no port."""

import contextlib
import datetime
import gc
import importlib.util
import os
import shutil
import signal
import subprocess
import sys

import pytest

import minigrad as mg
import minigrad.distributed as dist
from minigrad import nn
from minigrad._core.engine import backward_hooks
from minigrad.nn.parallel import DistributedDataParallel as DDP
from minigrad.nn.parallel._averaging import follow
from minigrad.utils.data import DataLoader, TensorDataset
from minigrad.utils.data.distributed import DistributedSampler

from ..support import fake_cupy, ranks
from ..support.helpers import ROOT

MPIEXEC = shutil.which("mpiexec.gforker", path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]))
THREADS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"


@pytest.fixture(scope="module", autouse=True)
def bytecode(tmp_path_factory):
    """Where bytecode may not be written, compiling the package in every rank would take most of the time."""
    with pytest.MonkeyPatch.context() as patch:
        if sys.dont_write_bytecode:
            patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
            patch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.mktemp("bytecode")))
        yield


def launch(count, *arguments, folder, runner=("-m", "mpi4py"), **variables):
    """Runs Python on `count` ranks, or for 1 with no launcher. A variable that is None is unset."""
    command = [sys.executable, *map(str, arguments)]
    if count > 1:
        if not MPIEXEC or not importlib.util.find_spec("mpi4py"):
            pytest.skip("needs `pip install mpi4py mpich`")
        command = [MPIEXEC, "-n", str(count), sys.executable, *runner, *command[1:]]
    environment = os.environ | dict.fromkeys(THREADS, "1") | {"UCX_TLS": "self,sm", "PYTHONPATH": str(ROOT)} | variables
    environment = {name: value for name, value in environment.items() if value is not None}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, env=environment, text=True, start_new_session=True, **pipes) as job:
        try:
            output = job.communicate(timeout=240)
        except BaseException:
            job.terminate()  # the launcher passes it on
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.wait(5)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)
            raise
    return subprocess.CompletedProcess(command, job.returncode, *output)


@pytest.fixture(scope="module")
def where(request):
    device = request.config.getoption("--device")
    return "fake" if device != "cpu" and request.config.getoption("--fake-cupy") else device


@pytest.fixture
def run(where, tmp_path):
    def run(count, *names, device=where, **options):
        return launch(count, "-m", "tests.support.ranks", device, *names, folder=tmp_path, **options)

    return run


def assert_passed(done, *names):
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == [f"passed {name}" for name in names]


@pytest.mark.parametrize("count", [1, 2, 4])
def test_collectives_and_training(run, count):
    assert_passed(run(count, *ranks.CHECKS), *ranks.CHECKS)


def test_compiled_steps_and_models(run):
    assert_passed(run(2, *ranks.COMPILED_CHECKS), *ranks.COMPILED_CHECKS)


def test_a_checkpoint_from_mid_epoch_resumes_on_another_number_of_ranks(run):
    assert_passed(run(2, "save"), "save")
    for count in 1, 4:
        assert_passed(run(count, "resume"), "resume")


def test_ranks_share_out_the_cores(run):
    pytest.importorskip("threadpoolctl")
    unset = dict.fromkeys(THREADS)
    cores = launch(1, "-c", "import minigrad; print(minigrad.get_num_threads())", folder=ROOT, **unset).stdout
    assert_passed(run(2, "cores_are_shared_out", CORES=cores, **unset), "cores_are_shared_out")


@pytest.mark.skipif(fake_cupy.MISSING is not None, reason=str(fake_cupy.MISSING))
def test_gpu_gradients_go_through_one_host_buffer_or_none(run):
    names = "the_place_is_known", "cuda_aware"
    assert_passed(run(2, *names, device="fake"), *names)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("exception", "ZeroDivisionError"), ("early_exception", "ZeroDivisionError"),
        ("kill", ""), ("early_kill", ""),
        ("fewer_batches", "bucket 0) of float32 (338,), but rank 1 is at the end of its program"),
        ("early_exit", "rank 0 is at init_process_group, but rank 1 is at the end of its program"),
        ("another_call", "but rank 1 is at barrier"),
        ("another_shape", "rank 0 is at all_reduce(SUM) of float32 (3,), but rank 1 is at all_reduce(SUM) of float32"),
        ("use_changes_under_a_replay", "whether any rank uses heads.1.weight has changed"),
        ("stall", "Rank 0 waited 0.3 s for the others in barrier"),
    ],
)  # fmt: skip
def test_a_fault_on_one_rank_ends_the_job(run, fault, message):
    done = run(2, fault, runner=())  # `-m mpi4py` would do part of the work
    assert done.returncode != 0 and message in done.stderr, done.stderr
    assert f"causing {fault}" in done.stdout


def test_an_exception_ends_four_ranks_under_the_runner_of_mpi4py(run):
    done = run(4, "exception")
    assert done.returncode != 0 and "ZeroDivisionError" in done.stderr


def test_the_image_example_trains_on_two_ranks(tmp_path):
    pytest.importorskip("sklearn")
    done = launch(2, ROOT / "examples" / "train_images.py", "--model", "cnn", "--epochs", 2, folder=tmp_path)
    assert done.returncode == 0, done.stderr
    _, accuracy = done.stdout.splitlines()
    assert float(accuracy.split()[-1].rstrip("%")) > 90


@pytest.mark.parametrize(
    ("variables", "want"),
    [
        ({"OMPI_COMM_WORLD_RANK": "5", "OMPI_COMM_WORLD_SIZE": "8", "OMPI_COMM_WORLD_LOCAL_RANK": "1"}, "5 8 1"),
        ({"PMI_RANK": "5", "PMI_SIZE": "8", "MPI_LOCALRANKID": "0", "SLURM_LOCALID": "3"}, "5 8 0"),
        ({"SLURM_PROCID": "5", "SLURM_STEP_NUM_TASKS": "8", "SLURM_LOCALID": "1"}, "5 8 1"),
    ],
)
def test_the_launchers_variables_become_torchruns_and_a_missing_mpi4py_is_explained(variables, want):
    code = """
import os, sys
sys.modules["mpi4py"] = None
import minigrad.distributed as dist
print(*map(os.environ.get, ["RANK", "WORLD_SIZE", "LOCAL_RANK"]))
dist.init_process_group()
"""
    done = launch(1, "-c", code, folder=ROOT, **variables)
    assert done.stdout.strip() == want and done.returncode == 1 and "install mpi4py" in done.stderr.splitlines()[-1]


# In this process, as the only rank


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    return os.environ


@pytest.fixture
def alone(environment):
    dist.init_process_group()
    yield
    dist.destroy_process_group()


def test_init_refuses_what_it_cannot_honour(environment):
    for options, message in [
        ({"backend": "ucc"}, "unknown backend"), ({"init_method": "file:///store"}, "through mpiexec"),
        ({"timeout": 5}, "timedelta"), ({"timeout": datetime.timedelta(0)}, "positive"),
        ({"world_size": 2}, "world_size is 2.*mpiexec -n"), ({"rank": 1}, "rank is 1"),
    ]:  # fmt: skip
        with pytest.raises((ValueError, dist.DistError), match=message):
            dist.init_process_group(**options)
    environment["WORLD_SIZE"] = "2"
    with pytest.raises(dist.DistError, match="not with torchrun"):
        dist.init_process_group("nccl")
    for use in dist.get_rank, dist.barrier, lambda: DDP(nn.Linear(1, 1)), lambda: DistributedSampler([1]):
        with pytest.raises(ValueError, match=r"call distributed\.init_process_group"):
            use()


def test_bad_arguments_are_refused_and_change_nothing(alone):
    x = mg.ones(2)
    for call, message in [
        (dist.init_process_group, "called already"),
        (lambda: dist.all_reduce([1.0]), "expected a Tensor"),
        (lambda: dist.all_reduce(x, "sum"), "expected a ReduceOp"),
        (lambda: dist.all_reduce(x.long(), dist.ReduceOp.AVG), "cannot hold an average"),
        (lambda: dist.all_reduce(x, group=object()), "the only group"),
        (lambda: dist.all_reduce(x.expand(2, 2)), "share one memory location"),
        (lambda: dist.broadcast(x, 1), "no rank 1"),
        (lambda: dist.all_gather([x, x], x), "a list of 1 tensors"),
        (lambda: dist.all_gather([x], x.double()), "output must be too"),
        (lambda: dist.all_gather_into_tensor(x, mg.zeros(3)), r"fill \(1, 3\) or \(3,\)"),
        (lambda: dist.all_gather_object([], 1), "length 1"),
        (lambda: DDP(len), "expected a Module"),
        (lambda: DDP(type("Partly", (nn.Module,), {"_ddp_params_and_buffers_to_ignore": ["a"]})()), "not supported"),
        (lambda: DDP(nn.Linear(1, 1), bucket_cap_mb=0), "positive"),
        (lambda: DDP(nn.Linear(1, 1, device="cpu"), device_ids=[0]), "cuda:0, but the module is on cpu"),
        (lambda: DDP(nn.Linear(1, 1), device_ids=[0, 1]), "the one device"),
        (lambda: DistributedSampler([1], rank=1), "no rank 1"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    assert x.tolist() == [1, 1]


def test_the_engine_is_hooked_only_while_a_wrapper_lives(alone):
    first, second = DDP(nn.Linear(2, 2)), DDP(nn.Linear(2, 2))
    follow(first), follow(second)  # as they do themselves on several ranks
    del first
    gc.collect()
    assert len(backward_hooks) == 1
    del second
    gc.collect()
    assert not backward_hooks


def test_the_wrapper_has_pytorchs_keys_and_needs_its_group(environment):
    dist.init_process_group()
    model = DDP(nn.Linear(1, 1))
    dist.destroy_process_group()
    assert list(model.state_dict()) == ["module.weight", "module.bias"]
    with pytest.raises(ValueError, match="not initialized"):
        model(mg.ones(1))


@pytest.mark.parametrize(
    ("count", "drop_last", "want"),
    [(7, False, [[0, 3, 6], [1, 4, 0], [2, 5, 1]]), (7, True, [[0, 3], [1, 4], [2, 5]]), (1, False, [[0]] * 3),
     (2, True, [[]] * 3), (0, False, [[]] * 3)],
)  # fmt: skip
def test_the_sampler_gives_equal_shares(count, drop_last, want):
    samplers = [DistributedSampler(range(count), 3, rank, shuffle=False, drop_last=drop_last) for rank in range(3)]
    assert [list(sampler) for sampler in samplers] == want
    assert [len(sampler) for sampler in samplers] == [len(share) for share in want]


def test_the_sampler_notices_a_dataset_that_has_grown():
    sampler = DistributedSampler(data := [0] * 4, 2, 0)
    data += data
    with pytest.raises(RuntimeError, match="changed to 8"):
        iter(sampler)


def test_the_shuffle_follows_only_the_seed_and_the_epoch():
    def order(count, seed, epoch):
        samplers = [DistributedSampler(range(12), count, rank, seed=seed) for rank in range(count)]
        for sampler in samplers:
            sampler.set_epoch(epoch)
        return [index for indices in zip(*samplers) for index in indices]

    assert order(3, 0, 0) == order(1, 0, 0) != sorted(order(3, 0, 0)) == list(range(12))
    assert order(3, 0, 1) != order(3, 0, 0) != order(3, 5, 0)


def test_a_loaders_place_needs_the_same_whole_batch_and_epoch():
    def loader(count, batch_size):
        data = TensorDataset(mg.arange(24))
        return DataLoader(data, batch_size, sampler=DistributedSampler(data, count, count - 1))

    first = loader(2, 3)
    loader(4, 3).load_state_dict(first.state_dict())  # between epochs, any will do
    next(iter(first))
    with pytest.raises(ValueError, match="the sum of theirs"):
        loader(4, 3).load_state_dict(first.state_dict())
    (second := loader(3, 2)).load_state_dict(first.state_dict())
    second.sampler.set_epoch(1)
    with pytest.raises(RuntimeError, match="set_epoch"):
        iter(second)
