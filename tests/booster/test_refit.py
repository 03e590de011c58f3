"""The refit and callable scorers get real XGBoost models from the booster."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import xgboost
from boosting import (
    Problem,
    assert_same_model,
    awkward_table,
    estimator_for,
    needs_pandas_frames,
    with_categories,
)
from comparing import assert_same_results, both
from numpy.testing import assert_array_equal
from recording_warnings import recorded_warnings
from sklearn.base import clone
from xgboost import XGBClassifier, XGBRegressor

import shmtune
from shmtune.booster.xgboost import export, probe, workspace
from shmtune.records import Activity, no_progress
from shmtune.shortcuts.booster.xgboost import refit as refitting
from shmtune.shortcuts.contract import Declined
from shmtune.workers.machine import Machine

RANDOM = np.random.default_rng(0)
X, SIGNAL = with_categories(RANDOM, *awkward_table(RANDOM, 600, 6))
Y = (np.median(SIGNAL) < SIGNAL).astype(int)
PARAMS = {"n_estimators": 6, "enable_categorical": True, "n_jobs": 1}
SAMPLING = {"subsample": 0.8, "colsample_bynode": 0.7}
CHECK_GAIN = refitting._check_gain


@pytest.fixture(autouse=True)
def however_small(monkeypatch):
    monkeypatch.setattr(refitting, "_check_gain", lambda *_: None)


def refitted(estimator, X, y, n_threads=1, on_progress=no_progress, **params):
    ours = clone(estimator)
    refitting.refit(ours, X, y, params, n_threads, on_progress)
    return ours


@needs_pandas_frames
@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softprob", "reg:absoluteerror"])
def test_the_model_is_xgboosts_in_every_use(objective):
    estimator, y = estimator_for(objective, SIGNAL, **PARAMS, **SAMPLING)
    pickled, theirs = pickle.dumps(refitted(estimator, X, y)), clone(estimator).fit(X, y)
    assert b"shmtune" not in pickled
    ours = pickle.loads(pickled)
    assert_same_model(ours, pickle.loads(pickle.dumps(theirs)))
    assert_array_equal(ours.feature_importances_, theirs.feature_importances_)
    assert_array_equal(ours.feature_names_in_, theirs.feature_names_in_)
    recoded = X.assign(a=X["a"].cat.reorder_categories(X["a"].cat.categories[::-1]))
    assert_array_equal(ours.predict(recoded), theirs.predict(recoded))  # from 3.1, as for X
    matrix = xgboost.DMatrix(X[:20], enable_categorical=True)
    mine, own = (each.get_booster().predict(matrix, pred_contribs=True) for each in (ours, theirs))
    assert_array_equal(mine, own)


@pytest.mark.parametrize("params", [{"colsample_bytree": 0.5}, SAMPLING | {"random_state": -5}])
def test_further_training_goes_on_as_from_xgboosts_own_model(params):
    """Before 3.3 the random stream is the thread's, so each model goes on right after its fit."""
    estimator, y = estimator_for("multi:softprob", SIGNAL, **PARAMS, **params)
    ours = clone(estimator).fit(X, y, xgb_model=refitted(estimator, X, y))
    assert_same_model(ours, clone(estimator).fit(X, y, xgb_model=clone(estimator).fit(X, y)))


@pytest.mark.parametrize(("own", "overall"), [(0, 1), (None, 0), (None, 1), (2, 0), (None, 2)])
def test_verbosity_gives_xgboosts_warnings_and_no_logs_of_other_rows(own, overall, capsys):
    estimator = XGBClassifier(**PARAMS, eval_metric="auc", verbosity=own)
    given = {"eval_set": [(X[:9], 0 * Y[:9])], "verbose": False}
    with xgboost.config_context(verbosity=overall), recorded_warnings() as heard:
        ours, n_ours = refitted(estimator, X, Y, **given), len(heard)
        assert capsys.readouterr().out == ""
        assert xgboost.get_config()["verbosity"] == overall
        assert_same_model(ours, clone(estimator).fit(X, Y, **given))
    assert n_ours == len(heard) - n_ours


@pytest.mark.parametrize("verbose", [True, 4, False])
def test_evaluation_and_early_stopping_print_and_leave_the_same(verbose, capsys, monkeypatch):
    # Up to 3.1.0, callbacks are in a set, and only chance decides whether the last round prints.
    monkeypatch.setattr(xgboost.callback.EvaluationMonitor, "__hash__", lambda _: 0)
    params = {"early_stopping_rounds": 2, "eval_metric": ["auc", "logloss"], "n_estimators": 50}
    estimator = XGBClassifier(**PARAMS | params)
    train = X[:400], Y[:400]
    given = {"eval_set": [train, (X[400:], Y[400:])], "verbose": verbose}
    ours, printed = refitted(estimator, *train, **given), capsys.readouterr().out
    assert_same_model(ours, clone(estimator).fit(*train, **given))
    assert printed == capsys.readouterr().out
    assert ours.best_iteration + 3 == ours.get_booster().num_boosted_rounds() < 50


