"""Time and peak memory of load_dataset beside pandas, each in a fresh process.

Usage: loading.py make FOLDER [MB]       write that much CSV and as much Parquet, in 20 shards each
       loading.py csv|parquet FOLDER     all shards, against pandas
       loading.py scaling FOLDER         2 shards against 20, and 100 small ones against 1,000
       loading.py refusal FOLDER         how soon data over a memory_limit is refused

Each time but a refusal's is the median of REPEATS runs, an environment variable (default 3).
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

SHARDS = 20
REPEATS = int(os.environ.get("REPEATS", 3))

# The kernel's high-water mark misses no brief peak, but omits shared pages that were written and
# never mapped. So a run of its own, which is not the one timed, also watches the segments' sizes.
TIMED = """
import contextlib, json, os, sys, threading, time
import pandas as pd, pyarrow.csv, pyarrow.dataset, pyarrow.parquet
import shmtune.files.loading
from shmtune import load_dataset

def kilobytes(field):
    return int(open("/proc/self/status").read().split(field)[1].split()[0])

def watch():
    shared = os.stat("/dev/shm").st_dev, os.fstat(os.memfd_create("probe")).st_dev
    while not time.sleep(0.002):
        segments = {{}}
        for fd in os.listdir("/proc/self/fd"):
            with contextlib.suppress(OSError):
                if (found := os.fstat(int(fd))).st_dev in shared:
                    segments[found.st_dev, found.st_ino] = found.st_blocks // 2
        seen.append(kilobytes("RssAnon:") + kilobytes("RssFile:") + sum(segments.values()))

paths, seen = sys.argv[1:], []
if {watched}:
    threading.Thread(target=watch, daemon=True).start()
before, start = kilobytes("VmRSS:"), time.perf_counter()
try:
    X = {expression}
    X.iloc[::512].copy()  # touches every page
except MemoryError:
    X = pd.DataFrame({{"refused": []}})
seconds = time.perf_counter() - start
peak = 1024 * (max([kilobytes("VmHWM:"), *seen]) - before)
digest = int(pd.util.hash_pandas_object(X.iloc[::101]).sum())
print(json.dumps([seconds, peak, int(X.memory_usage(deep=True).sum()), len(X), digest]))
"""
OURS = "load_dataset(paths)[0]"
PEERS = {
    "csv": {
        "pandas": "pd.concat(map(pd.read_csv, paths), ignore_index=True)",
        "pandas, engine=pyarrow": (
            "pd.concat((pd.read_csv(path, engine='pyarrow') for path in paths), ignore_index=True)"
        ),
    },
    "parquet": {"pandas": "pd.read_parquet(paths)"},
}


def rows(n_rows):
    """40 floats, 6 integers and 4 columns of words."""
    random = np.random.default_rng(0)
    words = pa.array([f"level-{number}" for number in range(50)])
    columns = {f"f{at}": random.normal(size=n_rows).round(6) for at in range(40)}
    columns |= {f"i{at}": random.integers(10 ** (at + 1), size=n_rows) for at in range(6)}
    columns |= {f"t{at}": words.take(random.integers(50, size=n_rows)) for at in range(4)}
    return pa.table(columns)


def write(table, path):
    if path.suffix == ".csv":
        csv.write_csv(table, path, csv.WriteOptions(quoting_style="none"))
    else:
        parquet.write_table(table, path)


def make(folder, megabytes="1000"):
    folder.mkdir(parents=True, exist_ok=True)
    for format in PEERS:
        write(rows(100_000), probe := folder / f"probe.{format}")
        n_rows = int(1e5 * int(megabytes) * 1e6 / SHARDS / probe.stat().st_size)
        probe.unlink()
        for size, length, count in (("large", n_rows, SHARDS), ("small", 200, 1000)):
            write(rows(length), first := folder / f"{size}-0000.{format}")
            for shard in range(1, count):
                shutil.copy(first, folder / f"{size}-{shard:04}.{format}")


def run(expression, paths, watched=False):
    code = TIMED.format(expression=expression, watched=watched)
    return json.loads(subprocess.check_output([sys.executable, "-c", code, *paths]))


def measure(expressions, paths):
    """For each expression its median time, with the runs taken in turns."""
    times = [[run(one, paths)[0] for one in expressions] for _ in range(REPEATS)]
    return list(map(statistics.median_low, zip(*times, strict=True)))


def compare(folder, format):
    paths = sorted(folder.glob(f"large-*.{format}"))
    print(f"{format}: {sum(path.stat().st_size for path in paths) / 1e6:.0f} MB on disk")
    readers = {"shmtune": OURS, **PEERS[format]}
    results = {name: run(expression, paths, watched=True) for name, expression in readers.items()}
    for name, seconds in zip(readers, measure(readers.values(), paths), strict=True):
        _, peak, loaded, *digest = results[name]
        assert digest == results["shmtune"][3:]
        print(
            f"  {name}: {seconds:.2f} s, {digest[0]} rows, loaded {loaded / 1e6:.0f} MB, "
            f"peak {peak / 1e6:.0f} MB ({peak / loaded:.2f} x)"
        )


def scaling(folder):
    for format in PEERS:
        for size in ("large", "small"):
            paths = sorted(folder.glob(f"{size}-*.{format}"))
            few, many = (measure([OURS], some)[0] for some in (paths[: len(paths) // 10], paths))
            print(
                f"{format}: {len(paths) // 10} {size} shards {few:.2f} s, "
                f"{len(paths)} {many:.2f} s ({many / few:.1f} x)"
            )


def refusal(folder):
    for format in PEERS:
        paths = sorted(folder.glob(f"large-*.{format}"))
        seconds, peak, _, n_rows, _ = run("load_dataset(paths, memory_limit='400MB')[0]", paths)
        assert n_rows == 0
        print(f"{format}: refused after {seconds:.2f} s, peak {peak / 1e6:.0f} MB")


def main(task, folder, *rest):
    if task in PEERS:
        compare(Path(folder), task)
    else:
        {"make": make, "scaling": scaling, "refusal": refusal}[task](Path(folder), *rest)


if __name__ == "__main__":
    main(*sys.argv[1:])
