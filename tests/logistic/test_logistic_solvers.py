"""Each of our solvers leaves a `LogisticRegression` with the bits and warnings of its own `fit`."""

import math
from itertools import product

import logistic_twin
import numpy as np
import pytest
from logistic_problems import FORMS, assert_same_model, counting_warnings, penalty, rows_of
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from shmtune.logistic import fitting, lbfgs, probe
from shmtune.logistic.kernels import exponential
from shmtune.logistic.recipe import Path, Recipe
from shmtune.logistic.sklearn_private import HAS_ALPHA, HAS_MULTI_CLASS, Steps
from shmtune.logistic.table import Problem, read_table
from shmtune.records import no_progress

pytestmark = pytest.mark.usefixtures("one_thread")

L1_RATIOS = {"lbfgs": [0], "sag": [0], "saga": [0, 1, 1, 0.4], "liblinear": [0, 1]}


def takes_several_classes(solver):
    return solver != "liblinear" or HAS_MULTI_CLASS


def compare(models, X, y, weights=None):
    """Fit the models together, compare those that our solver takes, and return their positions."""
    problem = Problem(read_table(X, y), weights, models[0])
    with counting_warnings() as warned:
        seed = models[0].random_state
        fitted = sorted(fitting.fit_by_ours(problem, dict(enumerate(models)), seed, no_progress))
    with counting_warnings() as expected:
        for position in fitted:
            theirs = clone(models[position]).fit(X, y, weights)
            assert_same_model(models[position], theirs)
            assert_array_equal(models[position].predict_proba(X), theirs.predict_proba(X))
    assert warned == expected
    return fitted


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("solver", L1_RATIOS)
@pytest.mark.parametrize("seed", range(6))
def test_random_fits_equal_the_estimators_own(solver, dtype, seed):
    random = np.random.default_rng([seed, len(solver), dtype().itemsize])

    def pick(*choices):
        return choices[random.integers(len(choices))]

    n_classes = pick(3, 5) if seed >= 4 and takes_several_classes(solver) else 2
    X, y = rows_of(seed, list(FORMS)[seed % 4], dtype, n_classes)
    weights = pick(None, random.integers(0, 4, len(y)) / 1.7)
    base = LogisticRegression(
        solver=solver,
        fit_intercept=pick(True, True, False),
        intercept_scaling=pick(1, 2.5),
        class_weight=pick(None, "balanced", {1: 2.3}),
        random_state=seed,
    )
    models = []
    for _ in range(9):
        C, ratio = pick(float, np.float64)(10 ** random.uniform(-1.5, 3)), pick(*L1_RATIOS[solver])
        strength = pick({"C": C}, {"alpha": 1 / C}) if HAS_ALPHA else {"C": C}
        path = clone(base).set_params(tol=pick(1e-2, 1e-4, 1e-7), **strength, **penalty(ratio))
        models += [clone(path).set_params(max_iter=each) for each in (pick(1, 3, 9), 60)]
    assert compare(models, X, y, weights) == list(range(18))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_leaps_over_the_long_lags_of_rare_columns_equal_single_steps(dtype):
    X, y = rows_of(0, "sparse", dtype, n_rows=1500)
    grid = product([0.03, 0.5, 1, 64], [0, 1])  # powers of two make ties in rounding common
    options = {"solver": "saga", "max_iter": 80, "tol": 0, "random_state": 0}
    models = [LogisticRegression(C=C, **penalty(ratio), **options) for C, ratio in grid]
    assert len(compare(models, X, y)) == 8


@pytest.mark.parametrize(("form", "n_classes"), [("dense", 2), ("sparse", 2), ("sparse", 3)])
def test_lanes_that_rescale_within_an_epoch_leave_their_neighbours_alone(form, n_classes):
    X, y = rows_of(1, form, n_classes=n_classes)
    grid = [(1e-5, 0), (3e-4, 0), (1, 0), (1, 1), (1, 0.5), (1e-5, 1), (1e-5, 0.5)]
    models = [LogisticRegression(C=C, **penalty(r), solver="saga", random_state=0) for C, r in grid]
    assert compare(models, X, y) == list(range(6))  # the last is left to the estimator


