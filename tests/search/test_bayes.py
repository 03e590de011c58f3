import pickle
import threading
from contextlib import suppress

import numpy as np
import pytest
from leaks import eventually
from numpy.testing import assert_allclose, assert_array_equal
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from scipy.stats import loguniform, norm, poisson, randint, uniform
from sklearn.base import BaseEstimator
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from troubles import Trouble, table
from xgboost import XGBClassifier

from shmtune import BayesSearchCV, RandomizedSearchCV, default_space
from shmtune.search.bayes.study import Study

X, y = make_classification(300, n_informative=6, random_state=0)


class Bowl(BaseEstimator):
    def __init__(self, a=0, b=0, other=None):
        self.a, self.b, self.other = a, b, other

    def fit(self, X, y):
        return self

    def score(self, X, y):
        return -((self.a - 0.3) ** 2) - (self.b - 0.7) ** 2 + np.sin(self.a * X.sum()) / 1e4


def bowl(space=None, kind=BayesSearchCV, **options):
    space = space or {"a": uniform(-5, 10), "b": uniform(-5, 10)}
    options = {"cv": 2, "n_jobs": 1, "random_state": 0, "n_iter": 20} | options
    return kind(Bowl(), space, **options).fit(*table())


@pytest.mark.parametrize("options", [{}, {"racing": True, "cv": 4}], ids=str)
def test_it_learns_where_a_random_search_does_not(options):
    learned = bowl(n_iter=60, **options).cv_results_
    drawn = bowl(kind=RandomizedSearchCV, n_iter=60).cv_results_
    late = [np.median(results["split0_test_score"][30:]) for results in (learned, drawn)]
    assert late[0] > late[1] / 4


class HeldUp(Bowl):
    """The first fit to begin lasts until the folder `other` holds "go"."""

    def fit(self, X, y):
        with suppress(FileExistsError):
            (self.other / "begun").touch(exist_ok=False)
            assert eventually((self.other / "go").exists)
        return self


def test_on_workers_optuna_is_told_each_score_in_time_although_a_fit_is_slow(monkeypatch, tmp_path):
    """Which candidates come depends on the order of finishing. These two rules do not."""
    told, n_untold, ask, end = {}, [], Study.ask, Study.end

    def counting_ask(study):
        n_untold.append(len(n_untold) - len(told))
        return ask(study)

    def noting_end(study, point, score):
        told[study._space.params(point)["a"]] = score
        end(study, point, score)

    monkeypatch.setattr(Study, "ask", counting_ask)
    monkeypatch.setattr(Study, "end", noting_end)
    space = {"a": uniform(-5, 10), "b": uniform(-5, 10)}
    search = BayesSearchCV(HeldUp(other=tmp_path), space, n_iter=40, cv=4, n_jobs=2, racing=True)
    search.set_params(random_state=0, on_result=lambda _: (tmp_path / "go").touch()).fit(*table())
    assert len(n_untold) == 40 and max(n_untold) < 20
    means = dict(zip(*(search.cv_results_[k] for k in ("param_a", "mean_test_score")), strict=True))
    for a, score in told.items():
        is_pruned = np.isnan(means[a])
        assert score < search.best_score_ if is_pruned else score == pytest.approx(means[a])


def test_one_worker_and_a_seed_repeat_exactly():
    first, again = (bowl(racing=True, cv=4) for _ in range(2))
    assert first.cv_results_["params"] == again.cv_results_["params"]
    assert_array_equal(first.trials_["status"], again.trials_["status"])
    assert "pruned" in first.trials_["status"]
    assert first.cv_results_["params"] != bowl(random_state=1).cv_results_["params"]


class Idle(Trouble):
    def fit(self, X, y):
        self.mean_ = 0
        return self


class OnlyDraws:
    def rvs(self, random_state):
        return (random_state.randint(100),)


@pytest.mark.parametrize(
    ("values", "allowed"),
    [
        ([None, "x", (1, 2), 2.5], lambda v: v in (None, "x", (1, 2), 2.5)),
        (np.array([1, 2, 4]), lambda v: v in (1, 2, 4)),
        (randint(3, 40), lambda v: type(v) is int and 3 <= v < 40),
        (poisson(30), lambda v: type(v) is int and v >= 0),
        (loguniform(1e-3, 1), lambda v: 1e-3 <= v <= 1),
        (norm(), np.isfinite),
        (OnlyDraws(), lambda v: 0 <= v[0] < 100),
        (IntDistribution(2, 200, log=True), lambda v: type(v) is int and 2 <= v <= 200),
        (FloatDistribution(0, 10, step=0.5), lambda v: v * 2 in range(21)),
        (FloatDistribution(1e-3, 1, log=True), lambda v: 1e-3 <= v <= 1),
        (CategoricalDistribution(["x", None]), lambda v: v in ("x", None)),
    ],
)
def test_it_takes_lists_and_scipys_and_optunas_distributions(values, allowed):
    proposed = [p["other"] for p in bowl({"other": values}, n_iter=13).cv_results_["params"]]
    assert all(map(allowed, proposed))
    assert len(set(proposed)) > 1


