"""Makes a scorer that gives the same scores sooner, by putting quick metrics in its place.

A quick metric is a usual one without its input checks, which take far longer than the arithmetic.
It gives the very float that its twin in scikit-learn gives. For any input on which the twin might
warn, raise or convert, it raises `Unusual`.
"""

import sys
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy
from sklearn import get_config, metrics
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.pipeline import Pipeline

from shmtune.folds.sklearn_private import (
    LOG_LOSS_IN_FLOAT64,
    WARNS_OF_MANY_LABELS,
    calls_own_score,
    with_metrics,
)

Array = NDArray[Any]

MAX_LABEL = 4096  # numeric labels are counted in a table of up to twice this size
LARGEST = 1e12  # sums of squares of smaller numbers do not overflow, even in float32


class Unusual(Exception):
    """The input is for scikit-learn's own metric to judge."""


def quickened(scorer: Any) -> Any:
    """Return a scorer with the same scores, warnings and errors."""
    return _OwnScore() if calls_own_score(scorer) else with_metrics(scorer, _quick_if_known)


class QuickMetric:
    """Stands for one of scikit-learn's metrics, which it calls on any unusual input.

    The first input of each kind goes to both, in case the installed version computes otherwise.
    """

    def __init__(self, twin: Callable[..., Any]) -> None:
        self._twin, (self._quick, self._keywords) = twin, QUICK[twin]
        self._agrees: dict[Hashable, bool] = {}
        # Scorers look for `pos_label` and `sample_weight` in the signature, on every call.
        self.__name__, self.__signature__ = twin.__name__, signature(twin)

    def __call__(self, *vectors: Any, **options: Any) -> Any:
        kind = (*(getattr(vector, "dtype", None) for vector in vectors), *options)
        if len(vectors) != 2 or options.keys() - self._keywords or self._agrees.get(kind) is False:
            return self._twin(*vectors, **options)
        try:
            score = self._quick(*vectors, **options)
        except Unusual:
            score = None
        if score is not None and kind in self._agrees:
            return score
        expected = self._twin(*vectors, **options)
        if score is not None:
            self._agrees[kind] = bool(score == expected)
        return expected


class _OwnScore:
    """`estimator.score`, which for most estimators is a known metric of their predictions."""

    def __init__(self) -> None:
        # A tool such as MLflow may have put its own in their place.
        accuracy, r2 = map(_quick_if_known, (metrics.accuracy_score, metrics.r2_score))
        self._metrics = {
            ClassifierMixin.score: accuracy,
            DummyClassifier.score: accuracy,
            RegressorMixin.score: r2,
            DummyRegressor.score: r2,
        }

    def __call__(self, estimator: Any, X: Any, *y: Any, **params: Any) -> Any:
        last = estimator
        while type(last) is Pipeline and not get_config()["enable_metadata_routing"]:
            last = last.steps[-1][1]
        metric = self._metrics.get(getattr(getattr(last, "score", None), "__func__", None))
        if metric is None or not y or params.keys() - {"sample_weight"}:
            return estimator.score(X, *y, **params)
        return metric(*y, estimator.predict(X), **params)


def _quick_if_known(metric: Callable[..., Any]) -> Callable[..., Any]:
    return QuickMetric(metric) if any(metric is twin for twin in QUICK) else metric


def accuracy(y_true: Any, y_pred: Any, sample_weight: Any = None) -> float:
    true, predicted = vector(y_true), vector(y_pred)
    are_plain = true.dtype.kind == predicted.dtype.kind == "i" and len(true) == len(predicted)
    if WARNS_OF_MANY_LABELS or not are_plain:
        _, (true, predicted) = encode(true, predicted)
    if sample_weight is None:
        return int(np.count_nonzero(true == predicted)) / len(true)
    return float(np.average(true == predicted, weights=weights(sample_weight, true)))


def balanced_accuracy(y_true: Any, y_pred: Any) -> float:
    _, hits, n_true, _ = _counts(y_true, y_pred)
    require(len(hits) > 1 and n_true.all())
    return float(np.mean(hits / n_true))


