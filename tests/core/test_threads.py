"""Several threads at once lose nothing, and hang nothing."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import minigrad as mg
from minigrad._core import views
from minigrad.utils.data import DataLoader

from ..support.helpers import ROOT


def in_threads(work, times):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda _: work(), range(times)))


def test_every_backward_reaches_the_gradient():
    w = mg.zeros(200_000, requires_grad=True)
    in_threads(lambda: w.sum().backward(), 200)
    assert (w.grad.min().item(), w.grad.max().item()) == (200, 200)


def test_one_graph_with_a_custom_function_can_be_walked_by_all():
    class Square(mg.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            threading.Event().wait(1e-4)  # so that the others get here too
            return 2 * grad * ctx.saved_tensors[0]

    x = mg.tensor(3.0, requires_grad=True)
    y = Square.apply(x)
    in_threads(lambda: y.backward(retain_graph=True), 40)
    assert x.grad.item() == 240


def test_no_two_draws_get_the_same_numbers():
    drawn = in_threads(lambda: mg.randint(2**62, (10,)).tolist(), 200)
    mg.manual_seed(0)
    assert sorted(number for row in drawn for number in row) == sorted(mg.randint(2**62, (2000,)).tolist())


def test_a_thread_that_is_making_a_batch_leaves_the_others_draws_alone():
    inside, drawn = threading.Event(), threading.Event()

    def collate(samples):
        inside.set()
        assert drawn.wait(60)
        return mg.rand(3).tolist()

    def numbers(overlap):
        mg.manual_seed(5)
        with ThreadPoolExecutor(1) as pool:
            batch = pool.submit(next, iter(DataLoader([0], collate_fn=collate)))
            assert inside.wait(60) if overlap else batch.result()
            ours = mg.rand(3).tolist()
            drawn.set()
        return ours, batch.result()

    assert numbers(overlap=True) == numbers(overlap=False)


def test_threads_that_share_an_iterator_get_each_batch_once():
    batches = iter(DataLoader(range(100), None, collate_fn=lambda i: threading.Event().wait(1e-4) or i))
    assert sorted(in_threads(lambda: next(batches), 100)) == list(range(100))


FORKS_BESIDE_BLAS = """
import threading, numpy as np, minigrad as mg
x, epochs = np.ones((600, 600)), []
def feed():
    for _ in range(10):
        epochs.append(list(mg.utils.data.DataLoader(range(4), 2, num_workers=2, collate_fn=lambda _: mg.rand(1))))
(thread := threading.Thread(target=feed)).start()
while thread.is_alive():
    x @ x, mg.rand(1)
print(len(epochs))
"""


@pytest.mark.skipif(sys.platform != "linux" or "t" in sys.abiflags, reason="the program relies on fork and the GIL")
def test_workers_start_while_another_thread_is_in_blas():
    variables = os.environ | {"OPENBLAS_NUM_THREADS": "2", "PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-c", FORKS_BESIDE_BLAS], capture_output=True, timeout=120, env=variables)
    assert done.stdout == b"10\n", done.stderr


def test_a_view_is_right_while_another_thread_rebuilds_its_node(monkeypatch):
    x = mg.ones(2, requires_grad=True)
    whole = x * 1
    part, slopes, replace = whole[:1], [], views._replace_node
    whole.mul_(5)

    def overtaken(*arguments):
        monkeypatch.undo()
        slopes.extend(in_threads(lambda: mg.autograd.grad(part.sum(), x)[0].tolist(), 1))
        replace(*arguments)

    monkeypatch.setattr(views, "_replace_node", overtaken)
    assert part.requires_grad and part.grad_fn
    assert slopes == [[5, 0]]
