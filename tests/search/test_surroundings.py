"""What workers take over from the caller, and how they are kept."""

import importlib
import multiprocessing
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import sklearn
from leaks import eventually, segments, workers
from recording_warnings import recorded_warnings
from sklearn.datasets import make_classification
from sklearn.ensemble import BaggingClassifier, HistGradientBoostingClassifier
from threadpoolctl import threadpool_info
from troubles import Trouble, table

from shmtune import GridSearchCV
from shmtune.workers import process


def seen_by_workers(look, estimator=None, data=None):
    estimator = Trouble() if estimator is None else estimator
    search = GridSearchCV(estimator, {}, scoring=look, cv=4, n_jobs=2, refit=False)
    return set(search.fit(*(data or table())).trials_["test_score"])


def test_classes_and_scorers_of_a_script_need_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from sklearn.dummy import DummyRegressor\n"
        "from shmtune import GridSearchCV\n"
        "BONUS = 10\n"
        "class Mine(DummyRegressor): pass\n"
        "def mine(model, X, y): return model.constant + BONUS\n"
        "search = GridSearchCV(Mine(strategy='constant'), {'constant': [1, 2]}, scoring=mine)\n"
        "search.fit([[0]] * 10, [0] * 10)\n"
        "print(search.best_score_, type(search.best_estimator_) is Mine)\n"
    )
    run = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert run.stdout == "12.0 True\n"
    assert "Warning" not in run.stderr


def test_importing_a_search_loads_neither_numba_nor_xgboost():
    code = "from shmtune import *; import sys; print({'numba', 'xgboost'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_an_exception_of_a_local_class_arrives_as_itself():
    class Mine(Exception):
        pass

    def scorer(*_):
        raise Mine

    with pytest.raises(Mine):
        GridSearchCV(Trouble(), {}, scoring=scorer, error_score="raise").fit(*table())


def test_config_environment_and_folder_reach_warm_workers(monkeypatch, tmp_path):
    seen_by_workers(lambda *_: 0)
    monkeypatch.setenv("BONUS", "7")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "here").touch()

    def look(*_):
        config = sklearn.get_config()["working_memory"]
        return config + int(os.environ["BONUS"]) + os.path.exists("here")

    with sklearn.config_context(working_memory=100):
        assert seen_by_workers(look) == {108}


def test_warnings_follow_the_callers_filters():
    search = GridSearchCV(Trouble("warn"), {"value": [0, 1]}, refit=False)
    for action, count in (("ignore", 0), ("always", 10)):
        with recorded_warnings(action) as caught:
            search.fit(*table())
        assert [str(warning.message) for warning in caught] == ["as asked"] * count
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(ValueError, match="All the 10 fits failed"):
            search.fit(*table())


def test_a_reloaded_module_is_not_scored_with_its_old_code(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "edited.py").write_text("def look(*_): return 1")
    module = importlib.import_module("edited")
    assert seen_by_workers(module.look) == {1}
    (tmp_path / "edited.py").write_text("def look(*_): return 20")
    assert seen_by_workers(importlib.reload(module).look) == {20}


def test_an_estimator_that_asks_for_every_core_gets_its_workers_share():
    def threads(model, X, y):
        return max(model.n_jobs, *(pool["num_threads"] for pool in threadpool_info()))

    greedy = BaggingClassifier(n_estimators=2, n_jobs=-1)
    assert seen_by_workers(threads, greedy, make_classification()) == {1}


def test_an_openmp_fit_in_the_caller_does_not_hang_the_search():
    data = make_classification(random_state=0)
    model = HistGradientBoostingClassifier(max_iter=3).fit(*data)
    assert GridSearchCV(model, {"max_depth": [2, 3]}).fit(*data).best_score_ > 0.5


def test_workers_stay_warm_hold_no_data_and_leave_when_idle(monkeypatch):
    process.PROCESSES.close()
    seen_by_workers(lambda *_: 0)
    pids = {worker.pid for worker in workers()}
    assert seen_by_workers(lambda *_: os.getpid(), data=table(400_000)) <= pids
    assert eventually(lambda: not any(map(segments, pids)))
    monkeypatch.setattr(process, "IDLE_SECONDS", 0.1)
    seen_by_workers(lambda *_: 0)
    assert eventually(lambda: not workers())


def test_a_hundred_searches_leave_descriptors_processes_and_memory_flat():
    def state(searches):
        for _ in range(searches):
            GridSearchCV(Trouble(), {"value": [0, 1]}, cv=2, n_jobs=2).fit(*table(2000))
        # Further workers are of earlier tests, and may still be starting.
        pids = [os.getpid(), *(each.pid for each in process.PROCESSES.idle[:2])]
        memory = sum(psutil.Process(pid).memory_info().rss for pid in pids)
        return len(workers()), psutil.Process().num_fds(), memory

    *before, memory = state(10)
    *after, later = state(100)
    assert 2 <= after[0] <= before[0]
    assert after[1] <= before[1]
    assert later < memory + 10e6


def test_searches_from_two_threads_both_finish():
    def best(values):
        return GridSearchCV(Trouble(seconds=0.01), {"value": values}).fit(*table()).best_params_

    with ThreadPoolExecutor(2) as threads:
        found = list(threads.map(best, [range(10), range(20)]))
    assert found == [{"value": 9}, {"value": 19}]


def _search_and_exit():
    GridSearchCV(Trouble(), {"value": [1, 2]}, n_jobs=2).fit(*table())


@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.parametrize("daemon", [False, True])
def test_a_forked_child_searches_and_exits_without_touching_the_parents_workers(daemon):
    _search_and_exit()
    pids = {worker.pid for worker in workers()}
    child = multiprocessing.get_context("fork").Process(target=_search_and_exit, daemon=daemon)
    child.start()
    child.join()
    assert child.exitcode == 0
    assert seen_by_workers(lambda *_: os.getpid()) <= pids


@pytest.mark.parametrize("first", ["import joblib", "import shmtune.workers.process"])
def test_joblib_keeps_its_own_loky(first):
    code = f"{first}; import joblib, shmtune.workers.process, multiprocessing as m;"
    code += "print(type(m.get_context('loky')).__module__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).startswith("joblib")


def test_the_global_seed_decides_unseeded_fits_on_any_number_of_workers():
    def drawn(n_jobs):
        search = GridSearchCV(Trouble(), {"value": [0, 1]}, scoring=lambda *_: np.random.rand())
        return search.set_params(n_jobs=n_jobs).fit(*table()).trials_["test_score"].tolist()

    np.random.seed(0)
    first, second = drawn(2), drawn(2)
    np.random.seed(0)
    assert drawn(3) == first
    assert len({*first, *second}) == 20


def test_a_search_that_draws_nothing_leaves_the_global_generator_alone():
    np.random.seed(0)
    _search_and_exit()
    assert np.random.rand() == np.random.RandomState(0).rand()


def test_a_filter_by_module_is_honoured():
    with recorded_warnings("error") as caught:
        warnings.filterwarnings("always", module="troubles")
        GridSearchCV(Trouble("warn"), {}, cv=2, refit=False).fit(*table())
    assert [str(warning.message) for warning in caught] == ["as asked"] * 2


def test_an_exception_whose_constructor_takes_keywords_arrives_as_itself():
    class Mine(Exception):
        def __init__(self, *, column):
            super().__init__(f"no {column}")
            self.column = column

    def scorer(*_):
        raise Mine(column="age")

    with pytest.raises(Mine, match="no age") as raised:
        GridSearchCV(Trouble(), {}, cv=2, scoring=scorer, error_score="raise").fit(*table())
    assert raised.value.column == "age"
