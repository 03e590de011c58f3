"""Plans candidates of `LogisticRegression`: which share a solver's run, and which share a job."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from joblib import cpu_count

from shmtune.fingerprint.sklearn_private import callbacks_on
from shmtune.folds.fold import Fold, Stage
from shmtune.folds.problem import count_bytes
from shmtune.logistic.recipe import (
    AVERAGING,
    ON_KERNELS,
    PARAMETERS,
    Recipe,
    Uncovered,
    is_dual,
    recipe_of,
    solver_of,
)
from shmtune.logistic.table import Table, read_table
from shmtune.records import Params, ProgressCallback
from shmtune.shortcuts import footprint, linear
from shmtune.shortcuts.candidate_groups import NO_ROOM, CandidateGroup, KnownEstimators
from shmtune.shortcuts.contract import Candidate, Declined, Group, Refusal, Setting
from shmtune.shortcuts.draws import Seed, SeedSource
from shmtune.shortcuts.equality import EqualityKeys
from shmtune.shortcuts.logistic import costs
from shmtune.shortcuts.logistic.costs import Size
from shmtune.shortcuts.logistic.fit import Solving

_AGREED = (
    *("solver", "dual", "multi_class", "fit_intercept", "intercept_scaling"),
    *("class_weight", "random_state"),
)
_JOB_SECONDS = 0.25  # beyond which a job takes no further path, unless it has a lane free
_LONG_SECONDS = 0.5  # of a search's fits, from which even one candidate pays for the stage
_LATER_CANDIDATES = 20  # a guess, for a search that proposes a few at a time
_LONG_PASS = 50_000  # values, from which a solver in NumPy spends most of its time without the GIL
# These set warning filters, which threads share, and by one of them learn of a singular Hessian.
_NOT_ON_THREADS = ("newton-cholesky", "newton-cd", "newton-cd-gram")

Members = dict[int, Params]  # by `Candidate.index`


class Checking(Stage):
    """Checks and converts a fold's training rows, once for all solvers."""

    label = key = "checking"
    lasting = True

    def __init__(self, size: Size, setting: Setting) -> None:
        self.nbytes, self._memory = costs.table_bytes(size), setting.memory
        given = 0 if setting.X is None or type(setting.X) is np.ndarray else count_bytes(setting.X)
        self.scratch = 2 * self.nbytes + given + 48 * size.n_rows
        self.seconds = 1e-3 + 5e-9 * size.n_values if setting.knows_width else math.inf

    def make(self, fold: Fold, on_progress: ProgressCallback) -> Table:
        try:
            table = read_table(fold.X_train, fold.y_train)
        except Uncovered as reason:
            raise Declined(str(reason)) from reason
        if 2 * count_bytes(table.X) > self._memory:
            raise Declined(NO_ROOM)
        return table


def logistic_groups(candidates: Sequence[Candidate], setting: Setting) -> Iterator[Group | Refusal]:
    """Group the candidates by solver and seed, and give a reason for those that are left."""
    return _KNOWN([each for each in candidates if not callbacks_on(each.base)], setting)


def _objection(params: Params, setting: Setting) -> str | None:
    try:
        recipe_of(params)
    except Uncovered as reason:
        return str(reason)
    return "early_stopping_rounds is not covered" if setting.patience else None


