"""A fit that is continued predicts exactly as one from scratch, and does only the new work."""

import numpy as np
import pandas as pd
import pytest
from boosting import random_problem
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_array_equal
from one_fold import OneFold, predictions
from shortcut_cases import table
from sklearn import ensemble
from sklearn.base import clone
from sklearn.cluster import MiniBatchKMeans
from sklearn.linear_model import Ridge, SGDClassifier, SGDRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.random_projection import GaussianRandomProjection
from xgboost import XGBClassifier, XGBRegressor

from shmtune import HalvingGridSearchCV, HyperbandSearchCV
from shmtune.booster.xgboost.recipe import xgboost_version
from shmtune.folds import fitting
from shmtune.folds.fitting import PASSES, fit_estimator
from shmtune.records import no_progress
from shmtune.shortcuts.equality import digest

pytestmark = [
    pytest.mark.filterwarnings(
        "error", "ignore:The LGBM.* use `_get_tags`", "ignore:.force_all_finite"
    ),
    pytest.mark.usefixtures("one_thread"),
]

SEEDED = {"random_state": 0, "max_depth": 3}
QUIET = {"verbose": -1, "n_jobs": 1, "min_child_samples": 5}
SAMPLING = {"subsample": 0.7, "colsample_bytree": 0.6, "colsample_bynode": 0.8}
NO_KERNELS = {"excluded": frozenset({"booster", "trees"})}


def problem(estimator, kind="ordinary", weighted=False, **options):
    X, y = table(kind, "classes" if hasattr(estimator, "predict_proba") else "number")()
    weights = {"sample_weight": np.random.default_rng(0).exponential(size=len(y))}
    return OneFold(estimator, X, y, weights if weighted else {}, **options)


def scaled(model):
    return Pipeline([("scale", StandardScaler()), ("model", model)])


def climb(one, resource, sizes=(2, 5, 12), **changes):
    """The last of fits that each go on from the one before, and the same fit from scratch."""
    outcome = None
    for size in sizes:
        earlier_state = outcome and outcome.warm_state
        outcome = one.fit({resource: size}, earlier_state, resource=resource, **changes)
    return outcome, one.fit({resource: sizes[-1]}, **changes)


@pytest.mark.parametrize("seed", range(40))
def test_the_booster_goes_on_with_its_margins_its_stream_and_its_stopper(seed):
    drawn = random_problem(seed, sizes=((300,), (5, 9)))
    one = OneFold(drawn.estimator, drawn.X, drawn.y, drawn.fit_params, (None, 4)[seed % 2])
    continued, scratch = climb(one, "n_estimators", sizes=(1, 4, 4, 9, 25))
    assert continued.method == "booster"
    assert_array_equal(continued.predictions, scratch.predictions)
    assert continued.n_rounds == scratch.n_rounds
    assert min(continued.beats, default=9) >= 9 or one.patience


@pytest.mark.parametrize("metric", [None, "auc"])
def test_a_fit_that_has_stopped_grows_no_more_trees(metric):
    one = problem(XGBClassifier(learning_rate=1, eval_metric=metric), patience=2)
    continued, scratch = climb(one, "n_estimators", sizes=(2, 50, 200))
    assert continued.beats == []
    assert continued.n_rounds == scratch.n_rounds < 50
    assert_array_equal(continued.predictions, scratch.predictions)


