"""A short XGBoost search on a machine with an empty compile cache, beside scikit-learn.

Each side runs in a fresh process and refits. Then the same search runs once the compile that the
first one left behind has ended.
"""

import os
import sys
import tempfile
import time

import numpy as np
from sklearn import model_selection
from xgboost import XGBClassifier

import shmtune
from shmtune.cli.bench.fresh_process import run_fresh
from shmtune.cli.bench.workloads import generated
from shmtune.cli.search_spec import SearchSpec
from shmtune.shortcuts.first_use import KERNELS

GRID = {"max_depth": [3, 5], "learning_rate": [0.05, 0.1]}


def main():
    from shmtune.compiled import cache

    X, y = generated(3000, 20)
    search = SearchSpec(XGBClassifier(), GRID, 5, "neg_log_loss", refit=True)
    (peer,) = run_fresh([(search.build(model_selection, n_jobs=2), X, y)]).outcomes
    (cold,) = run_fresh([(search.build(shmtune), X, y)]).outcomes
    cache.compile_now(KERNELS["xgboost"])
    print(f"compiled {time.monotonic() - cold['began']:.0f} s after the first search began")
    (warm,) = run_fresh([(search.build(shmtune), X, y)]).outcomes
    for name, run in {"scikit-learn": peer, "empty cache": cold, "compiled": warm}.items():
        print(f"{name}: {run['seconds']:.1f} s", *run["methods"])
    return 0 if all(np.array_equal(run["scores"], peer["scores"]) for run in (cold, warm)) else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NUMBA_CACHE_DIR"] = folder  # before Numba is imported
        sys.exit(main())
