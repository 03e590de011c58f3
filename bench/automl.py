"""Test loss of `shmtune run` after 30 s, against FLAML after 300 s and AutoGluon after 30 s.

    python bench/automl.py --runs runs.jsonl --flaml PYTHON --autogluon PYTHON [TABLE...]

Each peer runs in an environment of its own, which has "flaml[automl]" and catboost, or
"autogluon.tabular[lightgbm,catboost,xgboost,fastai]". The public tables are in the folder
SHMTUNE_TEST_DATA. Every tool gets the same three quarters of a table, and is scored on the rest by
log loss or RMSE. Each run is a fresh process with one core to itself.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from public_tables import frame_of, table_of

TABLES = ("adult", "bank", "housing", "casp", "letter", "isolet", "a9a")
REGRESSION = ("housing", "casp")
SECONDS = {"shmtune": 30, "flaml": 300, "autogluon": 30}
LONGEST = 1800  # seconds, after which a run counts as giving no model


def split(table, seed):
    """Return the training and test rows, each with a column `target`."""
    read = frame_of if table in ("adult", "bank", "housing") else table_of
    X, y = read(Path(os.environ["SHMTUNE_TEST_DATA"]), table)
    if not isinstance(X, pd.DataFrame):
        X = pd.DataFrame(X.toarray() if sparse.issparse(X) else X).add_prefix("x")
    classes = None if table in REGRESSION else y
    parts = train_test_split(X.assign(target=y), stratify=classes, random_state=seed)
    return [part.reset_index(drop=True) for part in parts]


def with_shmtune(train, is_regression, seconds, seed, folder):
    train.to_parquet(file := folder / "train.parquet", index=False)
    options = f"--target target --time-budget {seconds} --seed {seed} -o {folder / 'out'}"
    command = [sys.executable, "-m", "shmtune", "run", file, *options.split()]
    subprocess.run(command, check=True, stdout=sys.stderr)
    return lambda: pd.read_pickle(folder / "out" / "model.pkl")


def with_flaml(train, is_regression, seconds, seed, folder):
    from flaml import AutoML

    task, metric = ("regression", "rmse") if is_regression else ("classification", "log_loss")
    model = AutoML(task=task, metric=metric, time_budget=seconds, seed=seed, n_jobs=1, verbose=0)
    model.fit(train.drop(columns="target"), train["target"])
    return lambda: model


def with_autogluon(train, is_regression, seconds, seed, folder):
    from autogluon.tabular import TabularPredictor

    metric = "rmse" if is_regression else "log_loss"
    model = TabularPredictor("target", eval_metric=metric, path=folder / "out", verbosity=0)
    model.fit(train, time_limit=seconds, num_cpus=1)
    return lambda: model


def measure(tool, table, seed, seconds):
    """Run one tool in this process, and return its record."""
    train, test = split(table, seed)
    y, is_regression = test.pop("target"), table in REGRESSION
    with TemporaryDirectory() as folder:
        os.chdir(folder)  # CatBoost writes its logs here
        start = time.monotonic()
        load = globals()[f"with_{tool}"](train, is_regression, seconds, seed, Path(folder))
        took, model = time.monotonic() - start, load()
        if is_regression:
            loss = root_mean_squared_error(y, model.predict(test))
        else:
            loss = log_loss(y, np.asarray(model.predict_proba(test)))
    return {"tool": tool, "table": table, "seed": seed, "loss": loss, "seconds": took}


def measure_all(wanted, pythons, path):
    """Keep every core busy with one run, and append each record to the file."""
    cores = SimpleQueue()
    for core in os.sched_getaffinity(0):
        cores.put(core)

    def run(job):
        tool, table, seed = job
        core, one = cores.get(), json.dumps([tool, table, seed, SECONDS[tool]])
        try:
            command = ["taskset", "-c", str(core), pythons[tool], __file__, "--one", one]
            line = subprocess.check_output(command, text=True, timeout=LONGEST).splitlines()[-1]
        except subprocess.TimeoutExpired:
            line = json.dumps({"tool": tool, "table": table, "seed": seed, "loss": None})
        finally:
            cores.put(core)
        print(line, flush=True)
        with path.open("a") as file:
            print(line, file=file)

    with ThreadPoolExecutor(cores.qsize()) as threads:
        for future in [threads.submit(run, job) for job in wanted]:
            future.result()


def summarise(runs):
    means = runs.groupby(["table", "tool"])[["loss", "seconds"]].mean().unstack()
    print(means.to_string(float_format="{:.5g}".format))
    losses = runs.pivot(index=["table", "seed"], columns="tool", values="loss")
    for peer in losses.columns.drop("shmtune") if "shmtune" in losses else ():
        ratios = (losses["shmtune"] / losses[peer]).dropna()
        mean, n_won = np.exp(np.log(ratios).mean()), (ratios <= 1).sum()
        print(f"Our loss over {peer}'s: {mean:.3f}, and no worse in {n_won} of {len(ratios)} runs")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=TABLES)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--runs", type=Path, default=Path("runs.jsonl"), help="to go on from")
    for tool in SECONDS:
        ours = sys.executable if tool == "shmtune" else None
        parser.add_argument(f"--{tool}", metavar="PYTHON", default=ours)
    parser.add_argument("--one", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        print(json.dumps(measure(*arguments.one)))
        return
    pythons = {tool: python for tool in SECONDS if (python := getattr(arguments, tool))}
    arguments.runs.touch()
    runs = map(json.loads, arguments.runs.read_text().splitlines())
    done = {(each["tool"], each["table"], each["seed"]) for each in runs}
    wanted = product(pythons, arguments.tables, range(arguments.seeds))
    measure_all([each for each in wanted if each not in done], pythons, arguments.runs)
    summarise(pd.read_json(arguments.runs, lines=True, precise_float=True))


if __name__ == "__main__":
    main()
