"""XGBoost searches beside scikit-learn with n_jobs=2. Usage: booster.py NAME...

The public tables are read from the folder that SHMTUNE_TEST_DATA names.
"""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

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


CASES = {
    "long": lambda: (grid(LONG), None, *generated(15_000, 500)),
    "housing": lambda: (grid(MEDIUM), None, *table_of(FOLDER, "housing")),
    "casp": lambda: (grid(MEDIUM), None, *table_of(FOLDER, "casp")),
    "adult": lambda: (grid(MEDIUM), None, *table_of(FOLDER, "adult")),
    "adult-categories": lambda: (grid(MEDIUM), None, *frame_of(FOLDER, "adult")),
    "bank-categories": lambda: (grid(MEDIUM), None, *frame_of(FOLDER, "bank")),
    "letter": lambda: (grid(SHORT), None, *table_of(FOLDER, "letter")),
    "isolet": lambda: (grid(SHORT), None, *table_of(FOLDER, "isolet")),
    "a9a": lambda: (grid(SHORT), None, *table_of(FOLDER, "a9a")),
    "worst-wide": lambda: (CONTINUOUS, 6, *generated(15_000, 500)),
    "worst-narrow": lambda: (CONTINUOUS, 30, *table_of(FOLDER, "casp")),
}


def main(names):
    agree = True
    for name in names:
        space, n_iter, X, y = CASES[name]()
        kind, scoring = (
            (XGBRegressor, "r2") if y.dtype.kind == "f" else (XGBClassifier, "neg_log_loss")
        )
        estimator = kind(enable_categorical=True)
        search = SearchSpec(estimator, space, 3, scoring, n_iter, tolerance=1e-5, peer_jobs=2)
        result = compare(search, X, y)
        print(json.dumps({"name": name, **asdict(result)}), flush=True)
        agree &= result.agree
    return agree


if __name__ == "__main__":
    if not sys.argv[1:] or set(sys.argv[1:]) - set(CASES):
        sys.exit(f"Name one or more of: {' '.join(CASES)}")
    sys.exit(0 if main(sys.argv[1:]) else 1)
