"""`on_result` and `trials_`."""

import numpy as np
import pytest
from leaks import eventually
from sklearn.datasets import make_classification
from sklearn.tree import DecisionTreeClassifier
from troubles import Trouble, table
from xgboost import XGBClassifier

from shmtune import GridSearchCV


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_on_result_gets_each_candidate_once(n_jobs):
    seen = []
    search = GridSearchCV(Trouble(), {"value": [3, 1, 2]}, on_result=seen.append, n_jobs=n_jobs)
    results = search.fit(*table()).cv_results_
    seen.sort(key=lambda result: result.index)
    assert [result.params for result in seen] == results["params"]
    assert [result.mean_score for result in seen] == pytest.approx(results["mean_test_score"])
    assert [result.std_score for result in seen] == pytest.approx(results["std_test_score"])


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_on_result_can_end_the_search_which_refits_the_best_so_far(n_jobs):
    grid = {"value": -np.arange(1.0, 200)}
    search = GridSearchCV(
        Trouble(seconds=0.02), grid, cv=2, error_score=0, on_result=lambda _: True, n_jobs=n_jobs
    ).fit(*table())
    means = search.cv_results_["mean_test_score"]
    assert 0 < np.isfinite(means).sum() < 100
    assert search.best_score_ == np.nanmax(means)
    assert search.best_estimator_.value == search.best_params_["value"]
    assert set(search.trials_["status"]) == {"ok", "skipped"}


def test_an_exception_in_on_result_keeps_what_had_finished():
    search = GridSearchCV(Trouble(), {"value": [1, 2]}, on_result=lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        search.fit(*table())
    assert np.isfinite(search.best_score_)


def test_candidates_finish_steadily_when_folds_are_shared():
    one_process = {"n_jobs": 1, "fit_timeout": 60}  # a second could run ahead of a slow first
    search = GridSearchCV(Trouble(), {"value": range(16)}, refit=False, **one_process)
    search.set_params(on_result=lambda _: True).fit(*table(400_000))
    assert np.mean(search.trials_["status"] == "ok") < 0.5


def test_trials_has_a_row_per_candidate_and_split():
    X, y = make_classification(random_state=0)
    scoring, grid = ["accuracy", "f1"], {"max_depth": [1, -1]}
    search = GridSearchCV(DecisionTreeClassifier(), grid, cv=2, scoring=scoring, refit="f1")
    with pytest.warns(Warning):
        trials = search.fit(X, y).trials_
    assert list(trials) == [
        *("candidate", "iter", "split", "test_accuracy", "test_f1", "status", "error"),
        *("method", "worker", "fit_time", "n_rounds", "score_time", "ended"),
    ]
    assert trials["candidate"].tolist() == [0, 0, 1, 1]
    assert trials["split"].tolist() == [0, 1, 0, 1]
    assert trials["status"].tolist() == ["ok", "ok", "failed", "failed"]
    assert trials["test_f1"][1] == search.cv_results_["split1_test_f1"][0]
    assert trials["error"][0] is None
    assert "max_depth" in trials["error"][2]


def test_counting_xgboosts_rounds_leaves_no_trace_in_the_model():
    search = GridSearchCV(XGBClassifier(), {"n_estimators": [2, 3]}, cv=2, shortcuts=False)
    search.fit(*make_classification(random_state=0))
    assert search.trials_["n_rounds"].tolist() == [2, 2, 3, 3]
    assert set(search.trials_["method"]) == {"plain"}
    assert search.best_estimator_.callbacks is None


def test_a_callable_refit_chooses_among_finished_candidates():
    def argmax(results):
        return int(np.argmax(results["mean_test_score"]))

    search = GridSearchCV(Trouble(), {"value": [1, 2, 3]}, refit=argmax, n_jobs=1)
    assert search.set_params(on_result=lambda _: True).fit(*table()).best_params_ == {"value": 1}


def test_fits_that_finish_during_on_result_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("shmtune.workers.supervisor.GRACE", 60)  # for the score to be sent

    def scorer(model, X, y):
        if model.value:
            assert eventually((tmp_path / "heard").exists)
            (tmp_path / "scored").touch()
        return model.value

    def stop_once_both_are_scored(_):
        (tmp_path / "heard").touch()
        return eventually((tmp_path / "scored").exists)

    search = GridSearchCV(Trouble(), {"value": [0, 1]}, cv=[([0], [1])], scoring=scorer, n_jobs=2)
    search.set_params(on_result=stop_once_both_are_scored).fit(*table())
    assert search.trials_["status"].tolist() == ["ok", "ok"]
