"""Compiled steps on a GPU: fused loops, and CUDA graphs. `capturing.py` takes the general tests through capture."""

import functools
import gc
import threading

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from minigrad.backends._cuda.executor import graphs, loops
from minigrad.backends._devices import backend_for
from minigrad.nn import functional as F
from minigrad.ops._planning.trace import Trace

from ...support.compiling import call_of, check_ops, with_gradients
from ...support.fake_cupy import counted, streams
from ...support.helpers import assert_close, assert_equal, host
from ...support.models import images, sequences
from ...support.op_table import OPS

pytestmark = pytest.mark.filterwarnings("error:compile")

CAPTURE, NO_GRAPH = "reduce-overhead", "max-autotune-no-cudagraphs"


def captured(function):
    return mg.compile(function, mode=CAPTURE)


@pytest.fixture
def launched(monkeypatch):
    """A True for each launch of a graph, on a real GPU too, so that a test cannot pass by running without one."""
    seen, run = [], graphs._CudaGraph.run

    def spy(graph, inputs):
        seen.append(type(outputs := run(graph, inputs)) is list)
        return outputs

    monkeypatch.setattr(graphs._CudaGraph, "run", spy)
    return seen


@pytest.mark.parametrize("dtype", [mg.float32, mg.float16, mg.bfloat16], ids=str)
def test_a_loop_gives_eagers_bits(cuda, dtype):
    def function(a, b):
        chain = F.gelu(a * a - b.T * b.T + a[0]) * 0.3 * mg.full_like(a, 0.1) + (a * 7).remainder(b[:, :1].T)
        return chain, (chain * 90).clamp(-999, 999).to(mg.int8) + 100, chain.sum(0), (a * a - a * a).sqrt()

    compiled = mg.compile(function)
    for _ in range(2):
        a, b = mg.randn(9, 40, dtype=dtype, device=cuda), mg.randn(40, 9, dtype=dtype, device=cuda)
        for got, want in zip(compiled(a, b), function(a, b)):
            assert_equal(got, want)
    assert "KERNEL loop1(" in compiled.source() and len(compiled.graph().splitlines()) <= 4


@pytest.mark.parametrize(("task", "mode"), [(images, NO_GRAPH), (images, None), (sequences, None)])
def test_training_follows_eager_with_other_allocations_between_steps(cuda, launched, task, mode):
    def train(compiler):
        mg.manual_seed(3)
        model, inputs, labels, make_optimizer = task()
        optimizer, kept = make_optimizer(model.to(cuda).parameters()), []
        schedule = optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=7)

        @compiler
        def step(x, y):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x), y, weight=mg.tensor([1.0, 2, 3, 4], device=cuda))
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            return loss

        for i in range(6):
            x, y = inputs[4 * i : 4 * i + 4].to(cuda), labels[4 * i : 4 * i + 4].to(cuda)
            with counted() as counts:
                kept += step(x, y), next(model.parameters()).grad
            assert i < 3 or not hasattr(step, "traces") or set(counts) <= {"launches"}
            schedule.step()
            mg.cuda.empty_cache()
            kept += [mg.full((size,), i, device=cuda) for size in (4, 36, 600)]
        return [*kept, *model.state_dict().values()]

    for got, want in zip(train(lambda step: mg.compile(step, mode=mode)), train(lambda step: step), strict=True):
        assert_close(got, want, 1e-5)
    assert launched == ([] if mode else [True] * 4)


@pytest.mark.timeout(400)  # NVRTC compiles hundreds of kernels
@pytest.mark.parametrize("dtype", ["float32", "float16", "int64"])
def test_every_op_that_does_not_wait_is_captured(device, launched, monkeypatch, dtype):
    if device == "cpu":
        pytest.skip("slow over the fake: run with --device cuda")

    def waits(info):
        with Trace(strict=False) as trace:
            with_gradients(*call_of(info, info.samples[0], dtype))
        on_host = any(step.backend is backend_for("cpu") for step in trace.steps)
        return on_host or trace.refusal or any(step.op.name in graphs._WAITING for step in trace.steps)

    mg.set_default_device(device)
    infos = [info for info in OPS if dtype in info.dtypes and not waits(info)]
    monkeypatch.setattr(mg, "compile", functools.partial(mg.compile, mode=CAPTURE))
    check_ops(dtype, slice(1), infos)
    assert launched == [True]


def test_a_run_is_two_launches_and_draws_new_masks(cuda, launched):
    def function(x):
        return F.dropout(x, 0.5) + (mg.rand(x.shape, device=cuda) < 0.5) * 4

    x, masks = mg.ones(200, device=cuda), []
    for call in captured(function), function:
        mg.manual_seed(1)
        for _ in range(4):
            with counted():
                masks.append(call(x))
        assert call is function or streams.launched in ([], ["fill_table", "graph"])  # a real GPU has no such log
    assert_equal(mg.stack(masks[:4]), mg.stack(masks[4:]))
    assert len({host(mask).tobytes() for mask in masks}) == 4 and launched == [True] * 3


