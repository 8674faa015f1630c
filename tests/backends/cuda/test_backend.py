"""Devices, errors, the launcher's checks, and whole training runs."""

import subprocess
import sys

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.backends import _cuda
from minigrad.backends._cuda import uploads
from minigrad.backends._cuda.launch import FLOAT32, Library, read_source
from minigrad.backends._devices import backend_for
from minigrad.nn import functional as F
from minigrad.utils.data import DataLoader, TensorDataset

from ...support.fake_cupy import counted
from ...support.helpers import assert_close, assert_equal
from ...support.models import images, sequences


def test_cupy_is_imported_only_when_asked_for():
    script = "import sys, minigrad as mg; mg.nn, mg.cuda.empty_cache(), mg.ones(2) + 1; sys.exit('cupy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(("missing", "message"), [("cupy", "CuPy is not installed"), ("gpu", "finds no GPU")])
def test_what_is_missing_is_named(fake_gpu, missing, message):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_cuda, "_backends", {})
        if missing == "cupy":
            patch.setitem(sys.modules, "cupy", None)
        else:
            patch.setattr(fake_gpu._settings, "gpus", 0)
        assert (mg.cuda.is_available(), mg.cuda.device_count(), mg.cuda.memory_allocated()) == (False, 0, 0)
        assert mg.accelerator.current_accelerator() is None
        mg.cuda.manual_seed_all(7)
        assert mg.default_generator.initial_seed() == 0
        with pytest.raises(RuntimeError, match=rf"{message}.*pip install 'cupy-cuda13x\[ctk\]>=14.2'.*7\.5"):
            mg.ones(1).to("cuda")


def test_an_old_cupy_and_a_card_that_its_compiler_refuses_are_named(fake_gpu, monkeypatch):
    monkeypatch.setattr(_cuda, "_backends", {})
    monkeypatch.setattr(fake_gpu._settings, "major", 6)
    with pytest.raises(mg.DeviceError, match=r"compute capability 6\.0.*cupy-cuda12x"):
        mg.ones(1, device="cuda")
    with monkeypatch.context() as patch, pytest.raises(mg.DeviceError, match=r"CuPy 14\.0\.1 is too old"):
        patch.setattr(fake_gpu, "__version__", "14.0.1")
        mg.ones(1, device="cuda")
    monkeypatch.setattr(fake_gpu._settings, "nvrtc", (12, 9))
    assert mg.ones(1, device="cuda").item() == 1


def test_questions_about_the_gpu(cuda):
    assert mg.accelerator.is_available() and mg.accelerator.current_accelerator() == mg.device("cuda")
    assert mg.cuda.get_device_name() and mg.cuda.get_device_capability() > (5, 0)
    x = mg.ones(1 << 16, device=cuda)
    assert mg.cuda.memory_reserved(cuda) >= (before := mg.cuda.memory_allocated(cuda))
    del x
    mg.cuda.empty_cache()
    assert mg.cuda.memory_allocated(cuda) <= before - (4 << 16)


def test_old_spellings(cuda):
    x, scaler = mg.cuda.FloatTensor([[1, 2]]), mg.cuda.amp.GradScaler(4.0)
    for enabled, dtype in (True, mg.float16), (False, mg.float32):
        with mg.cuda.amp.autocast(enabled):
            assert (x @ x.T).dtype is dtype
    assert x.is_cuda and scaler.scale(x).tolist() == [[4, 8]]


def test_a_second_gpu(fake_gpu):
    x = mg.ones(2, 2, device="cuda:1", requires_grad=True)
    (x @ x)[[0, 0]].softmax(1).to("cuda:0").sum().backward()
    assert (x.grad.device, mg.cuda.current_device()) == (mg.device("cuda:1"), 0)
    mg.cuda.set_device(1)
    assert mg.ones(1, device="cuda").device == x.device
    mg.cuda.set_device(0)
    for other in "cuda:0", "cpu":
        with pytest.raises(mg.DeviceError, match=rf"add: (?=.*cuda:1)(?=.*{other})"):
            x + mg.ones(2, device=other)
    with pytest.raises(mg.DeviceError, match="cuda:2 does not exist: there are 2"):
        x.to("cuda:2")


def test_out_of_memory_says_how_much_and_work_goes_on(cuda):
    x = mg.ones(1, device=cuda)
    with pytest.raises(mg.cuda.OutOfMemoryError, match=r"out of memory.*4,398,046,511,104 bytes"):
        x.expand(1 << 40) + 1
    assert (x + 1).item() == 2


