"""Seeded random problems for the tree engine, with scikit-learn's own fit as the oracle."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import ensemble, tree
from sklearn.base import clone, is_classifier

from shmtune.records import no_progress
from shmtune.trees.fitting import fit_copy, start_ensemble
from shmtune.trees.probe import first_difference
from shmtune.trees.ranking import Part, rank_columns, read_matrix
from shmtune.trees.recipe import SHARING, VERSION

KINDS = [
    getattr(module, stem + task)
    for module, stem in (
        (tree, "DecisionTree"),
        (tree, "ExtraTree"),
        (ensemble, "RandomForest"),
        (ensemble, "ExtraTrees"),
        (ensemble, "GradientBoosting"),
    )
    for task in ("Classifier", "Regressor")
]
COLUMNS = [
    lambda random, x: x,
    lambda random, x: x.round(2),
    lambda random, x: x.round(1),
    lambda random, x: x.round(),
    lambda random, x: x > 1,
    lambda random, x: np.where(x > 1, x, 0),
    lambda random, x: np.full(len(x), random.integers(-1, 2)),
    lambda random, x: x * 10.0 ** random.integers(-8, -4),  # around the least gap that is cut
    lambda random, x: 1 + random.integers(0, 9, len(x)) * 2.0**-24,
    lambda random, x: np.sort(x.round(2)),
    lambda random, x: abs(np.arange(len(x)) - len(x) // 2) // 2,  # drives the sort to its heap
]
CHOICES = {
    "max_depth": [1, 3, 6, 12, None],
    "min_samples_split": [3, 10, 0.05],
    "min_samples_leaf": [2, 5, 0.02],
    "min_weight_fraction_leaf": [0.01, 0.1],
    "max_features": [1, 2, 0.6, "sqrt", "log2", None],
    "max_leaf_nodes": [2, 9, 60, 5000],
    "min_impurity_decrease": [1e-4, 1e-2],
    "ccp_alpha": [1e-4, 3e-3, 0.05],
    "bootstrap": [False, True],
    "subsample": [0.5, 0.9],
    "learning_rate": [0.05, 0.7, 1],
}


@dataclass
class Problem:
    estimator: Any
    X: Any
    y: Any
    weights: Any
    X_test: Any

    def fit_theirs(self, estimator):
        return clone(estimator).fit(self.X, self.y, sample_weight=self.weights)

    def assert_equal(self, n_threads=1):
        with warnings.catch_warnings(action="ignore"):
            theirs = self.fit_theirs(self.estimator)
            ours = fit_copy(self.estimator, self.X, self.y, self.weights, n_threads, no_progress)
            difference = first_difference(ours, theirs)
            assert difference is None, (difference, self.estimator)
            self.assert_predictions([self.estimator], n_threads, [theirs])

    def start(self, estimators):
        reader = clone(self.estimator)
        train, test = read_matrix(reader, self.X, True), read_matrix(reader, self.X_test, False)
        if sparse.issparse(train) or self.estimator.random_state % 2:
            ranks = rank_columns([Part(train), Part(test)])
        else:
            ranks = _picked_among_others(train, test)
        generator = np.random.RandomState(self.estimator.random_state)
        return start_ensemble(estimators, ranks, self.y, self.weights, generator)

    def assert_predictions(self, estimators, n_threads=1, fitted=None):
        fitted = fitted or [self.fit_theirs(each) for each in estimators]
        run, seen = self.start(estimators), []
        for prediction in run.predict(range(run.ranks.n_rows), n_threads, no_progress):
            seen += prediction.positions
            for name, answer in run.answers().items():
                for position in prediction.positions:
                    method = getattr(fitted[position], name)
                    expected = np.concatenate([method(self.X), method(self.X_test)])
                    assert_array_equal(answer(prediction.outputs), expected, strict=True)
        assert sorted(seen) == list(range(len(estimators)))


def _picked_among_others(train, test):
    """Return the fold's ranks within a shuffled table that has rows with other values too."""
    table = np.vstack([train, test, train[::2] * 0.97])
    order = np.random.default_rng(0).permutation(len(table))
    rows = np.split(order.argsort(), [len(train), len(train) + len(test)])
    return rank_columns([Part(table[order])]).pick(*rows[:2])


def pick(random, choices):
    return choices[random.integers(len(choices))]


