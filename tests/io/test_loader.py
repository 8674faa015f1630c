import collections
import functools
import io
import itertools
import json
import multiprocessing
import os
import pickle
import random
import subprocess
import sys
import time
import types

import numpy as np
import pytest

import minigrad as mg
from minigrad.utils import data
from minigrad.utils.data.dataloader import DataLoader, default_collate
from minigrad.utils.data.dataset import Dataset, IterableDataset, Subset, TensorDataset
from tests.support.helpers import ROOT, assert_close, assert_equal, host


@pytest.fixture
def workers():
    """None may outlive its test. Except on Linux they are spawned, so what they are given must pickle."""
    mg.set_default_device("cpu")
    yield
    assert not multiprocessing.active_children()


class Made(Dataset):
    def __init__(self, make, length=11):
        self.make, self.length = make, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.make(index)


class Stream(IterableDataset):
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return iter(self.make())


def jittered(index):
    return index + mg.rand(())


def jittered_stream():
    return map(jittered, range(11))


def shard():
    info = data.get_worker_info()
    return map(jittered, range(info.id * 10, info.id * 10 + 3 + info.id * 4))


def plain(batches):
    return [[x.tolist() for x in batch] if isinstance(batch, list) else batch.tolist() for batch in batches]


def numbers(count=11):
    return TensorDataset(mg.arange(count))


def order(loader):
    return [index for (batch,) in loader for index in batch.tolist()]


@pytest.mark.parametrize("wrap", [
    lambda whole: whole,
    lambda whole: Subset(whole, [7, -1, 2, 2, 5]),
    lambda whole: Subset(Subset(whole, mg.tensor([9, 1, 4, 6, 3, 0])), range(5, 0, -1)),
    lambda whole: Subset(whole, np.array([3, 1, 8, 0, 2], np.uint8)),
])  # fmt: skip
def test_batches_sliced_from_memory_are_copies_equal_to_collated_ones(wrap, monkeypatch):
    dataset = wrap(TensorDataset(mg.rand(3, 11).T, mg.arange(11)))
    want = plain(DataLoader(dataset, 4, collate_fn=lambda batch: default_collate(batch)))
    monkeypatch.setattr(TensorDataset, "__getitem__", lambda self, index: pytest.fail("read one sample at a time"))
    for batch in DataLoader(dataset, 4):
        batch[0].zero_()
    assert plain(DataLoader(dataset, 4)) == want


def test_subclasses_that_find_samples_their_own_way_are_asked():
    class Doubled(TensorDataset):
        def __getitem__(self, index):
            return (super().__getitem__(index)[0] * 2,)

    class Shifted(Subset):
        def __getitem__(self, index):
            return (super().__getitem__(index)[0] + 1,)

    class Bulk(TensorDataset):
        def __getitems__(self, indices):
            return [(len(indices),)] * len(indices)

    assert order(DataLoader(Subset(Doubled(mg.arange(5)), [1, 4]), 2)) == [2, 8]
    assert order(DataLoader(Shifted(numbers(), [1, 4]), 2)) == [2, 5]
    assert order(DataLoader(Subset(Bulk(mg.arange(5)), [0, 1, 2]), 2)) == [2, 2, 1]


def test_shuffles_change_each_epoch_and_follow_the_seed_on_any_device():
    loader = DataLoader(numbers(23), 5, shuffle=True)
    mg.manual_seed(4)
    first, second = order(loader), order(loader)
    assert sorted(first) == sorted(second) == list(range(23)) and first != second
    mg.set_default_device("cpu")
    mg.manual_seed(4)
    loader = DataLoader(numbers(23), 5, shuffle=True)
    assert [order(loader), order(loader)] == [first, second]


def test_a_loaders_generator_is_its_only_source_of_chance():
    found, state = [], mg.get_rng_state()
    for seed in 1, 1, 2:
        found.append(plain(DataLoader(Made(jittered), 4, True, generator=mg.Generator().manual_seed(seed))))
    assert found[0] == found[1] != found[2]
    assert_equal(mg.get_rng_state(), state)


