"""The answer to "how many workers, and why", before or after a search."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple


class Timing(NamedTuple):
    n_workers: int
    n_threads: int
    seconds: float  # estimated for the whole search, without its refit


@dataclass(frozen=True, repr=False)
class Plan:
    """Plans are pickled with their searches, so they hold plain values only."""

    n_workers: int
    n_threads: int
    in_process: bool
    memory_limit: int
    memory_per_fit: int
    shortcuts: dict[str, list[int]]  # by method, the candidates that it serves
    reasons: tuple[str, ...]
    timings: tuple[Timing, ...] = field(default=())  # fastest first
    head_start: bool = False  # it begins in this process, and may never need its workers
    gpu_slots: tuple[int, ...] = ()  # how many of the workers each visible card has
    no_gpu: bool = False  # a GPU was asked for, and there is none

    @property
    def n_host_workers(self) -> int:
        """The workers for jobs that need no GPU, should there be any."""
        return max(1, self.n_workers - sum(self.gpu_slots))

    def __repr__(self) -> str:
        workers = "In this process" if self.in_process else f"{self.n_workers} worker(s)"
        lines = [f"{workers} × {self.n_threads} thread(s)", *self.reasons]
        lines += [
            f"Measured: {timing.n_workers} × {timing.n_threads} would take about "
            f"{timing.seconds:.3g} s{'' if place else ', the fastest'}."
            for place, timing in enumerate(self.timings)
        ]
        return "\n  ".join(lines)

    def with_reasons(self, reasons: list[str]) -> "Plan":
        return replace(self, reasons=(*self.reasons, *reasons))
