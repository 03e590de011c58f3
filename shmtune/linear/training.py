"""Runs the epochs of a fit, or the one pass of a `partial_fit`."""

import math
import sys
import time
from typing import Any

import numpy as np

from shmtune.linear.records import HINGE, LOGISTIC, POISSON, SQUARED, Rows, Rule, Vector
from shmtune.linear.scan import scan_rows
from shmtune.linear.schedule import (
    MOST_GROWTH,
    Epochs,
    PendingPenalty,
    Rates,
    accrue_penalty,
    cut_epoch,
)
from shmtune.linear.settings import Settings
from shmtune.linear.threads import ThreadGroup
from shmtune.linear.visits import RowTotals, as_given, by_content, draw_order, lay_out
from shmtune.linear.weights import Diverged, InPlace, WeightKeys, Weights

_BLOCK_NONZEROS = 1 << 15  # enough work to pay for a block's exchange of hot weights
_BLOCK_ROWS = (64, 1024)
_FEWEST_BLOCKS = 8  # per worker and epoch, so that each sees the others' steps and the rate falls
_BLOWN_UP = 1e6  # times the loss of predicting zero


class SgdTraining:
    """Prepares the rows of one call, and trains linear functions on them.

    A stream is the one pass of a `partial_fit`, with more to follow.
    """

    def __init__(
        self,
        settings: Settings,
        X: Any,
        y: Vector,
        sample_weight: Vector,
        threads: ThreadGroup,
        seen: RowTotals | None,
    ) -> None:
        """`seen` is what the stream has had before these rows, or None for a whole fit."""
        self._settings, self._threads, self._stream = settings, threads, seen is not None
        matrix, measured = scan_rows(X, y, threads)
        if settings.shuffle and not self._stream:
            chosen, weights = by_content(measured["digest"], sample_weight)
        else:
            chosen, weights = as_given(sample_weight)
        y = y[chosen]
        with np.errstate(over="ignore", invalid="ignore"):
            self.totals = (seen or RowTotals()).plus(measured.take(chosen), y, weights)
        if not np.isfinite(self.totals).all():
            raise ValueError("The squares of X or y overflow. Scale them, as StandardScaler does.")
        visits = lay_out(matrix, chosen, y, weights * (self.totals.rows / self.totals.weight))
        self._rows = Rows(matrix.data, matrix.indices, visits)
        self._rates = Rates.of(settings, self.totals, matrix.n_features, threads.size, self._stream)
        self._row_length = max(1.0, self.totals.nonzeros / self.totals.weight)
        self.n_visits = len(visits)

    def first_intercept(self, positive: float) -> float:
        """The best intercept for weights of zero, which "auto" would be slow to walk to."""
        settings, visits = self._settings, self._rows.visits
        if settings.schedule != "auto" or not settings.fit_intercept or settings.loss == HINGE:
            return 0.0
        mean = self.totals.targets / self.totals.weight
        if settings.loss == LOGISTIC:
            inside = float(np.sum(visits["weight"] * (visits["target"] == positive)))
            return math.log((inside + 0.5) / (visits["weight"].sum() - inside + 0.5))
        return mean if settings.loss == SQUARED else math.log(mean or 0.5 / len(visits))

    def run(
        self,
        weights: Weights,
        part: WeightKeys,
        positive: float,
        steps: int,
        random: np.random.Generator,
    ) -> Epochs:
        """Train one linear function that has had `steps` steps.

        Ctrl-C leaves true weights too where they are in place, and so have no other copy.
        """
        settings, threads, n = self._settings, self._threads, self.n_visits
        length = self._block_length(steps)
        runner = weights.runner(part, self._rule(positive), self._rows, length, threads)
        most = threads.size * max(1, int(weights.round_nonzeros / (length * self._row_length)))
        epochs = Epochs(settings, threads.size, self._stream)
        pending, rows, loss = PendingPenalty(), self._rows, 0.0
        try:
            for epoch in epochs:
                began, loss = time.perf_counter(), 0.0
                if settings.shuffle:
                    rows = Rows(*rows[:3], *draw_order(n, random))
                waiting = cut_epoch(n, length, steps + epoch * n, self._rates, epochs)
                resets = epochs.resets_l1 and pending.threshold > 0
                while len(waiting):
                    if resets or pending.growth >= MOST_GROWTH:
                        due, pending, resets = pending, PendingPenalty(), False
                        weights.apply_penalty(part, due, threads)
                    blocks, pending = accrue_penalty(waiting[:most], pending, settings)
                    loss += runner(rows, blocks) / n
                    waiting = waiting[len(blocks) :]
                    if not math.isfinite(loss):
                        raise Diverged
                epochs.report(loss)
                self._tell(epoch, loss, time.perf_counter() - began)
        except KeyboardInterrupt:
            if isinstance(weights, InPlace) and not weights.apply_penalty(part, pending, threads):
                raise Diverged from None
            raise
        if not weights.apply_penalty(part, pending, threads) or self._has_blown_up(loss):
            raise Diverged
        return epochs

    def _rule(self, positive: float) -> Rule:
        settings, square = self._settings, self._rates.intercept_square
        plain, gain = settings.schedule != "auto", float(self._threads.size)
        return Rule(settings.loss, positive, settings.l1, settings.l2, square, plain, gain)

    def _block_length(self, steps: int) -> int:
        length = int(np.clip(_BLOCK_NONZEROS / self._row_length, *_BLOCK_ROWS))
        few = self.n_visits // (_FEWEST_BLOCKS * self._threads.size)
        return max(1, min(length, few, self._rates.longest_block(steps)))

    def _has_blown_up(self, loss: float) -> bool:
        """Plain steps on an unbounded gradient can be far on their way to inf, but not there."""
        plain = self._settings.schedule != "auto" and self._settings.loss in (SQUARED, POISSON)
        squares = self.totals.target_squares / self.totals.weight
        of_zero = squares + 1 if self._settings.loss == POISSON else squares or 1
        return plain and loss > _BLOWN_UP * of_zero

    def _tell(self, epoch: int, loss: float, seconds: float) -> None:
        if self._settings.verbose:
            print(f"Epoch {epoch + 1}: loss {loss:.6g}, {seconds:.2f} s", file=sys.stderr)
