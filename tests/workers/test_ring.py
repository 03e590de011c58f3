import mmap
import os
import signal
import struct
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import pytest

from shmtune import _native
from shmtune.memory import Segment
from shmtune.records import Activity
from shmtune.workers.ring import Ring, Writer

CAPACITY = 4096
RECORD = struct.Struct("qqqqd")
FIRST_RECORD = _native.RING_BYTES - CAPACITY * RECORD.size


@pytest.fixture
def ring():
    with closing(Ring()) as ring:
        yield ring


@pytest.fixture
def writer(ring):
    with closing(Writer(ring.ticket)) as writer:
        yield writer


@contextmanager
def writing_process(ring, code):
    fd = Segment.open(ring.ticket).fileno()
    start = f"""if True:
        from shmtune.memory import Segment
        from shmtune.workers.ring import Writer
        segment = Segment.receive({ring.ticket.key!r}, {fd})
        writer = Writer(segment.handle)
    """
    with subprocess.Popen([sys.executable, "-c", start + code], pass_fds=[fd]) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_beat_arrives_once_on_the_monotonic_clock(ring, writer):
    before = time.monotonic()
    assert writer.push(-1, Activity.BYTES, 2**40, 2**62)
    [beat] = ring.drain()
    assert beat[:4] == (-1, Activity.BYTES, 2**40, 2**62) and beat.activity is Activity.BYTES
    assert before - 1e-6 <= beat.time <= time.monotonic() + 1e-6
    assert ring.drain() == []


def test_a_full_ring_drops_the_newest_counts_them_and_recovers(ring, writer):
    for lap in (1, 2):
        taken = [writer.push(lap, Activity.ROUNDS, n, 0) for n in range(CAPACITY + 5)]
        assert taken == [True] * CAPACITY + [False] * 5
        assert [beat.done for beat in ring.drain()] == list(range(CAPACITY))
        assert ring.dropped == 5 * lap


def test_cancelling_can_be_withdrawn(ring, writer):
    assert not writer.cancelled
    ring.cancel(True)
    assert writer.cancelled
    ring.cancel(False)
    assert not writer.cancelled


def test_another_process_streams_in_order_until_cancelled(ring):
    code = """
        done = 0
        while not writer.cancelled:
            done += writer.push(done, 2, done, -done)
    """
    with writing_process(ring, code) as process:
        beats = []
        while len(beats) < 5 * CAPACITY and process.poll() is None:
            beats += ring.drain()
        ring.cancel(True)
        assert process.wait() == 0
    beats += ring.drain()
    assert [beat[:4] for beat in beats] == [(n, 2, n, -n) for n in range(len(beats))]


def test_a_writer_killed_mid_record_leaves_no_torn_beat_and_blocks_nobody(ring, writer):
    # One record straddles two pages. With the second one read-only, the writer dies inside it.
    boundary = next(
        offset
        for offset in range(mmap.PAGESIZE, _native.RING_BYTES, mmap.PAGESIZE)
        if (offset - FIRST_RECORD) % RECORD.size >= 24
    )
    whole = (boundary - FIRST_RECORD) // RECORD.size
    code = f"""
        import ctypes, mmap, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        page = ctypes.byref(ctypes.c_char.from_buffer(writer._memory, {boundary}))
        assert ctypes.CDLL(None).mprotect(page, mmap.PAGESIZE, mmap.PROT_READ) == 0
        for done in range({CAPACITY}):
            writer.push(7, 2, done, 9)
    """
    with writing_process(ring, code) as process:
        assert process.wait() == -signal.SIGSEGV
    with Segment.open(ring.ticket) as segment, segment.map() as memory:
        torn = RECORD.unpack_from(memory, FIRST_RECORD + whole * RECORD.size)
    assert torn[0] == 7 and torn[-1] == 0, "the record should have its job but not its time"

    assert [beat.done for beat in ring.drain()] == list(range(whole))
    assert writer.push(8, Activity.STARTED, 0, 0)
    assert [beat[:4] for beat in ring.drain()] == [(8, Activity.STARTED, 0, 0)]


def test_closing_releases_everything_and_later_use_is_an_error():
    before = set(os.listdir("/proc/self/fd"))
    ring = Ring()
    writer = Writer(ring.ticket)
    ring.close()
    ring.close()
    assert writer.push(0, Activity.STARTED, 0, 0)
    writer.close()
    assert set(os.listdir("/proc/self/fd")) <= before
    with pytest.raises(ValueError, match="closed"):
        writer.push(0, Activity.STARTED, 0, 0)
    with pytest.raises(ValueError, match="closed"):
        ring.drain()
    with pytest.raises(OSError, match="gone"):
        Writer(ring.ticket)


def test_memory_too_small_for_a_ring_is_refused():
    with mmap.mmap(-1, 4096) as memory, pytest.raises(ValueError, match="A ring needs"):
        _native.ring_pop(memory)


def test_polling_costs_none_no_references(ring):
    before = sys.getrefcount(None)
    for _ in range(1000):
        ring.drain()
        ring.cancel(False)
    assert sys.getrefcount(None) > before - 500
