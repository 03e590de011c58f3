"""The stages of a meta-estimator: its inner fits, and then each inner stage for all of them."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from shmtune.folds.contents import objects_in
from shmtune.folds.fold import Fold, Stage
from shmtune.folds.inner import InnerFold, RecordedFit
from shmtune.records import Activity, ProgressCallback
from shmtune.shortcuts.contract import Declined
from shmtune.shortcuts.meta.recording import Runner, record

NAME = "wrapper"
NO_ROOM = "the data that the inner fits would share does not fit in memory; raise memory_limit"


class ForEach(NamedTuple):
    """What one stage has made for each inner fit."""

    made: list[Any]
    origins: list[int]  # for each, the fit for which it was first made


@dataclass(frozen=True)
class InnerFits:
    """A fold's inner fits, and what stages have made for them."""

    recorded: list[RecordedFit]
    may_be_whole: bool
    stages: tuple[tuple[Stage, ForEach], ...] = field(default=())

    def fold(self, number: int, outer: Fold) -> Fold:
        """Return a fresh fold for an inner fit, so that the slices of only one are held."""
        fold: Fold = InnerFold(outer, self.recorded[number], number, self.may_be_whole)
        for stage, each in self.stages:
            fold = stage.apply(each.made[number], fold)
        return fold

    def origins(self) -> list[int]:
        """Return for each fit the first one that differs from it in y alone."""
        return [
            at
            if any(each.origins[at] for _, each in self.stages)
            or not fit.has_rows_of(self.recorded[0])
            else 0
            for at, fit in enumerate(self.recorded)
        ]


class Plans(NamedTuple):
    """What the inner candidates were planned for."""

    fit_params: frozenset[str]
    train_scores: bool
    per_class: bool
    exports: bool  # whether the wrapper gets real models
    may_stack: bool  # whether several sets of rows may be predicted as one
    may_be_whole: bool  # false if a step may write, which a pipeline only looks for in slices


@dataclass(eq=False)
class Recording(Stage):
    """Runs the wrapper once, to learn the rows, targets and weights of its inner fits."""

    runner: Runner
    example: Any
    plans: Plans
    key: Hashable
    nbytes: int
    scratch: int
    label = "unwrapping"
    shortcut = NAME
    lasting = True

    def make(self, fold: Fold, on_progress: ProgressCallback) -> list[RecordedFit]:
        plans = self.plans
        fits = record(self.runner, self.example, fold, plans.train_scores, plans.per_class)
        for fit in fits:
            if not plans.fit_params >= {name for name, v in fit.params.items() if v is not None}:
                raise Declined("the wrapper passes unexpected fit parameters to its estimator")
            if plans.exports:  # the models predict for themselves, but a fold needs test rows
                del fit.asked[1:]
            elif len(fit.asked) > 1 and not plans.may_stack:
                raise Declined("the wrapper asks one model about several sets of rows")
        return fits

    def apply(self, made: list[RecordedFit], fold: Fold) -> Fold:
        return fold.replace(derived=InnerFits(made, self.plans.may_be_whole))


class Repeated(Stage):
    """Makes an inner method's stage for each inner fit, or once for those that can share it."""

    def __init__(self, stage: Stage, n_made: int, n_fits: int, room: int) -> None:
        self.stage, self._room = stage, room
        self.label, self.key, self.shortcut = stage.label, stage.key, stage.shortcut
        self.n_parts, self.cheap, self.lasting = stage.n_parts, stage.cheap, stage.lasting
        self.nbytes, self.seconds = n_made * stage.nbytes, n_fits * stage.seconds
        # What is not made in shared memory is held until all of it moves there.
        self.scratch = stage.scratch + self.nbytes - stage.nbytes

    def make(self, fold: Fold, on_progress: ProgressCallback) -> ForEach:
        fits: InnerFits = fold.derived
        origins = fits.origins() if self.stage.reusable else list(range(len(fits.recorded)))
        if self.stage.for_all_folds and fits.fold(0, fold).whole:
            origins = [0] * len(origins)
        made: list[Any] = []
        for number, origin in enumerate(origins):
            inner = fits.fold(number, fold)
            if origin != number:
                made.append(self.stage.reuse(made[origin], inner))
                continue
            made.append(self.stage.make(inner, share_of(on_progress, number, len(origins))))
            if number == 0 and _count_bytes(made[0]) * len(set(origins)) > self._room:
                raise Declined(NO_ROOM)
        return ForEach(made, origins)

    def fill(self, made: ForEach, part: int, fold: Fold, on_progress: ProgressCallback) -> None:
        for number in sorted(set(made.origins)):
            progress = share_of(on_progress, number, len(made.origins))
            self.stage.fill(made.made[number], part, fold.derived.fold(number, fold), progress)

    def apply(self, made: ForEach, fold: Fold) -> Fold:
        fits: InnerFits = fold.derived
        stages = (*fits.stages, (self.stage, made))
        return fold.replace(derived=InnerFits(fits.recorded, fits.may_be_whole, stages))


def share_of(on_progress: ProgressCallback, number: int, n_fits: int) -> ProgressCallback:
    """Return a callback that reports one inner fit's progress as a share of all of them."""
    return partial(_report, on_progress, number, n_fits)


def _report(
    on_progress: ProgressCallback,
    number: int,
    n_fits: int,
    activity: Activity,
    done: int = 0,
    total: int = 0,
) -> None:
    on_progress(activity, number * total + done, n_fits * total)


def _count_bytes(made: Any) -> int:
    return sum(each.nbytes for each in objects_in(made) or () if isinstance(each, np.ndarray))
