"""The tree engine's stage and methods, in a worker: rows are ranked once, and then grown on."""

import copy
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from sklearn.base import is_classifier
from sklearn.utils import check_random_state

from shmtune import memory
from shmtune.folds.fold import Fold
from shmtune.records import ProgressCallback
from shmtune.shortcuts import first_use
from shmtune.shortcuts.cached_predictor import (
    CachedClassifier,
    CachedPredictor,
    CachedRegressor,
    Side,
)
from shmtune.shortcuts.contract import Declined, Fitted
from shmtune.shortcuts.trees import costs
from shmtune.trees import probe
from shmtune.trees.ensemble import Continuation, Ensemble
from shmtune.trees.fitting import start_ensemble
from shmtune.trees.ranking import Part, Ranks, is_plain_array, rank_columns, read_matrix
from shmtune.trees.recipe import Array, Uncovered, count_trees


class Ranked(NamedTuple):
    """A fold's ranks, and the attributes that an estimator learns from its X."""

    ranks: Ranks
    learnt: dict[str, Any]
    is_whole: bool  # they are of all the data, and each fold picks its rows


@contextmanager
def _declining(on_progress: ProgressCallback) -> Iterator[None]:
    try:
        with first_use.using("trees", on_progress):
            yield
    except Uncovered as reason:
        raise Declined(str(reason)) from reason


def rank_fold(
    example: Any, room: int, all_rows: bool, fold: Fold, on_progress: ProgressCallback
) -> Ranked:
    """Rank the training rows and the test rows together, or all rows, into shared memory."""
    reader, is_whole = copy.copy(example), all_rows and fold.whole
    with _declining(on_progress):
        if is_whole:
            parts = [Part(read_matrix(reader, fold.data.X, reset=True))]
        elif fold.whole and is_plain_array(fold.data.X):
            X = read_matrix(reader, fold.data.X, reset=True)
            parts = [Part(X, fold.train), Part(X, fold.test)]
        else:
            train = read_matrix(reader, fold.X_train, reset=True)
            parts = [Part(train), Part(read_matrix(reader, fold.X_test, reset=False))]
        # Only now is the width behind a transformer known.
        table = costs.Table(sum(part.n_rows for part in parts), 0, parts[0].matrix.shape[1], 0)
        if costs.ranks_bytes(table) > room:
            raise Uncovered(costs.NO_ROOM)
        ranks = rank_columns(parts, 1, on_progress, memory.empty)
    learnt = {name: getattr(reader, name) for name in vars(reader) - vars(example).keys()}
    return Ranked(ranks, learnt, is_whole)


def predictions(
    estimators: Sequence[Any],
    fold: Fold,
    train_scores: bool,
    keeps: bool,
    on_progress: ProgressCallback,
) -> Iterator[Fitted]:
    """Yield each member's predictions as soon as it has its trees, none of which is kept."""
    clock = _Clock()
    with _declining(on_progress):
        ensemble = _start(estimators, fold)
        n_train, n_rows = ensemble.ranks.n_train, ensemble.ranks.n_rows
        rows = range(0 if train_scores else n_train, n_rows)
        sides = {Side.TRAIN: slice(n_train), Side.TEST: slice(n_train - rows.start, None)}
        earlier = fold.earlier_state if isinstance(fold.earlier_state, Continuation) else None
        for found in ensemble.predict(rows, _count_threads(estimators), on_progress, earlier):
            first, *twins = found.positions
            outputs = {side: found.outputs[at] for side, at in sides.items()}
            with clock.stopped():
                yield Fitted(
                    first,
                    _cached_predictor(ensemble, outputs),
                    n_rounds=_count_rounds(estimators[first]),
                    seconds=clock.seconds / len(ensemble.wanted),
                    twins=tuple(twins),
                    warm_state=found.continuation if keeps else None,
                )


def real_models(
    estimators: Sequence[Any], fold: Fold, on_progress: ProgressCallback
) -> Iterator[Fitted]:
    """Yield each member as its own `fit` would leave it."""
    clock = _Clock()
    with _declining(on_progress):
        ensemble = _start(estimators, fold)
        models = ensemble.export(lambda: fold.X_train, _count_threads(estimators), on_progress)
        for position, model in models:
            vars(model).update(fold.derived.learnt)
            with clock.stopped():
                yield Fitted(position, model, n_rounds=_count_rounds(model), seconds=clock.seconds)


class _Clock:
    """Counts the time of a job, less that of scoring its members."""

    def __init__(self) -> None:
        self.seconds, self._since = 0.0, time.perf_counter()

    @contextmanager
    def stopped(self) -> Iterator[None]:
        self.seconds += time.perf_counter() - self._since
        yield
        self._since = time.perf_counter()


def _start(estimators: Sequence[Any], fold: Fold) -> Ensemble:
    weights = fold.fit_params.get("sample_weight")
    generator = check_random_state(estimators[0].random_state)
    ranks = fold.derived.ranks
    if fold.derived.is_whole:
        ranks = ranks.pick(fold.train, fold.test)
    ensemble = start_ensemble(estimators, ranks, fold.y_train, weights, generator)
    probe.check(ensemble, weights is not None)
    return ensemble


def _count_threads(estimators: Sequence[Any]) -> int:
    return getattr(estimators[0], "n_jobs", None) or 1


def _count_rounds(estimator: Any) -> int | None:
    return count_trees(estimator) if hasattr(estimator, "n_estimators") else None


def _cached_predictor(ensemble: Ensemble, outputs: dict[Side, Array]) -> CachedPredictor:
    def answer(method: Callable[[Array], Array], side: Side) -> Array:
        return method(outputs[side])

    answers = {name: partial(answer, method) for name, method in ensemble.answers().items()}
    if is_classifier(ensemble.model):
        return CachedClassifier(ensemble.model.classes_, **answers)
    return CachedRegressor(**answers)
