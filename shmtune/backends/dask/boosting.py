"""Follows and stops a fit of `xgboost.dask`, which runs in the Dask workers themselves."""

import asyncio
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from distributed import get_worker
from xgboost import collective
from xgboost.callback import TrainingCallback

from shmtune.backends.dask.agent import is_leased, post

INTERVAL = 0.1  # seconds between reports
CUT_SHORT = "shmtune_cut_short"  # an attribute of a booster that lacks its last rounds


class RoundReporter(TrainingCallback):
    """The first worker posts the rounds done. All stop together once any one's lease has ended."""

    def __init__(self, topic: str, inbox: str, leases: Mapping[str, str]) -> None:
        super().__init__()
        self._topic, self._inbox, self._leases = topic, inbox, leases
        self._told = 0.0

    def before_training(self, model: Any) -> Any:
        self._tell(0)
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        worker = get_worker()
        if time.monotonic() - self._told > INTERVAL:
            self._tell(epoch + 1)
        lease = self._leases.get(worker.address)
        unwanted = np.array([lease is not None and not is_leased(worker, lease)], np.int32)
        if stop := bool(collective.allreduce(unwanted, collective.Op.MAX)[0]):
            model.set_attr(**{CUT_SHORT: "1"})
        return stop

    def _tell(self, done: int) -> None:
        self._told = time.monotonic()
        if collective.get_rank() == 0:
            post(self._topic, self._inbox, done)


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
