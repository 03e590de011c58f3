"""The private scikit-learn functions that make a fold's fit and score the same as its own."""

from typing import Any

from sklearn.metrics._scorer import _MultimetricScorer, _PassthroughScorer, _Scorer
from sklearn.model_selection._validation import _score as score
from sklearn.utils import _safe_indexing as take_rows
from sklearn.utils.metaestimators import _safe_split as split_rows
from sklearn.utils.validation import _check_method_params as take_params
from sklearn.utils.validation import _num_samples as count_rows

__all__ = [
    "count_rows",
    "keep_iterations",
    "metric_names",
    "reads_predictions_only",
    "score",
    "split_rows",
    "strict",
    "take_params",
    "take_rows",
]


def metric_names(scorer: object) -> list[str] | None:
    """The metrics of a scorer made from a list or dict; None for any other."""
    return list(scorer._scorers) if isinstance(scorer, _MultimetricScorer) else None


def reads_predictions_only(scorer: object) -> bool:
    """Whether the scorer is sure to use nothing of an estimator but predictions and `score`."""
    if isinstance(scorer, _MultimetricScorer):
        return all(map(reads_predictions_only, scorer._scorers.values()))
    return type(scorer) in (_Scorer, _PassthroughScorer)


def strict(scorer: object) -> object:
    """The same scorer, raising what it would otherwise turn into `error_score`."""
    if isinstance(scorer, _MultimetricScorer):
        return _MultimetricScorer(scorers=scorer._scorers, raise_exc=True)
    return scorer


def keep_iterations(model: Any, count: int) -> None:
    """Make a fitted histogram booster forget all but its first iterations."""
    model._predictors = model._predictors[:count]
