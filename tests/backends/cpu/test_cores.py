"""The default number of threads, on made-up machines."""

import ctypes
import os
import struct
import sys
from types import SimpleNamespace

import pytest

from minigrad.backends._cpu import cores, threads

CPU = "sys/devices/system/cpu"
V2 = "30 25 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"


@pytest.fixture
def linux(tmp_path):
    """The answer for an affinity set, once these files are written."""

    def answer(files, cpus=range(16)):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else f"{text}\n".encode())
        return cores._linux(set(cpus), str(tmp_path))

    return answer


def proc(groups, *mounts):
    return {"proc/self/cgroup": groups, "proc/self/mountinfo": "\n".join(["25 1 8:1 / / rw - ext4 /dev/a rw", *mounts])}


def v1(mount, controllers="cpu,cpuacct", top="/"):
    return f"31 25 0:27 {top} {mount} rw - cgroup cgroup rw,{controllers}"


def cfs(folder, quota, period=100000):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": period}


def siblings(lists):
    return {f"{CPU}/cpu{cpu}/topology/thread_siblings_list": text for cpu, text in enumerate(lists)}


def capacities(values):
    return {f"{CPU}/cpu{cpu}/cpu_capacity": value for cpu, value in enumerate(values)}


@pytest.mark.parametrize(
    ("limit", "expected"),
    [("max 100000", 16), ("200000 100000", 2), ("250000 100000", 3), ("1000 100000", 1), ("990000 10000", 16)],
)
def test_a_v2_quota_is_rounded_up(linux, limit, expected):
    assert linux(proc("0::/", V2) | {"cg/cpu.max": limit}) == expected


@pytest.mark.parametrize(("quota", "expected"), [(-1, 16), (100000, 2), (125000, 3), (1000, 1)])
def test_a_v1_quota_is_rounded_up(linux, quota, expected):
    assert linux(proc("3:cpu,cpuacct:/", v1("/cg/cpu,cpuacct")) | cfs("cg/cpu,cpuacct", quota, 50000)) == expected


@pytest.mark.parametrize("tightest", ["cg", "cg/a", "cg/a/b/c"])
@pytest.mark.parametrize("version", [1, 2])
def test_the_smallest_quota_up_to_the_mount_holds(linux, version, tightest):
    files = proc("0::/a/b/c", V2) if version == 2 else proc("3:cpu,cpuacct:/a/b/c", v1("/cg"))
    quotas = {"cg": 9, "cg/a": 8, "cg/a/b/c": 7, tightest: 3, ".": 1, "cg/other": 1, "cg/a/b/c/child": 1}
    for folder, quota in quotas.items():
        files |= {f"{folder}/cpu.max": f"{quota}000 1000"} if version == 2 else cfs(folder, quota * 1000, 1000)
    assert linux(files) == 3


@pytest.mark.parametrize(
    ("group", "expected"), [("/docker/abc", 4), ("/docker/abc/job", 2), ("/docker/abcd", 16), ("/", 16)]
)
def test_a_mount_may_show_part_of_the_hierarchy(linux, group, expected):
    files = proc(f"3:cpu,cpuacct:{group}", v1("/cg", top="/docker/abc"))
    assert linux(files | cfs("cg", 400000) | cfs("cg/job", 200000) | cfs("cg/docker/abc", 100000)) == expected


def test_a_group_outside_the_namespace_has_none_of_its_quotas(linux):
    assert linux(proc("0::/../other", V2) | {"cg/cpu.max": "1 1", "other/cpu.max": "1 1"}) == 16


def test_a_hybrid_system_has_its_quota_under_the_cpu_controller(linux):
    groups = "5:cpu:/job\n4:cpuset:/other\n3:cpuacct:/other\n1:name=systemd:/other\n0::/other"
    files = proc(groups, V2, v1("/set", "cpuset"), v1("/acct", "cpuacct"), v1("/cpu", "cpu"))
    assert linux(files | cfs("cpu/job", 300000) | cfs("cpu/other", 100000) | cfs("set/job", 100000)) == 3


def test_names_may_have_spaces_and_colons(linux):
    files = proc("3:cpu:/a:b c/job", v1(r"/my\040groups", "cpu", top=r"/a:b\040c"))
    assert linux(files | cfs("my groups/job", 200000)) == 2


@pytest.mark.parametrize(
    ("lists", "cpus", "expected"),
    [
        (["0,4", "1,5", "2,6", "3,7"] * 2, range(8), 4),
        (["0,4", "1,5", "2,6", "3,7"] * 2, range(4), 4),
        (["0,4", "1,5", "2,6", "3,7"] * 2, [0, 4, 5], 2),
        (["0,4", "1,5", "2,6", "3,7"] * 2, [1, 5], 2),
        (["0,4", "1,5", "2,6", "3,7"] * 2, [5], 1),
        (["0-7"] * 8, range(8), 2),
        (["0-1", "0-1", "2-3", "2-3", "4", "5", "6", "7"], range(8), 6),
        ([f"{cpu},{cpu + 128}" for cpu in range(128)] * 2, range(256), 128),
    ],
)
def test_hyperthreads_count_only_on_a_single_core(linux, lists, cpus, expected):
    assert linux(siblings(lists) | {f"{CPU}/smt/active": 1}, cpus) == expected


def test_a_quota_limits_the_cores_and_is_not_halved_with_them(linux):
    files = siblings(["0,4", "1,5", "2,6", "3,7"] * 2) | proc("0::/", V2)
    assert [linux(files | {"cg/cpu.max": f"{quota} 1"}, range(8)) for quota in (3, 6)] == [3, 4]


