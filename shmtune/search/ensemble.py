"""Makes one of scikit-learn's voting models of a search's candidates: chosen, weighed, refitted."""

import copy
import math
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.utils import check_scalar

from shmtune.backends.select import Arguments
from shmtune.estimators import final_step
from shmtune.folds import fitting
from shmtune.folds.fold import Rows
from shmtune.folds.problem import Problem
from shmtune.folds.scoring import quickened
from shmtune.folds.sklearn_private import (
    count_rows,
    may_read_classes,
    reads_predictions_only,
    take_params,
)
from shmtune.records import Params
from shmtune.report import watch
from shmtune.search import sklearn_private as private
from shmtune.search.base import refit_on, refit_params
from shmtune.search.predictions import KeptPredictions, Predicted, dense
from shmtune.search.selection import Array, Judge, cross_predict, select
from shmtune.search.task import Task
from shmtune.search.tracking import untracked
from shmtune.search.voting import blendable, judge_of, voting_model
from shmtune.usercode.patches import find_patches

_USUAL_SCORES = "ClassifierMixin.score", "RegressorMixin.score"  # which the voting models have


def ensemble_of(
    search: Any, kept: KeptPredictions, arguments: Arguments, size: int, scoring: Any
) -> Any:
    """Do what `Search.ensemble` says."""
    check_scalar(size, "size", (int, np.integer), min_val=1)
    pool, classifies = _pool(kept, search._blendable())
    X, y, fit_params = arguments
    # As the search would see the arguments, if this were its only metric.
    asking = copy.copy(search)
    asking.estimator, asking.refit = kept.estimator, False
    asking.scoring = _ranking_metric(search) if scoring is None else scoring
    with (
        untracked(),
        watch(search.progress, f"Ensemble of {search._title}") as listener,
        Task.open(asking, (X, _as_vector(y), fit_params), listener) as task,
    ):
        blending = _Blending(kept, task.problem, pool, classifies)
        blending.check_metric(search.trials_.get("test_score") if asking.scoring is None else None)
        listener.note(f"Choosing among {len(pool):,} candidate(s).")
        counts, scores = blending.choose(size), blending.estimate(size)
        chosen = {each: _params_of(kept, each) for each, _ in counts.most_common()}
        weights = [counts[each] / counts.total() for each in chosen]
        fitted = {f"candidate_{n}": fitting.build(kept.estimator, p) for n, p in chosen.items()}
        for member, params in zip(fitted.values(), chosen.values(), strict=True):
            refit_on(search, task, member, params, listener, bool(find_patches()))
    originals = [fitting.build(kept.estimator, params) for params in chosen.values()]
    model = voting_model(fitted, weights, blending.y if classifies else None, originals)
    model.cv_scores_ = scores
    return model


class _Blending:
    """Scores blends of the pool's predictions, on the rows that the search has tested."""

    def __init__(
        self, kept: KeptPredictions, problem: Problem, pool: Sequence[int], classifies: bool
    ) -> None:
        _check(kept, problem)
        self._kept, self._data, self._classifies = kept, problem.data, classifies
        self._scorer, self._tests = quickened(problem.scorer), kept.candidates[pool[0]].tests
        self.y, self._rows = dense(problem.data.y).ravel(), np.unique(np.concatenate(self._tests))
        self._pool, self._metric = pool, problem.scorer

    def check_metric(self, own_scores: Array | None) -> None:
        """Raise if a voting model cannot be judged as the candidates were.

        `own_scores` has each fit's score, if the metric is the estimator's `score` method.
        """
        for number in self._pool:
            candidate = self._kept.candidates[number]
            model = final_step(fitting.build(self._kept.estimator, candidate.params))
            has_threshold = isinstance(model, FixedThresholdClassifier | TunedThresholdClassifierCV)
            if has_threshold and not may_read_classes(self._metric):
                raise ValueError(
                    f"A VotingClassifier would ignore the threshold of {type(model).__name__}. "
                    'Blend for a metric of probabilities, such as scoring="neg_log_loss", and '
                    "then choose a threshold for the ensemble."
                )
            if own_scores is None or getattr(model.score, "__qualname__", "") in _USUAL_SCORES:
                continue
            usual, own = self._first_score(candidate), own_scores[number * len(candidate.tests)]
            if not np.isclose(usual, own, rtol=1e-4, atol=1e-4, equal_nan=True):
                raise ValueError(
                    f"The candidates were ranked by {type(model).__name__}'s own score method, "
                    "which cannot score a blend. Pass ensemble a metric's name, or a scorer from "
                    "make_scorer, as scoring."
                )

    def choose(self, size: int) -> Counter[int]:
        """Return how often the selection on all those rows picks each candidate."""
        return select(self._pool, self._predict, self._rows, self._judge(self._rows), size).counts

    def estimate(self, size: int) -> dict[str, float]:
        """Score the blend and the best single candidate, each chosen on the other half's rows."""
        halves = _halves(self._tests, self._rows)
        try:
            with warnings.catch_warnings(action="ignore"):  # `choose` has given those that matter
                found = cross_predict(self._pool, self._predict, halves, self._judge, size)
        except ValueError:  # the metric is undefined on a half, such as one that lacks a class
            return {"ensemble": math.nan, "single": math.nan}
        judge = self._judge(np.concatenate(halves))
        return {"ensemble": judge(found[0]), "single": judge(found[1])}

    def _first_score(self, candidate: Predicted) -> float:
        """Score the predictions of its first fit as those of a blend."""
        rows, fit = candidate.parts[0]
        if not self._classifies:
            return self._judge(rows)(dense(fit.values).ravel())
        return self._judge(rows)(self._kept.chances(fit.values, fit.classes))

    def _predict(self, candidate: int, rows: Rows) -> Array:
        return blendable(self._kept.of(candidate)[rows], self._classifies)

    def _judge(self, rows: Rows) -> Judge:
        params = take_params(self._data.X, self._data.score_params, rows)
        classes = self._kept.classes[0] if self._classifies else None
        return judge_of(self._scorer, self.y[rows], classes, params)