def test_lengths_and_last_batches():
    for options, sizes in ({}, [4, 4, 3]), ({"drop_last": True}, [4, 4]):
        loader = DataLoader(list(range(11)), 4, **options)
        assert [len(batch) for batch in loader] == sizes and len(loader) == len(sizes)
    assert list(DataLoader([], 4)) == []
    assert plain(DataLoader([np.arange(2), np.arange(3)], None)) == [[0, 1], [0, 1, 2]]
    assert plain(DataLoader(numbers(), batch_sampler=[[3], [1, 0]])) == [[[3]], [[1, 0]]]
    assert plain(DataLoader({"a": 1, "b": 2}, 2, sampler="bab")) == [[2, 1], [2]]


def test_samplers():
    repeated = list(data.RandomSampler(range(4), num_samples=10))
    assert len(repeated) == 10 and sorted(repeated[:4]) == sorted(repeated[4:8]) == [0, 1, 2, 3]
    endless = data.RandomSampler(range(4), replacement=True, num_samples=10**10)
    assert_close(np.bincount(list(itertools.islice(endless, 9000))) / 9000, [0.25] * 4, 0.02)
    assert_close(np.bincount(list(data.WeightedRandomSampler([1, 0, 3], 9000))) / 9000, [0.25, 0, 0.75], 0.02)
    assert sorted(data.WeightedRandomSampler([1, 0, 300], 2, replacement=False)) == [0, 2]
    chosen = list(data.SubsetRandomSampler(range(10, 30)))
    assert chosen != sorted(chosen) == list(range(10, 30))


def test_splitting_and_joining():
    parts = data.random_split(numbers(), [0.5, 0.3, 0.2])
    assert [len(part) for part in parts] == [6, 3, 2]
    joined = parts[0] + parts[1] + parts[2]
    assert sorted(order(DataLoader(joined, 3))) == list(range(11)) and joined[-1] == parts[2][1]
    first, second = (data.random_split(range(9), [2, 7], mg.Generator().manual_seed(3)) for _ in range(2))
    assert list(first[0]) == list(second[0])
    assert plain(DataLoader(Stream(lambda: range(3)) + Stream(lambda: [9]), 2)) == [[0, 1], [2, 9]]


def test_collation():
    Pair = collections.namedtuple("Pair", "flag name")
    samples = [
        {"image": np.full(2, i, np.uint8), "rest": (i, i / 2, np.float32(i)), "pair": Pair(i > 0, f"n{i}")}
        for i in range(3)
    ]
    batch = default_collate(samples)
    assert_equal(batch["image"], [[0, 0], [1, 1], [2, 2]])
    assert plain(batch["rest"]) == [[0, 1, 2], [0, 0.5, 1], [0, 1, 2]]
    dtypes = [x.dtype for x in (batch["image"], *batch["rest"], batch["pair"].flag)]
    assert dtypes == [mg.uint8, mg.int64, mg.float64, mg.float32, mg.bool]
    assert list(batch["pair"].name) == ["n0", "n1", "n2"]
    assert default_collate([1, 2.5]).tolist() == [1, 2.5]


@pytest.mark.parametrize("error, message, action", [
    (ValueError, "share their first size", lambda: TensorDataset(mg.ones(2), mg.ones(3))),
    (TypeError, "as_tensor", lambda: TensorDataset(np.ones(2))),
    (ValueError, "sum to 11", lambda: data.random_split(numbers(), [5, 5])),
    (ValueError, "batch_size must be a positive integer", lambda: DataLoader(numbers(), 0)),
    (ValueError, "leave out shuffle", lambda: DataLoader(numbers(), shuffle=True, sampler=[0])),
    (ValueError, "leave out batch_size", lambda: DataLoader(numbers(), 2, batch_sampler=[[0]])),
    (ValueError, "no shuffle", lambda: DataLoader(Stream(list), shuffle=True)),
    (ValueError, "empty dataset", lambda: DataLoader([], shuffle=True)),
    (ValueError, "IterableDataset", lambda: DataLoader(iter([1]))),
    (ValueError, r"shapes \[\(2,\), \(3,\)\]", lambda: default_collate([mg.ones(2), mg.ones(3)])),
    (ValueError, "lengths", lambda: default_collate([[1], [1, 2]])),
    (ValueError, "keys", lambda: default_collate([{"a": 1}, {"a": 1, "b": 2}])),
    (TypeError, "NoneType", lambda: default_collate([None])),
    (RuntimeError, "StopIteration", lambda: list(DataLoader(Made(lambda index: next(iter(())))))),
])  # fmt: skip
def test_bad_input(error, message, action):
    with pytest.raises(error, match=message):
        action()