def test_parameters_that_can_only_be_drawn_are_drawn_apart_and_by_the_seed():
    def drawn(seed):
        space = {"act": OnlyDraws(), "folder": OnlyDraws()}
        search = BayesSearchCV(Idle(), space, n_iter=4, cv=2, n_jobs=1, random_state=seed)
        return search.fit(*table()).cv_results_["params"]

    assert any(params["act"] != params["folder"] for params in drawn(0))
    assert drawn(0) == drawn(0) != drawn(1)


def test_a_small_space_is_tried_once_over_with_scikit_learns_scores():
    base = Pipeline([("scale", StandardScaler()), ("model", SVC())])
    space = [
        {"model__C": [0.1, 1, 10], "model__gamma": [0.01, 0.1]},
        {"model": [LogisticRegression()], "model__C": [0.01, 1]},
    ]
    ours = BayesSearchCV(base, space, n_iter=1000, cv=3).fit(X, y)
    theirs = GridSearchCV(base, space, cv=3).fit(X, y).cv_results_
    expected = dict(zip(map(repr, theirs["params"]), theirs["mean_test_score"], strict=True))
    results = ours.cv_results_
    assert (
        dict(zip(map(repr, results["params"]), results["mean_test_score"], strict=True)) == expected
    )
    assert len(results["params"]) == 8
    assert_array_equal(pickle.loads(pickle.dumps(ours)).predict(X), ours.predict(X))


def test_xgboost_begins_with_a_known_candidate_and_keeps_the_booster():
    model = Pipeline([("scale", StandardScaler()), ("model", XGBClassifier())])
    options = {"n_iter": 8, "cv": 3, "early_stopping_rounds": 5, "scoring": "neg_log_loss"}
    search = BayesSearchCV(model, default_space(model), n_jobs=1, random_state=0, **options).fit(
        X, y
    )
    results = search.cv_results_
    assert set(search.trials_["method"]) == {"pipeline+booster"}
    assert set(results["param_model__n_estimators"]) == {2000}
    assert results["params"][0]["model__max_depth"] == 4
    rounds = search.trials_["n_rounds"].reshape(-1, 3)[search.best_index_]
    assert search.best_estimator_[-1].n_estimators == np.median(rounds)
    grid = [{name: [value] for name, value in params.items()} for params in results["params"]]
    listed = RandomizedSearchCV(model, grid, shortcuts=False, refit=False, **options).fit(X, y)
    assert_allclose(
        sorted(results["mean_test_score"]), sorted(listed.cv_results_["mean_test_score"])
    )


def test_it_resumes_unseeded_and_goes_on(tmp_path):
    options = {"checkpoint": tmp_path / "a.db", "random_state": None}
    first, longer = bowl(n_iter=14, **options), bowl(n_iter=18, n_jobs=2, **options)
    assert longer.cv_results_["params"][:14] == first.cv_results_["params"]
    assert list(longer.trials_["method"]) == ["resumed"] * 28 + ["plain"] * 8


def test_scores_arrive_while_optuna_thinks(monkeypatch):
    heard, waited = threading.Event(), []
    ask = Study.ask

    def slow_ask(study):
        waited.append(heard.wait(60))
        return ask(study)

    monkeypatch.setattr(Study, "ask", slow_ask)
    space = {"max_depth": randint(2, 15), "subsample": uniform(0.5, 0.5)}
    options = {"n_iter": 8, "cv": 2, "n_jobs": 2, "on_result": lambda _: heard.set()}
    BayesSearchCV(XGBClassifier(n_estimators=2), space, **options).fit(X, y)
    assert waited and all(waited)


def test_failing_and_crashing_candidates_cost_only_themselves(capfd):
    space = {"act": [None, "raise", "segfault"], "value": [0, 1]}
    with pytest.warns(Warning):
        search = BayesSearchCV(Trouble(), space, cv=2, progress=False).fit(*table())
    assert sorted(search.trials_["status"]) == ["crashed"] * 4 + ["failed"] * 4 + ["ok"] * 4
    assert search.best_params_ == {"act": None, "value": 1}
    assert "study" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("space", "error", "message"),
    [
        ({"a": 3}, TypeError, "a single value goes in a list"),
        ({"a": "abc"}, TypeError, "a single value goes in a list"),
        ({"a": []}, TypeError, "not empty"),
        ([{"a": [1]}, {"c": [1]}], ValueError, "Invalid parameter 'c'"),
    ],
)
def test_a_bad_space_is_refused(space, error, message):
    with pytest.raises(error, match=message):
        bowl(space)
