"""Models and predictions of the solver must be scikit-learn's, bit for bit."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from recording_warnings import recorded_warnings
from scipy import sparse
from shortcut_cases import table
from sklearn import model_selection
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

import shmtune
from shmtune.records import no_progress
from shmtune.shortcuts import first_use
from shmtune.shortcuts.contract import Declined
from shmtune.shortcuts.kernel import planning
from shmtune.shortcuts.kernel.refit import refit
from shmtune.svm import loading, probe, sklearn_private
from shmtune.svm import matrix as matrices
from shmtune.svm.fitting import Fitter, support_share
from shmtune.svm.matrix import KernelMatrix
from shmtune.svm.recipe import Room, padded
from shmtune.svm.table import TRAINING, Table

pytestmark = pytest.mark.filterwarnings("ignore:The `probability` parameter")
ANSWERS = ("predict", "decision_function", "predict_proba")


def drawn_problem(random):
    """Return an estimator, X, y and weights, with ties and repeated rows more often than not."""
    n_rows, n_columns = int(random.choice([6, 40, 150, 300])), int(random.choice([1, 3, 17, 40]))
    X = random.standard_normal((n_rows, n_columns)).round(random.choice([0, 1, 12]))
    X = X[random.integers(n_rows, size=n_rows)] if random.random() < 0.4 else X
    y = X[:, 0] + random.choice([0, 0.3, 2]) * random.standard_normal(n_rows)
    params = {
        "kernel": str(random.choice(["linear", "rbf", "rbf", "poly", "sigmoid"])),
        "gamma": ["scale", "auto", 0.02, 0.7][random.integers(4)],
        "coef0": random.choice([0, -0.5, 1]),
        "degree": random.integers(5),
        "shrinking": random.random() < 0.8,
        "tol": random.choice([0.1, 1e-3, 1e-5]),
        "max_iter": random.choice([0, 7, 400, 5000, 5000, 5000]),
    }
    weights = random.exponential(size=n_rows) - 0.1 if random.random() < 0.4 else None
    if random.random() < 0.35:
        model = SVR(epsilon=random.choice([0, 0.1]), **params)
    else:
        ranks, n_classes = y.argsort().argsort(), random.integers(2, 6)
        y = (ranks**2 * n_classes // n_rows**2) * 2
        weights = None if n_rows < 40 else weights
        model = SVC(
            probability=random.random() < 0.4,
            random_state=random.integers(100),
            class_weight=[None, "balanced", {0: 0.3}][random.integers(3)],
            break_ties=random.random() < 0.3,
            **params,
        )
    return model, sparse.csr_matrix(X * (X > -0.5)) if random.random() < 0.3 else X, y, weights


def outcome(fit):
    with recorded_warnings() as caught:
        return fit(), [(each.category, str(each.message)) for each in caught]


@pytest.mark.parametrize("seed", range(60))
def test_random_fits_equal_libsvms_however_little_is_cached(seed):
    random = np.random.default_rng(seed)
    model, X, y, weights = drawn_problem(random)
    n_rows, held = len(y), X[::2] * 1.5
    rows = Table.of(X, {"held": held}, [None, y, y[::-1]][seed // 6 % 3])
    rows.prepare(np.zeros if seed % 2 else None, no_progress)
    for is_distance in (False, True) if seed % 3 == 0 else ():
        rows.measure("held", is_distance, np.zeros, no_progress)
    room = Room.within(2**24, n_rows, 2 * n_rows)
    if random.random() < 0.5:
        room = Room(min(n_rows, 3), 2 ** (8 * padded(n_rows)).bit_length(), 5 * n_rows)
    fitter = Fitter(lambda _: rows, room, no_progress)
    for C in sorted(random.choice([0.01, 1, 30, 1000], 2, replace=False)):
        ours, theirs = (clone(model).set_params(C=C) for _ in range(2))
        _, expected = outcome(lambda m=theirs: m.fit(X, y, sample_weight=weights))
        if sparse.issparse(X) and not len(theirs.support_):
            continue
        machine, warned = outcome(lambda m=ours: fitter.fit(m, X, y, weights))
        assert (probe.differences(ours, theirs), warned) == ([], expected)
        predictor = sklearn_private.predictor(ours, machine)
        for name in (name for name in ANSWERS if hasattr(theirs, name)):
            assert_array_equal(getattr(predictor, name)("held"), getattr(theirs, name)(held))
        assert_array_equal(predictor.predict(TRAINING), theirs.predict(X))


@pytest.mark.parametrize(("model", "name"), [(SVC, "bank"), (SVR, "casp")])
def test_long_linear_fits_on_real_rows_equal_libsvms(model, name, real_table):
    X, y = (each[::41][:1100] for each in real_table(name))
    X, ours = StandardScaler().fit_transform(X), model(kernel="linear", C=5)
    refit(ours, X, y, {}, 1, no_progress)
    assert probe.differences(ours, clone(ours).fit(X, y)) == []


@pytest.mark.parametrize("is_grouped", [False, True])
def test_many_classes_of_uneven_sizes_equal_libsvms(is_grouped):
    X, y = make_blobs([3, 15, 16, 17, 33, 70, 48, 5], cluster_std=4, random_state=0)
    held = X[:65] + 0.5
    rows = Table.of(X, {"held": held}, y if is_grouped else None).prepare(None, no_progress)
    fitter = Fitter(lambda _: rows, Room.within(2**24, len(y), 65), no_progress)
    for C in (0.1, 10):
        ours = SVC(C=C, decision_function_shape="ovo")
        predictor = sklearn_private.predictor(ours, fitter.fit(ours, X, y, None))
        theirs = clone(ours).fit(X, y)
        assert probe.differences(ours, theirs) == []
        assert_array_equal(predictor.decision_function("held"), theirs.decision_function(held))


def test_a_fit_that_never_met_its_bound_serves_every_larger_C(monkeypatch):
    X, y = make_blobs(90, centers=[[0, 0], [9, 0], [9, 1]], random_state=0)
    solved, solve = [], KernelMatrix.solve
    monkeypatch.setattr(KernelMatrix, "solve", lambda *given: solved.append(1) or solve(*given))
    rows = Table.of(X, {}).prepare(None, no_progress)
    fitter, counts = Fitter(lambda _: rows, Room.within(2**20, 90, 0), no_progress), []
    for params in ({"C": 1e-3}, {"C": 5}, {"C": 50}, {"C": 50, "tol": 0.1}, {"C": 0.01}):
        fitter.fit(ours := SVC(kernel="linear", **params), X, y, None)
        assert probe.differences(ours, clone(ours).fit(X, y)) == []
        counts.append(len(solved))
    assert np.diff(counts).tolist() == [3, 1, 3, 3]  # only two of the classes overlap


def test_probabilities_cost_nothing_unless_a_scorer_reads_them(monkeypatch):
    X, y = table(target="binary")()
    probe.check(SVC(probability=True), False)
    solved, solve = [], KernelMatrix.solve
    monkeypatch.setattr(KernelMatrix, "solve", lambda *given: solved.append(1) or solve(*given))
    for scoring, n_fits in (("roc_auc", 1), ("neg_log_loss", 6)):
        solved.clear()
        options = {"scoring": scoring, "cv": 2, "n_jobs": 1, "refit": False}
        shmtune.GridSearchCV(SVC(probability=True), {"C": [1]}, **options).fit(X, y)
        assert len(solved) == 2 * n_fits


def test_unseeded_probabilities_follow_the_global_seed_and_differ_between_equal_candidates():
    def scores(seed):
        np.random.seed(seed)
        options = {"scoring": "neg_log_loss", "cv": 2, "n_jobs": 1, "refit": False}
        search = shmtune.GridSearchCV(SVC(probability=True), {"C": [1, 1]}, **options)
        assert set(search.fit(*table(target="binary")()).trials_["method"]) == {"kernel"}
        return search.cv_results_["mean_test_score"].tolist()

    assert scores(0) == scores(0)
    assert len({*scores(0), *scores(1)}) == 4


@pytest.mark.parametrize("kind", ["frame", "sparse", "wide"])
def test_the_winner_is_the_model_of_its_own_fit_and_opens_without_shmtune(kind, monkeypatch):
    X, y = table(kind, "names")()
    model, grid = make_pipeline("passthrough", SVC(probability=True)), {"svc__C": [0.1, 10]}
    np.random.seed(3)
    theirs = model_selection.GridSearchCV(model, grid, cv=2).fit(X, y).best_params_
    fits, fit = [], Fitter.fit
    monkeypatch.setattr(Fitter, "fit", lambda *a, **k: fits.append(a[2].shape[0]) or fit(*a, **k))
    model.set_params(svc__random_state=np.random.RandomState(0))
    ours = shmtune.GridSearchCV(model, grid, cv=2, n_jobs=1).fit(X, y).best_estimator_
    expected = clone(model).set_params(**theirs).fit(X, y)
    assert fits[-1] == len(y)
    assert probe.differences(ours[-1], expected[-1]) == ["random_state"]
    assert ours[-1].random_state.rand() == expected[-1].random_state.rand()
    assert b"shmtune" not in pickle.dumps(ours)


def test_a_declined_refit_leaves_the_model_and_the_global_generator_alone():
    (X, y), model = table(target="classes")(), SVC()
    np.random.seed(0)
    with pytest.raises(Declined, match="no weight"):
        refit(model, X, y, {"sample_weight": 1.0 * (y > 0)}, 1, no_progress)
    assert vars(model) == vars(SVC())
    assert np.random.rand() == np.random.RandomState(0).rand()


@pytest.mark.parametrize("kind", [SVC, SVR])
def test_a_first_refit_draws_as_the_models_own_fit_does(kind):
    probe._agrees.cache_clear()
    draws, (X, y) = [], table(target="classes")()
    for fit in (lambda: refit(kind(), X, y, {}, 1, no_progress), lambda: kind().fit(X, y)):
        np.random.seed(0)
        fit()
        draws.append(np.random.rand())
    assert draws[0] == draws[1]


def test_a_search_refits_on_the_solver_with_nothing_left_to_compile(monkeypatch, caplog):
    monkeypatch.setattr(matrices, "SECONDS_BETWEEN_REPORTS", 0)
    loading.compile_kernels()
    X, y = table(target="classes")()
    X.setflags(write=False)
    grid, model = {"gamma": [0.1, 0.2, 0.3]}, SVC(probability=True)
    with caplog.at_level("INFO"):
        shmtune.GridSearchCV(model, grid, scoring="neg_log_loss", cv=2, n_jobs=1).fit(X, y)
    assert "gave way" not in caplog.text
    assert "The refit is the estimator's own" not in caplog.text
    modules = (loading.decisions, loading.probabilities, loading.products, loading.solver)
    entries = [each for m in modules for each in vars(m).values() if hasattr(each, "signatures")]
    assert {len(each.signatures) for each in entries if each.targetoptions.get("nogil")} == {1}


def test_a_build_that_fits_otherwise_gets_plain_fits(monkeypatch):
    solve = KernelMatrix.solve
    monkeypatch.setattr(KernelMatrix, "solve", lambda *given: solve(*given)._replace(rho=0.1))
    monkeypatch.setattr(probe, "_agrees", probe._agrees.__wrapped__)
    search = shmtune.GridSearchCV(SVR(), {"C": [1, 2]}, cv=2, n_jobs=1).fit(*table()())
    assert set(search.trials_["method"]) == {"plain"}
    assert "gives another SVR" in str(search.plan_)


def test_a_tiny_search_does_not_wait_for_numba(monkeypatch):
    monkeypatch.setattr(first_use, "COMPILE_SECONDS", 20.0)
    monkeypatch.setattr(first_use, "loading_seconds", lambda: 0.6)
    search = shmtune.GridSearchCV(SVR(), {"C": [1, 2]}, cv=2, n_jobs=1).fit(*table()())
    assert set(search.trials_["method"]) == {"plain"}
    assert planning.TOO_SHORT in str(search.plan_)


def test_the_share_of_support_vectors_tells_apart_easy_and_hard_tables():
    X, y = make_blobs(3000, centers=[[0, 0], [20, 20]], random_state=0)
    assert support_share(SVC(), X, y) < 0.05
    assert support_share(SVC(), X, np.arange(3000) % 2) > 0.8
