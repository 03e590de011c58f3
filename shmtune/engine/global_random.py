"""Makes `np.random.seed` in the caller decide what unseeded estimators draw in workers."""

import pickle
import zlib

import numpy as np

from shmtune.engine.messages import FitOrder, Order

_UNTOUCHED = 624  # the position of a freshly seeded Mersenne Twister


def callers_seed() -> int:
    """Read without drawing: a search of seeded estimators leaves the caller's stream alone."""
    return zlib.crc32(pickle.dumps(np.random.get_state(legacy=False)))


def seed_job(seed: int, order: Order) -> None:
    """By candidate and split, so that it does not matter which worker gets the job."""
    candidate = order.members[0][0] + 1 if isinstance(order, FitOrder) else 0
    np.random.seed([seed, candidate, order.split])


def job_drew() -> bool:
    return np.random.get_state(legacy=False)["state"]["pos"] != _UNTOUCHED


def move_on() -> None:
    """In the caller, after fits have drawn, so that the next search gets other numbers."""
    np.random.random()
