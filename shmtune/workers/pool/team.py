"""The slots that a pool or a loader has borrowed, and the memory that they were seen to hold."""

import multiprocessing.util
import numbers
import os
import time
from collections.abc import Iterable
from contextlib import suppress

from shmtune.memory import Usage, usage
from shmtune.workers.lending import LENDER
from shmtune.workers.machine import Machine, configured_n_jobs
from shmtune.workers.pool import serving
from shmtune.workers.slot import Slot

GRACE = 0.3  # seconds that a cancelled item gets to end by itself


def count_workers(n_jobs: int | None) -> int:
    """How many processes `n_jobs` asks for. 0 means that the caller does the work itself."""
    whole = isinstance(n_jobs, numbers.Integral) and not isinstance(n_jobs, bool)
    if n_jobs is not None and not (whole and n_jobs):
        raise ValueError(
            f"n_jobs is {n_jobs!r}. Give a number of workers, None or -1 for one per core, "
            "or 1 to work in this process."
        )
    if multiprocessing.current_process().daemon:  # it may start no children
        return 0
    count = int(n_jobs or configured_n_jobs() or -1)
    if count < 0:
        count += Machine.here().cores + 1
    return count if count > 1 else 0


class Team:
    """Slots by number. Each is borrowed when it is first wanted, and again if it was lost."""

    def __init__(self, size: int, preload: str = serving.__name__) -> None:
        self.size, self._preload = size, preload
        self.slots: dict[int, Slot] = {}
        self.peaks: dict[str, Usage] = {}
        self._served: set[Slot] = set()
        self._owner = os.getpid()
        self._farewell: multiprocessing.util.Finalize | None = None

    def muster(self, count: int) -> list[Slot]:
        """The first `count` slots, all alive."""
        if self._owner != os.getpid():  # a forked copy must leave its parent's workers alone
            self.slots, self._owner, self._farewell = {}, os.getpid(), None
        if self._farewell is None:
            # For a team that is still at work at exit. It runs before the lender's own.
            self._farewell = multiprocessing.util.Finalize(None, self.close, exitpriority=31)
        for number in [number for number, slot in self.slots.items() if slot.unfit]:
            LENDER.discard(self.slots.pop(number))
        if missing := [number for number in range(count) if number not in self.slots]:
            self.slots.update(zip(missing, LENDER.borrow(len(missing), self._preload), strict=True))
        return [self.slots[number] for number in range(count)]

    def settle(self, busy: Iterable[Slot], used: Iterable[Slot]) -> None:
        """End a map. Afterwards none of its items runs, so none writes to shared memory."""
        if self._owner != os.getpid() or not self.slots:  # forked, or closed at exit
            return
        running = set(busy)
        try:
            for slot in running:
                slot.ring.cancel(True)
            deadline = time.monotonic() + GRACE
            while running and time.monotonic() < deadline:
                running -= {slot for slot in running if _has_stopped(slot)}
                time.sleep(0.002)
        finally:
            for number in [number for number, slot in self.slots.items() if slot in running]:
                LENDER.discard(self.slots.pop(number))
        for slot in set(used) - running:
            slot.submit(serving.rest)
            self._served.add(slot)

    def note(self, name: str, now: Usage) -> None:
        self.peaks[name] = Usage(*map(max, now, self.peaks.get(name, now)))

    def sample(self) -> None:
        self.note("caller", usage(os.getpid()))
        for number, slot in list(self.slots.items()):
            self.note(f"worker {number}", usage(slot.pid))

    def close(self) -> None:
        while self.slots and self._owner == os.getpid():
            _, slot = self.slots.popitem()
            if slot in self._served:
                slot.submit(serving.leave)
            if slot.broken:
                LENDER.discard(slot)
            else:
                LENDER.give_back(slot)
        self._served.clear()
        if self._farewell is not None:
            self._farewell.cancel()
            self._farewell = None


def _has_stopped(slot: Slot) -> bool:
    """Empties the pipe too, on which the worker may be waiting."""
    stopped = slot.future.done()
    with suppress(Exception):  # Ctrl-C in the middle of a read can tear the stream of messages
        for _ in slot.receive():
            pass
    if stopped:
        slot.forget()
    return stopped
