"""Asks Optuna for candidates and tells it their scores, on a thread, so that no fit waits."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from shmtune.checkpoint.checkpoint import Proposals
from shmtune.records import Params
from shmtune.search.bayes.hints import Hints
from shmtune.search.bayes.space import BRANCH, Point, Space
from shmtune.search.bayes.study import Study

N_STARTUP = 10  # scores that TPE waits for, drawing at random meanwhile
N_STARTUP_AFTER_HINTS = 3
N_REPEATS = 3  # of known candidates by TPE, before a new one is drawn at random
N_DRAWS = 10_000  # that find nothing new, after which the space counts as used up


class Proposer:
    """Proposes candidates, none of them twice: stored ones, then hints, then TPE's.

    They are numbered in the order in which they are taken.
    """

    def __init__(
        self, space: Space, hints: Hints, random_state: Any, stored: Proposals | None
    ) -> None:
        self._space, self._rate, self._stored = space, hints.rate, stored
        self._n_iter = space.n_candidates
        earlier = stored.stored if stored else []
        seed = check_random_state(random_state).randint(2**31)
        self._random = np.random.default_rng([seed, len(earlier)])
        initial_candidates = [
            point for each in hints.initial_candidates if (point := space.near(each, self._random))
        ]
        self._points: list[Point] = []
        self._seen: set[tuple[Any, ...]] = set()
        self._n_seen: Counter[int] = Counter()  # by branch
        self._seeing = Lock()
        # These need no study, so the first fits run while Optuna is imported.
        self._known = deque(self._new((*earlier, *initial_candidates)))
        self._n_replayed = len(earlier)
        self._best: tuple[float, Point] | None = None
        self._n_told = 0
        self._thread = ThreadPoolExecutor(1, "shmtune-proposer")
        n_startup = N_STARTUP_AFTER_HINTS if initial_candidates else N_STARTUP
        self._study = self._thread.submit(
            Study, space, n_startup, int(self._random.integers(2**31))
        )
        self._asked: deque[Future[Point | None]] = deque()
        self._told: deque[Future[None]] = deque()
        self._used_up = False

    @property
    def finished(self) -> bool:
        return (self._used_up and not self._known) or len(self._points) >= self._n_iter

    def prepare(self, n_ahead: int) -> None:
        """Have this many proposals under way."""
        n_ahead = min(n_ahead, self._n_iter - len(self._points)) - len(self._known)
        while len(self._asked) < n_ahead:
            self._asked.append(self._thread.submit(self._ask))

    def take(self, wait: bool) -> Params | None:
        """The next candidate, unless there is none, or none yet and `wait` is false."""
        if self.finished or (point := self._next(wait)) is None:
            return None
        if self._stored:
            self._stored.save(len(self._points), point)
        self._points.append(point)
        return self._space.params(point)

    def tell(self, number: int, score: float) -> None:
        point = self._points[number]
        self._later(Study.end, point, score)
        self._n_told += 1
        if math.isfinite(score) and (self._best is None or score > self._best[0]):
            self._best = score, point

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _next(self, wait: bool) -> Point | None:
        self._known.extendleft(self._new(self._slower()))
        if self._known:
            self._later(Study.begin, self._known[0])
            return self._known.popleft()
        self.prepare(1)
        if not wait and not self._asked[0].done():
            return None
        point = self._asked.popleft().result()
        self._used_up = point is None
        return point

    def _slower(self) -> list[Point]:
        """The leader at half its learning rate, which TPE would take many candidates to find."""
        settled = self._n_told >= N_STARTUP_AFTER_HINTS and len(self._points) >= self._n_replayed
        if self._rate is None or self._best is None or not settled:
            return []
        leader = self._best[1]
        rate = self._space.params(leader).get(self._rate)
        return [self._space.moved(leader, {self._rate: rate / 2})] if rate else []

    def _later(self, method: Callable[..., None], *arguments: Any) -> None:
        while self._told and self._told[0].done():
            self._told.popleft().result()
        self._told.append(self._thread.submit(lambda: method(self._study.result(), *arguments)))

    def _ask(self) -> Point | None:
        study = self._study.result()
        for _ in range(N_REPEATS):
            if (branch := self._due_branch()) is not None:
                study.restrict(branch)
            if self._new([point := study.ask()]):
                return point
            study.withdraw(point)
        for _ in range(N_DRAWS):
            if self._new([point := self._space.draw(self._random, self._due_branch())]):
                study.begin(point)
                return point
        return None

    def _due_branch(self) -> int | None:
        """Return the branch that is furthest from its quota, so that all advance together."""
        shares = [self._n_seen[at] / quota for at, quota in enumerate(self._space.quotas)]
        return shares.index(min(shares)) if shares else None

    def _new(self, points: Iterable[Point]) -> list[Point]:
        """Return those that are new and within their branch's quota, and count them as proposed."""
        new, quotas = [], self._space.quotas
        for point in points:
            identity, branch = self._space.identity(point), point[BRANCH]
            with self._seeing:
                has_room = not quotas or self._n_seen[branch] < quotas[branch]
                if has_room and identity not in self._seen:
                    self._n_seen[branch] += 1
                    self._seen.add(identity)
                    new.append(point)
        return new