class Lazy(data.Sampler):
    """Draws each index only when it is asked for, so workers make it draw sooner."""

    def __init__(self, generator=None):
        self.generator = generator

    def __iter__(self):
        return (mg.randint(11, (), generator=self.generator).item() for _ in range(11))


LOADERS = {
    "tensors": lambda **options: DataLoader(numbers(), 3, True, **options),
    "random samples": lambda **options: DataLoader(Made(jittered), 3, True, **options),
    "own generator": lambda **options: DataLoader(Made(jittered), 3, True, generator=mg.Generator(), **options),
    "default generator": lambda **options: DataLoader(numbers(), 3, True, generator=mg.default_generator, **options),
    "lazy sampler": lambda **options: DataLoader(Made(jittered), 3, sampler=Lazy(), **options),
    "sampler's generator": lambda **options: DataLoader(Made(jittered), 3, sampler=Lazy(mg.Generator()), **options),
    "stream": lambda **options: DataLoader(Stream(jittered_stream), 3, **options),
}


def train(loader, epochs=2):
    """Each batch beside a draw such as dropout's, and what a checkpoint would hold after each."""
    seen, saved = [], []
    for _ in range(epochs):
        for batch in loader:
            seen.append((plain([batch]), mg.rand(()).item()))
            saved.append((loader.state_dict(), mg.get_rng_state()))
    return seen, saved


@pytest.mark.parametrize("options", [{"num_workers": 2}, {"num_workers": 3, "persistent_workers": True}], ids=str)
@pytest.mark.parametrize("name", LOADERS)
def test_workers_change_nothing(name, options, workers):
    want = train(LOADERS[name]())[0]
    mg.manual_seed(0)
    assert train(LOADERS[name](**options))[0] == want
    assert len({str(batch) for batch, _ in want}) == 8


def test_spawned_workers_change_nothing(workers):
    mg.set_default_dtype(mg.float64)
    want = train(LOADERS["random samples"](), 1)[0]
    mg.manual_seed(0)
    assert train(LOADERS["random samples"](num_workers=1, multiprocessing_context="spawn"), 1)[0] == want


def test_every_idle_worker_ends_without_being_killed(workers, monkeypatch):
    monkeypatch.setattr("minigrad.utils.data._workers._GRACE_SECONDS", 20)
    batches = iter(DataLoader(range(3), None, num_workers=3))
    processes = multiprocessing.active_children()
    assert list(batches) == [0, 1, 2] and [process.exitcode for process in processes] == [0, 0, 0]


def test_a_dataset_that_cannot_be_sent_to_a_spawned_worker_is_explained(workers):
    with pytest.raises((AttributeError, pickle.PicklingError), match="top level of a module"):
        iter(DataLoader(Made(lambda index: index), num_workers=1, multiprocessing_context="spawn"))


def test_a_program_that_spawns_workers_without_a_guard_is_told_so(tmp_path):
    loader = "DataLoader(range(2), num_workers=1, multiprocessing_context='spawn')"
    (tmp_path / "main.py").write_text(f"from minigrad.utils.data import DataLoader\nlist({loader})")
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, tmp_path / "main.py"], env=environment, capture_output=True, timeout=120)
    assert b"must be under `if __name__ == '__main__':`" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("name, num_workers", [*itertools.product(LOADERS, [0, 2]), ("shards", 2)])
