"""No name for a booster's threads gets past its worker's share."""

import json

import joblib
import numpy as np
import pytest
from lightgbm import LGBMRegressor
from sklearn.ensemble import VotingRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from xgboost import XGBRegressor

from shmtune import GridSearchCV, Pool
from shmtune.folds.fitting import Builder
from shmtune.workers.machine import Machine
from shmtune.workers.pool.mapper import count_workers

X = np.random.default_rng(0).random((60, 2))
NAMES = [(XGBRegressor, name) for name in ("n_jobs", "nthread")] + [
    (LGBMRegressor, name) for name in ("n_jobs", "num_threads", "num_thread", "nthread", "nthreads")
]


def threads_used(model):
    if isinstance(model, LGBMRegressor):
        return model.booster_.params["num_threads"]
    config = json.loads(model.get_booster().save_config())
    return int(config["learner"]["generic_param"]["nthread"])


@pytest.mark.parametrize(("kind", "name"), NAMES)
def test_a_booster_gets_its_share_wherever_it_stands(kind, name):
    base = kind(n_estimators=1, **{name: 7})

    def fitted(estimator, params, n_threads):
        return Builder(estimator).build(params, n_threads).fit(X, X[:, 0])

    assert threads_used(fitted(base, {}, 1)) == 1
    for value in (7, None):  # None asks for every core
        assert threads_used(fitted(kind(n_estimators=1), {name: value}, 1)) == 1
    assert threads_used(fitted(make_pipeline(base), {}, 2)[-1]) == 2
    assert threads_used(fitted(VotingRegressor([("one", base)]), {}, 2).estimators_[0]) == 1
    assert base.get_params()[name] == 7


def test_slurm_limits_the_workers_of_a_search_and_of_a_pool(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    plan = GridSearchCV(Ridge(), {"alpha": [1, 2]}).plan(X, X[:, 0])
    assert (plan.n_workers, plan.n_threads, count_workers(None)) == (1, 1, 0)
    assert "1 from Slurm" in str(plan)


def test_parallel_config_stands_in_for_an_n_jobs_of_none():
    search = GridSearchCV(Ridge(), {"alpha": [1, 2]})
    with joblib.parallel_config(n_jobs=3):
        assert search.plan(X, X[:, 0]).n_workers == count_workers(None) == 3
        assert count_workers(2) == 2
    with joblib.parallel_config(n_jobs=1), Pool() as pool:
        assert search.plan(X, X[:, 0]).in_process
        assert not search.set_params(n_jobs=2).plan(X, X[:, 0]).in_process
        assert list(pool.memory()) == ["caller"]


def test_omp_num_threads_caps_threads_and_not_workers(monkeypatch):
    cores = Machine.here().cores
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    search = GridSearchCV(XGBRegressor(), {"max_depth": range(1, 1 + cores)})
    assert search.plan(X, X[:, 0]).n_workers == cores
    assert search.set_params(n_jobs=1).plan(X, X[:, 0]).n_threads == 1
