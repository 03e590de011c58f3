"""A whole random XGBoost search on 100,000 x 3,000 float32: time, time left and peak memory.

python bench/first_job.py run FOLDER      some hours; run it again to resume it
python bench/first_job.py report FOLDER
python bench/first_job.py peer            times a few of XGBoost's rounds, and extrapolates
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.metrics import log_loss
from sklearn.model_selection import ParameterGrid, ParameterSampler, StratifiedKFold
from xgboost import XGBClassifier
from xgboost.callback import TrainingCallback

from shmtune import GridSearchCV, RandomizedSearchCV
from shmtune.cli.bench.footprint import tree_pss
from shmtune.cli.bench.workloads import generated
from shmtune.report import ticker
from shmtune.report.log import LogView

SHAPE, N_SPLITS, N_CANDIDATES = (100_000, 3000), 5, 10
SPACE = {
    "learning_rate": [0.01, 0.1, 0.2],
    "max_depth": [4, 6, 8],
    "subsample": [0.7, 0.8, 0.9],
    "colsample_bytree": [0.8, 1.0],
    "n_estimators": [1000, 1500, 2000],
}
SAMPLE_GAP = 2.0  # seconds
PEER_ROUNDS = 5


class Sampling(LogView):
    """Shows the usual lines, and appends the time left and the memory to a file."""

    def __init__(self, file):
        super().__init__()
        self.file, self.stretch, self.sampled = file, time.time(), -np.inf

    def draw(self, board, now):
        super().draw(board, now)
        if now - self.sampled >= SAMPLE_GAP:
            self.sample(board, now, board.phase_name)

    def close(self, board, now, outcome):
        super().close(board, now, outcome)
        self.sample(board, now, outcome)

    def sample(self, board, now, phase):
        self.sampled = now
        row = {"stretch": self.stretch, "seconds": now - board.began, "phase": phase}
        row |= {"fits": board.n_done, "left": board.seconds_left(now), "pss": tree_pss(os.getpid())}
        print(json.dumps(row), file=self.file, flush=True)


def run(folder):
    folder.mkdir(exist_ok=True)
    search = RandomizedSearchCV(
        XGBClassifier(), SPACE, n_iter=N_CANDIDATES, random_state=0, checkpoint=folder / "search.db"
    )
    with (
        (folder / "samples.jsonl").open("a") as file,
        mock.patch.object(ticker, "_choose_view", lambda: (lambda: Sampling(file), 0.0)),
    ):
        search.fit(*generated(*SHAPE))
    print(f"best {search.best_score_:.5f} with {search.best_params_}")
    report(folder)


def report(folder):
    """The time is that of all stretches, so it includes the fits that an interruption cut off."""
    samples = pd.read_json(folder / "samples.jsonl", lines=True)
    lengths = samples.groupby("stretch")["seconds"].max()
    samples["at"] = samples["seconds"] + samples["stretch"].map(lengths.cumsum() - lengths)
    last, fitting = samples.iloc[-1], samples[samples["phase"] == "fitting"].dropna()
    peaks = ", ".join(f"{pss / 1e9:.2f}" for pss in samples.groupby("stretch")["pss"].max())
    print(
        f"{last['fits']} fits after {last['at'] / 60:.1f} min in {len(lengths)} stretch(es), now "
        f"{last['phase']}; peak memory in each {peaks} GB"
    )
    if last["phase"] != "done":
        return
    end = fitting["at"].max()
    print(f"fits {end / 60:.1f} min, refit {(last['at'] - end) / 60:.1f} min")
    for share in (0, 0.01, 0.1, 0.25, 0.5, 0.75, 0.9):
        row = fitting[fitting["at"] >= share * end].iloc[0]
        error = row["left"] / (end - row["at"]) - 1
        print(f"after {row['at'] / 60:.1f} min: {row['left'] / 60:.0f} min left, {error:+.0%}")


class Stopwatch(TrainingCallback):
    def __init__(self):
        self.times = []

    def after_iteration(self, model, epoch, evals_log):
        self.times.append(time.monotonic())
        return False


def timed_fit(params, X, y, train, test):
    """Return the seconds before the first round, the seconds of a round, and the score."""
    watch, began = Stopwatch(), time.monotonic()
    model = XGBClassifier(n_jobs=1, callbacks=[watch], **params).fit(X[train], y[train])
    each = np.diff(watch.times).mean()
    return watch.times[0] - began - each, each, -log_loss(y[test], model.predict_proba(X[test]))


def peer():
    """One fit on each core at a time, as scikit-learn runs them with `n_jobs=-1`."""
    X, y = generated(*SHAPE)
    split, cores = next(StratifiedKFold(N_SPLITS).split(X, y)), os.cpu_count()
    kinds = {name: SPACE[name] for name in ("max_depth", "colsample_bytree")}
    grid = kinds | {"learning_rate": [0.1], "subsample": [0.8], "n_estimators": [PEER_ROUNDS]}
    fits = Parallel(cores)(delayed(timed_fit)(each, X, y, *split) for each in ParameterGrid(grid))
    times = {}
    for params, (before, each, _) in zip(ParameterGrid(grid), fits, strict=True):
        times[kind := tuple(params[name] for name in kinds)] = before, each
        print(f"depth and share of columns {kind}: {before:.1f} s, then {each:.2f} s a round")
    total = 0.0
    for params in ParameterSampler(SPACE, N_CANDIDATES, random_state=0):
        before, each = times[tuple(params[name] for name in kinds)]
        total += N_SPLITS * (before + params["n_estimators"] * each) / cores
    print(f"scikit-learn's fits, extrapolated and without the refit: {total / 3600:.1f} h")
    ours = GridSearchCV(XGBClassifier(), grid, cv=[split], scoring="neg_log_loss", refit=False)
    scores = ours.fit(X, y).cv_results_["mean_test_score"]
    difference = np.abs(scores - [score for *_, score in fits]).max()
    print(f"shmtune's scores for those rounds differ by {difference:.1g}")
    return int(difference > 1e-5)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("step", choices=["run", "report", "peer"])
    parser.add_argument("folder", nargs="?", type=Path, default=Path("first-job"))
    given = parser.parse_args()
    sys.exit(
        peer() if given.step == "peer" else {"run": run, "report": report}[given.step](given.folder)
    )
