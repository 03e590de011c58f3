"""The cores and memory that this process may use, and what limits them."""

import math
import multiprocessing
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from shmtune.memory import free_bytes
from shmtune.memory.cgroups import ROOT, lineage, read


@dataclass(frozen=True, slots=True)
class Machine:
    """The facts that a plan is sized from."""

    logical: int  # CPUs of the host
    physical: int  # distinct cores among the CPUs in the affinity mask
    affinity: int  # CPUs that this process may run on
    quota: float | None  # CPUs' worth of time that its cgroups grant
    allowance: int | None  # CPUs left to it by the user or by an enclosing joblib loop
    memory: int  # bytes free

    @property
    def cores(self) -> int:
        """How many threads can be busy at once. A fractional quota rounds up, as in loky."""
        limits = (self.affinity, self.quota, self.allowance)
        return max(1, min(math.ceil(limit) for limit in limits if limit is not None))

    @classmethod
    def here(cls) -> Self:
        cpus = os.sched_getaffinity(0)
        return cls(
            logical=os.cpu_count() or len(cpus),
            physical=physical_cores(cpus),
            affinity=len(cpus),
            quota=cpu_quota(),
            allowance=_allowance(),
            memory=free_bytes(),
        )


def physical_cores(cpus: set[int], root: Path = ROOT) -> int:
    """Count the cores behind `cpus`. Where the topology is hidden, each CPU is a core."""
    folder = f"{root}/sys/devices/system/cpu"
    return len({read(f"{folder}/cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in cpus})


def cpu_quota(root: Path = ROOT) -> float | None:
    """The tightest CPU quota of this process's cgroup and its ancestors."""
    quotas = []
    for group in lineage("cpu", root):
        if group.version == 2:
            time, _, period = group.read("cpu.max").partition(" ")
        else:
            time, period = group.read("cpu.cfs_quota_us"), group.read("cpu.cfs_period_us")
        if time.isdecimal() and period.isdecimal():  # no quota reads "max" or "-1"
            quotas.append(int(time) / int(period))
    return min(quotas, default=None)


def _allowance() -> int | None:
    limits = []
    if text := os.environ.get("LOKY_MAX_CPU_COUNT"):
        try:
            limits.append(max(1, int(text)))
        except ValueError:
            raise ValueError(
                f"LOKY_MAX_CPU_COUNT is {text!r}. Set it to a whole number of CPUs, or unset it."
            ) from None
    # By name, because joblib carries a copy of loky with classes of its own.
    if type(multiprocessing.current_process()).__name__.startswith("Loky"):
        # OpenMP allows one count per level of nesting, as in "4,2".
        threads = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        if threads.isdecimal() and int(threads) > 0:
            limits.append(int(threads))
    return min(limits, default=None)
