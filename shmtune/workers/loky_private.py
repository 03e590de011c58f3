"""The private names of loky, and of the multiprocessing and threading modules that it builds on.

Nothing public does these jobs. `tests/workers/test_loky_private.py` checks each of them.
"""

import multiprocessing.context
import multiprocessing.process
import multiprocessing.util
import threading
from collections.abc import Callable
from importlib import import_module
from typing import Any

# joblib has a copy of loky. Both register the start method "loky", and the later one wins for both,
# which leaves the other's processes without their resource tracker.
_start_methods: dict[str, Any] = multiprocessing.context._concrete_contexts  # type: ignore[attr-defined]
_before = dict(_start_methods)
loky: Any = import_module("loky")
_start_methods.update(_before)


class Context(loky.backend.context.LokyContext):
    """Keeps the process and the semaphores that an executor makes through it."""

    def __init__(self) -> None:
        self.processes: list[Any] = []
        self._semaphores: list[Any] = []

    def Process(self, **arguments: Any) -> Any:
        return _kept(super().Process(**arguments), self.processes)

    def Lock(self) -> Any:
        return _kept(super().Lock(), self._semaphores)

    def BoundedSemaphore(self, value: int) -> Any:
        return _kept(super().BoundedSemaphore(value), self._semaphores)

    def semaphore_cleanups(self) -> list[Callable[[], object]]:
        """Return loky's functions that remove the semaphores' names. Each works once.

        Only a starting process needs the names. loky would keep them until exit, and by then the
        caller may have been killed, or have become a user who cannot remove them.
        """
        finalizers = multiprocessing.util._finalizer_registry.copy().values()  # type: ignore[attr-defined]
        names = [(each._semlock.name,) for each in self._semaphores]
        return [finalizer for finalizer in finalizers if finalizer._args in names]


def _kept(made: Any, others: list[Any]) -> Any:
    others.append(made)
    return made


def allow_any_growth() -> None:
    """In a worker, keep loky from replacing it once it has grown. Shared pages would count."""
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = 2**62


def disown(process: Any) -> None:
    """In a forked child, keep multiprocessing from waiting at exit for the parent's process."""
    multiprocessing.process._children.discard(process)  # type: ignore[attr-defined]


def before_lokys_exit(function: Callable[[], object]) -> None:
    """Have the function run at exit, before loky waits for its processes. atexit is too late."""
    threading._register_atexit(function)  # type: ignore[attr-defined]
