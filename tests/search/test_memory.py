"""Memory stays under the limit, and the plan says how the machine is used."""

import os
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
from leaks import segments
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold
from sklearn.utils.validation import check_is_fitted
from troubles import Trouble, table
from xgboost import XGBRegressor

from shmtune import GridSearchCV, RandomizedSearchCV
from shmtune.workers.process import ProcessWorker


def test_jobs_whose_measured_need_does_not_fit_take_turns(tmp_path, monkeypatch):
    def usage(worker, usage=ProcessWorker.usage):
        """Each fit holds its memory until it has been measured."""
        signs, measured = list(tmp_path.glob(f"holding-{worker.process.pid}")), usage(worker)
        for sign in signs:
            sign.unlink()
        return measured

    monkeypatch.setattr(ProcessWorker, "usage", usage)
    hog = Trouble("hog", folder=tmp_path)
    search = GridSearchCV(hog, {"value": [0, 1]}, cv=2, n_jobs=2, refit=False, memory_limit="700MB")
    search.fit(*table())
    spans = sorted(tuple(map(float, path.name.split("_"))) for path in tmp_path.iterdir())
    assert len(spans) == 4
    assert all(earlier[1] < later[0] for earlier, later in pairwise(spans))
    assert max(peak["private"] for name, peak in search.memory_.items() if name != "caller") > 300e6


def test_at_most_two_raw_folds_are_alive():
    before, counts = segments(), []

    def count(_):
        counts.append(len(segments() - before))

    search = GridSearchCV(Trouble(), {"value": range(12)}, n_jobs=2, on_result=count)
    search.fit(*table(400_000))
    brief, fold = 3, 3  # segments: the problem, surroundings and splits; train, test and pickle
    assert brief < max(counts) <= brief + 2 * fold
    assert max(peak["shared"] for peak in search.memory_.values()) > 400_000 * 2 * 8 * 0.8


def test_data_larger_than_dev_shm_is_searched():
    mounted = "mount -t tmpfs -o size=64m tmpfs /dev/shm"
    if subprocess.run(["unshare", "-m", "sh", "-c", mounted], capture_output=True).returncode:
        pytest.skip("no permission to mount a small /dev/shm")
    code = (
        "import numpy as np, shmtune; from sklearn.dummy import DummyRegressor as D;"
        "X = np.ones((12_000, 1000)); grid = {'strategy': ['mean', 'median']};"
        "search = shmtune.GridSearchCV(D(), grid, cv=2, n_jobs=2);"
        "print(set(search.fit(X, X[:, 0]).trials_['status']))"
    )
    command = ["unshare", "-m", "sh", "-c", f'{mounted} && exec "$0" -c "$1"', sys.executable, code]
    assert subprocess.check_output(command, text=True) == "{'ok'}\n"


def test_the_plan_names_cores_memory_and_shortcuts_and_changes_nothing():
    state = np.random.RandomState(0)
    space = {"n_estimators": [2, 3], "booster": ["gbtree", "dart"]}
    search = RandomizedSearchCV(XGBRegressor(), space, n_iter=4, cv=2, random_state=state)
    plan = search.plan(*table())
    assert 1 <= plan.n_workers * plan.n_threads <= len(os.sched_getaffinity(0))
    assert {name: len(members) for name, members in plan.shortcuts.items()} == {
        "booster": 2,
        "plain": 2,
    }
    for word in ("logical", "physical", "quota", "per fit", "Declined", "dart"):
        assert word in str(plan)
    assert state.rand() == np.random.RandomState(0).rand()
    with pytest.raises(NotFittedError):
        check_is_fitted(search)
    assert search.fit(*table()).plan_.shortcuts == plan.shortcuts


def test_a_measured_plan_estimates_the_whole_search_from_a_sample():
    search = GridSearchCV(Trouble(seconds=0.05), {"value": range(200)}, n_jobs=2)
    plan = search.plan(*table(), measure=True)
    assert [timing.n_workers for timing in plan.timings][-1] == 1
    assert plan.timings[-1].seconds >= 1000 * 0.05  # a sleep is never shorter than asked
    assert "the fastest" in str(plan)


def test_planning_leaves_the_splitter_as_it_was():
    def scores(plan_first):
        cv = KFold(2, shuffle=True, random_state=np.random.RandomState(0))
        search = GridSearchCV(Trouble(), {}, cv=cv, n_jobs=1)
        if plan_first:
            search.plan(*table())
        return search.fit(*table()).trials_["test_score"].tolist()

    assert scores(True) == scores(False)
    with pytest.raises(ValueError, match=r"Pass list\(cv\)"):
        GridSearchCV(Trouble(), {}, cv=KFold(2).split(range(20))).plan(*table())
