"""What each rank runs in tests: `python -m tests.support.ranks DEVICE NAME...` calls the functions named."""

import contextlib
import copy
import datetime
import os
import re
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np

import minigrad as mg
import minigrad.distributed as dist
from minigrad import nn, optim
from minigrad.distributed import ReduceOp
from minigrad.nn.parallel import DistributedDataParallel as DDP
from minigrad.utils.checkpoint import checkpoint
from minigrad.utils.data import DataLoader, DistributedSampler, TensorDataset

from .helpers import assert_close, assert_equal, host, noise

RANK, SIZE = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))  # before init, as nanoGPT does
TINY_BUCKETS = 1e-4  # MB


@contextlib.contextmanager
def raises(kind, match):
    """pytest's, which every rank would take a quarter of a second to import."""
    try:
        yield
    except kind as error:
        assert re.search(match, str(error)), error
    else:
        raise AssertionError(f"no {kind.__name__} was raised")


def network(seed=0):
    mg.manual_seed(seed)
    return nn.Sequential(
        nn.Conv2d(1, 3, 3), nn.ReLU(), nn.Flatten(), nn.Linear(12, 16), nn.LayerNorm(16), nn.Tanh(), nn.Linear(16, 4)
    )


def batch(seed, count=8):
    return mg.tensor(noise(count, 1, 4, 4, seed=seed), dtype=mg.float32), (mg.arange(count) + seed) % 4


def mine(*tensors):
    return [x[RANK::SIZE] for x in tensors]


def loss_of(model, x, y):
    return nn.functional.cross_entropy(model(x), y)


def stepper(model, optimizer=None):
    optimizer = optimizer or optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=0.01)

    def step(x, y):
        optimizer.zero_grad()
        (loss := loss_of(model, x, y)).backward()
        optimizer.step()
        return loss.detach()

    return step


def assert_same_on_all_ranks(tensors):
    dist.all_gather_object(found := [None] * SIZE, [host(x).tobytes() for x in tensors])
    assert found == [found[0]] * SIZE


def assert_agree(model, alone):
    for got, want in zip(model.parameters(), alone.parameters(), strict=True):
        assert_close(got, want, 1e-5)
        assert (got.grad is None) == (want.grad is None)
        if want.grad is not None:
            assert_close(got.grad, want.grad, 1e-5)
    assert_same_on_all_ranks(model.parameters())


def assert_trains_as_one_process(model, step, steps=6):
    alone_step = stepper(alone := network())
    for seed in range(steps):
        dist.all_reduce(loss := step(*mine(*batch(seed))), ReduceOp.AVG)
        assert_close(loss, alone_step(*batch(seed)), 1e-5)
    assert_agree(model, alone)


# Checks that pass on any number of ranks. One launch runs them all.

CHECKS = []


def check(function):
    CHECKS.append(function.__name__)
    return function


@check
def batch_norm_over_all_ranks():
    plain, weights = nn.Sequential(nn.BatchNorm2d(1, momentum=None)), batch(1, 7)[0]
    synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain))
    x = batch(0, 7)[0].requires_grad_()
    part, shares = mine(x.detach(), weights)
    (out := synced(part.requires_grad_())).backward(shares)
    (whole := plain(x)).backward(weights)
    dist.all_reduce(synced[0].weight.grad)
    found = out, part.grad, synced[0].weight.grad, *synced.buffers()
    for got, want in zip(found, [*mine(whole, x.grad), plain[0].weight.grad, *plain.buffers()], strict=True):
        assert_close(got, want, 1e-5)


@check
def the_place_is_known():
    assert (dist.get_rank(), dist.get_world_size(), int(os.environ["LOCAL_RANK"])) == (RANK, SIZE, RANK)
    assert ("mpi4py.MPI" in sys.modules) == (SIZE > 1)
    if mg.get_default_device().type == "cuda":
        assert mg.ones(1).device.index == RANK % mg.cuda.device_count()
    dist.destroy_process_group()
    assert not dist.is_initialized()
    dist.init_process_group("nccl", "env://", world_size=SIZE, rank=RANK)


