"""The cores, memory and screen that this process may use, and what limits them."""

import math
import multiprocessing
import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal, Self

from shmtune.memory import free_bytes
from shmtune.memory.usage import ROOT, lineage, read

VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg")  # the second is that of Windows' Linux


@dataclass(frozen=True, slots=True)
class Machine:
    """The facts that a plan is sized from."""

    logical: int  # CPUs of the host
    physical: int  # distinct cores among the CPUs in the affinity mask
    affinity: int  # CPUs that this process may run on
    quota: float | None  # CPUs' worth of time that its cgroups grant
    allowance: int | None  # CPUs left to it by the user or by an enclosing joblib loop
    memory: int  # bytes free
    slurm: int | None = None  # CPUs that Slurm has given this task
    max_threads: int | None = None  # of each worker, from OMP_NUM_THREADS

    @property
    def cores(self) -> int:
        """How many threads can be busy at once. A fractional quota rounds up, as in loky."""
        limits = (self.affinity, self.quota, self.allowance, self.slurm)
        return max(1, min(math.ceil(limit) for limit in limits if limit is not None))

    def threads_each(self, n_workers: int) -> int:
        """How many threads each of so many workers may use."""
        return max(1, min(self.cores // n_workers, self.max_threads or self.cores))

    def describe(self) -> str:
        """Say in one line how many cores are usable, and why."""
        quota = "no cgroup quota" if self.quota is None else f"a cgroup quota of {self.quota:g}"
        allowed = "" if self.allowance is None else f", {self.allowance} allowed to this process"
        allowed += "" if self.slurm is None else f", {self.slurm} from Slurm"
        return (
            f"Cores: {self.logical} logical, {self.affinity} open to this search "
            f"({self.physical} physical), {quota}{allowed}: {self.cores} usable."
        )

    @classmethod
    def here(cls) -> Self:
        cpus = _open_cpus()
        logical, physical, quota = _read_cores(frozenset(cpus), int(time.monotonic()))
        return cls(
            logical=logical,
            physical=physical,
            affinity=len(cpus),
            quota=quota,
            allowance=_allowance(),
            memory=free_bytes(),
            slurm=_count_in("SLURM_CPUS_PER_TASK"),
            max_threads=_count_in("OMP_NUM_THREADS"),
        )


def has_gpu_driver() -> bool:
    """Tell whether CUDA may find a GPU here, without asking it."""
    return any(map(os.path.exists, DRIVER_FILES))


def screen_here() -> Literal["notebook", "terminal", "log"]:
    """Return what this process may show its progress on."""
    ipython = sys.modules.get("IPython")
    # Child processes share their parent's screen, where live views would overwrite each other.
    if multiprocessing.parent_process() is None:
        if ipython and hasattr(ipython.get_ipython(), "kernel"):
            return "notebook"
        with suppress(AttributeError, ValueError):  # stderr is None, a bare writer or closed
            if sys.stderr.isatty():
                return "terminal"
    return "log"


def count_asked(n_jobs: int | None, cores: int) -> int:
    """Return the number of workers that `n_jobs` means, as joblib counts it."""
    if n_jobs is None:
        return cores
    return n_jobs if n_jobs > 0 else max(1, cores + 1 + n_jobs)


def configured_n_jobs() -> int | None:
    """The `n_jobs` of an enclosing `joblib.parallel_config`, which stands in for `n_jobs=None`."""
    parallel = sys.modules.get("joblib.parallel")  # a Pool need not import joblib to learn of none
    return None if parallel is None else parallel.get_active_backend()[1]


def physical_cores(cpus: set[int], root: Path = ROOT) -> int:
    """Count the cores behind `cpus`. Where the topology is hidden, each CPU is a core."""
    folder = f"{root}/sys/devices/system/cpu"
    return len({read(f"{folder}/cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in cpus})


def cpu_quota(root: Path = ROOT) -> float | None:
    """The tightest CPU quota of this process's cgroup and its ancestors."""
    quotas = []
    for group in lineage("cpu", root):
        if group.version == 2:
            share, _, period = group.read("cpu.max").partition(" ")
        else:
            share, period = group.read("cpu.cfs_quota_us"), group.read("cpu.cfs_period_us")
        if share.isdecimal() and period.isdecimal():  # no quota reads "max" or "-1"
            quotas.append(int(share) / int(period))
    return min(quotas, default=None)


def _open_cpus() -> set[int]:
    """macOS has no affinity mask."""
    has_mask = hasattr(os, "sched_getaffinity")
    return os.sched_getaffinity(0) if has_mask else set(range(os.cpu_count() or 1))


@lru_cache(maxsize=1)
def _read_cores(cpus: frozenset[int], second: int) -> tuple[int, int, float | None]:
    """Read the files once a second at most, since that takes as long as a tiny fit."""
    return os.cpu_count() or len(cpus), physical_cores(set(cpus)), cpu_quota()


def _allowance() -> int | None:
    limits = []
    if text := os.environ.get("LOKY_MAX_CPU_COUNT"):
        try:
            limits.append(max(1, int(text)))
        except ValueError:
            raise ValueError(
                f"LOKY_MAX_CPU_COUNT is {text!r}. Set it to a whole number of CPUs, or unset it."
            ) from None
    in_joblib = type(multiprocessing.current_process()).__module__.startswith("joblib.")
    # joblib writes a worker's share into each thread variable that the user has not set. Users do
    # set OMP_NUM_THREADS, but seldom this one.
    if in_joblib and (share := _count_in("VECLIB_MAXIMUM_THREADS")):
        limits.append(share)
    return min(limits, default=None)


def _count_in(variable: str) -> int | None:
    """Read a positive number from the environment. OpenMP allows one for each level, as "4,2"."""
    text = os.environ.get(variable, "").partition(",")[0].strip()
    return int(text) or None if text.isdecimal() else None
