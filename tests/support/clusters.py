"""Dask clusters of separate processes on 127.0.0.1. A worker with its own PIDs is another host."""

import logging
import os
import subprocess
import sys
import uuid
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from unittest.mock import patch

import psutil
import pytest
import xgboost.tracker
from leaks import eventually, segments
from xgboost.tracker import RabitTracker

ANY_PORT = "127.0.0.1:0"
OWN_HOST = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"]


def _private_tracker(**arguments):
    """XGBoost starts one in the scheduler, by default on the host's public address."""
    return RabitTracker(**arguments | {"host_ip": "127.0.0.1"})


# As XGBoost's own function, because a patch of the user's would turn the shortcuts off.
_private_tracker = FunctionType(_private_tracker.__code__, vars(xgboost.tracker))


@contextmanager
def local_cluster(n_workers, **options):
    distributed = pytest.importorskip("distributed")
    with (
        patch("xgboost.dask.RabitTracker", _private_tracker),
        patch("shmtune.backends.dask.membership.STRAGGLERS", 100),  # however slow the machine is
        distributed.LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": ANY_PORT},  # its health page; 8787 may be taken
            silence_logs=logging.CRITICAL,
            **options,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@cache
def can_make_hosts():
    with suppress(OSError):
        return not subprocess.run([*OWN_HOST, "true"], capture_output=True).returncode
    return False


class Worker:
    """`dask worker`, with no nanny to bring it back."""

    def __init__(self, client, *, own_host=False, n_threads=1, path=(), wait=True):
        if own_host and not can_make_hosts():
            pytest.skip("this machine allows no PID namespaces")
        self.client, self.name = client, f"extra-{uuid.uuid4().hex[:6]}"
        paths = [*path, Path(__file__).parent, *filter(None, sys.path)]
        self.process = subprocess.Popen(
            [
                *(OWN_HOST if own_host else ()),
                *(sys.executable, "-P", "-m", "distributed.cli.dask_worker"),
                *(client.scheduler.address, "--host", "127.0.0.1", "--name", self.name),
                *("--nthreads", str(n_threads), "--no-nanny", "--no-dashboard"),
                *("--dashboard-address", ANY_PORT),
            ],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))},
            stderr=subprocess.DEVNULL,
        )
        assert not wait or eventually(lambda: self.address, 60)

    @property
    def address(self):
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        return next((at for at, facts in workers.items() if facts["name"] == self.name), None)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        assert eventually(lambda: not self.address)


def _held():
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    found = {}
    for process in family:
        with suppress(OSError, psutil.Error):
            for inode in segments(process.pid):
                found[inode] = process.pid
    return set(found)


def held_by_workers(client):
    """By worker, the shared memory that it and its processes hold."""
    return client.run(_held)


def is_clean(client):
    tasks = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    return not tasks and not any(held_by_workers(client).values())


def _received(dask_worker):
    return sum(each["total"] for each in dask_worker.transfer_incoming_log)


def bytes_received(client):
    """By worker, from other workers."""
    return client.run(_received)
