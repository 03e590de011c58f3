"""XGBoost draws a seed from a generator whenever its parameters are read."""

import numpy as np
import pytest
from shortcut_cases import table
from sklearn import model_selection
from sklearn.pipeline import Pipeline
from xgboost import XGBRegressor

import shmtune


@pytest.mark.parametrize("kind", [np.random.RandomState, np.random.default_rng])
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_searches_take_the_seeds_that_scikit_learns_take(kind, in_pipeline):
    def two_searches(library):
        model = XGBRegressor(n_estimators=2, subsample=0.5, random_state=kind(1), n_jobs=1)
        estimator = Pipeline([("model", model)]) if in_pipeline else model
        grid = {"model__" * in_pipeline + "max_depth": [2, 3]}
        search = library.GridSearchCV(estimator, grid, cv=2, n_jobs=1)
        return [search.fit(*table()()).cv_results_["mean_test_score"].tolist() for _ in range(2)]

    assert two_searches(shmtune) == two_searches(model_selection)
