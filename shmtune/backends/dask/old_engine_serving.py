"""The functions that a search calls in a cluster's slots, and the stand-ins for its tickets."""

import os
import pickle
import traceback
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sklearn import config_context
from threadpoolctl import threadpool_limits

from shmtune.engine import serving
from shmtune.engine.cluster.round_trip import dump_answer
from shmtune.engine.messages import Kept, Made, Order, Raised
from shmtune.folds.fitting import fit_estimator
from shmtune.folds.problem import Problem
from shmtune.records import Activity, Pulse
from shmtune.workers.child import Cancelled, Link
from shmtune.workers.cluster.sealed import Claim, Keep
from shmtune.workers.surroundings import Surroundings, forwarding_warnings, portable


@dataclass(frozen=True)
class Filters:
    """Opens to the slot's own surroundings, with the caller's warning filters."""

    pickled: tuple[bytes, ...]

    def open(self) -> Surroundings:
        return replace(Surroundings.here(), filters=list(self.pickled))


@dataclass(frozen=True)
class Whole:
    """Opens to a problem whose X may be in a parcel of its own."""

    problem: Claim
    X: Claim | None

    def open(self) -> Problem:
        try:
            problem: Problem = self.problem.open()
        except (ImportError, AttributeError) as error:
            error.add_note("On a cluster, install the module on every worker or upload_file it.")
            raise
        return replace(problem, data=replace(problem.data, X=self.X.open())) if self.X else problem


@dataclass(frozen=True)
class Enclosed:
    """Opens to what it carries, on any host."""

    value: Any

    def open(self) -> Any:
        return self.value


class Answer(NamedTuple):
    pickled: bytes


def serve(link: Link, brief: serving.Brief, orders: Sequence[Order]) -> None:
    serving.serve(_Abroad(link), brief, orders)


def answer(link: Link, filters: Filters, question: bytes) -> None:
    """Send what `function(pulse, *arguments)` returns."""
    try:
        with forwarding_warnings(filters.open().adopt(), link.send):
            code, function, arguments = pickle.loads(question)
            link.beat(0, Activity.STARTED)
            result = function(lambda *beat: link.beat(0, *beat), *arguments)
        link.send(Answer(dump_answer(result, code)))
    except Cancelled:
        raise
    except BaseException as error:
        link.send(Raised(portable(error, RuntimeError), traceback.format_exc()))


def consult(pulse: Pulse, function: Callable[..., Any], X: Claim, *arguments: Any) -> Any:
    return function(X.open(), *arguments)


def refit(pulse: Pulse, estimator: Any, whole: Whole, n_threads: int) -> Any:
    """With the host's cores, as a refit in the caller has its machine's."""
    problem = whole.open()
    data, allowed = problem.data, os.environ["LOKY_MAX_CPU_COUNT"]
    os.environ["LOKY_MAX_CPU_COUNT"] = str(n_threads)
    try:
        with config_context(**problem.config), threadpool_limits(n_threads):
            fit_estimator(estimator, data.X, data.y, data.fit_params, pulse)
    finally:
        os.environ["LOKY_MAX_CPU_COUNT"] = allowed
    return estimator


class _Abroad:
    """A link to a caller who cannot open this host's tickets."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def send(self, message: object) -> None:
        if isinstance(message, Made):
            message = Keep(uuid.uuid4().hex, message.ticket)
        elif isinstance(message, Kept):
            enclosed: Any = Enclosed(message.ticket.open())
            message = Kept(enclosed)
        self._link.send(message)

    def beat(self, job: int, activity: Activity, done: int = 0, total: int = 0) -> None:
        self._link.beat(job, activity, done, total)
