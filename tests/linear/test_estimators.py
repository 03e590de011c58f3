import pickle
import pickletools
import signal
import subprocess
import sys
import tracemalloc
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import ElasticNet, LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from shmtune.linear import HogwildClassifier, HogwildRegressor
from shmtune.linear.scan import scan_rows
from shmtune.linear.threads import ThreadGroup
from shmtune.linear.weights import InPlace

LOSSES = {
    "log_loss": lambda margins, y: np.logaddexp(0, (1 - 2 * y) * margins),
    "hinge": lambda margins, y: np.maximum(0, 1 + (1 - 2 * y) * margins),
    "squared_error": lambda margins, y: (y - margins) ** 2 / 2,
    "poisson": lambda margins, y: np.exp(margins) - y * margins,
}


def hogwild(loss, **arguments):
    kind = HogwildClassifier if loss in ("log_loss", "hinge") else HogwildRegressor
    return kind(loss, random_state=0, **arguments)


def objective(model, X, y, loss, alpha, l1_ratio=0):
    coef = model.coef_.ravel()
    penalty = l1_ratio * abs(coef).sum() + (1 - l1_ratio) * coef @ coef / 2
    return LOSSES[loss](X @ coef + model.intercept_, y).mean() + alpha * penalty


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("loss", LOSSES)
def test_scikit_learns_checks_pass_with_no_exception(loss):
    results = check_estimator(hogwild(loss))
    assert sum(result["status"] == "passed" for result in results) > 50


@pytest.mark.parametrize(
    ("loss", "l1_ratio", "exact"),
    [
        ("log_loss", 0, LogisticRegression(C=1 / 30, tol=1e-8)),
        ("hinge", 0, SVC(kernel="linear", C=1 / 30)),
        ("poisson", 0, PoissonRegressor(alpha=0.01, tol=1e-8)),
        ("squared_error", 0.5, ElasticNet(alpha=0.01, l1_ratio=0.5)),
        ("squared_error", 1, ElasticNet(alpha=0.01, l1_ratio=1)),
    ],
)
def test_any_number_of_workers_reaches_the_optimum(problem, schedule, loss, l1_ratio, exact):
    X, y = problem(loss)
    best = objective(exact.fit(X.toarray(), y), X, y, loss, 0.01, l1_ratio)
    for n_jobs, excess in ((1, 0.001), (2, 0.005), (8, 0.02)):  # 8 is many for so few rows
        model = hogwild(loss, penalty="elasticnet", alpha=0.01, l1_ratio=l1_ratio, n_jobs=n_jobs)
        assert objective(model.fit(X, y), X, y, loss, 0.01, l1_ratio) < best * (1 + excess)
        assert model.n_workers_ == n_jobs
        if l1_ratio:
            assert np.count_nonzero(model.coef_) < 1.2 * np.count_nonzero(exact.coef_) < 150


def test_real_threads_take_each_row_once(problem):
    """At so small a rate the steps hardly act on each other, so their order does not matter."""
    X, y = problem("squared_error", n_features=4)  # all are hot, so no write is lost
    options = {"penalty": None, "learning_rate": "constant", "eta0": 1e-12}
    model = hogwild("squared_error", n_jobs=8, max_iter=5, tol=None, **options).fit(X, y)
    assert model.n_workers_ == 8
    assert_allclose(
        np.append(model.coef_, model.intercept_), 5e-12 * np.append(y @ X, y.sum()), 1e-5
    )


@pytest.mark.parametrize("loss", ["log_loss", "poisson"])
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_l1_meets_the_conditions_for_an_optimum(problem, loss, l1_ratio):
    X, y = problem(loss)
    model = hogwild(loss, penalty="elasticnet", alpha=0.01, l1_ratio=l1_ratio)
    coef = model.set_params(max_iter=500, tol=None).fit(X, y).coef_.ravel()
    errors = (np.exp if loss == "poisson" else expit)(X @ coef + model.intercept_) - y
    pull = -(X.T @ errors / len(y) / 0.01 + (1 - l1_ratio) * coef)
    assert_allclose(pull[coef != 0], l1_ratio * np.sign(coef[coef != 0]), atol=0.15)
    assert (abs(pull[coef == 0]) < l1_ratio + 0.15).all()
    assert 0 < np.count_nonzero(coef) < 100


def test_accuracy_on_a9a_matches_logistic_regression(real_table, schedule):
    X, y = real_table("a9a")
    train, test = (X[:20_000], y[:20_000]), (X[20_000:], y[20_000:])
    expected = LogisticRegression(max_iter=500).fit(*train).score(*test)
    for n_jobs in (1, 2):
        assert abs(hogwild("log_loss", n_jobs=n_jobs).fit(*train).score(*test) - expected) < 0.003


def test_several_classes_are_each_set_against_the_rest():
    X, y = load_digits(n_class=4, return_X_y=True)
    X, y = X / 16, np.array(list("dcba"))[y]
    exact = OneVsRestClassifier(LogisticRegression(C=100 / len(y), tol=1e-8)).fit(X, y)
    model = hogwild("log_loss", alpha=0.01, max_iter=100, tol=None).fit(X, y)
    assert_allclose(model.predict_proba(X), exact.predict_proba(X), atol=0.02)
    assert_allclose(model.decision_function(sparse.csr_array(X)), model.decision_function(X))


