"""What programs ask about their surroundings, and PyTorch's older spellings."""

import hashlib
import multiprocessing
import os
import threading
import time

import numpy as np
import pytest

import minigrad as mg
from minigrad.backends import _determinism

from ..support.helpers import assert_equal


def test_the_version_compares_by_its_numbers():
    version = mg.version.__version__
    assert version > "2.9.1" and version >= (2, 13) and version == "2.13" and version > "2.13.0a0+git12"
    assert version < "10.0" and version < "2.13.0.post1" and version != "nightly" and version.split(".")[1] == "13"


@pytest.mark.parametrize("name", ["mps", "xpu", "meta"])
def test_a_device_that_we_lack_can_be_named_but_not_used(name):
    assert mg.device(name).type == name and not getattr(mg.ones(1), f"is_{name}")
    with pytest.raises(mg.DeviceError, match=f"no '{name}' device; use 'cpu'"):
        mg.ones(1).to(name)


def test_a_device_block_sets_the_default_of_its_own_thread(device):
    seen = []
    with mg.device("meta"):
        (other := threading.Thread(target=lambda: seen.append(mg.get_default_device()))).start()
        other.join()
        assert mg.get_default_device().type == "meta"
    assert seen == [mg.get_default_device()] == [mg.device(device)]


def test_requiring_determinism_stops_atomic_sums_on_a_gpu_alone(monkeypatch):
    monkeypatch.setattr(_determinism, "_required", False)
    monkeypatch.setattr(_determinism, "_warn_only", False)
    x = mg.zeros(2)

    def add():
        assert_equal(x.index_add(0, mg.tensor([1, 1]), mg.ones(2)), [0, 2])

    mg.use_deterministic_algorithms(True)
    assert mg.are_deterministic_algorithms_enabled()
    if x.is_cpu:
        return add()
    with pytest.raises(RuntimeError, match="adds atomically"):
        add()
    mg.use_deterministic_algorithms(True, warn_only=True)
    with pytest.warns(UserWarning, match="adds atomically"):
        add()


def test_jit_leaves_python_as_it_is_and_has_no_files():
    model = mg.nn.Linear(1, 1)
    assert mg.jit.script(model) is mg.jit.trace(model, mg.ones(1)) is model
    assert mg.jit.ignore(len) is mg.jit.ignore(drop=True)(len) is mg.compiler.disable(recursive=False)(len) is len
    assert mg.jit.isinstance({"a": (1, None)}, dict[str, tuple[int, int | None]])
    assert not mg.jit.isinstance([1, "a"], list[int])
    for save in lambda: mg.jit.save(model, "m.pt"), lambda: mg.jit.script(model).save("m.pt"):
        with pytest.raises((NotImplementedError, AttributeError), match=r"TorchScript.*state_dict"):
            save()


@pytest.mark.parametrize(
    ("other", "options", "complaint"),
    [
        (lambda x: {"a": [x + 1e-6, 2]}, {}, None),
        (lambda x: {"a": [x + 1e-3, 2]}, {}, r"(?s)at \['a'\]\[0\].*2 / 2"),
        (lambda x: {"a": [x + 1e-3, 2]}, {"rtol": 0, "atol": 2e-3}, None),
        (lambda x: {"a": [x * np.nan, 2]}, {"msg": "mine"}, "^mine$"),
        (lambda x: {"a": [x, 3]}, {}, "not close"),
        (lambda x: {"a": [x.double(), 2]}, {}, "'dtype'"),
        (lambda x: {"a": [x.double(), 2]}, {"check_dtype": False}, None),
        (lambda x: {"a": [x[None], 2]}, {}, "'shape'"),
        (lambda x: {"a": [x]}, {}, "lengths"),
        (lambda x: {"b": [x, 2]}, {}, "keys"),
    ],
)
def test_assert_close(other, options, complaint):
    x = mg.ones(2, requires_grad=True)
    if complaint is None:
        return mg.testing.assert_close(other(x), {"a": [x, 2]}, **options)
    with pytest.raises(AssertionError, match=complaint):
        mg.testing.assert_close(other(x), {"a": [x, 2]}, **options)


def fail(rank, how):
    if rank == 0:
        time.sleep(100)
    if how == "raise":
        raise KeyError("lost " * 50_000)  # more than a pipe holds
    os._exit(4)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(("how", "message"), [("raise", "KeyError: 'lost"), ("exit", "1 terminated with exit code 4")])
def test_a_failed_process_ends_the_others(how, message):
    context = mg.multiprocessing.start_processes(fail, (how,), 2, join=False, start_method="fork")
    with pytest.raises(Exception, match=message):
        context.join()
    assert not any(process.is_alive() for process in context.processes)


