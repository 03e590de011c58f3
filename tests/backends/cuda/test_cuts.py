from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from xgboost import QuantileDMatrix, train

from shmtune.backends.cuda import cuts as gpu_cuts
from shmtune.folds.fold import Data, Fold
from shmtune.records import no_progress


def awkward(n_rows):
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows, 12))
    X[:, 0], X[:, 1], X[:, 2] = 7, np.nan, X[:, 2] > 0
    X[:, 3] = random.choice([-999, 1, 2], n_rows)
    X[random.random(n_rows) < 0.5, 4] = np.nan
    X[:, 5] = np.maximum(X[:, 5], 1)
    for column, n_values in enumerate((255, 256, 257, 258), start=6):
        X[:, column] = random.integers(0, n_values, n_rows)
    return X, X[:, 10] + X[:, 7] / 100 + np.isnan(X[:, 4])


@pytest.mark.parametrize("how", ["xgboost", "weighted", "quick"])
@pytest.mark.parametrize(("n_rows", "max_bin"), [(6000, 256), (6000, 16), (60, 256)])
@pytest.mark.parametrize("missing", [np.nan, -999.0])
def test_a_miniature_gives_the_edges_and_trees_of_its_fold(
    how, n_rows, max_bin, missing, monkeypatch
):
    monkeypatch.setattr(gpu_cuts, "QUICK_FROM", 0 if how == "quick" else 2**60)
    monkeypatch.setattr(gpu_cuts, "CELLS_PER_PART", 2 * n_rows)
    (X, y), rows = awkward(n_rows), np.arange(n_rows // 3, n_rows)
    weights = {"sample_weight": np.linspace(0.1, 3, n_rows)} if how == "weighted" else {}
    fold = Fold(Data(X, y, weights, {}), rows, rows[:1], None)
    stage = gpu_cuts.Cuts(max_bin, missing, SimpleNamespace(n_train=len(rows), n_columns=12))
    small = stage.make(fold, no_progress)
    for part in range(stage.n_parts):
        stage.fill(small, part, fold, no_progress)

    options = {"max_bin": max_bin, "nthread": 1}
    given = {"weight": fold.fit_params.get("sample_weight"), "missing": missing, **options}
    own = QuantileDMatrix(X[rows], y[rows], **given)
    led = QuantileDMatrix(X[rows], y[rows], ref=QuantileDMatrix(small.T, **options), **given)
    assert_array_equal(led.get_quantile_cut()[1], own.get_quantile_cut()[1])
    assert train(options, led, 3).get_dump() == train(options, own, 3).get_dump()
