"""A lazy, ordered map over a team, which works only so far ahead of its consumer.

caller ── cargo, once ───────▶ workers     the function and all items, in shared memory
       ── a range of items ──▶             as many as take a moment
       ◀─ an answer per item ─             so the first one missing names a dead worker's item
       ◀─ Done ───────────────             what is unanswered goes back in the queue
"""

import heapq
import pickle
import select
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from shmtune.memory import usage
from shmtune.workers.pool import faults, serving
from shmtune.workers.pool.answers import Done, Failed, unwrap
from shmtune.workers.pool.cargo import Cargo
from shmtune.workers.pool.team import Team
from shmtune.workers.slot import Slot
from shmtune.workers.surroundings import Surroundings, Warned

T = TypeVar("T")
R = TypeVar("R")

_TICK = 0.05  # seconds between looks at silent workers
_CALL_SECONDS = 0.05  # the work that a call should hold: a hundred times what a call costs


def ordered_map(
    team: Team, function: Callable[[T], R], items: Sequence[T], *, ahead: int | None = None
) -> Generator[R, None, None]:
    """Yield `function(item)` for each item. Closing the generator stops the work."""
    with mapping(team, function, items, ahead=ahead) as take:
        for index in range(len(items)):
            yield take(index)


@contextmanager
def mapping(
    team: Team,
    function: Callable[[T], R],
    items: Sequence[T],
    *,
    ahead: int | None = None,
    advance: Callable[[], None] = lambda: None,
) -> Iterator[Callable[[int], R]]:
    """Start a map, and give a function that returns the result for index 0, 1 and so on.

    Unlike a generator, it lets a StopIteration from `function` through as itself. At most `ahead`
    items are begun and not yet taken. `advance` is called as each is answered.
    """
    if not team.size or not len(items):
        yield partial(_in_process, function, items, advance)
        return
    slots = team.muster(min(team.size, len(items), ahead or len(items)))
    try:
        cargo = Cargo(function, items, Surroundings.here())
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError, ValueError) as error:
        raise faults.unsendable(error) from error
    with closing(cargo), closing(_Run(team, slots, cargo, items, ahead, advance)) as run:
        yield run.take


def _in_process(
    function: Callable[[T], R], items: Sequence[T], advance: Callable[[], None], index: int
) -> R:
    try:
        value = function(items[index])
    except Exception as error:
        faults.blame(error, faults.named(index, items[index]))
        raise
    advance()
    return value


@dataclass(eq=False)
class _Worker:
    name: str
    slot: Slot
    call: range | None = None  # the items of its call
    answered: int = 0
    private: int = 0  # bytes, when last seen


class _Run:
    def __init__(
        self,
        team: Team,
        slots: list[Slot],
        cargo: Cargo,
        items: Sequence[Any],
        ahead: int | None,
        advance: Callable[[], None],
    ) -> None:
        self._team, self._cargo, self._items, self._advance = team, cargo, items, advance
        self._ahead = ahead
        self._workers = [_Worker(f"worker {number}", slot) for number, slot in enumerate(slots)]
        self._queue = [(0, len(items))]  # a heap of ranges
        self._answers: dict[int, Any] = {}
        self._n_taken = self._n_answered = 0
        self._per_call = 1
        self._sampled = time.monotonic()
        self._pipes = select.poll()
        for slot in slots:
            self._pipes.register(slot, select.POLLIN)

    def take(self, index: int) -> Any:
        if self._ahead and index in self._answers:
            self._listen(0)
        while index not in self._answers:
            self._dispatch()
            self._listen(_TICK)
        self._n_taken += 1
        if self._ahead:
            self._prefetch()
        return self._answers.pop(index)

    def close(self) -> None:
        self._answers.clear()
        try:
            while self._n_taken == len(self._items) and self._busy():  # only `Done` is to come
                self._listen(_TICK)
        finally:
            busy = [worker.slot for worker in self._busy()]
            self._team.settle(busy, [worker.slot for worker in self._workers])

    def _busy(self) -> list[_Worker]:
        return [worker for worker in self._workers if worker.call is not None]

    def _prefetch(self) -> None:
        """Nothing is dispatched while the consumer works, so no worker should be left idle."""
        while any(worker.answered == len(worker.call or ()) for worker in self._busy()):
            self._listen(_TICK)
        self._dispatch()

    def _dispatch(self) -> None:
        for worker in self._workers:
            if worker.call is None and (call := self._next_call()):
                group, first = divmod(call.start, self._cargo.group_size)
                worker.call, worker.answered = call, 0
                where = self._cargo.manifest, self._cargo.groups[group]
                worker.slot.submit(serving.serve, *where, range(first, first + len(call)))

    def _next_call(self) -> range | None:
        horizon = self._n_taken + (self._ahead or len(self._items))
        if not self._queue or self._queue[0][0] >= horizon:
            return None
        start, end = heapq.heappop(self._queue)
        left = min(len(self._items) - self._n_answered, self._ahead or len(self._items))
        count = max(1, min(self._per_call, left // (2 * len(self._workers))))
        group_end = start - start % self._cargo.group_size + self._cargo.group_size
        stop = min(start + count, end, horizon, group_end)
        if stop < end:
            heapq.heappush(self._queue, (stop, end))
        return range(start, stop)

    def _listen(self, seconds: float) -> None:
        readable = {descriptor for descriptor, _ in self._pipes.poll(1000 * seconds)}
        if due := time.monotonic() - self._sampled >= _TICK:
            self._sampled = time.monotonic()
            self._team.sample()
        for worker in self._workers:
            # In this order, all that a worker wrote before it died is read below.
            broken = due and worker.call is not None and worker.slot.broken
            if broken or worker.slot.fileno() in readable:
                for message in worker.slot.receive():
                    self._handle(worker, message)
            if broken:
                raise self._death(worker)
            if due:
                worker.private = usage(worker.slot.pid).private or worker.private

    def _handle(self, worker: _Worker, message: object) -> None:
        if isinstance(message, Warned):
            message.replay()
        elif isinstance(message, Failed):
            raise faults.raised(message, self._who(worker))
        elif isinstance(message, Done):
            self._end_call(worker, message)
        else:
            assert worker.call is not None
            self._answers[worker.call[worker.answered]] = self._open(worker, message)
            worker.answered += 1
            self._n_answered += 1
            self._advance()

    def _open(self, worker: _Worker, message: object) -> Any:
        try:
            return unwrap(message)
        except Exception as error:
            gone = isinstance(error, (FileNotFoundError, ProcessLookupError, PermissionError))
            if gone and worker.slot.wait_for_exit() is not None:
                raise self._death(worker) from None
            faults.blame(error, f"the result of {self._who(worker)}")
            raise

    def _end_call(self, worker: _Worker, done: Done) -> None:
        assert worker.call is not None
        if rest := worker.call[worker.answered :]:
            heapq.heappush(self._queue, (rest.start, rest.stop))
        self._per_call = int(_CALL_SECONDS * worker.answered / max(done.seconds, 1e-6))
        self._team.note(worker.name, done.usage)
        worker.slot.ring.drain()
        worker.call = None

    def _who(self, worker: _Worker) -> str:
        assert worker.call is not None
        index = worker.call[min(worker.answered, len(worker.call) - 1)]
        return faults.named(index, self._items[index])

    def _death(self, worker: _Worker) -> RuntimeError:
        return faults.died(worker.slot.wait_for_exit(), self._who(worker), worker.private)
