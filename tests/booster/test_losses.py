import numpy as np
import pytest
import xgboost
from boosting import estimator_for

from shmtune.booster.xgboost import objectives, probe
from shmtune.booster.xgboost.labels import read_labels, read_watched
from shmtune.booster.xgboost.recipe import read_recipe
from shmtune.booster.xgboost.stopping import StoppingMetric
from shmtune.booster.xgboost.training import Training
from shmtune.records import no_progress

N_TRAIN, N_ROWS = 100, 1300


def plain_loss(objective, n_outputs, margins, y, weights):
    matrix = xgboost.DMatrix(np.zeros((len(y), 1)), y, weight=weights, base_margin=margins.T.copy())
    params = {"objective": objective, "base_score": 0.5, "nthread": 1}
    params |= {"num_class": n_outputs} if n_outputs > 1 else {}
    return float(xgboost.train(params, matrix, 0).eval(matrix).split(":")[-1])


@pytest.mark.parametrize("spread", [1e-3, 1, 15, 200])
@pytest.mark.parametrize(
    "objective", ["binary:logistic", "multi:softprob", "multi:softmax", "reg:squarederror"]
)
def test_compiled_losses_are_xgboosts_at_any_margins(objective, spread):
    random = np.random.default_rng(0)
    X = random.standard_normal((N_ROWS, 2), np.float32)
    estimator, y = estimator_for(objective, X[:, 0], learning_rate=0)
    recipe = read_recipe(estimator, patience=1)
    labels = read_labels(recipe, y[:N_TRAIN], None, N_TRAIN)
    watched = y[N_TRAIN:].astype(np.float32), random.random(N_ROWS - N_TRAIN, np.float32)
    metric = StoppingMetric(recipe, read_watched(labels, *watched, N_ROWS - N_TRAIN, None))
    training = Training(recipe, labels, probe._bins(X, N_TRAIN, None, False)[0], metric=metric)
    start = training.snapshot()
    margins = start.margins[:, N_TRAIN - N_ROWS :]
    margins[:] = spread * random.standard_normal(margins.shape)
    training.restore(start)
    training.advance(1, no_progress, 1)
    assert metric.compiled
    assert metric.labels.n_rows > 2 * objectives.PIECE
    expected = plain_loss(labels.objective, labels.n_outputs, margins, *watched)
    assert training.best_loss == pytest.approx(expected, rel=1e-13, abs=0)
