"""Maps of any function over the searches' own workers and shared memory."""

from shmtune.workers.pool.pool import Pool

__all__ = ["Pool"]
