"""The kernel against a twin that touches every weight at every step."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import SGDClassifier

from shmtune.linear import HogwildClassifier, HogwildRegressor
from shmtune.linear.hot import hot_table, scratch
from shmtune.linear.kernel import descend
from shmtune.linear.records import BLOCK, SQUARED, Rows, Rule
from shmtune.linear.scan import Matrix
from shmtune.linear.visits import draw_order, lay_out

SLOPES = {
    "log_loss": lambda margin, y: expit(margin) - y,
    "hinge": lambda margin, y: (1 - 2 * y) * (margin * (2 * y - 1) < 1),
    "squared_error": lambda margin, y: margin - y,
    "poisson": lambda margin, y: np.exp(margin) - y,
}


def twin(X, y, weights, slope, rate, l1, l2):
    total, threshold, coef, intercept = np.zeros(X.shape[1]), 0.0, np.zeros(X.shape[1]), 0.0
    for row, target, weight in zip(X, y, weights / weights.mean(), strict=True):
        step = -rate * weight * slope(row @ coef + intercept, target)
        intercept += step
        total = (total + step * row) / (1 + rate * l2)
        threshold = (threshold + rate * l1) / (1 + rate * l2)
        coef = np.sign(total) * np.maximum(abs(total) - threshold, 0)
    return coef, intercept


@pytest.mark.parametrize("loss", SLOPES)
@pytest.mark.parametrize(
    ("penalty", "alpha", "l1", "l2"),
    [
        (None, 1, 0, 0),
        ("l2", 0.1, 0, 0.1),
        ("l2", 5000, 0, 5000),  # raw values would overflow many times over
        ("l1", 0.01, 0.01, 0),
        ("elasticnet", 0.1, 0.015, 0.085),
    ],
)
def test_lazy_steps_equal_eager_ones(problem, loss, penalty, alpha, l1, l2):
    X, y = problem(loss, n_rows=300)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    kind = HogwildClassifier if loss in ("log_loss", "hinge") else HogwildRegressor
    model = kind(loss, penalty=penalty, alpha=alpha, learning_rate="constant", eta0=0.01)
    model.set_params(shuffle=False, max_iter=1, tol=None).fit(X, y, weights)
    coef, intercept = twin(X.toarray(), y, weights, SLOPES[loss], 0.01, l1, l2)
    assert_allclose(model.coef_.ravel(), coef, rtol=1e-9, atol=1e-15)
    assert_allclose(model.intercept_, intercept)


@pytest.mark.parametrize(
    ("schedule", "tolerance"),
    [
        ({"learning_rate": "constant", "eta0": 0.05, "penalty": None}, 1e-12),
        ({"learning_rate": "invscaling", "eta0": 0.05}, 0.02),
        ({"learning_rate": "optimal", "alpha": 0.01}, 0.02),
    ],
)
def test_plain_schedules_follow_scikit_learn(problem, schedule, tolerance):
    X, y = problem()
    arguments = {"shuffle": False, "max_iter": 5, "tol": None, **schedule}
    ours = HogwildClassifier(**arguments).fit(X, y)
    theirs = SGDClassifier("log_loss", **arguments).fit(X.toarray(), y)
    assert_allclose(ours.coef_, theirs.coef_, atol=tolerance)
    assert (ours.t_, ours.n_iter_) == (theirs.t_, theirs.n_iter_)


def test_a_replica_moves_further_and_adds_its_share(problem):
    X, y = problem("squared_error", n_rows=64)
    matrix = Matrix.of(X)
    rows = Rows(matrix.data, matrix.indices, lay_out(matrix, np.arange(64), y, np.ones(64)), 5, 7)
    hot, raw, bias = hot_table(rows, 64, n_workers=3), np.zeros(200), np.zeros(1)
    rule, blocks = (
        Rule(SQUARED, 0.0, 0.0, 0.0, 0.0, False, 3.0),
        np.array([(0, 64, 0.1, 1, 0)], BLOCK),
    )
    descend(rows, blocks, np.zeros(1, int), rule, raw, bias, scratch(hot, 64, 8, raw.dtype))

    gains, replica = np.where(np.bincount(X.indices, minlength=200) >= 4, 3, 1), np.zeros(200)
    for k in (5 + 7 * np.arange(64)) % 64:
        row = X[[k]].toarray()[0]
        replica += gains * row * 0.1 * (y[k] - row @ replica) / (1 + 0.1 * row @ (gains * row))
    assert set(gains) == {1, 3}
    assert_allclose(raw, replica / gains)


@pytest.mark.parametrize("n", [1, 2, 30, 97, 1024])
def test_an_epoch_makes_every_visit_once(n):
    random = np.random.default_rng(0)
    for offset, stride in (draw_order(n, random) for _ in range(20)):
        assert sorted((offset + stride * np.arange(n)) % n) == list(range(n))
