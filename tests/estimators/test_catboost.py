"""CatBoost's searches equal scikit-learn's, share rounds where that is exact, and stop early."""

import json
import os
import random
from contextlib import nullcontext
from functools import partial

import numpy as np
import pandas as pd
import pytest
import sklearn
from catboost import CatBoostClassifier, CatBoostError, CatBoostRegressor, Pool
from numpy.testing import assert_array_equal
from sklearn import model_selection
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import shmtune
from shmtune.estimators import fit_counting
from shmtune.records import Activity
from shmtune.search import early_stopping
from shmtune.versions import version_of

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.standard_normal((160, 3)), columns=["a", "b", "c"])
X = X.assign(e=RANDOM.integers(0, 6, 160), f=RANDOM.integers(0, 4, 160))
NUMBERS = (X.a + X.b * (X.e % 2) + (X.e + X.f) % 3 + RANDOM.standard_normal(160)).to_numpy()
WORDS, CLASSES = np.where(NUMBERS > 1, "yes", "no"), np.digitize(NUMBERS, [0, 2])
SMALL = {"depth": 2, "border_count": 8, "thread_count": 1}
QUIET = {"verbose": 0, "allow_writing_files": False}
CATEGORIES = {"cat_features": ("e", "f")}
N_RANDOM = 10

Regressor = partial(CatBoostRegressor, **SMALL, **QUIET, learning_rate=0.1)
Classifier = partial(CatBoostClassifier, **SMALL, **QUIET, learning_rate=0.1)
Search = partial(shmtune.GridSearchCV, cv=2, n_jobs=1, progress=False)


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def compared(estimator, grid, y, fit_params=None, rows=X, **options):
    """Return our search, once its scores are found to be scikit-learn's bit for bit."""
    scoring = None if y.dtype.kind == "f" and not fit_params else "r2"
    scoring = scoring if y.dtype.kind == "f" else "neg_log_loss"
    split = [(np.arange(100), np.arange(100, 160))]
    options = {"cv": split, "refit": False, "scoring": scoring} | options
    ours, theirs = (
        kind(estimator, grid, **options).fit(rows, y, **fit_params or {})
        for kind in (Search, model_selection.GridSearchCV)
    )
    assert_array_equal(*(each.cv_results_["mean_test_score"] for each in (ours, theirs)), estimator)
    return ours


SETTINGS = [
    *({"grow_policy": "Depthwise", "min_data_in_leaf": 5}, {"grow_policy": "Lossguide"}),
    *({"bootstrap_type": kind} for kind in ("Bayesian", "Bernoulli", "No")),
    *(CATEGORIES, CATEGORIES | {"one_hot_max_size": 4}, {"has_time": True}, {"rsm": 0.5}),
    *({"random_state": 3}, {"reg_lambda": 9}, {"random_strength": 5}, {"score_function": "L2"}),
    *({"leaf_estimation_iterations": 3}, {"leaf_estimation_method": "Gradient"}),
    *({"first_feature_use_penalties": "1:2"}, {"early_stopping_rounds": 1}),
    *({"ignored_features": (1,)}, {"feature_border_type": "Uniform"}, {"metric_period": 2}),
]


@pytest.mark.parametrize("seed", range(N_RANDOM))
def test_first_rounds_score_as_shorter_fits_under_random_settings(seed):
    draw = random.Random(seed)
    kind, y = [(Regressor, NUMBERS), (Classifier, WORDS), (Classifier, CLASSES)][seed % 3]
    settings = {name: value for each in draw.sample(SETTINGS, 3) for name, value in each.items()}
    if "grow_policy" not in settings and draw.random() < 0.3:
        settings["boosting_type"] = "Ordered"
    weights = {"sample_weight": NUMBERS**2} if draw.random() < 0.3 else {}
    alias = draw.choice(["iterations", "n_estimators", "num_boost_round", "num_trees"])
    search = compared(kind(**settings), {alias: draw.sample(range(1, 20), 3)}, y, weights)
    assert set(search.trials_["method"]) == {"rounds"}, search.plan_