def test_resuming(name, num_workers, workers):
    make = LOADERS.get(name, lambda **options: DataLoader(Stream(shard), 3, **options))
    want, saved = train(make(num_workers=num_workers))
    for done in 1, 4:  # early, and after the last batch but before the loop has ended
        mg.manual_seed(99)
        loader = make(num_workers=num_workers)
        loader.load_state_dict(saved[done - 1][0])
        mg.set_rng_state(saved[done - 1][1])
        assert loader.state_dict()["epoch"] == saved[done - 1][0]["epoch"]
        got, saved_again = train(loader)
        assert got == want[done:]
        assert saved_again[0][0]["epoch"] == saved[done][0]["epoch"]


def test_resuming_between_epochs_and_after_a_break():
    loader, resumed = LOADERS["own generator"](), LOADERS["own generator"]()
    list(loader)
    resumed.load_state_dict(loader.state_dict())
    want = plain(loader)
    for _ in resumed:
        break
    loader.load_state_dict(resumed.state_dict())
    assert plain(loader) == want[1:]


def test_what_cannot_be_resumed_is_refused():
    indices = list(range(11))
    loader = DataLoader(numbers(), 3, sampler=indices)
    next(iter(loader))
    for other in DataLoader(numbers(), 4), DataLoader(numbers(12), 3):
        with pytest.raises(ValueError, match="build it in the same way"):
            other.load_state_dict(loader.state_dict())
    loader.load_state_dict(loader.state_dict())
    indices.reverse()
    with pytest.raises(RuntimeError, match="other indices"):
        iter(loader)
    indices.reverse()
    assert order(loader) == indices[3:]  # the refusal has lost nothing
    next(first := iter(loader)), next(second := iter(loader)), next(second), next(first)
    with pytest.warns(UserWarning, match="second loader"):
        assert loader.state_dict()["epoch"]["batches"] == 2


@pytest.mark.parametrize("look", [list, lambda loader: next(iter(loader))], ids=["all", "one"])
def test_a_look_at_the_loader_in_mid_epoch_does_not_lose_the_place(look):
    loader, resumed = LOADERS["tensors"](), LOADERS["tensors"]()
    next(batches := iter(loader)), next(batches), look(loader)
    with pytest.warns(UserWarning, match="second loader"):
        resumed.load_state_dict(loader.state_dict())
    assert plain(resumed) == plain(batches)


class Shuffling(IterableDataset):
    def __init__(self, rng=None):
        self.rng = rng

    def __iter__(self):
        return iter(random.sample([*(self.rng or np.random).permutation(20)][:11], 11))


@pytest.mark.parametrize("make", [Shuffling, lambda: Shuffling(np.random.default_rng())], ids=["global", "own"])
def test_a_stream_that_shuffles_itself_resumes_in_the_same_order(make):
    loader, resumed = DataLoader(make(), 2), DataLoader(make(), 2)
    next(batches := iter(loader)), next(batches)
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    random.seed(1), np.random.seed(1)
    assert plain(resumed) == plain(batches)
    assert (random.random(), np.random.rand()) == (random.Random(1).random(), np.random.RandomState(1).rand())


@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_stream_that_cannot_be_read_again_is_refused(num_workers, workers):
    loader = DataLoader(Stream(functools.partial(os.urandom, 64)), 16, num_workers=num_workers)
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    with pytest.raises(RuntimeError, match="other samples"):
        iter(loader)


def leave_a_mark(folder, index):
    (folder / str(index)).touch()
    return os.getpid()


def test_workers_run_ahead_of_the_loop(workers, tmp_path):
    batches = iter(DataLoader(Made(functools.partial(leave_a_mark, tmp_path)), num_workers=2))
    deadline = time.monotonic() + 30
    while len(list(tmp_path.iterdir())) < 4 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0", "1", "2", "3"]
    assert len({batch.item() for batch in batches} - {os.getpid()}) == 2


def introduce(number):
    info = data.get_worker_info()
    assert mg.initial_seed() == info.seed
    info.dataset.make = lambda index: (number, info.id, info.num_workers, np.random.rand(), random.random())


