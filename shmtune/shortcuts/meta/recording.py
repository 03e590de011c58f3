"""Learns the fits that a meta-estimator makes on a fold, and the predictions that it asks of them.

These wrappers only take rows of X and hand them on. So they can run on a column of row numbers,
with stand-ins for the inner models. The fold's training rows are numbered first, then its test
rows.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from copy import copy
from dataclasses import dataclass
from functools import cache, partial, wraps
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.metrics import get_scorer
from sklearn.utils import Tags, get_tags

from shmtune.estimators import MetaAdapter
from shmtune.folds.fitting import limit_threads
from shmtune.folds.fold import Fold, Rows
from shmtune.folds.inner import RecordedFit, count_sides
from shmtune.folds.scoring import quickened
from shmtune.folds.sklearn_private import with_metrics
from shmtune.records import Params
from shmtune.shortcuts.contract import Declined
from shmtune.shortcuts.draws import Seed, drawing_from
from shmtune.shortcuts.equality import digest
from shmtune.shortcuts.meta.intercepting import InnerFit, fit_wrapper

RESPONSES = ("predict", "predict_proba", "decision_function")  # that scorers and wrappers ask for
# scikit-learn's `Parallel` empties and refills the process's warning filters for each task, even
# with one job. So the threads of a brief search take turns at the wrappers' own code.
_TURN = threading.RLock()

Respond = Callable[[str, Rows], Any]  # from a method's name and row numbers to its result


class StandIn:
    """Takes the place of a fitted model. It has that model's tags and methods of prediction."""

    def __init__(self, tags: Tags, methods: Iterable[str], respond: Respond, classes: Any) -> None:
        self._tags = tags
        for name in methods:
            setattr(self, name, _method(name, respond))
        if classes is not None:
            self.classes_ = classes

    def fit(self, X: Any, y: Any) -> None:
        """Decline. scikit-learn takes only what has this method for an estimator."""
        raise Declined("the wrapper fits one model twice")

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Tags:
        return self._tags


def responses_of(estimator: Any) -> tuple[str, ...]:
    """Return the names of the methods by which the estimator predicts."""
    return tuple(name for name in (*RESPONSES, "predict_log_proba") if hasattr(estimator, name))


def _method(name: str, respond: Respond) -> Callable[[Any], Any]:
    def method(X: Any) -> Any:
        return respond(name, X[:, 0])

    method.__name__ = name  # by which scikit-learn tells the methods apart
    return method


@dataclass(frozen=True)
class Runner:
    """Fits wrappers of one kind on a fold, so that each of them makes the same inner fits."""

    adapter: MetaAdapter
    seed: Seed | None  # if the wrapper may draw, as a shuffling splitter without a seed does
    is_foreign: bool  # whether the wrapper itself runs the user's code

    def on_rows(self, wrapper: Any, fold: Fold, fit: InnerFit) -> None:
        """Fit the wrapper on the fold's training rows."""
        with self._drawing(fold):
            fit_wrapper(self.adapter, wrapper, fold.X_train, fold.y_train, fold.fit_params, fit)

    def on_numbers(self, wrapper: Any, fold: Fold, fit: InnerFit) -> Fold:
        """Fit the wrapper on row numbers, and return the fold on which it is to be scored."""
        n_train, n_test = count_sides(fold)
        numbers = np.arange(n_train + n_test).reshape(-1, 1)
        if getattr(wrapper, "n_jobs", 1) is None:  # a stand-in predicts in this process only
            wrapper.n_jobs = 1
        if isinstance(getattr(wrapper, "scoring", None), str):
            wrapper.scoring = _quick_scorer(wrapper.scoring)  # it is called for each threshold
        numbered = fold.replace(X_train=numbers[:n_train], X_test=numbers[n_train:])
        if self.is_foreign:  # then it is not on those threads
            self.on_rows(wrapper, numbered, fit)
            return numbered
        _in_turn(self.on_rows)(wrapper, numbered, fit)
        fitted = copy(wrapper)
        vars(wrapper).update(
            {name: _in_turn(getattr(fitted, name)) for name in responses_of(fitted)}
        )
        return numbered

    @contextmanager
    def _drawing(self, fold: Fold) -> Iterator[None]:
        seed = self.seed and self.seed.on(fold, "wrapper")
        may_be_on_threads = not self.is_foreign
        with nullcontext() if seed is None else drawing_from(seed, may_be_on_threads, fold.on_draw):
            yield


def _in_turn(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(*given: Any, **options: Any) -> Any:
        with _TURN:
            return method(*given, **options)

    return call


@cache
def _quick_scorer(name: str) -> Any:
    return quickened(get_scorer(name))


def record(
    runner: Runner, example: Any, fold: Fold, train_scores: bool, per_class: bool
) -> list[RecordedFit]:
    """Return the inner fits of a wrapper like `example`, as it is fitted and then scored."""
    wrapper, fits = clone(example), list[RecordedFit]()
    limit_threads(wrapper, 1)
    inner = getattr(wrapper, runner.adapter.inner)
    if hasattr(wrapper, "scoring"):  # whose metric could warn about predictions that are made up
        wrapper.scoring = with_metrics(get_scorer(wrapper.scoring), _always_zero)

    def fit(X: Any, y: Any, params: Params) -> StandIn:
        fits.append(RecordedFit(X[:, 0], copy(y), params))
        classes = np.unique(y) if is_classifier(inner) else None
        respond = partial(_note_and_make_up, fits[-1], classes)
        return StandIn(get_tags(inner), responses_of(inner), respond, classes)

    before = digest(fold.y_train) if runner.is_foreign else None
    numbered = runner.on_numbers(wrapper, fold, fit)
    if runner.is_foreign and digest(fold.y_train) != before:
        raise Declined("the wrapper's function writes into y")
    for name in RESPONSES if per_class else RESPONSES[:1]:
        if hasattr(wrapper, name):
            getattr(wrapper, name)(numbered.X_test)
            if train_scores:
                getattr(wrapper, name)(numbered.X_train)
    if not fits or not all(each.asked for each in fits):
        raise Declined("the wrapper makes no use of its estimator")
    return fits


def _always_zero(metric: Callable[..., Any]) -> Callable[..., float]:
    return wraps(metric)(lambda *given, **options: 0.0)


def _note_and_make_up(fit: RecordedFit, classes: Any, name: str, rows: Rows) -> Any:
    """Note the request, and answer with values that any wrapper accepts without a warning."""
    fit.note(name, rows)
    if name == "predict":
        return np.asarray(fit.y)[np.arange(len(rows)) % len(fit.rows)]
    first, n_others = np.linspace(0.25, 0.75, len(rows)), max(len(classes) - 1, 1)
    if name == "decision_function" and len(classes) <= 2:
        return first - 0.5
    return np.column_stack([first, *[(1 - first) / n_others] * n_others])
