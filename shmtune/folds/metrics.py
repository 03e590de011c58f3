"""The usual metrics without their input checks, which take far longer than the arithmetic.

Each gives the very float that its twin in scikit-learn gives. For any input on which the twin
might warn, raise or convert, it raises `Unusual`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn import metrics

from shmtune.folds.metrics_input import Array, encode, numbers, require, vector, weights


def accuracy(y_true: Any, y_pred: Any, sample_weight: Any = None) -> float:
    true, predicted = vector(y_true), vector(y_pred)
    if not (true.dtype.kind == predicted.dtype.kind == "i" and len(true) == len(predicted)):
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
    return float(np.average(-np.log(given), weights=weights(sample_weight, true)))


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