def test_workers_know_who_they_are_and_have_their_own_seeds(workers):
    loader = DataLoader(Made(None, 4), None, num_workers=2, worker_init_fn=introduce)
    first, second = list(loader), list(loader)
    assert [row[:3] for row in first] == [[0, 0, 2], [1, 1, 2]] * 2
    assert len({value for row in first + second for value in row[3:]}) == 16
    mg.manual_seed(0)
    assert list(loader) == first
    assert data.get_worker_info() is None and loader.dataset.make is None


def test_a_stream_that_shares_itself_out_is_read_from_each_worker_in_turn(workers):
    batches = [host(batch).astype(int).tolist() for batch in DataLoader(Stream(shard), 2, num_workers=2)]
    assert batches == [[0, 1], [10, 11], [2], [12, 13], [14, 15], [16]]


def late_shard():
    yield 0
    info = data.get_worker_info()
    yield from range(1 + info.id, 5, info.num_workers)


def test_a_stream_that_asks_for_its_share_only_later_loses_nothing(workers):
    assert list(DataLoader(Stream(late_shard), None, num_workers=3)) == [0, 1, 2, 3, 4]


def fail_at_one(index):
    return 6 // (index - 1)


@pytest.mark.parametrize("num_workers", [0, 2])
def test_an_error_arrives_with_its_batch_and_the_epoch_can_go_on(num_workers, workers):
    batches = iter(DataLoader(Made(fail_at_one, 4), None, num_workers=num_workers))
    assert next(batches) == -6
    with pytest.raises(ZeroDivisionError) as caught:
        next(batches)
    assert not num_workers or "6 // (index - 1)" in caught.value.__notes__[0]
    assert list(batches) == [6, 3]


def fail_unpicklably(index):
    raise KeyError(lambda: None)


def die(index):
    os._exit(3)


def hang(index):
    time.sleep(60)


def unpicklable(index):
    yield index


def reciprocal(number):
    return 1 / number


@pytest.mark.parametrize("error, message, make, options", [
    (RuntimeError, "exited unexpectedly with code 3", die, {}),
    (RuntimeError, "timed out", hang, {"timeout": 0.1}),
    (RuntimeError, "KeyError", fail_unpicklably, {}),
    (TypeError, "pickle", unpicklable, {}),
    (ZeroDivisionError, "worker 0", int, {"worker_init_fn": reciprocal}),
])  # fmt: skip
def test_a_failed_worker_is_reported(error, message, make, options, workers):
    with pytest.raises(error, match=message):
        list(DataLoader(Made(make), None, num_workers=1, **options))


@pytest.mark.parametrize("persistent", [False, True])
def test_an_early_break_ends_workers_whose_pipes_are_full(persistent, workers):
    loader = DataLoader(range(10**6), 10**5, num_workers=2, collate_fn=np.array, persistent_workers=persistent)
    for _ in range(2):
        for batch in loader:
            assert batch[0] == 0
            break
        assert not multiprocessing.active_children()


def seed_worker(number):
    mg.manual_seed(50 + number), np.random.seed(60 + number)


def numpy_draw(index):
    return np.random.rand()


def numpy_draws():
    return map(numpy_draw, range(7))


def both_draws(index):
    return [mg.rand(()).item(), np.random.rand()]


def test_seeds_from_worker_init_fn_decide_what_a_worker_draws(workers):
    dataset = Made(both_draws, 6)
    rows = list(DataLoader(dataset, None, num_workers=2, worker_init_fn=seed_worker))
    for number in range(2):
        seed_worker(number)
        assert rows[number::2] == [dataset[index] for index in range(3)]


class Noisy(Made):
    """Draws from every kind of generator, the process's and its own."""

    def __init__(self):
        super().__init__(None, 7)
        own = np.random.default_rng(1), np.random.RandomState(2), random.Random(3)
        self.transforms = [types.SimpleNamespace(rng=rng) for rng in own]
        self.generator = mg.Generator()

    def __getitem__(self, index):
        others = [np.random.randn(), random.gauss(0, 1), *(step.rng.random() for step in self.transforms)]
        return mg.tensor([*others, mg.rand(()).item(), mg.rand((), generator=self.generator).item()])


