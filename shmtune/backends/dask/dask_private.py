"""What the backend uses of Dask beyond its documented interface. Its tests cross all of it."""

import asyncio
from functools import partial
from typing import Any

import distributed
from distributed import Status

from shmtune.versions import version_of


def is_leased(worker: Any, key: str) -> bool:
    """Whether the Dask worker is staying, and somebody still wants this task of its."""
    task = worker.state.tasks.get(key)
    leaving = worker.status in (Status.closing, Status.closed, Status.failed)
    return not leaving and task is not None and task.state not in ("cancelled", "released")


def loop_of(client: Any) -> asyncio.AbstractEventLoop:
    """Return the loop on which a blocking client's methods are coroutines."""
    return client.loop.asyncio_loop


async def workers_of(client: Any) -> dict[str, Any]:
    """Return the scheduler's facts on each worker. `scheduler_info` gives old ones on that loop."""
    options = {"n_workers": -1} if version_of(distributed) >= (2025, 4) else {}
    return (await client.scheduler.identity(**options))["workers"]


def guard_locks(client: Any) -> None:
    """Make the locks that this client takes on workers end when the client does.

    XGBoost locks its workers from the caller, whose death would lock them for good. Dask does not
    record whose a lock is, so the client's request goes through a function that knows.
    """
    client.scheduler.multi_lock_acquire = partial(client.run_on_scheduler, _acquire, client.id)


async def _acquire(client: str, dask_scheduler: Any, **request: Any) -> bool:
    locks = dask_scheduler.extensions["multi_locks"]

    async def release_if_orphaned() -> None:
        while request["id"] in locks.requests:
            if client not in dask_scheduler.clients:
                locks.release(id=request["id"])
            await asyncio.sleep(0.2)

    on_workers = any(name in dask_scheduler.workers for name in request["locks"])
    acquired: bool = await locks.acquire(**request)
    if on_workers:
        dask_scheduler.loop.add_callback(release_if_orphaned)
    return acquired
