"""Progress from one worker to the caller, and a cancel flag the other way, with no lock."""

from shmtune._native import (
    RING_BYTES,
    RING_CAPACITY,
    ring_cancel,
    ring_cancelled,
    ring_dropped,
    ring_pop,
    ring_push,
)
from shmtune.memory import Handle, Segment
from shmtune.records import Activity, Beat


class Ring:
    """The caller's end, and the owner. It serves one writer at a time, and outlives each."""

    def __init__(self) -> None:
        self._segment = Segment(RING_BYTES)
        self._memory = self._segment.map()
        self.ticket = self._segment.handle

    def drain(self) -> list[Beat]:
        """Take the waiting beats, oldest first."""
        beats = []
        # Bounded, so that a writer who keeps up cannot hold the caller here.
        for _ in range(RING_CAPACITY):
            record = ring_pop(self._memory)
            if record is None:
                break
            job, activity, done, total, time = record
            beats.append(Beat(job, Activity(activity), done, total, time))
        return beats

    @property
    def dropped(self) -> int:
        """How many beats found the ring full."""
        return ring_dropped(self._memory)

    def cancel(self, cancelled: bool) -> None:
        """Ask the writer to stop its work, or withdraw the request."""
        ring_cancel(self._memory, cancelled)

    def close(self) -> None:
        self._memory.close()
        self._segment.close()


class Writer:
    """The worker's end."""

    def __init__(self, ticket: Handle) -> None:
        with Segment.open(ticket) as segment:
            self._memory = segment.map()

    def push(self, job: int, activity: Activity, done: int, total: int) -> bool:
        """Publish a beat without ever waiting. False means the ring was full and dropped it."""
        return ring_push(self._memory, job, activity, done, total)

    @property
    def cancelled(self) -> bool:
        return ring_cancelled(self._memory)

    def close(self) -> None:
        self._memory.close()
