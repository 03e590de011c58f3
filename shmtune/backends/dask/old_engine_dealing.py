"""Which host gets which job, so that each makes few folds and all finish together. Pure."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import accumulate

Hand = tuple[int, Hashable, float]  # of a job: its split, its stages (empty if none), its cost


def homes(n_splits: int, slots: Sequence[int]) -> list[dict[int, float]]:
    """For each split, its hosts and their shares: hosts and splits lie along one line."""
    total = sum(slots)
    edges = [0, *accumulate(n_splits * count for count in slots)]
    overlaps = (
        (
            (host, min(edges[host + 1], (split + 1) * total) - max(edges[host], split * total))
            for host in range(len(slots))
        )
        for split in range(n_splits)
    )
    return [{host: width / total for host, width in each if width > 0} for each in overlaps]


def deal(jobs: Sequence[Hand], n_splits: int, slots: Sequence[int]) -> list[int]:
    """The host of each job."""
    shares = homes(n_splits, slots)
    kinds: dict[int, set[Hashable]] = defaultdict(set)
    for split, stages, _ in jobs:
        kinds[split].add(stages)
    loads: dict[tuple[int, int], float] = defaultdict(float)  # by split and host
    settled: dict[tuple[int, Hashable], int] = {}
    dealt = []
    for split, stages, cost in jobs:
        share = shares[split]
        host = settled.get((split, stages))
        if host is None:
            host = min(share, key=lambda each: (loads[split, each] + cost / 2) / share[each])
        # With kinds enough to go round, each is made on one host alone.
        if stages and len(kinds[split]) >= 2 * len(share):
            settled[split, stages] = host
        loads[split, host] += cost
        dealt.append(host)
    return dealt
