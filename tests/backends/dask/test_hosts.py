"""Processes of one host lend each other segments, and lend none to another user."""

import os
import pickle
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from shmtune.backends.dask import hosts

HOLDER = """
import os, pickle, sys
from shmtune.backends.dask.hosts import join_host
from shmtune.memory import Segment

host, segment = join_host(), Segment(5)
segment.write(memoryview(b"hello"), 0)
if sys.argv[1:]:
    os.setuid(int(sys.argv[1]))
pickle.dump((host, segment.handle), sys.stdout.buffer)
sys.stdout.flush()
sys.stdin.read()
"""


@contextmanager
def holder(*user):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, *user], **pipes) as process:
        try:
            yield psutil.Process(process.pid), *pickle.load(process.stdout)
        finally:
            process.kill()


def test_a_segment_is_lent_by_its_key_while_its_holder_answers(monkeypatch):
    with holder() as (process, host, handle):
        assert host == hosts.join_host()
        with hosts.borrow(handle) as segment:
            assert segment.read(0, 5).tobytes() == b"hello"
        with pytest.raises(FileNotFoundError):
            hosts.borrow(handle._replace(key=bytes(len(handle.key))))
        process.suspend()
        while process.status() != psutil.STATUS_STOPPED:
            pass
        monkeypatch.setattr(hosts, "PATIENCE", 0.05)
        with pytest.raises(FileNotFoundError):
            hosts.borrow(handle)
    with pytest.raises(FileNotFoundError):
        hosts.borrow(handle)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_gets_no_descriptor():
    with holder("65534") as (_, _, handle), pytest.raises(FileNotFoundError):
        hosts.borrow(handle)
