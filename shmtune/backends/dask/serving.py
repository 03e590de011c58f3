"""The functions that the caller has a cluster's worker processes run."""

import os
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import config_context
from threadpoolctl import threadpool_limits

from shmtune.backends.dask.sealed import HostSurroundings, ObjectReference
from shmtune.engine import execution
from shmtune.engine.execution import Brief, Kept, Made
from shmtune.fingerprint.hashing import fingerprint
from shmtune.records import Activity, Ended, Link, ProgressCallback, Raised
from shmtune.shortcuts.choose import fit_whole
from shmtune.shortcuts.contract import RefitOptions
from shmtune.usercode.pickling import dumps
from shmtune.usercode.snapshot import NeedsCaller, OpenSnapshot
from shmtune.workers.child import pickled
from shmtune.workers.surroundings import forwarding_warnings, portable


def serve(brief: Brief, orders: bytes, link: Link) -> None:
    """Run a search's orders."""
    execution.serve(_RemoteLink(link), brief, orders)


@dataclass(frozen=True)
class Question:
    """A pickled `function(snapshot's object, X, on_progress)`, to run with the user's code."""

    function: bytes
    surroundings: HostSurroundings
    own_modules: Sequence[str]
    snapshot: ObjectReference
    X: ObjectReference | None = None

    def answer(self, job: int, link: Link) -> None:
        """Send the pickle of what the function returns. Its classes are the caller's own."""
        link, on_progress = _RemoteLink(link), partial(link.beat, job)
        execution.leave(link)  # a process has room for one snapshot
        try:
            with (
                forwarding_warnings(self.surroundings.adopt(), link.send),
                OpenSnapshot(self.snapshot.open, self.own_modules) as snapshot,
                snapshot.explaining(),
            ):
                function = snapshot.loads(self.function)
                on_progress(Activity.STARTED)
                link.send(dumps(function(snapshot.obj, self.X and self.X.open(), on_progress)))
            link.send(Ended(0.0))
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            link.send(Raised(portable(error, RuntimeError), traceback.format_exc()))


def ask_splitter(
    method: str, state: Any, arguments: Any, X: Any, on_progress: ProgressCallback
) -> tuple[Any, Any]:
    """Return a splitter's answer, and the state in which it leaves NumPy's global generator."""
    cv, y, params = arguments
    np.random.set_state(state)  # an unseeded splitter draws what it would draw in the caller
    answer = getattr(cv, method)(X, y, **params)
    return list(answer) if method == "split" else answer, np.random.get_state(legacy=False)


def fingerprint_data(y: Any, X: Any, on_progress: ProgressCallback) -> str:
    """Return the fingerprint that the same data has on one machine."""
    return fingerprint(X, y)


def refit(
    estimator: Any, options: RefitOptions, shared: Any, X: Any, on_progress: ProgressCallback
) -> Any:
    """Fit on all the data with the host's cores, as a refit in the caller has its machine's."""
    problem, _candidates = shared
    data = problem.data if X is None else replace(problem.data, X=X)
    os.environ["LOKY_MAX_CPU_COUNT"] = str(options.n_threads)  # until the next call
    with config_context(**problem.config), threadpool_limits(options.n_threads):
        fit_whole(estimator, data.X, data.y, data.fit_params, options, on_progress)
    return estimator


@dataclass(frozen=True)
class _Enclosed:
    """Serves as a ticket on any host, by carrying the object itself."""

    obj: Any

    def open(self) -> Any:
        return self.obj


class _RemoteLink:
    """A link to a caller who cannot open this host's tickets, by way of a relay that reads none."""

    def __init__(self, link: Link) -> None:
        self._link, self.beat = link, link.beat

    def send(self, message: object) -> None:
        match message:
            case Made(ticket):  # for the agent to hold
                return self._link.send(ticket)
            case Kept(ticket):
                message = Kept(_Enclosed(ticket.open()))  # type: ignore[arg-type]
            case Raised(NeedsCaller(__cause__=ImportError() as error), trace):
                error.add_note("On a cluster, install the module on every worker.")
                message = Raised(error, trace)
        self._link.send(pickled(message))