def test_hub_fetches_once_and_checks_the_hash(tmp_path, capsys):
    mg.save({"w": mg.ones(2)}, source := tmp_path / "source")
    good = source.rename(tmp_path / f"net-{hashlib.sha256(source.read_bytes()).hexdigest()[:8]}.pth")
    (bad := tmp_path / "net-00000000.pth").write_bytes(good.read_bytes())
    for _ in range(2):
        assert_equal(mg.hub.load_state_dict_from_url(good.as_uri(), tmp_path / "cache", check_hash=True)["w"], [1, 1])
        good.unlink(missing_ok=True)
    assert good.name in capsys.readouterr().err  # the progress bar
    with pytest.raises(OSError, match="SHA-256"):
        mg.hub.load_state_dict_from_url(bad.as_uri(), tmp_path / "cache", check_hash=True, progress=False)
    assert not capsys.readouterr().err
    assert os.listdir(tmp_path / "cache") == [good.name]
    with pytest.raises(NotImplementedError, match="clone some/repository"):
        mg.hub.load("some/repository", "model")


def test_views_have_their_bases_storage():
    x = mg.zeros(3, 4)
    view = x[1:, 2].unsqueeze(0).expand(5, 2)
    assert view.untyped_storage().data_ptr() == x.data_ptr() != x.clone().untyped_storage().data_ptr()
    assert (view.storage_offset(), x[1].unfold(0, 2, 1)[1].storage_offset(), x.storage().size()) == (6, 5, 12)
    assert view.untyped_storage().nbytes() >= 48 == x.untyped_storage().nbytes()  # a GPU's pool rounds sizes up


def test_buffers_are_shared_where_they_can_be_written():
    raw, array = bytearray(8), np.zeros(2)
    mg.frombuffer(raw, dtype=mg.int16, offset=2, count=1).fill_(257)
    mg.frombuffer(frozen := bytes(2), dtype=mg.int16).fill_(1)
    mg.asarray(array, device="cpu", copy=True).fill_(1)
    mg.asarray(array, device="cpu", copy=False)[0] = 2
    assert ([*raw[:5]], frozen, array.tolist()) == ([0, 0, 1, 1, 0], b"\0\0", [2, 0])
    with pytest.raises(ValueError, match="cannot share"):
        mg.asarray(array, dtype=mg.float32, copy=False)


def test_numbers_may_come_first_as_in_old_optimizers():
    x = mg.tensor([2.0])
    assert_equal(x.add(-3, x).sub_(2, x).addcmul_(0.5, x, x).addcdiv_(4, x, x), [-2])
    assert_equal(x[None].addmm(3, -1, x[None], x[None]), [[2]])


def test_adam_counts_in_the_shared_state_that_a_script_gives_it():
    weight, step = mg.nn.Parameter(mg.ones(2)), mg.zeros(1, device="cpu").share_memory_()
    weight.grad, adam = mg.ones(2), mg.optim.Adam([weight], lr=0.25)
    adam.state[weight].update(step=step, exp_avg=mg.zeros(2), exp_avg_sq=mg.zeros(2))
    adam.step(), adam.step()
    assert step.tolist() == [2] and weight.tolist() == pytest.approx([0.5, 0.5])


def test_a_saved_dataset_is_rebuilt(tmp_path):
    data = mg.utils.data
    mg.save(data.Subset(data.TensorDataset(mg.arange(3)), [2]), tmp_path / "data.pt")
    assert [x.item() for (x,) in mg.load(tmp_path / "data.pt")] == [2]


def test_fork_rng_and_the_profiler():
    with mg.random.fork_rng(), mg.profiler.profile() as profile, mg.profiler.record_function("draw"):
        drawn = mg.rand(3).exp()
    assert_equal(mg.rand(3).exp(), drawn)
    assert "exp" in profile.key_averages().table(sort_by="cpu_time_total")


def test_sobol_points():
    pytest.importorskip("scipy")
    engine = mg.quasirandom.SobolEngine(2)
    assert_equal(engine.fast_forward(1).draw(3), [[0.5, 0.5], [0.75, 0.25], [0.25, 0.75]])


def test_the_gpus_surroundings(device):
    if mg.device(device).type != "cuda":
        pytest.skip("needs --device cuda")
    start, end = mg.cuda.Event(enable_timing=True), mg.cuda.Event(enable_timing=True)
    with mg.cuda.device(0), mg.cuda.stream(mg.cuda.Stream()):
        start.record(), end.record()
    properties, (free, total) = mg.cuda.get_device_properties(0), mg.cuda.mem_get_info()
    assert start.elapsed_time(end) >= 0 and 0 < free <= total == properties.total_memory
    assert properties.name == mg.cuda.get_device_name() and float(mg.version.cuda) >= 12
