"""How many workers and threads a search gets, and why.

`size` is a pure function of described values, so it is tested on machines that we do not have.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from shmtune.memory.usage import format_bytes
from shmtune.workers.machine import Machine, count_asked

WORKER_BYTES = 120 << 20  # private memory of a worker that has imported its libraries


class Timing(NamedTuple):
    """How long a search should take at one size, as `plan(measure=True)` finds."""

    n_workers: int
    n_threads: int
    seconds: float  # estimated for the whole search, without its refit


@dataclass(frozen=True, repr=False)
class Plan:
    """How many workers a search has, and why. It is pickled with the search, as plain values."""

    n_workers: int
    n_threads: int
    in_process: bool
    memory_limit: int
    memory_per_fit: int
    shortcuts: dict[str, list[int]]  # by method, the candidates that it serves
    reasons: tuple[str, ...]
    timings: tuple[Timing, ...] = field(default=())  # fastest first
    head_start: bool = False  # it begins in this process, and may never need its workers
    gpu_slots: tuple[int, ...] = ()  # how many of the workers each visible GPU has
    no_gpu: bool = False  # a GPU was asked for, and there is none

    def __repr__(self) -> str:
        workers = "In this process" if self.in_process else f"{self.n_workers} worker(s)"
        lines = [f"{workers} × {self.n_threads} thread(s)", *self.reasons]
        lines += [
            f"Measured: {timing.n_workers} × {timing.n_threads} would take about "
            f"{timing.seconds:.3g} s{'' if place else ', the fastest'}."
            for place, timing in enumerate(self.timings)
        ]
        return "\n  ".join(lines)


@dataclass(frozen=True)
class Demand:
    """What a search's jobs could use."""

    n_jobs: int | None
    n_parallel: int  # jobs that could run at once
    job_bytes: int  # private memory of one job
    room: int  # bytes left for workers once the data and folds are shared
    threads_help: bool
    needs_worker: bool = False  # only a process can be stopped in time
    wants_worker: bool = False  # for the same reason, where one may be started
    may_spawn: bool = True
    needs_caller: str | None = None  # why workers would give another outcome


@dataclass(frozen=True)
class Size:
    """The workers and threads that a search gets, with the reasons in words."""

    n_workers: int
    n_threads: int
    in_process: bool
    reasons: tuple[str, ...]


def size(machine: Machine, demand: Demand) -> Size:
    """Decide how many workers and threads the demand gets on this machine."""
    if why_here := _why_in_process(machine, demand):
        n_threads, why_threads = _threads(machine, 1, demand.threads_help)
        return Size(1, n_threads, True, (why_here, why_threads))
    n_workers, why = _workers(machine, demand)
    n_threads, why_threads = _threads(machine, n_workers, demand.threads_help)
    return Size(n_workers, n_threads, False, (*why, why_threads))


def _why_in_process(machine: Machine, demand: Demand) -> str | None:
    if not demand.may_spawn and demand.needs_worker:
        raise ValueError(
            "fit_timeout needs a worker process, and a daemon process may start none. Drop "
            "fit_timeout, or search from another kind of process, such as one of joblib's."
        )
    if not demand.may_spawn:
        return "Fits run in the calling process: it is a daemon, which may start no workers."
    if demand.needs_caller:
        return f"Fits run in the calling process, as in scikit-learn. {demand.needs_caller}."
    if demand.needs_worker or demand.wants_worker:
        return None
    if demand.n_jobs == 1:
        return "Fits run in the calling process, as n_jobs=1 asks."
    if machine.allowance == 1 and (demand.n_jobs is None or demand.n_jobs < 0):
        return "Fits run in the calling process, which is itself allowed one core."
    return None


def _workers(machine: Machine, demand: Demand) -> tuple[int, list[str]]:
    cores, each = machine.cores, WORKER_BYTES + demand.job_bytes
    n_fitting = max(1, demand.room // each)
    if demand.n_jobs is None:
        count, why = cores, [f"One worker for each of the {cores} usable cores."]
        if n_fitting < count:
            count = n_fitting
            room = format_bytes(demand.room)
            why = [f"{room} of memory holds {count} worker(s) of {format_bytes(each)} each."]
    else:
        count = count_asked(demand.n_jobs, cores)
        why = [f"n_jobs={demand.n_jobs} asks for {count}."]
    if demand.n_parallel < count:
        count = max(1, demand.n_parallel)
        why.append(f"Only {count} can be kept busy: there are no more jobs.")
    if count > cores:
        why.append(
            f"That is more workers than the {cores} usable cores. The search gets no faster: each "
            f"fit takes about {count / cores:.1f} times as long, and the extra workers hold "
            f"{format_bytes((count - cores) * each)}."
        )
    if count > n_fitting:
        why.append(f"Memory holds only about {n_fitting} fits at once, so the others will wait.")
    return count, why


def _threads(machine: Machine, n_workers: int, threads_help: bool) -> tuple[int, str]:
    share, spare = machine.threads_each(n_workers), machine.cores // n_workers
    if spare <= 1:
        return 1, "One thread each: no cores are spare."
    if threads_help and share < spare:
        return share, f"OMP_NUM_THREADS allows {share} thread(s) each."
    if threads_help:
        return share, f"The spare cores become {share} threads each."
    return 1, "One thread each: with more, this estimator's scores could depend on their number."
