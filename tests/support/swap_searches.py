"""A pytest plugin that runs scikit-learn's own search tests on shmtune's classes."""

import pytest
import sklearn.model_selection
from sklearn.experimental import enable_halving_search_cv  # noqa: F401

import shmtune

for name in ("GridSearchCV", "RandomizedSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV"):
    setattr(sklearn.model_selection, name, getattr(shmtune, name))

IN_PROCESS = "needs fits in the calling process, which n_jobs=None does not mean here: "
EXCLUDED = {
    "test_custom_run_search": "expects no fitted attribute beyond scikit-learn's, such as trials_",
    "test_search_callbacks_receive_search_instance": IN_PROCESS + "it compares identities",
    "test_search_callbacks_with_partial_fit_failures": IN_PROCESS + "it records a local class",
}


def pytest_collection_modifyitems(items):
    for item in items:
        assert item.module.HalvingGridSearchCV is shmtune.HalvingGridSearchCV
        if reason := EXCLUDED.get(item.originalname):
            item.add_marker(pytest.mark.skip(reason=reason))
