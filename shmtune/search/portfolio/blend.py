"""Chooses the candidates of several searches that make one model, within the time to fit them."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import get_scorer

from shmtune.folds.fold import Rows
from shmtune.folds.scoring import quickened
from shmtune.search.portfolio.family import Family
from shmtune.search.selection import Array, select
from shmtune.search.voting import blendable, judge_of

_PER_FAMILY = 4  # candidates that may be in a blend
_STEPS = 20  # so no weight is under a twentieth


class Member(NamedTuple):
    """A candidate that is in the model."""

    family: Family
    candidate: int
    weight: float = 1


class FinalFits(NamedTuple):
    """What is asked of each member after the search, relative to its fit on one split."""

    sizes: Sequence[float]  # of each fit, in that split's training rows
    predicted: float  # rows, in that split's scored rows
    n_threads: int
    overhead: float  # seconds to prepare the rows of those fits

    def seconds(self, fit: float, score: float, family: Family) -> float:
        """Guess the time for a member that takes so long on a split."""
        speed = math.sqrt(self.n_threads) if family.growth == 1 else 1  # an SVM has one thread
        fitting = fit * sum(size**family.growth for size in self.sizes) / speed
        return self.overhead + family.saving + fitting + score * self.predicted

    def of(self, member: Member) -> float:
        """Guess a member's time."""
        return self.seconds(*member.family.seconds_of(member.candidate), member.family)


def blend_of(
    families: Sequence[Family], y: Array, rows: Rows, fits: FinalFits, seconds: float
) -> list[Member]:
    """Return the best blend on these rows that can be fitted in time, its heaviest member first.

    That member stays, however long it takes.
    """
    pool = [
        Member(each, candidate) for each in families for candidate in each.leaders[:_PER_FAMILY]
    ]
    predictions = {place: _predictions(each, rows) for place, each in enumerate(pool)}
    predictions = {at: each for at, each in predictions.items() if np.isfinite(each).all()}
    costs = [fits.of(each) for each in pool]
    while predictions:
        counts = _select(families[0], predictions, y[rows], _STEPS).counts
        heaviest, *others = (place for place, _ in counts.most_common())
        if not others or sum(costs[place] for place in counts) <= seconds:
            total = counts.total()
            return [pool[at]._replace(weight=n / total) for at, n in counts.most_common()]
        dearest = max(others, key=lambda place: costs[place] / counts[place])
        spare = seconds - costs[heaviest]
        predictions = {
            place: each
            for place, each in predictions.items()
            if place == heaviest or (place != dearest and costs[place] <= spare)
        }
    return []


def best_on(family: Family, y: Array, rows: Rows) -> Member:
    """Return the candidate that is best on these rows alone."""
    predictions = {
        each: _predictions(Member(family, each), rows) for each in sorted(family.leaders)
    }
    return Member(family, _select(family, predictions, y[rows], 1).single)


def _predictions(member: Member, rows: Rows) -> Array:
    values = member.family.fitted.cv_predictions(member.candidate)[rows]
    return blendable(values, values.ndim == 2 and values.shape[1] > 1)


def _select(family: Family, predictions: dict[int, Array], y: Array, size: int) -> Any:
    classes = np.unique(y) if y.dtype.kind == "i" else None
    judge = judge_of(quickened(get_scorer(family.search.scoring)), y, classes, {})
    with warnings.catch_warnings(action="ignore"):  # the searches have given those that matter
        return select(list(predictions), lambda at, _: predictions[at], y, judge, size)
