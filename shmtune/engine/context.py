"""The state of one search that the engine shares with the backend that runs its jobs."""

import logging
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any, TypeVar

from shmtune.engine.recall import Recall
from shmtune.engine.trials import PredictionBudget, TrialStore
from shmtune.folds.problem import Hook, Problem, Split
from shmtune.memory.usage import Peaks
from shmtune.records import Listener, Options, Params, Resource, Work
from shmtune.usercode.snapshot import Findings

T = TypeVar("T")

# Gives the hook of a fit from its candidate's place among those added with it, and its split.
Hooks = Callable[[int, int], Hook | None]

WARM_START_SHARE = 0.25  # of the memory limit

log = logging.getLogger(__name__)


class RunContext:
    """What a search's jobs are made from, and where their outcomes go.

    A search is one or more runs. A run is the candidates that are scored on the same splits, and
    the attributes that `begin_run` sets are its own. `limit` is the bytes that the search may use.
    """

    def __init__(self, problem: Problem, options: Options, listener: Listener, limit: int) -> None:
        self.problem, self.options, self.listener, self.limit = problem, options, listener, limit
        self.peaks, self.resources = Peaks(), Resources()
        self.predictions = PredictionBudget(limit)
        self.recall: Recall | None = None  # if it shares its data and stages with other calls
        self.findings = Findings()  # of the user's code, once there are candidates
        self.needs_caller: str | None = None  # why the fits must run in the calling process
        self.wanted: list[tuple[str, str | None]] = []  # what fits have found by a computed name
        # Stores and announces new trials. It raises to end the search.
        self.settle: Callable[[], None] = lambda: None

    def begin_run(self, splits: Sequence[Split], first: int) -> None:
        """`first` is the number of candidates that earlier runs have had."""
        self.splits = splits
        self.trials = TrialStore(
            self.problem, splits, self.options, self.listener, self.predictions, first
        )
        self.warm_starts = WarmStarts(self.options.resource, int(WARM_START_SHARE * self.limit))
        self.hooks: dict[int, tuple[Hooks, int]] = {}  # by candidate, with its place
        self.setbacks: dict[str, None] = {}  # what has gone otherwise than planned, in words
        self.n_workers = 1  # of the whole backend
        self.drew = False  # whether a job has answered with `Drew`

    def hook(self, candidate: int, split: int) -> Hook | None:
        """Return what calls scikit-learn's callbacks around this fit, if there are any."""
        hooks, place = self.hooks.get(candidate, (None, 0))
        return hooks(place, split) if hooks else None

    def note_setback(self, text: str) -> None:
        """Add a line to the plan's reasons and to the log, unless it is there already."""
        if text not in self.setbacks:
            log.info("%s", text)
            self.setbacks[text] = None

    def expect(self, works: Sequence[Work]) -> None:
        """Tell the listener of jobs to come."""
        self.listener.expect(works, 0, self.n_workers)


class Resources(ExitStack):
    """What a search keeps from one run to the next, such as the shared copy of its data."""

    def __init__(self) -> None:
        super().__init__()
        self._held: dict[Hashable, tuple[Any, ExitStack]] = {}

    def once(self, key: Hashable, make: Callable[[], AbstractContextManager[T]]) -> T:
        """Enter `make()` the first time that `key` is asked for, and return its value."""
        if key not in self._held:
            stack = self.enter_context(ExitStack())
            self._held[key] = stack.enter_context(make()), stack
        value: T = self._held[key][0]
        return value

    def release(self, key: Hashable) -> None:
        """Exit what `once` has entered under this key, so that it is made anew when asked for."""
        self._held.pop(key)[1].close()


class WarmStarts:
    """Pickles of finished fits, from which a survivor goes on with more of a resource.

    A fit that finds nothing here starts over and gets the same score, so anything may be dropped.
    """

    def __init__(self, resource: Resource | None, room: int) -> None:
        self._resource, self._room = resource, room
        self._pickles: dict[tuple[Hashable, int], bytes] = {}
        self.nbytes = 0

    def wants(self, params: Params) -> bool:
        resource = self._resource
        return resource is not None and params[resource.name] <= resource.grows_until

    def get(self, params: Params, split: int) -> bytes | None:
        return self._pickles.get((self._lineage(params), split)) if self._pickles else None

    def put(self, params: Params, split: int, pickled: bytes) -> None:
        key = self._lineage(params), split
        self.nbytes -= len(self._pickles.pop(key, b""))
        if self.nbytes + len(pickled) <= self._room:
            self._pickles[key] = pickled
            self.nbytes += len(pickled)

    def keep_only(self, survivors: Iterable[Params]) -> None:
        if self._pickles:
            alive = set(map(self._lineage, survivors))
            self._pickles = {key: kept for key, kept in self._pickles.items() if key[0] in alive}
            self.nbytes = sum(map(len, self._pickles.values()))

    def _lineage(self, params: Params) -> Hashable:
        """A survivor holds the very values that it held before, and the trial store keeps them."""
        assert self._resource is not None
        name = self._resource.name
        return frozenset((key, id(value)) for key, value in params.items() if key != name)
