"""Each kind of search with many options at once, broken off and resumed, against a plain run."""

import pickle
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import shmtune

pytestmark = pytest.mark.filterwarnings("ignore")

X, y = make_classification(360, 6, n_informative=4, random_state=0)
GROUPS = np.arange(360) % 40
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, 360)
ROUNDS = {"min_resources": 4, "max_resources": 12}
KINDS = {
    "grid": (shmtune.GridSearchCV, {}),
    "random": (shmtune.RandomizedSearchCV, {"n_iter": 6, "random_state": 0}),
    "halving rows": (shmtune.HalvingGridSearchCV, {"min_resources": 120, "random_state": 0}),
    "halving rounds": (shmtune.HalvingRandomSearchCV, {"n_candidates": 6, "random_state": 0}),
    "hyperband rows": (shmtune.HyperbandSearchCV, {"min_resources": 120, "random_state": 0}),
    "hyperband rounds": (shmtune.HyperbandSearchCV, {"random_state": 0}),
    "bayes": (shmtune.BayesSearchCV, {"n_iter": 6, "random_state": 0}),
}


def drawn(kind, random):
    """A search, and the parameters of its `fit`. Some candidates fail."""
    piped, grouped, weighted, racing, stopping, budget, failing, metrics = random.random(8) < 0.5
    model, counter = XGBClassifier(n_estimators=12, subsample=0.8), "n_estimators"
    if random.random() < 0.25:
        model, counter = HistGradientBoostingClassifier(max_iter=12, random_state=0), "max_iter"
    model = Pipeline([("scale", StandardScaler()), ("model", model)]) if piped else model
    prefix = "model__" if piped else ""
    space = {
        f"{prefix}max_depth": [1, 2, 4, *[-5] * int(failing)],
        f"{prefix}learning_rate": [0.02, 0.3, 0.9],
    }
    make, options = KINDS[kind]
    options = options | {
        "cv": GroupKFold(4) if grouped else 4,
        "scoring": "neg_log_loss",
        "racing": racing,
        "early_stopping_rounds": 2 if stopping else None,
        "time_budget": 1000 if budget else None,
    }
    if kind.endswith("rounds"):
        options |= ROUNDS | {"resource": prefix + counter}
    elif metrics and " " not in kind:
        options |= {"scoring": ["accuracy", "neg_log_loss"], "refit": "neg_log_loss"}
    params = {"groups": GROUPS} if grouped else {}
    params |= {f"{prefix}sample_weight": WEIGHTS} if weighted else {}
    return make(model, space, **options), params


def scores(search):
    return search.trials_.get("test_score", search.trials_.get("test_neg_log_loss"))


def listed(search):
    """A plain search of the candidates that a search has tried."""
    grid = [{k: [v] for k, v in params.items()} for params in search.cv_results_["params"]]
    same = {name: getattr(search, name) for name in ("cv", "scoring", "early_stopping_rounds")}
    return shmtune.GridSearchCV(
        search.estimator, grid, refit=False, shortcuts=False, n_jobs=1, **same
    )


def check_resumed_equals_plain(kind, seed, path):
    random = np.random.default_rng([seed, list(KINDS).index(kind)])
    search, params = drawn(kind, random)
    n_heard, by_ctrl_c, heard = random.integers(1, 5), random.random() < 0.5, []

    def break_off(result):
        heard.append(result)
        if len(heard) == n_heard and by_ctrl_c:
            raise KeyboardInterrupt
        return len(heard) == n_heard

    # A race under a budget begins with the quickest candidate, which only a shortcut can tell.
    shortcuts = bool(search.racing and search.time_budget)
    plain = clone(search).set_params(shortcuts=shortcuts, n_jobs=1)
    search.set_params(checkpoint=path, n_jobs=2, on_result=break_off)
    with suppress(KeyboardInterrupt, ValueError):  # the latter if all fits so far have failed
        search.fit(X, y, **params)
    ran, earlier = search.trials_["status"] == "ok", scores(search)
    search = pickle.loads(pickle.dumps(search)).fit(X, y, **params)
    assert set(search.trials_["method"][: len(ran)][ran]) <= {"resumed"}
    assert_array_equal(scores(search)[: len(ran)][ran], earlier[ran])
    assert search.plan(X, y, **params).n_workers == 2

    if kind == "bayes":  # which candidates come depends on the order of finishing
        plain = listed(search).fit(X, y, **params)
        ran = search.trials_["status"] == "ok"
        assert_allclose(scores(search)[ran], scores(plain)[ran], 1e-6)
        return
    plain.fit(X, y, **params)
    assert_array_equal(search.trials_["status"], plain.trials_["status"])
    assert_allclose(scores(search), scores(plain), 1e-6)
    assert search.best_params_ == plain.best_params_
    assert_array_equal(search.predict_proba(X), plain.predict_proba(X))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", KINDS)
def test_a_search_that_is_broken_off_and_resumed_ends_as_a_plain_one(kind, seed, tmp_path):
    check_resumed_equals_plain(kind, seed, tmp_path / "search.db")


@pytest.mark.parametrize("kind", ["halving rounds", "hyperband rows", "bayes"])
def test_a_nested_search_resumes_each_outer_fold(kind, tmp_path):
    make, options = KINDS[kind]
    options = options | (ROUNDS | {"resource": "n_estimators"} if "rounds" in kind else {})
    options |= {"racing": True, "early_stopping_rounds": 2, "cv": 3, "n_jobs": 1}
    space = {"max_depth": [1, 2, 4], "learning_rate": [0.1, 0.9]}
    search = make(XGBClassifier(n_estimators=12), space, **options)
    expected = cross_val_score(search, X, y, cv=2, error_score="raise")
    search.set_params(checkpoint=tmp_path / "search.db")
    for _ in range(2):
        assert_array_equal(cross_val_score(search, X, y, cv=2, error_score="raise"), expected)
