"""A search over an `xgboost.dask` estimator, whose X stays in partitions on the workers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from shmtune.engine.cluster.collective import CollectiveRunner
from shmtune.engine.cluster.intake import Taken, check_same_rows, take_in
from shmtune.engine.cluster.planning import plan_collective
from shmtune.engine.cluster.training import Trainer
from shmtune.engine.plan import Plan
from shmtune.engine.runner import Charge, Runner
from shmtune.fingerprint.hashing import fingerprint
from shmtune.folds.problem import Problem
from shmtune.folds.sklearn_private import count_rows
from shmtune.records import Listener, Pulse
from shmtune.shortcuts.choose import SHORTCUTS
from shmtune.shortcuts.contract import Choice
from shmtune.workers.cluster import tables
from shmtune.workers.cluster.lazy import collection_of
from shmtune.workers.cluster.session import Session, persevere
from shmtune.workers.cluster.subsets import Table

T = TypeVar("T")


class Shards:
    """A `Site`."""

    excluded = frozenset(SHORTCUTS) - {"rounds"}
    outlines = True

    def __init__(self, session: Session, listener: Listener) -> None:
        self._session, self._pulse = session, partial(listener.beat, -1)

    @property
    def memory(self) -> int:
        self._session.members()
        hosts = self._session.roster.hosts.values()
        return sum(max(member.profile.memory for member in host) for host in hosts)

    def take(self, X: Any, others: Sequence[Any]) -> tuple[Any, list[Any]]:
        """The outline of the collection X, and the values of the others."""
        self._collections = X, others
        self._taken = persevere(self._take_in, "X and y were computed")
        self._first = self._taken._replace(parts=[], literals=[])
        return self._taken.outline(), self._taken.values

    def consult(self, function: Callable[..., T], *arguments: Any) -> T:
        """The function gets a Dask collection."""
        return function(collection_of(*self._table(), counted=False), *arguments)

    def fingerprint(self, X: Any, y: Any) -> str:
        """Unlike that of the same rows on one machine, whose models are others."""
        client, submit = self._session.wire.client, self._session.wire.submit
        parts = [submit(None, "fingerprint", fingerprint, part) for part in self._table().parts]
        return fingerprint(client.gather(parts), y)

    def plan(self, charge: Charge, choice: Choice) -> Plan:
        nbytes = sum(survey.nbytes for survey in self._first.surveys)
        return plan_collective(charge, choice, self._session.members(), nbytes)

    def runner(self, charge: Charge, plan: Plan) -> Runner:
        return CollectiveRunner(charge, plan, Trainer(self._session, self._table, charge.problem))

    def refit(self, estimator: Any, problem: Problem, pulse: Pulse) -> None:
        trainer = Trainer(self._session, self._table, problem)
        rows = np.arange(count_rows(problem.data.X))
        persevere(lambda: trainer.fit(estimator, trainer.rows(rows), None, pulse), "refitting")

    def _take_in(self) -> Taken:
        return take_in(self._session, *self._collections, self._session.members(), self._pulse)

    def _table(self) -> Table:
        """Dask computes a lost partition again, but not the data that the caller had sent."""
        futures = [*self._taken.parts, *self._taken.literals]
        if not futures or any(each.status != "finished" for each in futures):
            self._taken = self._first  # so that Dask forgets the tasks that failed
            del futures
            self._taken = self._take_in()
            check_same_rows(self._first, self._taken)
        head = tables.join([survey.head for survey in self._taken.surveys])
        return Table(self._taken.parts, self._taken.sizes, head)
