"""Seeded Optuna studies that call `cross_val_score`, beside scikit-learn's, as a Markdown table.

Each side runs in a fresh process, on adult from the folder that SHMTUNE_TEST_DATA names.
scikit-learn has `n_jobs=2` and one thread for each fit; shmtune has its defaults. Both must propose
the same trials and end with the same winner. `tiny` times single calls on iris instead.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

import optuna
from public_tables import table_of
from sklearn import model_selection
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import resample

import shmtune
from shmtune import cli


def xgboost(trial, n_jobs):
    from xgboost import XGBClassifier

    return XGBClassifier(
        n_estimators=trial.suggest_int("n_estimators", 100, 400),
        max_depth=trial.suggest_int("max_depth", 3, 10),
        learning_rate=trial.suggest_float("learning_rate", 0.01, 0.3, log=True),
        subsample=trial.suggest_float("subsample", 0.5, 1),
        colsample_bytree=trial.suggest_float("colsample_bytree", 0.5, 1),
        min_child_weight=trial.suggest_int("min_child_weight", 1, 10),
        reg_lambda=trial.suggest_float("reg_lambda", 1e-3, 10, log=True),
        random_state=0,
        n_jobs=n_jobs,
    )


def forest(trial, n_jobs):
    return RandomForestClassifier(
        n_estimators=trial.suggest_int("n_estimators", 10, 50),
        max_depth=trial.suggest_int("max_depth", 4, 32, log=True),
        min_samples_split=trial.suggest_int("min_samples_split", 2, 20),
        min_samples_leaf=trial.suggest_int("min_samples_leaf", 1, 10),
        max_features=trial.suggest_categorical("max_features", ["sqrt", "log2"]),
        random_state=0,
        n_jobs=n_jobs,
    )


def lightgbm(trial, n_jobs):
    from lightgbm import LGBMClassifier

    return LGBMClassifier(
        n_estimators=trial.suggest_int("n_estimators", 50, 250),
        num_leaves=trial.suggest_int("num_leaves", 15, 127),
        learning_rate=trial.suggest_float("learning_rate", 0.01, 0.3, log=True),
        min_child_samples=trial.suggest_int("min_child_samples", 5, 100),
        subsample=trial.suggest_float("subsample", 0.5, 1),
        subsample_freq=1,
        colsample_bytree=trial.suggest_float("colsample_bytree", 0.5, 1),
        reg_lambda=trial.suggest_float("reg_lambda", 1e-3, 10, log=True),
        random_state=0,
        verbose=-1,
        n_jobs=n_jobs,
    )


# By name: what suggests a model, the kernels that it needs, and the speed-up to reach.
STUDIES = {
    "xgboost": (xgboost, "xgboost", 6),
    "forest": (forest, "trees", 6),
    "lightgbm": (lightgbm, "lightgbm", 3),
}
TINY = (
    GaussianNB(),
    LogisticRegression(max_iter=1000),
    RidgeClassifier(),
    SVC(),
    KNeighborsClassifier(),
    DecisionTreeClassifier(random_state=0),
    RandomForestClassifier(10, random_state=0),
    make_pipeline(StandardScaler(), SVC()),
)
MOST_OVERHEAD = 5e-3  # seconds


def study(name, side, arguments):
    """Run one side's study in this process, and return what it proposed and how long it took."""
    X, y = table_of(Path(os.environ["SHMTUNE_TEST_DATA"]), "adult")
    if arguments.rows:
        X, y = resample(X, y, replace=False, n_samples=arguments.rows, random_state=0)
    suggest, is_ours = STUDIES[name][0], side == "shmtune"
    cross_val_score = (shmtune if is_ours else model_selection).cross_val_score
    outer, inner = (None, None) if is_ours else (2, 1)

    def objective(trial):
        model, cv = suggest(trial, inner), arguments.cv
        return cross_val_score(model, X, y, cv=cv, scoring="neg_log_loss", n_jobs=outer).mean()

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    found = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    began = time.perf_counter()
    found.optimize(objective, n_trials=arguments.trials)
    return {
        "seconds": time.perf_counter() - began,
        "params": [trial.params for trial in found.trials],
        "scores": [trial.value for trial in found.trials],
        "winner": found.best_trial.number,
    }


