"""Lends slots to searches and keeps them warm in between."""

import multiprocessing.util
import os
import sys
import threading
from typing import Any

from shmtune.workers.slot import Slot

IDLE_SECONDS = 300.0


class Lender:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._idle: list[Slot] = []
        self._lent: set[Slot] = set()
        self._timer: threading.Timer | None = None
        self._modules: dict[str, Any] = {}
        self._farewell: object = None

    @property
    def n_lent(self) -> int:
        return len(self._lent)

    @property
    def n_idle(self) -> int:
        return len(self._idle)

    def borrow(self, count: int, preload: str) -> list[Slot]:
        with self._lock:
            if self._farewell is None:
                # Unlike atexit, this runs before a child process waits for its own children.
                self._farewell = multiprocessing.util.Finalize(None, self.close, exitpriority=30)
            stale = self._a_module_was_reloaded()
            for slot in [slot for slot in self._idle if stale or slot.unfit]:
                self._idle.remove(slot)
                slot.close()
            while len(self._idle) < count:
                self._idle.append(Slot(preload))
            slots, self._idle = self._idle[:count], self._idle[count:]
            self._lent.update(slots)
            return slots

    def borrow_new(self, preload: str) -> Slot:
        """A process that has run nothing, such as CUDA. It is to be discarded, not given back."""
        with self._lock:
            self._lent.add(slot := Slot(preload))
            return slot

    def give_back(self, slot: Slot) -> None:
        with self._lock:
            self._lent.discard(slot)
            self._idle.insert(0, slot)
            if self._timer is not None:
                self._timer.cancel()
            self._timer = threading.Timer(IDLE_SECONDS, self.close)
            self._timer.daemon = True
            self._timer.start()

    def discard(self, slot: Slot) -> None:
        with self._lock:
            self._lent.discard(slot)
        slot.close()

    def close(self) -> None:
        """End the idle workers."""
        with self._lock:
            if self._timer is not None:
                self._timer.cancel()
            while self._idle:
                self._idle.pop().close()

    def after_fork(self) -> None:
        for slot in (*self._idle, *self._lent):
            slot.disown()
        _INHERITED.append(vars(self).copy())
        vars(self).update(vars(Lender()))

    def _a_module_was_reloaded(self) -> bool:
        """A warm worker would go on scoring the old code. Reloading gives a module a new spec."""
        before = self._modules
        self._modules = {
            name: vars(module).get("__spec__")
            for name, module in sys.modules.copy().items()
            if type(module) is type(sys) and name != "__main__"
        }
        return any(before.get(name, spec) is not spec for name, spec in self._modules.items())


# Collecting the parent's executors in a forked child would wake the parent's threads.
_INHERITED: list[dict[str, Any]] = []

LENDER = Lender()
os.register_at_fork(after_in_child=LENDER.after_fork)