@pytest.mark.parametrize(
    ("estimator", "y", "methods"),
    [
        (Regressor(), NUMBERS, "rrr"),
        (Regressor(loss_function="Quantile:alpha=0.3"), NUMBERS, "rrr"),
        (Regressor(**CATEGORIES), NUMBERS, "prr"),
        (Regressor(**CATEGORIES, max_ctr_complexity=2), NUMBERS, "rrr"),
        (Classifier(), WORDS, "prr"),
        (Classifier(), CLASSES, "rrr"),
    ],
)
def test_fits_below_200_rounds_stay_apart_where_they_have_other_defaults(estimator, y, methods):
    search = compared(estimator, {"iterations": [9, 200, 201]}, y)
    assert "".join(method[0] for method in search.trials_["method"]) == methods
    assert ("below 200 iterations" in str(search.plan_)) == ("p" in methods)


def test_twenty_columns_keep_the_steps_of_a_short_fit():
    rows = np.tile(X.to_numpy(), 4)
    search = compared(Classifier(), {"iterations": [9, 200]}, WORDS, rows=rows)
    assert set(search.trials_["method"]) == {"rounds"}


@pytest.mark.filterwarnings("ignore:The training rows")
def test_a_fold_that_lacks_the_third_class_is_fitted_as_a_binary_one():
    y = np.where(np.arange(160) == 159, 2, WORDS == "yes")
    search = compared(Classifier(), {"iterations": [9, 200]}, y, scoring="accuracy")
    assert search.trials_["method"][0] == "plain"


@pytest.mark.parametrize(
    ("estimator", "reason"),
    [
        (CatBoostRegressor(**SMALL, **QUIET), "without a learning_rate"),
        (Regressor(model_shrink_rate=0.1), "shrinks earlier trees"),
        (Regressor(langevin=True), "shrinks earlier trees"),
        (Regressor(monotone_constraints="(1,0,0,0,0)"), "shrinks earlier trees"),
        (Regressor(eval_fraction=0.2), "eval_fraction"),
    ],
)
def test_rounds_that_depend_on_the_total_are_not_shared(estimator, reason):
    search = compared(estimator, {"iterations": [3, 8]}, NUMBERS)
    assert set(search.trials_["method"]) == {"plain"} and reason in str(search.plan_)


@pytest.mark.parametrize("settings", [{"eta": 0.2}, {"l2_leaf_reg": 3}])
def test_an_alias_of_the_rate_or_a_penalty_turns_the_automatic_rate_off(settings):
    pipeline = make_pipeline(StandardScaler(), CatBoostRegressor(**SMALL, **QUIET, **settings))
    search = compared(pipeline, {"catboostregressor__iterations": [60, 120]}, NUMBERS)
    assert set(search.trials_["method"]) == {"pipeline+rounds"}


@pytest.mark.parametrize("kind", [Search, model_selection.GridSearchCV])
def test_two_aliases_of_the_size_fail_as_in_scikit_learn(kind):
    with pytest.raises(CatBoostError, match="only one of the parameters iterations"):
        kind(Regressor(iterations=9), {"n_estimators": [4, 5]}).fit(X, NUMBERS)


def test_fits_on_folds_print_nothing_and_write_no_folder_even_inside_an_ensemble(capfd):
    loud = CatBoostRegressor(iterations=3, depth=2)
    Search(loud, {"depth": [1, 2]}, refit=False).fit(X, NUMBERS)
    Search(VotingRegressor([("cat", loud)]), {"cat__depth": [1]}, refit=False).fit(X, NUMBERS)
    assert (os.listdir(), capfd.readouterr().out) == ([], "")


def test_a_fitted_model_inside_another_estimator_is_left_as_it_is():
    frozen = FrozenEstimator(Classifier(iterations=3).fit(X, WORDS))
    compared(CalibratedClassifierCV(frozen), {"method": ["sigmoid"]}, WORDS)


def test_the_refit_is_the_estimators_own_but_prints_only_on_request(capfd):
    estimator = CatBoostRegressor(iterations=3, **SMALL)
    best = Search(estimator, {"rsm": [0.5]}).fit(X, NUMBERS).best_estimator_
    assert capfd.readouterr().out == ""
    own = clone(estimator).set_params(rsm=0.5).fit(X, NUMBERS, verbose=0)
    assert best == own and best.get_params() == own.get_params()
    assert vars(best).keys() == vars(own).keys()
    Search(estimator.set_params(verbose=1), {"rsm": [0.5]}, refit=False).fit(X, NUMBERS)
    assert "learn:" in capfd.readouterr().out