def test_a_module_keeps_what_each_call_saved(cuda, launched):
    model, found = nn.Sequential(nn.Linear(4, 6), nn.Dropout(0.5), nn.Tanh(), nn.Linear(6, 2)).to(cuda), []
    for call in captured(model), model:
        mg.manual_seed(1)
        model.zero_grad()
        outs = [call(mg.randn(5, 4, device=cuda)) for _ in range(4)]
        [out.square().sum().backward() for out in outs]
        found.append([*outs, *[p.grad for p in model.parameters()]])
    for got, want in zip(*found):
        assert_close(got, want, 1e-5)
    assert launched == [True] * 6


def test_many_arguments_of_any_layout_are_read_and_written(cuda, launched):
    def function(xs, backwards, empty):
        return [x.add_(1) * 2 for x in xs], backwards + 1, empty + 1

    found = []
    for call in captured(function), function:
        for turn in range(2):
            xs = (mg.arange(3500, device=cuda) + turn).to(mg.int8).split(35)  # at odd addresses
            outs, *others = call(xs, (mg.arange(12.0, device=cuda) + turn)[::-2].expand(2, 6), mg.ones(0, 2).to(cuda))
        found.append([mg.cat([*xs, *outs]), *others])
    for got, want in zip(*found):
        assert_equal(got, want)
    assert launched == [True]


def test_a_write_shows_through_an_argument_that_comes_to_share_memory(cuda, launched):
    state = mg.zeros(4, device=cuda)
    function = captured(lambda a, b: (state.add_(1), a.add_(10), b * 1)[-1])
    x, y = mg.zeros(2, 8, device=cuda)
    assert [function(x[:2], x[2:4]).tolist() for _ in range(2)] == [[0, 0]] * 2
    with pytest.warns(UserWarning, match="without a CUDA graph.*shares memory") as warned:
        assert function(y[:2], y[1:3]).tolist() == [10, 0]
        assert function(x[:2], state[2:]).tolist() == [4, 4]
    assert function(y[:2], y[2:4]).tolist() == [0, 0]
    assert (len(warned), launched, len(function.traces)) == (1, [True, False, False, True], 1)


def test_a_late_fault_is_raised_and_costs_nothing_otherwise(cuda, launched):
    function, logits = captured(F.cross_entropy), mg.zeros(2, 3, device=cuda)
    for _ in range(3):
        assert_close(function(logits, mg.tensor([0, 1], device=cuda)), np.log(3))
    with counted() as counts:
        logits.cpu()
    with pytest.raises(IndexError, match="label 3 is out of range"):
        function(logits, mg.tensor([0, 3], device=cuda)).item()
    assert counts["downloads"] <= 1 and launched == [True] * 3


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, scale: mg.linalg.inv(x), "inv waits"),
        (lambda x, scale: x.sort().values, "argsort waits"),
        (lambda x, scale: x * scale, "(through the host|several devices)"),
        (lambda x, scale: x.cpu().neg().to(x.device), "several devices"),
        (lambda x, scale: x.cpu(), "several devices"),
    ],
)
def test_what_cannot_be_captured_runs_and_warns_once(cuda, function, reason):
    compiled, x = captured(function), mg.randn(3, 3, device=cuda)
    with pytest.warns(UserWarning, match=f"without a CUDA graph.*{reason}") as warned:
        for scale in mg.arange(4.0):
            assert_close(compiled(x, scale), function(x, scale))
    assert len(warned) == 1


def test_by_default_what_cannot_be_captured_runs_without_a_word(cuda, launched):
    function, x = mg.compile(lambda x: x.sort().values), mg.tensor([3.0, 1, 2], device=cuda)
    assert [function(x).tolist() for _ in range(3)] == [[1, 2, 3]] * 3 and not launched


@pytest.mark.parametrize("limit", ["_BYTES_PER_LAUNCH", "_MEMORY_SHARE"])
def test_by_default_a_graph_must_be_worth_its_copies_and_its_memory(cuda, launched, monkeypatch, limit):
    monkeypatch.setattr(graphs, limit, 0)
    for mode, graph_runs in (None, []), (CAPTURE, [True] * 2):
        function, x = mg.compile(lambda x: (x + 1).cumsum(0), mode=mode), mg.ones(3, device=cuda)
        assert [function(x).tolist() for _ in range(3)] == [[2, 4, 6]] * 3 and launched == graph_runs


