"""A pytest plugin that runs scikit-learn's own search tests on shmtune's classes."""

from dataclasses import replace

import pytest
import sklearn.model_selection
from sklearn.experimental import enable_halving_search_cv  # noqa: F401

import shmtune
from shmtune.search.base import Search

for name in ("GridSearchCV", "RandomizedSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV"):
    setattr(sklearn.model_selection, name, getattr(shmtune, name))

IN_PROCESS = "needs fits in the calling process, which n_jobs=None does not mean here: "
EXCLUDED = {
    "test_custom_run_search": "expects no fitted attribute beyond scikit-learn's, such as trials_",
    "test_multi_metric_search_forwards_metadata": IN_PROCESS + "the scorer appends to a list",
    "test_search_callbacks_receive_search_instance": IN_PROCESS + "it compares identities",
    "test_search_callbacks_with_partial_fit_failures": IN_PROCESS + "it records a local class",
}
# Their scorer or estimator keeps count in a local variable, so they run as with n_jobs=1.
ONE_JOB = {"test_cv_results", "test_base_estimator_inputs"}


def pytest_collection_modifyitems(items):
    for item in items:
        assert item.module.HalvingGridSearchCV is shmtune.HalvingGridSearchCV
        if reason := EXCLUDED.get(item.originalname):
            item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture(autouse=True)
def one_job_where_needed(request, monkeypatch):
    if request.node.originalname in ONE_JOB:
        options = Search._options
        monkeypatch.setattr(Search, "_options", lambda *given: replace(options(*given), n_jobs=1))
