"""Searches that each release pickles and checkpoints, for all later releases to open.

python tests/support/stored_searches.py tests/release/fixtures/VERSION
"""

import json
import pickle
import sys
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import numpy as np
import sklearn
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.metrics import make_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from stored_models import store_models
from xgboost import XGBRegressor

import shmtune
from shmtune.fingerprint import libraries

X = np.arange(240.0).reshape(60, 4) ** 2 % 17
Y = X @ [1, -2, 0, 3] + np.arange(60) % 7
SPACE = {"alpha": [0.1, 10.0, 100.0, 1000.0], "fit_intercept": [True, False]}
ARGUMENTS = {
    "GridSearchCV": {"return_train_score": True},
    "RandomizedSearchCV": {"n_iter": 3, "scoring": ["r2", "neg_max_error"], "refit": "r2"},
    "HalvingGridSearchCV": {"random_state": 0},
    "HalvingRandomSearchCV": {"random_state": 1, "n_candidates": 6},
    "HyperbandSearchCV": {"random_state": 2, "min_resources": 20},
    "BayesSearchCV": {"random_state": 3, "n_iter": 4, "scoring": "neg_mean_absolute_error"},
}
LIBRARIES = "scikit-learn", "xgboost", "lightgbm"


def closeness(y, predicted):
    return -np.abs(y - predicted).mean()


def _grid(estimator, grid, y=Y, **arguments):
    return shmtune.GridSearchCV(estimator, grid, **arguments), y


def _halving(estimator):
    rounds = {"resource": "n_estimators", "min_resources": 2, "max_resources": 4, "factor": 2}
    return shmtune.HalvingGridSearchCV(estimator, {"max_depth": [2, 3]}, **rounds), Y


def _behind(*steps):
    scoring = {"scoring": ["r2", "neg_max_error"], "refit": "r2"}
    return _grid(make_pipeline(*steps, Ridge()), {"ridge__alpha": [1.0, 9.0]}, **scoring)


def _stopping(estimator, y):
    return _grid(estimator, {"max_depth": [2, 3]}, y, early_stopping_rounds=2)


# Searches whose scores were made in different ways, each with its y.
KINDS = {
    "xgboost": lambda: _grid(XGBRegressor(), {"n_estimators": [2, 4]}),
    "hogwild": lambda: _grid(shmtune.HogwildRegressor(random_state=0), {"alpha": [0.1, 1.0]}),
    "scaled": lambda: _behind(SimpleImputer(), StandardScaler()),
    "scaled in place": lambda: _behind(SimpleImputer(), StandardScaler(copy=False)),
    "sampling imputer": lambda: _behind(IterativeImputer(sample_posterior=True, random_state=0)),
    "continued forest": lambda: _halving(RandomForestRegressor(random_state=0)),
    "continued xgboost": lambda: _halving(XGBRegressor(tree_method="exact")),
    "continued lightgbm": lambda: _halving(LGBMRegressor(min_child_samples=2, verbose=-1)),
    "continued approx": lambda: _halving(XGBRegressor(tree_method="approx")),
    "xgboost stopping": lambda: _stopping(XGBRegressor(n_estimators=5), Y),
    "lightgbm stopping": lambda: _stopping(LGBMClassifier(n_estimators=5, verbose=-1), Y > 10),
    "own scorer": lambda: _grid(Ridge(), {"alpha": [1.0, 9.0]}, scoring=make_scorer(closeness)),
}


@contextmanager
def any_build():
    """Leave the libraries' builds out of fingerprints, as no two installs need share them."""
    uncached = libraries._installed_version.__wrapped__  # other searches have the true builds
    recorded = libraries._recorded_builds
    with mock.patch.multiple(
        libraries,
        _recorded_builds=lambda location: ["any"] if recorded(location) else [],
        _installed_version=uncached,
        requirements=lambda _: {},
        create=True,
    ):
        yield


def fitted(name, checkpoint):
    search = getattr(shmtune, name)(
        Ridge(), SPACE, cv=3, n_jobs=1, checkpoint=checkpoint, **ARGUMENTS[name]
    )
    with any_build():
        return search.fit(X, Y)


def fitted_kind(kind, checkpoint):
    search, y = KINDS[kind]()
    with any_build():
        return search.set_params(cv=2, n_jobs=1, checkpoint=checkpoint).fit(X, y)


def store(folder):
    folder.mkdir(parents=True)
    searches = {}
    for name in ARGUMENTS.keys() & shmtune.__all__:
        searches[name] = fitted(name, folder / "searches.db").set_params(checkpoint=None)
    (folder / "searches.pkl").write_bytes(pickle.dumps(searches))
    best = {name: search.best_score_ for name, search in sorted(searches.items())}
    facts = {"scikit-learn": sklearn.__version__, "best_score": best}
    facts["versions"] = {name: version(name) for name in LIBRARIES}
    facts["methods"] = {
        kind: list(fitted_kind(kind, folder / "kinds.db").trials_["method"]) for kind in KINDS
    }
    facts |= store_models(folder)
    (folder / "facts.json").write_text(json.dumps(facts) + "\n")


if __name__ == "__main__":
    import stored_searches  # its own scorer must have the module that it has in the tests

    stored_searches.store(Path(sys.argv[1]))