def test_the_graphs_of_many_shapes_leave_most_of_the_memory_free(fake_gpu, launched, monkeypatch):
    function = mg.compile(lambda x: (x + 1).flip(0).amax())
    function(mg.ones(1, device="cuda"))
    gc.collect()
    monkeypatch.setattr(fake_gpu._settings, "memory", (before := fake_gpu._settings.used) + (1 << 20))
    for length in range(10_000, 10_010):
        assert [function(mg.ones(length, device="cuda")).item() for _ in range(2)] == [2, 2]
    assert 1 <= len(launched) < 10 and fake_gpu._settings.used - before <= 1 << 18


def test_independent_loops_share_a_launch_and_long_ones_move_packs(cuda, tuned):
    def function(a, b):
        return mg.stack([a.exp(), a * b[:, :1], b], 1), (a[1:] + 1).half(), b.flatten()[1:-3].neg_()

    tuned(loops, LONG=16)
    compiled = mg.compile(function)
    for _ in range(3):
        a, b = mg.randn(6, 8, device=cuda), mg.randn(6, 8, device=cuda)
        for got, want in zip(compiled(a, b.clone()), function(a, b.clone())):
            assert_equal(got, want)
    assert "load<4>(x1_" in compiled.source()


def test_a_column_of_a_large_tensor_is_not_copied_with_its_gaps(cuda):
    function, x = captured(lambda x: x + 1), mg.empty(3, 1 << 18, device=cuda)
    with pytest.warns(UserWarning, match="gaps in memory"):
        assert [function(x[:, i].fill_(i)).tolist() for i in range(2)] == [[1] * 3, [2] * 3]


def test_a_capture_that_fails_has_no_effect_and_keeps_no_memory(fake_gpu, monkeypatch):
    monkeypatch.setattr(graphs, "_WAITING", ())
    count = mg.zeros(1, device="cuda")
    function = captured(lambda x: (x * count.add_(1)).argsort())
    function(x := mg.arange(1000.0, device="cuda"))
    gc.collect()
    before = mg.cuda.memory_allocated()
    with pytest.warns(UserWarning, match="capturing failed.*not permitted"):
        assert_equal(function(x), x)
    assert count.item() == 2 and mg.cuda.memory_allocated() <= before


def test_a_graph_gives_its_memory_back(cuda):
    function, x = captured(lambda x: (x + 1).cumsum(0).sum()), mg.ones(4096, device=cuda)
    first = captured(lambda x: x + 1)  # the first capture may make cuBLAS's workspace, which all graphs share
    function(x), first(x), first(x)
    gc.collect()
    before = mg.cuda.memory_allocated(cuda)
    function(x)
    assert mg.cuda.memory_allocated(cuda) > before + 4 * 4096
    del function
    gc.collect()
    assert mg.cuda.memory_allocated(cuda) <= before


def test_threads_and_streams_take_turns(cuda, launched):
    function, cupy, wrong = captured(lambda x: (x @ x + 1).amax()), backend_for(cuda).xp, []
    function(mg.ones(16, 16, device=cuda))

    def work(n):
        with cupy.cuda.Device(backend_for(cuda).index), cupy.cuda.Stream(non_blocking=True):
            outs = [function(mg.full((16, 16), float(n + i), device=cuda)) for i in range(5)]
            wrong.append([out.item() for out in outs] != [16 * (n + i) ** 2 + 1 for i in range(5)])

    threads = [threading.Thread(target=work, args=[n]) for n in (0, 10, 20)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert wrong == [False] * 3 and launched == [True] * 15


def test_a_gpu_that_is_not_the_current_one(fake_gpu, launched):
    function = captured(lambda x: x @ x + 1)
    assert [function(mg.full((1, 1), n / 1, device="cuda:1")).item() for n in range(3)] == [1, 2, 5]
    assert launched == [True] * 2


def test_the_fake_captures_as_strictly_as_a_gpu(fake_gpu):
    def capture(work):
        with fake_gpu.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                work()
            finally:
                graph = stream.end_capture()
        return graph

    x, stream, done = mg.ones(2, 2, device="cuda"), fake_gpu.cuda.get_current_stream(), backend_for("cuda").lane.done
    for work in x.tolist, lambda: mg.ones(2).cuda(), mg.cuda.synchronize:
        with pytest.raises(RuntimeError, match="Invalidated"):
            capture(work)
    graph = capture(lambda: x.fill_(3))
    assert x.sum().item() == 4
    stream.wait_event(done), graph.launch(stream), stream.record(done)
    assert x.sum().item() == 12
    with fake_gpu.cuda.Stream() as other, pytest.raises(AssertionError, match="race"):
        graph.launch(other)
    with pytest.raises(AssertionError, match="freed memory"):
        capture(lambda: x + 1).launch(stream)
