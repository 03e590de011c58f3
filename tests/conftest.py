import gc
import math
import os
import signal
import sys
import warnings
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers
from public_tables import frame_of, table_of
from seeding import seeded_generators  # noqa: F401
from threadpoolctl import threadpool_limits

from shmtune import cli
from shmtune.engine.jobs import JobQueue
from shmtune.engine.scheduler import FitJob
from shmtune.shortcuts import first_use

# Which shortcut serves a small search must not depend on what earlier runs have compiled.
first_use.COMPILE_SECONDS = 0.0

# OpenMP threads that spin while they wait crawl when other tests have the cores.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

# A background job starts with Ctrl-C ignored, and would hand that on to the processes under test.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Or its examples take constants from those of our modules that earlier tests happened to import.
providers.is_local_module_file = lambda path: False


def pytest_sessionstart(session):
    """Scripts that the whole suite starts expect compiled kernels, too."""
    config = session.config
    if config.args_source is not config.ArgsSource.ARGS and not hasattr(config, "workerinput"):
        assert cli.main(["compile"]) == 0


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Free what earlier tests have left, or it would close files and warn in the middle of this.

    What survives is kept out of later collections, which makes them quick.
    """
    with warnings.catch_warnings(action="ignore"):
        gc.collect()
    gc.freeze()


@pytest.fixture(scope="module")
def one_thread():
    with threadpool_limits(1):
        yield


@pytest.fixture(autouse=True)
def xgboost_warns():
    """Using a model with `verbosity=0` silences XGBoost on that thread for good."""
    if xgboost := sys.modules.get("xgboost"):
        xgboost.set_config(verbosity=1)


@pytest.fixture
def uncompiled(monkeypatch):
    """Shows the planner a machine without kernels. Lists those that it wants compiled."""
    from shmtune.compiled import cache

    wanted = []
    monkeypatch.setattr(first_use, "COMPILE_SECONDS", 20.0)
    monkeypatch.setattr(cache, "is_compiled", lambda module: False)
    monkeypatch.setattr(cache, "compile_in_background", wanted.append)
    return wanted


@pytest.fixture
def only_endless_fits_time_out(monkeypatch):
    """For searches whose other fits may take any time. Endless ones have 10**6 rounds or more."""
    time_limit = JobQueue.time_limit

    def limit_if_endless(queue, job):
        if not isinstance(job, FitJob):
            return math.inf
        candidates = [queue._trials.candidates[member] for member in queue.unanswered(job)]
        endless = [params.get("n_estimators", 0) >= 10**6 for params in candidates]
        is_stuck = any(endless) and (all(endless) or job.group.method.answers_late)
        return time_limit(queue, job) if is_stuck else math.inf

    monkeypatch.setattr(JobQueue, "time_limit", limit_if_endless)


def data_folder():
    """Looked for only when a table is read, so that a test's other cases still run."""
    folder = os.environ.get("SHMTUNE_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("SHMTUNE_TEST_DATA names no folder of public tables")
    return Path(folder)


@pytest.fixture
def real_table():
    return lambda name: table_of(data_folder(), name)


@pytest.fixture
def real_frame():
    return lambda name: frame_of(data_folder(), name)
