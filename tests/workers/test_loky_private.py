"""Each private name that `loky_private.py` uses still does its job."""

import multiprocessing
import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from leaks import eventually

from shmtune.workers import loky_private
from shmtune.workers.process import WorkerProcess


@pytest.fixture(scope="module")
def process():
    with closing(WorkerProcess("os")) as process:
        process.future.result()
        yield process


def test_a_started_worker_leaves_no_named_semaphore():
    def named():
        return set(Path("/dev/shm").glob(f"sem.loky-{os.getpid()}-*"))

    before = named()
    with closing(WorkerProcess("os")) as process:
        process.future.result()
        assert eventually(lambda: named() <= before)


def test_a_worker_that_has_grown_is_not_replaced(process):
    def grow(link):
        sys.hoard = getattr(sys, "hoard", None) or b"x" * 350_000_000
        time.sleep(loky_private.loky.process_executor._MEMORY_LEAK_CHECK_DELAY)
        link.send(os.getpid())

    for _ in range(2):
        process.submit(grow)
        process.future.result(60)
        assert list(process.receive()) == [process.pid]


def test_a_disowned_process_is_no_child_of_multiprocessing(process):
    (child,) = [each for each in multiprocessing.active_children() if each.pid == process.pid]
    loky_private.disown(child)
    assert child not in multiprocessing.active_children()


def test_joblib_keeps_its_start_method_and_our_exit_comes_before_lokys():
    code = """if True:
        import multiprocessing, joblib
        from shmtune.workers.loky_private import before_lokys_exit, loky
        from shmtune.workers.process import WorkerProcess

        print(type(multiprocessing.get_context("loky")).__module__.split(".")[0])
        process = WorkerProcess("os")
        process.submit(lambda link: __import__("signal").pause())
        before_lokys_exit(process.close)
    """
    assert subprocess.check_output([sys.executable, "-c", code], timeout=60) == b"joblib\n"
