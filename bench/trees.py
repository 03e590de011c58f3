"""Searches of scikit-learn's trees beside scikit-learn with n_jobs=2, as rows of a Markdown table.

Name a search for all its tables, or SEARCH:TABLE for one, such as `grid:adult boosting fit`.
Both sides run in fresh processes and refit. The public tables are read from the folder that
SHMTUNE_TEST_DATA names.
"""

import argparse
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

import numpy as np
from public_tables import table_of
from scipy.stats import randint
from sklearn import datasets, ensemble, model_selection, tree
from sklearn.base import clone
from sklearn.utils import resample

import shmtune
from shmtune import cli
from shmtune.cli.bench.fresh_process import run_fresh
from shmtune.cli.bench.workloads import FOREST_GRID, generated
from shmtune.cli.search_spec import SearchSpec
from shmtune.records import no_progress
from shmtune.trees.export import fit_on_engine
from shmtune.trees.probe import first_difference

CLASSES = ("adult", "bank", "letter", "iris", "wine", "breast_cancer", "digits")
TABLES = (*CLASSES, "housing", "casp", "diabetes")
# Each candidate has its own seed, so no two have a tree in common.
APART = {
    "n_estimators": randint(50, 201),
    "max_depth": [None, 10, 20, 30],
    "min_samples_split": randint(2, 21),
    "min_samples_leaf": randint(1, 5),
    "random_state": randint(0, 10**6),
}
RATES = {"learning_rate": [0.01, 0.1, 0.2], "max_depth": [3, 5, 7], "n_estimators": [50, 100, 200]}
ONE_TREE = {
    "max_depth": [None, 5, 10, 15, 20],
    "min_samples_split": [2, 5, 10, 20],
    "min_samples_leaf": [1, 2, 4, 8, 16],
}
SEARCHES = {  # the estimator, its candidates, how many are drawn, its seed, and the tables
    "grid": ("RandomForest", FOREST_GRID, None, 0, TABLES),
    "unseeded": ("RandomForest", FOREST_GRID, None, None, CLASSES),
    "random": ("RandomForest", APART, 20, 0, TABLES),
    "boosting": ("GradientBoosting", RATES, None, 0, TABLES),
    "tree": ("DecisionTree", ONE_TREE, None, 0, TABLES),
    "extra": ("ExtraTrees", FOREST_GRID, None, 0, TABLES),
    "memory": ("RandomForest", {"n_estimators": [1, 2], "max_depth": [6]}, None, 0, ["million"]),
}
HEADER = """\
| Search | Table | scikit-learn | shmtune | Ratio | Peak memory, theirs / ours | Scores |
|---|---|---|---|---|---|---|"""


def load(name, n_rows):
    if name == "million":
        return generated(1_000_000, 50)
    if hasattr(datasets, f"load_{name}"):
        return getattr(datasets, f"load_{name}")(return_X_y=True)
    X, y = table_of(Path(os.environ["SHMTUNE_TEST_DATA"]), name)
    return resample(X, y, replace=False, n_samples=min(n_rows, len(y)), random_state=0)


def search_of(name, y, cv):
    stem, grid, n_iter, seed, _ = SEARCHES[name]
    module = tree if stem == "DecisionTree" else ensemble
    kind = getattr(module, stem + ("Regressor" if y.dtype.kind == "f" else "Classifier"))
    return SearchSpec(kind(random_state=seed), grid, cv, n_iter=n_iter, refit=True)


def run_peer(search, X, y, winner, most):
    """Return the candidates that scikit-learn ran, its run, and its seconds for all candidates.

    Given `most`, it runs that many of them and the winner. The others are then counted at the
    sample's time for a tree, on two workers.
    """
    candidates = search.candidates()
    chosen = list(range(len(candidates)))
    if most and most < len(candidates):
        # A step that shares no factor with the grid's sides meets each value equally often.
        chosen = sorted({winner, *(37 * step % len(candidates) for step in range(most))})
        grid = [{name: [value] for name, value in candidates[at].items()} for at in chosen]
        search = replace(search, grid=grid, n_iter=None)
    run = run_fresh([(search.build(model_selection, n_jobs=2), X, y)])
    sizes = np.array([each.get("n_estimators", 1) for each in candidates])
    left_out = run.outcomes[0]["busy_seconds"] / 2 * (sizes.sum() / sizes[chosen].sum() - 1)
    return chosen, run, run.outcomes[0]["seconds"] + left_out


def compare_search(name, table, arguments):
    X, y = load(table, arguments.rows)
    X = np.nan_to_num(X, nan=-1) if name == "boosting" else X
    search = search_of(name, y, arguments.cv)
    run = run_fresh([(search.build(shmtune), X, y)])
    (ours,) = run.outcomes
    chosen, peer, seconds = run_peer(search, X, y, ours["winner"], arguments.peer_candidates)
    own, theirs = np.array(ours["scores"])[:, chosen], np.array(peer.outcomes[0]["scores"])
    if search.estimator.random_state is None:
        gap = abs(own.mean() - theirs.mean())
        agree, scores = gap < 0.02, f"means {gap:.4f} apart"
    else:
        agree = np.array_equal(own, theirs)
        scores = "equal" if agree else f"DIFFER by {np.abs(own - theirs).max():.1e}"
    if others := [method for method in ours["methods"] if "trees" not in method]:
        scores += f"; also {', '.join(others)}"
    about = "≈ " if len(chosen) < len(search.candidates()) else ""
    memory = f"{peer.peak_pss / 1e9:.2f} / {run.peak_pss / 1e9:.2f} GB"
    show(name, table, about, seconds, ours["seconds"], memory, scores)
    return agree


def compare_fit(n_trees):
    X, y = generated(100_000, 50)
    theirs = ensemble.RandomForestClassifier(n_trees, random_state=0)
    ours, start = clone(theirs), time.perf_counter()
    fit_on_engine(ours, X, y, None, 1, no_progress)
    middle = time.perf_counter()
    theirs.fit(X, y)
    seconds, difference = time.perf_counter() - middle, first_difference(ours, theirs)
    scores = f"DIFFER in {difference}" if difference else "equal trees"
    show(f"fit, {n_trees} trees", "100,000 × 50", "", seconds, middle - start, "", scores)
    return not difference


def show(name, table, about, theirs, ours, memory, scores):
    times = f"{about}{theirs:.1f} s | {ours:.1f} s | {about}{theirs / ours:.1f}×"
    print(f"| {name} | {table} | {times} | {memory} | {scores} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("rows_wanted", nargs="+", metavar="SEARCH[:TABLE]", help=" ".join([*SEARCHES, "fit"]))
    add("--cv", type=int, default=5)
    add("--rows", type=int, default=10_000, help="of each public table")
    add("--fit-trees", type=int, default=10, help="trees of the single fit")
    add("--peer-candidates", type=int, help="estimate scikit-learn's time from so many candidates")
    arguments = parser.parse_args()
    wanted = [each.partition(":")[::2] for each in arguments.rows_wanted]
    for name, table in wanted:
        if name not in (*SEARCHES, "fit") or table not in ("", *TABLES):
            parser.error(f"name one of {', '.join(SEARCHES)} or fit, and of {', '.join(TABLES)}")
    cli.main(["compile", "trees"])
    print(HEADER, flush=True)
    agree = True
    for name, table in wanted:
        if name == "fit":
            agree &= compare_fit(arguments.fit_trees)
            continue
        for each in [table] if table else SEARCHES[name][-1]:
            agree &= compare_search(name, each, arguments)
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
