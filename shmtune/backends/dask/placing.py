"""Which worker gets which partition. A pure function."""

from collections.abc import Collection, Sequence


def place(
    sizes: Sequence[int], homes: Sequence[Collection[str]], workers: Sequence[str]
) -> list[str]:
    """About equal loads, with a partition left at one of its `homes` where that allows."""
    loads = dict.fromkeys(workers, 0)
    fair = sum(sizes) / len(workers)
    placed: dict[int, str] = {}
    largest_first = sorted(range(len(sizes)), key=lambda at: -sizes[at])
    for at in largest_first:
        for home in homes[at]:
            if home in loads and (not loads[home] or loads[home] + sizes[at] <= fair):
                placed[at] = home
                loads[home] += sizes[at]
                break
    for at in largest_first:
        if at not in placed:
            idlest = min(loads, key=lambda worker: (loads[worker], worker not in homes[at]))
            placed[at] = idlest
            loads[idlest] += sizes[at]
    return [placed[at] for at in range(len(sizes))]
