"""Offers the candidates to each shortcut in turn; those that nobody takes get plain fits."""

from collections.abc import Mapping, Sequence

from shmtune.shortcuts.booster.planning import booster_groups
from shmtune.shortcuts.contract import Candidate, Choice, Group, Refusal, Setting, Shortcut
from shmtune.shortcuts.duplicates import duplicate_groups
from shmtune.shortcuts.gram import gram_groups
from shmtune.shortcuts.kernel.solving import kernel_groups
from shmtune.shortcuts.neighbours.query import neighbours_groups
from shmtune.shortcuts.pipeline.planning import pipeline_groups
from shmtune.shortcuts.plain import plain_groups
from shmtune.shortcuts.ridge import ridge_groups
from shmtune.shortcuts.rounds.continued import continued_groups
from shmtune.shortcuts.rounds.shortened import rounds_groups

# Best first. The name is the one that the shortcut's method carries.
SHORTCUTS: dict[str, Shortcut] = {
    "booster": booster_groups,
    "duplicates": lambda candidates, setting: duplicate_groups(choose, candidates, setting),
    "pipeline": lambda candidates, setting: pipeline_groups(choose, candidates, setting),
    "rounds": rounds_groups,
    "continued": continued_groups,
    "ridge": ridge_groups,
    "gram": gram_groups,
    "neighbours": neighbours_groups,
    "kernel": kernel_groups,
}


def choose(candidates: Sequence[Candidate], setting: Setting) -> Choice:
    """Put every candidate in exactly one group."""
    return offer(SHORTCUTS, candidates, setting)


def offer(
    shortcuts: Mapping[str, Shortcut], candidates: Sequence[Candidate], setting: Setting
) -> Choice:
    """Like `choose`, among other shortcuts."""
    groups: list[Group] = []
    refusals: list[Refusal] = []
    for name, shortcut in shortcuts.items():
        if name in setting.excluded or not candidates:
            continue
        taken: set[int] = set()
        for answer in shortcut(candidates, setting):
            if isinstance(answer, Group):
                groups.append(answer)
                taken.update(answer.members)
            else:
                refusals.append(Refusal(answer.members, f"{name}: {answer.reason}"))
        candidates = [candidate for candidate in candidates if candidate.index not in taken]
    return Choice([*groups, *plain_groups(candidates)], refusals)
