"""The engine's trees, predictions and fitted attributes equal scikit-learn's, bit for bit."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import resample
from tree_problems import KINDS, Problem, random_grid, random_problem

from shmtune.records import no_progress
from shmtune.trees import probe
from shmtune.trees.kernels import growing

pytestmark = pytest.mark.filterwarnings("ignore")

SHARING_KINDS = [kind for kind in KINDS if "Gradient" not in kind.__name__]


@pytest.mark.parametrize("first", range(0, 400, 50))
def test_a_random_estimator_on_awkward_columns_equals_its_own_fit(first):
    for seed in range(first, first + 50):
        random_problem(seed).assert_equal(n_threads=1 + (seed % 7 == 0))


@pytest.mark.parametrize("first", range(0, 120, 40))
def test_candidates_that_share_trees_predict_as_their_own_fits(first):
    for seed in range(first, first + 40):
        problem = random_problem(seed, SHARING_KINDS[seed % len(SHARING_KINDS)])
        problem.assert_predictions(random_grid(seed, problem.estimator), 1 + (seed % 7 == 0))


@pytest.mark.parametrize("kind", SHARING_KINDS)
def test_missing_values_are_divided_and_summed_as_the_installed_version_does(kind):
    for seed in range(12):
        problem = random_problem(seed, kind, 300, "gaps")
        problem.assert_equal()
        if seed % 4 == 0:
            problem.assert_predictions(random_grid(seed, problem.estimator))


@pytest.mark.parametrize(
    "tree",
    [
        DecisionTreeClassifier(random_state=0),
        DecisionTreeClassifier(criterion="entropy", random_state=0),
        DecisionTreeRegressor(random_state=0),
    ],
)
def test_a_tie_with_the_split_of_nan_from_all_values_is_broken_alike(tree):
    X, y = np.repeat([0, 1, np.nan], 4)[:, None], np.repeat([0, 1, 1, 1, 0, 0], 2)
    Problem(tree, X, y, None, X).assert_equal()


@pytest.mark.parametrize("class_weight", [None, "balanced", "balanced_subsample"])
def test_weights_in_float32_are_rounded_alike_in_a_bootstrap(class_weight):
    random = np.random.default_rng(0)
    X, y = random.standard_normal((200, 3)), random.integers(3, size=200)
    options = {"class_weight": class_weight, "min_weight_fraction_leaf": 0.02, "random_state": 0}
    forest = RandomForestClassifier(3, **options)
    Problem(forest, X, y, random.random(200, np.float32), X).assert_equal()


@pytest.mark.filterwarnings("error")
def test_the_probe_accepts_the_installed_build_without_a_warning():
    for seed in range(40):
        problem = random_problem(seed, n_rows=90)
        probe.check(problem.start([problem.estimator]), problem.weights is not None)


@pytest.mark.parametrize("name", ["adult", "letter", "housing", "casp"])
def test_a_public_table_gets_equal_trees(name, real_table):
    X, y = resample(*real_table(name), replace=False, n_samples=2500, random_state=0)
    kinds = RandomForestClassifier, ExtraTreesClassifier, GradientBoostingClassifier
    if y.dtype.kind == "f":
        kinds = RandomForestRegressor, ExtraTreesRegressor, GradientBoostingRegressor
    for kind in kinds:
        rows = np.nan_to_num(X) if "Gradient" in kind.__name__ else X
        estimator = kind(n_estimators=2, random_state=0)
        Problem(estimator, rows[:2000], y[:2000], None, rows[2000:]).assert_equal()


@pytest.mark.parametrize("decimals", [4, 6])
def test_a_column_too_wide_to_pack_is_sorted_alike(decimals):
    random = np.random.default_rng(0)
    X = random.standard_normal((70_100, 2)).round(decimals)
    y = X[:70_000, 0] + random.standard_normal(70_000)
    tree = DecisionTreeRegressor(max_depth=3, random_state=0)
    Problem(tree, X[:70_000], y, None, X[70_000:]).assert_equal()


@pytest.mark.parametrize("n_classes", [1, 40, 300])
def test_any_number_of_classes_gets_equal_trees(n_classes):
    random = np.random.default_rng(0)
    X, y = random.standard_normal((900, 4)).round(1), np.arange(800) % n_classes
    for criterion in ("gini", "entropy"):
        forest = RandomForestClassifier(2, criterion=criterion, random_state=0)
        Problem(forest, X[:800], y, None, X[800:]).assert_equal()


@pytest.mark.parametrize("max_features", [2, 4, None])
@pytest.mark.parametrize("target", ["two classes", "five classes", "whole", "fractional"])
def test_random_cuts_in_several_vectors_of_columns_are_equal(target, max_features):
    random = np.random.default_rng(0)
    X = random.standard_normal((500, 21)).round(1) * np.geomspace(1e-7, 1e7, 21)
    X[:, ::4][random.random((500, 6)) < 0.2] = np.nan
    y = random.random(400) * (2 if target == "two classes" else 5)
    kind = ExtraTreesClassifier if "classes" in target else ExtraTreesRegressor
    forest = kind(2, max_features=max_features, random_state=0)
    y = y if target == "fractional" else y.astype(int)
    Problem(forest, X[:400], y, None, X[400:]).assert_equal()


@pytest.mark.parametrize("room", [0, 30, 300])
def test_limits_get_their_own_trees_when_the_room_for_findings_runs_out(room, monkeypatch):
    monkeypatch.setattr("shmtune.trees.grower.MAX_FINDINGS", room)
    X = np.arange(700.0)[:, None] // [1, 3]
    forest = RandomForestRegressor(2, random_state=0)
    grid = [clone(forest).set_params(min_samples_split=count) for count in (2, 5, 40)]
    Problem(forest, X[:600], 1.1 ** X[:600, 0], None, X[600:]).assert_predictions(grid)


@pytest.mark.parametrize("n_rows", [1, 2, 256, 257, 700])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_bootstrap_draws_numpys_rows(n_rows, weighted):
    random = np.random.default_rng(0)
    X, weights = random.standard_normal((n_rows, 2)), random.random(n_rows, np.float32)
    forest = RandomForestRegressor(3, max_depth=2, random_state=0)
    Problem(forest, X, X[:, 0], weights if weighted else None, X).assert_equal()


def test_a_tree_that_is_one_long_branch_is_equal():
    X = np.arange(700.0)[:, None] // 2
    y = 1.3 ** np.arange(600.0) / 1e60
    Problem(DecisionTreeRegressor(random_state=0), X[:600], y, None, X[600:]).assert_equal()


@pytest.mark.parametrize("kind", [RandomForestClassifier, RandomForestRegressor])
def test_out_of_bag_scores_are_equal(kind):
    problem = random_problem(3, kind, n_rows=90)
    problem.estimator = kind(25, oob_score=True, random_state=0)
    problem.assert_equal()


@pytest.mark.parametrize(
    ("grid", "n_grown"),
    [
        ([{"max_depth": None}, {"max_depth": 50}, {"max_depth": 60}], 1),
        ([{"ccp_alpha": alpha} for alpha in (0, 0.001, 0.01)], 1),
        ([{"max_leaf_nodes": count} for count in (4, 9, 30)], 1),
        ([{"max_depth": None}, {"max_depth": 50}, {"max_depth": 2}], 2),
    ],
)
def test_limits_that_a_tree_never_met_share_it(grid, n_grown, monkeypatch):
    problem, calls, grow = random_problem(0, DecisionTreeClassifier, 300), [], growing.grow
    monkeypatch.setattr(growing, "grow", lambda address, _: calls.append(1) or grow(address, 1))
    problem.estimator = DecisionTreeClassifier(random_state=0)
    run = problem.start([clone(problem.estimator).set_params(**params) for params in grid])
    assert len(list(run.predict(range(300), 1, no_progress))) == 3
    assert len(calls) == n_grown
