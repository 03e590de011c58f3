"""Keeps workers supplied with a proposer's candidates, and races each against the best so far."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from shmtune.engine.context import Hooks
from shmtune.engine.engine import Engine
from shmtune.search.bayes.proposer import Proposer
from shmtune.search.paired_test import Noise
from shmtune.shortcuts.contract import Group

# Higher than in a race of a fixed list: what is pruned here makes room for another candidate.
LEVEL = 0.2
RECENT = 20  # candidates from which the noise is judged


@dataclass
class _OpenCandidate:
    groups: list[Group]
    n_queued: int = 0  # splits


class AskAndTell:
    """Asks for a candidate whenever a worker could soon be idle, and tells each one's score."""

    def __init__(
        self,
        engine: Engine,
        proposer: Proposer,
        racing: bool,
        hooks: Callable[[int], Hooks | None],  # of a candidate's number
    ) -> None:
        self._engine, self._trials, self._proposer = engine, engine.trials, proposer
        self._racing, self._hooks = racing, hooks
        self._n_splits = engine.trials.n_splits
        self._open: dict[int, _OpenCandidate] = {}
        self._best: int | None = None
        self._recent: list[int] = []  # that have ended after two splits or more

    def run(self) -> None:
        while self._open or not self._proposer.finished:
            self._feed()
            self._engine.step()
            for member in list(self._open):
                self._review(member)

    def _feed(self) -> None:
        engine, proposer = self._engine, self._proposer
        while (
            engine.pool.hungry and (params := proposer.take(wait=not engine.pool.busy)) is not None
        ):
            (member,) = engine.add([params], 0, self._hooks(len(self._trials.candidates)))
            self._open[member] = _OpenCandidate(engine.group([member]))
            self._review(member)
        if engine.context.n_workers > 1:  # one worker waits for each score, so that a run repeats
            proposer.prepare(math.ceil(engine.context.n_workers / 2))

    def _review(self, member: int) -> None:
        candidate, scores = self._open[member], self._trials.leading_scores(member)
        if len(scores) == self._n_splits:
            self._close(member, self._trials.means[member])
        elif len(scores) < candidate.n_queued:
            return
        elif not self._racing or (self._best is None and member == min(self._open)):
            self._queue(candidate, self._n_splits)
        elif not scores:
            self._queue(candidate, 1)
        elif self._best is not None:
            self._race(member, scores, self._best)
        elif len(self._open) > 2 * self._engine.context.n_workers:
            # Too many wait for the oldest candidate to finish, and TPE has no score meanwhile.
            self._queue(candidate, self._n_splits)

    def _race(self, member: int, scores: list[float], best: int) -> None:
        rival = self._trials.leading_scores(best)
        others = [self._trials.leading_scores(each) for each in self._recent if each != best]
        noise = Noise(others, rival, or_rivals=True)
        deficit = (sum(rival[: len(scores)]) - sum(scores)) / len(scores)
        if noise.shows_beaten(scores, rival, LEVEL):
            self._trials.prune(member)
            self._close(member, self._trials.means[best] - deficit)
        elif deficit < 0 and len(scores) > 1:  # a likely leader should finish before the time is up
            self._queue(self._open[member], self._n_splits)
        else:
            self._queue(self._open[member], len(scores) + 1)

    def _queue(self, candidate: _OpenCandidate, upto: int) -> None:
        self._engine.queue(candidate.groups, range(candidate.n_queued, upto))
        candidate.n_queued = upto

    def _close(self, member: int, score: float) -> None:
        del self._open[member]
        self._proposer.tell(member, score)
        means = self._trials.means
        if len(self._trials.leading_scores(member)) > 1:
            self._recent = [*self._recent[1 - RECENT :], member]
        if not math.isnan(mean := means.get(member, math.nan)):
            self._best = member if self._best is None or mean > means[self._best] else self._best