def _ratio(
    of_true: int,
    of_predicted: int,
    y_true: Any,
    y_pred: Any,
    *,
    average: Any = "binary",
    pos_label: Any = 1,
) -> float:
    """Hits over true rows (recall), over predicted rows (precision), or over both (F1)."""
    labels, hits, n_true, n_predicted = _counts(y_true, y_pred)
    above, below = (of_true + of_predicted) * hits, of_true * n_true + of_predicted * n_predicted
    if average == "binary":
        require(len(labels) <= 2 and type(pos_label) in (int, str) and pos_label in labels)
        above, below = above[[labels.index(pos_label)]], below[[labels.index(pos_label)]]
    else:
        require(average in ("micro", "macro", "weighted") and pos_label in (None, 1))
    if average == "micro":
        above, below = above.sum(keepdims=True), below.sum(keepdims=True)
    require(below.all())
    return float(np.average(above / below, weights=n_true if average == "weighted" else None))


def _counts(y_true: Any, y_pred: Any) -> tuple[list[Any], Array, Array, Array]:
    """The labels that occur, and for each its hits, true rows and predicted rows."""
    labels, (true, predicted) = encode(y_true, y_pred)
    hits, n_true, n_predicted = (
        np.bincount(codes, minlength=len(labels))
        for codes in (true[true == predicted], true, predicted)
    )
    (occur,) = np.nonzero(n_true + n_predicted)
    return [labels[code] for code in occur.tolist()], hits[occur], n_true[occur], n_predicted[occur]


def log_loss(y_true: Any, y_proba: Any, sample_weight: Any = None) -> float:
    true, n_classes = _ranks(y_true)
    require(type(y_proba) is np.ndarray and y_proba.dtype in (np.float32, np.float64))
    chances = np.column_stack([1 - y_proba, y_proba]) if y_proba.ndim == 1 else y_proba
    require(n_classes > 1 and chances.shape == (len(true), n_classes))
    require(chances.min() >= 0 and chances.max() <= 1)
    eps = np.finfo(chances.dtype).eps
    require(abs(chances.sum(axis=1) - 1).max() < np.sqrt(eps) / 2)
    given = np.clip(chances[np.arange(len(true)), true], eps, 1 - eps)
    logs = xlogy(1.0, given.astype(np.float64)) if LOG_LOSS_IN_FLOAT64 else np.log(given)
    return float(np.average(-logs, weights=weights(sample_weight, true)))


def roc_auc(y_true: Any, y_score: Any) -> float:
    (true, n_classes), scores = _ranks(y_true), numbers(y_score)
    require(n_classes == 2 and scores.dtype == np.float64 and len(scores) == len(true))
    order = np.argsort(-scores)
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(true) - 1)  # of equal scores
    positives = np.cumsum(true[order])[ends]
    negatives = ends + 1 - positives
    if len(ends) > 2:  # the twin keeps the curve's corners only, which decides the rounding
        corners = (
            np.concatenate([[True], np.diff(negatives, 2) | np.diff(positives, 2), [True]]) != 0
        )
        positives, negatives = positives[corners], negatives[corners]
    x, y = np.append(0, negatives) / negatives[-1], np.append(0, positives) / positives[-1]
    return float(np.sum((x[1:] - x[:-1]) * (y[1:] + y[:-1]) / 2.0))


def _ranks(y_true: Any) -> tuple[Array, int]:
    """Each row's place among the sorted labels that occur, and their number."""
    _, (codes,) = encode(y_true)
    places = np.cumsum(np.bincount(codes) > 0)
    return places[codes] - 1, int(places[-1])


def r2(y_true: Any, y_pred: Any, sample_weight: Any = None) -> float:
    true, predicted, weight = _columns(y_true, y_pred, sample_weight)
    factor = 1.0 if weight is None else weight[:, None]
    missed = np.sum(factor * (true - predicted) ** 2, axis=0)
    spread = np.sum(factor * (true - np.average(true, axis=0, weights=weight)) ** 2, axis=0)
    require(len(true) > 1 and spread[0] > 0)
    return float((1 - missed / spread)[0])


def _mean_error(
    of_row: Callable[[Array], Array],
    of_mean: Callable[[Array], Array],
    y_true: Any,
    y_pred: Any,
    sample_weight: Any = None,
) -> float:
    true, predicted, weight = _columns(y_true, y_pred, sample_weight)
    return float(of_mean(np.average(of_row(true - predicted), axis=0, weights=weight))[0])


