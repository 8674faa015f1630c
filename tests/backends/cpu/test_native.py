"""The kernels' surroundings: the build cache, the thread pool and the reuse of buffers."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import minigrad as mg
from minigrad.backends._cpu import build

ROOT = str(Path(mg.__file__).parent.parent)
needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")

LOAD = """
from minigrad.backends._cpu import build
print(build.load("probe", "int answer(void) { return 42; }").answer())
"""
WORK = """
import minigrad as mg
x = mg.ones(300, 400, requires_grad=True)
def step():
    x.grad = None
    mg.nn.functional.linear(x, x).relu().sum().backward()
    return x.grad.mean().item()
"""


def start(code, cache=None, **settings):
    environment = {name: value for name, value in os.environ.items() if name not in ("MINIGRAD_KERNELS", "CC")}
    environment |= {"PYTHONPATH": ROOT, **({"MINIGRAD_CACHE": str(cache)} if cache else {}), **settings}
    command = [sys.executable, *(["-c", code] if isinstance(code, str) else code)]
    return subprocess.Popen(command, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def finish(process):
    out, err = process.communicate(timeout=120)
    assert process.returncode == 0, err
    return out.strip(), err


def entries(cache):
    return sorted((cache / "kernels").iterdir())


@needs_compiler
def test_racing_processes_fill_a_private_cache_that_is_then_used(tmp_path):
    assert [finish(p)[0] for p in [start(LOAD, tmp_path) for _ in range(3)]] == ["42"] * 3
    assert all(entry.suffix == ".so" for entry in entries(tmp_path))
    assert (tmp_path / "kernels").stat().st_mode & 0o777 == 0o700
    assert finish(start(LOAD, tmp_path, PATH=""))[0] == "42"  # with no compiler in reach


@needs_compiler
@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 3], lambda data: data.replace(b"*", b"+")])
def test_a_damaged_entry_is_built_again(tmp_path, damage):
    finish(start(LOAD, tmp_path))
    (entry,) = entries(tmp_path)
    entry.write_bytes(damaged := damage(entry.read_bytes()))
    assert finish(start(LOAD, tmp_path))[0] == "42"
    assert [entry.read_bytes() != damaged for entry in entries(tmp_path)] == [True]


@needs_compiler
def test_another_processor_gets_its_own_entry(tmp_path):
    finish(start(LOAD, tmp_path))
    finish(start(LOAD.replace("print", "build._processor = lambda: 'other'\nprint"), tmp_path))
    assert len(entries(tmp_path)) == 2


@needs_compiler
def test_a_full_cache_loses_its_oldest_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "_MOST_ENTRIES", 8)
    for age in range(9):
        (entry := tmp_path / f"program-{age}.so").touch()
        os.utime(entry, (0, 100 - age))
    build._prune(tmp_path)
    assert sorted(entry.stem for entry in tmp_path.iterdir()) == [f"program-{age}" for age in range(7)]


def test_a_cache_that_cannot_be_made_or_trusted_is_done_without(tmp_path):
    (tmp_path / "file").touch()  # stops root too, unlike a permission
    assert finish(start(LOAD, tmp_path / "file" / "home")) == ("42", "")
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels").chmod(0o777)
    assert finish(start(LOAD, tmp_path)) == ("42", "")
    assert not entries(tmp_path)


@pytest.mark.parametrize(("compiler", "reason"), [("no-such-compiler", "no C compiler"), ("false", "false failed")])
def test_without_a_working_compiler_numpy_runs_and_says_so_once(tmp_path, compiler, reason):
    out, err = finish(start(WORK + "print(step(), step())", tmp_path, CC=compiler))
    assert out == "600.0 600.0"
    assert err.count("runs on NumPy alone") == 1 and reason in err


def test_kernels_can_be_switched_off(tmp_path):
    assert finish(start(WORK + "print(step())", tmp_path, MINIGRAD_KERNELS="0")) == ("600.0", "")
    assert not list(tmp_path.iterdir())


@needs_compiler
def test_the_report_says_whether_kernels_are_in_use():
    on, off = (finish(start(["-m", "minigrad"], MINIGRAD_KERNELS=flag, OMP_NUM_THREADS="3"))[0] for flag in "10")
    assert all(part in on for part in [mg.__version__, "devices    cpu", "BLAS", "threads    3", "C kernels  in use"])
    assert "not in use: MINIGRAD_KERNELS is 0" in off


@needs_compiler
def test_kernels_work_after_a_fork_from_a_busy_process():
    code = """
