"""XGBoost searches beside scikit-learn with n_jobs=2. Usage: booster.py [--tiny] NAME...

Each side runs in a fresh process, and the scores of every split are compared. `--tiny` cuts the
rows and the rounds, to try the script. The public tables are read from the folder that
SHMTUNE_TEST_DATA names.
"""

import json
import os
import sys
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

import numpy as np
from public_tables import frame_of, table_of
from scipy.stats import loguniform, uniform
from xgboost import XGBClassifier, XGBRegressor

from shmtune.cli.bench.workloads import WORKLOADS, generated
from shmtune.cli.comparison import compare
from shmtune.cli.search_spec import SearchSpec

FOLDER = Path(os.environ.get("SHMTUNE_TEST_DATA", "."))
SHORT, MEDIUM, LONG = [20, 30, 40], [100, 150, 200], [200, 300, 400]
# No two candidates share anything but bins.
CONTINUOUS = {
    "n_estimators": [100],
    "max_depth": [4, 6, 8],
    "learning_rate": loguniform(0.01, 0.3),
    "subsample": uniform(0.6, 0.4),
    "colsample_bytree": uniform(0.6, 0.4),
    "reg_lambda": loguniform(0.1, 10),
}


def grid(sizes):
    return {**WORKLOADS["grid"].search.grid, "n_estimators": sizes}


def case(space, table, n_iter=None, cv=3, refit=False):
    X, y = table
    is_regression = y.dtype.kind == "f"
    kind, scoring = (XGBRegressor, "r2") if is_regression else (XGBClassifier, "neg_log_loss")
    estimator = kind(enable_categorical=True)
    return SearchSpec(estimator, space, cv, scoring, n_iter, refit, 1e-5, peer_jobs=2), X, y


def workload(name):
    """One of `shmtune bench`, with the peer's n_jobs fixed."""
    known = WORKLOADS[name]
    return replace(known.search, peer_jobs=2), *known.table(known.rows, known.columns)


def twenty(name):
    """Twenty random candidates and the refit."""
    space = CONTINUOUS | {"n_estimators": MEDIUM}
    return case(space, table_of(FOLDER, name), n_iter=20, cv=5, refit=True)


CASES = {
    **{name: partial(workload, name) for name in ("random", "grid")},
    **{f"random-{name}": partial(twenty, name) for name in ("housing", "casp", "adult", "a9a")},
    "long": lambda: case(grid(LONG), generated(15_000, 500)),
    "housing": lambda: case(grid(MEDIUM), table_of(FOLDER, "housing")),
    "casp": lambda: case(grid(MEDIUM), table_of(FOLDER, "casp")),
    "adult": lambda: case(grid(MEDIUM), table_of(FOLDER, "adult")),
    "adult-categories": lambda: case(grid(MEDIUM), frame_of(FOLDER, "adult")),
    "bank-categories": lambda: case(grid(MEDIUM), frame_of(FOLDER, "bank")),
    "letter": lambda: case(grid(SHORT), table_of(FOLDER, "letter")),
    "isolet": lambda: case(grid(SHORT), table_of(FOLDER, "isolet")),
    "a9a": lambda: case(grid(SHORT), table_of(FOLDER, "a9a")),
    "worst-wide": lambda: case(CONTINUOUS, generated(15_000, 500), n_iter=6),
    "worst-narrow": lambda: case(CONTINUOUS, table_of(FOLDER, "casp"), n_iter=30),
}


def tiny(search, X, y):
    rows = np.arange(0, len(y), len(y) // 300)
    search = replace(search, grid={**search.grid, "n_estimators": [2]}, cv=2)
    return search, X.iloc[rows] if hasattr(X, "iloc") else X[rows], y[rows]


def main(names, is_tiny):
    agree = True
    for name in names:
        made = CASES[name]()
        result = compare(*tiny(*made) if is_tiny else made)
        print(json.dumps({"name": name, **asdict(result)}), flush=True)
        agree &= result.agree
    return agree


if __name__ == "__main__":
    asked = [word for word in sys.argv[1:] if word != "--tiny"]
    if not asked or set(asked) - set(CASES):
        sys.exit(f"Name one or more of: {' '.join(CASES)}")
    sys.exit(0 if main(asked, "--tiny" in sys.argv) else 1)
