"""Estimates a model's score on rows that had no say in choosing it, beside a baseline's."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import confusion_matrix, get_scorer

from shmtune.cli.job import TuningJob
from shmtune.cli.splitting import Rows
from shmtune.cli.table import TrainingData
from shmtune.folds.scoring import quickened
from shmtune.report.assessment import Estimate
from shmtune.search.portfolio.blend import Member, best_on
from shmtune.shortcuts.cached_predictor import CachedClassifier, CachedRegressor, Side

MOST_ROWS = 100_000  # that are scored
_RESAMPLES = 30
_MOST_CLASSES, _MOST_POINTS = 30, 1500  # in the report
_METHODS = "predict", "predict_proba", "decision_function"


def chosen_without_check(job: TuningJob, members: list[Member]) -> list[Member]:
    """Return the model that the search would have chosen, had it not scored the check's rows."""
    table, family = job.table, members[0].family
    assert table.check is not None and family.standings is not None
    others = [np.setdiff1d(test, table.check[1]) for _, test in table.cv]
    if sum(map(len, others)) == sum(len(test) for _, test in table.cv):
        return members
    if len(others) == 1:
        return [best_on(family, table.y, others[0])]
    means = family.standings.scores[:, [len(rows) > 0 for rows in others]].mean(axis=1)
    return [Member(family, max(sorted(family.leaders), key=means.__getitem__))]


def estimate_of(model: Any, table: TrainingData, metric: str, kind: str) -> Estimate:
    """Score a model that was fitted on the training rows of the table's check."""
    assert table.check is not None
    train, rows = table.check
    has_classes = table.scored_classes is not None
    firsts = np.unique(table.y[rows], return_index=True)[1] if has_classes else np.empty(0, int)
    rows = np.union1d(rows[:: -(-len(rows) // MOST_ROWS)], rows[firsts])
    X, y = table.part(rows)
    answers = _Answers(model, table.frames.whole(X))
    score = _scorer(metric, y, has_classes)
    is_absolute = "absolute" in metric
    dummy = (
        DummyClassifier()
        if has_classes
        else DummyRegressor(strategy="median" if is_absolute else "mean")
    )
    dummy.fit(train, table.y[train])
    groups = np.arange(len(y)) if table.groups is None else table.groups[rows]
    everything, predicted = np.arange(len(y)), answers("predict")
    with warnings.catch_warnings(action="ignore"):  # such as that the baseline names one class
        resampled = [
            score(answers, each) for each in _resamples(groups, y if has_classes else None)
        ]
        scores = score(answers, everything), score(_Answers(dummy, rows), everything)
    labels, outcomes = _outcomes(y, predicted, table.scored_classes)
    return Estimate(scores[0], float(np.std(resampled)), scores[1], len(y), kind, labels, outcomes)


class _Answers:
    """Asks a model each question about the rows once."""

    def __init__(self, model: Any, X: Any) -> None:
        self._model, self._X, self._known = model, X, dict[str, NDArray[Any]]()
        self.methods = [name for name in _METHODS if hasattr(model, name)]

    def __call__(self, method: str) -> NDArray[Any]:
        if method not in self._known:
            self._known[method] = self._ask(method)
        return self._known[method]

    def _ask(self, method: str) -> NDArray[Any]:
        if method == "predict" and getattr(self._model, "voting", None) == "soft":
            return self("predict_proba").argmax(axis=1)  # rather than ask every member again
        values = np.asarray(getattr(self._model, method)(self._X))
        if method == "predict_proba":
            return values / values.sum(axis=1, keepdims=True)
        return values.ravel() if method == "predict" else values


def _scorer(metric: str, y: NDArray[Any], has_classes: bool) -> Callable[[_Answers, Rows], float]:
    scorer, classes = quickened(get_scorer(metric)), np.unique(y)

    def score(answers: _Answers, rows: Rows) -> float:
        def answer(method: str) -> Callable[[Side], NDArray[Any]]:
            return lambda _: answers(method)[rows]

        given = {method: answer(method) for method in answers.methods}
        model = CachedClassifier(classes, **given) if has_classes else CachedRegressor(**given)
        return float(scorer(model, Side.TEST, y[rows]))

    return score


def _resamples(groups: NDArray[Any], classes: NDArray[Any] | None) -> Iterator[Rows]:
    """Draw groups with replacement. A row of each class stays, as metrics need them all."""
    random, owners = np.random.default_rng(0), np.unique(groups, return_inverse=True)[1]
    n_groups = owners.max() + 1
    for _ in range(_RESAMPLES):
        counts = np.bincount(random.integers(n_groups, size=n_groups), minlength=n_groups)[owners]
        if classes is not None:
            firsts = np.unique(classes, return_index=True)[1]
            counts[firsts[np.bincount(classes, counts) == 0]] = 1
        yield np.repeat(np.arange(len(owners)), counts)


def _outcomes(
    y: NDArray[Any], predicted: NDArray[Any], classes: NDArray[Any] | None
) -> tuple[list[str] | None, list[list[float]]]:
    if classes is None:
        step = -(-len(y) // _MOST_POINTS)
        is_drawn = (np.arange(len(y)) % step == 0) & np.isfinite(predicted)
        return None, [y[is_drawn].tolist(), predicted[is_drawn].tolist()]
    common = np.sort(np.argsort(-np.bincount(y), kind="stable")[:_MOST_CLASSES])
    counts = confusion_matrix(y, predicted.astype(y.dtype), labels=common)
    return [str(label) for label in classes[common]], counts.tolist()