@pytest.mark.parametrize("index", [4, -5, 1 << 40, -(1 << 63)])
def test_a_bad_index_is_raised_once_by_the_next_read_and_touches_nothing(cuda, index):
    x, indices = mg.arange(4.0, device=cuda), mg.tensor([0, index], device=cuda)
    for action in lambda: x[indices], lambda: x.__setitem__(indices, -x[:2] - 1), lambda: x[:, None][:, :0][indices]:
        with counted() as counts:
            action()
        assert not counts["waits"]
        with pytest.raises(IndexError, match=f"index {index} is out of bounds for an axis with size 4"):
            x.sum().item()
        assert x.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("label", [3, -1, 1 << 40])
def test_a_bad_label_is_raised_and_adds_no_gradient(cuda, label):
    logits = mg.zeros(2, 3, device=cuda, requires_grad=True)
    F.cross_entropy(logits, mg.tensor([1, label], device=cuda)).backward()
    with pytest.raises(IndexError, match=f"label {label} is out of range for 3 classes"):
        mg.cuda.synchronize(cuda)
    assert logits.grad[1].tolist() == [0, 0, 0]


@pytest.mark.parametrize("divide", [mg.floor_divide, mg.remainder, mg.fmod])
def test_integer_division_by_zero_is_raised(cuda, divide):
    x = mg.tensor([3, 0], device=cuda)
    for divisor in x, 0:
        with pytest.raises(ZeroDivisionError):
            divide(x, divisor).tolist()


def test_a_requirement_raises_its_own_error_at_the_next_read(cuda):
    backend, holds = backend_for(cuda), mg.tensor([True, False], device=cuda)
    backend.run(type(backend).require, holds[:1]._array, KeyError("met"))
    backend.run(type(backend).require, holds._array, ValueError("not met"))
    with pytest.raises(ValueError, match="not met"):
        holds.cpu()


def test_one_number_needs_no_upload_and_keeps_its_bits(cuda):
    for dtype in mg.float64, mg.bfloat16:
        with counted() as counts:
            x = mg.tensor(-0.0, dtype=dtype).to(cuda)
        assert not counts["uploads"] and str(x.item()) == "-0.0"


def test_empty_tensors_can_be_copied_though_they_share_the_null_pointer(cuda):
    x = mg.zeros(0, 3, device=cuda)
    assert (x.data_ptr(), x.stride()) == (0, (0, 0))
    for copy in x.clone(), x.long(), mg.cat([x, x]), mg.empty_like(x).copy_(x):
        assert copy.cpu().shape == (0, 3)


def test_an_upload_does_not_leave_pinned_memory_to_be_read_later(fake_gpu, monkeypatch):
    x = mg.arange(3.0)
    monkeypatch.setattr(fake_gpu._settings, "pinned", [x.data_ptr()])
    assert x.cuda().tolist() == [0, 1, 2]


def test_a_host_that_runs_ahead_waits_before_it_pins_too_much(fake_gpu, monkeypatch):
    events, event = [], fake_gpu.cuda.Event
    monkeypatch.setattr(fake_gpu.cuda, "Event", lambda **options: events.append(event(**options)) or events[-1])
    monkeypatch.setattr(fake_gpu._settings, "behind", True)
    monkeypatch.setattr(uploads, "MOST_PENDING", 3 << 20)
    mg.ones(1, device="cuda")
    events.clear()
    for _ in range(10):
        mg.zeros(1 << 18).cuda()
    assert [event.done for event in events] == [True] * 6 + [False] * 4
    mg.cuda.empty_cache()
    assert all(event.done for event in events) and fake_gpu._settings.staged == fake_gpu._settings.pooled == 0


def test_a_failed_factorisation_is_an_error(cuda):
    for function, matrix in (mg.linalg.cholesky, [[1.0, 2], [2, 1]]), (mg.linalg.inv, [[1.0, 2], [2, 4]]):
        for x in mg.tensor(matrix), mg.stack([mg.eye(2), mg.tensor(matrix)]):
            with pytest.raises(mg.linalg.LinAlgError, match=r"positive-definite|singular"):
                function(x.to(cuda)).cpu()


def test_bfloat16_keeps_its_dtype_in_cupy(cuda):
    x = mg.tensor([1.5, -2], dtype=mg.bfloat16, device=cuda)
    array = backend_for(cuda).xp.asarray(x)
    assert (array.dtype.name, array.data.ptr, array.get().tolist()) == ("bfloat16", x.data_ptr(), [1.5, -2])
    assert not hasattr(x, "__cuda_array_interface__") and not hasattr(x.cpu(), "__cupy_get_ndarray__")


def test_a_read_on_one_stream_does_not_lose_the_fault_of_another(fake_gpu, monkeypatch):
    x, record = mg.ones(2, device="cuda"), backend_for("cuda").faults.record._host
    with monkeypatch.context() as patch:
        patch.setattr(fake_gpu._settings, "stream", 1 << 40)
        x[mg.tensor([5], device="cuda")]
    noted, record[:] = record.copy(), 0  # as if that kernel had yet to run
    assert x.tolist() == [1, 1]
    record[:] = noted
    with pytest.raises(IndexError, match="index 5"):
        mg.cuda.synchronize()
    with counted() as counts:
        x.tolist()
    assert counts["downloads"] == 1