@check
def large_tensors_go_in_pieces():
    with mock.patch("minigrad.distributed._ranks._MOST_BYTES", 16):
        values = [mg.arange(11.0) * (rank + 1) for rank in range(SIZE)]
        dist.all_gather(parts := [mg.zeros(11) for _ in values], values[RANK])
        assert_equal(mg.stack(parts), mg.stack(values))
        dist.broadcast(x := values[RANK].clone(), SIZE - 1)
        assert_equal(x, values[-1])
        dist.all_reduce(x := values[RANK].clone())
        assert_equal(x, sum(values))


@check
def threads_lose_no_gradient():
    model = DDP(nn.Linear(1, 50_000))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: model.module.bias.sum().backward(), range(30)))
    assert model.module.bias.grad.unique().tolist() == [30]


@check
def reductions():
    values = np.array([[rank + 1, 2 - rank % 2 * 3, 0] for rank in range(SIZE)])
    for dtype in mg.float32, mg.float64, mg.float16, mg.bfloat16, mg.int64, mg.int8:
        for op, reference in zip(ReduceOp, [np.sum, np.mean, np.prod, np.min, np.max]):
            if op is not ReduceOp.AVG or dtype.is_floating_point:
                dist.all_reduce(x := mg.tensor(values[RANK], dtype=dtype), op)
                assert_equal(x, reference(values, 0))
    for op, ufunc in (ReduceOp.BAND, np.bitwise_and), (ReduceOp.BOR, np.bitwise_or), (ReduceOp.BXOR, np.bitwise_xor):
        for rows in values, values > 1:
            dist.all_reduce(x := mg.tensor(rows[RANK]), op)
            assert x.tolist() == ufunc.reduce(rows).tolist()
    for op, want in (ReduceOp.SUM, [True, True, False]), (ReduceOp.MIN, [SIZE == 1, True, False]):
        dist.all_reduce(flags := mg.tensor([RANK == 0, True, False]), op)
        assert flags.tolist() == want
    dist.all_reduce(large := mg.full((2,), 60000.0, dtype=mg.float16), ReduceOp.AVG)
    assert_equal(large, [60000, 60000])
    dist.reduce(x := mg.tensor(1.0), dst=SIZE - 1)
    assert x.item() == (SIZE if RANK == SIZE - 1 else 1)
    for op in ReduceOp.MIN, ReduceOp.MAX:
        dist.all_reduce(x := mg.ones(SIZE + 1).masked_fill(mg.arange(SIZE + 1) == RANK, np.nan), op)
        assert x.isnan().tolist() == [True] * SIZE + [False]
    dist.all_reduce(mg.zeros(0, 3))


@check
def views_and_leaves_are_written_in_place():
    base = mg.ones(2, 3)
    dist.all_reduce(base.T[::2])
    assert_equal(base, [[SIZE, 1, SIZE]] * 2)
    leaf = mg.full((2,), float(RANK), requires_grad=True)
    square = (leaf * leaf).sum()
    dist.broadcast(leaf, src=SIZE - 1)
    assert leaf.is_leaf and leaf.tolist() == [SIZE - 1] * 2
    with raises(mg.GradientError, match="inplace"):
        square.backward()


@check
def gathering_and_waiting_later():
    x, parts, joined = mg.tensor([RANK, 7]), list(mg.zeros(2, SIZE, dtype=mg.int64).T), mg.zeros(2 * SIZE).long()
    works = [
        dist.all_gather(parts, x, async_op=True), dist.all_gather_into_tensor(joined, x, async_op=True),
        dist.all_reduce(total := mg.ones(50000), async_op=True), dist.barrier(async_op=True),
    ]  # fmt: skip
    assert all(work.wait() for work in reversed(works))
    assert mg.stack(parts).tolist() == joined.view(-1, 2).tolist() == [[rank, 7] for rank in range(SIZE)]
    assert total.min().item() == SIZE
    dist.all_gather_object(found := [None] * SIZE, "é" * RANK)
    assert found == ["é" * rank for rank in range(SIZE)]
    dist.broadcast_object_list(items := [{"rank": RANK}, RANK], src=SIZE - 1)
    assert items == [{"rank": SIZE - 1}, SIZE - 1]