def _columns(y_true: Any, y_pred: Any, sample_weight: Any) -> tuple[Array, Array, Array | None]:
    true, predicted = vector(y_true), numbers(y_pred)
    true = numbers(true.astype(predicted.dtype) if true.dtype.kind in "iu" else true)
    # Versions of scikit-learn differ on which precision wins where they are mixed.
    require(true.dtype == predicted.dtype and len(true) == len(predicted))
    require(sample_weight is None or true.dtype == np.float64)
    return true[:, None], predicted[:, None], weights(sample_weight, true)


_AVERAGING = frozenset({"average", "pos_label"})
_WEIGHTS = frozenset({"sample_weight"})

# By its twin: each metric, and the keyword arguments that it knows.
QUICK: dict[Callable[..., Any], tuple[Callable[..., float], frozenset[str]]] = {
    metrics.accuracy_score: (accuracy, _WEIGHTS),
    metrics.balanced_accuracy_score: (balanced_accuracy, frozenset()),
    metrics.f1_score: (partial(_ratio, 1, 1), _AVERAGING),
    metrics.precision_score: (partial(_ratio, 0, 1), _AVERAGING),
    metrics.recall_score: (partial(_ratio, 1, 0), _AVERAGING),
    metrics.log_loss: (log_loss, _WEIGHTS),
    metrics.roc_auc_score: (roc_auc, frozenset()),
    metrics.r2_score: (r2, _WEIGHTS),
    metrics.mean_squared_error: (partial(_mean_error, np.square, np.asarray), _WEIGHTS),
    metrics.root_mean_squared_error: (partial(_mean_error, np.square, np.sqrt), _WEIGHTS),
    metrics.mean_absolute_error: (partial(_mean_error, np.abs, np.asarray), _WEIGHTS),
}


def require(ordinary: object) -> None:
    if not ordinary:
        raise Unusual


def vector(values: Any) -> Array:
    pandas = sys.modules.get("pandas")
    if pandas and type(values) is pandas.Series:
        require(isinstance(values.dtype, (np.dtype, pandas.StringDtype)))
        values = values.to_numpy()
    require(type(values) is np.ndarray and values.ndim == 1 and len(values))
    return values


def numbers(values: Any) -> Array:
    array = vector(values)
    require(array.dtype in (np.float32, np.float64) and np.abs(array).max() < LARGEST)
    return array


def weights(sample_weight: Any, rows: Array) -> Array | None:
    if sample_weight is None:
        return None
    array = numbers(sample_weight)
    require(array.dtype == np.float64 and len(array) == len(rows))
    require(array.min() >= 0 and array.any())
    return array


def encode(*labelled: Any) -> tuple[Sequence[Any], list[Array]]:
    """Sorted labels, among them all that occur, and each vector as places in that list."""
    arrays = [vector(each) for each in labelled]
    require(all(len(array) == len(arrays[0]) for array in arrays))
    if all(array.dtype.kind in "biuf" for array in arrays):
        labels, codes = _encode_numbers(arrays)
    else:
        require(all(array.dtype.kind in "UO" for array in arrays))
        labels, codes = _encode_names([array.tolist() for array in arrays])
    if WARNS_OF_MANY_LABELS and 20 < len(arrays[0]) < 2 * len(labels):
        require(all(2 * len(np.unique(each)) <= len(each) for each in codes))
    return labels, codes


def _encode_numbers(arrays: list[Array]) -> tuple[Sequence[Any], list[Array]]:
    bounds = [bound.item() for array in arrays for bound in (array.min(), array.max())]
    require(all(abs(bound) < MAX_LABEL for bound in bounds))
    whole = [array.astype(np.intp, copy=False) for array in arrays]
    require(all(a.dtype.kind != "f" or (a == w).all() for a, w in zip(arrays, whole, strict=True)))
    low, high = int(min(bounds)), int(max(bounds))
    return range(low, high + 1), [codes - low for codes in whole] if low else whole


def _encode_names(lists: list[list[Any]]) -> tuple[Sequence[Any], list[Array]]:
    require(all(set(map(type, names)) == {str} for names in lists))
    labels = sorted(set().union(*lists))
    place = {label: code for code, label in enumerate(labels)}
    return labels, [np.fromiter(map(place.get, names), np.intp, len(names)) for names in lists]
