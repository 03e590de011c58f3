"""Frozen values and small protocols that every layer passes around."""

import logging
import math
import os
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum
from operator import attrgetter
from typing import Any, Literal, NamedTuple, Protocol

Params = Mapping[str, Any]
Scores = float | dict[str, float]
Status = Literal["ok", "failed", "timeout", "crashed", "pruned", "skipped"]
UNFINISHED = ("pruned", "skipped")  # such a fit never ran


class HeldOut(NamedTuple):
    """What a fitted model has predicted for the test rows of its split, in their order."""

    method: str  # such as "predict_proba"
    values: Any  # as that method returned them
    classes: Any = None  # the model's `classes_`, to which the columns of `values` belong


@dataclass(frozen=True, slots=True)
class Trial:
    """What became of one candidate on one split. Scores are None unless the status is ok."""

    candidate: int
    split: int
    status: Status
    test_scores: Scores | None = None
    train_scores: Scores | None = None
    fit_time: float = 0.0
    score_time: float = 0.0
    error: str | None = None
    method: str = "plain"
    worker: int = -1
    n_rounds: int | None = None
    # Seconds after the search began, if it ran in this search.
    ended: float = field(default=math.nan, compare=False)
    # Only if the problem asks for them. See `Problem.predicts` and `Problem.returns_estimator`.
    held_out: HeldOut | None = field(default=None, compare=False, repr=False)
    estimator: Any = field(default=None, compare=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        # A frozen dataclass's own pickling is slow enough to show in a search of tiny fits.
        return Trial, _trial_values(self)


_trial_values = attrgetter(*(column.name for column in fields(Trial)))


@dataclass(frozen=True, slots=True)
class Result:
    """A candidate that has finished all its splits, as `on_result` receives it."""

    index: int
    params: Params
    mean_score: float
    std_score: float


class Resource(NamedTuple):
    """A parameter, such as the number of rounds, of which survivors get more."""

    name: str
    grows_until: float  # a candidate with more than this will not come again


@dataclass(frozen=True)
class Options:
    """The arguments that every search has beyond scikit-learn's, and what its strategy adds."""

    n_jobs: int | None = None  # as given to the search, or else to `joblib.parallel_config`
    on_result: Callable[[Result], object] | None = None
    shortcuts: bool = True
    fit_timeout: float | None = None
    time_budget: float | None = None
    checkpoint: str | os.PathLike[str] | None = None
    memory_limit: int | None = None
    racing: bool = False
    fits_per_gpu: int | None = None
    metric: str | None = None  # the one of several that a `Result` reports; by default the first
    callbacks: tuple[Any, ...] = ()  # scikit-learn's, which expect to see every fit
    title: str = ""
    resource: Resource | None = None
    n_later: int = 0  # candidates that will be proposed while the first ones run
    family: tuple[str, str] | None = None  # in a blend, the portfolio's key and this search's name
    is_over: Callable[[Any], bool] | None = None  # sees the `TrialStore`, and may end the search
    began: float = field(default_factory=time.monotonic)

    @property
    def open_ended(self) -> bool:
        """Whether jobs are planned bit by bit, so that stages are worth keeping in between."""
        return self.racing or self.resource is not None or self.n_later > 0


class Activity(IntEnum):
    """What a process is counting when it reports progress."""

    STARTED = 0  # a job has begun; nothing is counted yet
    COMPILING = 1  # kernels are compiling for the first time; ends with the next beat
    ROUNDS = 2
    COLUMNS = 3
    BYTES = 4
    WAITING = 5  # for something that is no part of the job's own time; ends with the next beat
    ROWS = 6


class Beat(NamedTuple):
    """One report of a job's progress."""

    job: int
    activity: Activity
    done: int
    total: int
    time: float  # when it was made, on its worker's clock


class Ended(NamedTuple):
    """A job is over. With a `failure`, what it has not answered needs another method."""

    seconds: float
    failure: str | None = None


class Raised(NamedTuple):
    """An exception in a worker that ends the work, as it would end scikit-learn's search."""

    error: BaseException
    traceback: str


class Warned(NamedTuple):
    """A warning that has passed the caller's filters in a worker, where its module is known."""

    warning: Warning
    filename: str
    line: int

    def replay(self) -> None:
        warnings.showwarning(self.warning, type(self.warning), self.filename, self.line)


class Logged(NamedTuple):
    """The attributes of a record that a fit has logged in a worker."""

    attributes: dict[str, Any]

    def replay(self) -> None:
        record = logging.makeLogRecord(self.attributes)
        if (logger := logging.getLogger(record.name)).isEnabledFor(record.levelno):
            logger.handle(record)


class Read(NamedTuple):
    """The files and variables that a worker's jobs have read so far, each with its stamp."""

    reads: dict[str, str]


class Cancelled(BaseException):
    """The caller no longer wants this work. Not an Exception, so no fit mistakes it for failure."""


class Link(Protocol):
    """What running work can tell the caller, wherever it runs."""

    def send(self, message: object) -> None: ...

    def beat(self, job: int, activity: Activity, done: int = 0, total: int = 0) -> None:
        """Report progress. Raises `Cancelled` once the work is no longer wanted."""


class ProgressCallback(Protocol):
    """How running work reports progress. Cheap enough to call every round.

    Raises a BaseException once the search no longer wants the work.
    """

    def __call__(self, activity: Activity, done: int = 0, total: int = 0) -> None: ...


def no_progress(activity: Activity, done: int = 0, total: int = 0) -> None:
    """The progress callback of work that nobody watches."""


@dataclass(frozen=True, slots=True, eq=False)
class Work:
    """Jobs that should each take the same time, such as one group of candidates on each split.

    `cost` is a guess at one job's time, comparable only among works with the same label.
    """

    label: str  # "plain", "booster", "binning", ...
    n_jobs: int
    cost: float = 1.0
    params: Params = field(default_factory=dict)  # of the costliest candidate; empty for a stage


class Listener:
    """What the engine tells whoever shows progress. Calls come from the searching thread.

    Worker -1 is the calling process while it shares the data or refits. This base class
    ignores all that it is told.
    """

    def phase(self, name: Literal["reading", "sharing", "fitting", "refitting"]) -> None:
        """The search has entered a new phase."""

    def expect(self, works: Sequence[Work], n_fits: int, n_workers: int) -> None:
        """Add jobs to come, and `n_fits` to the total number of fits."""

    def forget(self, work: Work, n_jobs: int) -> None:
        """Some jobs that were expected will never begin."""

    def begin(self, worker: int, work: Work, split: int) -> None:
        """The worker has begun one of the work's jobs."""

    def beat(self, worker: int, activity: Activity, done: int = 0, total: int = 0) -> None:
        """The worker's job has come this far. `total` is 0 if it is not known."""

    def end(self, worker: int, seconds: float | None) -> None:
        """The worker's job is over. `seconds` is None if it was cut short."""

    def trial(self, trial: Trial) -> None:
        """A candidate is done with one split."""

    def result(self, result: Result) -> None:
        """A candidate is done with all its splits."""

    def advise(self, find: Callable[[], str | None]) -> None:
        """`find` says how the search could be sooner. Any thread may ask, if it turns out long."""

    def note(self, text: str) -> None:
        """Something the user should know now, such as a crash or a resumed checkpoint."""