def test_misaligned_memory_never_reaches_a_kernel(cuda):
    odd = backend_for(cuda).xp.asarray(mg.zeros(9, dtype=mg.uint8, device=cuda))[1:].view(np.float32)
    with pytest.raises(mg.ShapeError, match="not aligned"):
        mg.from_dlpack(odd) + 1


def test_cupy_arrays_pass_in_and_out_with_no_copy(cuda):
    cupy, x = backend_for(cuda).xp, mg.arange(600.0, device=cuda)
    for array in cupy.from_dlpack(x), cupy.asarray(x):
        assert array.data.ptr == x.data_ptr() == mg.from_dlpack(array).data_ptr() == mg.as_tensor(array).data_ptr()
    x[:-1] = mg.from_dlpack(cupy.from_dlpack(x[1:]))  # they overlap, though CuPy takes them for strangers
    assert x.tolist() == [*range(1, 600), 599]


def test_the_launcher_refuses_what_the_signature_does_not_allow(fake_gpu):
    softmax = backend_for("cuda").library("softmax.cu", S=FLOAT32).softmax
    good = mg.ones(2, 3, device="cuda")
    for out, error in [
        (good.double(), mg.DTypeError), (good[:1], mg.ShapeError), (good.T, mg.ShapeError),
        (good.cpu(), mg.DeviceError), (good.to("cuda:1"), mg.DeviceError),
    ]:  # fmt: skip
        with counted() as counts, pytest.raises(error, match="softmax"):
            softmax(64, out._array, good._array, 2, 3, False, threads=32)
        assert not counts


@pytest.mark.parametrize(
    ("right", "wrong", "symptom"),
    [
        ("total;\n        __syncthreads();", "total;", "^wrong sum"),
        ("total;\n        __syncthreads();", "total;\n        if (member < half) __syncthreads();", "parted ways"),
        ("out[result] =", "out[result + 1] =", "out of bounds"),
    ],
)
def test_the_fake_notices_broken_kernels(fake_gpu, right, wrong, symptom, monkeypatch):
    backend, x = backend_for("cuda"), mg.arange(800 + len(wrong), device="cuda").float()  # a shape with no plan yet
    text = read_source("reduce.cu").replace(right, wrong)
    monkeypatch.setattr(backend, "library", lambda file, **names: Library(backend, text, **names))
    with pytest.raises(AssertionError, match=symptom):
        assert x[None, None, :, None].sum().item() == sum(range(len(x))), "wrong sum"


@pytest.mark.parametrize("task", [images, sequences])
def test_training_follows_the_cpu_and_a_step_never_transfers_or_waits(cuda, task):
    runs = []
    for device in "cpu", cuda:
        mg.manual_seed(3)
        model, inputs, labels, make_optimizer = task()
        optimizer, losses = make_optimizer(model.to(device).parameters()), []
        for _ in range(4):
            for x, y in DataLoader(TensorDataset(inputs, labels), batch_size=8, shuffle=True):
                x, y = x.to(device), y.to(device)
                with counted() as counts:
                    optimizer.zero_grad()
                    loss = F.cross_entropy(model(x), y)
                    loss.backward()
                    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                    optimizer.step()
                assert set(counts) <= {"launches"}
                losses.append(loss.item())
        runs.append((np.array(losses), model.state_dict()))
    (losses, state), (cuda_losses, cuda_state) = runs
    assert_close(cuda_losses, losses, 1e-4)
    assert losses[-3:].mean() < losses[:3].mean()
    for name, value in cuda_state.items():
        assert value.is_cuda
        assert_close(value, state[name], 1e-3)


@pytest.mark.parametrize(("task", "most"), [(images, 30), (sequences, 65)])
def test_an_eager_step_takes_few_launches(fake_gpu, task, most):
    model, x, y, make_optimizer = task()
    optimizer, x, y = make_optimizer(model.cuda().parameters()), x.cuda(), y.cuda()
    for _ in range(2):
        with counted() as counts:
            optimizer.zero_grad()
            F.cross_entropy(model(x), y).backward()
            optimizer.step()
    assert counts["launches"] <= most


def test_one_seed_gives_the_same_weights_shuffles_and_masks(cuda):
    found = []
    for device in "cpu", cuda:
        mg.manual_seed(5)
        layers = nn.Linear(30, 20, device=device), nn.Embedding(30, 20, device=device)
        masks = [F.dropout(mg.ones(500, device=device), 0.4) for _ in range(2)]
        found.append([*[layer.weight for layer in layers], mg.randperm(50, device=device), *masks])
    for got, want in zip(*found):
        assert_equal(got, want)
    assert not mg.equal(*masks)