import os, threading
mg.set_num_threads(3)
step()
y, running = mg.ones(500, 500), True
def keep_busy():
    while running:
        mg.nn.functional.linear(y, y)
thread = threading.Thread(target=keep_busy)
thread.start()
statuses = []
for _ in range(5):
    if (child := os.fork()) == 0:
        os._exit(int(step() != 600))
    statuses.append(os.waitpid(child, 0)[1])
running = False
print(statuses, step())
"""
    assert finish(start(WORK + code))[0] == "[0, 0, 0, 0, 0] 600.0"


@needs_compiler
def test_ctrl_c_stops_a_run():
    handler = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    process = start(handler + WORK + "print(step(), flush=True)\nfor _ in range(100000): step()")
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate(timeout=30)[1]


def test_several_python_threads_get_the_bits_of_one():
    def work(seed):
        generator = mg.Generator().manual_seed(seed)
        x, w = (mg.randn(n, 8, 20, 20, generator=generator, device="cpu", requires_grad=True) for n in (16, 12))
        mg.nn.functional.conv2d(x, w[..., :3, :3]).tanh().sum().backward()
        return x.grad.numpy().tobytes() + w.grad.numpy().tobytes()

    found = {}
    threads = [threading.Thread(target=lambda s=s: found.update({s: {work(s) for _ in range(8)}})) for s in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == {seed: {work(seed)} for seed in range(4)}


def test_a_bad_thread_count_changes_nothing():
    before = mg.get_num_threads()
    with pytest.raises(ValueError, match="positive"):
        mg.set_num_threads(0)
    assert mg.get_num_threads() == before


@needs_compiler
def test_a_buffer_is_reused_only_when_its_last_view_is_gone():
    code = """
step()
first = mg.empty(777, 333)
address, view = first.data_ptr(), first[5:].T[::2]
del first
second = mg.empty(777, 333)
del view
print(second.data_ptr() == address, mg.empty(770, 333).data_ptr() == address, address % 64)
"""
    assert finish(start(WORK + code))[0] == "False True 0"


@needs_compiler
def test_ops_allocate_from_the_pool_and_the_users_numpy_does_not():
    code = """
import numpy as np
from numpy._core.multiarray import get_handler_name
step()
made = [x.detach() + 1, x.detach() + 1, x.detach().double().sin()]  # the second takes the shortcut
print(*[get_handler_name(tensor._array) for tensor in made], get_handler_name(np.ones(9)), np.geterr()["divide"])
"""
    assert finish(start(WORK + code))[0] == "minigrad minigrad minigrad default_allocator warn"


@needs_compiler
def test_the_pool_zeroes_and_resizes_what_numpy_asks_it_to():
    code = """
import numpy as np
step()
def work(backend, size):
    np.full(size, 7.0)
    assert not np.zeros(size).any()
    grown = np.arange(size)
    grown.resize(3 * size, refcheck=False)
    assert (grown[:size] == np.arange(size)).all() and not grown[size:].any()
for size in 0, 1, 100, 5000, 1 << 20:
    x._backend.run(work, size)
try:
    mg.empty(1 << 60, dtype=mg.uint8)
except MemoryError:
    print(step())
"""
    assert finish(start(WORK + code))[0] == "600.0"


@needs_compiler
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_idle_buffers_are_bounded_by_the_most_ever_in_use():
    code = """
import resource
def mapped():
    with open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[0]) * resource.getpagesize()
step()
before = mapped()
for size in range(100_000, 20_000_000, 100_000):
    mg.empty(size, dtype=mg.uint8)
print(mapped() - before)
"""
    assert 19e6 <= int(finish(start(WORK + code))[0]) <= 2 * 20e6


@needs_compiler
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_loop_keeps_its_large_buffers_and_they_go_back_once_it_ends():
    code = """
