"""Makes loky executors without disturbing the copy of loky inside joblib.

Both copies register the start method "loky" when imported, and the later one wins for both. A
process started by one copy then lacks the resource tracker of the other.
"""

from collections.abc import Callable
from importlib import import_module
from multiprocessing import context, util
from typing import Any

_registered: dict[str, Any] = context._concrete_contexts  # type: ignore[attr-defined]
_before = dict(_registered)
_loky = import_module("loky")
_registered.update(_before)


def single_worker(boot: Callable[..., None], *arguments: object, env: dict[str, str]) -> Any:
    own = _loky.backend.context.LokyContext()
    return _loky.ProcessPoolExecutor(1, context=own, initializer=boot, initargs=arguments, env=env)


def semaphore_cleanups(executor: Any) -> list[Callable[[], object]]:
    """Return loky's functions that remove the executor's files from /dev/shm. Each works once.

    Only a starting worker needs the files. loky would keep them until exit, and by then the caller
    may have been killed, or have become a user who cannot remove them.
    """
    calls, results = executor._call_queue, executor._result_queue
    locks = [calls._rlock, calls._wlock, calls._sem, results._rlock, results._wlock]
    locks.append(executor._processes_management_lock)
    locks.extend(process._worker_exit_lock for process in executor._processes.values())
    finalizers = util._finalizer_registry.copy().values()  # type: ignore[attr-defined]
    names = [(lock._semlock.name,) for lock in locks]
    return [finalizer for finalizer in finalizers if finalizer._args in names]
