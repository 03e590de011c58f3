"""Faults that do not depend on the backend. Those that do are in tests/backends."""

import warnings

import numpy as np
import pytest
from chaos import survives
from sklearn.exceptions import FitFailedWarning
from troubles import Trouble, table

from shmtune import GridSearchCV
from shmtune.workers import child
from shmtune.workers.process import PROCESSES

ONE_SPLIT = [(np.arange(10), np.arange(10, 20))]
pytestmark = pytest.mark.filterwarnings("ignore:One or more of the test scores")


def test_a_crash_inside_a_batch_of_tiny_fits_costs_only_itself():
    grid = [{"value": range(300)}, {"act": ["exit"]}, {"value": range(300, 600)}]
    with pytest.warns(FitFailedWarning):
        search = GridSearchCV(Trouble(), grid, cv=ONE_SPLIT).fit(*table())
    assert np.flatnonzero(search.trials_["status"] != "ok").tolist() == [300]


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        ("raise", ZeroDivisionError, "as asked"),
        ("unpicklable", RuntimeError, "Unpicklable: holds a lock"),
    ],
)
def test_error_score_raise_raises(act, error, message):
    search = GridSearchCV(Trouble(act), {}, cv=ONE_SPLIT, error_score="raise", fit_timeout=60)
    with pytest.raises(error, match=message):
        search.fit(*table())


def test_a_timeout_is_raised_as_itself_under_a_scorer_of_several_metrics():
    search = GridSearchCV(Trouble(), {"act": [None, "hang"]}, cv=ONE_SPLIT, error_score="raise")
    search.set_params(scoring=lambda *_: {"a": 1, "b": 2}, refit="a", fit_timeout=1, n_jobs=1)
    with pytest.raises(TimeoutError):
        search.fit(*table())
    assert search.trials_["status"].tolist() == ["ok", "timeout"]


def test_ctrl_c_while_a_job_is_handed_over_leaves_nothing_to_the_next_search(monkeypatch):
    from loky import ProcessPoolExecutor

    submit = ProcessPoolExecutor.submit

    def interrupted(*arguments):
        monkeypatch.undo()
        submit(*arguments)
        raise KeyboardInterrupt

    search = GridSearchCV(Trouble(seconds=0.4), {"value": [1, 2]}, cv=2, n_jobs=2, refit=False)
    expected = search.fit(*table()).trials_["test_score"].tolist()
    monkeypatch.setattr(ProcessPoolExecutor, "submit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        GridSearchCV(Trouble(seconds=0.6), {"value": [100]}, cv=2, n_jobs=2).fit(*table())
    assert search.fit(*table()).trials_["test_score"].tolist() == expected


def test_the_clock_starts_with_the_fit_not_with_the_worker_or_the_queue():
    PROCESSES.close()
    search = GridSearchCV(Trouble(seconds=0.1), {"value": range(6)}, n_jobs=1, fit_timeout=1, cv=2)
    assert set(search.fit(*table()).trials_["status"]) == {"ok"}
    assert not search.plan_.in_process


def test_a_refit_that_fails_leaves_the_results():
    search = GridSearchCV(Trouble(), {"value": [1, 2]}).fit(*table())
    with pytest.raises(ZeroDivisionError):
        search.set_params(estimator__act="refuse_all_rows").fit(*table())
    assert search.best_params_ == {"value": 2}
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    assert not hasattr(search, "best_estimator_")


def test_workers_that_cannot_start_end_the_search_with_one_error(monkeypatch):
    PROCESSES.close()
    monkeypatch.setitem(child.ENVIRONMENT, "PYTHONHOME", "/nowhere")
    with pytest.raises(RuntimeError, match=r"Workers cannot start.*n_jobs=1"):
        GridSearchCV(Trouble(), {"value": [1, 2]}).fit(*table())
    PROCESSES.close()


@pytest.mark.parametrize("seed", range(3))
def test_random_kills_and_stalls_touch_no_other_fit(seed):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        outcome = survives(seed)
    assert outcome.n_faults > 0
    assert outcome.problems == []