@pytest.mark.parametrize("dataset", [Subset(Noisy(), range(7)), Stream(numpy_draws)])
@pytest.mark.parametrize("options", [{}, {"worker_init_fn": seed_worker}, {"persistent_workers": True}], ids=list)
def test_resuming_goes_on_with_every_generator_of_the_workers(dataset, options, workers):
    want, saved = train(DataLoader(dataset, 2, num_workers=2, **options), 3)
    for done in 1, 4, 5, 7:
        loader = DataLoader(dataset, 2, num_workers=2, **options)
        loader.load_state_dict(json.loads(json.dumps(saved[done - 1][0])))
        mg.set_rng_state(saved[done - 1][1])
        got = train(loader, 2)[0]
        assert len(got) >= 4 and got == want[done : done + len(got)]


def test_persistent_workers_resume_between_epochs(workers):
    first, second = (DataLoader(Noisy(), 2, num_workers=2, persistent_workers=True) for _ in range(2))
    list(first), list(second), list(second)
    second.load_state_dict(first.state_dict())
    state, want = mg.get_rng_state(), plain(first)
    mg.set_rng_state(state)
    assert plain(second) == want


def seed_by_rank(rank, number):
    np.random.seed(rank)


def test_a_rank_that_loads_anothers_place_keeps_its_own_seeds(workers):
    def loader(rank):
        initialise = functools.partial(seed_by_rank, rank)
        return DataLoader(Made(numpy_draw, 4), None, num_workers=1, worker_init_fn=initialise)

    first, second = loader(0), loader(1)
    next(batches := iter(first))
    second.load_state_dict(first.state_dict())
    assert set(second).isdisjoint(batches)


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "worker_init_fn": seed_worker}], ids=len)
def test_an_epoch_that_the_last_release_saved_goes_on_as_it_would_have(options, workers):
    epoch = {"seeds": [1390414652311392839], "batches": 3, "fingerprint": 1064479854}
    loader = DataLoader(Made(jittered), 2, True, **options)
    loader.load_state_dict(
        {"setup": {"batch_size": 2, "generators": 0, "samples": 11}, "generators": [], "epoch": epoch}
    )
    assert_close(mg.cat(list(loader)), [6.958912, 4.300586, 1.107987, 10.305398, 9.917612])


def wait_at_two(flag, index):
    while index == 2 and not flag.exists():
        time.sleep(0.01)
    return index


@pytest.mark.parametrize("streams", [False, True])
def test_a_timeout_that_is_caught_loses_nothing(streams, workers, tmp_path):
    make = functools.partial(wait_at_two, tmp_path / "go")
    dataset = Stream(functools.partial(map, make, range(5))) if streams else Made(make, 5)
    batches = iter(loader := DataLoader(dataset, None, num_workers=1))
    assert [next(batches), next(batches)] == [0, 1]
    loader.timeout = 0.05
    for _ in range(2):
        with pytest.raises(RuntimeError, match="timed out"):
            next(batches)
    assert loader.state_dict()["epoch"]["batches"] == 2
    loader.timeout = (tmp_path / "go").touch() or 60
    assert list(batches) == [2, 3, 4]


def test_a_batch_that_ctrl_c_cut_short_is_made_again():
    interrupts = [KeyboardInterrupt]

    def make(index):
        if index == 1 and interrupts:
            raise interrupts.pop()
        return index

    batches = iter(loader := DataLoader(Made(make, 3), None))
    with pytest.raises(KeyboardInterrupt):
        list(batches)
    assert loader.state_dict()["epoch"]["batches"] == 1 and list(batches) == [1, 2]


def test_an_epoch_that_cannot_go_on_does_not_pass_for_a_finished_one(workers):
    batches = iter(loader := DataLoader(Made(die, 4), None, num_workers=1))
    for message in "exited unexpectedly", "stopped by an error after 0 batches":
        with pytest.raises(RuntimeError, match=message):
            next(batches)
    assert loader.state_dict()["epoch"]["batches"] == 0


@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_stream_goes_on_after_a_bad_sample(num_workers, workers):
    batches = iter(DataLoader(Stream(functools.partial(map, fail_at_one, [2, 1, 3, 4])), num_workers=num_workers))
    next(batches)
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert plain(batches) == [[3], [2]]


