"""Asks Optuna for candidates and tells it their scores, on a thread, so that no fit waits."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from shmtune.engine.checkpoint import Proposals
from shmtune.records import Params
from shmtune.search.dimensions import Point, Space
from shmtune.search.study import Study

N_BLIND = 10  # candidates before TPE has enough scores to go by, where none is known to be good
N_REPEATS = 3  # of known candidates by TPE, before a new one is drawn at random
N_DRAWS = 10_000  # that find nothing new, after which the space counts as used up


class Proposer:
    """Candidates are numbered in the order in which they are taken."""

    def __init__(
        self,
        space: Space,
        openers: Sequence[Params],
        random_state: Any,
        n_iter: int,
        stored: Proposals | None,
    ) -> None:
        self._space, self._n_iter, self._stored = space, n_iter, stored
        seed = check_random_state(random_state).randint(2**31)
        earlier = stored.stored if stored else []
        random = np.random.default_rng([seed, len(earlier)])
        known = [point for each in openers if (point := space.near(each, random))]
        self._points: list[Point] = []
        self._seen: set[tuple[Any, ...]] = set()
        # These need no study, so the first fits run while Optuna is imported.
        self._first = deque(point for point in (*earlier, *known) if self._is_new(point))
        self._thread = ThreadPoolExecutor(1, "shmtune-proposer")
        self._random, self._n_blind = random, len(known) or N_BLIND
        self._study: Future[Study] = self._thread.submit(
            Study, space, self._n_blind, int(random.integers(2**31))
        )
        self._asked: deque[Future[Point | None]] = deque()
        self._told: list[Future[None]] = []
        self._used_up = False

    @property
    def finished(self) -> bool:
        return self._used_up or len(self._points) >= self._n_iter

    def prepare(self, n_ahead: int) -> None:
        """Have this many proposals under way."""
        n_ahead = min(n_ahead, self._n_iter - len(self._points)) - len(self._first)
        while len(self._asked) < n_ahead:
            self._asked.append(self._thread.submit(self._ask))

    def take(self, wait: bool) -> Params | None:
        """The next candidate, unless there is none, or none yet and `wait` is false."""
        if self.finished:
            return None
        self.prepare(1)
        if self._first:
            point = self._first.popleft()
            self._later(Study.begin, point)
        elif not wait and not self._asked[0].done():
            return None
        elif (point := self._asked.popleft().result()) is None:  # type: ignore[assignment]
            self._used_up = True
            return None
        if self._stored:
            self._stored.save(len(self._points), point)
        self._points.append(point)
        return self._space.params(point)

    def tell(self, number: int, score: float) -> None:
        self._later(Study.end, self._points[number], score)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _later(self, method: Any, *arguments: Any) -> None:
        while self._told and self._told[0].done():
            self._told.pop(0).result()
        self._told.append(self._thread.submit(lambda: method(self._study.result(), *arguments)))

    def _ask(self) -> Point | None:
        study = self._study.result()
        for _ in range(N_REPEATS):
            if self._is_new(point := study.ask()):
                return point
            study.withdraw()
        for point in (self._space.draw(self._random) for _ in range(N_DRAWS)):
            if self._is_new(point):
                study.begin(point)
                return point
        return None

    def _is_new(self, point: Point) -> bool:
        n_before = len(self._seen)
        self._seen.add(self._space.identity(point))
        return len(self._seen) > n_before
