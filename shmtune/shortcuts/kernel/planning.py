"""Plans candidates of `SVC` and `SVR`: which the solver covers, and which share a job.

    a stage    checks the rows, and sums the products and distances that several kernels read
    a job      has one kernel, and fits its members from the smallest C up

The stage and the method import their work only when they run, since that loads Numba.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

from joblib import cpu_count

from shmtune.folds.fold import Fold, Stage
from shmtune.records import Params, ProgressCallback
from shmtune.shortcuts import first_use, footprint
from shmtune.shortcuts.candidate_groups import (
    INVALID,
    NO_ROOM,
    CandidateGroup,
    KnownEstimators,
    is_one_of,
)
from shmtune.shortcuts.contract import Fitted, Group, Method, Refusal, Setting
from shmtune.shortcuts.draws import Seed, SeedSource
from shmtune.shortcuts.kernel import costs
from shmtune.shortcuts.kernel.costs import Shape
from shmtune.svm.recipe import PARAMETERS, Room, padded

KERNELS = "svm"
KNOWN = frozenset(
    {"C", "break_ties", "cache_size", "class_weight", "coef0", "decision_function_shape"}
    | {"degree", "epsilon", "gamma", "kernel", "max_iter", "probability", "random_state"}
    | {"shrinking", "tol", "verbose"}
)
TOO_SHORT = "these fits take less time than loading shmtune's solver"
TINY_CLASSES = "the classes have so few rows that scikit-learn's solver is faster"
_JOB_SECONDS = 0.25  # of solving, from which another job is worth its own kernel values
_LATER_JOBS = 8  # that an open-ended search is taken to have
_LARGE = 2**28  # bytes, from which few folds' stages should be alive at once


class Batch(NamedTuple):
    """The members of one job."""

    members: list[int]
    reads_distances: bool
    seed: Seed | None
    seconds: float


class Measuring(Stage):
    """Checks a fold's rows, and sums the products and distances that are worth keeping."""

    label = "kernel"
    lasting = reusable = True

    def __init__(self, example: Any, n_jobs: Counter[bool], shape: Shape, setting: Setting) -> None:
        """`n_jobs` counts the jobs whose predictions read distances, and those of products."""
        self.example, self.n_jobs = example, n_jobs
        self.exports, self.train_scores = setting.needs_estimator, setting.train_scores
        self.room = setting.memory // (2 * setting.n_splits)
        self.key = self.label, *sorted(n_jobs.items()), self.exports, self.train_scores
        self.made_from = self.key, type(example).__name__
        rows = costs.rows_bytes(shape, 2 * shape.n_train + setting.n_test)
        self.nbytes, self.scratch = rows + self.choose(shape, 1.0)[2], 3 * rows + 2**22
        self.seconds = 2e-3 if setting.knows_width else math.inf  # each group adds its fits

    def choose(self, shape: Shape, share: float) -> tuple[bool, list[bool], int]:
        """Say what to keep if this share of the rows are support vectors, and return its size.

        That is whether to keep the training rows' products, and which of the scored rows' measures.
        """
        square, each = 8 * shape.n_train * padded(shape.n_train), 8 * shape.n_train * shape.n_scored
        multiplies = square <= self.room and costs.products_pay(shape, share * self.n_jobs.total())
        kinds, nbytes = list[bool](), square * multiplies
        for is_distance, count in () if self.exports else self.n_jobs.most_common():
            if nbytes + each <= self.room and costs.measures_pay(shape, share * count):
                kinds, nbytes = [*kinds, is_distance], nbytes + each
        return multiplies, kinds, nbytes

    def make(self, fold: Fold, on_progress: ProgressCallback) -> Any:
        from shmtune.shortcuts.kernel.fit import measure_fold

        return measure_fold(self, fold, on_progress)


@dataclass(frozen=True)
class Solving(Method):
    """Fits members that have one kernel, and computes each of its values once."""

    exports: bool  # whether the scorer gets real estimators
    room: Room
    seed: Seed | None  # for unseeded members that give probabilities
    name = "kernel"
    compiled = True

    def fit(
        self, estimators: Sequence[Any], fold: Fold, on_progress: ProgressCallback
    ) -> Iterator[Fitted]:
        from shmtune.shortcuts.kernel.fit import fit_members

        return fit_members(self, estimators, fold, on_progress)


