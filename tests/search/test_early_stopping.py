"""`early_stopping_rounds` against loops written out with each library's own early stopping."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from boosting import awkward_table, needs_pandas_frames, random_problem, with_categories
from lightgbm import LGBMClassifier, LGBMRegressor
from lightgbm_rows import lightgbm_rows
from numpy.testing import assert_array_equal
from one_fold import OneFold
from shortcut_cases import table
from sklearn import config_context
from sklearn import model_selection as splitters
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
)
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import KBinsDiscretizer, StandardScaler, TargetEncoder
from xgboost import XGBClassifier, XGBRegressor, XGBRFClassifier
from xgboost.callback import EarlyStopping

from shmtune import GridSearchCV
from shmtune.folds.fold import Data
from shmtune.folds.problem import Problem
from shmtune.folds.stopping import stopped_params
from shmtune.search.early_stopping import hold_out
from shmtune.shortcuts.contract import Declined

pytestmark = [
    pytest.mark.filterwarnings("ignore:X does not have valid feature names"),
    pytest.mark.usefixtures("one_thread"),
]

PATIENCE = 4
CV = splitters.KFold(2, shuffle=True, random_state=0)
QUIET = {"verbose": -1, "n_jobs": 1, "min_child_samples": 5}
RATES = [0.3, 0.8]


def held_out(y, cv=CV, groups=None, classifier=True):
    estimator, X = XGBClassifier() if classifier else XGBRegressor(), np.zeros((len(y), 1))
    problem = Problem(estimator, Data(X, y, {}, {}), None, "raise", False, 0, {}, PATIENCE)
    splits = cv if isinstance(cv, list) else list(cv.split(X, y, groups))
    held = hold_out(problem, cv, {"groups": groups}, splits)
    for (train, test), (kept, same, stop) in zip(splits, held, strict=True):
        assert_array_equal(np.sort(np.r_[kept, stop]), np.sort(train))
        assert_array_equal(same, test)
        assert len(stop)
        assert not set(kept) & set(stop)
        assert not classifier or set(y[kept]) == set(y[train])
    return held


def search(estimator, grid, **options):
    scoring = "neg_log_loss" if is_classifier(estimator) else "neg_mean_squared_error"
    defaults = {"cv": CV, "n_jobs": 1, "scoring": scoring, "error_score": "raise"}
    return GridSearchCV(estimator, grid, early_stopping_rounds=PATIENCE, **defaults | options)


def best_rounds(model, X, y, weights, X_stop, y_stop, stop_weights):
    model = clone(model)
    if isinstance(model, XGBClassifier | XGBRegressor):
        rows = {"eval_set": [(X_stop, y_stop)], "sample_weight_eval_set": [stop_weights]}
        model.set_params(early_stopping_rounds=PATIENCE)
        return model.fit(X, y, sample_weight=weights, verbose=False, **rows).best_iteration + 1
    if isinstance(model, LGBMClassifier | LGBMRegressor):
        if is_classifier(model):
            y, y_stop = np.split(np.unique(np.r_[y, y_stop], return_inverse=True)[1], [len(y)])
        rows = lightgbm_rows(X_stop, y_stop) | {"eval_sample_weight": [stop_weights]}
        stopper = lightgbm.early_stopping(PATIENCE, verbose=False)
        return model.fit(X, y, sample_weight=weights, callbacks=[stopper], **rows).best_iteration_
    pytest.importorskip("sklearn", "1.7")  # the first with X_val
    model.set_params(early_stopping=True, n_iter_no_change=PATIENCE)
    model.fit(X, y, weights, X_val=X_stop, y_val=y_stop, sample_weight_val=stop_weights)
    return model.validation_score_[1:].argmax() + 1


def by_loop(prepare, model, X, y, weights):
    """For each split, the best number of rounds and the score of a fresh fit of that many."""
    for train, test, stop in held_out(y, classifier=is_classifier(model)):
        fitted = clone(prepare)
        rows = fitted.fit_transform(X[train], y[train]), y[train], weights[train]
        n_rounds = best_rounds(model, *rows, fitted.transform(X[stop]), y[stop], weights[stop])
        counter = "max_iter" if hasattr(model, "max_iter") else "n_estimators"
        final = clone(model).set_params(**{counter: n_rounds})
        final.fit(*rows[:2], sample_weight=rows[2])
        if is_classifier(model):
            yield n_rounds, -log_loss(y[test], final.predict_proba(fitted.transform(X[test])))
        else:
            yield n_rounds, -mean_squared_error(y[test], final.predict(fitted.transform(X[test])))


def assert_trials(found, expected):
    order = np.lexsort((found.trials_["split"], found.trials_["candidate"]))
    n_rounds, scores = zip(*expected, strict=True)
    assert_array_equal(found.trials_["n_rounds"][order], n_rounds)
    assert found.trials_["test_score"][order] == pytest.approx(scores, rel=1e-12)


def trials_of(found):
    order = np.lexsort((found.trials_["split"], found.trials_["candidate"]))
    return list(
        zip(*(found.trials_[key][order] for key in ("n_rounds", "test_score")), strict=True)
    )


MODELS = [
    (XGBClassifier(subsample=0.8), "classes", "pipeline+booster"),
    (XGBRegressor(max_depth=2), "number", "pipeline+booster"),
    (LGBMClassifier(**QUIET), "names", "pipeline+booster"),
    (LGBMRegressor(**QUIET), "number", "pipeline+booster"),
    (HistGradientBoostingClassifier(), "names", "pipeline+booster"),
    (HistGradientBoostingRegressor(), "number", "pipeline+booster"),
]


@pytest.mark.parametrize(("model", "target", "method"), MODELS, ids=lambda v: str(v)[:24])
def test_scores_and_rounds_are_those_of_a_loop(model, target, method):
    X, y = table("scales", target, rows=400)()
    y, weights = np.asarray(y), np.random.default_rng(0).exponential(size=len(y))
    rated = [clone(model).set_params(learning_rate=rate) for rate in RATES]
    expected = [each for one in rated for each in by_loop(StandardScaler(), one, X, y, weights)]
    pipeline = Pipeline([("scale", StandardScaler()), ("model", model)])
    for shortcuts in (True, False):
        found = search(pipeline, {"model__learning_rate": RATES}, shortcuts=shortcuts)
        assert_trials(found.fit(X, y, model__sample_weight=weights), expected)
        assert set(found.trials_["method"]) == {method if shortcuts else "plain"}


@pytest.mark.parametrize("model", [each[0] for each in MODELS[1::2]], ids=lambda v: str(v)[:24])
def test_the_refit_takes_the_winners_median_rounds_and_all_rows(model):
    X, y = table(rows=400)()
    found = search(model, {"learning_rate": RATES}, cv=3).fit(X, y)
    n_rounds = np.median(found.trials_["n_rounds"][found.trials_["candidate"] == found.best_index_])
    counter = "max_iter" if hasattr(model, "max_iter") else "n_estimators"
    assert found.best_params_[counter] == n_rounds
    expected = clone(model).set_params(**found.best_params_)
    assert_array_equal(found.predict(X), expected.fit(X, y).predict(X))


@pytest.mark.parametrize(
    "model",
    [
        XGBRegressor(early_stopping_rounds=2),
        LGBMRegressor(**QUIET, early_stopping_rounds=1, num_iterations=90),
        HistGradientBoostingRegressor(early_stopping=True, n_iter_no_change=1, tol=1e9),
    ],
)
@pytest.mark.filterwarnings("ignore:Found `num_iterations`")
def test_the_refit_switches_the_estimators_own_stopping_off(model):
    model = clone(model)
    pipeline = Pipeline([("model", model)])
    pipeline.set_params(**stopped_params(pipeline, 7))
    model.fit(*table()())
    assert (getattr(model, "n_iter_", None) or model.get_booster().num_boosted_rounds()) == 7


@pytest.mark.parametrize("seed", range(300, 330))
def test_the_booster_stops_where_xgboost_does(seed):
    drawn = random_problem(seed, n_rounds=40, sizes=((300, 1200), (5, 9)))
    one = OneFold(drawn.estimator, drawn.X, drawn.y, drawn.fit_params, PATIENCE)
    ours, theirs = None, one.fit({}, excluded=frozenset({"booster"}))
    try:
        ours = one.fit({})
    except Declined as reason:
        assert "rounding decides a split" in str(reason)
    if ours is None:
        pytest.skip("the booster leaves this problem to XGBoost")
    assert (ours.method, theirs.method, ours.n_rounds) == ("booster", "plain", theirs.n_rounds)
    assert_array_equal(ours.predictions, theirs.predictions)


@pytest.mark.parametrize(
    "model", [XGBClassifier(), XGBClassifier(tree_method="approx"), LGBMClassifier(**QUIET)]
)
def test_sizes_and_train_scores_on_workers_equal_plain_fits(model):
    X, y = table("frame", "binary", rows=400)()
    grid = {"n_estimators": [1, 3, 50], "learning_rate": [0.5]}
    shared = search(model, grid, n_jobs=2, return_train_score=True).fit(X, y)
    plain = search(model, grid, shortcuts=False, return_train_score=True).fit(X, y)
    assert_trials(shared, trials_of(plain))
    assert_array_equal(*(each.cv_results_["mean_train_score"] for each in (shared, plain)))


class Clipping(XGBRegressor):
    def fit(self, X, y, **params):
        return super().fit(X, y.clip(-100, 100), **params)


def test_a_subclass_stops_as_its_parent_does():
    own, parent = (search(kind(), {}).fit(*table()()) for kind in (Clipping, XGBRegressor))
    assert_trials(own, trials_of(parent))
    assert "fit" not in vars(own.best_estimator_)


@needs_pandas_frames
def test_a_frame_with_categories_is_taken_or_rejected_as_xgboost_does():
    random = np.random.default_rng(0)
    X, signal = with_categories(random, *awkward_table(random, 500, 4))
    y, grid = (signal > 0).astype(int), {"max_depth": [2, 4]}
    model = XGBClassifier()
    if not model.enable_categorical:  # the default before 3.4
        with pytest.raises(ValueError, match="enable_categorical"):
            search(model, grid).fit(X, y)
        model.set_params(enable_categorical=True)
    found = search(model, grid).fit(X, y)
    assert set(found.trials_["method"]) == {"booster"}
    assert_trials(found, trials_of(search(model, grid, shortcuts=False).fit(X, y)))


def test_shared_branches_transform_the_stopping_rows_too():
    X, y = table("scales", "binary", rows=400)()
    bins = KBinsDiscretizer(encode="ordinal", strategy="uniform", subsample=None)
    branches = [("scale", StandardScaler(), [0, 1, 2]), ("bins", bins, [3, 4])]
    inner = Pipeline([("skip", "passthrough"), ("model", XGBClassifier())])
    pipeline = Pipeline([("join", ColumnTransformer(branches)), ("inner", inner)])
    grid = {"join__bins__n_bins": [2, 5]}
    shared = search(pipeline, grid, return_train_score=True).fit(X, y)
    assert set(shared.trials_["method"]) == {"pipeline+booster"}
    assert_trials(shared, trials_of(search(pipeline, grid, shortcuts=False).fit(X, y)))


def test_weights_that_are_routed_under_another_name_reach_the_stopping_rows(tmp_path):
    X, y = table("scales", rows=400)()
    weights, model = np.random.default_rng(0).exponential(size=400) ** 3, XGBRegressor()
    expected = list(by_loop(StandardScaler(), model, X, y, weights))
    with config_context(enable_metadata_routing=True):
        steps = [("scale", StandardScaler()), ("model", model.set_fit_request(sample_weight="w"))]
        found = search(Pipeline(steps, memory=str(tmp_path)), {}).fit(X, y, w=weights)
    assert_trials(found, expected)


@pytest.mark.parametrize("shortcuts", [True, False])
@pytest.mark.parametrize("model", [each[0] for each in MODELS[::2]], ids=lambda v: str(v)[:24])
def test_labels_of_pure_noise_show_no_skill(model, shortcuts):
    """Steps fitted on the stopping rows would let it run on, and on the test rows, score well."""
    random = np.random.default_rng(0)
    y = random.integers(2, size=1000)
    X = pd.DataFrame(random.standard_normal((1000, 200))).add_prefix("x")
    X["name"] = random.integers(400, size=1000)
    encode = ColumnTransformer([("name", TargetEncoder(cv=2), ["name"])], remainder="passthrough")
    pipeline = Pipeline([("encode", encode), ("select", SelectKBest(k=10)), ("model", model)])
    grid = {"model__learning_rate": [0.1, 0.3]}
    found = search(pipeline, grid, shortcuts=shortcuts, refit=False).fit(X, y)
    assert found.cv_results_["mean_test_score"].max() < -np.log(2) + 0.005  # which luck can give
    assert np.median(found.trials_["n_rounds"]) < 8


@pytest.mark.parametrize("model", [each[0] for each in MODELS[1::2]], ids=lambda v: str(v)[:24])
def test_the_scored_rows_have_no_say_in_the_rounds(model):
    X, y = table(rows=400)()
    train, test = next(CV.split(X))
    spoilt = y.copy()
    spoilt[test] = -y[test]
    first, second = (search(model, {}, cv=[(train, test)]).fit(X, each) for each in (y, spoilt))
    assert first.trials_["n_rounds"] == second.trials_["n_rounds"] > 3


def test_stopping_rows_are_stratified_and_draw_from_no_global_generator():
    y = np.repeat([0, 1, 2, 3], [1400, 400, 200, 2])
    before = np.random.get_state(legacy=False)["state"]["pos"]
    first, again = (held_out(y, splitters.StratifiedKFold(2)) for _ in range(2))
    assert np.random.get_state(legacy=False)["state"]["pos"] == before
    for (*_, stop), (*_, same) in zip(first, again, strict=True):
        assert np.bincount(y[stop], minlength=4) == pytest.approx([70, 20, 10, 0], abs=1)
        assert_array_equal(stop, same)


def test_a_sorted_kfold_is_not_taken_for_a_series_in_time():
    train, _, stop = held_out(np.arange(1000.0), splitters.KFold(5), classifier=False)[-1]
    assert stop.mean() == pytest.approx(train.mean(), rel=0.2)


@pytest.mark.parametrize("groups", [None, np.arange(600) % 7])
@pytest.mark.parametrize(
    "cv", [splitters.TimeSeriesSplit(3, gap=5), [(np.arange(500)[::-1], np.arange(500, 600))]]
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_a_series_in_time_stops_on_its_latest_rows(cv, groups):
    for train, _, stop in held_out(np.arange(600) % 2, cv, groups):
        assert train.max() < stop.min()
        assert len(stop) == np.ceil(0.1 * (len(train) + len(stop)))


def test_a_class_that_first_appears_late_stays_in_training():
    y = np.arange(100) % 2
    y[[78, 79]] = 2
    ((train, _, stop),) = held_out(y, [(np.arange(80), np.arange(80, 100))])
    assert (train[-1], stop[-1]) == (78, 79)


@pytest.mark.parametrize("n_groups", [4, 30, 500])
def test_groups_are_held_out_whole(n_groups):
    random = np.random.default_rng(0)
    groups = random.integers(n_groups, size=2000).astype(str).astype(object)
    y = np.where(groups == "1", random.integers(3, size=2000), random.random(2000) < 0.2)
    for train, _, stop in held_out(y, splitters.GroupKFold(2), groups):
        assert not set(groups[train]) & set(groups[stop])
        assert n_groups == 4 or 50 <= len(stop) <= 150
        assert n_groups < 500 or y[stop].mean() == pytest.approx(0.2, abs=0.05)


def test_groups_in_time_are_held_out_whole_and_late():
    days = np.arange(300) // 20
    ((_, _, stop),) = held_out(np.arange(300) % 2, [(np.arange(260), np.arange(260, 300))], -days)
    assert_array_equal(stop, np.arange(220, 260))


def test_a_row_that_is_drawn_twice_stays_on_one_side():
    train = np.random.default_rng(0).integers(50, 200, size=300)
    assert len(held_out(np.arange(200) % 2, [(train, np.arange(50))])[0][2]) > 15


def test_too_few_rows_are_an_error():
    with pytest.raises(ValueError, match="no rows to hold out of the 2 training rows of split 0"):
        held_out(np.array([0, 1, 0, 1]), splitters.KFold(2))


def behind(model):
    return Pipeline([("scale", StandardScaler()), ("model", model)])


@pytest.mark.parametrize(
    ("estimator", "grid", "fit_params", "message"),
    [
        (RandomForestClassifier(), {}, {}, "RandomForestClassifier has none.*LGBMClassifier"),
        (XGBRFClassifier(), {}, {}, "XGBRFClassifier has none"),
        (behind(XGBClassifier()), {"model": [XGBClassifier(), XGBRFClassifier()]}, {}, "has none"),
        (XGBClassifier(), {"booster": ["gbtree", "dart"]}, {}, "later rounds change earlier"),
        (LGBMClassifier(boosting_type="dart"), {}, {}, "later rounds change earlier"),
        (XGBClassifier(callbacks=[EarlyStopping(rounds=2)]), {}, {}, "callback of its own"),
        (XGBClassifier(), {}, {"eval_set": [(0, 0)]}, "conflicts with the fit parameter eval_set"),
        (behind(LGBMClassifier()), {}, {"model__eval_X": 0}, "parameter model__eval_X"),
        (LGBMClassifier(), {}, {"callbacks": [lightgbm.early_stopping(2)]}, "parameter callbacks"),
        (HistGradientBoostingClassifier(), {}, {"X_val": 0}, "parameter X_val"),
        (behind(XGBClassifier()), {"model__early_stopping_rounds": [1, 2]}, {}, "overrules"),
    ],
)
def test_what_cannot_stop_early_is_an_error_before_any_fit(estimator, grid, fit_params, message):
    X, y = table(target="binary")()
    with pytest.raises(ValueError, match=message):
        search(estimator, grid, error_score=np.nan, on_result=pytest.fail).fit(X, y, **fit_params)
