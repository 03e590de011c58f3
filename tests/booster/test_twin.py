"""XGBoost, the plain twin and the kernels give the same margins."""

import numpy as np
import pytest
import twin
from boosting import OBJECTIVES, RARER, hanging_on_order, random_problem
from numpy.testing import assert_array_equal

from shmtune.booster.layout import Bins
from shmtune.booster.xgboost.binning import FoldRows, RowSubset
from shmtune.booster.xgboost.labels import read_labels
from shmtune.booster.xgboost.recipe import read_recipe
from shmtune.booster.xgboost.tables import open_table
from shmtune.booster.xgboost.training import Training
from shmtune.records import no_progress


@pytest.mark.parametrize("objective", [*OBJECTIVES[3:], *RARER])
@pytest.mark.parametrize("seed", range(3))
def test_three_ways_agree(objective, seed):
    draw = random_problem if seed else hanging_on_order
    seed = 1000 * seed + sum(objective.encode())
    problem = draw(seed, n_rounds=2, sizes=((40, 150), (3, 7)), objectives=[objective])
    fold, recipe = problem.fold(), read_recipe(problem.estimator)
    labels = read_labels(
        recipe, fold.y_train, fold.fit_params.get("sample_weight"), len(fold.train)
    )
    table = open_table(problem.X, categorical=True)

    X, X_new = (table.read(slice(None), rows).T for rows in (fold.train, fold.test))
    expected = twin.fit_predict(recipe, labels, X, X_new, 2, table.categories)
    real = problem.fit_plainly().predict(fold.X_test, output_margin=True)
    assert_array_equal(expected, np.reshape(real, expected.shape))

    train, test = RowSubset(table, fold.train), RowSubset(table, fold.test)
    source = FoldRows(train, labels.weights, recipe.max_bin, (test,))
    bins = Bins.private(source.shape())
    source.write(bins, range(table.n_columns), True, no_progress)
    training = Training(recipe, labels, bins)
    training.advance(2, no_progress, 2)
    assert_array_equal(training.held_margins.T, expected)