@check
def a_barrier_waits_for_the_last():
    time.sleep(0.3 * (RANK == SIZE - 1))
    came = time.time()
    dist.barrier()
    dist.all_gather_object(times := [None] * SIZE, (came, time.time()))
    assert max(came for came, _ in times) <= min(left for _, left in times)


@check
def training_agrees_with_one_process():
    for cap in None, TINY_BUCKETS:
        model = DDP(network(seed=RANK), bucket_cap_mb=cap)
        assert_trains_as_one_process(model, stepper(model), steps=10)


@check
def buckets_start_while_backward_runs():
    class Names(mg._core.DispatchMode):
        def op(self, proceed, op, inputs):
            names.append(op.name)
            return proceed()

        def backward(self, proceed, node):
            names.append("node")
            return proceed()

    names, model = [], DDP(network(), bucket_cap_mb=TINY_BUCKETS)
    loss = loss_of(model, *batch(0))
    with Names():
        loss.backward()
    assert names.count("all_reduce") == 0 if SIZE == 1 else "node" in names[names.index("all_reduce") :]


@check
def no_sync_adds_up_and_sends_nothing():
    model, alone = DDP(network(), bucket_cap_mb=TINY_BUCKETS), network()
    with model.no_sync():
        loss_of(model, *mine(*batch(0))).backward()
        if RANK == 0:  # any message would put this rank out of step
            (loss_of(model, *batch(0)) * 0).backward()
    first = model.module[0].weight.grad
    for seed, sync in (1, False), (2, True), (3, True):
        model.require_backward_grad_sync = sync
        loss_of(model, *mine(*batch(seed))).backward()
    for seed in range(4):
        loss_of(alone, *batch(seed)).backward()
    assert_agree(model, alone)
    assert model.module[0].weight.grad is first


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.never = network(), nn.Linear(2, 2)
        self.heads = nn.ModuleList(nn.Linear(4, 4) for _ in range(2))

    def forward(self, x, head):
        return self.heads[head](self.trunk(x))


def branch_stepper(model):
    optimizer = optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=0.1)

    def step(*jobs):
        optimizer.zero_grad()
        (sum(nn.functional.cross_entropy(model(x, head), y) for x, y, head in jobs) / len(jobs)).backward()
        optimizer.step()

    return step


def train_branches(schedule, compiled=lambda step: step):
    model, alone = DDP(Branches(), bucket_cap_mb=TINY_BUCKETS), Branches()
    step, alone_step = compiled(branch_stepper(model)), branch_stepper(alone)
    for seed, heads in enumerate(schedule):
        jobs = [(*batch(seed * SIZE + rank), heads[rank % 2]) for rank in range(SIZE)]
        step(jobs[RANK])
        alone_step(*jobs)
        assert_agree(model, alone)
    assert model.module.never.weight.grad is None


@check
def parameters_that_some_or_all_ranks_do_not_use():
    train_branches([(0, 1), (0, 0), (1, 0), (1, 1)])


class Reentrant(mg.autograd.Function):
    """Checkpointing as people write it themselves, with a backward inside the backward."""

    @staticmethod
    def forward(ctx, layers, x):
        ctx.layers, ctx.x = layers, x.detach().requires_grad_()
        return layers(x)

    @staticmethod
    def backward(ctx, grad):
        with mg.enable_grad():
            ctx.layers(ctx.x).backward(grad)
        return None, ctx.x.grad


