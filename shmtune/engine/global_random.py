"""Makes `np.random.seed` in the caller decide what unseeded estimators draw in workers."""

import pickle
import struct
import zlib

import numpy as np

from shmtune.engine.messages import FitOrder, Order


def callers_seed() -> int:
    """Read without drawing: a search of seeded estimators leaves the caller's stream alone."""
    return zlib.crc32(pickle.dumps(np.random.get_state(legacy=False)))


def seed_job(seed: int, order: Order) -> float:
    """By candidate and split, whichever worker has the job. Returns the first number to come."""
    candidate = order.members[0][0] if isinstance(order, FitOrder) else -1
    own = zlib.crc32(struct.pack("<qq", candidate, order.split), seed)
    np.random.seed(own)
    first = np.random.random()
    np.random.seed(own)
    return first


def job_drew(first: float) -> bool:
    """Reading the generator's state instead would take a tenth of a tiny fit's time."""
    return np.random.random() != first


def move_on() -> None:
    """In the caller, after fits have drawn, so that the next search gets other numbers."""
    np.random.random()
