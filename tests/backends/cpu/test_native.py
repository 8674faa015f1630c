"""The kernels' surroundings: loading them, the thread pool and the reuse of buffers."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import minigrad as mg
from minigrad.backends._cpu import native

HOME = Path(mg.__file__).parent.parent
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")

WORK = """
import minigrad as mg
x = mg.ones(300, 400, requires_grad=True)
def step():
    x.grad = None
    mg.nn.functional.linear(x, x).relu().sum().backward()
    return x.grad.mean().item()
"""


def start(code, **settings):
    environment = {name: value for name, value in os.environ.items() if name != "MINIGRAD_KERNELS"} | settings
    command = [sys.executable, *(["-c", code] if isinstance(code, str) else code)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=HOME, env=environment, text=True, **pipes)


def finish(process):
    out, err = process.communicate(timeout=120)
    assert process.returncode == 0, err
    return out.strip(), err


def test_kernels_can_be_switched_off():
    code = WORK + "import sys; print(step(), [name for name in sys.modules if name.endswith('._native')])"
    assert finish(start(code, MINIGRAD_KERNELS="0")) == ("600.0 []", "")


def test_the_report_says_whether_kernels_are_in_use():
    on, off = (finish(start(["-m", "minigrad"], MINIGRAD_KERNELS=flag, OMP_NUM_THREADS="3"))[0] for flag in "10")
    assert all(part in on for part in [mg.__version__, "devices    cpu", "BLAS", "threads    3", "C kernels  in use"])
    assert "not in use: MINIGRAD_KERNELS is 0" in off


@pytest.mark.parametrize("highest", native.INSTRUCTION_SETS)
def test_the_best_instruction_set_up_to_the_setting_is_used(highest):
    from numpy._core._multiarray_umath import __cpu_features__ as has

    best = 2 if has["AVX512_SKX"] and sys.platform != "darwin" else int(has["AVX2"] and has["FMA3"])
    if best == 2 and sys.platform == "linux" and native.status.endswith("(amx)"):
        assert "amx_bf16" in Path("/proc/cpuinfo").read_text()
        best = 3
    want = native.INSTRUCTION_SETS[min(best, native.INSTRUCTION_SETS.index(highest))]
    code = WORK + "print(step(), mg.backends._cpu.native.status)"
    assert finish(start(code, MINIGRAD_KERNELS=highest)) == (f"600.0 in use ({want})", "")


def test_an_unknown_instruction_set_is_an_error():
    assert "use 0, 1, baseline, avx2, avx512" in start("import minigrad", MINIGRAD_KERNELS="avx").communicate()[1]


def test_nothing_is_started_or_written_at_run_time():
    code = """
import os, sys
def refuse(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    assert not writes and event not in ("subprocess.Popen", "os.system", "os.posix_spawn", "os.mkdir"), arguments
import numpy, numpy.random
sys.dont_write_bytecode = True
sys.addaudithook(refuse)
"""
    code += WORK + "fast = mg.compile(lambda x: (x.tanh() * 2).sum())\n[fast(x.detach()) for _ in range(3)]\n"
    assert "float32(tanh(a))" in finish(start(code + "print(step(), fast.source())"))[0]


@needs_fork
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


@pytest.mark.skipif(sys.platform == "win32", reason="Ctrl-C goes to a whole console there")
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


def test_ops_allocate_from_the_pool_and_the_users_numpy_does_not():
    code = """
import numpy as np
from numpy._core.multiarray import get_handler_name
step()
made = [x.detach() + 1, x.detach() + 1, x.detach().double().sin()]  # the second takes the shortcut
print(*[get_handler_name(tensor._array) for tensor in made], get_handler_name(np.ones(9)), np.geterr()["divide"])
"""
    assert finish(start(WORK + code))[0] == "minigrad minigrad minigrad default_allocator warn"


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


@pytest.mark.skipif(sys.platform == "win32", reason="it counts page faults")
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


@needs_fork
def test_kernels_give_the_same_bits_beside_the_threads_of_blas():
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


@needs_fork
@pytest.mark.parametrize("ending", ["pass", "os.waitpid(os.fork() or os._exit(0), 0)"])
def test_exit_and_fork_while_a_kernel_runs_beside_the_threads_of_blas(ending):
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


@pytest.mark.skipif(sys.platform != "linux", reason="it asks the dynamic linker")
def test_no_symbol_of_ours_can_replace_another_librarys():
    code = """
import ctypes
ours = ctypes.CDLL(mg.backends._cpu.native.runtime.__file__)
print([name for name in ("PyInit__native", "lock", "now", "mg_parallel", "set_baseline") if hasattr(ours, name)])
"""
    assert finish(start(WORK + code))[0] == "['PyInit__native']"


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