@check
def every_way_to_a_gradient_is_averaged():
    def penalised(net, x):  # parameters used outside the forward pass, and twice
        return net(x) + net(x * 2) + net[-1].bias * x.mean((1, 2, 3))[:, None]

    def hooked(net, x):
        net[-1].weight.register_hook(lambda grad: grad * 3)
        return net(x)

    def sloped(net, x):
        (slope,) = mg.autograd.grad(net(x.requires_grad_()).sum(), x, create_graph=True)
        return net(x) + slope.square().sum((1, 2, 3))[:, None]

    def frozen_late(net, x):
        net[0].requires_grad_(False)
        return net(x)

    def replaced_late(net, x):  # its leaf is newer than the nodes before it
        hidden = net[:-1](x)
        net[-1].bias = nn.Parameter(mg.ones(4))
        return net[-1](hidden)

    def checkpointed(net, x):
        return checkpoint(net, x)

    def reentrant(net, x):
        return Reentrant.apply(net[3:], net[:3](x)) + Reentrant.apply(net, x.requires_grad_())

    def only_reentrant(net, x):
        return Reentrant.apply(net, x.requires_grad_())

    for way in penalised, hooked, sloped, frozen_late, replaced_late, checkpointed, reentrant, only_reentrant:
        model, alone = DDP(network(), bucket_cap_mb=TINY_BUCKETS), network()
        way(model.module, mine(*batch(0))[0]).square().mean().backward()
        way(alone, batch(0)[0]).square().mean().backward()
        assert_agree(model, alone)


@check
def two_models_copies_and_chosen_inputs():
    def pair():
        return network(), nn.Sequential(nn.Linear(4, 3).double(), nn.Tanh())

    def run(first, second, x):
        second(first(x).double()).square().mean().backward()
        second(first(x).double()).sum(1).mean().backward(inputs=list(first.parameters())[2:])

    (first, second), alone = pair(), pair()
    older, first, second = DDP(first), DDP(first, bucket_cap_mb=TINY_BUCKETS), copy.deepcopy(DDP(second))
    run(first, second, mine(*batch(0))[0])
    run(*alone, batch(0)[0])
    assert_agree(older, alone[0])
    assert_agree(second, alone[1])
    if SIZE > 1:
        with raises(mg.GradientError, match=r"autograd\.grad"):
            first(batch(0)[0]).sum().backward(create_graph=True)


@check
def buffers_follow_rank_0():
    for broadcast in True, False:
        norm = nn.BatchNorm1d(2)
        norm.running_var += RANK
        norm.register_buffer("scale", mg.full((1, 2), RANK + 1.0).expand(4, 2))
        norm.register_buffer("mask", mg.tensor([RANK == 0]), persistent=False)
        model = DDP(norm, broadcast_buffers=broadcast)
        assert (norm.running_var.tolist(), norm.scale.tolist(), norm.mask.item()) == ([1, 1], [[1, 1]] * 4, True)
        loss = (model(mg.eye(4, 2) * 4 + RANK) * norm.scale).sum()
        loss.backward(retain_graph=True)
        loss.backward()
        assert_close(norm.running_mean, [0.1 if broadcast else 0.1 * (1 + RANK)] * 2)
        if RANK == 0:  # evaluating needs no other rank
            model.eval()(mg.ones(1, 2))


