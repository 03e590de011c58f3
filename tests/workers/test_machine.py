import os
import subprocess
import sys

import loky
import pytest

from shmtune.workers.machine import Machine, cpu_quota, physical_cores


def describe(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(f"{text}\n")
    return root


@pytest.mark.parametrize(
    ("affinity", "quota", "allowance", "cores"),
    [(64, None, None, 64), (64, 2.0, None, 2), (64, 2.1, 8, 3), (64, 0.1, None, 1), (4, 8, 3, 3)],
)
def test_cores_is_the_tightest_limit(affinity, quota, allowance, cores):
    assert Machine(64, 32, affinity, quota, allowance, memory=0).cores == cores


def test_this_machine_has_the_cores_that_loky_counts():
    machine = Machine.here()
    assert machine.cores == loky.cpu_count()
    assert 1 <= machine.physical <= machine.affinity <= machine.logical
    assert machine.memory > 0


def test_the_affinity_mask_is_honoured():
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cpus)})
    try:
        machine = Machine.here()
    finally:
        os.sched_setaffinity(0, cpus)
    assert (machine.cores, machine.physical, machine.logical) == (1, 1, os.cpu_count())


@pytest.mark.parametrize(("cpus", "cores"), [({0, 1, 2, 3}, 2), ({0, 2}, 1), ({0, 1, 8, 9}, 4)])
def test_hyperthreads_count_as_one_core(cpus, cores, tmp_path):
    path = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    siblings = {path.format(cpu): text for cpu, text in enumerate(["0,2", "1,3"] * 2)}
    assert physical_cores(cpus, describe(tmp_path, siblings)) == cores


@pytest.mark.parametrize(
    ("parent", "own", "quota"), [("max", "max", None), ("max", 200_000, 2), (50_000, 200_000, 0.5)]
)
def test_the_v2_quota_includes_ancestors(parent, own, quota, tmp_path):
    files = {
        "proc/self/cgroup": "0::/pod/job",
        "proc/self/mountinfo": "30 20 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw",
        "sys/fs/cgroup/pod/cpu.max": f"{parent} 100000",
        "sys/fs/cgroup/pod/job/cpu.max": f"{own} 100000",
    }
    assert cpu_quota(describe(tmp_path, files)) == quota


@pytest.mark.parametrize(("time", "quota"), [(-1, None), (150_000, 1.5)])
def test_the_v1_quota_is_found_in_a_container(time, quota, tmp_path):
    files = {
        "proc/self/cgroup": "4:cpuset:/\n3:cpu,cpuacct:/docker/abc",
        "proc/self/mountinfo": (
            "30 20 0:26 /docker/abc /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
            "31 20 0:27 / /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset"
        ),
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": time,
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": 100_000,
    }
    assert cpu_quota(describe(tmp_path, files)) == quota


def test_loky_max_cpu_count_is_the_allowance(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert Machine.here().allowance == Machine.here().cores == 1
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "all")
    with pytest.raises(ValueError, match="LOKY_MAX_CPU_COUNT is 'all'"):
        Machine.here()


def test_a_joblib_workers_share_is_the_allowance_whatever_omp_num_threads_says(monkeypatch):
    monkeypatch.delenv("LOKY_MAX_CPU_COUNT", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "64")
    code = """if True:
        from joblib import Parallel, delayed, parallel_config
        from shmtune.workers.machine import Machine
        with parallel_config("loky", inner_max_num_threads=3):
            [inside] = Parallel(2)([delayed(Machine.here)()])
        [usual] = Parallel(2)([delayed(Machine.here)()])
        print(Machine.here().allowance, inside.allowance)
        assert usual.allowance == max(1, Machine.here().cores // 2) and usual.max_threads == 64
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "None 3\n"
