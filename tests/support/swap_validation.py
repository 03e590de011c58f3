"""A pytest plugin that runs scikit-learn's own tests of cross-validation on shmtune's functions."""

import gc

import pytest
import sklearn.model_selection
from seeding import seeded_generators  # noqa: F401

import shmtune
from shmtune.model_selection import call, tiny
from shmtune.model_selection.sklearn_private import NAMES
from shmtune.shortcuts import first_use

for name in (*NAMES, "GridSearchCV"):
    setattr(sklearn.model_selection, name, getattr(shmtune, name))

tiny.MOST_ROWS = 0  # or many of their calls would be left to scikit-learn
first_use.COMPILE_SECONDS = 0.0

# These make dozens of calls each. Their fits stay on the engine, but in the calling thread.
REPETITIVE = {
    "test_cross_val_predict",
    "test_cross_val_predict_class_subset",
    "test_cross_val_predict_with_method",
    "test_cross_val_score",
    "test_cross_validate",
}

EXCLUDED = {
    "test_validation_functions_routing[cross_val_predict-extra_args2]": (
        "looks for the function's name on the stack of each fit, which runs on another thread"
    ),
    "test_learning_curve_exploit_incremental_learning_routing": (
        "expects a library's estimator to add itself to a list of the caller's, from a worker"
    ),
}


@pytest.fixture(autouse=True)
def one_job_if_repetitive(request, monkeypatch):
    if request.node.originalname in REPETITIVE:
        monkeypatch.setattr(call, "configured_n_jobs", lambda: 1)


def pytest_collection_modifyitems(items):
    gc.freeze()  # or each full collection walks all that is imported
    for item in items:
        assert all(getattr(item.module, name) is getattr(shmtune, name) for name in NAMES)
        if reason := EXCLUDED.get(item.name):
            item.add_marker(pytest.mark.skip(reason=reason))
