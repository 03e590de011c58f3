"""Gives the families' searches turns, and ends them while the final fits still have time.

Each family first tries its openings. Later turns go to the families in proportion to their weight
in the blend so far, and to those whose leader is close to the best.
"""

import logging
import math
import secrets
import time
import warnings
from collections.abc import Callable, Sequence
from itertools import takewhile
from statistics import fmean
from typing import Any

import numpy as np

from shmtune.engine.trials import TrialStore
from shmtune.records import Params
from shmtune.search.base import Turn
from shmtune.search.portfolio.blend import FinalFits, Member, blend_of
from shmtune.search.portfolio.family import Family

# Shares of the budget.
_FOR_BLEND = 0.35  # that the final fits may take, unless the heaviest member needs more
_FOR_OPENINGS = 0.3  # of one family, once another has a result
# Seconds.
_SHORTEST_TURN = 1.5
_LOOK = 0.05  # between two looks at the clock

_LEAST_WEIGHT = 0.03  # by which a family outside the blend still gets turns in a long run
_CLOSE, _WEIGHT_IF_CLOSE = 0.03, 0.5  # a family whose leader is so near the best may yet pass it
_LATEST = 64  # candidates among which a new leader is looked for

log = logging.getLogger(__name__)


class Portfolio:
    """Runs the searches of one or more families on the same splits, and chooses the model.

    With `blends`, the searches must keep their predictions. `budget` is None for no limit, and
    includes the final fits and `closing` seconds after them.
    """

    def __init__(
        self,
        families: Sequence[Family],
        blends: bool,
        budget: float | None,
        fits: FinalFits,
        closing: float,
    ) -> None:
        self.families, self.members = families, list[Member]()
        self._blends, self._budget, self._fits = blends, budget or math.inf, fits
        self._began, self._key = time.monotonic(), secrets.token_hex(8)
        self._deadline = self._began + self._budget - closing
        self.is_stopped = False
        self._choosing = 0.0  # seconds that `_choose` last took

    def run(self, X: Any, y: Any, params: Params, on_opened: Callable[[Family], None]) -> None:
        """Search. If that is interrupted, `members` is still the best model so far."""
        self._arguments = X, y, params
        try:
            for family in takewhile(lambda _: not self.is_stopped, self.families):
                if not self._blends or math.isinf(self._budget):
                    self._take_turn(family, math.inf, math.inf)
                elif not self.members or self._spare() > _SHORTEST_TURN:
                    limit = _FOR_OPENINGS * self._budget if self.members else math.inf
                    n_iter = min(len(family.openings) or 1, family.search.n_iter)
                    self._take_turn(family, math.inf, limit, n_iter=n_iter)
                on_opened(family)
            while self._blends and not self.is_stopped and (turn := self._next_turn()) is not None:
                self._take_turn(*turn, math.inf)
        finally:
            self._choose(max(self._deadline - time.monotonic(), 0))

    def stop(self) -> None:
        """End the search soon, and choose a model whose fits take a share of the time spent."""
        now = time.monotonic()
        self.is_stopped = True
        self._deadline = min(self._deadline, now + _FOR_BLEND * (now - self._began))

    def _next_turn(self) -> tuple[Family, float] | None:
        """Return the family that is furthest behind its share, and the length of its turn."""
        spare, shares = self._spare(), dict.fromkeys(self.families, _LEAST_WEIGHT)
        for member in self.members:
            shares[member.family] += member.weight
        scores = {each: each.best_score for each in self.families if each.leaders}
        for each, score in scores.items():
            is_close = max(scores.values()) - score <= _CLOSE * abs(score)
            shares[each] += _WEIGHT_IF_CLOSE * is_close
        costs = {each: self._candidate_seconds(each) for each in shares if not each.is_over}
        able = [each for each, cost in costs.items() if max(cost, _SHORTEST_TURN / 2) < spare]
        if not able:
            return None
        family = min(able, key=lambda each: (each.seconds + costs[each]) / shares[each])
        return family, max(_SHORTEST_TURN, spare * shares[family] / sum(shares.values()) / 2)

    def _candidate_seconds(self, family: Family) -> float:
        """Guess the time until a candidate like the leader has all its scores."""
        if not family.leaders:  # its openings have failed or were cut short
            return 2 * family.seconds
        n_splits = family.fitted.n_splits_
        one = sum(family.seconds_of(family.leaders[0]))
        return one * math.ceil(n_splits / self._fits.n_threads)

    def _take_turn(self, family: Family, length: float, limit: float, **changes: Any) -> None:
        """After `length`, the turn ends with its next candidate. After `limit`, it ends at once."""
        start = time.monotonic()
        clock = _Clock(self, family, start + length, start + limit)
        if self._blends and math.isfinite(self._budget):
            changes["time_budget"] = max(self._deadline - start, 1e-3)
        is_over = clock.is_over if math.isfinite(self._budget) else lambda _: self.is_stopped
        title = f"{type(family.search).__name__}({family.name})"
        try:
            turn = Turn(
                title, family.openings, is_over, (self._key, family.name) if self._blends else None
            )
            family.run(self._arguments, turn, start - self._began, **changes)
            family.is_over = not clock.has_rung and "n_iter" not in changes
        except (ValueError, MemoryError) as error:
            if not self._blends or (family.history is None and not self.members):
                raise
            warnings.warn(f"The search of {family.name} has ended: {error}", stacklevel=2)
            family.is_over = True
        family.seconds += time.monotonic() - start
        self._choose(_FOR_BLEND * self._budget)
        log.info(
            "%s has had %.1f s, and %.1f s are left to search",
            family.name,
            family.seconds,
            self._spare(),
        )

    def _choose(self, seconds: float) -> None:
        start, families = time.monotonic(), [each for each in self.families if each.leaders]
        if self._blends and families:
            rows = np.concatenate([test for _, test in families[0].search.cv])
            self.members = blend_of(families, self._arguments[1], rows, self._fits, seconds)
        else:
            self.members = [Member(each, each.leaders[0]) for each in families]
        self._choosing = time.monotonic() - start

    def _spare(self, family: Family | None = None, leader: float = 0) -> float:
        """Return the time left to search, if this family's leader needs so long at the end."""
        own = sum(self._fits.of(each) for each in self.members if each.family is family)
        needed = sum(map(self._fits.of, self.members)) - own + max(own, leader)
        needed = min(needed, max(_FOR_BLEND * self._budget, leader, *self._heaviest()))
        return self._deadline - time.monotonic() - needed - 2 * self._choosing

    def _heaviest(self) -> list[float]:
        return [self._fits.of(each) for each in self.members[:1]]


