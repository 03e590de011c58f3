"""The caller's record of a piece of work."""

import math
from dataclasses import dataclass, field

from shmtune.engine.cache import Entry, read_by
from shmtune.records import Work
from shmtune.shortcuts.contract import Group


@dataclass(eq=False, slots=True)
class FitJob:
    group: Group
    split: int
    chain: tuple[Entry, ...]
    work: Work
    guess: int  # private bytes
    planning: int  # jobs that were planned together have the same number
    excluded: frozenset[str] = frozenset()
    answered: tuple[int, ...] = ()
    alone: bool = False  # it was killed once, perhaps for memory
    suspicion: int = 0  # grows when a cluster's worker leaves while it has the job

    @property
    def reads(self) -> tuple[Entry, ...]:
        return read_by(self.chain)

    @property
    def n_fits(self) -> float:
        """How many fits' worth of `fit_timeout` the job gets."""
        return len(self.group.members)

    @property
    def members(self) -> list[int]:
        """Those without a trial so far."""
        return [member for member in self.group.members if member not in self.answered]


@dataclass(eq=False, slots=True)
class StageJob:
    entry: Entry
    part: int | None  # None makes the stage; a number fills that part
    work: Work
    reads: tuple[Entry, ...] = field(init=False)

    def __post_init__(self) -> None:
        self.reads = read_by(self.entry.before)

    @property
    def split(self) -> int:
        return self.entry.split

    @property
    def n_fits(self) -> float:
        """A plain fit would pay for the whole stage. Gathering is our own, and is not timed."""
        return math.inf if self.entry.stage.cheap else 1

    @property
    def alone(self) -> bool:
        return self.entry.kills > 0

    @property
    def guess(self) -> int:
        return self.entry.stage.scratch


Job = FitJob | StageJob
