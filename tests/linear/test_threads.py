"""A fit takes the cores that are its own, and no others."""

import threading

import pytest
from joblib import parallel_config
from sklearn.model_selection import cross_val_score

from shmtune import GridSearchCV
from shmtune.linear import HogwildClassifier
from shmtune.linear.threads import count_workers
from shmtune.workers.machine import Machine

CORES = Machine.here().cores
pytestmark = pytest.mark.skipif(CORES < 2, reason="needs two cores")


@pytest.fixture
def large(problem):
    """Half of it is enough for two workers."""
    return problem(n_rows=20_000, n_features=100_000, nonzeros=80)


def test_large_data_gets_every_core_and_small_data_one(monkeypatch):
    assert count_workers(None, 10**7, 10**9) == count_workers(-1, 10**7, 10**9) == CORES
    assert count_workers(-2, 10**7, 10**9) == CORES - 1
    assert count_workers(None, 10**4, 10**5) == count_workers(4, 300, 10**9) == 1
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert count_workers(None, 10**7, 10**9) == 1


def test_a_fit_leaves_no_thread(large):
    assert (
        HogwildClassifier(max_iter=1, tol=None).fit(large[0][:10_000], large[1][:10_000]).n_workers_
        > 1
    )
    assert not [each for each in threading.enumerate() if "hogwild" in each.name]


@pytest.mark.parametrize("arguments", [{"n_jobs": 1}, {}, {"n_jobs": 1, "fit_timeout": 200}])
def test_a_search_gives_each_fit_one_worker_and_the_refit_more(large, arguments):
    model = HogwildClassifier(max_iter=1, tol=None)
    search = GridSearchCV(
        model, {"n_jobs": [None, -1]}, cv=2, scoring=lambda fit, X, y: fit.n_workers_, **arguments
    )
    assert search.fit(*large).cv_results_["mean_test_score"].tolist() == [1, 1]
    assert search.best_estimator_.n_workers_ > 1


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_joblibs_workers_share_the_cores(large, backend):
    model = HogwildClassifier(max_iter=1, tol=None)
    with parallel_config(backend):
        counts = cross_val_score(
            model, *large, cv=2, n_jobs=2, scoring=lambda fit, X, y: fit.n_workers_
        )
    assert counts.sum() <= CORES
