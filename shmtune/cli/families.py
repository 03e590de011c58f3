"""Sets up the kinds of model that share a budget: which suit the table, and where each begins.

The guesses at a fit's time are for one core, and need only be right within a factor of two or so.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sklearn
from scipy import sparse
from scipy.stats import loguniform, uniform
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import shmtune
from shmtune.cli.columns import row_width
from shmtune.cli.preparing import MAX_ONE_HOT
from shmtune.estimators import adapter_of
from shmtune.versions import version_of

_RATE_TIMES_ROUNDS = 25  # at which a booster has learnt most of what it will
_FOREST_BYTES, _SAVED_PER_SECOND = 250e6, 120e6
_CACHED_CELLS = 2e7
_LEAST_TREES, _MOST_TREES = 30, 300
_CALIBRATION_FOLDS = 3


class Shape(NamedTuple):
    """What the time and the settings of a fit depend on."""

    n_rows: int  # in a training fold
    n_scored: int
    n_columns: int
    width: float  # of a row, once categories are columns of their own; of a sparse one, its entries
    n_classes: int  # 0 in a regression
    smallest_class: int  # its rows, in the training fold that has fewest
    is_sparse: bool
    seconds: float  # that a fit may take, so that all of one candidate's fits take the whole budget

    @property
    def n_outputs(self) -> int:
        return self.n_classes if self.n_classes > 2 else 1


@dataclass
class Setup:
    """A family's estimator and space, under the names of the model itself."""

    estimator: Any
    space: dict[str, Any]
    openings: list[dict[str, Any]] = field(default_factory=list)
    suits: bool = True  # the table and the budget
    inner: str = ""  # the prefix of the model's parameters, if `estimator` wraps it
    growth: float = 1
    saving: float = 0


def shape_of(X: Any, y: Any, n_classes: int, splits: Any, seconds: float) -> Shape:
    """Describe the fits on the last split, which is the largest."""
    width = row_width(X)
    for dtype in getattr(X, "dtypes", ()):
        width += min(len(dtype.categories), MAX_ONE_HOT) - 1 if dtype == "category" else 0
    smallest = min(int(np.bincount(y[train]).min()) for train, _ in splits) if n_classes else 0
    n_rows, n_scored = map(len, splits[-1])
    return Shape(
        n_rows, n_scored, X.shape[1], width, n_classes, smallest, sparse.issparse(X), seconds
    )


def set_up(name: str, estimator: Any, shape: Shape) -> Setup:
    """Return the setup of a family that is in a blend."""
    if name in _SETUPS:
        return _SETUPS[name](estimator, shape)
    try:
        return Setup(estimator, shmtune.default_space(estimator))
    except (ValueError, TypeError):
        raise ValueError(
            f"shmtune has no default search space for {name}, so it cannot be in a blend. "
            "Make it the only --estimator, and give its search space with --space FILE."
        ) from None


def _booster(estimator: Any, shape: Shape, share: float, slowness: float) -> Setup:
    """Where many rounds would take too long, it learns faster."""
    drawn = min(0.8, 3 / math.sqrt(shape.n_columns))
    n_read = drawn * (shape.width if shape.is_sparse else shape.n_columns)
    per_tree = shape.n_rows * (9 + 1.2 * n_read) + 1200 * n_read
    if (n_cells := shape.n_rows * shape.width) > _CACHED_CELLS:
        per_tree += 0.4 * n_cells  # to gather the drawn columns from memory
    rounds = share * shape.seconds / (1e-9 * slowness * shape.n_outputs * per_tree)
    space, name = shmtune.default_space(estimator), getattr(adapter_of(estimator), "rounds", "")
    space[name] = [max(round(min(rounds, max(space[name]))), 10)]
    if (rate := min(_RATE_TIMES_ROUNDS / rounds, 0.4)) > 0.1:
        space["learning_rate"] = loguniform(rate, 1.5 * rate)
    return Setup(estimator, space, suits=rate <= 0.1)


def _xgboost(estimator: Any, shape: Shape) -> Setup:
    """It leaves more time to the others where rows are few, as linear models then do well."""
    share = 0.5 if shape.n_rows > 10 * shape.width else 0.2
    return replace(_booster(estimator, shape, share, slowness=1), suits=True)


def _hist(estimator: Any, shape: Shape) -> Setup:
    setup = _booster(estimator, shape, share=0.2, slowness=3)
    setup.suits &= not shape.is_sparse
    return setup


