"""Fits a tiny, awkward problem both ways, before the booster is trusted with a kind of estimator.

Another build of scikit-learn or NumPy may sort, draw or round otherwise. Any difference refuses.
"""

from functools import cache
from typing import Any, NamedTuple

import joblib
import numpy as np
import sklearn
from threadpoolctl import threadpool_limits

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.sklearn.binning import Binned
from shmtune.booster.sklearn.training import fit_estimator
from shmtune.booster.state import Array
from shmtune.records import no_progress

_N_ROWS = 400


class Kind(NamedTuple):
    """Holds what decides which code a fit runs through."""

    type: Any
    loss: str
    n_classes: int  # 0 in regression
    weighted: bool
    categorical: bool
    constrained: bool


def check(model: Any, binned: Binned) -> None:
    """Raise `UnsupportedFit` unless the installed scikit-learn agrees on fits of this kind."""
    kind = Kind(
        type(model),
        str(model.loss),
        min(len(binned.learnt.get("classes_", ())), 3),
        binned.train.weights is not None,
        binned.learnt["is_categorical_"] is not None,
        model.monotonic_cst is not None or model.interaction_cst is not None,
    )
    if not agrees(kind):
        raise UnsupportedFit(
            f"a small test fit of {kind.type.__name__} gave other trees than this build of "
            f"scikit-learn {sklearn.__version__} grows"
        )


@cache
def agrees(kind: Kind) -> bool:
    """Tell whether the probe of this kind leaves every attribute as scikit-learn's `fit` does."""
    params = {"max_iter": 3, "learning_rate": 0.47, "max_leaf_nodes": 9, "min_samples_leaf": 4}
    params |= {"max_bins": 12, "max_features": 0.7, "early_stopping": True, "random_state": 7}
    others: dict[str, Any] = {
        "loss": kind.loss,
        "categorical_features": [3] if kind.categorical else None,
    }
    if kind.loss == "quantile":
        others["quantile"] = 0.3
    if kind.constrained:
        others["interaction_cst"] = [[0, 1, 2], [0, 3]]
        others["monotonic_cst"] = [1, 0, -1, 0, 0] if kind.n_classes < 3 else None
    ours, theirs = kind.type(**params, **others), kind.type(**params, **others)
    X, y, weights = _problem(kind)
    with threadpool_limits(1, "openmp"):
        theirs.fit(X, y, weights)
        fit_estimator(ours, X, y, {"sample_weight": weights}, ours.random_state, no_progress)
    return bool(joblib.hash(vars(ours)) == joblib.hash(vars(theirs)))


def _problem(kind: Kind) -> tuple[Array, Array, Array | None]:
    random = np.random.default_rng(1)
    X = random.exponential(size=(_N_ROWS, 5))
    X[:, 2], X[:, 3], X[:, 4] = X[:, 2].round(), np.arange(_N_ROWS) % 11, -X[:, 1]
    y: Array = np.exp(X[:, 0] - X[:, 1] * X[:, 2] / 3 + X[:, 3] % 3 + random.normal(size=_N_ROWS))
    X[:, 2:4][random.random((_N_ROWS, 2)) < 0.1] = np.nan
    if kind.n_classes:
        y = np.digitize(y, [2, 12] if kind.n_classes > 2 else [5])
    weights = random.exponential(size=_N_ROWS) * (np.arange(_N_ROWS) % 9 > 0)
    return X, y, weights if kind.weighted else None