def random_problem(seed, kind=None, n_rows=None, form=None):
    random = np.random.default_rng(seed)
    kind = kind or KINDS[seed % len(KINDS)]
    n_rows, n_columns = n_rows or pick(random, [25, 90, 300, 1200]), random.integers(1, 10)
    hidden = random.standard_normal((n_rows + 40, n_columns))
    kinds = pick(random, [COLUMNS, COLUMNS, COLUMNS[:2], COLUMNS[2:6]])
    X = np.column_stack([pick(random, kinds)(random, x) for x in hidden.T]).astype(float)
    if random.random() < 0.3:
        X[:, -1] = -X[:, 0]  # every cut has an equal in another column
    if random.random() < 0.3:
        sources = random.integers(n_rows, size=n_rows // 10)
        X[: len(sources)], hidden[: len(sources)] = X[sources], hidden[sources]  # repeated rows
    estimator = random_estimator(random, kind)
    y = _random_y(random, estimator, hidden[:n_rows])
    form = form or pick(random, ["array", "array", "gaps", "gaps", "sparse", "frame"])
    if form == "gaps" and "Gradient" not in kind.__name__:
        gaps = random.random(X.shape) < random.choice([0, 0.02, 0.3, 1.0], n_columns)
        # Before 1.9, scikit-learn notices a column's NaN only if it has a row to itself.
        np.fill_diagonal(gaps, gaps.any(axis=0))
        X[gaps] = np.nan
    elif form == "sparse":
        X = sparse.csr_matrix(X * (random.random(X.shape) < pick(random, [0.2, 1])))
    elif form == "frame":
        X = pd.DataFrame(X).add_prefix("x")
    weights = pick(random, [None, None, None, random.integers(0, 4, n_rows), random.random(n_rows)])
    return Problem(estimator, X[:n_rows], y, weights, X[n_rows:])


def random_estimator(random, kind):
    estimator = kind(random_state=int(random.integers(100)))
    choices = CHOICES | {"n_estimators": [1, 4]}
    if "Gradient" in kind.__name__:
        losses = ["absolute_error", "huber", "quantile"]
        choices["loss"] = ["exponential"] if is_classifier(estimator) else losses
    elif is_classifier(estimator):
        choices["criterion"] = ["entropy", "log_loss"]
        choices["class_weight"] = ["balanced", {0: 2, 1: 0.3}, {0: 3, 1: 1}]
        choices["class_weight"] += ["balanced_subsample"] * hasattr(estimator, "bootstrap")
    if VERSION < (1, 9) and "criterion" not in choices:  # later, both mean the same
        choices["criterion"] = ["squared_error" if "Gradient" in kind.__name__ else "friedman_mse"]
    for name, values in choices.items():
        odds = {"n_estimators": 1, "max_depth": 0.5, "criterion": 0.4}.get(name, 0.2)
        if hasattr(estimator, name) and random.random() < odds:
            setattr(estimator, name, pick(random, values))
    if getattr(estimator, "bootstrap", False):
        most = 1.5 if VERSION >= (1, 9) else 1.0
        estimator.max_samples = pick(random, [None, None, 0.7, most, 20])
    return estimator


def _random_y(random, estimator, hidden):
    noise = pick(random, [0, 1]) * random.standard_normal(len(hidden))
    signal = hidden[:, 0] + hidden[:, -1] * hidden[:, hidden.shape[1] // 2] + noise
    if not is_classifier(estimator):
        return pick(random, [signal, signal.round(1), (9 * signal).astype(int), 1e6 + signal])
    n_classes = 2 if getattr(estimator, "loss", "") == "exponential" else pick(random, [2, 2, 3, 9])
    return signal.argsort().argsort() * n_classes // len(signal)


def random_grid(seed, estimator):
    """Return candidates that differ in their number of trees and in limits that may share one."""
    random, grid = np.random.default_rng(seed), []
    names = ["max_depth", "min_samples_split", "n_estimators"]
    names += [name for name in sorted(SHARING) if random.random() < 0.2]
    choices = CHOICES | {"n_estimators": [1, 2], "min_samples_split": [2, 3, 5, 10, 0.05]}
    for _ in range(7):
        chosen = [name for name in names if hasattr(estimator, name) and random.random() < 0.8]
        grid.append(clone(estimator).set_params(**{n: pick(random, choices[n]) for n in chosen}))
    return grid
