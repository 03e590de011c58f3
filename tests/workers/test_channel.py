"""Segments travel with the messages that name them, whatever becomes of the sender."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
from contextlib import closing

import numpy as np
import psutil
import pytest
from leaks import eventually, segments

from shmtune.memory import Segment, SharedObject, share
from shmtune.workers.channel import Channel
from shmtune.workers.process import WorkerProcess


@pytest.fixture
def process():
    before = segments()
    with closing(WorkerProcess("os")) as process:
        yield process
    assert eventually(lambda: segments() <= before)


@pytest.mark.parametrize("fate", ["dead", "suspended", "holding the GIL"])
def test_the_caller_adopts_a_segment_without_the_workers_help(process, fate, tmp_path):
    def make(link):
        with SharedObject([share(np.arange(1000)), np.ones(3)]) as made:
            link.send(made.ticket)
        (tmp_path / "sent").touch()
        if fate == "holding the GIL":
            ctypes.PyDLL(None).pause()
        os.kill(os.getpid(), signal.SIGKILL if fate == "dead" else signal.SIGSTOP)

    process.submit(make)
    assert eventually((tmp_path / "sent").exists)
    assert eventually(lambda: fate == "holding the GIL" or process.broken or process.suspended)
    [(ticket, adopted)] = [(ticket, SharedObject.adopt(ticket)) for ticket in process.receive()]
    with adopted:
        assert [each.sum() for each in adopted.ticket.open()] == [499_500, 3]
    with pytest.raises(OSError, match="gone"):
        ticket.open()


def test_a_worker_needs_nothing_of_the_caller_and_keeps_nothing_after_its_call(process):
    process.future.result()
    with SharedObject([share(np.full(2, k)) for k in range(450)]) as shared_object:
        process.resume = lambda: None
        psutil.Process(process.pid).suspend()
        process.submit(lambda link, t: link.send(np.sum(t.open())), shared_object.ticket)
    psutil.Process(process.pid).resume()
    assert eventually(process.future.done)
    assert list(process.receive()) == [450 * 449]
    assert not segments(process.pid)


def test_the_caller_never_waits_to_send():
    ours, theirs = socket.socketpair()
    with closing(Channel(ours, waits=False)) as sender, closing(Channel(theirs, False)) as receiver:
        payload, arrived = os.urandom(3_000_000), []
        with Segment(7) as segment:
            sender.send(1, payload, [segment])
            sender.send(2, b"", [segment] * 201)
            while len(arrived) < 2:
                arrived += receiver.receive()
                sender.flush()
    assert [(each.call, each.payload) for each in arrived] == [(1, payload), (2, b"")]
    assert [[one.nbytes for one in each.segments] for each in arrived] == [[7], [7] * 201]


def test_more_descriptors_than_a_user_may_have_on_their_way_arrive_in_turn():
    code = """if True:
        import resource
        import numpy as np
        from shmtune import Pool, share

        resource.setrlimit(resource.RLIMIT_NOFILE, (330, 330))
        arrays = [share(np.full(2, k)) for k in range(250)]
        with Pool(3, progress=False) as pool:
            assert pool.map(np.sum, arrays) == list(range(0, 500, 2))
    """
    prefix = ["unshare", "--map-user=1000", "--map-group=1000"]  # root has no such limit
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        prefix = []
    subprocess.run([*prefix, sys.executable, "-c", code], check=True, timeout=120)
