"""Makes the plan of a search on this machine. Starts nothing."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from shmtune.engine.cards.use import CardUse
from shmtune.engine.grouping import Grouper
from shmtune.engine.head_start import is_brief
from shmtune.engine.options import Options
from shmtune.engine.plan import Plan
from shmtune.engine.sizing import Demand, Size, count_asked, size
from shmtune.memory.usage import format_bytes
from shmtune.shortcuts.contract import Choice, Group
from shmtune.workers.lending import LENDER
from shmtune.workers.machine import Machine

HEAD_START = (
    "The search is too brief to wait for workers, so its shortcuts begin in the calling "
    "process, on threads. Workers take over if that takes longer, or if a shortcut declines."
)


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
        and is_brief(choice.groups, n_splits, sized.n_workers)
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
    # A resumed iteration may have few fits left, and the same workers serve those after it.
    n_at_once = grouper.n_candidates if options.resource else len(groups) + options.n_later
    return replace(
        Demand.of(options),
        n_parallel=max(n_at_once, n_parts) * n_splits,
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
        return Size(n_slots, machine.threads_each(n_slots) if helps else 1, False, ())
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
    allowed += "" if machine.slurm is None else f", {machine.slurm} from Slurm"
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
