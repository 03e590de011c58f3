"""Fits the winner on all the data."""

from functools import partial
from statistics import median
from typing import Any

from shmtune.engine.engine import Engine
from shmtune.folds import fitting
from shmtune.folds.stopping import stopped_params
from shmtune.records import Params
from shmtune.search.task import Task


def winning_params(engine: Engine, index: int) -> Params:
    """Return the parameters with which a candidate is refitted.

    They are those that were proposed and, with early stopping, its median number of rounds.
    """
    store = next(each for each in reversed(engine.stores) if each.first <= index)
    member = index - store.first
    params = store.candidates[member]
    rounds = [trial.n_rounds for trial in store.trials_of(member) if trial.n_rounds]
    if not engine.problem.patience or not rounds:
        return params
    proposed = fitting.build(engine.problem.estimator, params)
    return {**params, **stopped_params(proposed, round(median(rounds)))}


def fit_winner(winner: Any, params: Params, task: Task, engine: Engine) -> None:
    pulse = partial(engine.listener.beat, -1)
    engine.listener.phase("refitting")
    try:
        task.backend.refit(winner, params.get(fitting.PASSES), task.problem, task.given, pulse)
    except Exception as error:
        error.add_note("The refit failed. cv_results_ and best_params_ are set.")
        raise