@check
def an_overflow_on_one_rank_skips_the_step_on_all():
    model, kind = DDP(network()), mg.get_default_device().type
    optimizer, scaler = optim.SGD(model.parameters(), 0.1), mg.amp.GradScaler(kind, init_scale=4.0)
    for factor in mg.inf if RANK == SIZE - 1 else 1, 1:
        optimizer.zero_grad()
        with mg.autocast(kind, mg.bfloat16):
            scaler.scale(loss_of(model, *mine(*batch(0))) * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() == 2 and not mg.equal(model.module[0].weight, network()[0].weight)
    assert_same_on_all_ranks(model.parameters())


@check
def models_that_differ_are_refused_on_every_rank():
    for other, complaint in [
        (nn.Sequential(nn.Linear(3, 2), nn.ReLU()), r"'trained 0.weight: float32 \(3, 2\)', rank 1 .* \(2, 3\)'"),
        (nn.Sequential(nn.Linear(2, 3), nn.ReLU()).double(), "float64"),
        (nn.Sequential(nn.Linear(2, 3), nn.ReLU()).requires_grad_(False), "fixed 0.weight"),
        (nn.Sequential(nn.Linear(2, 3), nn.ReLU(), nn.Linear(3, 3)), "trained 2.weight"),
        (nn.Sequential(nn.Linear(2, 3), nn.Tanh()), "ReLU.*Tanh"),
    ] * (SIZE > 1):
        with raises(RuntimeError, match=f"the models differ.*{complaint}"):
            DDP(other if RANK == 1 else nn.Sequential(nn.Linear(2, 3), nn.ReLU()))


# Under mg.compile

COMPILED_CHECKS = []


def compiled_check(function):
    COMPILED_CHECKS.append(function.__name__)
    return function


def assert_replayed(compiled, calls):
    assert 0 < len(compiled.traces) < calls - 1 and compiled.graph(), compiled.traces


@compiled_check
def a_compiled_step_agrees_whichever_ranks_replay_it():
    for compiles in True, RANK % 2 == 0:
        model = DDP(network(seed=RANK), bucket_cap_mb=TINY_BUCKETS)
        step = mg.compile(stepper(model)) if compiles else stepper(model)
        assert_trains_as_one_process(model, step)
        if compiles:
            assert_replayed(step, 6)


@compiled_check
def a_compiled_model_agrees_inside_or_outside_the_wrapper():
    outside, inside = mg.compile(DDP(network(seed=RANK))), DDP(mg.compile(network(seed=RANK)))
    for model, compiled in (outside, outside.compiled), (inside, inside.module.compiled):
        assert_trains_as_one_process(model, stepper(model))
        assert_replayed(compiled, 6)


@compiled_check
def a_replay_follows_no_sync_and_repeats_buffers_and_collectives():
    def run(compile):
        mg.manual_seed(0)
        model, losses = DDP(nn.Sequential(network(), nn.BatchNorm1d(4))), []

        @compile
        def backward(x, y):
            (loss := loss_of(model, x, y)).backward()
            work = dist.all_reduce(total := loss.detach().clone(), async_op=True)
            dist.all_gather(parts := [mg.zeros(()) for _ in range(SIZE)], loss)
            work.wait()
            return mg.stack([total, *parts])

        for seed in range(9):
            with model.no_sync() if seed % 3 < 2 else contextlib.nullcontext():
                losses.append(backward(*mine(*batch(seed, 16))))
        return backward, [*losses, *model.buffers(), *[x.grad for x in model.parameters()]]

    (compiled, found), (_, wanted) = run(mg.compile), run(lambda function: function)
    for got, want in zip(found, wanted, strict=True):
        assert_close(got, want, 1e-4)
    assert_replayed(compiled, 9)


@compiled_check
def a_replay_handles_unused_parameters():
    train_branches([(0, 1), (1, 0)] * 3, mg.compile)


# Saving on one number of ranks, and resuming on another


def resumable(stop=None, resume=False):
    model = DDP(network(seed=RANK + resume))
    optimizer, data = optim.AdamW(model.parameters(), 0.01), TensorDataset(*batch(0, 40))
    loader = DataLoader(data, 8 // SIZE, sampler=DistributedSampler(data, seed=3))
    parts, step, first = {"model": model.module, "optimizer": optimizer, "loader": loader}, stepper(model, optimizer), 0
    if resume:
        state = mg.load("run.safetensors", map_location="cpu")
        first = state["epoch"]
        for name, part in parts.items():
            part.load_state_dict(state[name])
    for epoch in range(first, 3):
        loader.sampler.set_epoch(epoch)
        for index, (x, y) in enumerate(loader):
            step(x, y)
            if (epoch, index) == stop and RANK == 0:
                mg.save({"epoch": epoch} | {name: part.state_dict() for name, part in parts.items()}, "run.safetensors")
    return model.module.state_dict()


def save():
    final = resumable(stop=(1, 1))
    if RANK == 0:
        mg.save(final, "final.safetensors")


def resume():
    final = mg.load("final.safetensors", map_location="cpu")
    for name, got in resumable(resume=True).items():
        assert_close(got, final[name], 1e-5)


def cores_are_shared_out():
    from threadpoolctl import threadpool_info

    share = max(1, int(os.environ["CORES"]) // SIZE)
    assert mg.get_num_threads() == share
    assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} <= {share}


def cuda_aware():
    """The fake's arrays are in host memory, so any MPI can play one that takes GPU memory."""
    from . import fake_cupy

    del fake_cupy.cupy.ndarray.__dlpack__  # it gives no real capsule, so have mpi4py read the other interface
    model = DDP(network(), device_ids=[mg.cuda.current_device()])
    for aware, transfers in (False, 1), (True, 0):
        dist._job._ranks.cuda_aware = aware
        loss = loss_of(model, batch(0)[0].cpu(), batch(0)[1])
        mg.cuda.synchronize()
        with fake_cupy.counted() as counts:
            loss.backward()
        assert counts["uploads"] == transfers and counts["downloads"] <= transfers + 1, counts  # one asks for faults
    training_agrees_with_one_process()


# Faults. Rank 1 causes each, after a step in which all is well.


def cause(fault):
    if RANK == 1:
        print("causing", sys.argv[2], flush=True)
        fault()


def kill_self():
    os.kill(os.getpid(), signal.SIGKILL)


def failing(fault):
    def run():
        step = stepper(DDP(network()))
        step(*batch(0))
        try:
            cause(fault)
            step(*batch(1))
        finally:
            dist.destroy_process_group()

    return run


exception = failing(lambda: 1 / 0)
kill = failing(kill_self)
fewer_batches = failing(sys.exit)
another_call = failing(dist.barrier)


def another_shape():
    x = mg.ones(3)
    cause(lambda: setattr(x, "data", mg.ones(100000)))
    with contextlib.suppress(dist.DistError):  # the job must fail even so
        dist.all_reduce(x)


def use_changes_under_a_replay():
    step = mg.compile(branch_stepper(DDP(Branches())))
    for _ in range(4):
        step((*batch(0), 0))
    cause(lambda: step((*batch(0), 1)))
    step((*batch(0), 0))


def stall():
    dist.destroy_process_group()
    dist.init_process_group(timeout=datetime.timedelta(seconds=0.3))
    cause(lambda: time.sleep(600))
    dist.barrier()


# Across two hosts. The test cuts the link between them once each rank has made its file "ready".


def hosts_differ():
    dist.all_gather_object(names := [None] * SIZE, os.uname().nodename)
    assert len(set(names)) == 2 and int(os.environ["LOCAL_WORLD_SIZE"]) == SIZE // 2


def train_and_save(steps):
    os.dup2(os.open(f"errors-{RANK}", os.O_WRONLY | os.O_CREAT), 2)  # the launcher's way for them will be cut
    step = stepper(model := DDP(network()))
    for number in range(steps):
        step(*mine(*batch(number)))
        if RANK == 0:
            mg.save({"steps": number + 1, "model": model.module.state_dict()}, "run.safetensors")
        if number == 0:  # not sooner, since the first step may compile kernels
            dist.barrier()
            dist.destroy_process_group()
            dist.init_process_group(timeout=datetime.timedelta(seconds=float(os.environ["TIMEOUT"])))
        if number == 4:
            open(f"ready-{RANK}", "w").close()


def slow_at_the_end():
    """A rank that only has more to do is not taken for one that is cut off."""
    train_and_save(1)
    time.sleep(1.5 * float(os.environ["TIMEOUT"]) * (RANK == 0))


def ends_mpi_itself():
    sys.modules["mpi4py.MPI"].Finalize()


def cut_in_training():
    train_and_save(10_000)


def cut_at_the_end():
    """One rank is at its exit, where it waits for as long as the other has work."""
    train_and_save(5)
    while RANK == 1 and not os.path.exists("cut"):
        time.sleep(0.05)


def main(device, *names):
    with contextlib.ExitStack() as stack:
        if device == "fake":
            from . import fake_cupy

            stack.enter_context(fake_cupy.installed())
        if early := {"early_kill": kill_self, "early_exception": lambda: 1 / 0, "early_exit": sys.exit}.get(names[0]):
            open(f"started-{RANK}", "w").close()
            while not os.path.exists("started-0"):  # the launcher exits with 0 if it interrupts a rank's imports
                time.sleep(0.01)
            cause(early)
        dist.init_process_group("gloo")
        mg.set_default_device("cuda" if device == "fake" else device)
        for name in names:
            globals()[name]()
            if RANK == 0:
                print("passed", name, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
