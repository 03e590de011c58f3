"""What a shortcut is given, and what it gives back.

    caller:  Shortcut(candidates, setting) -> a Group or a Refusal for the candidates it knows
    worker:  group.stages, once per fold  -> group.method.fit(...) -> a Fitted per member

If a stage or a method raises, the members that are left are planned again without that shortcut,
and in the end get plain fits. So a shortcut never handles bad input: it only has to notice it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from shmtune.folds.fitting import build, fit_on_fold
from shmtune.folds.fold import Fold, Stage, take
from shmtune.folds.problem import count_columns
from shmtune.folds.sklearn_private import count_rows
from shmtune.records import Params, ProgressCallback

_SAMPLED_LABELS = 50_000


@dataclass(frozen=True)
class Candidate:
    """One set of parameters for an estimator. `index` is its number in the run."""

    index: int
    base: Any  # unfitted; look at its type before paying for `estimator`
    params: Params

    @cached_property
    def estimator(self) -> Any:
        """A fresh, unfitted estimator with the candidate's parameters."""
        return build(self.base, self.params)


@dataclass(frozen=True)
class Setting:
    """What is known of a search before any fold is made."""

    X: Any  # the whole matrix; None behind a pipeline's transformers, where it is not known yet
    y: Any
    fit_params: Params
    n_train: int  # rows of the largest training fold
    n_test: int
    n_columns: int  # a guess where X is None or has no columns
    n_splits: int
    needs_estimator: bool  # a scorer may look inside the estimator, so no cached predictor will do
    train_scores: bool
    memory: int  # bytes that stages and one job may take
    excluded: frozenset[str] = frozenset()  # names of methods that have failed on these candidates
    patience: int | None = None  # if set, every fit must stop early on `fold.stopping`
    resource: str | None = None  # a parameter that will be larger when a candidate comes again
    open_ended: bool = False  # more candidates will follow, and `lasting` stages are kept for them
    per_class: bool = True  # a scorer may ask for a probability or a decision value for each class
    kept: dict[type, Any] = field(default_factory=dict)  # by shortcuts, for later candidates
    knows_width: bool = True  # false behind transformers that may add columns, or take any time
    time_budget: float | None = None  # seconds, after which the search ends
    remembers: bool = False  # later calls may reuse the stages that have a `made_from`

    @cached_property
    def n_targets(self) -> int:
        """The number of columns in y, or 1 if it has none."""
        first = self.y[0] if isinstance(self.y, list | tuple) and self.y else None
        return len(first) if isinstance(first, list | tuple | np.ndarray) else count_columns(self.y)

    @cached_property
    def n_classes(self) -> int:
        """A guess at the number of distinct values in y, from a sample of its rows."""
        return max(2, len(self._label_counts))

    @cached_property
    def n_balanced(self) -> int:
        """A guess at the training rows, once each class has as many as the largest."""
        counts = self._label_counts.values() or [1]
        return self.n_train * len(counts) * max(counts) // sum(counts)

    @cached_property
    def _label_counts(self) -> Counter[Any]:
        try:
            n_rows = count_rows(self.y)
            step = n_rows * self.n_targets // _SAMPLED_LABELS + 1
            rows = np.arange(0, n_rows - step + 1, step)
            # Labels may be periodic, so each row is drawn from its own stretch.
            rows += np.random.default_rng(0).integers(step, size=len(rows))
            return Counter(np.asarray(take(self.y, rows)).ravel().tolist())
        except (TypeError, ValueError):  # a plain fit will say what is wrong with y
            return Counter()


@dataclass(frozen=True)
class Fitted:
    """One member, ready to be scored. The model need only last until the next is asked for."""

    position: int  # among the estimators that `fit` was given
    model: Any  # a fitted estimator or a `CachedPredictor`
    fold: Fold | None = None  # whose X the model expects, if not that of the job's fold
    n_rounds: int | None = None
    seconds: float | None = None  # by default, the time since the member before
    twins: tuple[int, ...] = ()  # positions of equal members, which get the same scores
    warm_state: Any = None  # if `fold.keeps`, whatever lets a later fit go on from here; picklable


class Method(Protocol):
    """Fits the members of a group on one fold, in a worker. Methods are pickled."""

    @property
    def name(self) -> str:
        """As `trials_["method"]` shows it. Methods that wrap another join names with "+"."""

    @property
    def compiled(self) -> bool:
        """Whether it leaves the GIL alone and gives the same result on any number of threads."""
        return False

    @property
    def answers_late(self) -> bool:
        """Whether short members wait for the longest, so other methods may beat a timeout."""
        return False

    def fit(
        self, estimators: Sequence[Any], fold: Fold, on_progress: ProgressCallback
    ) -> Iterator[Fitted]: ...


class Plain(Method):
    """Takes no shortcut: each member gets its estimator's own `fit`."""

    name = "plain"

    def fit(
        self, estimators: Sequence[Any], fold: Fold, on_progress: ProgressCallback
    ) -> Iterator[Fitted]:
        for position, estimator in enumerate(estimators):
            n_rounds, warm_state = fit_on_fold(estimator, fold, on_progress)
            yield Fitted(position, estimator, n_rounds=n_rounds, warm_state=warm_state)


PLAIN = Plain()


@dataclass(frozen=True)
class Group:
    """Candidates that one job serves on each fold."""

    method: Method
    members: tuple[int, ...]  # `Candidate.index` of each
    stages: tuple[Stage, ...] = ()
    cost: float = 1.0  # a guess at the job's time, comparable among groups of one method
    scratch: int | None = None  # a guess at the job's private bytes; None is as for a plain fit
    slices_X: bool = True  # whether its first stage, or else its method, reads `fold.X_train`


@dataclass(frozen=True)
class Refusal:
    """Why a shortcut that knows the estimator's type will not serve some candidates."""

    members: tuple[int, ...]
    reason: str


@dataclass(frozen=True)
class Choice:
    """The groups that hold each candidate once, and why some shortcuts have declined."""

    groups: list[Group]
    refusals: list[Refusal]
    notes: tuple[str, ...] = ()  # for the plan, on parameters that have no effect


class Declined(Exception):
    """Raised in a worker by a shortcut that finds it cannot be exact. The message says why."""


class RefitOptions(NamedTuple):
    """How the winner is fitted on all the data."""

    n_threads: int  # that a shortcut may use; the estimator's own `fit` keeps its `n_jobs`
    shortcuts: bool  # whether one may do it
    n_calls: int | None = None  # of `partial_fit`, in place of one of `fit`


Shortcut = Callable[[Sequence[Candidate], Setting], Iterable[Group | Refusal]]
Choose = Callable[[Sequence[Candidate], Setting], Choice]  # for shortcuts that wrap the others