import resource, time
def mapped():
    with open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[0]) * resource.getpagesize()
def peak():
    [mg.empty(50_000_000, dtype=mg.uint8) for _ in range(12)]
    return mapped() - before
step()
before = mapped()
print(peak(), max(peak() for _ in range(5)))
for _ in range(3000):
    if mapped() - before > 200e6:
        time.sleep(0.01)
print(mapped() - before)
"""
    once, looping, later = map(int, " ".join(finish(start(WORK + code))).split()[:3])
    assert once < 70e6 and looping > 600e6 and later < 200e6


@needs_compiler
def test_a_loop_over_several_sizes_comes_to_keep_them_all():
    code = """
import resource
step()
for _ in range(5):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for size in 1 << 19, 3 << 18:
        mg.ones(size)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""
    assert int(finish(start(WORK.replace("300, 400", "30, 40") + code))[0]) < 100


@needs_compiler
@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="BLAS needs two cores")
def test_kernels_give_the_same_bits_on_the_threads_that_a_product_woke():
    code = """
import os, threading, time
import minigrad as mg
x, w = mg.randn(600, 300), mg.randn(500, 300)
def layer():
    return mg.nn.functional.linear(x, w).tanh().numpy().tobytes()
def after_products():
    return {(x @ w.T, layer())[1] for _ in range(30)}
mg.set_num_threads(2)
want, found = layer(), []
threads = [threading.Thread(target=lambda: found.append(after_products())) for _ in range(3)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
found.append(after_products())
if (child := os.fork()) == 0:
    os._exit(int({layer()} | after_products() != {want}))
time.sleep(0.15)
print(found == [{want}] * 4, os.waitpid(child, 0)[1], layer() == want)
"""
    assert finish(start(code, OPENBLAS_NUM_THREADS="2"))[0] == "True 0 True"


@needs_compiler
@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="BLAS needs two cores")
@pytest.mark.parametrize("ending", ["pass", "os.waitpid(os.fork() or os._exit(0), 0)"])
def test_exit_and_fork_while_a_kernel_runs_on_the_threads_that_a_product_woke(ending):
    code = """
import os, signal, threading, time
import minigrad as mg
signal.alarm(60)
mg.set_num_threads(2)
a, x, w, started = mg.ones(128, 128), mg.ones(16, 128, 64, 64), mg.ones(128, 128, 5, 5), threading.Event()
mg.nn.functional.conv2d(x[:1, :, :8, :8], w)
threading.Thread(target=lambda: (a @ a, started.set(), mg.nn.functional.conv2d(x, w)), daemon=True).start()
started.wait(), time.sleep(0.03)
"""
    assert finish(start(f"{code}{ending}\nprint('ended')", OPENBLAS_NUM_THREADS="2"))[0] == "ended"


def test_arithmetic_on_small_arrays_needs_no_compiler(tmp_path):
    code = "import minigrad as mg; x = mg.ones(60, 60); print(((x + 1) * x / 2).tanh().max().round().item())"
    assert finish(start(code, tmp_path, CC="false")) == ("1.0", "")


@needs_compiler
def test_a_library_loaded_later_keeps_its_own_functions(tmp_path):
    code = """
from minigrad.backends._cpu import build
step()
source = "int start(void) { return 40; } int matmul(void) { return 2; } int both(void) { return start() + matmul(); }"
print(build.load("probe", source).both())
"""
    assert finish(start(WORK + code, tmp_path))[0] == "42"


@needs_compiler
@pytest.mark.skipif(sys.platform != "linux" or "asan" in os.environ.get("LD_PRELOAD", ""), reason="it limits memory")
def test_one_thread_does_the_work_when_scratch_for_all_does_not_fit():
    code = """
import resource
import minigrad as mg
def convolve(length):
    return mg.nn.functional.conv1d(mg.ones(1, 1, length), mg.ones(1, 1, 100)).mean().item()
convolve(5000)
mg.set_num_threads(64)
with open("/proc/self/statm") as sizes:
    limit = int(sizes.read().split()[0]) * resource.getpagesize() + (1 << 30)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
print(convolve(100_000))
"""
    assert finish(start(code))[0] == "100.0"
