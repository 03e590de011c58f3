"""Fits a tiny, awkward problem both ways, before the engine is trusted with a kind of estimator.

Another build of scikit-learn may sort, draw or round otherwise. Any difference at all refuses.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import sklearn
from scipy import sparse
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.tree import DecisionTreeRegressor
from sklearn.tree._tree import Tree

from shmtune.records import no_progress
from shmtune.trees.ensemble import Ensemble
from shmtune.trees.fitting import fit_copy, start_ensemble
from shmtune.trees.ranking import Part, rank_columns, read_matrix
from shmtune.trees.recipe import BOOSTING, Array, Uncovered, family_of

_N_TRAIN, _N_ROWS, _N_COLUMNS = 400, 480, 7
_TAKEN_AS_GIVEN = ("bootstrap", "criterion", "loss", "splitter")
# What stands in for each parameter that is not at its default.
_SMALL_VALUES: dict[str, Any] = {
    "ccp_alpha": 0.002,
    "class_weight": "balanced",
    "max_leaf_nodes": 40,
    "max_samples": 0.77,
    "min_impurity_decrease": 0.001,
    "min_weight_fraction_leaf": 0.01,
    "subsample": 0.83,
}
_ALWAYS = {"n_estimators": 2, "max_features": 4, "learning_rate": 0.47, "random_state": 7}


class _Kind(NamedTuple):
    type: Any
    params: tuple[tuple[str, Any], ...]
    n_classes: int
    sparse: bool
    weighted: bool


# A build that fuses multiply and add, as for Apple's processors, shows it in a Gini tree only at a
# rare tie. Here it shows in most impurities.
_SHOWS_FUSING = _Kind(DecisionTreeRegressor, (), 0, sparse=False, weighted=True)


def check(ensemble: Ensemble, weighted: bool) -> None:
    """Raise `Uncovered` unless the installed scikit-learn agrees on fits of this kind."""
    model, kinds = ensemble.model, {_SHOWS_FUSING}
    n_classes = min(len(getattr(model, "classes_", ())), 3)
    for estimator in ensemble.estimators:
        given = vars(estimator)
        params = {name: given[name] for name in _TAKEN_AS_GIVEN if name in given}
        params |= {
            name: _SMALL_VALUES[name] for name in _SMALL_VALUES if _is_set(name, given.get(name))
        }
        if given.get("class_weight") == "balanced_subsample":
            params["class_weight"] = "balanced_subsample"
        kinds.add(
            _Kind(type(model), (*params.items(),), n_classes, ensemble.ranks.sparse, weighted)
        )
    if not all(map(_agrees, kinds)):
        raise Uncovered(
            f"a small test fit of {type(model).__name__} gave other trees than this build of "
            f"scikit-learn {sklearn.__version__} grows"
        )


def _is_set(name: str, value: Any) -> bool:
    return value < 1 if name == "subsample" and value else bool(value)


@cache
def _agrees(kind: _Kind) -> bool:
    model = kind.type()
    model.set_params(**{name: _ALWAYS[name] for name in _ALWAYS.keys() & model.get_params().keys()})
    model.set_params(**dict(kind.params))
    X, y, weights = _problem(kind, model)
    train, held = X[:_N_TRAIN], X[_N_TRAIN:]
    with np.errstate(divide="ignore"):  # the logarithm of a probability may be -inf
        theirs = clone(model).fit(train, y, sample_weight=weights)
        if first_difference(fit_copy(model, train, y, weights, 1, no_progress), theirs):
            return False
        ranks = rank_columns(
            [Part(read_matrix(clone(model), part, True)) for part in (train, held)]
        )
        generator = np.random.RandomState(model.random_state)
        ensemble = start_ensemble([model], ranks, y, weights, generator)
        (prediction,) = ensemble.predict(range(_N_TRAIN, _N_ROWS), 1, no_progress)
        return all(
            np.array_equal(answer(prediction.outputs), getattr(theirs, name)(held))
            for name, answer in ensemble.answers().items()
        )


def _problem(kind: _Kind, model: Any) -> tuple[Any, Array, Array | None]:
    random = np.random.default_rng(1)
    X = random.standard_normal((_N_ROWS, _N_COLUMNS), np.float32)
    y: Array = (X[:, 0] + X[:, 1] * X[:, 3] + random.standard_normal(_N_ROWS))[:_N_TRAIN]
    X[:, 1:4], X[:, 4], X[:, 5] = X[:, 1:4].round(1), X[:, 1].round(), X[:, 5] * 3e-7
    X[:, 6] = X[:, 0] > 1
    if kind.sparse:
        X = sparse.csr_array(X * (random.random(X.shape) < 0.7))
    elif family_of(model) != BOOSTING:
        X[:, 2:5][random.random((_N_ROWS, 3)) < 0.15] = np.nan
    if is_classifier(model):
        y = np.digitize(y, [-1, 1] if kind.n_classes > 2 else [0])
    weights = random.exponential(size=_N_TRAIN) * (np.arange(_N_TRAIN) % 9 > 0)
    return X, y, weights if kind.weighted else None


def first_difference(ours: Any, theirs: Any) -> str | None:
    """Return the path to the first attribute in which two fitted estimators differ, if any."""
    if type(ours) is not type(theirs):
        return f": {type(ours).__name__} is not {type(theirs).__name__}"
    if isinstance(ours, Tree | np.random.RandomState):
        return first_difference(ours.__getstate__(), theirs.__getstate__())
    if isinstance(ours, np.ndarray):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return ": another shape or dtype"
        if ours.dtype.names:
            return first_difference(*({n: a[n] for n in a.dtype.names} for a in (ours, theirs)))
        if ours.dtype == object:
            return first_difference(list(ours.flat), list(theirs.flat))
        return None if np.array_equal(ours, theirs, ours.dtype.kind == "f") else ": other values"
    if isinstance(ours, BaseEstimator):
        return first_difference(vars(ours), vars(theirs))
    if isinstance(ours, list):
        return first_difference(dict(enumerate(ours)), dict(enumerate(theirs)))
    if isinstance(ours, dict):
        if ours.keys() != theirs.keys():
            return f": only one has {ours.keys() ^ theirs.keys()}"
        found = ((key, first_difference(ours[key], theirs[key])) for key in ours)
        return next((f".{key}{rest}" for key, rest in found if rest), None)
    is_loss = type(ours).__module__.startswith("sklearn._loss")  # made by scikit-learn either way
    is_same = is_loss or ours == theirs or (ours != ours and theirs != theirs)
    return None if is_same else f": {ours!r} is not {theirs!r}"