def _linear(estimator: Any, shape: Shape) -> Setup:
    space = shmtune.default_space(estimator)
    (name,) = space
    values = [0.1, 1] if name == "C" else [10, 1]
    seconds = 1e-9 * shape.n_rows * shape.width * (100 + 10 * shape.n_outputs)
    return Setup(estimator, space, [{name: each} for each in values], seconds < 0.1 * shape.seconds)


def _forest(estimator: Any, shape: Shape, slowness: float) -> Setup:
    """It has as many trees as time and the size of the saved model allow."""
    share, leaf = (0.07, 5) if shape.n_classes == 2 else (0.2, 1)
    drawn = min(1 / math.sqrt(shape.width), 0.5) if shape.n_classes else 0.6
    depth = math.log2(max(shape.n_rows, 2))
    per_tree = 1e-9 * slowness * shape.n_rows * depth * (8 + 1.5 * drawn * shape.width)
    n_nodes = 1.5 * shape.n_rows * (0.6 if shape.n_classes else 2)
    tree_bytes = n_nodes * (64 + 8 * max(shape.n_classes, 1))
    n_trees = min(share * shape.seconds / per_tree, _FOREST_BYTES / tree_bytes, _MOST_TREES)
    space = {
        "n_estimators": [max(round(n_trees), _LEAST_TREES)],
        "max_features": loguniform(drawn / 2, min(3 * drawn, 1)),
        "min_samples_leaf": [1, 2, 3, 5, 10, 20],
    }
    openings = [{"max_features": 1.3 * drawn, "min_samples_leaf": leaf}]
    suits = n_trees >= _LEAST_TREES and not shape.is_sparse
    return Setup(
        estimator, space, openings, suits, saving=n_trees * tree_bytes / leaf / _SAVED_PER_SECOND
    )


def _svm(estimator: Any, shape: Shape) -> Setup:
    """A blend needs a classifier's probabilities, and the usual ranges a target of unit spread."""
    gamma = 1 / max(shape.width if shape.is_sparse else shape.n_columns, 1)
    space = {"C": loguniform(0.1, 300), "gamma": loguniform(gamma / 30, gamma * 10)}
    openings = [{"C": 10 if shape.n_classes > 2 else 2, "gamma": gamma}]
    seconds = 1e-9 * shape.n_rows**2 * (10 + 0.1 * shape.width)
    if not shape.n_classes:
        space["epsilon"], openings[0]["epsilon"] = uniform(0.01, 0.3), 0.1
        whole = TransformedTargetRegressor(estimator, transformer=StandardScaler())
        return Setup(whole, space, openings, seconds < 0.1 * shape.seconds, "regressor__", 2)
    method = "temperature" if version_of(sklearn) >= (1, 8) else "sigmoid"
    n_folds = min(max(shape.smallest_class, 2), _CALIBRATION_FOLDS)
    whole = CalibratedClassifierCV(estimator, method=method, cv=n_folds, ensemble=False)
    suits = 3 * seconds < 0.15 * shape.seconds and shape.smallest_class >= n_folds
    return Setup(whole, space, openings, suits, "estimator__", 2)


def with_enough_of_each_class(estimator: Any, X: Any, y: Any) -> tuple[Any, Any]:
    """Repeat the rows of a class that is too rare for each of a calibrator's folds to have one.

    Only the final fit meets such a class, since the search leaves it out.
    """
    model = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    if type(model) is not CalibratedClassifierCV or not isinstance(model.cv, int):
        return X, y
    repeats = -(-model.cv // np.bincount(y)[y])
    if repeats.max() == 1:
        return X, y
    rows = np.repeat(np.arange(len(y)), repeats)
    return X.take(rows) if isinstance(X, pd.DataFrame) else X[rows], y[rows]


def _neighbours(estimator: Any, shape: Shape) -> Setup:
    sizes = [k for k in (1, 2, 3, 5, 7, 10, 15, 20, 30, 50) if k <= max(shape.n_rows // 2, 1)]
    space = {"n_neighbors": sizes, "weights": ["distance"]}
    seconds = 1e-9 * shape.n_rows * shape.n_scored * (3 + 0.05 * shape.width)
    openings = [{"n_neighbors": 5}]
    return Setup(estimator, space, openings, seconds < 0.05 * shape.seconds and not shape.is_sparse)


# In the order of their first turns.
_SETUPS: dict[str, Callable[[Any, Shape], Setup]] = {
    "xgboost": _xgboost,
    "linear": _linear,
    "svm": _svm,
    "extra-trees": lambda estimator, shape: _forest(estimator, shape, 1),
    "hist-gb": _hist,
    "knn": _neighbours,
    "random-forest": lambda estimator, shape: _forest(estimator, shape, 6),
}
USUAL = tuple(_SETUPS)
