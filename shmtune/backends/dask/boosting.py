"""Follows and stops a fit of `xgboost.dask`, which runs in the Dask workers themselves."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from distributed import get_worker
from xgboost import collective
from xgboost.callback import TrainingCallback

from shmtune.backends.dask.agent import post
from shmtune.backends.dask.dask_private import is_leased

INTERVAL = 0.1  # seconds between reports
CUT_SHORT = "shmtune_cut_short"  # an attribute of a booster that lacks its last rounds


class RoundReporter(TrainingCallback):
    """The first worker posts the rounds done. All stop together once any one's lease has ended."""

    def __init__(self, topic: str, inbox: str, leases: Mapping[str, str]) -> None:
        super().__init__()
        self._topic, self._inbox, self._leases = topic, inbox, leases
        self._told = 0.0

    def __hash__(self) -> int:
        """Come first in the set in which XGBoost up to 3.1.0 keeps callbacks, on every worker.

        It calls none after one that stops the fit, and the other workers would wait for this one.
        """
        return 0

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