def test_one_worker_repeats_exactly_in_any_order_and_format(problem):
    X, y = problem()
    first = hogwild("log_loss").fit(X, y).coef_
    for same in (X[::-1], X[::-1].toarray(), X[::-1].tocsc()):
        assert_array_equal(hogwild("log_loss").fit(same, y[::-1]).coef_, first)
    assert (HogwildClassifier(random_state=1).fit(X, y).coef_ != first).any()


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_scale_of_the_features_needs_no_new_rate(problem, scale):
    X, y = problem("squared_error")
    plain = hogwild("squared_error", penalty=None, shuffle=False).fit(X, y)
    assert_allclose(
        hogwild("squared_error", penalty=None, shuffle=False).fit(X * scale, y).coef_ * scale,
        plain.coef_,
    )


@pytest.mark.parametrize("order", [np.sort, np.flip, np.random.default_rng(0).permutation])
def test_a_feature_in_many_entries_of_a_row_counts_as_their_sum(problem, order):
    X, y = problem("squared_error", n_rows=300)
    at = np.concatenate([order(np.repeat(np.arange(*ends), 32)) for ends in pairwise(X.indptr)])
    split = sparse.csr_array((X.data[at] / 32, X.indices[at], X.indptr * 32), X.shape)
    expected = hogwild("squared_error", shuffle=False).fit(X, y).coef_
    assert_allclose(hogwild("squared_error", shuffle=False).fit(split, y).coef_, expected)
    assert split.nnz == 32 * X.nnz


def test_unsorted_rows_are_read_where_they_are(problem):
    X, y = problem()
    at = np.concatenate([np.arange(*ends)[::-1] for ends in pairwise(X.indptr)])
    unsorted = sparse.csr_array((X.data[at], X.indices[at], X.indptr), X.shape)
    with ThreadGroup(2) as threads:
        matrix, rows = scan_rows(unsorted, y, threads)
        assert_array_equal(rows["digest"], scan_rows(X, y, threads)[1]["digest"])
    assert np.shares_memory(matrix.data, unsorted.data)


def test_a_crushing_penalty_leaves_the_intercept_free(problem):
    X, y = problem()
    model = hogwild("hinge", alpha=1e4).fit(X, y)
    assert_allclose(model.intercept_, np.sign(y.mean() - 0.5), atol=0.05)


def test_weights_of_rows_and_classes_reach_the_weighted_optimum(problem):
    X, y = problem()
    weights = np.random.default_rng(0).lognormal(size=len(y))
    weights /= weights.mean()
    exact = LogisticRegression(C=1 / 30, class_weight="balanced").fit(X, y, weights)
    for factor in (1e-6, 1, 1e6):
        model = hogwild("log_loss", alpha=0.01, class_weight="balanced").fit(X, y, factor * weights)
        assert_allclose(model.coef_, exact.coef_, atol=0.02)


def test_a_stream_of_batches_comes_close_to_a_fit(problem):
    X, y = problem()
    model = hogwild("log_loss", alpha=0.01)
    for start in 3 * [*range(0, 3000, 500)]:
        model.partial_fit(X[start : start + 500], y[start : start + 500], classes=[0, 1])
    best = objective(hogwild("log_loss", alpha=0.01).fit(X, y), X, y, "log_loss", 0.01)
    assert objective(model, X, y, "log_loss", 0.01) < best * 1.02
    assert model.t_ == 9001


def test_a_stream_keeps_its_classes(problem):
    X, y = problem()
    with pytest.raises(ValueError, match="classes must be passed"):
        HogwildClassifier().partial_fit(X, y)
    model = HogwildClassifier().partial_fit(X[:1], y[:1], classes=[0, 1])
    with pytest.raises(ValueError, match=r"y has \[2\]"):
        model.partial_fit(X, y + 1)
    with pytest.raises(ValueError, match="the model so far"):
        model.partial_fit(X, y, classes=[0, 1, 2])
    assert model.t_ == 2


def test_a_warm_start_goes_on_from_coef_even_if_it_was_assigned(problem):
    X, y = problem("squared_error")
    model = hogwild("squared_error").fit(X, y)
    model.coef_ = np.full(200, 7.0)
    model.set_params(warm_start=True, eta0=1e-12, max_iter=1, tol=None).fit(X, y)
    assert_allclose(model.coef_, 7)


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize(
    ("loss", "eta0"), [("squared_error", 0.4), ("squared_error", 1e6), ("poisson", 10)]
)
def test_divergence_raises_and_leaves_no_model(problem, in_turn, loss, eta0, n_jobs):
    X, y = problem(loss)
    model = hogwild(loss, n_jobs=n_jobs).fit(X, y)
    with pytest.raises(ValueError, match="diverged"):
        model.set_params(learning_rate="constant", eta0=eta0).partial_fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_divergence_short_of_overflow_raises_at_any_scale(problem, scale):
    X, y = problem("squared_error", n_rows=300)
    model = hogwild("squared_error", learning_rate="constant", eta0=0.4, shuffle=False)
    with pytest.raises(ValueError, match="diverged"):
        model.partial_fit(X, y * scale)