@pytest.mark.parametrize("solver", L1_RATIOS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_separable_rows_with_huge_margins_are_fitted_alike(solver, n_classes):
    X, y = rows_of(2, n_classes=n_classes if takes_several_classes(solver) else 2)
    X[:, 0], weights = 30 * (y - 0.5), np.full(len(y), 1e4)
    options = {"solver": solver, "max_iter": 30, "random_state": 0, "tol": 1e-12}
    models = [LogisticRegression(C=1e9, **penalty(each), **options) for each in L1_RATIOS[solver]]
    assert compare(models, X, y, weights)


@pytest.mark.skipif(HAS_ALPHA, reason="this scikit-learn shortens its steps for large weights")
def test_a_fit_that_overflows_gets_no_solution():
    X, y = rows_of(0)
    model, weights = LogisticRegression(solver="saga", random_state=0), np.full(len(y), 1e308)
    assert compare([model], X, y, weights) == []
    with pytest.raises(ValueError, match="overflow"):
        model.fit(X, y, weights)


@pytest.mark.parametrize("solver", ["lbfgs", "saga", "liblinear"])
def test_a_limit_at_the_very_iteration_of_convergence_warns_as_it_should(solver):
    (X, y), model = rows_of(3), LogisticRegression(solver=solver, tol=1e-2, random_state=0)
    (n_iter,) = clone(model).fit(X, y).n_iter_
    models = [clone(model).set_params(max_iter=n_iter + more) for more in (-1, 0, 1, 500)]
    assert len(compare(models, X, y)) == 4


@pytest.mark.parametrize("solver", L1_RATIOS)
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("class_weight", ["balanced", {1: 2.3}])
def test_float32_rows_are_weighed_as_the_installed_version_does(solver, n_classes, class_weight):
    X, y = rows_of(5, "unsorted", np.float32, n_classes if takes_several_classes(solver) else 2)
    options = {"solver": solver, "class_weight": class_weight, "fit_intercept": n_classes > 2}
    models = [
        LogisticRegression(**options, **penalty(ratio), max_iter=limit, random_state=0)
        for ratio, limit in product(L1_RATIOS[solver][:2], [2, 4, 40, 50])
    ]
    assert len(compare(models, X, y, np.arange(len(y)) % 4 / 1.7)) == len(models)


@pytest.mark.skipif(not HAS_MULTI_CLASS, reason="this scikit-learn has no multi_class")
@pytest.mark.parametrize(
    ("solver", "multi_class", "n_classes", "is_covered"),
    [
        ("lbfgs", "multinomial", 3, True),
        ("lbfgs", "multinomial", 2, False),
        ("saga", "ovr", 2, True),
        ("saga", "ovr", 3, False),
        ("saga", "auto", 3, True),
        ("liblinear", "ovr", 3, True),
        ("liblinear", "deprecated", 2, True),
    ],
)
def test_multi_class_is_covered_where_it_changes_nothing(
    solver, multi_class, n_classes, is_covered
):
    X, y = rows_of(6, n_classes=n_classes)
    model = LogisticRegression(solver=solver, multi_class=multi_class, random_state=0)
    assert fitting.has_solver(Problem(read_table(X, y), None, model)) == is_covered
    if is_covered:
        assert compare([model.set_params(n_jobs=2 if solver == "liblinear" else None)], X, y) == [0]


def test_the_vector_kernel_equals_its_plain_twin():
    X, y = rows_of(4, "sparse", n_rows=80)
    recipes = [Recipe(C, ratio, 0, float) for C, ratio in product([0.5, 20.0], [0, 0.5, 1])]
    problem = Problem(read_table(X, y), None, LogisticRegression(solver="saga"))
    seed, steps = np.random.RandomState(0).randint(1, 2**31 - 1), Steps(X, None, True, True)
    for batch in (recipes, recipes[2::3]):  # only without an elastic net does the kernel leap
        paths = [Path(recipe, (15,)) for recipe in batch]
        solutions = list(fitting.solve(problem, paths, 0, no_progress))
        assert len(solutions) == len(batch)
        for solution in solutions:
            C, ratio, *_ = batch[solution.path]
            l2, l1 = 1 / C * (1 - ratio) / 80, 1 / C * ratio / 80
            step = steps.size(l2)
            assert_array_equal(solution.weights, logistic_twin.saga(X, y, l2, l1, step, seed, 15))


@pytest.mark.parametrize("trusted", [True, False])
def test_the_vector_exponential_equals_the_c_librarys(trusted):
    random, table = np.random.default_rng(1), exponential.table().copy()
    table[-1] *= trusted
    samples = np.concatenate(
        [random.uniform(-reach, reach, 40_000) for reach in (1e-17, 1, 40, 700)]
        + [[0, -0.0, -745, -800, -np.inf, 709, 512, -512]]
    )
    expected = list(map(math.exp, samples))
    assert exponential.count_misses(samples, table) == 0
    assert_array_equal(samples, expected)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("solver", L1_RATIOS)
def test_the_probe_trusts_the_installed_scikit_learn_without_a_warning(solver, dtype):
    classes = [2, 3] if takes_several_classes(solver) else [2]
    with counting_warnings() as warned:
        for form, n_classes, weight in product(["dense", "sparse"], classes, [None, "balanced"]):
            model = LogisticRegression(solver=solver, class_weight=weight)
            problem = Problem(read_table(*rows_of(0, form, dtype, n_classes)), None, model)
            assert probe.agrees(problem), (form, n_classes, weight)
    assert all("'liblinear' was deprecated" in text for _, text in warned)


def test_the_probe_notices_a_loss_that_differs_in_its_last_bits(monkeypatch):
    monkeypatch.setattr(lbfgs, "squared_norm", lambda weights: math.fsum(weights.ravel() ** 2))
    monkeypatch.setattr(probe, "_agrees", probe._agrees.__wrapped__)
    assert not probe.agrees(
        Problem(read_table(*rows_of(0, n_classes=3)), None, LogisticRegression())
    )
