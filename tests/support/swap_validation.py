"""A pytest plugin that runs scikit-learn's own tests of cross-validation on shmtune's functions."""

import pytest
import sklearn.model_selection

import shmtune
from shmtune.model_selection import tiny
from shmtune.model_selection.sklearn_private import NAMES

for name in (*NAMES, "GridSearchCV"):
    setattr(sklearn.model_selection, name, getattr(shmtune, name))

tiny.MOST_ROWS = 0  # or many of their calls would be left to scikit-learn

EXCLUDED = {
    "test_validation_functions_routing[cross_val_predict-extra_args2]": (
        "looks for the function's name on the stack of each fit, which runs on another thread"
    ),
    "test_learning_curve_exploit_incremental_learning_routing": (
        "expects a library's estimator to add itself to a list of the caller's, from a worker"
    ),
}


def pytest_collection_modifyitems(items):
    for item in items:
        assert all(getattr(item.module, name) is getattr(shmtune, name) for name in NAMES)
        if reason := EXCLUDED.get(item.name):
            item.add_marker(pytest.mark.skip(reason=reason))