def test_weights_that_overflow_float32_raise():
    X, y = np.float32([[1e-20]]), [1e30]
    with pytest.raises(ValueError, match="diverged"):
        HogwildRegressor(penalty=None, fit_intercept=False).partial_fit(X, y)


def test_ctrl_c_in_a_stream_leaves_true_weights(problem, monkeypatch):
    X, y = problem()
    model = hogwild("log_loss", alpha=0.05).partial_fit(X[:50], y[:50], classes=[0, 1])
    real = InPlace.runner

    def interrupted(*arguments):
        run = real(*arguments)
        return lambda *work: run(*work) + signal.raise_signal(signal.SIGINT)

    expected = hogwild("log_loss", alpha=0.05).partial_fit(X[:50], y[:50], classes=[0, 1])
    expected.partial_fit(X, y)
    monkeypatch.setattr(InPlace, "runner", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.partial_fit(X, y)
    assert_array_equal(model.coef_, expected.coef_)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_wide_model_holds_one_copy_of_its_weights(problem, in_turn, dtype):
    X, y = problem(n_features=5_000_000)
    X = X.astype(dtype)
    hogwild("log_loss").fit(X[:50, :50], y[:50])  # compiling takes memory too
    tracemalloc.start()
    model = hogwild("log_loss", penalty="elasticnet", n_jobs=2, max_iter=2, tol=None).fit(X, y)
    loss = log_loss(y, model.predict_proba(X.astype(float)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.coef_.dtype == dtype
    assert peak < 1.1 * model.coef_.nbytes
    assert loss < 0.6


def test_a_pickled_model_predicts_without_numba(problem):
    code = (
        "import pickle, sys; model = pickle.load(sys.stdin.buffer); "
        "print(model.predict([[0] * 200]), 'numba' in sys.modules)"
    )
    pickled = pickle.dumps(hogwild("log_loss").fit(*problem()))
    assert subprocess.check_output([sys.executable, "-c", code], input=pickled) == b"[1] False\n"


def test_a_pickle_names_no_private_class(problem):
    pickled = pickle.dumps(hogwild("log_loss").fit(*problem()), protocol=2)
    names = {name for kind, name, _ in pickletools.genops(pickled) if kind.name == "GLOBAL"}
    ours = {name for name in names if not name.startswith(("numpy", "_codecs"))}
    assert ours == {"shmtune.linear.classifier HogwildClassifier"}


def test_models_pickled_by_the_first_release_predict_and_go_on(problem):
    saved = pickle.loads((Path(__file__).parent / "fixtures" / "models_v1.pkl").read_bytes())
    for model, margins in saved:
        X, y = problem(model.loss, n_features=20)
        assert_allclose(X[:3] @ model.coef_.ravel() + model.intercept_, margins)
        score, steps = model.score(X, y), model.t_
        assert model.partial_fit(X, y).score(X, y) == pytest.approx(score, abs=0.05)
        assert model.t_ == steps + len(y)
        assert clone(model).fit(X, y).score(X, y) == pytest.approx(score, abs=0.01)
    assert len(saved) == 2


def test_too_few_epochs_warn_and_verbose_tells_each(problem, capsys):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        HogwildClassifier(max_iter=2, verbose=1).fit(*problem())
    assert [line[:8] for line in capsys.readouterr().err.splitlines()] == ["Epoch 1:", "Epoch 2:"]


@pytest.mark.parametrize(
    "arguments",
    [
        {"loss": "poisson"},
        {"penalty": ["l2"]},
        {"alpha": -1},
        {"alpha": float("nan")},
        {"alpha": 0, "learning_rate": "optimal"},
        {"l1_ratio": 2},
        {"max_iter": 0},
        {"max_iter": 1.5},
        {"tol": "1"},
        {"eta0": 0},
        {"n_jobs": 0},
        {"store": "shared"},
        {"class_weight": {0: -1}},
    ],
)
def test_a_bad_argument_is_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        HogwildClassifier(**arguments).fit([[0], [1]], [0, 1])


def test_bad_data_is_named(problem):
    X, y = problem("squared_error")
    with pytest.raises(ValueError, match="0 or more"):
        HogwildRegressor("poisson").fit(X, y)
    with pytest.raises(ValueError, match="negative"):
        HogwildRegressor().fit(X, y, -np.ones(len(y)))
    with pytest.raises(ValueError, match="overflow"):
        HogwildRegressor().fit(X * 1e200, y)
    for part, index in (("indices", 200), ("indices", -1), ("indptr", 10**9)):
        broken = X.copy()
        getattr(broken, part)[5] = index
        with pytest.raises(ValueError, match="not a valid CSR"):
            HogwildRegressor().fit(broken, y)