def _pool(kept: KeptPredictions, allowed: Array) -> tuple[list[int], bool]:
    """Return the candidates that can be blended, and whether they are classifiers."""
    if kept.y is None or kept.y.size != kept.n_rows:
        raise ValueError(
            "An ensemble needs a y with one column, as scikit-learn's voting models do. For other "
            "targets, blend what cv_predictions gives."
        )
    whole = [n for n in np.flatnonzero(allowed).tolist() if _is_whole(kept.candidates[n])]
    if not whole:
        raise ValueError(
            "No candidate has finite predictions from every split. trials_ has the fits' errors."
        )
    example = fitting.build(kept.estimator, kept.candidates[whole[0]].params)
    if not (classifies := is_classifier(example)) and not is_regressor(example):
        raise ValueError(
            f"An ensemble is made of classifiers or regressors, and {type(example).__name__} is "
            "neither. Let it inherit from ClassifierMixin or RegressorMixin."
        )
    method = "predict_proba" if classifies else "predict"
    pool = [n for n in whole if all(fit.method == method for _, fit in kept.candidates[n].parts)]
    if not pool:
        raise ValueError(
            "An ensemble of classifiers averages their probabilities, and no candidate has "
            "predict_proba. Wrap the estimator in CalibratedClassifierCV, or search other models."
        )
    return pool, classifies


def _is_whole(candidate: Predicted) -> bool:
    """Tell whether each of its fits has predicted, and with no NaN or infinity."""
    arrays = (dense(fit.values) for _, fit in candidate.parts)
    is_finite = all(each.dtype.kind != "f" or np.isfinite(each).all() for each in arrays)
    return all(candidate.held_out) and is_finite


def _as_vector(y: Any) -> Any:
    """A regressor that is fitted on a column may predict one, which no voting model can average."""
    y = np.asarray(y) if isinstance(y, list | tuple) and np.ndim(y) == 2 else y
    return getattr(y, "iloc", y)[:, 0] if getattr(y, "shape", ())[1:] == (1,) else y


def _ranking_metric(search: Any) -> Any:
    """Return the `scoring` of the one metric that `refit` names, or else of the first."""
    scoring = search.scoring
    if not isinstance(scoring, list | tuple | set | dict):
        return scoring
    name = search.refit if isinstance(search.refit, str) else next(iter(search.scorer_))
    return scoring[name] if isinstance(scoring, dict) else name


def _check(kept: KeptPredictions, problem: Problem) -> None:
    assert kept.y is not None
    X, y = problem.data.X, dense(problem.data.y)
    if count_rows(X) != kept.n_rows or not np.array_equal(y.ravel(), kept.y.ravel()):
        raise ValueError(
            f"X and y are not the {kept.n_rows:,} rows that the search was fitted on, in their "
            "order. Its predictions belong to those, so pass them. The ensemble that you get can "
            "then be fitted on other rows."
        )
    if missing := sorted(kept.fit_names - problem.data.fit_params.keys()):
        raise ValueError(
            f"The candidates were fitted with {', '.join(missing)}, and would be other models "
            "without. Pass ensemble the arguments that fit was given."
        )
    if isinstance(private.scorers_by_name(problem.scorer), dict):
        raise ValueError("An ensemble is chosen by one metric. Pass a single one as scoring.")
    if not reads_predictions_only(problem.scorer):
        raise ValueError(
            "The scorer is a function of an estimator and X, and a blend has only predictions. "
            "Pass ensemble a metric's name, or a scorer from make_scorer, as scoring."
        )


def _halves(tests: Sequence[Rows], tested: Rows) -> tuple[Rows, Rows]:
    """Part the tested rows along the splits, which keep groups and times together."""
    first = np.unique(np.concatenate(tests[: (len(tests) + 1) // 2]))
    if len(first) > 0.75 * len(tested):  # one split, or splits that repeat
        first = np.unique(tests[0]) if 4 * len(tests[0]) <= 3 * len(tested) else tested[::2]
    return first, np.setdiff1d(tested, first)


def _params_of(kept: KeptPredictions, candidate: int) -> Params:
    own = kept.candidates[candidate]
    return refit_params(kept.estimator, own.params, own.stopped_at, kept.y)
