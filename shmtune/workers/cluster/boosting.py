"""Follows and stops a fit of `xgboost.dask`, which runs in the Dask workers themselves."""

import asyncio
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from distributed import get_worker
from xgboost import collective
from xgboost.callback import TrainingCallback

from shmtune.workers.cluster.station import is_leased

INTERVAL = 0.1  # seconds between reports
CUT_SHORT = "shmtune_cut_short"  # an attribute of a booster that lacks its last rounds


class Reporter(TrainingCallback):
    """The first worker reports the rounds. All stop together once any one's lease has ended."""

    def __init__(self, topic: str, errand: str, leases: Mapping[str, str]) -> None:
        super().__init__()
        self._topic, self._errand, self._leases = topic, errand, leases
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
        self._told, worker = time.monotonic(), get_worker()
        if collective.get_rank() == 0:
            worker.log_event(self._topic, {"errand": self._errand, "news": (done, worker.address)})


async def guard_lock(client: str, address: str, dask_scheduler: Any) -> None:
    """On the scheduler, while the client trains on that worker.

    XGBoost locks its workers from the caller, whose death would lock them for good.
    """
    locks = dask_scheduler.extensions["multi_locks"]
    holder = next(iter(locks.locks.get(address, ())), None)
    while holder in locks.requests:
        if client not in dask_scheduler.clients:
            locks.release(id=holder)
        await asyncio.sleep(0.2)
