"""The memory of eight Pool workers that read one 800 MB array, and the cost of a map.

Usage: pool.py memory
       pool.py speed
"""

import os
import sys
import time

import numpy as np
from joblib import Parallel, delayed

from shmtune import Pool, share
from shmtune.cli.bench.footprint import tree_pss


def pss_while_reading(pool, function, items):
    """Each item reads all of the array and then measures the whole tree of processes."""
    caller = os.getpid()

    def read(item):
        assert function(item).sum() > 0
        time.sleep(1)  # until the others have read it too
        return tree_pss(caller)

    return max(pool.map(read, items))


def memory():
    with Pool(8, progress=False) as pool:
        idle = pss_while_reading(pool, np.ones, [1] * 8)
        array = np.ones(100_000_000)
        peaks = {
            "private, in a closure": pss_while_reading(pool, lambda _: array, range(8)),
            "private, viewed by each item": pss_while_reading(
                pool, np.asarray, [array[i:] for i in range(8)]
            ),
        }
        array = share(array)
        peaks["shared"] = pss_while_reading(pool, lambda _: array, range(8))
        print(f"idle: {idle / 1e6:.0f} MB; worker 0: {pool.memory()['worker 0']}")
    for name, peak in peaks.items():
        print(f"{name}: {(peak - idle) / 1e6:.0f} MB more, {(peak - idle) / array.nbytes:.2f}×")


def median_seconds(run, *arguments):
    times = []
    for _ in range(4):
        start = time.perf_counter()
        results = run(*arguments)
        times.append(time.perf_counter() - start)
    return np.median(times[1:]), [
        np.sum(result) for result in results
    ]  # the first warms the workers


def speed():
    array = np.ones(25_000_000)
    jobs = {
        "2 trivial items": (abs, range(2)),
        "20,000 trivial items": (abs, range(20_000)),
        "20 sums of a 200 MB array in a closure": (lambda _: array.sum(), range(20)),
        "20 results of 40 MB": (np.ones, [5_000_000] * 20),
    }
    with Pool(2, progress=False) as pool, Parallel(2) as peer:
        for name, (function, items) in jobs.items():
            ours, sums = median_seconds(pool.map, function, items)
            theirs, expected = median_seconds(peer, [delayed(function)(i) for i in items])
            assert sums == expected
            print(f"{name}: {1e3 * ours:.1f} ms, joblib {1e3 * theirs:.1f} ms")


if __name__ == "__main__":
    {"memory": memory, "speed": speed}[sys.argv[1]]()
