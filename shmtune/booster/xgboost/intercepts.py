"""Finds the score that a fit starts from, and the margins that it stands for.

The commonest objectives have their rules here, which saves milliseconds in every fit. For the
others, whose rules change with XGBoost's versions, XGBoost fits a model that learns nothing.
"""

import json
import math
from typing import NamedTuple

import numpy as np
import xgboost
from scipy import sparse

from shmtune.booster.builds import FUSES
from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.state import Array
from shmtune.booster.xgboost import objectives
from shmtune.booster.xgboost.labels import Labels
from shmtune.booster.xgboost.recipe import Recipe, has_one_base_score, is_newer, xgboost_version
from shmtune.booster.xgboost.state import EPSILON, LOGISTIC, POISSON, SOFTMAX, SQUARED, TWEEDIE
from shmtune.booster.xgboost.stopping import as_matrix, objective_params
from shmtune.compiled.jit import entry


class Intercept(NamedTuple):
    """Holds a model's `base_score` as XGBoost keeps it, and each output's first margin."""

    scores: Array
    margins: Array


_DEFAULT_SCORE = 0.5  # of every class, before 3.1


def intercept(recipe: Recipe, labels: Labels) -> Intercept:
    """Return the intercept that XGBoost would give a model of these labels."""
    objective = objectives.CODES[labels.objective]
    is_common = objective in (SQUARED, LOGISTIC, SOFTMAX) or (
        objective in (POISSON, TWEEDIE) and _starts_from_mean()
    )
    if not is_common or len(labels.y) > 1 or labels.base_margin is not None:
        return _xgboosts_intercept(recipe, labels)
    if recipe.base_score is not None or (objective == SOFTMAX and has_one_base_score()):
        given = _DEFAULT_SCORE if recipe.base_score is None else recipe.base_score
        score = np.full(labels.n_outputs, given, np.float32)
    elif objective == SOFTMAX:
        return _class_intercept(recipe, labels)
    elif FUSES and labels.weighted:  # NumPy cannot fuse the steps of a weighted mean
        return _xgboosts_intercept(recipe, labels)
    else:
        score = np.array([_mean_score(recipe, labels)], np.float32)
    if objective in (SQUARED, SOFTMAX):
        return Intercept(score[:1] if has_one_base_score() else score, score)
    if not 0 < score[0] < (1 if objective == LOGISTIC else np.inf):
        raise UnsupportedFit(
            f"base_score={score[0]}, given or estimated from y, does not suit {labels.objective}"
        )
    if objective == LOGISTIC:
        kept = np.clip(score, EPSILON, 1 - EPSILON) if xgboost_version() >= (3, 2) else score
        return Intercept(score, -_log(1 / kept - 1))
    return Intercept(score, _log(np.maximum(score, EPSILON) if is_newer() else score))


def _starts_from_mean() -> bool:
    """Before 3.0, XGBoost takes one Newton step from a margin of 0 instead."""
    return xgboost_version() >= (3, 0)


def _mean_score(recipe: Recipe, labels: Labels) -> float:
    y, scaled = labels.y[0], abs(np.float32(recipe.scale_pos_weight) - np.float32(1)) > EPSILON
    if _starts_from_mean() and not (scaled and objectives.scales_positives(labels.objective)):
        return _total(y.astype(np.float64) / _total(labels.weights) * labels.weights)
    weights = objectives.read_targets(recipe, labels).weights[0]
    if is_newer():
        return _total(y * weights) / max(_total(weights), float(EPSILON))
    # One Newton step from a margin of 0.
    is_logistic = objectives.CODES[labels.objective] == LOGISTIC
    guess, curvature = (0.5, 0.25) if is_logistic else (0.0, 1.0)
    step = -_total((guess - y) * weights) / max(_total(curvature * weights), float(EPSILON))
    return objectives.predictions(labels.objective, np.array([[step]], np.float32)).item()


def _class_intercept(recipe: Recipe, labels: Labels) -> Intercept:
    mass = np.zeros(labels.n_outputs, np.float32)
    np.add.at(mass, labels.y[0].astype(np.intp), labels.weights)
    shares = (mass.astype(np.float64) * (1 / _total(labels.weights))).astype(np.float32)
    if xgboost_version() < (3, 2):  # 3.1 takes the shares themselves as margins
        return Intercept(shares, shares)
    shares += EPSILON
    logs = _log(shares)
    # Some builds take these logarithms in float64, which now and then rounds the other way.
    if (logs != np.array([math.log(share) for share in shares.tolist()], np.float32)).any():
        return _xgboosts_intercept(recipe, labels)
    centred = logs - np.cumsum(logs / np.float32(len(logs)))[-1]
    return Intercept(centred, centred)


def _xgboosts_intercept(recipe: Recipe, labels: Labels) -> Intercept:
    params = objective_params(recipe, labels) | {"eta": 0, "max_depth": 1}
    if objectives.scales_positives(labels.objective):
        params["scale_pos_weight"] = recipe.written("scale_pos_weight")
    if labels.objective == "count:poisson" and not _starts_from_mean():  # it is in the hessian
        params["max_delta_step"] = recipe.written("max_delta_step")
    if recipe.base_score is not None and has_one_base_score():
        params["base_score"] = recipe.written("base_score")
    elif recipe.base_score is not None:
        params["base_score"] = str(np.float32(recipe.base_score))
    try:
        model = xgboost.train(params, as_matrix(labels), 1)
    except xgboost.core.XGBoostError as error:
        raise UnsupportedFit("XGBoost cannot work out a base_score for this y") from error
    scores = json.loads(model.save_config())["learner"]["learner_model_param"]["base_score"]
    margins = model.inplace_predict(sparse.csr_matrix((1, 1)), predict_type="margin").ravel()
    if not np.isfinite(margins).all():
        raise UnsupportedFit("base_score gives an infinite or NaN first prediction")
    return Intercept(np.array(json.loads(scores), np.float32, ndmin=1), margins)


def _total(values: Array) -> float:
    """From left to right; `np.sum` adds pairwise."""
    return float(np.cumsum(values, dtype=np.float64)[-1])


def _log(values: Array) -> Array:
    out = np.empty_like(values)
    _write_logs(values, out)
    return out


@entry
def _write_logs(values: Array, out: Array) -> None:
    for i in range(len(values)):
        out[i] = math.log(values[i])
