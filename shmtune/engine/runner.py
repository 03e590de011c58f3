"""What it takes to run jobs somewhere: on this machine, or on a cluster."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from shmtune.engine.carries import Carries
from shmtune.engine.grouping import Grouper
from shmtune.engine.ledger import Ledger
from shmtune.engine.options import Options
from shmtune.engine.peaks import Peaks
from shmtune.engine.plan import Plan
from shmtune.folds.problem import Hook, Problem, Split
from shmtune.records import Listener
from shmtune.shortcuts.contract import Group

T = TypeVar("T")
Pair = tuple[Group, int]  # a group and a split


class Holdings(ExitStack):
    """What a search keeps from one runner to the next, such as the shared copy of its data."""

    def __init__(self) -> None:
        super().__init__()
        self._held: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], AbstractContextManager[T]]) -> T:
        if key not in self._held:
            self._held[key] = self.enter_context(make())
        return self._held[key]


@dataclass(frozen=True)
class Charge:
    """What a runner is given. Trials go to the ledger, progress to the listener."""

    problem: Problem
    splits: Sequence[Split]
    options: Options
    limit: int  # bytes
    grouper: Grouper
    ledger: Ledger
    listener: Listener
    peaks: Peaks
    holdings: Holdings
    carries: Carries
    hook: Callable[[int, int], Hook | None]  # of a candidate and a split
    settle: Callable[[], None]  # follows every step. It raises to end the search


class Runner(Protocol):
    @property
    def plan(self) -> Plan:
        """With whatever has come up since it was made."""

    @property
    def busy(self) -> bool:
        """Whether any job waits or runs."""

    @property
    def hungry(self) -> bool:
        """Whether so few jobs wait that a worker could soon have none."""

    def queue(self, pairs: Sequence[Pair]) -> None:
        """Add jobs, in the order in which they should start."""

    def step(self) -> None:
        """Start what can start, wait a moment for answers, and enter them."""

    def close(self) -> None:
        """Stop what runs, and keep what it had scored."""
