"""The answer to "how many workers, and why", before or after a search."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from shmtune.engine.card_use import CardUse
from shmtune.engine.grouping import Grouper
from shmtune.engine.head_start import is_brief
from shmtune.engine.options import Options
from shmtune.engine.sizing import Demand, Size, count_asked, size
from shmtune.memory.usage import format_bytes
from shmtune.shortcuts.contract import Choice, Group
from shmtune.workers.lending import LENDER
from shmtune.workers.machine import Machine

HEAD_START = (
    "The search is too brief to wait for workers, so its shortcuts begin in the calling "
    "process, on threads. Workers take over if that takes longer, or if a shortcut declines."
)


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


def make_plan(
    grouper: Grouper, choice: Choice, n_splits: int, options: Options, limit: int
) -> Plan:
    machine = _machine_less_other_searches(options)
    per_fit = max((grouper.job_bytes(group) for group in choice.groups), default=0)
    demand_of = partial(_demand, grouper, n_splits, options, limit)
    gpus = grouper.gpus
    if gpus.cards:
        sized = _size_with_cards(machine, gpus, choice.groups, demand_of)
    else:
        sized = size(machine, demand_of(choice.groups))
    memory = (
        f"Memory: limit {format_bytes(limit)}, data {format_bytes(grouper.data_bytes)}, "
        f"about {format_bytes(per_fit)} more per fit until one is measured."
    )
    free_to_choose = options.n_jobs is None and options.fit_timeout is None and not sized.in_process
    head_start = (
        free_to_choose
        and not options.n_later
        and not gpus.wishes
        and grouper.trusts_scorer
        and not LENDER.n_idle
        and is_brief(choice, n_splits, sized.n_workers)
    )
    why = [*sized.reasons, HEAD_START] if head_start else sized.reasons
    return Plan(
        n_workers=sized.n_workers,
        n_threads=sized.n_threads,
        in_process=sized.in_process,
        memory_limit=limit,
        memory_per_fit=per_fit,
        shortcuts=served_by(choice),
        reasons=(_described(machine), *why, *gpus.reasons, memory, *described_methods(choice)),
        head_start=head_start,
        gpu_slots=gpus.slots,
        no_gpu=gpus.missing is not None,
    )


def _demand(
    grouper: Grouper, n_splits: int, options: Options, limit: int, groups: Sequence[Group]
) -> Demand:
    stages = {stage.key: stage for group in groups for stage in group.stages}.values()
    shared = grouper.data_bytes + max((stage.nbytes for stage in stages), default=0)
    n_parts = max((stage.n_parts for stage in stages), default=0)
    return replace(
        Demand.of(options),
        n_parallel=max(len(groups) + options.n_later, n_parts) * n_splits,
        job_bytes=max((grouper.job_bytes(group) for group in groups), default=0),
        room=max(0, limit - shared),
        threads_help=bool(groups) and grouper.takes_threads(groups[0]),
    )


def _size_with_cards(
    machine: Machine,
    gpus: CardUse,
    groups: Sequence[Group],
    demand_of: Callable[[Sequence[Group]], Demand],
) -> Size:
    """The cards' slots take their cores first, but leave one if any candidate needs the CPU."""
    on_cards = [group for group in groups if gpus.in_slot(group)]
    others = [group for group in groups if not gpus.in_slot(group)]
    demand = demand_of(on_cards)
    asked = count_asked(demand.n_jobs, machine.cores)
    gpus.place(on_cards, demand.n_parallel, asked - bool(others))
    n_slots = sum(gpus.slots)
    if not others:
        # Threads serve only XGBoost's binning of rows that no keeper has.
        helps = demand.threads_help and all(share.fold_bytes is None for share in gpus.shares)
        return Size(n_slots, max(1, machine.cores // n_slots) if helps else 1, False, ())
    host = size(
        replace(machine, affinity=max(1, machine.cores - n_slots)),
        replace(
            demand_of(others), n_jobs=demand.n_jobs and max(1, asked - n_slots), wants_worker=True
        ),
    )
    beside = f"{host.n_workers} worker(s) fit the CPU's candidates beside the GPU slots."
    return Size(n_slots + host.n_workers, host.n_threads, False, (beside, *host.reasons))


def _machine_less_other_searches(options: Options) -> Machine:
    machine = Machine.here()
    if options.n_jobs is None and LENDER.n_lent:
        return replace(machine, affinity=max(1, machine.cores - LENDER.n_lent))
    return machine


def _described(machine: Machine) -> str:
    quota = "no cgroup quota" if machine.quota is None else f"a cgroup quota of {machine.quota:g}"
    allowed = "" if machine.allowance is None else f", {machine.allowance} allowed to this process"
    return (
        f"Cores: {machine.logical} logical, {machine.affinity} open to this search "
        f"({machine.physical} physical), {quota}{allowed}: {machine.cores} usable."
    )


def served_by(choice: Choice) -> dict[str, list[int]]:
    served: dict[str, list[int]] = defaultdict(list)
    for group in choice.groups:
        served[group.method.name].extend(group.members)
    return {name: sorted(members) for name, members in served.items()}


def described_methods(choice: Choice) -> list[str]:
    jobs = Counter(group.method.name for group in choice.groups)
    served: Counter[str] = Counter()
    for group in choice.groups:
        served[group.method.name] += len(group.members)
    refused: Counter[str] = Counter()
    for refusal in choice.refusals:
        refused[refusal.reason] += len(refusal.members)
    lines = [f"{name}: {served[name]} candidate(s) in {jobs[name]} job(s) a fold." for name in jobs]
    lines += [f"Declined for {count} candidate(s): {why}." for why, count in refused.items()]
    if list(jobs) == ["plain"] and not refused:
        lines.append("No shortcut knows this estimator.")
    return lines
