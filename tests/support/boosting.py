"""Runs the booster on one split without a search, and draws awkward problems for it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from xgboost import XGBClassifier, XGBRegressor

from shmtune.booster.xgboost.recipe import xgboost_version
from shmtune.booster.xgboost.tables import knows_pandas_frames
from shmtune.folds.fold import Data, Fold
from shmtune.records import no_progress
from shmtune.shortcuts.booster.xgboost.planning import booster_groups
from shmtune.shortcuts.cached_predictor import Side
from shmtune.shortcuts.contract import Candidate, Declined, Refusal, Setting

needs_pandas_frames = pytest.mark.skipif(
    not knows_pandas_frames(), reason="XGBoost 3.1 reads a frame of pandas 3 as a bare array"
)


@dataclass
class Problem:
    estimator: Any
    X: Any
    y: Any
    fit_params: dict = field(default_factory=dict)

    def fold(self):
        rows = np.arange(self.X.shape[0])
        data = Data(self.X, self.y, self.fit_params, {})
        return Fold(data, rows[rows % 4 > 0], rows[::4], self.estimator)

    def plan(self, grid=({},), **changes):
        fold = self.fold()
        setting = {
            "X": self.X,
            "y": self.y,
            "fit_params": self.fit_params,
            "n_train": len(fold.train),
            "n_test": len(fold.test),
            "n_columns": self.X.shape[-1],
            "n_splits": 1,
            "needs_estimator": False,
            "train_scores": True,
            "memory": 2**40,
        }
        candidates = [Candidate(i, self.estimator, params) for i, params in enumerate(grid)]
        return candidates, list(booster_groups(candidates, Setting(**setting | changes)))

    def boost(self, grid=({},), on_progress=no_progress, **changes):
        """Yield what the booster fits for candidates of one group. A refusal raises too."""
        candidates, (group,) = self.plan(grid, **changes)
        if isinstance(group, Refusal):
            raise Declined(group.reason)
        fold, (stage,) = self.fold(), group.stages
        made = stage.make(fold, on_progress)
        for part in range(stage.n_parts):
            stage.fill(made, part, fold, on_progress)
        estimators = [candidate.estimator for candidate in candidates]
        yield from group.method.fit(estimators, stage.apply(made, fold), on_progress)

    def fit_plainly(self, **params):
        fold = self.fold()
        estimator = clone(self.estimator).set_params(**params | {"n_jobs": 1})
        return estimator.fit(fold.X_train, fold.y_train, **fold.fit_params)

    def assert_equal(self, grid=({},)):
        fold, n_checked = self.fold(), 0
        for fitted in self.boost(grid):
            real = self.fit_plainly(**grid[fitted.position])
            assert fitted.n_rounds == real.get_booster().num_boosted_rounds()
            for method in {"predict", "predict_proba"} & set(dir(real)):
                for side, X in ((Side.TEST, fold.X_test), (Side.TRAIN, fold.X_train)):
                    ours, theirs = getattr(fitted.model, method)(side), getattr(real, method)(X)
                    assert_array_equal(ours, theirs, strict=True)
            n_checked += 1
        assert n_checked == len(grid)

    def assert_equal_models(self, grid=({},)):
        """Compare the real models that a callable scorer would get."""
        fits = list(self.boost(grid, needs_estimator=True))
        assert len(fits) == len(grid)
        for fitted in fits:
            assert_same_model(fitted.model, self.fit_plainly(**grid[fitted.position]))


def assert_same_model(ours, theirs):
    """The estimators' attributes agree, and all that XGBoost saves of their models."""
    assert _saved(ours) == _saved(theirs)
    mine, own = (sorted((vars(each) | {"_Booster": None}).items()) for each in (ours, theirs))
    assert repr(mine) == repr(own)
    assert ours.get_booster().save_config() == theirs.get_booster().save_config()


def _saved(estimator):
    """In a column with both 0 and -0, either may be the threshold."""
    return estimator.get_booster().save_raw("json").decode().replace("-0E0", "0E0").split(',"')


