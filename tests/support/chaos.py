"""Kills or stalls random workers during a search, and compares with a clean run."""

import random
import signal
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
import psutil
from leaks import eventually, segments, workers
from troubles import Trouble, table

from shmtune import GridSearchCV

SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP)


class Outcome(NamedTuple):
    n_faults: int
    n_lost: int
    problems: list


def _search(rows, **arguments):
    estimator, grid = Trouble(seconds=0.004), {"value": range(16)}
    search = GridSearchCV(estimator, grid, cv=3, n_jobs=2, progress=False, refit=False, **arguments)
    return search.fit(*table(rows)).trials_


_clean = cache(_search)


def survives(seed):
    """Odd seeds use data large enough for folds to be gathered."""
    chance, rows, faults = random.Random(seed), 300_000 if seed % 2 else 20, []
    clean, before = _clean(rows), segments()
    moments = set(chance.sample(range(16), chance.randint(1, 2)))

    def strike(result):
        if result.index in moments:
            with suppress(psutil.Error, IndexError):
                chance.choice(workers()).send_signal(chance.choice(SIGNALS))
                faults.append(result.index)

    trials = _search(rows, on_result=strike, fit_timeout=2)
    ok = trials["status"] == "ok"
    checks = {
        "an untouched fit differs": np.array_equal(
            trials["test_score"][ok], clean["test_score"][ok]
        ),
        "more fits were lost than faults made": np.sum(~ok) <= len(faults),
        "a fit never ran": "skipped" not in trials["status"],
        "a segment leaked": eventually(lambda: segments() <= before),
    }
    return Outcome(
        len(faults), int(np.sum(~ok)), [name for name, held in checks.items() if not held]
    )
