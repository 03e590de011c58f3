"""`HistGradientBoosting*` stops on the rows that it is given, in every version of scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, mean_squared_error

from shmtune.estimators import StoppingRows, adapter_of
from shmtune.records import no_progress

OPTIONS = {"max_iter": 40, "learning_rate": 0.5, "min_samples_leaf": 3, "early_stopping": False}


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        HistGradientBoostingClassifier(class_weight="balanced", **OPTIONS),
        HistGradientBoostingRegressor(validation_fraction=None, **OPTIONS),
    ],
)
def test_it_trains_on_all_its_rows_and_watches_the_others(model, is_weighted):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"x": random.normal(size=200), "town": random.choice([*"abc"], 200)})
    X["town"], y = X["town"].astype("category"), X["x"].to_numpy() + random.normal(size=200)
    classifies, weights = hasattr(model, "predict_proba"), random.random(200)
    y = np.array(["low", "mid", "high"])[np.digitize(y, [-1, 0.5])] if classifies else y
    params, stop_params = (
        {"sample_weight": part} if is_weighted else {} for part in np.split(weights, [150])
    )
    stopped, on = clone(model), StoppingRows(X[150:], y[150:], stop_params, 3)
    n_rounds = adapter_of(model).fit_stopping(stopped, X[:150], y[:150], params, on, no_progress)

    whole = clone(model).fit(X[:150], y[:150], **params)
    if classifies:
        losses = [log_loss(on.y, each, **stop_params) for each in whole.staged_predict_proba(on.X)]
    else:
        stages = whole.staged_predict(on.X)
        losses = [mean_squared_error(on.y, each, **stop_params) / 2 for each in stages]
    watched = -stopped.validation_score_[1:]
    assert len(watched) < 40
    assert_allclose(watched, losses[: len(watched)])
    assert n_rounds == stopped.n_iter_ == watched.argmin() + 1
    assert stopped.validation_fraction == model.validation_fraction
