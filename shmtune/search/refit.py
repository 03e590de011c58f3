"""Fits the winner on all the data."""

from contextlib import nullcontext
from functools import partial
from statistics import median
from typing import Any

from shmtune.engine.cards.absence import told_of_no_gpu
from shmtune.engine.engine import Engine
from shmtune.folds import passes
from shmtune.folds.fitting import fit_estimator
from shmtune.search import early_stopping
from shmtune.search.task import Task


def build_winner(engine: Engine, index: int) -> Any:
    """Unfitted. With early stopping, it is set to its median number of rounds."""
    ledger = next(each for each in reversed(engine.ledgers) if each.first <= index)
    member = index - ledger.first
    winner = passes.build(engine.problem.estimator, ledger.candidates[member])
    rounds = [trial.n_rounds for trial in ledger.trials_of(member) if trial.n_rounds]
    if engine.problem.patience and rounds:
        early_stopping.for_refit(winner, round(median(rounds)))
    return winner


def fit_winner(winner: Any, task: Task, engine: Engine) -> None:
    pulse = partial(engine.listener.beat, -1)
    engine.listener.phase("refitting")
    try:
        with told_of_no_gpu() if engine.plan and engine.plan.no_gpu else nullcontext():
            if task.site:
                task.site.refit(winner, task.problem, pulse)
            else:
                fit_estimator(winner, *task.given, task.problem.data.fit_params, pulse)
    except Exception as error:
        error.add_note("The refit failed. cv_results_ and best_params_ are set.")
        raise
