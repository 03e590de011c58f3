"""The server's protocol, with real processes. This process plays the workers."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, closing

import numpy as np
import pytest
from gpus import GB, HOST_GPU, host_gpus_fixture  # noqa: F401
from leaks import eventually
from numpy.testing import assert_array_equal

from shmtune.backends.cuda.server import LIVES, DataServer, NoLease, borrow_rows
from shmtune.memory import SharedObject
from shmtune.memory.device import GRAIN

X = np.arange(60.0).reshape(20, 3)
A, B, C = np.arange(0, 10), np.arange(10, 20), np.arange(5, 15)[::-1]


@pytest.fixture
def start():
    with ExitStack() as stack:

        def started(room):
            server = stack.enter_context(closing(DataServer("0", room)))
            server.upload(stack.enter_context(SharedObject(X)).ticket)
            return settled(server)

        yield started


def settled(server):
    assert eventually(lambda: server.poll() or not server.starting)
    return server


def test_data_goes_up_once_and_each_fold_is_gathered_once(host_gpus, start):
    gpus = host_gpus(GB)
    server = start(room=GB)
    for rows in (A, B, C, A, B, C):
        assert_array_equal(borrow_rows(server.name, rows).get(), X[rows])
    first, second = borrow_rows(server.name, A), borrow_rows(server.name, A)
    assert first.data.ptr == second.data.ptr
    assert [len(gpus.events(kind)) for kind in ("upload", "gather")] == [1, 3]
    del first, second
    server.close()
    assert gpus.used(0) == 0


def test_rows_are_freed_for_room_but_never_while_they_are_lent(host_gpus, start):
    gpus = host_gpus(GB)
    server = start(room=X[A].nbytes)
    held = borrow_rows(server.name, A)
    borrow_rows(server.name, B)
    borrow_rows(server.name, C)
    assert gpus.used(0) == 3 * GRAIN  # X, A and C
    assert_array_equal(held.get(), X[A])
    del held
    borrow_rows(server.name, B)
    assert gpus.used(0) == 2 * GRAIN


def test_a_full_gpu_is_refused_in_words_and_a_killed_borrower_frees_it(host_gpus, start):
    host_gpus(2 * GRAIN + 1000)
    server = start(room=GB)
    script = (
        "import sys, numpy; from shmtune.backends.cuda.server import borrow_rows\n"
        "held = borrow_rows(sys.argv[1], numpy.arange(3)); print(flush=True); input()"
    )
    with child(script, server.name) as borrower:
        borrower.stdout.readline()
        with pytest.raises(NoLease, match="cudaErrorMemoryAllocation"):
            borrow_rows(server.name, B)
        borrower.kill()
    assert_array_equal(borrow_rows(server.name, B).get(), X[B])


def test_a_dead_server_is_replaced_but_not_for_ever(host_gpus, start):
    host_gpus(GB)
    server = start(room=GB)
    for _ in range(LIVES):
        assert_array_equal(borrow_rows(settled(server).name, C).get(), X[C])
        os.kill(server.process.pid, signal.SIGKILL)
        assert eventually(lambda: server.dead)
        server.replace()
    assert server.failure == f"it died {LIVES} times"
    with pytest.raises(NoLease, match="no data server"):
        borrow_rows(server.name, C)


def test_a_server_that_cannot_start_says_why_and_holds_nothing(host_gpus, start):
    gpus = host_gpus(GB, no_ipc=True)
    server = start(room=GB)
    assert "cudaErrorNotSupported" in server.failure
    assert not server.dead
    assert gpus.used(0) == 0


def test_memory_that_cannot_be_opened_is_no_lease(host_gpus, start):
    host_gpus(GB, no_opening=True)
    with pytest.raises(NoLease, match="cannot be opened: cudaError"):
        borrow_rows(start(room=GB).name, A)


def child(script, *arguments):
    path = os.pathsep.join(filter(None, [str(HOST_GPU), os.environ.get("PYTHONPATH")]))
    return subprocess.Popen(
        [sys.executable, "-c", script, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": path},
    )
