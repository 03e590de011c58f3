"""Fits a job's candidates of `LogisticRegression`, on our solvers wherever those pay."""

import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from shmtune.folds.fold import Fold
from shmtune.logistic import fitting, probe
from shmtune.logistic.recipe import AVERAGING, ON_KERNELS
from shmtune.logistic.table import Problem
from shmtune.records import Activity, ProgressCallback
from shmtune.shortcuts import first_use
from shmtune.shortcuts.contract import Declined, Fitted, Method
from shmtune.shortcuts.draws import Seed
from shmtune.shortcuts.logistic import costs

NAME = "logistic"
_LOAD_SECONDS = 0.1  # to read and to probe these kernels, once Numba is there


@dataclass(frozen=True)
class Solving(Method):
    """Gives each member as a real estimator. Whichever solver fits it, it has the same bits."""

    seed: Seed | None  # if the solver draws, and the members have no `random_state`
    n_fits: Mapping[str, float]  # by solver, of the fits on each core that kernels could serve
    room: int  # bytes that a solver may take
    leaves_gil: bool
    in_lanes: bool
    name = NAME

    @property
    def compiled(self) -> bool:
        return self.leaves_gil

    @property
    def answers_late(self) -> bool:
        return self.in_lanes

    def fit(
        self, estimators: Sequence[Any], fold: Fold, on_progress: ProgressCallback
    ) -> Iterator[Fitted]:
        first, waiting = estimators[0], dict(enumerate(estimators))
        problem = Problem(fold.derived, fold.fit_params.get("sample_weight"), first)
        random_state = first.random_state if self.seed is None else self.seed.on(fold)
        size, n_own = costs.Size.of(problem.table), self.n_fits.get(problem.solver, 0)
        seconds = {
            solver: count * costs.plain_seconds(solver, first.max_iter, size)
            for solver, count in self.n_fits.items()
        }
        may_try, failure, spent = fitting.has_solver(problem), None, 0.0
        # The estimator's own solver begins with the quickest paths. Their time corrects the guess.
        for done, path in enumerate(reversed(fitting.by_recipe(waiting).values())):
            if may_try and pays(problem, waiting, seconds, self.room):
                may_try = False
                for position in fit_by_ours(problem, dict(waiting), random_state, on_progress):
                    yield Fitted(position, waiting.pop(position))
            if left := {position: path[position] for position in path if position in waiting}:
                on_progress(Activity.ROUNDS, done, len(estimators))
                start = time.thread_time()
                try:
                    fitted = list(fitting.fit_by_own(problem, left, random_state))
                except ValueError as error:  # which must not cost the other paths their scores
                    failure = error
                    continue
                spent += time.thread_time() - start
                yield from (Fitted(position, waiting.pop(position)) for position in fitted)
                measured = n_own * spent / (len(estimators) - len(waiting))
                seconds[problem.solver] = max(seconds.get(problem.solver, 0), measured)
        if failure:
            raise failure


def pays(problem: Problem, models: fitting.Models, seconds: Mapping[str, float], room: int) -> bool:
    """Tell whether our solver is sooner, given each solver's time without the kernels."""
    solver = problem.solver
    if solver not in ON_KERNELS:
        return True
    size = costs.Size.of(problem.table)
    ratios = [each.l1_ratio for each in fitting.by_recipe(models)]
    if solver in AVERAGING and not costs.suits_lanes(size, ratios):
        return False
    saved = sum(costs.saved_share(name) * each for name, each in seconds.items())
    if saved < loading_seconds() or costs.solver_bytes(solver, size) > room:
        return False
    try:
        first_use.check_refit(NAME, sum(seconds.values()))
    except Declined:
        return False
    return True


def loading_seconds() -> float:
    """Guess what this process has yet to pay before the kernels run."""
    is_loaded = "shmtune.logistic.kernels" in sys.modules
    return 0.0 if is_loaded else first_use.loading_seconds() + _LOAD_SECONDS


def fit_by_ours(
    problem: Problem, models: fitting.Models, random_state: Any, on_progress: ProgressCallback
) -> Iterator[int]:
    """Load our solver and test it. Then yield the position of each model that it has fitted."""
    needs_kernels = problem.solver in ON_KERNELS
    with first_use.using(NAME, on_progress) if needs_kernels else nullcontext():
        if probe.agrees(problem):
            yield from fitting.fit_by_ours(problem, models, random_state, on_progress)
