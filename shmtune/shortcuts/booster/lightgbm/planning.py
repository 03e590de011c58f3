"""Plans LightGBM's candidates for the booster, which covers none of them yet."""

from collections.abc import Iterator, Sequence

from shmtune.shortcuts.contract import Candidate, Group, Refusal, Setting


def booster_groups(candidates: Sequence[Candidate], setting: Setting) -> Iterator[Group | Refusal]:
    yield from ()