@pytest.mark.parametrize("name", ["dataset", "sampler", "batch_sampler", "batch_size", "drop_last"])
def test_what_the_batches_were_planned_from_cannot_be_assigned(name):
    with pytest.raises(ValueError, match=f"{name} cannot be set"):
        setattr(DataLoader([1]), name, None)


def count_workers(index):
    return data.get_worker_info().num_workers


def test_other_settings_reach_even_persistent_workers(workers):
    loader = DataLoader(range(2), None, num_workers=1, persistent_workers=True)
    assert list(loader) == [0, 1]
    loader.collate_fn = count_workers
    assert list(loader) == [1, 1]
    loader.num_workers = 2
    assert list(loader) == [2, 2]


class Sample(dict):
    def __init__(self, x, y=-1):
        super().__init__(x=x, y=y)


class ByAttribute(dict):
    def __init__(self, x, y):
        super().__init__(x=x, y=y)
        self.__dict__ = self


class Frozen(collections.abc.Mapping):
    def __init__(self, x, y=-1):
        self.inner = {"x": x, "y": y}

    def __getitem__(self, key):
        return self.inner[key]

    def __iter__(self):
        return iter(self.inner)

    def __len__(self):
        return len(self.inner)


class Wrapping(Frozen, collections.abc.MutableMapping):
    __delitem__ = None

    def __setitem__(self, key, value):
        self.inner[key] = value


class Row(list):
    def __init__(self, *items):
        super().__init__(items)


@pytest.mark.parametrize("kind", [Sample, ByAttribute, Wrapping, Frozen, Row])
def test_collating_keeps_a_samples_class_and_attributes_and_leaves_it_alone(kind):
    samples, (x, y) = [kind(1, 10), kind(2, 20)], (0, 1) if kind is Row else "xy"
    for sample in samples if kind is not ByAttribute else ():
        sample.source = "train"
    batch = default_collate(samples)
    assert plain([batch[x], batch[y]]) == [[1, 2], [10, 20]] and type(samples[0][x]) is int
    assert type(batch) is (dict if kind is Frozen else kind)
    assert kind is Frozen or (batch.x is batch["x"] if kind is ByAttribute else batch.source == "train")


BLURRING_PROGRAM = """
import os, minigrad as mg
def blur(batch):
    mg.set_num_threads(2)
    return mg.nn.functional.conv2d(mg.ones(16, 8, 64, 64), mg.ones(8, 8, 3, 3)).max()
if __name__ == "__main__":
    blur(None)
    batches = iter(mg.utils.data.DataLoader(range(99), num_workers=2, collate_fn=blur))
    print(next(batches).item(), flush=True)
    {ending}
"""


@pytest.mark.parametrize("ending", ["", "os._exit(0)"], ids=["exit", "crash"])
def test_workers_can_use_threaded_kernels_and_end_with_their_program(ending, tmp_path):
    (tmp_path / "main.py").write_text(BLURRING_PROGRAM.format(ending=ending))
    # The output is closed only when the workers, which share it, have ended too.
    command, environment = [sys.executable, tmp_path / "main.py"], os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment)
    assert (done.returncode, done.stdout) == (0, "72.0\n"), done.stderr


@pytest.mark.parametrize("count", [2, 6], ids=["in an epoch", "after it"])
def test_without_workers_a_datasets_own_generators_resume(count):
    class Augmented:
        def __init__(self):
            self.rng, self.own = np.random.default_rng(0), mg.Generator()

        def __len__(self):
            return 5

        def __getitem__(self, index):
            return self.rng.random() + mg.rand((), generator=self.own).item()

    first, second = DataLoader(Augmented()), DataLoader(Augmented())
    batches = iter(first)
    for _ in range(count):
        next(batches, None)
    mg.save(first.state_dict(), file := io.BytesIO())
    second.load_state_dict(mg.load(io.BytesIO(file.getvalue())))
    assert [x.item() for x in second] == [x.item() for x in (batches if count < 5 else first)]
