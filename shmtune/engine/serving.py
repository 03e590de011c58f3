"""The functions that a search calls in its workers."""

import ctypes
import gc
import os
import time
import traceback
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sklearn import config_context

from shmtune.engine.execution import Executor
from shmtune.engine.messages import Order, Raised
from shmtune.memory import Ticket
from shmtune.memory.device import trim_pool
from shmtune.workers.child import Cancelled, Link
from shmtune.workers.surroundings import Surroundings, forwarding_warnings, portable

# A batch of jobs that were thought tiny is handed back after this long.
BATCH_LIMIT = 0.5


class Brief(NamedTuple):
    """Where a worker finds a search."""

    surroundings: Ticket
    problem: Ticket
    splits: Ticket
    seed: int
    keeper: str | None = None  # in a card's slot, as `DeviceUse.keeper`


class _Opened(NamedTuple):
    executor: Executor
    config: dict[str, Any]
    filters: list[Any]


_opened: dict[Brief, _Opened] = {}  # the one search that this worker serves


def serve(link: Link, brief: Brief, orders: Sequence[Order]) -> None:
    try:
        executor, config, filters = _opened.get(brief) or _open(link, brief)
        executor.release()
        start = time.monotonic()
        with config_context(**config), forwarding_warnings(filters, link.send):
            for order in orders:
                executor.run(order)
                if time.monotonic() - start > BATCH_LIMIT:
                    _free_memory()
                    break
        if brief.keeper is not None:
            _free_memory()  # which also ends the job's leases
            trim_pool()
    except Cancelled:
        raise
    except BaseException as error:
        link.send(Raised(portable(error, RuntimeError), traceback.format_exc()))


def leave(link: Link) -> None:
    """Let go of the search's data."""
    while _opened:
        _opened.popitem()[1].executor.release()
    _free_memory()
    os.chdir("/")  # an idle worker should not keep a folder busy


def _open(link: Link, brief: Brief) -> _Opened:
    while _opened:
        _opened.popitem()[1].executor.release()
    surroundings: Surroundings = brief.surroundings.open()
    filters = surroundings.adopt()
    try:
        problem = brief.problem.open()
    except Exception as error:
        error.add_note(
            "A worker could not load the estimator, scorer or data. Make their classes "
            "importable, or pass n_jobs=1 to fit in this process."
        )
        raise
    problem = replace(problem, device=problem.device._replace(keeper=brief.keeper))
    executor = Executor(problem, brief.splits.open(), link, brief.seed)
    _opened[brief] = _Opened(executor, problem.config, filters)
    return _opened[brief]


def _free_memory() -> None:
    """Unmap folds that a reference cycle holds, and return freed pages to the system."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc only
        trim(0)
