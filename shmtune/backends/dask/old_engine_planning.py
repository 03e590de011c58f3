"""The plan of a search on a cluster, in words."""

from collections.abc import Sequence

from shmtune.engine.plan import Plan
from shmtune.engine.planning import described_methods, served_by
from shmtune.engine.runner import Charge
from shmtune.memory.usage import format_bytes
from shmtune.shortcuts.contract import Choice
from shmtune.workers.cluster.roster import Member


def plan_hosts(charge: Charge, choice: Choice, hosts: Sequence[Sequence[Member]]) -> Plan:
    grouper, members = charge.grouper, [member for host in hosts for member in host]
    n_slots = sum(member.n_slots for member in members)
    n_parts = max((stage.n_parts for group in choice.groups for stage in group.stages), default=0)
    n_jobs = max(len(choice.groups) + charge.options.n_later, n_parts, 1) * len(charge.splits)
    n_threads, why = 1, "One thread each."
    if n_slots >= 2 * n_jobs and choice.groups and grouper.takes_threads(choice.groups[0]):
        room = (
            min(sum(member.n_slots for member in host), host[0].profile.cores) for host in hosts
        )
        n_threads = min(n_slots // n_jobs, *room)
        why = f"There are only {n_jobs} job(s), so each gets {n_threads} thread(s) of its host."
    per_fit = max((grouper.job_bytes(group) for group in choice.groups), default=0)
    reasons = (
        f"Cluster: {len(members)} Dask worker(s) with {n_slots} slot(s) on {len(hosts)} host(s). "
        "Each host gets one copy of the data.",
        why,
        f"Memory of a host: limit {format_bytes(charge.limit)}, data "
        f"{format_bytes(grouper.data_bytes)}, about {format_bytes(per_fit)} more per fit until one "
        "is measured.",
        *described_methods(choice),
    )
    n_workers = n_slots // n_threads
    return Plan(n_workers, n_threads, False, charge.limit, per_fit, served_by(choice), reasons)


def plan_collective(charge: Charge, choice: Choice, members: Sequence[Member], nbytes: int) -> Plan:
    n_threads = sum(member.n_threads for member in members)
    reasons = (
        f"Cluster: X stays in partitions, {format_bytes(nbytes)} in all. One candidate at a time "
        f"trains across the {len(members)} Dask worker(s), on the threads that each has.",
        *described_methods(choice),
    )
    per_fit = 2 * nbytes  # of all the workers: the fold's copy, and XGBoost's own
    return Plan(1, n_threads, False, charge.limit, per_fit, served_by(choice), reasons)