def test_fits_on_folds_have_one_thread_and_the_refit_has_its_own():
    def threads(model, *_):
        return model.get_param("thread_count")

    search = Search(Regressor(iterations=2, thread_count=3), {}, scoring=threads).fit(X, NUMBERS)
    assert (search.best_score_, threads(search.best_estimator_)) == (1, 3)


def test_a_large_fit_reports_its_rounds_and_can_be_cancelled():
    rows = RANDOM.standard_normal((3000, 2))
    beats, model = [], Regressor(iterations=3)
    assert fit_counting(model, rows, rows[:, 0], {}, lambda *beat: beats.append(beat)) == 3
    assert beats == [(Activity.ROUNDS, done, 3) for done in (1, 2, 3)]
    own = Regressor(iterations=3).fit(rows, rows[:, 0])
    assert json.loads(model.get_metadata()["params"]) == json.loads(own.get_metadata()["params"])

    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit_counting(Regressor(iterations=3), rows, rows[:, 0], {}, interrupt)


def test_early_stopping_is_catboosts_own_and_the_refit_keeps_the_defaults_of_the_ceiling(
    monkeypatch,
):
    held, hold_out = [], early_stopping.hold_out
    monkeypatch.setattr(early_stopping, "hold_out", lambda *a: held.extend(hold_out(*a)) or held)
    estimator = CatBoostClassifier(n_estimators=300, use_best_model=True, **SMALL, **QUIET)
    weights, columns = 1 + X.c.abs().to_numpy(), ["e", "f"]
    search = Search(estimator, {"rsm": [1]}, early_stopping_rounds=3)
    weighs_scores = version_of(sklearn) >= (1, 7)  # and warns that CatBoost's `score` cannot
    with pytest.warns(UserWarning, match="sample_weight") if weighs_scores else nullcontext():
        search.fit(X, WORDS, sample_weight=weights, cat_features=columns)

    def pool(rows):
        return Pool(X.iloc[rows], WORDS[rows], weight=weights[rows], cat_features=columns)

    for split, (train, test, stop) in enumerate(held):
        own = clone(estimator).fit(pool(train), eval_set=pool(stop), early_stopping_rounds=3)
        assert search.trials_["n_rounds"][split] == own.tree_count_ < 200
        assert search.cv_results_[f"split{split}_test_score"] == own.score(pool(test))
    stopped, refitted = own.get_all_params(), search.best_estimator_.get_all_params()
    for name in ("leaf_estimation_iterations", "max_ctr_complexity"):
        assert refitted[name] == stopped[name] > 1
    assert refitted["learning_rate"] == pytest.approx(stopped["learning_rate"], rel=0.3)
    assert search.best_estimator_.tree_count_ == search.best_params_["n_estimators"]


@pytest.mark.parametrize(
    ("estimator", "grid", "fit_params"),
    [
        (Regressor(langevin=True), {}, {}),
        (Regressor(eval_fraction=0.2), {}, {}),
        (Regressor(), {"od_wait": [1, 2]}, {}),
        (Regressor(), {}, {"eval_set": (X, NUMBERS)}),
    ],
)
def test_early_stopping_refuses_what_conflicts_with_it(estimator, grid, fit_params):
    with pytest.raises(ValueError, match="early_stopping_rounds"):
        Search(estimator, grid, early_stopping_rounds=3).fit(X, NUMBERS, **fit_params)


def test_the_ready_space_uses_the_aliases_that_the_estimator_has():
    estimator = CatBoostClassifier(n_estimators=5, max_depth=2, border_count=4, **QUIET)
    space = shmtune.default_space(estimator)
    assert {"n_estimators", "max_depth", "learning_rate"} <= space.keys()
    assert not {"iterations", "depth"} & space.keys()
    search = shmtune.BayesSearchCV(
        estimator, space | {"n_estimators": [3]}, n_iter=2, cv=2, n_jobs=1, error_score="raise"
    )
    assert search.fit(X, CLASSES).best_score_ > 0.3


def test_a_list_that_scikit_learn_cannot_clone_is_named_with_its_fix():
    with pytest.raises(RuntimeError, match=r"cat_features is a list or a dict\. Give a tuple"):
        Search(Regressor(cat_features=["e"]), {}).fit(X, NUMBERS)
    compared(Regressor(iterations=2), {"cat_features": [["e"]]}, NUMBERS, refit=True)