def in_fresh_process(name, side, arguments):
    command = [sys.executable, __file__, name, "--side", side]
    for option in ("trials", "rows", "cv"):
        command += [f"--{option}", str(getattr(arguments, option))]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


def compare(name, arguments):
    """Print one row, and tell whether both sides had the same trials and the same winner."""
    ours, theirs = (in_fresh_process(name, side, arguments) for side in ("shmtune", "sklearn"))
    agree = ours["params"] == theirs["params"] and ours["winner"] == theirs["winner"]
    gap = max(abs(a - b) for a, b in zip(ours["scores"], theirs["scores"], strict=True))
    outcome = f"{'same' if agree else 'DIFFERENT'}; scores " + (f"±{gap:.0e}" if gap else "equal")
    times = f"{theirs['seconds']:.1f} s | {ours['seconds']:.1f} s"
    ratio = f"{theirs['seconds'] / ours['seconds']:.1f}× | {STUDIES[name][2]}×"
    print(f"| {name} | {times} | {ratio} | {outcome} |", flush=True)
    return agree


def compare_tiny(arguments):
    """Print each side's first and median call, and tell whether the scores are equal."""
    X, y = load_iris(return_X_y=True)
    print("| On iris | scikit-learn | shmtune | More (at most 5 ms) | First calls |")
    print("|---|---|---|---|---|")
    agree = True
    for estimator in TINY:
        times, scores = {model_selection: [], shmtune: []}, {}
        for _ in range(arguments.trials):
            for module, spent in times.items():
                cross_val_score, began = module.cross_val_score, time.perf_counter()
                scores[module] = cross_val_score(estimator, X, y, cv=arguments.cv).tolist()
                spent.append(time.perf_counter() - began)
        agree &= scores[shmtune] == scores[model_selection]
        theirs, ours = map(statistics.median, times.values())
        more = f"{1e3 * (ours - theirs):+.1f} ms{' MISSED' * (ours - theirs > MOST_OVERHEAD)}"
        firsts = ", ".join(f"{1e3 * spent[0]:.0f} ms" for spent in times.values())
        name = type(estimator).__name__
        print(f"| {name} | {1e3 * theirs:.1f} ms | {1e3 * ours:.1f} ms | {more} | {firsts} |")
    return agree


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add, names = parser.add_argument, [*STUDIES, "tiny"]
    add("wanted", nargs="*", metavar="NAME", help=f"of {' '.join(names)}; by default all")
    add("--trials", type=int, default=40, help="of a study, and tiny calls of each estimator")
    add("--rows", type=int, default=0, help="of adult; by default all")
    add("--cv", type=int, default=5, help="folds")
    add("--side", choices=("shmtune", "sklearn"), help="run only this one, and print its JSON")
    arguments = parser.parse_args()
    wanted = arguments.wanted or names
    if not set(wanted) <= set(names) or (arguments.side and wanted[0] not in STUDIES):
        parser.error(f"name some of {', '.join(names)}, or with --side one study")
    if arguments.side:
        print(json.dumps(study(wanted[0], arguments.side, arguments)))
        return 0
    agreements = []
    if studies := [name for name in wanted if name in STUDIES]:
        cli.main(["compile", *(STUDIES[name][1] for name in studies)])
        print("| Study | scikit-learn | shmtune | Speed-up | Target | Trials and winner |")
        print("|---|---|---|---|---|---|", flush=True)
        agreements += [compare(name, arguments) for name in studies]
    if "tiny" in wanted:
        print()
        agreements.append(compare_tiny(arguments))
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main())
