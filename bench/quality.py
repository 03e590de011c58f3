"""Held-out log-loss against time: a budgeted Bayesian search, FLAML, and Optuna with XGBoost.

    python bench/quality.py --seeds 3 --plot quality.png isolet letter adult bank

Needs flaml and matplotlib, and the public tables in the folder SHMTUNE_TEST_DATA. Every run is a
fresh process on all cores. The table has each tool's own final model. The plot follows the loss
that each tool saw on its own validation rows, and marks that final model.
"""

import argparse
import json
import os
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from tables import REPORTED, held_out
from xgboost import XGBClassifier

OURS, THEIRS = 15, 45  # seconds
N_CORES = len(os.sched_getaffinity(0))


def with_shmtune(X, y, seed):
    from shmtune import BayesSearchCV, default_space

    start, curve = time.monotonic(), []
    search = BayesSearchCV(
        XGBClassifier(),
        default_space(XGBClassifier()),
        n_iter=10_000,
        time_budget=OURS,
        racing=True,
        early_stopping_rounds=30,
        scoring="neg_log_loss",
        random_state=seed,
        progress=False,
        on_result=lambda result: curve.append((time.monotonic() - start, -result.mean_score)),
    )
    return search.fit(X, y), curve


def with_flaml(X, y, seed):
    from flaml import AutoML

    with TemporaryDirectory() as folder:
        automl, log = AutoML(), Path(folder, "log")
        settings = {"estimator_list": ["xgboost"], "metric": "log_loss", "n_jobs": N_CORES}
        automl.fit(
            X, y, time_budget=THEIRS, seed=seed, verbose=0, log_file_name=str(log), **settings
        )
        records = [json.loads(line) for line in log.read_text().splitlines()]
    steps = [each for each in records if "validation_loss" in each]
    return automl, [(each["wall_clock_time"], each["validation_loss"]) for each in steps]


def with_optuna(X, y, seed):
    """As its documentation suggests: one validation set, early stopping, TPE, then a refit."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    X_fit, X_stop, y_fit, y_stop = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)
    start, curve = time.monotonic(), []

    def objective(trial):
        model = XGBClassifier(
            n_estimators=2000,
            early_stopping_rounds=30,
            learning_rate=trial.suggest_float("learning_rate", 0.02, 0.3, log=True),
            max_depth=trial.suggest_int("max_depth", 2, 14),
            min_child_weight=trial.suggest_float("min_child_weight", 0.01, 20, log=True),
            subsample=trial.suggest_float("subsample", 0.5, 1),
            colsample_bytree=trial.suggest_float("colsample_bytree", 0.05, 1),
            reg_lambda=trial.suggest_float("reg_lambda", 0.2, 20, log=True),
        ).fit(X_fit, y_fit, eval_set=[(X_stop, y_stop)], verbose=False)
        trial.set_user_attr("n_estimators", model.best_iteration + 1)
        curve.append((time.monotonic() - start, model.best_score))
        return model.best_score

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, timeout=THEIRS)
    return XGBClassifier(**study.best_params, **study.best_trial.user_attrs).fit(X, y), curve


TOOLS = {"shmtune": with_shmtune, "FLAML": with_flaml, "Optuna": with_optuna}


def run(tool, table, seed):
    X, X_test, y, y_test = held_out(table, seed)
    start = time.monotonic()
    model, curve = TOOLS[tool](X, y, seed)
    seconds = time.monotonic() - start
    loss = log_loss(y_test, model.predict_proba(X_test))
    return {
        "tool": tool,
        "table": table,
        "seed": seed,
        "loss": loss,
        "seconds": seconds,
        "refit": getattr(model, "refit_time_", None),
        "curve": curve,
    }


def plot(runs, path):
    import matplotlib.pyplot as plt

    tables = list(dict.fromkeys(each["table"] for each in runs))
    figure, (panels,) = plt.subplots(1, len(tables), figsize=(3.2 * len(tables), 3), squeeze=False)
    for panel, table in zip(panels, tables, strict=True):
        own = [each for each in runs if each["table"] == table]
        for each in own:
            colour, (times, losses) = (
                f"C{list(TOOLS).index(each['tool'])}",
                np.array(each["curve"]).T,
            )
            panel.step(times, np.minimum.accumulate(losses), where="post", color=colour, alpha=0.5)
            label = each["tool"] if each["seed"] == 0 else None
            panel.plot(each["seconds"], each["loss"], "o", color=colour, label=label)
        finals = [each["loss"] for each in own]
        panel.set(title=table, xlabel="seconds", ylim=(0.95 * min(finals), 1.3 * max(finals)))
    panels[0].set_ylabel("log-loss")
    panels[-1].legend()
    figure.tight_layout()
    figure.savefig(path, dpi=80)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=REPORTED)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--runs", type=Path, help="a file that keeps finished runs, to go on from")
    arguments = parser.parse_args()
    kept = arguments.runs
    runs = json.loads(kept.read_text()) if kept and kept.exists() else []
    done = {(each["seed"], each["table"], each["tool"]) for each in runs}
    wanted = product(range(arguments.seeds), arguments.tables, arguments.tools)
    for seed, table, tool in (each for each in wanted if each not in done):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            runs.append(last := process.submit(run, tool, table, seed).result())
        print(
            f"{table} seed {seed} {tool}: {last['loss']:.4f} in {last['seconds']:.0f} s", flush=True
        )
        if kept:
            kept.write_text(json.dumps(runs))
    for table, tool in product(arguments.tables, arguments.tools):
        own = [each for each in runs if (each["table"], each["tool"]) == (table, tool)]
        loss, seconds = (np.mean([each[key] for each in own]) for key in ("loss", "seconds"))
        print(f"{table:<8} {tool:<8} mean log-loss {loss:.4f}, {seconds:.0f} s with the refit")
    if arguments.plot:
        plot(runs, arguments.plot)


if __name__ == "__main__":
    main()
