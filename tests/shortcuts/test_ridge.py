import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from shortcut_cases import table
from sklearn.base import clone
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import KFold
from threadpoolctl import threadpool_limits

from shmtune import GridSearchCV


@pytest.mark.parametrize("solver", ["auto", "svd"])
@pytest.mark.parametrize(
    ("kind", "kind_of_X", "target"),
    [
        (Ridge, "frame", "numbers"),
        (Ridge, "float32", "column"),
        (Ridge, "wide", "number"),
        (RidgeClassifier, "timestamp", "binary"),
        (RidgeClassifier, "integers", "names"),
    ],
)
def test_a_scorer_gets_the_very_estimator_of_a_plain_fit(kind, kind_of_X, target, solver, tmp_path):
    X, y = table(kind_of_X, target, rows=60)()
    train, test = np.arange(40), np.arange(40, 60)

    def keep(estimator, X, y):  # in a file, as a scorer that fills a list gets plain fits
        (tmp_path / str(estimator.alpha)).write_bytes(pickle.dumps(estimator))
        return 0.0

    grid = {"alpha": [0.01, 1, 100]}
    options = {"scoring": keep, "cv": [(train, test)], "n_jobs": 1, "refit": False}
    search = GridSearchCV(kind(solver=solver), grid, **options).fit(X, y)

    assert list(search.trials_["method"]) == ["ridge"] * 3
    for ours in (pickle.loads((tmp_path / str(each)).read_bytes()) for each in grid["alpha"]):
        with threadpool_limits(1):
            theirs = clone(ours).fit(X[:40], y[:40])
        assert vars(ours).keys() == vars(theirs).keys()
        for name in (name for name in vars(theirs) if name.endswith("_")):
            assert_array_equal(getattr(ours, name), getattr(theirs, name), strict=True)


def test_centring_in_place_leaves_the_data_alone():
    X, y = table("timestamp")()
    before = X.copy(), y.copy()
    GridSearchCV(Ridge(), {"alpha": [1, 2, 3]}, cv=KFold(2), n_jobs=1).fit(X, y)
    assert_array_equal(X, before[0])
    assert_array_equal(y, before[1])