@pytest.mark.parametrize(
    ("values", "cpus", "expected"),
    [
        ([1024] * 8, range(8), 8),
        ([512] * 4 + [1024] * 4, range(8), 8),
        ([511] * 4 + [1024] * 4, range(8), 4),
        ([400] * 4 + [1024] * 4, range(4), 4),
        ([280] * 4 + [850] * 3 + [1024], range(8), 4),
        ([160] * 4 + [490] * 3 + [1024], range(8), 4),
        ([400] * 7 + [1024], range(8), 8),
        ([400, 400, "", 1024, 1024], range(5), 5),
    ],
)
def test_much_slower_cores_are_left_out(linux, values, cpus, expected):
    assert linux(capacities(values), cpus) == expected


def test_a_large_machine_without_hyperthreads_reads_no_file_for_each_core(linux, monkeypatch):
    paths, read = [], cores._read
    monkeypatch.setattr(cores, "_read", lambda path: paths.append(path) or read(path))
    assert linux({f"{CPU}/smt/active": 0}, range(256)) == 256
    assert len(paths) < 10


def test_missing_files_set_no_limit(linux):
    assert linux({}) == 16


@pytest.mark.parametrize("junk", [b"", b"\xff\x00", b"x y", b"0 0", b"5 0", b"-1", b"0::/\x00", b"a - cgroup2 b"])
def test_malformed_files_set_no_limit(linux, junk):
    files = proc("3:cpu,cpuacct:/\n0::/", V2, v1("/v1")) | {"cg/cpu.max": "max 1", f"{CPU}/smt/active": 1}
    files |= cfs("v1", -1) | siblings(["0"]) | capacities([1024])
    for name in files:
        assert linux(files | {name: junk}, [0, 10, 11, 12]) == 4, name


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"perflevel0.physicalcpu": 8, "perflevel1.physicalcpu": 2, "perflevel1.name": b"Efficiency\0"}, 8),
        ({"perflevel0.physicalcpu": 6, "perflevel1.physicalcpu": 12, "perflevel1.name": b"Performance\0"}, 18),
        ({"physicalcpu": 4, "logicalcpu": 8}, 4),
        ({"physicalcpu": 1, "logicalcpu": 2}, 2),
        ({}, 0),
    ],
)
def test_macos_counts_performance_cores(values, expected):
    def sysctlbyname(name, out, size, new, new_size):
        value = values.get(name.decode().removeprefix("hw."))
        if value is None:
            return -1
        value = value if isinstance(value, bytes) else struct.pack("<i", value)
        out.raw, size._obj.value = value, len(value)
        return 0

    assert cores._macos(SimpleNamespace(sysctlbyname=sysctlbyname)) == expected


@pytest.mark.skipif(sys.maxsize < 2**32, reason="the made-up records are those of 64-bit Windows")
@pytest.mark.parametrize(
    ("sizes", "groups", "mask", "expected"),
    [
        ([4], [0], 0xFF, 4),
        ([4], [0], 0b010111, 3),
        ([4], [0], 0b1100, 2),
        ([4], [0], 0b0100, 1),
        ([4], [], 0x0F, 2),
        ([32, 16], [0, 1], 2**32 - 1, 48),
        ([32, 16], [0, 1], 0, 48),
        ([32, 16], [0], 2**64 - 1, 32),
        ([32, 16], [1], 2**32 - 1, 16),
        ([32, 32], [1], 0x3F << 58, 3),
        ([], [0], 1, 0),
    ],
)
def test_windows_counts_cores_in_the_affinity(sizes, groups, mask, expected):
    """Each processor group has `size` cores of two hyperthreads."""
    records = b"".join(
        struct.pack("<IIBB20xHQH6x", 0, 48, 1, 0, 1, 3 << 2 * core, group)
        for group, size in enumerate(sizes)
        for core in range(size)
    )

    def group_affinity(process, count, out):
        count._obj.value, out[: len(groups)] = len(groups), groups
        return bool(groups)

    def affinity_mask(process, out, system):
        out._obj.value = mask
        return True

    def information(relation, out, size):
        size._obj.value = len(records)
        if out is not None:
            out.raw = records
        return out is not None and bool(records)

    kernel32 = SimpleNamespace(
        GetProcessGroupAffinity=group_affinity,
        GetProcessAffinityMask=affinity_mask,
        GetLogicalProcessorInformationEx=information,
    )
    assert cores._windows(kernel32) == expected


def test_this_machine_answers():
    assert 1 <= cores.usable() <= os.cpu_count()
    if sys.platform == "win32":
        assert cores._windows(ctypes.WinDLL("kernel32")) == cores.usable()
    if sys.platform == "darwin":
        assert cores._macos(ctypes.CDLL(None)) == cores.usable()


def test_a_system_that_tells_nothing_gets_every_processor(monkeypatch):
    monkeypatch.setattr(cores, "sys", SimpleNamespace(platform="other"))
    monkeypatch.setattr(cores, "os", SimpleNamespace(cpu_count=lambda: 6))
    monkeypatch.setattr(cores, "_read", lambda path: "")
    assert cores.usable() == 6


@pytest.mark.parametrize(("asked", "expected"), [("7", 7), ("5,2", 5), ("", 3), ("0", 3), ("many", 3)])
def test_omp_num_threads_wins(monkeypatch, asked, expected):
    monkeypatch.setattr(cores, "usable", lambda: 3)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert threads._allowed() == expected