def awkward_table(random, n_rows, n_columns, gaps=True):
    """Columns with ties, twins, constants, skew and gaps, and a signal that depends on them."""
    X = random.standard_normal((n_rows, n_columns))
    for column, kind in enumerate(random.integers(10, size=n_columns)):
        values = X[:, column]
        twin, rare = X[:, column // 2], np.where(values > 1.3, values, 0)
        kinds = [values.round(), values > 0, np.full(n_rows, -3.0), twin, rare, np.exp(3 * values)]
        X[:, column] = kinds[kind] if kind < len(kinds) else values
    signal = np.tanh(X[:, :6]) @ random.standard_normal(min(n_columns, 6))
    signal += np.sign(X[:, 0] * X[:, -1]) + random.standard_normal(n_rows)
    X[::12] *= 40  # test rows beyond the outer edges
    if gaps:
        holes = random.random(X.shape) < random.choice([0, 0, 0.02, 0.4, 1], n_columns)
        signal += 2 * holes[:, 0] - 2 * holes[:, -1]
        X[holes] = X[::20, 0] = np.nan
    return X, signal


def with_categories(random, X, signal):
    """An XGBoost that cannot read this pandas' categories gets their codes."""
    frame = pd.DataFrame(X).add_prefix("x")
    for name in ("a", "b", "c"):
        size = int(random.choice([1, 2, 3, 4, 9, 70, 300]))
        codes = (size * random.random(len(X)) ** 3).astype(int)
        signal = signal + random.standard_normal(size)[codes]
        codes[random.random(len(X)) < random.choice([0, 0.1])] = -1
        codes[::28] = size  # a category that no training row has
        column = pd.Categorical.from_codes(codes, [f"k{i}" for i in range(size + 1)])
        column = column if knows_pandas_frames() else np.where(codes < 0, np.nan, codes)
        frame.insert(int(random.integers(frame.shape[1] + 1)), name, column)
    return frame, signal


def estimator_for(objective, signal, **params):
    if objective == "binary:logistic":
        return XGBClassifier(**params), (signal > np.median(signal)).astype(int)
    if objective.startswith("multi"):
        y = np.digitize(signal, np.quantile(signal, [0.2, 0.5, 0.7]))
        return XGBClassifier(objective=objective, **params), y
    if objective == "reg:logistic":
        signal = 1 / (1 + np.exp(-signal))
    elif objective in ("count:poisson", "reg:tweedie", "reg:squaredlogerror", "reg:gamma"):
        signal = np.maximum(signal - np.median(signal), 0).round() + (objective == "reg:gamma")
    elif objective == "reg:quantileerror":
        params = {"quantile_alpha": 0.3} | params
    return XGBRegressor(objective=objective, **params), signal


OBJECTIVES = (
    *("reg:squarederror", "binary:logistic", "multi:softprob") * 2,
    *("reg:logistic", "multi:softmax", "count:poisson", "reg:tweedie"),
)
ROBUST = ("reg:absoluteerror", "reg:quantileerror", "reg:pseudohubererror")
RARER = (*ROBUST, "reg:gamma", "reg:squaredlogerror")
ONCE_FOR_ONE_TARGET = (
    "count:poisson",
    "reg:tweedie",
    "reg:pseudohubererror",
    "reg:squaredlogerror",
)


def random_params(random, n_columns):
    choices = {
        "learning_rate": 10 ** random.uniform(-2, 0),
        "max_depth": int(random.choice([0, 1, 3, 8, 12])),
        "max_leaves": int(random.choice([1, 2, 7, 40])),
        "grow_policy": "lossguide",
        "max_bin": int(random.choice([2, 7, 64, 255, 257, 700])),
        "min_child_weight": random.choice([0, 0.01, 3, 10 ** random.uniform(-2, 2)]),
        "gamma": 10 ** random.uniform(-5, 1),
        "reg_lambda": random.choice([0, 10 ** random.uniform(-5, 3)]),
        "reg_alpha": 10 ** random.uniform(-5, 1),
        "max_delta_step": random.uniform(0, 2),
        "scale_pos_weight": random.uniform(0.2, 5),
        "subsample": random.uniform(0.2, 1),
        "colsample_bytree": random.uniform(0.2, 1),
        "colsample_bylevel": random.uniform(0.2, 1),
        "colsample_bynode": random.uniform(0.2, 1),
        "base_score": random.uniform(0.1, 0.9),
        "random_state": int(random.integers(-(2**40), 2**40)),
        "max_cat_to_onehot": int(random.choice([1, 5, 100])),
        "max_cat_threshold": int(random.choice([1, 2, 6, 500])),
        "monotone_constraints": tuple(random.integers(-1, 2, n_columns).tolist()),
    }
    return {name: value for name, value in choices.items() if random.random() < 0.25}


def random_problem(seed, n_rounds=8, sizes=((40, 300, 2500), (1, 5, 9, 35)), objectives=OBJECTIVES):
    random = np.random.default_rng(seed)
    n_rows, n_columns = (int(random.choice(choices)) for choices in sizes)
    X, signal = awkward_table(random, n_rows, n_columns, gaps=random.random() < 0.6)
    params = random_params(random, n_columns) | {"n_estimators": n_rounds}
    form = random.choice(["array", "array", "sparse", "categories"])
    if form == "sparse":
        X = sparse.csr_matrix(np.nan_to_num(X) * (random.random(X.shape) < 0.2))
    elif form == "categories":
        X, signal = with_categories(random, X, signal)
        params["enable_categorical"] = True
    objective = str(random.choice(objectives))
    if objective == "reg:tweedie":
        params["tweedie_variance_power"] = random.uniform(1, 1.9)
    elif objective == "reg:pseudohubererror":
        params["huber_slope"] = 10 ** random.uniform(0, 1)
    elif objective == "reg:quantileerror":
        params["quantile_alpha"] = [
            random.random(),
            0.5,
            [0.0, 0.1, 0.9],
            np.sort(random.random(2)),
        ][random.integers(4)]
    if objective in ROBUST and random.random() < 0.3:
        signal = signal.round()
    estimator, y = estimator_for(objective, signal, verbosity=0, n_jobs=1, **params)
    weights = random.exponential(size=n_rows) * (random.random(n_rows) > 0.1)
    return Problem(estimator, X, y, {"sample_weight": weights} if random.random() < 0.3 else {})


def with_extras(seed, **options):
    """A random problem of any objective, with some of: targets, base margins and an `eval_set`."""
    problem = random_problem(seed, objectives=(*OBJECTIVES[3:], *RARER), **options)
    random, estimator = np.random.default_rng([seed, 1]), problem.estimator
    n_outputs = np.size(estimator.get_params().get("quantile_alpha", 0))
    takes_targets = xgboost_version() >= (3, 2) or estimator.objective not in ONCE_FOR_ONE_TARGET
    if estimator.objective.startswith("multi"):
        n_outputs = 4
    elif estimator.objective != "reg:quantileerror" and random.random() < 0.3 and takes_targets:
        problem.y, n_outputs = np.column_stack([problem.y, np.roll(problem.y, 1)]), 2
    offsets = random.uniform(-0.5, 0.5, (len(problem.y), n_outputs)).squeeze()
    if random.random() < 0.3:
        problem.fit_params["base_margin"] = offsets
    if random.random() < 0.3:
        estimator.set_params(early_stopping_rounds=int(random.integers(3)) or None)
        pairs = [(problem.X[part], problem.y[part]) for part in (slice(9), slice(10, None))]
        problem.fit_params |= {"eval_set": pairs, "verbose": False}
        if random.random() < 0.5:
            problem.fit_params["base_margin_eval_set"] = [offsets[:9], offsets[10:]]
    return problem


def hanging_on_order(seed, **options):
    """A random problem whose sums have residues, with nothing to keep them out of its trees."""
    problem, random = random_problem(seed, **options), np.random.default_rng([seed, 2])
    weights = 10 ** random.uniform(random.choice([-12, -5]), 0, len(problem.y))
    is_usual = random.random(len(weights)) < random.choice([0, 0.9])
    problem.fit_params["sample_weight"] = np.where(is_usual, 1, weights)
    problem.estimator.set_params(reg_lambda=random.choice([0, 1]), gamma=0)
    problem.estimator.set_params(min_child_weight=random.choice([0, 1]))
    return problem
