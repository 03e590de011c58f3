"""Runs candidates split by split, and prunes those that are beaten.

Each look waits for all the scores that it reads, so no order of finishing can change it.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from shmtune.engine.engine import Engine
from shmtune.engine.grouping import GOLDEN
from shmtune.search.paired_test import beaten, by_rank, first_look

FIRST_WAVES = (1, 4, 8, 16)
WAVE = 32
RESTARTS = 3  # of a race whose leaders fail; more would be wasted on a split that fails for all


class RaceGroup(NamedTuple):
    """Names candidates that compete with each other, by their places in a batch."""

    places: range
    n_kept: int = 1


def race(engine: Engine, waves: Sequence[list[int]], n_kept: int) -> None:
    """Run the candidates wave by wave, and prune those that cannot be among the `n_kept` best.

    If a leader that has beaten others fails later, the others race again.
    """
    trials, failed = engine.trials, _Race(engine, n_kept).run(waves)
    for _ in range(RESTARTS):
        if not failed:
            return
        waves = [_without(wave, failed) for wave in waves]
        for member in (member for wave in waves for member in wave):
            trials.reopen(member)
        failed = _Race(engine, n_kept).run(waves)


def in_waves(members: Sequence[int], first: int | None) -> list[list[int]]:
    """Cut the candidates into waves that each sample the whole grid, with `first` in front.

    Some then finish before others begin, which suits a search that may be cut off.
    """
    spread = sorted(members, key=lambda member: (member != first, member * GOLDEN % 1))
    waves, sizes, start = [], iter(FIRST_WAVES), 0
    while start < len(spread):
        waves.append(spread[start : start + next(sizes, WAVE)])
        start += len(waves[-1])
    return waves


class _Race:
    def __init__(self, engine: Engine, n_kept: int) -> None:
        self._engine, self._n_kept = engine, n_kept
        self._finished: list[int] = []  # against whom later waves race too
        self._leaders: set[int] = set()  # who were ahead when another was pruned

    def run(self, waves: Sequence[list[int]]) -> list[int]:
        """Return the candidates that have failed, if one of them had beaten another."""
        for wave in waves:
            self._finished += self._survivors(wave)
        self._engine.drain()
        failed = [each for wave in waves for each in wave if self._engine.trials.has_failed(each)]
        return failed if self._leaders.intersection(failed) else []

    def _survivors(self, alive: list[int]) -> list[int]:
        """Their last splits are queued, but may not have been scored yet."""
        rivals, n_splits = self._finished, self._engine.trials.n_splits
        ahead: list[int] = []  # they have led, and go to the end without waiting for the others
        done = 0
        for upto in range(first_look(n_splits), n_splits):
            if len(alive) + len(rivals) <= self._n_kept:
                break
            self._queue(_without(alive, ahead), range(done, upto))
            scores, done = self._scores([*rivals, *alive], upto), upto
            losers = _without(beaten(scores, self._n_kept), [*rivals, *ahead])
            for loser in losers:
                self._engine.trials.prune(loser)
            self._leaders.update(by_rank(scores)[: self._n_kept] if losers else ())
            alive = _without(alive, losers)
            if not ahead and not rivals:  # so that a search that is interrupted has a winner
                ahead = by_rank(scores)[:1]
                self._queue(ahead, range(done, n_splits))
        self._queue(_without(alive, ahead), range(done, n_splits))
        return alive

    def _queue(self, members: list[int], splits: range) -> None:
        self._engine.queue(self._engine.group(members), splits)

    def _scores(self, members: list[int], n_splits: int) -> dict[int, list[float]]:
        """On the first splits, once they are all in."""
        scores_of = self._engine.trials.leading_scores
        for member in members:
            while len(scores_of(member)) < n_splits:
                self._engine.step()
        return {member: scores_of(member)[:n_splits] for member in members}


def _without(members: Sequence[int], others: Collection[int]) -> list[int]:
    left_out = set(others)
    return [member for member in members if member not in left_out]
