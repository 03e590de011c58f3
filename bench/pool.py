"""The memory of eight Pool workers that read one 800 MB array, and the cost of a map.

Usage: pool.py memory
       pool.py speed
       pool.py trivial
"""

import os
import sys
import time
from itertools import product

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


def median_seconds(run, *arguments, repeats=3):
    times = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        results = run(*arguments)
        times.append(time.perf_counter() - start)
    return np.median(times[1:]), results  # the first run warms the workers


def speed():
    array = np.ones(25_000_000)
    jobs = {
        "20 sums of a 200 MB array in a closure": (lambda _: array.sum(), range(20)),
        "20 results of 40 MB": (np.ones, [5_000_000] * 20),
    }
    with Pool(2, progress=False) as pool, Parallel(2) as peer:
        for name, (function, items) in jobs.items():
            ours, results = median_seconds(pool.map, function, items)
            theirs, expected = median_seconds(peer, [delayed(function)(i) for i in items])
            assert all(map(np.array_equal, results, expected))
            print(f"{name}: {1e3 * ours:.1f} ms, joblib {1e3 * theirs:.1f} ms")


def joblib_at_its_best(function, items):
    """Return the quickest (seconds, setting, results) over backends and batch sizes.

    joblib's calls are made before the clock starts, and its workers stay up between maps.
    """
    calls, tries = [delayed(function)(item) for item in items], []
    sizes = ["auto", *sorted({max(1, len(items) // parts) for parts in (2, 8, 32)})]
    for backend, size in product(("loky", "multiprocessing"), sizes):
        ahead = "2*n_jobs" if size == "auto" else "all"
        with Parallel(2, backend=backend, batch_size=size, pre_dispatch=ahead) as peer:
            seconds, results = median_seconds(peer, calls, repeats=9)
        tries.append((seconds, f"{backend}, batch_size={size}", results))
    return min(tries)


def trivial():
    """Print Pool's time over joblib's. At most 1 means that Pool is no slower."""
    cases = [(abs, 2), (abs, 2000), (abs, 20_000), (abs, 200_000), (str, 20_000), (pair, 20_000)]
    for function, count in cases:
        with Pool(2, progress=False) as pool:
            ours, results = median_seconds(pool.map, function, range(count), repeats=9)
        theirs, setting, expected = joblib_at_its_best(function, range(count))
        assert results == expected
        print(
            f"{function.__name__} of {count:,} items: {1e3 * ours:.1f} ms, "
            f"joblib {1e3 * theirs:.1f} ms ({setting}), ratio {ours / theirs:.2f}"
        )


def pair(item):
    return item, -item


if __name__ == "__main__":
    {"memory": memory, "speed": speed, "trivial": trivial}[sys.argv[1]]()
