"""What a search needs of a place other than this machine, where its data is and its fits run."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from shmtune.engine.plan import Plan
from shmtune.engine.runner import Charge, Runner
from shmtune.folds.problem import Problem
from shmtune.records import Pulse
from shmtune.shortcuts.contract import Choice

T = TypeVar("T")


class Site(Protocol):
    """An outline has the type, size and dtypes of an X that is elsewhere, but not its values."""

    @property
    def excluded(self) -> frozenset[str]:
        """The shortcuts that cannot run there."""

    @property
    def memory(self) -> int:
        """The bytes that are free where one job runs."""

    @property
    def outlines(self) -> bool:
        """Whether the problem's X is only an outline."""

    def consult(self, function: Callable[..., T], *arguments: Any) -> T:
        """`function(X, *arguments)` with the real X, if the problem has only its outline."""

    def fingerprint(self, X: Any, y: Any) -> str: ...

    def plan(self, charge: Charge, choice: Choice) -> Plan: ...

    def runner(self, charge: Charge, plan: Plan) -> Runner: ...

    def refit(self, estimator: Any, problem: Problem, pulse: Pulse) -> None: ...
