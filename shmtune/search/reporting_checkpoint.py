"""Reads a search's history from its checkpoint, whether it is running, killed or over."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from shmtune.checkpoint.file import CheckpointReader
from shmtune.checkpoint.journal_reading import RunHeading, RunLog, read_log, read_runs
from shmtune.checkpoint.journal_values import trial_columns
from shmtune.checkpoint.values import decode_trial
from shmtune.report.history import Fits, History
from shmtune.report.joining import continued, joint_history
from shmtune.search.reporting import ending, metric_name, ranked_first

_MAX_RUNS_LISTED = 20
_ONE_OF_SEVERAL = "This is run"
_EARLIER = (
    "This checkpoint is from an earlier release, which stored scores and fit times but no "
    "parameters, failures or timeline."
)
_RUN_AGAIN = "Run the search again on it: the stored fits are reused, and the rest is recorded."


def history_in(path: str | os.PathLike[str], number: int | None = None) -> History:
    """Return the history of the run with that number, counted from 1.

    By default it is the latest run that has any fit, or is still running, together with the other
    searches of its blend.
    """
    with closing(CheckpointReader(path)) as reader:
        runs = read_runs(reader)
        if number is not None and not 1 <= number <= len(runs):
            raise ValueError(f"{os.fspath(path)} has no run {number}: it holds {len(runs)}.")
        if not runs:
            return _without_journal(reader, os.fspath(path))
        for place in [number - 1] if number else [*reversed(range(len(runs))), len(runs) - 1]:
            # In this order, so that a run that closes and exits meanwhile is not taken for killed.
            state, log = runs[place].state(), read_log(reader, runs[place])
            if log.trials["split"] or (state == "running" and not log.is_closed):
                break
        history = _history(runs, place, log, state)
        if number is None and runs[place].family is not None:
            return _of_blend(reader, runs, place, history)
    return history


def _of_blend(
    reader: CheckpointReader, runs: Sequence[RunHeading], place: int, latest: History
) -> History:
    """Join the turns of all the searches that `shmtune run` made beside the one in that place."""
    key = (runs[place].family or [""])[0]
    turns = [
        (at, run.family[1]) for at, run in enumerate(runs) if run.family and run.family[0] == key
    ]
    families: dict[str, History] = {}
    for at, name in turns:
        own = _history(runs, at, read_log(reader, runs[at]), latest.state)
        ended = own.fits.ended + runs[at].began - runs[turns[0][0]].began
        families[name] = continued(
            families.get(name), replace(own, fits=replace(own.fits, ended=ended))
        )
    return replace(
        joint_history(families),
        title=f"{latest.title.partition('(')[0]}({', '.join(families)})",
        state=latest.state,
        notices=[each for each in latest.notices if not each.startswith(_ONE_OF_SEVERAL)],
        details=latest.details,
    )


def _history(runs: Sequence[RunHeading], place: int, log: RunLog, state: str) -> History:
    run = runs[place]
    fits = _fits(log.trials, metric_name(run.scorer), run.metric)
    notices = []
    if not log.is_closed:
        notices.append(f"This is the search as its checkpoint had it at {_clock(time.time())}.")
    if len(runs) > 1:
        notices.append(f"{_ONE_OF_SEVERAL} {place + 1} of the {len(runs)} in the checkpoint.")
    listed = [f"{n}: {each.title}, begun {_clock(each.began)}" for n, each in enumerate(runs, 1)]
    return History(
        title=run.title,
        params=log.params,
        resources=np.array(log.resources, float),
        n_splits=log.n_splits,
        fits=fits,
        state=ending(fits, len(log.params) * log.n_splits) if log.is_closed else state,
        memory=log.memory,
        notices=notices,
        details={"Runs": listed[-_MAX_RUNS_LISTED:]},
    )


def _without_journal(reader: CheckpointReader, path: str) -> History:
    """Folds are stored under hashes, so they can be put together only if all are of one search."""
    folds, splits = reader.scopes("trial"), reader.scopes("split")
    if not folds:
        raise ValueError(f"{path} holds no fits yet, so there is nothing to report.")
    n_splits = sum(splits.values())
    if len(splits) != 1 or len(folds) > n_splits:
        raise ValueError(
            f"{_EARLIER} Its {sum(folds.values()):,} scores on {len(folds):,} folds are of several "
            f"searches, which cannot be told apart. {_RUN_AGAIN}"
        )
    numbers: dict[str, int] = {}
    trials, candidates, places = [], [], []
    for split, fold in enumerate(folds):
        for key, trial in reader.read("trial", fold, decode_trial).items():
            trials.append(trial)
            candidates.append(numbers.setdefault(key.partition(" ")[0], len(numbers)))
            places.append(split)
    columns = trial_columns(trials) | {"candidate": candidates, "split": places}
    return History(
        title=os.path.basename(path),
        params=[{} for _ in numbers],
        resources=np.full(len(numbers), np.nan),
        n_splits=n_splits,
        fits=_fits(columns, "score", None),
        state="scores only",
        notices=[f"{_EARLIER} Candidates are numbered in the order stored. {_RUN_AGAIN}"],
    )


def _fits(trials: Mapping[str, list[Any]], name: str, ranking: str | None) -> Fits:
    scores = trials["test_scores"]
    several = next((each for each in scores if isinstance(each, dict)), None)
    by_metric = {name: scores}
    if several is not None:
        by_metric = {
            metric: [each.get(metric) if isinstance(each, dict) else each for each in scores]
            for metric in several
        }
    return Fits(
        **{column: np.array(trials[column], int) for column in ("candidate", "split", "worker")},
        **{column: np.array(trials[column], object) for column in ("status", "error", "method")},
        scores=ranked_first({m: np.array(v, float) for m, v in by_metric.items()}, ranking),
        seconds=np.array(trials["fit_time"], float) + np.array(trials["score_time"], float),
        ended=np.array(trials["ended"], float),
        n_rounds=np.array(trials["n_rounds"], float),
    )


def _clock(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds))
