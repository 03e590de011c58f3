"""The order of jobs: whole candidates finish steadily while few folds are alive."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise

from shmtune.shortcuts.contract import Group
from shmtune.shortcuts.plain import Plain

N_WAVES = 4
FREE_WAVE = 16  # groups in a wave, where no fold has to be gathered or kept for it
GOLDEN = 0.6180339887498949


def job_order(
    groups: Sequence[Group], n_splits: int, n_workers: int
) -> Iterator[tuple[Group, int]]:
    """Every (group, split) once."""
    staged = any(group.stages for group in groups)
    if n_workers == 1 and not staged:
        # One process keeps scikit-learn's order, on which the global random state depends.
        yield from ((group, split) for group in groups for split in range(n_splits))
        return
    count = N_WAVES if staged else max(N_WAVES, len(groups) // FREE_WAVE)
    waves = _waves(groups, max(1, min(count, len(groups) // n_workers)))
    for wave in waves:
        keeps_folds = not any(stage.cheap for group in wave for stage in group.stages)
        if wave is waves[-1] and len(waves) > 1 and keeps_folds:
            # The search should end on short jobs, or workers idle beside the last long one.
            yield from ((group, split) for group in wave for split in range(n_splits))
        else:
            yield from ((group, split) for split in range(n_splits) for group in wave)


def one_by_one(groups: Sequence[Group], n_splits: int) -> Iterator[tuple[Group, int]]:
    """The order under a time budget, whose end then leaves few candidates half done.

    After the cheapest group comes an even sample of the rest, wherever it is cut off.
    """
    spread = _spread(groups)
    first = cheapest(spread) if spread else None
    ordered = sorted(spread, key=lambda group: group is not first)
    return ((group, split) for group in ordered for split in range(n_splits))


def cheapest(groups: Sequence[Group]) -> Group:
    """The cost of a plain fit is unknown, so any shortcut is the better bet."""
    return min(groups, key=lambda group: (isinstance(group.method, Plain), group.cost))


def chain(group: Group) -> tuple[Hashable, ...]:
    return tuple(stage.key for stage in group.stages)


def _waves(groups: Sequence[Group], count: int) -> list[list[Group]]:
    """Groups with the same stages stay together, so that what is derived is soon done with."""
    by_chain: dict[Hashable, list[Group]] = defaultdict(list)
    for group in groups:
        by_chain[chain(group)].append(group)
    ordered = [group for alike in by_chain.values() for group in _spread(alike)]
    edges = [len(groups) * wave // count for wave in range(count + 1)]
    place = {key: position for position, key in enumerate(by_chain)}
    return [
        sorted(ordered[first:end], key=lambda group: (place[chain(group)], -group.cost))
        for first, end in pairwise(edges)
    ]


def _spread(groups: Sequence[Group]) -> list[Group]:
    """An order whose every beginning samples the whole grid, for the estimate of time left."""
    return [groups[i] for i in sorted(range(len(groups)), key=lambda i: i * GOLDEN % 1)]