def test_threads_change_nothing_and_progress_is_reported(monkeypatch):
    monkeypatch.setattr(refitting, "_CELLS_PER_THREAD", 1000)
    monkeypatch.setattr(workspace, "_SAVED_NODES", 0)  # so that every tree fills the room
    wide, y = awkward_table(np.random.default_rng(1), 300, 100)
    estimator, beats = XGBRegressor(n_estimators=9, n_jobs=1), []
    ours = refitted(estimator, wide, y, 3, lambda *beat: beats.append(beat))
    assert_same_model(ours, clone(estimator).fit(wide, y))
    assert (Activity.COLUMNS, 100, 100) in beats
    assert beats[-1] == (Activity.ROUNDS, 9, 9)


@pytest.mark.parametrize(
    ("changes", "params", "y"),
    [({"booster": "dart"}, {}, Y), ({}, {"xgb_model": "a.json"}, Y), ({}, {}, Y + 1)],
)
def test_a_model_that_is_declined_is_untouched(changes, params, y):
    estimator = XGBClassifier(**PARAMS | changes)
    before = dict(vars(estimator))
    with pytest.raises(Declined):
        refitting.refit(estimator, X, y, params, 1, no_progress)
    assert vars(estimator) == before


def test_a_model_whose_fit_is_interrupted_is_untouched():
    def interrupt(activity, done=0, total=0):
        if activity == Activity.ROUNDS:
            raise KeyboardInterrupt

    estimator = XGBClassifier(**PARAMS)
    before = dict(vars(estimator))
    with pytest.raises(KeyboardInterrupt):
        refitting.refit(estimator, X, Y, {}, 1, interrupt)
    assert vars(estimator) == before


def test_bins_that_exceed_the_memory_leave_the_refit_to_xgboost(monkeypatch):
    small = replace(Machine.here(), memory=X.size)
    monkeypatch.setattr(Machine, "here", lambda: small)
    with pytest.raises(Declined, match="memory"):
        refitted(XGBClassifier(**PARAMS), X, Y)


def test_a_fit_that_xgboost_does_sooner_is_left_to_it(monkeypatch):
    monkeypatch.setattr(refitting, "_check_gain", CHECK_GAIN)
    with pytest.raises(Declined, match="faster"):
        refitted(XGBClassifier(**PARAMS | {"n_estimators": 1}), X[:50], Y[:50])
    assert refitted(XGBClassifier(**PARAMS | {"n_estimators": 100}), X, Y).n_classes_ == 2


@needs_pandas_frames
def test_the_probe_notices_another_model_format(monkeypatch):
    monkeypatch.setattr(export, "_NO_THRESHOLD", np.float32(0))
    monkeypatch.setattr(probe, "_agrees", probe._agrees.__wrapped__)
    with pytest.raises(Declined, match="grows other trees"):
        refitted(XGBClassifier(**PARAMS), X, Y)
    Problem(XGBClassifier(**PARAMS), X, Y).assert_equal()


def cover_and_margin(estimator, X, y):
    cover = estimator.get_booster().get_score(importance_type="cover")
    return sum(cover.values()) + float(estimator.predict(X, output_margin=True).sum())


def test_a_search_with_a_callable_scorer_and_a_refit(monkeypatch):
    grid = {"n_estimators": [2, 5], "max_depth": [2, 4]}
    arguments = {"cv": 2, "scoring": cover_and_margin, "return_train_score": True}
    options, sizes = {"n_jobs": 1, "progress": False}, []
    monkeypatch.setattr(refitting, "_check_gain", lambda _, __, table, *rest: sizes.append(table))
    ours, theirs = both(XGBClassifier(**PARAMS), grid, X, Y, ours=options, **arguments)
    assert_same_results(ours, theirs)
    assert set(ours.trials_["method"]) == {"booster"}
    assert [table.n_rows for table in sizes] == [len(X)]
    assert_same_model(ours.best_estimator_, theirs.best_estimator_)


def best_loss(estimator, X, y):
    losses = estimator.evals_result()["validation_0"]["logloss"]
    return -losses[estimator.best_iteration] - len(losses) - estimator.early_stopping_rounds


def test_a_callable_scorer_sees_the_searchs_early_stopping():
    arguments = {"cv": 2, "scoring": best_loss, "early_stopping_rounds": 2, "refit": False}
    estimator, offsets = XGBClassifier(**PARAMS), np.linspace(-1, 1, len(X))
    ours, plain = (
        shmtune.GridSearchCV(
            estimator, {"n_estimators": [30]}, n_jobs=1, progress=False, shortcuts=on, **arguments
        ).fit(X, Y, base_margin=offsets)
        for on in (True, False)
    )
    assert set(ours.trials_["method"]) == {"booster"}
    assert ours.best_score_ == plain.best_score_
    assert list(ours.trials_["n_rounds"]) == list(plain.trials_["n_rounds"])
