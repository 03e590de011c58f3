"""Follows what one process is doing, and how fast it progresses. Times are passed in."""

from dataclasses import dataclass

from shmtune.records import Activity, Work

# Beats are stamped when the caller reads them, so a shorter span says little about their pace.
_SHORTEST_SPAN = 0.1
# Bytes come in lumps of any size, and the time of a small one is all latency.
_LEAST_SHARE_OF_BYTES = 0.01


@dataclass(slots=True)
class RunningJob:
    """Follows one job's progress, and projects its time left from its pace.

    Sharing the data and the refit are jobs with no work or split.
    """

    began: float
    work: Work | None = None
    split: int = 0
    activity: Activity = Activity.STARTED
    done: int = 0
    total: int = 0
    compile_seconds: float = 0.0
    _beat_at: float = 0.0
    _first_at: float = 0.0
    _first_done: int = 0

    def beat(self, now: float, activity: Activity, done: int, total: int) -> None:
        self.stop_compiling(now)
        if activity == Activity.STARTED and self.activity == Activity.STARTED:
            self.began = now  # until now the worker was starting up
        if activity != self.activity or done < self.done or total != self.total:
            self._first_at, self._first_done = now, done
        self.activity, self.done, self.total, self._beat_at = activity, done, total, now

    def stop_compiling(self, now: float) -> None:
        if self.activity == Activity.COMPILING:
            self.compile_seconds += now - self._beat_at

    def worked(self, now: float) -> float:
        """Seconds spent so far, compilation aside."""
        until = self._beat_at if self.activity == Activity.COMPILING else now
        return until - self.began - self.compile_seconds

    def seconds_left(self, now: float) -> float | None:
        """By the pace since the first beat, which leaves out whatever set the job up."""
        counted, span = self.done - self._first_done, self._beat_at - self._first_at
        if counted <= 0 or span < _SHORTEST_SPAN or not self.total:
            return None
        if self.activity == Activity.BYTES and counted < _LEAST_SHARE_OF_BYTES * self.total:
            return None
        pace = span / counted
        return max(0.0, (self.total - self.done) * pace - min(now - self._beat_at, pace))
