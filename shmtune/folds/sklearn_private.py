"""The private scikit-learn functions that make a fold's fit and score the same as its own."""

import copy
from collections.abc import Callable
from typing import Any

import sklearn
from sklearn.metrics._scorer import _MultimetricScorer, _PassthroughScorer, _Scorer
from sklearn.model_selection._validation import _score as score
from sklearn.utils import _safe_indexing as take_rows
from sklearn.utils.metaestimators import _safe_split as split_rows
from sklearn.utils.validation import _check_method_params as take_params
from sklearn.utils.validation import _check_sample_weight as check_weights
from sklearn.utils.validation import _num_samples as count_rows

from shmtune.versions import version_of

__all__ = [
    "GRAM_SOLVER_DIFFERS",
    "LOG_LOSS_IN_FLOAT64",
    "NEIGHBOURS_NEED_NUMBERS",
    "WARNS_OF_MANY_LABELS",
    "calls_own_score",
    "centre_and_weigh",
    "check_weights",
    "count_rows",
    "encode_ridge_labels",
    "has_valid_params",
    "may_read_classes",
    "metric_names",
    "reads_predictions_only",
    "runs_no_user_code",
    "score",
    "searches_by_tree",
    "split_rows",
    "strict",
    "take_params",
    "take_rows",
    "with_metrics",
]

_VERSION = version_of(sklearn)
# Given a Gram matrix, Lasso's solver warns otherwise than on rows, and in 1.8 takes other steps.
GRAM_SOLVER_DIFFERS = _VERSION < (1, 9)
# `log_loss` takes the C library's logarithm in float64, and not NumPy's in the precision given.
LOG_LOSS_IN_FLOAT64 = _VERSION < (1, 9)
# With some metrics, brute force fails to count the votes for labels that are texts.
NEIGHBOURS_NEED_NUMBERS = _VERSION < (1, 9)
# Every metric of labels warns if most of more than 20 rows have a label of their own.
WARNS_OF_MANY_LABELS = _VERSION == (1, 7)


def metric_names(scorer: object) -> list[str] | None:
    """The metrics of a scorer made from a list or dict; None for any other."""
    return list(scorer._scorers) if isinstance(scorer, _MultimetricScorer) else None


def reads_predictions_only(scorer: object) -> bool:
    """Whether the scorer is sure to use nothing of an estimator but predictions and `score`."""
    if isinstance(scorer, _MultimetricScorer):
        return all(map(reads_predictions_only, scorer._scorers.values()))
    return scorer is None or type(scorer) in (_Scorer, _PassthroughScorer)


def may_read_classes(scorer: Any) -> bool:
    """Tell whether the scorer may ask for a probability or a decision value for each class."""
    if isinstance(scorer, _MultimetricScorer):
        return any(map(may_read_classes, scorer._scorers.values()))
    if type(scorer) is _Scorer:
        return bool(scorer._response_method != "predict")
    return scorer is not None and type(scorer) is not _PassthroughScorer


def runs_no_user_code(scorer: Any) -> bool:
    """Whether the scorer is made of scikit-learn's own metrics, or the estimator's `score`."""
    if isinstance(scorer, _MultimetricScorer):
        return all(map(runs_no_user_code, scorer._scorers.values()))
    if type(scorer) is _Scorer:
        return str(getattr(scorer._score_func, "__module__", "")).startswith("sklearn.")
    return scorer is None or type(scorer) is _PassthroughScorer


def strict(scorer: object) -> object:
    """The same scorer, raising what it would otherwise turn into `error_score`."""
    if isinstance(scorer, _MultimetricScorer):
        return _MultimetricScorer(scorers=scorer._scorers, raise_exc=True)
    return scorer


def calls_own_score(scorer: object) -> bool:
    return type(scorer) is _PassthroughScorer


def with_metrics(scorer: Any, swap: Callable[[Any], Any]) -> Any:
    """A copy of a scorer of scikit-learn's in which each metric is `swap(metric)`."""
    if type(scorer) is _MultimetricScorer:
        scorer = copy.copy(scorer)
        scorer._scorers = {name: with_metrics(one, swap) for name, one in scorer._scorers.items()}
    elif type(scorer) is _Scorer:
        scorer = copy.copy(scorer)
        scorer._score_func = swap(scorer._score_func)
    return scorer


def has_valid_params(estimator: Any) -> bool:
    """Whether the estimator's `fit` would accept each of its parameters."""
    try:
        estimator._validate_params()
    except ValueError:
        return False
    return True


def encode_ridge_labels(classifier: Any, X: Any, y: Any, weights: Any) -> tuple[Any, Any, Any]:
    """X, targets of -1 and 1, and weights by row and class. The classifier learns its classes."""
    X, _, weights, targets = classifier._prepare_data(X, y, weights, classifier.solver)
    return X, targets, weights


def centre_and_weigh(X: Any, y: Any, weights: Any, *, centre: bool, copy: bool) -> Any:
    """X and y as a linear model solves for them, and the means taken from each."""
    from sklearn.linear_model._base import _preprocess_data, _rescale_data

    X, y, *rest = _preprocess_data(X, y, fit_intercept=centre, copy=copy, sample_weight=weights)
    if weights is not None and _VERSION < (1, 8):  # which only centres
        X, y, _ = _rescale_data(X, y, weights, inplace=True)
    return X, y, *rest[:2]


def searches_by_tree(neighbours: Any) -> bool:
    """Whether a fitted neighbours model has a tree, which answers each query on its own."""
    return bool(neighbours._fit_method != "brute")
