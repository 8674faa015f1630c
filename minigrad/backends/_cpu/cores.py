"""How many threads are worth running: the process's physical cores, less the slow ones, within its CPU quota."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import struct
import sys
from collections.abc import Iterator


def usable() -> int:
    """The default number of threads. What the system does not tell sets no limit."""
    with contextlib.suppress(OSError, AttributeError):  # a sandbox or an emulator may lack a library or a function
        if sys.platform == "win32":
            return _windows(ctypes.WinDLL("kernel32")) or os.cpu_count() or 1
        if sys.platform == "darwin":
            return _macos(ctypes.CDLL(None)) or os.cpu_count() or 1
        return _linux(os.sched_getaffinity(0))
    return min([os.cpu_count() or 1, *_quotas("")])


def _threads(cores: list[int]) -> int:
    """Given each core's number of hyperthreads: one thread a core, as they share its vector units, or two if alone."""
    return min(cores[0], 2) if len(cores) == 1 else len(cores)


def _read(path: str) -> str:
    with contextlib.suppress(OSError, ValueError), open(path, "rb", buffering=0) as file:
        return os.fsdecode(file.read()).strip()
    return ""


def _linux(cpus: set[int], root: str = "") -> int:
    system = f"{root}/sys/devices/system/cpu"
    smt = _read(f"{system}/smt/active") != "0"
    left, cores = set(cpus), {}
    while left:
        core = {cpu := left.pop()}
        siblings = _read(f"{system}/cpu{cpu}/topology/thread_siblings_list") if smt else ""
        for first, last in re.findall(r"(\d{1,5})(?:-(\d{1,5}))?", siblings):
            core |= left.intersection(range(int(first), int(last or first) + 1))
        left -= core
        cores[cpu] = len(core)
    if 2 < len(cores) <= 64:  # larger machines have one kind of core, and each file takes time
        with contextlib.suppress(ValueError):
            capacity = {cpu: int(_read(f"{system}/cpu{cpu}/cpu_capacity")) for cpu in cores}
            best = sorted(capacity.values())[-2]  # the second, lest a lone prime core rule out all the others
            cores = {cpu: size for cpu, size in cores.items() if 2 * capacity[cpu] >= best}
    return max(1, min([_threads(list(cores.values())), *_quotas(root)]))


def _quotas(root: str) -> Iterator[int]:
    """The CPU quotas, rounded up, of the process's cgroup and of those above it."""
    groups = {}
    for controllers, group in re.findall(r"^\d+:([^:\n]*):(/.*)", _read(f"{root}/proc/self/cgroup"), re.MULTILINE):
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = group
    for line in _read(f"{root}/proc/self/mountinfo").split("\n"):
        if " - cgroup" not in line:
            continue
        with contextlib.suppress(ValueError, KeyError):
            _, _, _, top, mount, *_, kind, _, options = line.split(" ")
            if kind == "cgroup" and "cpu" not in options.split(","):
                continue
            top, mount = (re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path) for path in (top, mount))
            above, names = top.rstrip("/").split("/"), groups[kind].rstrip("/").split("/")
            if names[: len(above)] != above or ".." in names[len(above) :]:  # the mount shows other groups than ours
                continue
            files = ["cpu.max"] if kind == "cgroup2" else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            for depth in range(len(above), len(names) + 1):
                folder = "/".join([root + mount, *names[len(above) : depth]])
                with contextlib.suppress(ValueError):  # no quota is "max" in v2 and -1 in v1
                    quota, period = map(int, " ".join(_read(f"{folder}/{file}") for file in files).split())
                    if quota > 0 and period > 0:
                        yield -(-quota // period)


def _macos(libc: ctypes.CDLL) -> int:
    def sysctl(name: str) -> bytes:
        value, size = ctypes.create_string_buffer(64), ctypes.c_size_t(64)
        failed = libc.sysctlbyname(name.encode(), value, ctypes.byref(size), None, ctypes.c_size_t(0))
        return b"" if failed else value.raw[: size.value]

    def number(name: str) -> int:
        return int.from_bytes(sysctl(name), "little")

    cores = number("hw.perflevel0.physicalcpu") or number("hw.physicalcpu")
    if sysctl("hw.perflevel1.name").startswith(b"Performance"):  # where level 0 is a few "Super" cores
        cores += number("hw.perflevel1.physicalcpu")
    return _threads([number("hw.logicalcpu")]) if cores == 1 else cores


def _windows(kernel32: ctypes.CDLL) -> int:
    process, mask, system = ctypes.c_void_p(-1), ctypes.c_size_t(), ctypes.c_size_t()  # -1 is the current process
    count, numbers = ctypes.c_ushort(64), (ctypes.c_ushort * 64)()
    groups = numbers[: count.value] if kernel32.GetProcessGroupAffinity(process, ctypes.byref(count), numbers) else [0]
    kernel32.GetProcessAffinityMask(process, ctypes.byref(mask), ctypes.byref(system))
    allowed = mask.value if mask.value and len(groups) == 1 else -1  # a mask describes one group of up to 64 processors
    size, relation_core = ctypes.c_uint32(), 0
    kernel32.GetLogicalProcessorInformationEx(relation_core, None, ctypes.byref(size))
    records = ctypes.create_string_buffer(size.value)
    if not kernel32.GetLogicalProcessorInformationEx(relation_core, records, ctypes.byref(size)):
        return 0
    cores, offset = [], 0
    while offset < size.value:
        # SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX: Size, then the core's one GROUP_AFFINITY
        length, processors, group = struct.unpack_from("4xI24xNH", records, offset)
        if group in groups and processors & allowed:
            cores.append((processors & allowed).bit_count())
        offset += length
    return _threads(cores)
