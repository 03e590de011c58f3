"""The two backends for a Dask cluster, and the door that puts a search's arguments there.

If X is a Dask collection, it stays on the cluster, and the engine sees its outline: a table of the
same type, size and dtypes, without the values.
"""

import pickle
import sys
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import numpy as np
from dask.base import is_dask_collection

from shmtune.backends.dask import serving, tables
from shmtune.backends.dask.input import collections_in, is_table, with_values
from shmtune.backends.dask.intake import Taken, assemble, take_in
from shmtune.backends.dask.membership import Member, Membership, persevere
from shmtune.backends.dask.partitions import PartitionedTable, partitioned
from shmtune.backends.dask.pool import DaskPool, Shared
from shmtune.backends.dask.sealed import HostSurroundings
from shmtune.backends.dask.store import StoredObject, store
from shmtune.backends.dask.training import ClusterTrainer, TrainingPool
from shmtune.backends.dask.worker import ask
from shmtune.engine.backend import Backend, WorkerPool
from shmtune.engine.context import RunContext
from shmtune.estimators import final_step
from shmtune.fingerprint.hashing import fingerprint
from shmtune.folds.fold import Data
from shmtune.folds.problem import Problem
from shmtune.records import Activity, Listener, Params, ProgressCallback, no_progress
from shmtune.shortcuts.contract import RefitOptions
from shmtune.usercode.snapshot import NeedsCaller, Snapshot
from shmtune.versions import version_of
from shmtune.workers.surroundings import Surroundings


@contextmanager
def on_cluster(
    search: Any, arguments: Any, listener: Listener, fits: bool, in_partitions: bool
) -> Iterator[tuple[Backend, Any, tuple[Any, Any] | None]]:
    """Yield the backend, the arguments for the engine, and the user's X with y if X is an outline.

    `in_partitions` says that the estimator is of `xgboost.dask`. Without `fits`, only a plan will
    be made. All that the search holds on the cluster is released at the end.
    """
    X, rest, depth = arguments[0], arguments[1:], 2 if in_partitions else 4  # `eval_set` stays lazy
    others = collections_in(rest, depth)
    if odd := [each for each in (X, *others) if is_dask_collection(each) and not is_table(each)]:
        raise TypeError(
            f"A search takes Dask arrays, frames and series, not a {type(odd[0]).__name__}. "
            "Compute it first."
        )
    if in_partitions:
        membership = Membership(_training_client(search), listener.note)
    else:
        membership = Membership(search.client, listener.note, fits, _most_processes(search))
    with closing(membership), ExitStack() as resources:
        membership.open()
        if in_partitions and not is_table(X):
            X = partitioned(X, len(membership.everyone()))
        kind = PartitionedBackend if in_partitions else ReplicatedBackend
        backend = kind(membership, listener, resources)
        if is_table(X) or others:
            listener.phase("sharing")
            outline = backend.take(X if is_table(X) else None, others)
            X, rest = outline if is_table(X) else X, with_values(rest, backend.first.values, depth)
        yield backend, (X, *rest), (arguments[0], rest[0]) if backend.first.surveys else None


