"""Lets vectorisers that keep the same terms on a fold share all the work that follows them.

Whether a `max_df` removes anything shows only on the fold. So candidates that differ in such limits
alone, its variants, are planned as one. Each later stage and the method then run once for each
distinct matrix.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from shmtune.folds.fold import Fold, Stage
from shmtune.records import ProgressCallback
from shmtune.shortcuts.contract import Declined, Fitted
from shmtune.shortcuts.wrapper import Wrapper


class ForVariants(NamedTuple):
    """What one stage has made for each distinct variant."""

    made: dict[int, Any]
    origins: list[int | str]  # for each variant, the first with its matrices, or why it has none


class Variants(NamedTuple):
    """What the stages so far have made for the variants."""

    origins: list[int | str]
    stages: tuple[tuple[Stage, dict[int, Any]], ...]

    @staticmethod
    def after(stage: Stage, each: ForVariants, fold: Fold) -> Fold:
        """Return the fold with one more stage, which is applied once a variant is chosen."""
        earlier = fold.derived.stages if isinstance(fold.derived, Variants) else ()
        return fold.replace(derived=Variants(each.origins, (*earlier, (stage, each.made))))

    def folds(self, fold: Fold) -> Iterator[tuple[int, Fold]]:
        """Yield each distinct variant's number, and the fold as it sees it."""
        for number in self.stages[0][1]:
            own = fold
            for stage, made in self.stages:
                own = stage.apply(made[number], own)
            yield number, own


class ForEachVariant(Stage):
    """Makes a later stage for each distinct variant."""

    def __init__(self, stage: Stage, n_variants: int) -> None:
        self.stage = stage
        self.label, self.key, self.shortcut = stage.label, stage.key, stage.shortcut
        self.n_parts, self.cheap, self.lasting = stage.n_parts, stage.cheap, stage.lasting
        self.nbytes, self.seconds = n_variants * stage.nbytes, n_variants * stage.seconds
        self.scratch, self.replaces_X = stage.scratch + self.nbytes - stage.nbytes, stage.replaces_X

    def make(self, fold: Fold, on_progress: ProgressCallback) -> ForVariants:
        variants: Variants = fold.derived
        made = {number: self.stage.make(own, on_progress) for number, own in variants.folds(fold)}
        return ForVariants(made, variants.origins)

    def fill(self, made: ForVariants, part: int, fold: Fold, on_progress: ProgressCallback) -> None:
        for number, own in fold.derived.folds(fold):
            self.stage.fill(made.made[number], part, own, on_progress)

    def apply(self, made: ForVariants, fold: Fold) -> Fold:
        return Variants.after(self.stage, made, fold)


@dataclass(frozen=True)
class OncePerMatrix(Wrapper):
    """Runs a method once for each distinct variant. Its members come variant by variant."""

    @property
    def name(self) -> str:
        return self.inner.name

    def fit(
        self, estimators: Sequence[Any], fold: Fold, on_progress: ProgressCallback
    ) -> Iterator[Fitted]:
        variants: Variants = fold.derived
        size = len(estimators) // len(variants.origins)
        for number, own in variants.folds(fold):
            starts = [at * size for at, origin in enumerate(variants.origins) if origin == number]
            for fitted in self.inner.fit(estimators[starts[0] :][:size], own, on_progress):
                places = fitted.position, *fitted.twins
                first, *twins = (start + place for start in starts for place in places)
                yield replace(fitted, position=first, twins=tuple(twins), fold=fitted.fold or own)
        for origin in variants.origins:
            if isinstance(origin, str):
                raise Declined(origin)
