"""Runs shards, and the blocks of one shard, on threads. Arrow and NumPy release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

from shmtune.files.meter import Meter

T = TypeVar("T")
R = TypeVar("R")


def map_shards(
    work: Callable[[int], R], n_shards: int, threads: int, meter: Meter, tick: Callable[[], None]
) -> list[R]:
    """Return `work` of each shard's number, run on threads, and call `tick` while waiting.

    If several shards are faulty, the first one's error is raised.
    """
    with ThreadPoolExecutor(threads, "shmtune-shard") as pool:
        try:
            futures = [pool.submit(work, index) for index in range(n_shards)]
            results = []
            for future in futures:
                while not wait([future], timeout=0.1).done:
                    tick()
                results.append(future.result())
                tick()
            return results
        finally:
            meter.stopped = True
            pool.shutdown(cancel_futures=True)


def map_ahead(work: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Map on threads and in order, taking only as many items ahead as keep the threads busy.

    Close it, and any generator that holds it. The garbage collector may run inside `threading`'s
    own locks, where joining the threads would deadlock.
    """
    if threads == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads, "shmtune-block") as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