class ClusterBackend(Backend):
    """Holds a search's collections, and computes them again if the workers lose them."""

    is_local = False

    def __init__(self, membership: Membership, listener: Listener, resources: ExitStack) -> None:
        self._membership, self._resources = membership, resources
        self._on_progress = partial(listener.beat, -1)
        self.first = Taken([], [], [], [])  # what the collections were at first, without futures
        self._taken = self.first

    def take(self, X: Any, others: Sequence[Any]) -> Any:
        """Compute the collections. Return the outline of X, or None if X is None."""
        self._take_in = lambda: take_in(
            self._membership, X, others, self._takers(), self._on_progress
        )
        self._taken = persevere(self._take_in, "X and y were computed")
        self.first = first = self._taken._replace(parts=[], literals=[])
        if X is None:
            self._taken = first
            return None
        n_stored = sum(survey.n_stored for survey in first.surveys)
        return tables.outline(first.head(), sum(first.sizes), n_stored)

    def ask_splitter(self, cv: Any, method: str, data: Data, params: Params) -> Any:
        if not self.first.surveys or _counts_rows_only(cv):
            return super().ask_splitter(cv, method, data, params)
        return self._ask_splitter_there(cv, method, data.y, params)

    @abstractmethod
    def _ask_splitter_there(self, cv: Any, method: str, y: Any, params: Params) -> Any: ...

    def _takers(self) -> list[Member]:
        """Return the workers that are to get the data that lies in a graph."""
        return self._membership.everyone()

    def _partitions(self) -> Taken:
        """Dask computes a lost partition again, but not the data that the caller had sent."""
        statuses = {each.status for each in (*self._taken.parts, *self._taken.literals)}
        if statuses != {"finished"}:
            self._taken = self.first  # so that Dask forgets the tasks that failed
            self._taken = self._take_in()
            if len({fingerprint(sum(t.sizes), t.values) for t in (self.first, self._taken)}) > 1:
                raise RuntimeError(
                    "The workers that held X have left, and computing it again gave other rows. "
                    "Seed whatever samples or shuffles it, or write it to files first."
                )
        return self._taken


class ReplicatedBackend(ClusterBackend):
    """Every host gets the whole data, and each worker process fits its own candidates."""

    _X: Sequence[StoredObject] = ()  # empty if X is in the caller, and so a part of the problem
    _problem: Shared | None = None

    def pool(self, context: RunContext) -> WorkerPool:
        return DaskPool(context, self._membership, self._share_problem)

    def memory(self) -> int:
        return min(host.memory for host in self._membership.hosts().values())

    def take(self, X: Any, others: Sequence[Any]) -> Any:
        outline = super().take(X, others)
        if X is not None:
            self._X = [stored := StoredObject(self._membership, self.first.nbytes)]
            stored.remake = lambda: persevere(self._assemble, "X was put together")
        return outline

    def fingerprint(self, data: Data) -> str:
        if not self._X:
            return super().fingerprint(data)
        return self._consult(data.y, serving.fingerprint_data)

    def refit(
        self,
        estimator: Any,
        options: RefitOptions,
        problem: Problem,
        given: Any,
        on_progress: ProgressCallback,
    ) -> None:
        n_threads = self._membership.largest_host().n_threads
        with _refusing():
            shared = self._share_problem(problem, [])
            work = partial(serving.refit, estimator, options._replace(n_threads=n_threads))
            fitted = self._ask(shared, work, on_progress)
        # In place, as scikit-learn's callbacks have attached themselves to this very object.
        vars(estimator).clear()
        vars(estimator).update(vars(fitted))

    def _ask_splitter_there(self, cv: Any, method: str, y: Any, params: Params) -> Any:
        function = partial(serving.ask_splitter, method, np.random.get_state(legacy=False))
        answer, state = self._consult((cv, y, params), function)
        np.random.set_state(state)
        return answer

    def _takers(self) -> list[Member]:
        return self._membership.largest_host()

    def _assemble(self) -> None:
        (X,), taken, self._taken = self._X, self._partitions(), self.first
        taken.literals.clear()
        host = self._membership.largest_host()
        work = partial(assemble, self._membership.connection, X.name, taken, host)
        ticket, X.nbytes = self._membership.finish(work, host, self._on_progress)
        X.held(host[0], ticket)

    def _share_problem(self, problem: Problem, candidates: Any) -> Shared:
        """It is stored once, and outlasts the engine so that the refit finds it on the hosts."""
        if self._problem is None:
            problem = replace(problem, data=replace(problem.data, X=None)) if self._X else problem
            snapshot = Snapshot((problem, candidates), "X, y or a fit parameter")
            stored = store(self._membership, snapshot.shared(self._on_progress))
            self._problem = snapshot, [self._resources.enter_context(stored), *self._X]
        return self._problem

    def _consult(self, obj: object, function: Callable[..., Any]) -> Any:
        """Return `function(obj, X, on_progress)`, from a host that has X."""
        with _refusing():
            snapshot = Snapshot(obj, "y or the splitter")
            with store(self._membership, snapshot.shared()) as stored:
                return self._ask((snapshot, [stored, *self._X]), function, no_progress)

    def _ask(
        self, shared: Shared, function: Callable[..., Any], on_progress: ProgressCallback
    ) -> Any:
        (snapshot, objects), filters = shared, HostSurroundings(Surroundings.here().filters)
        pickled, tickets = snapshot.dumps(function, "the estimator"), (o.ticket for o in objects)
        question = serving.Question(pickled, filters, snapshot.own_modules, *tickets)
        asking = partial(ask, self._membership, question, objects, on_progress)
        return persevere(asking, "one of them was fitting")


