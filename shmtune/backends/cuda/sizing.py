"""Decides how many workers each GPU gets, and says why. These are pure functions of values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from shmtune.backends.cuda.devices import AS_NAMED, Gpu
from shmtune.memory.usage import format_bytes

CONTEXT_BYTES = 500_000_000  # a guess at what CUDA takes of a GPU for each process
USABLE = 0.9  # of the free memory; the rest is for fragments and other programs
MOST_PER_GPU = 4  # processes take turns on a GPU, so more only fill each other's pauses


@dataclass(frozen=True)
class GpuDemand:
    """What a search's GPU jobs could use."""

    fits_per_gpu: int | None  # as the user gave it
    fit_bytes: int  # of a GPU, for one worker
    data_bytes: int  # that a data server would upload; 0 if no fit reads from one
    n_splits: int
    n_parallel: int = 1  # jobs that could run at once
    cores: int = 1  # that the GPUs' workers may have


class Allotment(NamedTuple):
    """What a plan gives to one GPU."""

    gpu: Gpu
    n_workers: int
    fold_bytes: int | None  # that its data server may hold in folds; None if it gets no server


def allot(gpus: Sequence[Gpu], demand: GpuDemand) -> tuple[list[Allotment], list[str]]:
    """Return the allotment of each GPU that gets a worker, and the reasons in words.

    Workers are dealt out one at a time, so that the GPUs are as even as their memory allows.
    """
    if AS_NAMED in gpus:
        count = max(1, min(demand.fits_per_gpu or 1, demand.n_parallel))
        how = f"{count} worker(s) make the fits that ask for a GPU, each on the GPUs that it names."
        return [Allotment(AS_NAMED, count, None)], [f"{how} fits_per_gpu sets that number."]
    if not can_serve(gpus, demand):
        demand = replace(demand, data_bytes=0)
    most = {gpu: _capacity(gpu, demand) for gpu in gpus}
    reasons = [_why_left_out(gpu, demand) for gpu in gpus if not most[gpu]]
    freest = sorted(gpus, key=lambda gpu: -gpu.free)
    if not any(most.values()):
        most[freest[0]] = 1
        reasons.append("No GPU seems to have room, so the freest one is tried.")
    turns = [gpu for turn in range(max(most.values())) for gpu in freest if turn < most[gpu]]
    count, why = _total(len(turns), demand)
    if demand.fits_per_gpu is None:
        why += dict.fromkeys(_how_settled(gpu, demand) for gpu in turns[:count])
    dealt = [(gpu, turns[:count].count(gpu)) for gpu in gpus]
    allotments = [Allotment(gpu, n, _fold_room(gpu, n, demand)) for gpu, n in dealt if n]
    return allotments, [*(_describe(each, demand) for each in allotments), *reasons, *why]


def can_serve(gpus: Sequence[Gpu], demand: GpuDemand) -> bool:
    """Whether any GPU has room for a data server. If so, only such GPUs are used."""
    return demand.data_bytes > 0 and any(_capacity(gpu, demand) for gpu in gpus)


def workers_within(room: int, fit_bytes: int) -> int:
    """Return how many fits of a measured size run at once in the bytes that the server has left."""
    return max(1, min(MOST_PER_GPU, int(room * USABLE) // max(1, fit_bytes)))


def _capacity(gpu: Gpu, demand: GpuDemand) -> int:
    holds = max(0, int(gpu.free * USABLE) - _server_bytes(demand)) // demand.fit_bytes
    if not holds or (gpu.exclusive and demand.data_bytes):  # a server is a second process
        return 0
    if gpu.exclusive:
        return 1
    return demand.fits_per_gpu or min(holds, MOST_PER_GPU if gpu.uuid else 1)


def _server_bytes(demand: GpuDemand) -> int:
    """Count the data and one fold, whose training and test rows together are as large again."""
    return CONTEXT_BYTES + 2 * demand.data_bytes if demand.data_bytes else 0


def _fold_room(gpu: Gpu, n_workers: int, demand: GpuDemand) -> int | None:
    if not demand.data_bytes:
        return None
    taken = CONTEXT_BYTES + demand.data_bytes + n_workers * demand.fit_bytes
    spare = int(gpu.free * USABLE) - taken
    return max(demand.data_bytes, min(spare, demand.n_splits * demand.data_bytes))


def _total(offered: int, demand: GpuDemand) -> tuple[int, list[str]]:
    count, why = offered, []
    if demand.fits_per_gpu is not None:
        why.append(f"fits_per_gpu={demand.fits_per_gpu} asks for that many fits on each GPU.")
    elif demand.cores < count:
        count = max(1, demand.cores)
        why.append(f"Each GPU worker needs a CPU core, and {count} are available.")
    if demand.n_parallel < count:
        count = max(1, demand.n_parallel)
        why.append(f"Only {count} GPU worker(s) can be kept busy: there are no more jobs.")
    return count, why


def _how_settled(gpu: Gpu, demand: GpuDemand) -> str:
    if not gpu.uuid:
        return (
            "A GPU whose memory NVML cannot watch gets one worker. For more, pass fits_per_gpu, "
            "or install nvidia-ml-py if it is missing."
        )
    return (
        f"A fit is guessed to take {format_bytes(demand.fit_bytes)} of its GPU. Each GPU's "
        "first fit runs alone, and its measured need settles the number of workers."
    )


def _describe(allotment: Allotment, demand: GpuDemand) -> str:
    head = f"{_introduce(allotment.gpu)}: {allotment.n_workers} worker(s)"
    if allotment.fold_bytes is not None:
        n_folds = allotment.fold_bytes // demand.data_bytes
        return f"{head}; a data server holds the data once, and {n_folds} fold(s) at a time."
    if allotment.gpu.exclusive:
        return f"{head}, as its compute mode admits one process."
    return f"{head}."


def _why_left_out(gpu: Gpu, demand: GpuDemand) -> str:
    need = format_bytes(_server_bytes(demand) + demand.fit_bytes)
    why = "admits one process" if gpu.exclusive else f"has no room for the {need} of a first fit"
    return f"{_introduce(gpu)} is left out: it {why}."


def _introduce(gpu: Gpu) -> str:
    memory = f"{format_bytes(gpu.free)} free of {format_bytes(gpu.total)}"
    return f"GPU {gpu.ordinal} ({gpu.name}, {memory})"
