"""Searches of LightGBM, HistGradientBoosting and CatBoost beside scikit-learn, as a Markdown table.

Name a search for all its tables, or SEARCH:TABLE for one, such as `lightgbm-random:adult`. Each
side runs in a fresh process and refits. scikit-learn runs with two workers of one thread and with
one worker of two threads, and the sooner counts. The public tables are read from the folder that
SHMTUNE_TEST_DATA names.
"""

import argparse
import math
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

import numpy as np
from public_tables import frame_of, table_of
from scipy.stats import loguniform, randint, uniform
from sklearn import ensemble, model_selection
from sklearn.base import clone
from sklearn.utils import resample

import shmtune
from shmtune import cli
from shmtune.cli.bench.fresh_process import run_fresh
from shmtune.cli.bench.workloads import generated
from shmtune.cli.search_spec import SearchSpec

NARROW = ("housing", "casp", "adult")
TABLES = (*NARROW, "wide", "adult-categories", "bank-categories", "bank", "letter")
LIGHTGBM_SPACE = {
    "num_leaves": randint(15, 256),
    "learning_rate": loguniform(0.01, 0.3),
    "min_child_samples": randint(5, 101),
    "colsample_bytree": uniform(0.5, 0.5),
    "subsample": uniform(0.5, 0.5),
    "subsample_freq": [1],
    "reg_alpha": loguniform(1e-3, 10),
    "reg_lambda": loguniform(1e-3, 10),
}
LIGHTGBM_GRID = {
    "n_estimators": [100, 150, 200],
    "num_leaves": [31, 63, 127],
    "learning_rate": [0.03, 0.1],
    "colsample_bytree": [0.6, 1.0],
}
HIST_SPACE = {
    "max_leaf_nodes": randint(15, 256),
    "learning_rate": loguniform(0.01, 0.3),
    "min_samples_leaf": randint(5, 101),
    "max_features": uniform(0.5, 0.5),
    "l2_regularization": loguniform(1e-3, 10),
}
CATBOOST_GRID = {"iterations": [200, 300, 400], "depth": [4, 6], "l2_leaf_reg": [1, 5]}
SIZES = ("n_estimators", "max_iter", "iterations")


class Kind(NamedTuple):
    library: str
    space: dict[str, Any]
    n_iter: int | None
    tables: tuple[str, ...]
    tolerance: float  # on each split's score


SEARCHES = {
    "lightgbm-random": Kind("lightgbm", LIGHTGBM_SPACE, 20, (*NARROW, "wide"), 1e-9),
    "lightgbm-grid": Kind("lightgbm", LIGHTGBM_GRID, None, (*NARROW, "wide"), 1e-9),
    "hist-random": Kind("hist", HIST_SPACE, 20, (*NARROW, "wide"), 1e-6),
    "catboost-grid": Kind("catboost", CATBOOST_GRID, None, NARROW, 1e-9),
}
THREADS = {"lightgbm": "n_jobs", "catboost": "thread_count"}  # joblib limits scikit-learn's own
HEADER = """\
| Search | Table | scikit-learn | Workers by threads | shmtune | Ratio | Scores |
|---|---|---|---|---|---|---|"""


def load(name, n_rows):
    if name == "wide":
        return generated(min(n_rows or 15_000, 15_000), 500)
    stem, _, as_frame = name.partition("-")
    X, y = (frame_of if as_frame else table_of)(Path(os.environ["SHMTUNE_TEST_DATA"]), stem)
    if n_rows and n_rows < len(y):
        return resample(X, y, replace=False, n_samples=n_rows, random_state=0)
    return X, y


def estimator_of(library, task):
    if library == "lightgbm":
        import lightgbm

        return getattr(lightgbm, f"LGBM{task}")(n_estimators=100, random_state=0, verbose=-1)
    if library == "catboost":
        import catboost

        kind = getattr(catboost, f"CatBoost{task}")
        return kind(learning_rate=0.1, random_seed=0, verbose=0, allow_writing_files=False)
    return getattr(ensemble, f"HistGradientBoosting{task}")(max_iter=100, random_state=0)


def search_of(kind, y, arguments):
    task, scoring = ("Regressor", "r2") if y.dtype.kind == "f" else ("Classifier", "neg_log_loss")
    estimator, space = estimator_of(kind.library, task), dict(kind.space)
    for name in SIZES:
        if name in space:
            space[name] = [math.ceil(size * arguments.rounds) for size in space[name]]
        elif size := estimator.get_params().get(name):
            estimator.set_params(**{name: math.ceil(size * arguments.rounds)})
    n_iter = kind.n_iter and (arguments.candidates or kind.n_iter)
    return SearchSpec(estimator, space, arguments.cv, scoring, n_iter, refit=True)


def run_peer(kind, search, n_workers, X, y):
    estimator = clone(search.estimator)
    if kind.library in THREADS:
        estimator.set_params(**{THREADS[kind.library]: 2 // n_workers})
    peer = replace(search, estimator=estimator).build(model_selection, n_jobs=n_workers)
    return run_fresh([(peer, X, y)]).outcomes[0]


def compare(name, table, arguments):
    """Print one row, and tell whether the scores agree with the peer that has the most workers."""
    kind, (X, y) = SEARCHES[name], load(table, arguments.rows)
    search = search_of(kind, y, arguments)
    (ours,) = run_fresh([(search.build(shmtune), X, y)]).outcomes
    peers = {n: run_peer(kind, search, n, X, y) for n in arguments.peer_workers}
    gap = np.abs(np.array(ours["scores"]) - peers[max(peers)]["scores"]).max()
    agree = bool(gap <= kind.tolerance)
    scores = f"{'within' if agree else 'DIFFER by'} {gap:.0e}" if gap else "equal"
    if others := set(ours["methods"]) - {"rounds" if kind.library == "catboost" else "booster"}:
        scores += f"; also {', '.join(sorted(others))}"
    theirs = min(peer["seconds"] for peer in peers.values())
    each = ", ".join(f"{n} by {2 // n}: {peer['seconds']:.1f} s" for n, peer in peers.items())
    times = f"{theirs:.1f} s | {each} | {ours['seconds']:.1f} s | {theirs / ours['seconds']:.1f}×"
    print(f"| {name} | {table} | {times} | {scores} |", flush=True)
    return agree


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("wanted", nargs="+", metavar="SEARCH[:TABLE]", help=" ".join(SEARCHES))
    add("--cv", type=int, default=5, help="folds")
    add("--rows", type=int, help="of each table, at most")
    add("--rounds", type=float, default=1.0, help="a factor on every number of rounds")
    add("--candidates", type=int, help="of a random search, in place of 20")
    add("--peer-workers", type=int, nargs="+", choices=(1, 2), default=[2, 1])
    arguments = parser.parse_args()
    wanted = [each.partition(":")[::2] for each in arguments.wanted]
    for name, table in wanted:
        if name not in SEARCHES or table not in ("", *TABLES):
            parser.error(f"name one of {', '.join(SEARCHES)}, and of {', '.join(TABLES)}")
    if kernels := {SEARCHES[name].library for name, _ in wanted} - {"catboost"}:
        cli.main(["compile", *sorted(kernels)])
    print(HEADER, flush=True)
    rows = [(name, each) for name, t in wanted for each in ([t] if t else SEARCHES[name].tables)]
    agreements = [compare(name, table, arguments) for name, table in rows]
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main())
