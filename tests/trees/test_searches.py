"""What a search gets from the tree engine: its refit, its seeds, its progress and its guards."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from shortcut_cases import table
from sklearn.base import clone
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.model_selection import ShuffleSplit, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import BaseDecisionTree, DecisionTreeClassifier, DecisionTreeRegressor

import shmtune
from shmtune.records import Activity
from shmtune.shortcuts import choose
from shmtune.shortcuts.contract import RefitOptions
from shmtune.shortcuts.trees import fit
from shmtune.trees import probe
from shmtune.trees.loading import compile_kernels
from shmtune.trees.probe import first_difference
from shmtune.trees.recipe import VERSION

X, y = table("frame", "names")()
FOREST, SIZES = RandomForestClassifier(random_state=0), {"n_estimators": [2, 5]}
ONE_SPLIT = (np.arange(150), np.arange(150, 240))


@pytest.fixture(autouse=True)
def loaded():
    compile_kernels()


@pytest.fixture
def own_fits(monkeypatch):
    """Lists the estimators whose refit was their own `fit`."""
    seen, own_fit = [], choose.fit_estimator
    monkeypatch.setattr(
        choose, "fit_estimator", lambda *given: seen.append(given[0]) or own_fit(*given)
    )
    return seen


def search(estimator, grid, params=None, **options):
    options = {"cv": 2, "n_jobs": 1, "scoring": "neg_log_loss", "progress": False} | options
    return shmtune.GridSearchCV(estimator, grid, **options).fit(X, y, **params or {})


def scores(found):
    return found.trials_["test_score"].tolist()


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(7, random_state=0, class_weight="balanced", n_jobs=2),
        ExtraTreesClassifier(3, random_state=np.random.RandomState(0)),
        GradientBoostingClassifier(n_estimators=3, subsample=0.7, random_state=0),
        DecisionTreeClassifier(random_state=0, ccp_alpha=0.01),
    ],
)
def test_the_refit_equals_the_estimators_own_fit(estimator, own_fits):
    weights = {"sample_weight": 1 + np.arange(len(y)) % 3}
    found = search(estimator, {"max_depth": [2, 6]}, weights)
    expected = clone(estimator).set_params(**found.best_params_).fit(X, y, **weights)
    assert not own_fits
    assert first_difference(found.best_estimator_, expected) is None


def test_the_refit_behind_a_pipeline_gets_each_steps_fit_parameters(own_fits):
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), FOREST)
    weights = np.arange(len(y)) % 3
    params = {
        f"{name}__sample_weight": weights + at for at, name in enumerate(pipeline.named_steps)
    }
    found = search(pipeline, {"randomforestclassifier__n_estimators": [2, 5]}, params)
    expected = clone(pipeline).set_params(**found.best_params_).fit(X, y, **params)
    assert not own_fits
    for ours, theirs in zip(found.best_estimator_, expected, strict=True):
        assert first_difference(ours, theirs) is None


@pytest.mark.parametrize(
    ("estimator", "options"),
    [(FOREST, {"shortcuts": False}), (clone(FOREST).set_params(warm_start=True), {})],
)
def test_any_other_refit_is_the_estimators_own(estimator, options, own_fits):
    assert [search(estimator, SIZES, **options).best_estimator_] == own_fits


def test_folds_that_pick_any_rows_share_one_ranking(monkeypatch):
    random, rankings, rank = np.random.default_rng(0), [], fit.rank_columns
    monkeypatch.setattr(fit, "rank_columns", lambda *given: rankings.append(1) or rank(*given))
    shuffled, repeated = random.permutation(len(y)), random.integers(len(y), size=300)
    cv = [ONE_SPLIT, (shuffled[:200], shuffled[100:]), (repeated, repeated[:99])]
    cv += [(shuffled[:150] - len(y), shuffled[150:])]
    forest = clone(FOREST).set_params(class_weight="balanced")
    found = search(forest, {"n_estimators": [3]}, cv=cv, refit=False)
    forest.set_params(n_estimators=3)
    assert set(found.trials_["method"]) == {"trees"}
    assert scores(found) == cross_val_score(forest, X, y, cv=cv, scoring="neg_log_loss").tolist()
    assert len(rankings) == 1


@pytest.mark.parametrize("kind", [ExtraTreesRegressor, RandomForestRegressor])
def test_a_frame_of_sparse_columns_scores_alike_on_shuffled_folds(kind):
    random, cv = np.random.default_rng(0), ShuffleSplit(2, random_state=0)
    values = random.normal(size=(300, 5)).round(1) * (random.random((300, 5)) < 0.6)
    frame, target = pd.DataFrame(values).astype(pd.SparseDtype(float, 0)), random.normal(size=300)
    forest = kind(3, random_state=0)
    found = shmtune.GridSearchCV(forest, {}, cv=cv, n_jobs=1).fit(frame, target)
    assert set(found.trials_["method"]) == {"trees"}
    assert scores(found) == cross_val_score(forest, frame, target, cv=cv).tolist()


class Remembering(Pipeline):
    def fit(self, X, y):
        self.model_ = self.steps[-1][1]
        return super().fit(X, y)


def test_a_subclass_of_pipeline_sees_its_own_last_step_in_the_refit():
    best = search(Remembering([("forest", FOREST)]), {"forest__n_estimators": [2]}).best_estimator_
    assert best.model_ is best.steps[-1][1]


def test_an_unseeded_refit_draws_as_its_own_fit_does():
    ours, theirs = (RandomForestClassifier(3) for _ in range(2))
    np.random.seed(0)
    choose.fit_whole(ours, X, y, {}, RefitOptions(2, shortcuts=True), lambda *_: None)
    following = np.random.random()
    np.random.seed(0)
    assert first_difference(ours, theirs.fit(X, y)) is None
    assert np.random.random() == following


def test_a_refit_reports_each_tree():
    beats, forest = [], clone(FOREST).set_params(n_estimators=3)
    choose.fit_whole(forest, X, y, {}, RefitOptions(1, shortcuts=True), lambda *b: beats.append(b))
    assert [beat[1:] for beat in beats if beat[0] == Activity.ROUNDS] == [(1, 3), (2, 3), (3, 3)]


def test_the_winner_loads_without_shmtune():
    best = search(FOREST, SIZES).best_estimator_
    code = "import pickle, sys; sys.modules['shmtune'] = None\n"
    code += "model, X = pickle.load(sys.stdin.buffer); print(model.predict_proba(X)[:, 0].sum())"
    printed = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps((best, X)))
    assert float(printed) == best.predict_proba(X)[:, 0].sum()


@pytest.mark.parametrize("kind", [shmtune.HyperbandSearchCV, shmtune.BayesSearchCV])
def test_adaptive_searches_get_the_scores_of_plain_fits(kind):
    options = {"n_iter": 4}
    if kind is shmtune.HyperbandSearchCV:
        options = {"resource": "n_estimators", "min_resources": 1, "max_resources": 9}
    forest, space = clone(FOREST).set_params(n_estimators=3), {"max_depth": [1, 2, 3, 5, 8]}
    found = kind(forest, space, cv=2, n_jobs=1, random_state=0, progress=False, **options).fit(X, y)
    assert {method.split("+")[-1] for method in found.trials_["method"]} == {"trees"}
    expected = [
        cross_val_score(clone(forest).set_params(**params), X, y, cv=2).mean()
        for params in found.cv_results_["params"]
    ]
    assert_array_equal(found.cv_results_["mean_test_score"], expected)


def test_a_row_with_the_only_nan_of_two_columns_scores_alike():
    """Before 1.9, scikit-learn overlooks the second one."""
    gappy, forest = X.copy(), clone(FOREST).set_params(n_estimators=3)
    gappy.iloc[5, :2] = np.nan
    options = {"cv": [ONE_SPLIT], "scoring": "neg_log_loss"}
    found = shmtune.GridSearchCV(forest, {}, n_jobs=1, **options).fit(gappy, y)
    assert scores(found) == cross_val_score(forest, gappy, y, **options).tolist()
    assert first_difference(found.best_estimator_, forest.fit(gappy, y)) is None
    assert (set(found.trials_["method"]) == {"trees"}) == (VERSION >= (1, 9))


@pytest.mark.parametrize("kind", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_a_build_that_grows_other_trees_gets_its_own_fits(kind, monkeypatch):
    """If only a regressor's rounding shows, a classifier's still decides its rare ties."""
    own_fit = BaseDecisionTree._fit

    def fit_otherwise(tree, *arguments, **options):
        own_fit(tree, *arguments, **options)
        tree.tree_.impurity[0] += 1e-15 * isinstance(tree, kind)
        return tree

    monkeypatch.setattr(BaseDecisionTree, "_fit", fit_otherwise)
    monkeypatch.setattr("shmtune.usercode.snapshot.find_patches", lambda *_: [])  # as in a build
    monkeypatch.setattr(probe, "_agrees", probe._agrees.__wrapped__)
    found = search(FOREST, SIZES)
    assert set(found.trials_["method"]) == {"rounds"}
    assert "gave other trees" in str(found.plan_)


UNSEEDED = [
    (RandomForestClassifier(), {"n_estimators": [2, 4], "max_depth": [2, 3]}),
    (GradientBoostingClassifier(subsample=0.5), {"n_estimators": [1, 2]}),
    (DecisionTreeClassifier(max_features=1), {"max_depth": [2, 3]}),
]


@pytest.mark.parametrize(("estimator", "grid"), UNSEEDED)
def test_the_global_seed_repeats_a_search_whoever_grows_its_trees(estimator, grid, request):
    def run(**options):
        np.random.seed(0)
        first, second = (search(estimator, grid, **options) for _ in range(2))
        assert scores(first) != scores(second)
        return set(first.trials_["method"]), scores(first), scores(second), second.score(X, y)

    methods, *expected = run()
    assert methods == {"trees"}
    assert run(n_jobs=None)[1:] == run(n_jobs=2)[1:] == tuple(expected)
    request.getfixturevalue("uncompiled")
    methods, *found = run()
    assert "trees" not in methods
    assert found == expected


def test_unseeded_candidates_on_a_fold_share_one_seed():
    seeds = search(
        RandomForestClassifier(2), {"max_depth": [1, 2]}, scoring=lambda m, *_: m.random_state
    )
    by_split = pd.DataFrame(seeds.trials_).groupby("split")["test_score"]
    assert by_split.nunique().tolist() == [1, 1]
    assert by_split.first().nunique() == 2


@pytest.mark.parametrize(
    ("estimator", "grid"),
    [
        (RandomForestClassifier(), {"n_estimators": [2, 3, 2, 3], "max_depth": [3]}),
        (HistGradientBoostingClassifier(max_features=0.2, max_depth=1), {"max_iter": [2, 3, 2, 3]}),
    ],
)
def test_equal_candidates_and_equal_splits_get_draws_of_their_own(estimator, grid):
    np.random.seed(0)
    found = search(estimator, grid, cv=[ONE_SPLIT] * 2, refit=False)
    assert set(found.trials_["method"]) <= {"trees", "booster"}
    assert len(set(scores(found))) == 8


@pytest.mark.parametrize(
    ("estimator", "resource"),
    [
        (GradientBoostingClassifier(subsample=0.5), "n_estimators"),
        (HistGradientBoostingClassifier(max_features=0.2), "max_iter"),
    ],
    ids=["exact", "histograms"],
)
def test_equal_survivors_go_on_from_their_own_draws(estimator, resource):
    np.random.seed(0)
    sizes = {"resource": resource, "factor": 2, "min_resources": 2, "max_resources": 4}
    options = {"cv": [ONE_SPLIT], "n_jobs": 1, "scoring": "neg_log_loss", "refit": False}
    halving = shmtune.HalvingGridSearchCV(estimator, {"max_depth": [2] * 4}, **sizes, **options)
    assert len(set(scores(halving.fit(X, y)))) == 4 + 2


def test_planning_leaves_the_global_generator_alone():
    np.random.seed(0)
    plan = shmtune.GridSearchCV(RandomForestClassifier(), SIZES).plan(X, y)
    assert plan.shortcuts == {"trees": [0, 1]}
    assert np.random.random() == np.random.RandomState(0).random()


def test_an_unseeded_search_is_resumed(tmp_path):
    def own_score(model, X, y):
        return model.predict_proba(X)[:, 0].mean()

    options = {"checkpoint": tmp_path / "search.db", "scoring": own_score, "refit": False}
    first, second = (search(RandomForestClassifier(), SIZES, **options) for _ in range(2))
    assert scores(first) == scores(second)
