"""A search whose data is whole on every host of a cluster."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from shmtune.engine import serving
from shmtune.engine.cluster import serving as abroad
from shmtune.engine.cluster.intake import Taken, check_same_rows, take_in
from shmtune.engine.cluster.planning import plan_hosts
from shmtune.engine.cluster.round_trip import dump_question, load_answer
from shmtune.engine.cluster.runner import ClusterRunner
from shmtune.engine.cluster.seats import Seats
from shmtune.engine.messages import Raised
from shmtune.engine.plan import Plan
from shmtune.engine.runner import Charge, Runner
from shmtune.engine.shipping import pickling, share_problem
from shmtune.fingerprint.hashing import fingerprint
from shmtune.folds.problem import Problem
from shmtune.records import Listener, Pulse, no_pulse
from shmtune.shortcuts.contract import Choice
from shmtune.workers.cluster.assembly import assemble
from shmtune.workers.cluster.depot import Cargo
from shmtune.workers.cluster.sealed import seal
from shmtune.workers.cluster.session import Session, persevere
from shmtune.workers.cluster.station import Staffing
from shmtune.workers.endings import WorkerTraceback, death
from shmtune.workers.surroundings import Surroundings, Warned

T = TypeVar("T")

STAFFING = Staffing(1, abroad.__name__, seal(serving.leave))


class Replicas:
    """A `Site`."""

    excluded = frozenset[str]()

    def __init__(self, session: Session, listener: Listener) -> None:
        self._session, self._pulse = session, partial(listener.beat, -1)
        self._seats = Seats()
        self._X: Cargo | None = None  # unless X is in the caller
        self._taken: Taken | None = None  # until X has been put together
        self._problem: Cargo | None = None

    @property
    def memory(self) -> int:
        self._session.members()
        hosts = self._session.roster.hosts.values()
        return min(max(member.profile.memory for member in host) for host in hosts)

    def take(self, X: Any, others: Sequence[Any]) -> tuple[Any, list[Any]]:
        """The outline of the collection X, or None for None, and the values of the others."""
        self._collections = X, others
        taken = persevere(self._take_in, "X and y were computed")
        if X is None:
            return None, taken.values
        self._taken, self._first = taken, taken._replace(parts=[], literals=[])
        nbytes = sum(survey.nbytes for survey in taken.surveys)
        self._X = Cargo(self._session.wire.new_name("X"), nbytes, remake=self._assemble)
        return taken.outline(), taken.values

    @property
    def outlines(self) -> bool:
        return self._X is not None

    def consult(self, function: Callable[..., T], *arguments: Any) -> T:
        assert self._X is not None
        return self._ask([self._X], no_pulse, abroad.consult, function, self._X.ticket, *arguments)

    def fingerprint(self, X: Any, y: Any) -> str:
        return self.consult(fingerprint, y) if self.outlines else fingerprint(X, y)

    def plan(self, charge: Charge, choice: Choice) -> Plan:
        self._session.members()
        return plan_hosts(charge, choice, list(self._session.roster.hosts.values()))

    def runner(self, charge: Charge, plan: Plan) -> Runner:
        return ClusterRunner(charge, plan, self._session, self._seats, self._shipment)

    def refit(self, estimator: Any, problem: Problem, pulse: Pulse) -> None:
        whole, cargos = self._shipment(problem)
        host = self._session.largest_host()
        n_threads = min(sum(member.n_slots for member in host), host[0].profile.cores)
        fitted = self._ask(cargos, pulse, abroad.refit, estimator, whole, n_threads)
        # In place, as scikit-learn's callbacks have attached themselves to this very object.
        vars(estimator).clear()
        vars(estimator).update(vars(fitted))

    def _shipment(self, problem: Problem) -> tuple[abroad.Whole, list[Cargo]]:
        if self._problem is None:
            if self._X is not None:
                problem = replace(problem, data=replace(problem.data, X=None))
            self._problem = self._session.depot.load(share_problem(problem, self._pulse))
        whole = abroad.Whole(self._problem.ticket, self._X.ticket if self._X else None)
        return whole, [self._problem] if self._X is None else [self._X, self._problem]

    def _take_in(self) -> Taken:
        host = self._session.largest_host()
        return take_in(self._session, *self._collections, host, self._pulse)

    def _assemble(self, cargo: Cargo) -> None:
        persevere(partial(self._assemble_once, cargo), "X was put together")

    def _assemble_once(self, cargo: Cargo) -> None:
        session, (taken, self._taken) = self._session, (self._taken, None)
        if taken is None:
            taken = self._take_in()
            check_same_rows(self._first, taken)
        taken.literals.clear()
        host = session.largest_host()
        work = partial(assemble, session.wire, cargo.name, taken.parts, taken.surveys, host)
        ticket, cargo.nbytes = session.finish(work, host, self._pulse)
        cargo.held(host[0], ticket)

    def _ask(
        self, cargos: Sequence[Cargo], pulse: Pulse, function: Callable[..., Any], *arguments: Any
    ) -> Any:
        with pickling("the estimator or the splitter"):
            question, code = dump_question(function, *arguments)
        sealed = seal(abroad.answer, abroad.Filters(tuple(Surroundings.here().filters)), question)
        pickled = persevere(partial(self._answer, sealed, cargos, pulse), "one of them was fitting")
        return load_answer(pickled, code)

    def _answer(self, sealed: bytes, cargos: Sequence[Cargo], pulse: Pulse) -> bytes:
        exit_code, pickled = None, None
        with closing(self._session.call(sealed, cargos, self._pulse)) as all_news:
            for news in all_news:
                if news.beat:
                    pulse(news.beat.activity, news.beat.done, news.beat.total)
                for message in news.messages:
                    if isinstance(message, Warned):
                        message.replay()
                    elif isinstance(message, Raised):
                        raise message.error from WorkerTraceback(f"\n\n{message.traceback}")
                    elif isinstance(message, abroad.Answer):
                        pickled = message.pickled
                exit_code = news.ending and news.ending.exit_code
        if pickled is None:
            raise RuntimeError(f"The process that did it on the cluster {death(exit_code)}.")
        return pickled
