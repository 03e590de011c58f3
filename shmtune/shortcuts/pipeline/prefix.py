"""Fits a run of a pipeline's transformers on a fold, and passes the fold through them."""

import sys
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from shmtune.folds.fold import Fold, Stage
from shmtune.folds.problem import count_bytes
from shmtune.folds.sklearn_private import count_rows
from shmtune.records import ProgressCallback
from shmtune.shortcuts.contract import Declined
from shmtune.shortcuts.draws import Seed, drawing_from
from shmtune.shortcuts.equality import digest
from shmtune.shortcuts.pipeline.repeating import (
    WRITES,
    Chain,
    Input,
    is_foreign,
    may_draw,
    may_write,
)
from shmtune.shortcuts.pipeline.replay import replay
from shmtune.shortcuts.pipeline.steps import Step, params_under

NAME = "pipeline"


class Needs(NamedTuple):
    """What a search wants of its transformers, beside the rows to fit on and to test on."""

    train_scores: bool
    estimators: bool
    memory: int  # bytes that one stage may make
    seed: Seed  # for steps that draw from the global generators


class Transformed(NamedTuple):
    train: Any  # from `fit_transform`
    test: Any
    stop: Any  # None without early stopping
    scored: Any  # the training rows from `transform`, which may differ; None without train scores
    steps: dict[str, Any]  # fitted, by path, from the pipeline's first; empty unless needed
    is_copy: bool  # the rows are known to share no memory with those that the pipeline is given
    resampled: tuple[Any] | None  # the targets of `train`, if a sampler has made other ones

    @property
    def nbytes(self) -> int:
        sides = self.train, self.test, self.stop, self.scored
        return sum(count_bytes(X) for X in sides if X is not None)

    def check_size(self, room: int) -> None:
        if 2 * self.nbytes > room:  # it is held twice while it moves to shared memory
            raise Declined(
                "the transformed fold is too large to keep in memory; raise memory_limit"
            )

    def onto(self, fold: Fold, last: str) -> Fold:
        """The fold as the step at the path `last` sees it."""
        if self.resampled:
            fold = fold.replace(y_train=self.resampled[0], resampled=True)
        return fold.replace(
            X_train=self.train,
            X_test=self.test,
            X_stop=self.stop,
            X_scored=self.scored,
            shared_steps=self.steps,
            derived=self,
            fit_params=params_under(last, fold.original().fit_params),
            stop_params=params_under(last, fold.original().stop_params),
        )


@dataclass(eq=False)
class Prefix(Stage):
    steps: Sequence[Step]
    last: str  # the path of the pipeline's last step
    needs: Needs
    key: Hashable
    own_seconds: float  # a guess at the time of its steps, without that of its readers
    nbytes: int
    scratch: int
    label = "transforming"
    shortcut = NAME
    replaces_X = True

    def make(self, fold: Fold, on_progress: ProgressCallback) -> Transformed:
        made = transform(self.steps, fold, self.needs)
        made.check_size(self.needs.memory)
        return made

    def apply(self, made: Transformed, fold: Fold) -> Fold:
        return made.onto(fold, self.last)


def transform(steps: Sequence[Step], fold: Fold, needs: Needs) -> Transformed:
    """Fit the steps and pass each side of the fold through them, or decline if that is inexact."""
    fitted = {step.path: step.build() for step in steps}
    n_rows = sys.maxsize if any(step.resamples for step in steps) else count_rows(fold.X_train)
    if not any(may_draw(each, n_rows) for each in fitted.values()):
        return _transform(steps, fitted, fold, needs, False)
    # The user's code is never run on the caller's threads, and may itself run a search on some.
    is_known = not any(map(is_foreign, fitted.values()))
    seed = needs.seed.on(fold, steps[0].path)
    with drawing_from(seed, may_be_on_threads=is_known, on_draw=fold.on_draw):
        return _transform(steps, fitted, fold, needs, True)


def _transform(
    steps: Sequence[Step], fitted: dict[str, Any], fold: Fold, needs: Needs, draws: bool
) -> Transformed:
    side = "train"

    def replayed(head: Transformed) -> Any:
        return getattr(head, side)

    heads = list(filter(None, (fold.derived.get(number) for number in steps[0].heads)))
    for head in heads:
        replay(fitted[steps[0].path], steps[0].path, head.steps, partial(replayed, head))
    # A write would reach the rows behind an earlier stage, a head, or the scorer's training rows.
    is_seen = not fold.whole or bool(heads) or (needs.estimators and needs.train_scores)
    given, writes = Input(holds_copies(fold), is_seen), any(map(may_write, fitted.values()))
    with _unchanged(fold.X_train) if writes and is_seen and not given.is_copy else nullcontext():
        train, y = _fit(steps, fitted, fold)
    chain = Chain([fitted[step.path] for step in steps if not step.resamples], given, draws)
    side = "test"
    test = chain.transform(fold.X_test)
    side = "stop"
    stop = chain.transform(fold.X_stop) if fold.stopping else None
    side, scored = "scored", None
    if needs.train_scores:
        with _unchanged(train) if writes else nullcontext():  # it may be the rows passed here
            scored = chain.transform(fold.X_train if fold.whole else fold.X_scored)
    kept = fold.shared_steps | fitted if needs.estimators else {}
    is_copy = not writes and _is_new(train, fold.X_train) and _is_new(test, fold.X_test)
    resampled = (y,) if fold.resampled or any(step.resamples for step in steps) else None
    return Transformed(train, test, stop, scored, kept, given.is_copy or is_copy, resampled)


def holds_copies(fold: Fold) -> bool:
    """Tell whether a plain fit would make the fold's transformed rows anew for every call."""
    return isinstance(fold.derived, Transformed) and fold.derived.is_copy


def _is_new(out: Any, X: Any) -> bool:
    return type(out) is np.ndarray and out is not X and out.flags.owndata


@contextmanager
def _unchanged(X: Any) -> Iterator[None]:
    before = digest(X)
    yield
    if digest(X) != before:
        raise Declined(WRITES)


def _fit(steps: Sequence[Step], fitted: dict[str, Any], fold: Fold) -> tuple[Any, Any]:
    X, y, fit_params = fold.X_train, fold.y_train, fold.original().fit_params
    before = digest((y, fit_params))
    for step in steps:
        transformer, params = fitted[step.path], params_under(step.path, fit_params)
        if step.resamples:
            X, y = transformer.fit_resample(X, y)
        elif hasattr(transformer, "fit_transform"):
            X = transformer.fit_transform(X, y, **params)
        else:
            X = transformer.fit(X, y, **params).transform(X)
        if step.closes:
            check_is_fitted(transformer)
    if digest((fold.y_train, fit_params)) != before:
        raise Declined("a transformer writes into y or into a parameter of fit")
    return X, y