def objection(params: Params) -> str | None:
    """Say why the solver leaves a candidate to libsvm, if it does."""
    if not is_one_of(params["kernel"], *PARAMETERS):
        return "it knows only the linear, rbf, poly and sigmoid kernels"
    if not (isinstance(params["verbose"], int) and params["verbose"] == 0):
        return "the estimator's verbose is set"
    gamma, C = params["gamma"], params["C"]
    is_gamma = isinstance(gamma, Real) or is_one_of(gamma, "scale", "auto")
    are_numbers = all(isinstance(params[name], Real) for name in ("C", "coef0", "cache_size"))
    counts = params["degree"], params["max_iter"]
    are_counts = all(isinstance(each, Integral) and -1 <= int(each) < 2**31 for each in counts)
    return None if is_gamma and are_numbers and are_counts and C > 0 else INVALID


def _groups(related: CandidateGroup, setting: Setting) -> Iterator[Group | Refusal]:
    classifies = related.kind.__name__ == "SVC"
    sizes = setting.n_train, footprint.scored_rows(setting), setting.n_columns
    shape = Shape.of(setting.X, *sizes, setting.n_classes if classifies else 0)
    n_predicted = max(setting.n_test, setting.n_train * setting.train_scores)
    fixed = costs.model_bytes(shape, n_predicted) + footprint.scoring_bytes(setting, classifies)
    batches = list(_batches(related, shape, setting))
    n_jobs = Counter(batch.reads_distances for batch in batches)
    if setting.open_ended:
        n_jobs = Counter(dict.fromkeys(n_jobs, _LATER_JOBS))
    by_C = sorted(related.params, key=lambda params: params["C"])
    stage = Measuring(related.kind(**by_C[len(by_C) // 2]), n_jobs, shape, setting)
    spare = setting.memory - stage.nbytes - max(stage.scratch, fixed)
    is_too_large = spare < Room.within(0, shape.n_train, 0).nbytes(shape.n_train)
    if reason := NO_ROOM if is_too_large else _objection_to_size(related, shape, setting):
        yield related.refusal(reason)
        return
    stage.cheap = stage.nbytes > _LARGE and 2 * len(batches) >= cpu_count()
    n_read = 0 if setting.needs_estimator else shape.n_scored
    n_read += shape.n_train * any(map(costs.has_probabilities, related.params))
    for members, _, seed, seconds in batches:
        if seed:
            SeedSource.of(setting).move_on()
        room = Room.within(spare // (2 * cpu_count()), shape.n_train, n_read * (len(members) > 1))
        if setting.needs_estimator:  # which predicts by libsvm
            seconds += len(members) * 2 * shape.n_train * shape.n_scored * shape.exact_seconds
        stage.seconds += seconds
        method, scratch = Solving(setting.needs_estimator, room, seed), room.nbytes(shape.n_train)
        yield Group(method, tuple(members), (stage,), seconds, fixed + scratch, slices_X=False)


def _objection_to_size(related: CandidateGroup, shape: Shape, setting: Setting) -> str | None:
    if not costs.gains(related.params, shape):
        return TINY_CLASSES
    seconds = sum(costs.plain_seconds(params, shape) for params in related.params)
    # Behind a pipeline's varied transformers, candidates are planned a few at a time.
    in_all = setting.kept[Shape] = setting.kept.get(Shape, 0.0) + seconds * setting.n_splits
    if in_all < min(first_use.loading_seconds(), first_use.COMPILE_SECONDS):
        return TOO_SHORT
    return first_use.objection(KERNELS, seconds, setting)


def _batches(related: CandidateGroup, shape: Shape, setting: Setting) -> Iterator[Batch]:
    """Split each kernel's members into jobs, so that long fits run beside each other."""
    alike: dict[tuple[Hashable, ...], list[tuple[int, Params]]] = defaultdict(list)
    base = related.kind()
    for index, params in zip(related.members, related.params, strict=True):
        draws = costs.has_probabilities(params) and params["random_state"] is None
        seed = SeedSource.of(setting).seed_of(index, base, params) if draws else None
        own = (params[name] for name in PARAMETERS[params["kernel"]])
        alike[params["kernel"] == "rbf", seed, params["kernel"], *own].append((index, params))
    shared = costs.kernel_seconds(shape)
    for key, found in alike.items():
        reads_distances, seed = key[0] is True, key[1] if isinstance(key[1], Seed) else None
        members: list[int] = []
        seconds = shared
        for index, params in sorted(found, key=lambda each: each[1]["C"]):
            own_seconds = costs.solving_seconds(params, shape)
            if members and seconds + own_seconds > max(_JOB_SECONDS, 8 * shared):
                yield Batch(members, reads_distances, seed, seconds)
                members, seconds = [], shared
            members, seconds = [*members, index], seconds + own_seconds
        yield Batch(members, reads_distances, seed, seconds)


kernel_groups = KnownEstimators(
    module="sklearn.svm",
    types=("SVC", "SVR"),
    known=KNOWN,
    fit_params=frozenset({"sample_weight"}),
    objection=lambda params, _: objection(params),
    shared=lambda _: (),
    groups=_groups,
)