def _groups(related: CandidateGroup, setting: Setting) -> Iterator[Group | Refusal]:
    size, members = Size.guessed(setting), dict(zip(related.members, related.params, strict=True))
    on_kernels = [params for params in related.params if params["solver"] in ON_KERNELS]
    n_times = setting.n_splits * (_LATER_CANDIDATES if setting.open_ended else 1)
    seconds = [costs.plain_seconds(each["solver"], each["max_iter"], size) for each in on_kernels]
    is_long = n_times * sum(seconds) > _LONG_SECONDS
    if len(members) < linear.MIN_MEMBERS and not (is_long or setting.open_ended):
        yield related.refusal(linear.TOO_FEW)
        return
    stage, seeds = Checking(size, setting), SeedSource.of(setting)
    counts = Counter(params["solver"] for params in on_kernels)
    n_fits = {solver: count * n_times / cpu_count() for solver, count in counts.items()}
    for seed, alike in _alike(members, related.kind, seeds):
        first = next(iter(alike.values()))
        job_bytes = _job_bytes(solver := solver_of(first), size, setting)
        if stage.nbytes + max(stage.scratch, job_bytes) > setting.memory:
            yield Refusal(tuple(alike), NO_ROOM)
            continue
        if seed is not None:
            seeds.move_on()
        is_long_pass = size.n_values * size.n_outputs >= _LONG_PASS
        compiled = not is_dual(first) if solver in ON_KERNELS else is_long_pass
        for job in _jobs(alike, size):
            indices = tuple(index for path in job for index in path)
            longest = max(members[index]["max_iter"] for index in indices)
            cost = costs.job_seconds(solver, longest, size, len(job), len(indices))
            cost *= costs.L1_FACTOR if recipe_of(members[indices[0]]).l1_ratio else 1
            stage.seconds += math.inf if solver in _NOT_ON_THREADS else cost
            in_lanes = solver in AVERAGING and len(job) > 1
            method = Solving(seed, n_fits, setting.memory - stage.nbytes, compiled, in_lanes)
            scratch = job_bytes + 8 * size.n_weights * len(indices)
            yield Group(method, indices, (stage,), cost, scratch)


def _alike(members: Members, kind: type, seeds: SeedSource) -> list[tuple[Seed | None, Members]]:
    """Sort out the candidates that may share a job, with the seed that they get if they need it."""
    equality, found = EqualityKeys(), defaultdict[tuple[Seed | None, Hashable], Members](dict)
    for index, params in members.items():
        draws = params["random_state"] is None and params["solver"] in ON_KERNELS
        seed = seeds.seed_of(index, kind, params) if draws else None
        agreed = solver_of(params), *(equality.of(params.get(name)) for name in _AGREED)
        found[seed, agreed][index] = params
    return [(seed, alike) for (seed, _), alike in found.items()]


def _jobs(alike: Members, size: Size) -> Iterator[list[list[int]]]:
    """Yield the paths of each job. Those with weak penalties are slowest, and go together."""
    paths: dict[Recipe, list[int]] = defaultdict(list)
    for index, params in alike.items():
        paths[recipe_of(params)].append(index)
    solver, count = solver_of(params), costs.LANES
    if solver not in AVERAGING:
        count = math.ceil(_JOB_SECONDS / costs.job_seconds(solver, params["max_iter"], size, 1, 1))
    count, kinds = min(count, linear.MAX_MEMBERS), defaultdict[Hashable, list[list[int]]](list)
    for recipe in sorted(paths, key=lambda each: (each.tol, -each.C)):
        # One lane with an L1 penalty slows its whole vector, and an elastic net more so.
        kind = (recipe.l1_ratio > 0, recipe.l1_ratio < 1) if len(paths) > count else None
        kinds[kind].append(paths[recipe])
    for ordered in kinds.values():
        yield from (ordered[first : first + count] for first in range(0, len(ordered), count))


def _job_bytes(solver: str, size: Size, setting: Setting) -> int:
    scored = 2 * costs.table_bytes(size) * footprint.scored_rows(setting) // max(size.n_rows, 1)
    decisions = 16 * footprint.scored_rows(setting) * size.n_outputs
    scoring = scored + decisions + footprint.scoring_bytes(setting, classifies=True)
    return costs.solver_bytes(solver, size) + scoring


_KNOWN: Any = KnownEstimators(
    module="sklearn.linear_model",
    types=("LogisticRegression",),
    known=PARAMETERS,
    fit_params=frozenset({"sample_weight"}),
    objection=_objection,
    shared=lambda params: (),
    groups=_groups,
)
