"""The history of a search from its checkpoint, which may be running, killed or long over."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from shmtune.checkpoint.journal_reading import Run, Story, read_runs, read_story
from shmtune.checkpoint.journal_values import trial_columns
from shmtune.checkpoint.reader import CheckpointReader
from shmtune.checkpoint.values import decode_trial
from shmtune.report.history import Fits, History
from shmtune.search.reporting import ending, metric_name, ranked_first

_MAX_RUNS_LISTED = 20
_EARLIER = (
    "This checkpoint is from an earlier release, which stored scores and fit times but no "
    "parameters, failures or timeline."
)
_RUN_AGAIN = "Run the search again on it: the stored fits are reused, and the rest is recorded."


def history_in(path: str | os.PathLike[str], number: int | None = None) -> History:
    """Of the run with that number, from 1. By default, of the latest that entered any fit."""
    with closing(CheckpointReader(path)) as reader:
        runs = read_runs(reader)
        if number is not None and not 1 <= number <= len(runs):
            raise ValueError(f"{os.fspath(path)} has no run {number}: it holds {len(runs)}.")
        if not runs:
            return _without_journal(reader, os.fspath(path))
        for place in [number - 1] if number else [*reversed(range(len(runs))), len(runs) - 1]:
            # In this order, so that a run that closes and exits meanwhile is not taken for killed.
            fate, story = runs[place].fate(), read_story(reader, runs[place])
            if story.trials["split"] or (fate == "running" and not story.is_closed):
                break
    return _history(runs, place, story, fate)


def _history(runs: Sequence[Run], place: int, story: Story, fate: str) -> History:
    run = runs[place]
    fits = _fits(story.trials, metric_name(run.scorer), run.metric)
    notices = []
    if not story.is_closed:
        notices.append(f"This is the search as its checkpoint had it at {_clock(time.time())}.")
    if len(runs) > 1:
        notices.append(f"This is run {place + 1} of the {len(runs)} in the checkpoint.")
    listed = [f"{n}: {each.title}, begun {_clock(each.began)}" for n, each in enumerate(runs, 1)]
    return History(
        title=run.title,
        params=story.params,
        resources=np.array(story.resources, float),
        n_splits=story.n_splits,
        fits=fits,
        state=ending(fits, len(story.params) * story.n_splits) if story.is_closed else fate,
        memory=story.memory,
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
