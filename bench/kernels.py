"""The booster's time for one round beside XGBoost's, and for one histogram update, on one thread.

python bench/kernels.py [ROWS COLUMNS [ROUNDS]]
python bench/kernels.py NAME...  (public tables, from the folder that SHMTUNE_TEST_DATA names)
"""

import os
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

import numpy as np
import xgboost
from public_tables import frame_of, table_of

from shmtune.booster import vectors
from shmtune.booster.layout import Bins
from shmtune.booster.xgboost.binning import FoldRows, RowSubset
from shmtune.booster.xgboost.labels import read_labels
from shmtune.booster.xgboost.recipe import read_recipe
from shmtune.booster.xgboost.tables import open_table
from shmtune.booster.xgboost.training import Training
from shmtune.compiled.jit import entry
from shmtune.records import no_progress


def timed(function, *args, **kwargs):
    start = time.process_time()
    return function(*args, **kwargs), time.process_time() - start


def binned(X_train, X_test):
    train, test = (RowSubset.whole(open_table(X, categorical=True)) for X in (X_train, X_test))
    source = FoldRows(train, None, 256, (test,))
    bins = Bins.private(source.shape())
    source.write(bins, range(bins.shape.n_columns), True, no_progress)
    return bins


def boosted(estimator, bins, y):
    recipe, n_rounds = read_recipe(estimator), estimator.n_estimators
    training = Training(recipe, read_labels(recipe, y, None, len(y)), bins)
    training.advance(n_rounds, no_progress, n_rounds)
    return training.held_margins.T


def compare_rounds(kind, X, y, n_rounds, columns=0.8):
    """Train on two rows in three. XGBoost's time leaves out predicting the third; ours has it."""
    train, test = np.flatnonzero(np.arange(len(y)) % 3), np.arange(0, len(y), 3)
    X_train, X_test = (X.iloc[rows] if hasattr(X, "iloc") else X[rows] for rows in (train, test))
    y = y[train]
    boosted(kind(n_estimators=1), binned(X_test, X_test), np.arange(len(test)) % 2)  # compiles
    matrix, theirs = timed(xgboost.QuantileDMatrix, X_train, y, enable_categorical=True, nthread=1)
    bins, ours = timed(binned, X_train, X_test)
    print(f"binning: {ours:.3f} s for a fold; XGBoost {theirs:.3f} s for every fit")
    for depth in (4, 6, 8):
        params = {"max_depth": depth, "eta": 0.1, "subsample": 0.8, "colsample_bytree": columns}
        estimator = kind(n_estimators=n_rounds, **params)
        margins, ours = timed(boosted, estimator, bins, y)
        params |= {"objective": estimator.objective, "nthread": 1}
        if margins.shape[1] > 1:
            params |= {"objective": "multi:softprob", "num_class": margins.shape[1]}
        model, theirs = timed(xgboost.train, params, matrix, n_rounds)
        real = model.inplace_predict(X_test, predict_type="margin").reshape(margins.shape)
        print(
            f"depth {depth}: {1000 * ours / n_rounds:.2f} ms a round; "
            f"XGBoost {1000 * theirs / n_rounds:.2f} ms, {theirs / ours:.1f}x; "
            f"margins differ by {np.abs(margins - real).max():.1g}"
        )
    return bins


@entry
def add_all_groups(cells, codes, starts, work, n_rows, mask):
    for lane in range(0, len(starts), vectors.LANES):
        own, upcoming = starts[lane : lane + vectors.LANES], starts[lane : lane + 2 * vectors.LANES]
        vectors.add_rows(cells, codes, own, work, n_rows, mask, upcoming[-1])


@entry
def dependent_steps(state, n):
    """Four cycles a step on x86-64: a multiplication, then an exclusive or."""
    for i in range(n):
        state = (state * state) ^ i
    return state


def report_updates(bins):
    shape, starts = bins.shape, bins.columns["start"].copy()
    work = np.ones((shape.n_train, 2), np.int64)
    work[:, 0] = np.arange(shape.n_train) * shape.tile * shape.code_bytes
    cells = np.zeros(257 * vectors.LANES, np.int64)
    args = cells, bins.train, starts, work, shape.n_train, 256**shape.code_bytes - 1
    seconds = min(timed(add_all_groups, *args)[1] for _ in range(10))
    cycle = min(timed(dependent_steps, 3, 10**7)[1] for _ in range(5)) / 4e7
    update = seconds / (shape.n_train * shape.n_columns)
    print(f"histogram update: {1e9 * update:.2f} ns, {update / cycle:.2f} cycles")


def compare_table(name):
    """A name such as `adult-categories` keeps the table's text as categories."""
    table, _, categories = name.partition("-")
    X, y = (frame_of if categories else table_of)(Path(os.environ["SHMTUNE_TEST_DATA"]), table)
    print(f"{name}, XGBoost {xgboost.__version__}")
    kind = xgboost.XGBRegressor if y.dtype.kind == "f" else xgboost.XGBClassifier
    compare_rounds(kind, X, y, {"letter": 20, "isolet": 3}.get(name, 100))


def main(n_rows=15_000, n_columns=500, n_rounds=20):
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows, n_columns), dtype=np.float32)
    signal = X[:, :20] @ random.standard_normal(min(n_columns, 20)) + 2 * X[:, 0] * X[:, 1]
    y = (signal + 2 * random.standard_normal(n_rows) > 0).astype(int)
    print(f"{n_rows} x {n_columns}, {n_rounds} rounds, XGBoost {xgboost.__version__}")
    report_updates(compare_rounds(xgboost.XGBClassifier, X, y, n_rounds))


if __name__ == "__main__":
    if all(word.isdigit() for word in sys.argv[1:]):
        main(*map(int, sys.argv[1:]))
    else:
        for name in sys.argv[1:]:
            compare_table(name)
