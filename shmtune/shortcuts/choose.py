"""Offers the candidates to each shortcut in turn; those that nobody takes get plain fits."""

from collections.abc import Sequence
from dataclasses import dataclass

from shmtune.shortcuts.contract import Candidate, Group, Refusal, Setting, Shortcut
from shmtune.shortcuts.plain import plain_groups
from shmtune.shortcuts.rounds import rounds_groups

# Best first. The name is the one that the shortcut's method carries.
SHORTCUTS: dict[str, Shortcut] = {
    "rounds": rounds_groups,
}


@dataclass(frozen=True)
class Choice:
    groups: list[Group]
    refusals: list[Refusal]


def choose(candidates: Sequence[Candidate], setting: Setting) -> Choice:
    """Put every candidate in exactly one group."""
    groups: list[Group] = []
    refusals: list[Refusal] = []
    for name, shortcut in SHORTCUTS.items():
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