class _Clock:
    """Tells a search when its turn is over."""

    def __init__(self, portfolio: Portfolio, family: Family, end: float, limit: float) -> None:
        self._portfolio, self._family, self._end, self._limit = portfolio, family, end, limit
        self._next_look, self._progress = 0.0, (0, 0)
        self.has_rung = False

    def is_over(self, trials: TrialStore) -> bool:
        now, before = time.monotonic(), self._progress
        self._progress = len(trials.candidates), len(trials.means)
        if self._portfolio.is_stopped or (now > self._end and self._progress != before):
            self.has_rung = True
        elif now >= self._next_look:
            finished = {n: mean for n, mean in trials.means.items() if not trials.has_failed(n)}
            spare = self._portfolio._spare(self._family, self._leader_seconds(trials, finished))
            has_result = bool(self._portfolio.members or finished)
            self.has_rung = has_result and (spare <= 0 or now > self._limit)
            self._next_look = now + max(_LOOK, 20 * (time.monotonic() - now))
        return self.has_rung

    def _leader_seconds(self, trials: TrialStore, finished: dict[int, float]) -> float:
        """Guess the final fits of the leader, or of a dearer candidate that is passing it."""
        best = max(finished, key=finished.__getitem__, default=None)
        rival = [] if best is None else trials.leading_scores(best)
        latest = range(len(trials.candidates))[-_LATEST:]
        scores = {each: trials.leading_scores(each) for each in trials.unfinished(latest)}
        ahead = [
            each
            for each, own in scores.items()
            if own and (best is None or sum(own) >= sum(rival[: len(own)]))
        ]
        guesses = [0.0]
        for candidate in ahead if best is None else [best, *ahead]:
            if made := [each for each in trials.trials_of(candidate) if each.status == "ok"]:
                times = fmean(t.fit_time for t in made), fmean(t.score_time for t in made)
                guesses.append(self._portfolio._fits.seconds(*times, self._family))
        return max(guesses)
