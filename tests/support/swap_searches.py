"""A pytest plugin that runs scikit-learn's own search tests on shmtune's classes."""

import pytest
import sklearn.model_selection
from seeding import seeded_generators  # noqa: F401
from sklearn.experimental import enable_halving_search_cv  # noqa: F401

import shmtune

for name in ("GridSearchCV", "RandomizedSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV"):
    setattr(sklearn.model_selection, name, getattr(shmtune, name))

EXCLUDED = {
    "test_custom_run_search": "expects no fitted attribute beyond scikit-learn's, such as trials_",
    "test_search_callbacks_with_partial_fit_failures": (
        "its recording callback cannot send the test's local class from a worker"
    ),
}


def pytest_collection_modifyitems(items):
    for item in items:
        assert item.module.HalvingGridSearchCV is shmtune.HalvingGridSearchCV
        if reason := EXCLUDED.get(item.originalname):
            item.add_marker(pytest.mark.skip(reason=reason))