class PartitionedBackend(ClusterBackend):
    """X stays in partitions, and all the workers train one `xgboost.dask` estimator at a time."""

    def pool(self, context: RunContext) -> WorkerPool:
        return TrainingPool(context, self._trainer(context.problem), self.first.nbytes)

    def memory(self) -> int:
        return sum(host.memory for host in self._membership.hosts().values())

    def fingerprint(self, data: Data) -> str:
        """It is unlike that of the same rows on one machine, whose models are others."""
        connection, parts = self._membership.connection, self._partitions().parts
        futures = [connection.submit(None, "fingerprint", fingerprint, part) for part in parts]
        return fingerprint(connection.client.gather(futures), data.y)

    def refit(
        self,
        estimator: Any,
        options: RefitOptions,
        problem: Problem,
        given: Any,
        on_progress: ProgressCallback,
    ) -> None:
        trainer, rows = self._trainer(problem), np.arange(sum(self.first.sizes))

        def show(activity: Activity, done: int = 0, total: int = 0) -> None:
            on_progress(Activity.STARTED if activity == Activity.WAITING else activity, done, total)

        persevere(lambda: trainer.fit(estimator, trainer.rows(rows), None, show), "refitting")

    def _ask_splitter_there(self, cv: Any, method: str, y: Any, params: Params) -> Any:
        return getattr(cv, method)(self._table().collection(), y, **params)

    def _trainer(self, problem: Problem) -> ClusterTrainer:
        return ClusterTrainer(self._membership, self._table, problem)

    def _table(self) -> PartitionedTable:
        taken = self._partitions()
        return PartitionedTable(taken.parts, taken.sizes, taken.head())


@contextmanager
def _refusing() -> Iterator[None]:
    """Work on a cluster cannot move to the caller."""
    try:
        yield
    except NeedsCaller as reason:
        raise pickle.PicklingError(
            f"{reason}. Remove what cannot be pickled, such as a lock or an open file, or search "
            "without client=."
        ) from reason


def _counts_rows_only(cv: Any) -> bool:
    """True of scikit-learn's splitters, unless they wrap another's."""
    if not type(cv).__module__.startswith("sklearn."):
        return False
    inner = [each for each in vars(cv).values() if hasattr(type(each), "get_n_splits")]
    return all(map(_counts_rows_only, inner))


def _training_client(search: Any) -> Any:
    name = type(final_step(search.estimator)).__name__
    # scikit-learn takes XGBoost 2's classifier for none, and older Dask loses its predictions.
    if version_of(sys.modules["xgboost"]) < (3, 0) or version_of(dask) < (2025, 5):
        raise ImportError(
            f"A search over {name} needs XGBoost 3.0 and Dask 2025.5, or newer. Upgrade them here "
            f"and on the cluster, or search over {name.removeprefix('Dask')} with client=."
        )
    if final_step(search.estimator) is not search.estimator:
        raise ValueError(
            f"A search cannot split a Pipeline that ends in {name} on the cluster. Transform X "
            f"first, and search over the {name} alone."
        )
    try:
        return search.client or search.estimator.client
    except ValueError:
        raise ValueError(f"{name} trains on a Dask cluster. Pass client= to the search.") from None


def _most_processes(search: Any) -> int | None:
    """None takes every worker process, also those that join later."""
    if (n_jobs := search.n_jobs) in (None, -1, 0):  # the search refuses 0
        return None
    return n_jobs if n_jobs > 0 else max(1, sum(search.client.nthreads().values()) + 1 + n_jobs)
