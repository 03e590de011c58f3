"""Works out each step's learning rate, the penalty that accrues, and when training ends."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from shmtune.linear.records import BLOCK, HINGE, LOGISTIC, POISSON, SQUARED, Vector
from shmtune.linear.settings import Settings
from shmtune.linear.visits import RowTotals

# The first rate, times a row's mean squared norm. A flatter loss can take a longer step.
_FIRST_RATE = {LOGISTIC: 1.0, HINGE: 0.5, SQUARED: 0.25, POISSON: 0.25}
# L2 makes the rate fall. Where it dwarfs the data, the intercept must still learn at that rate.
_PENALTY_FLOOR = 10
# A stream's end is unknown, so its rate falls as it goes: to half after a step per feature.
_HALVING_STEPS = (1000, 100_000)
MOST_GROWTH = math.exp(20)  # of raw values, before the penalty is applied: far from float32's limit


class PendingPenalty(NamedTuple):
    """Holds the penalty that has yet to be applied to the raw values. See `kernel`."""

    growth: float = 1.0
    threshold: float = 0.0


class Rates(NamedTuple):
    """Gives the learning rate as a function of the steps taken, before any cooling."""

    settings: Settings
    first: float
    intercept_square: float
    halving: float  # steps; inf but for a stream

    @classmethod
    def of(
        cls, settings: Settings, totals: RowTotals, n_features: int, n_workers: int, stream: bool
    ) -> Self:
        square, floor = float(settings.fit_intercept), _PENALTY_FLOOR * settings.l2
        if settings.schedule == "auto" and totals.squares:
            # In step with the scale of X, and quick enough to keep up with uncentred features.
            of_row = totals.squares / totals.weight / (4 * n_workers)
            square *= max(totals.squares / totals.nonzeros, of_row, floor)
        size = max(totals.squares / totals.weight + square, floor)
        if settings.loss == POISSON:
            size *= totals.targets / totals.weight
        first = settings.eta0 or _FIRST_RATE[settings.loss] / (size or 1.0)
        if settings.schedule == "optimal":
            first = settings.alpha**-0.25  # Bottou's heuristic, as in scikit-learn
        halving = float(np.clip(n_features, *_HALVING_STEPS)) if stream else math.inf
        return cls(settings, first, square, halving)

    def at(self, steps: Vector) -> Vector:
        settings, first = self.settings, self.first
        if settings.schedule == "constant":
            return np.full(len(steps), first)
        if settings.schedule == "invscaling":
            return first / (steps + 1) ** settings.power_t
        if settings.schedule == "optimal":
            return first / (1 + first * settings.alpha * steps)
        return first / (1 + first * settings.l2 * steps + np.sqrt(steps / self.halving))

    def longest_block(self, steps: int) -> int:
        """How many steps from here on can pass before raw values have grown by `MOST_GROWTH`."""
        each = math.log1p(self.at(np.array([steps]))[0] * self.settings.l2)
        return max(1, int(math.log(MOST_GROWTH) / max(each, 1e-9)))


class Epochs:
    """Counts epochs until the loss stalls. With "auto", as many again cool the rate to zero."""

    def __init__(self, settings: Settings, n_workers: int, stream: bool) -> None:
        self._settings, self._n_workers = settings, n_workers
        self._cools = settings.schedule == "auto" and not stream
        self._end = 1 if stream else settings.max_iter
        self._cool_from = self._end // 2
        self._best, self._stale = math.inf, 0
        self.done = 0
        self.stalled = False

    def __iter__(self) -> Iterator[int]:
        while self.done < self._end:
            yield self.done
            self.done += 1

    def cooling(self, through: Vector) -> Vector | float:
        """The factor on the rate, at these fractions of the present epoch."""
        if not self._cools or self.done < self._cool_from:
            return 1.0
        left = (self._end - self.done - through) / (self._end - self._cool_from)
        # Replicas shorten steps, which favours the penalty, until the rate is that much lower.
        return left**2 / self._n_workers ** (1 - left)

    @property
    def resets_l1(self) -> bool:
        """Whether to apply the penalty now, so that L1 forgets how far inside zero weights are.

        What was run up at a high rate would take long to work off at a low one. But each time costs
        a pass over the weights, and near the end it would let noise lift them off zero.
        """
        if self._cools and self.done >= self._cool_from:
            return self.done in (self._cool_from, (self._cool_from + self._end) // 2)
        return self.done.bit_count() == 1 and 2 * self.done <= self._end

    def report(self, loss: float) -> None:
        """Take the mean loss of the present epoch."""
        if self._settings.tol is None or self.stalled:
            return
        self._stale = self._stale + 1 if loss > self._best - self._settings.tol else 0
        self._best = min(self._best, loss)
        self.stalled = self._stale >= self._settings.patience
        if self.stalled and not self._cools:
            self._end = self.done + 1
        elif self.stalled and self.done < self._cool_from:
            self._cool_from, self._end = self.done + 1, 2 * (self.done + 1)


def cut_epoch(n: int, length: int, steps: int, rates: Rates, epochs: Epochs) -> Vector:
    """Return an epoch's blocks, each with the rate of its middle step."""
    first = np.arange(0, n, length)
    if not steps:  # where a rate falls fastest, blocks start from one step and double
        first = np.union1d(first, 1 << np.arange((length - 1).bit_length()))
    blocks = np.zeros(len(first), BLOCK)
    blocks["first"] = first
    blocks["count"] = count = np.append(first[1:], n) - first
    middle = first + (count - 1) / 2
    blocks["rate"] = rates.at(steps + middle) * epochs.cooling(middle / n)
    return blocks


def accrue_penalty(
    blocks: Vector, pending: PendingPenalty, settings: Settings
) -> tuple[Vector, PendingPenalty]:
    """Write the pending penalty into as many blocks as `MOST_GROWTH` allows.

    Return those blocks, and the penalty that is pending after them.

    It is known beforehand, so workers need not agree on it as they go.
    """
    logs = blocks["count"] * np.log1p(blocks["rate"] * settings.l2)
    room = math.log(MOST_GROWTH / pending.growth)
    blocks = blocks[: np.searchsorted(np.cumsum(logs), room) + 1]
    logs = logs[: len(blocks)]
    growth = pending.growth * np.exp(np.cumsum(np.append(0, logs)))
    # Each step adds rate * l1 * growth: a geometric series, or with no L2 a flat one.
    spans = np.expm1(logs) / settings.l2 if settings.l2 else blocks["count"] * blocks["rate"]
    threshold = np.cumsum(np.append(pending.threshold, settings.l1 * growth[:-1] * spans))
    blocks["growth"], blocks["threshold"] = growth[:-1], threshold[:-1]
    return blocks, PendingPenalty(float(growth[-1]), float(threshold[-1]))
