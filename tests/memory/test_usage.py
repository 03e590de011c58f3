import mmap
import os
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

from shmtune.memory import empty, format_bytes, free_bytes, parse_bytes, usage

V2 = {
    "proc/self/cgroup": "0::/pod/job",
    "proc/self/mountinfo": "30 20 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw",
    "sys/fs/cgroup/pod/job/memory.max": "max",
}
V1 = {
    "proc/self/cgroup": "5:cpu:/other\n4:memory:/docker/a\\x2db\n0::/",
    "proc/self/mountinfo": (
        "31 20 0:27 /other /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n"
        "32 20 0:28 /docker/a\\134x2db /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
        "33 20 0:29 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw"
    ),
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712",
    "sys/fs/cgroup/memory/memory.usage_in_bytes": "400",
}


def group(folder, **files):
    return {f"sys/fs/cgroup/{folder}/memory.{name}": text for name, text in files.items()}


TREES = {
    "no cgroups": ({}, 1_024_000),
    "v2 without a limit": (V2, 1_024_000),
    "v2 limit": (V2 | group("pod/job", max=900, current=400), 500),
    "v2 high": (V2 | group("pod/job", max=900, high=700, current=400), 300),
    "v2 over its limit": (V2 | group("pod/job", high=300, current=400), 0),
    "v2 limit above the machine": (V2 | group("pod/job", max=10**9, current=0), 1_024_000),
    "v2 ancestor filled by others": (
        V2 | group("pod/job", max=900, current=100) | group("pod", max=2000, current=1950),
        50,
    ),
    "v2 cache is free and shared memory is not": (
        V2
        | group("pod", max=900, current=900)
        | group("pod", stat="file 530\nshmem 500\ninactive_file 20\nactive_file 10"),
        30,
    ),
    "v2 in a cgroup namespace": (
        V2 | {"proc/self/cgroup": "0::/"} | group(".", max=900, current=1),
        899,
    ),
    "v1 without a limit": (V1, 1_024_000),
    "v1 in a container": (V1 | group("memory", limit_in_bytes=900), 500),
    "v1 hidden ancestor and cache": (
        V1 | group("memory", stat="hierarchical_memory_limit 600\ntotal_inactive_file 7"),
        207,
    ),
}


@pytest.mark.parametrize("name", TREES)
def test_free_bytes_on_a_described_machine(name, tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1_024_000))
    files, expected = TREES[name]
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"{text}\n")
    assert free_bytes(tmp_path) == expected


def test_free_bytes_here_is_part_of_the_machine():
    assert 0 < free_bytes() < os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE


def test_usage_tells_shared_from_private():
    before = usage(os.getpid())
    shared = empty(40_000_000, np.uint8)
    private = np.frombuffer(mmap.mmap(-1, 20_000_000, mmap.MAP_PRIVATE), np.uint8)
    shared[:] = private[:] = 1
    assert usage(os.getpid()).shared - before.shared == pytest.approx(40e6, rel=0.2)
    assert usage(os.getpid()).private - before.private == pytest.approx(20e6, rel=0.2)


def test_a_process_that_has_ended_uses_nothing():
    with subprocess.Popen(["true"]) as child:
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert usage(child.pid) == (0, 0)
    assert usage(child.pid).private == 0


@pytest.mark.parametrize(
    ("size", "nbytes"),
    [
        ("8GB", 8 * 10**9),
        ("1.5 GiB", 3 << 29),
        (" 512mi ", 512 << 20),
        ("2G", 2 * 10**9),
        ("100", 100),
        (np.int64(5), 5),
        (4e9, 4 * 10**9),
    ],
)
def test_sizes_are_read(size, nbytes):
    assert parse_bytes(size) == nbytes


@pytest.mark.parametrize("size", ["", "GB", "8 gigs", "-1GB", "0", 0, 0.5, True, None, np.inf])
def test_other_sizes_are_refused_with_an_example(size):
    with pytest.raises(ValueError, match=r"not a memory size.*'8GB'"):
        parse_bytes(size)


def test_sizes_are_written():
    written = [format_bytes(n) for n in (0, 999, 1000, 999_999, 21_300_000_000)]
    assert written == ["0 B", "999 B", "1.0 kB", "1.0 MB", "21.3 GB"]