def test_the_booster_may_go_on_with_other_threads():
    X, y = table(columns=70)()
    one = OneFold(XGBRegressor(**SAMPLING), X, y, patience=3)
    first = one.fit({"n_estimators": 3}, resource="n_estimators")
    continued = one.fit({"n_estimators": 40}, first.warm_state, n_threads=2)
    assert_array_equal(continued.predictions, one.fit({"n_estimators": 40}).predictions)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("estimator", "kind"),
    [
        (ensemble.RandomForestClassifier(**SEEDED, class_weight="balanced"), "nan"),
        (ensemble.ExtraTreesRegressor(**SEEDED), "sparse"),
        (ensemble.GradientBoostingClassifier(**SEEDED, subsample=0.6, max_features=3), "frame"),
        (ensemble.GradientBoostingRegressor(**SEEDED, loss="huber"), "sparse"),
        (ensemble.HistGradientBoostingClassifier(**SEEDED, max_features=0.5), "nan"),
        (ensemble.HistGradientBoostingRegressor(random_state=0, loss="absolute_error"), "tied"),
        (LGBMClassifier(**QUIET, class_weight="balanced"), "frame"),
        (LGBMRegressor(**QUIET, objective="l1"), "frame"),
        (XGBClassifier(learning_rate=0.123456789), "nan"),
        (XGBRegressor(tree_method="approx", objective="reg:absoluteerror"), "ordinary"),
        (XGBRegressor(tree_method="exact"), "sparse"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_warm_starts_equal_fits_from_scratch(estimator, kind, weighted):
    resource = "max_iter" if hasattr(estimator, "max_iter") else "n_estimators"
    continued, scratch = climb(problem(estimator, kind, weighted), resource, **NO_KERNELS)
    assert (continued.method, scratch.method, continued.n_rounds) == ("continued", "plain", 12)
    assert_array_equal(continued.predictions, scratch.predictions)


@pytest.mark.parametrize(
    "model",
    [
        ensemble.RandomForestRegressor(**SEEDED),
        ensemble.GradientBoostingRegressor(**SEEDED),
        LGBMRegressor(**QUIET),
        XGBRegressor(tree_method="approx"),
        XGBRegressor(),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("changes", [{}, NO_KERNELS], ids=["kernels", "warm starts"])
def test_carried_trees_are_used_also_behind_a_pipeline(model, changes):
    """Trees grown for other labels show in the predictions only if they are kept."""
    one, name = problem(scaled(model)), "model__n_estimators"
    continued, scratch = climb(one, name, **changes)
    assert continued.method in ("pipeline+continued", "pipeline+booster", "pipeline+trees")
    assert_array_equal(continued.predictions, scratch.predictions)
    foreign = (
        OneFold(one.base, one.X, one.y + 100).fit({name: 5}, resource=name, **changes).warm_state
    )
    misled = one.fit({name: 12}, foreign, resource=name, **changes)
    assert misled.predictions.mean() > scratch.predictions.mean() + 1


def test_xgboost_continues_under_sampling_only_where_that_is_exact():
    continued, scratch = climb(problem(XGBClassifier(**SAMPLING)), "n_estimators", **NO_KERNELS)
    assert continued.method == ("plain" if xgboost_version() < (3, 4) else "continued")
    assert_array_equal(continued.predictions, scratch.predictions)


@pytest.mark.parametrize(
    ("one", "reason"),
    [
        (problem(ensemble.ExtraTreesRegressor(random_state=np.random.RandomState(0))), "generator"),
        (problem(ensemble.GradientBoostingRegressor(**SEEDED, n_iter_no_change=2)), "stops early"),
        (problem(LGBMRegressor(**QUIET, colsample_bytree=0.5), "frame"), "samples other rows"),
        (problem(LGBMRegressor(**QUIET), "frame", patience=3), "early_stopping_rounds"),
    ],
)
def test_inexact_warm_starts_are_refused(one, reason):
    outcome = one.fit({"n_estimators": 3}, resource="n_estimators", **NO_KERNELS)
    assert (outcome.method, outcome.warm_state) == ("plain", None)
    assert reason in outcome.reasons


def test_a_warm_state_from_another_method_or_a_longer_fit_is_left_aside():
    one, options = problem(XGBRegressor()), {"resource": "n_estimators"}
    carries = [
        one.fit({"n_estimators": size, "max_depth": depth}, **options, **which).warm_state
        for size, depth, which in [(9, 6, {}), (2, 1, {}), (9, 6, NO_KERNELS)]
    ]
    expected = one.fit({"n_estimators": 4}).predictions
    for warm_state in (*carries, "anything"):
        for which in ({}, NO_KERNELS):
            outcome = one.fit({"n_estimators": 4}, warm_state, **options, **which)
            assert_array_equal(outcome.predictions, expected)


@pytest.mark.parametrize(
    ("model", "name"),
    [(XGBRegressor(), "model__n_estimators"), (SGDRegressor(random_state=0), PASSES)],
)
def test_nothing_is_carried_past_a_transformer_that_draws_anew(model, name, monkeypatch):
    one = problem(Pipeline([("draw", GaussianRandomProjection(3)), ("model", model)]))

    def fit(seed, size, earlier_state=None):
        monkeypatch.setattr(np.random.mtrand, "_rand", np.random.RandomState(seed))
        return one.fit({name: size}, earlier_state, resource=name)

    assert_array_equal(fit(1, 6, fit(0, 3).warm_state).predictions, fit(1, 6).predictions)


INCREMENTAL = [
    SGDClassifier(loss="log_loss", average=True, random_state=0),
    SGDRegressor(random_state=np.random.RandomState(0)),
    MLPClassifier((5,), random_state=0),
    MiniBatchKMeans(3, random_state=0),
]


@pytest.mark.parametrize("behind", [None, "plain", "pipeline"])
@pytest.mark.parametrize("model", INCREMENTAL, ids=lambda model: type(model).__name__)
def test_passes_are_calls_of_partial_fit_and_only_the_new_ones_are_made(model, behind):
    one = problem(scaled(model) if behind else model)
    continued, scratch = climb(one, PASSES, open_ended=behind == "pipeline")
    assert continued.method == (behind or "plain")
    assert (continued.beats, scratch.beats) == ([*range(6, 13)], [*range(1, 13)])

    fold, expected = one.fold(), clone(model)
    scale = StandardScaler().fit(fold.X_train).transform if behind else np.asarray
    classes = {"classes": [0, 1, 2]} if hasattr(model, "predict_proba") else {}
    for _ in range(12):
        expected.partial_fit(scale(fold.X_train), fold.y_train, **classes)
    assert_array_equal(scratch.predictions, predictions(expected, scale(fold.X_test)))
    assert_array_equal(continued.predictions, scratch.predictions)


def test_a_refit_by_passes_leaves_the_users_estimator_and_no_trace():
    X, y = table(target="names")()
    base, weights = SGDClassifier(random_state=0), {"sample_weight": np.arange(len(y))}
    model = fitting.build(base, {"alpha": 0.1, PASSES: np.int64(3)})
    assert fit_estimator(model, pd.DataFrame(X), y, weights, no_progress, np.int64(3)) == 3
    expected = clone(base).set_params(alpha=0.1)
    for _ in range(3):
        expected.partial_fit(pd.DataFrame(X), y, classes=["a", "b", "c"], **weights)
    assert (type(model), vars(model).keys()) == (SGDClassifier, vars(expected).keys())
    assert digest(model.coef_) == digest(expected.coef_)


def test_passes_need_a_partial_fit():
    with pytest.raises(ValueError, match="Ridge has no partial_fit"):
        fitting.build(scaled(Ridge()), {PASSES: 2})


@pytest.mark.parametrize(
    ("model", "patience", "method"),
    [
        (XGBRegressor(**SAMPLING), None, "pipeline+booster"),
        (XGBRegressor(**SAMPLING, learning_rate=0.7), 2, "pipeline+booster"),
        (ensemble.GradientBoostingRegressor(**SEEDED, subsample=0.7), None, "pipeline+trees"),
        (ensemble.GradientBoostingRegressor(**SEEDED, init="zero"), None, "pipeline+continued"),
    ],
)
def test_halving_on_workers_equals_halving_by_plain_fits(model, patience, method):
    options = {"resource": "model__n_estimators", "min_resources": 3, "max_resources": 12}
    options |= {"factor": 2, "cv": 2, "early_stopping_rounds": patience}
    grid = {"model__max_depth": [1, 2, 3, 4]}
    ours, plain = (
        HalvingGridSearchCV(scaled(model), grid, **options, **which).fit(*table()())
        for which in ({"n_jobs": 2}, {"n_jobs": 1, "shortcuts": False})
    )
    assert set(ours.trials_["method"]) == {method}
    assert_array_equal(ours.trials_["test_score"], plain.trials_["test_score"])


class Counting(SGDRegressor):
    n_calls = 0

    def partial_fit(self, X, y):
        Counting.n_calls += 1
        return super().partial_fit(X, y)


@pytest.mark.parametrize("shortcuts", [True, False])
def test_hyperbands_survivors_make_only_their_new_calls(shortcuts, monkeypatch):
    monkeypatch.setattr(Counting, "n_calls", 0)
    search = HyperbandSearchCV(
        Counting(random_state=0),
        {"alpha": np.logspace(-4, 0, 50)},
        resource="partial_fit",
        max_resources=9,
        cv=2,
        random_state=0,
        n_jobs=1,
        refit=False,
        shortcuts=shortcuts,
    ).fit(*table()())
    assert 0 < Counting.n_calls < search.trials_["n_rounds"].sum()
