"""Makes a scorer that gives the same scores sooner, by putting quick metrics in its place."""

from collections.abc import Callable, Hashable
from inspect import signature
from typing import Any

from sklearn import get_config
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.pipeline import Pipeline

from shmtune.folds.metrics import QUICK
from shmtune.folds.metrics_input import Unusual
from shmtune.folds.sklearn_private import calls_own_score, with_metrics


def quickened(scorer: Any) -> Any:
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
        accuracy, r2 = QuickMetric(accuracy_score), QuickMetric(r2_score)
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
