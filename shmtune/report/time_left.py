"""Estimates the time that the fits still need. It reads no clock: events bring their time."""

from collections import defaultdict
from collections.abc import Sequence

from shmtune.records import Activity, Work
from shmtune.report.durations import Durations, Floats, TimeSample
from shmtune.report.job import RunningJob

CALLER = -1

# Variances of log seconds.
_FINISHED = 0.1**2
_PROJECTED = 0.2**2
_OVERDUE = 0.5**2

_WARM_UP = 1.0  # seconds of imports and cold caches that a worker's first job may include
_OVERRUN = 0.25  # a silent job is taken to need at least this share of its time so far again


class TimeLeft:
    """Follows the jobs of a search and estimates the wall time until the last one ends."""

    def __init__(self) -> None:
        self.running: dict[int, RunningJob] = {}
        self.n_workers = 1
        self._labels: defaultdict[str, Durations] = defaultdict(Durations)
        self._warm: set[tuple[int, str]] = set()
        self._overhead = _Overhead()

    def expect(self, works: Sequence[Work], n_workers: int) -> None:
        self.n_workers = max(1, n_workers)
        for label in {work.label for work in works}:
            self._labels[label].expect([work for work in works if work.label == label])

    def forget(self, work: Work, n_jobs: int) -> None:
        self._labels[work.label].take(work, n_jobs)

    def begin(self, now: float, worker: int, work: Work, split: int) -> None:
        self._labels[work.label].take(work, 1)
        self.running[worker] = RunningJob(now, work, split)

    def beat(self, now: float, worker: int, activity: Activity, done: int, total: int) -> None:
        if worker == CALLER:
            self.running.setdefault(worker, RunningJob(now))
        if job := self.running.get(worker):
            job.beat(now, activity, done, total)

    def end(self, now: float, worker: int, seconds: float | None) -> None:
        job = self.running.pop(worker, None)
        if job is None or job.work is None:
            return
        if seconds is None:
            self._overhead.interrupt(worker)
            return
        self._overhead.add(now, worker, seconds)
        job.stop_compiling(now)
        seconds = max(seconds - job.compile_seconds, 0.0)
        variance = _FINISHED + self._doubt(worker, job.work, seconds)
        self._labels[job.work.label].learn(TimeSample(job.work, seconds, variance))
        self._warm.add((worker, job.work.label))

    def seconds(self, now: float) -> float | None:
        """None until some fit has finished or shown its pace."""
        per_job = self._per_job(now)
        if per_job is None:
            return None
        running = [
            self._remainder(now, job, per_job[job.work.label][self._row(job.work)])
            for job in self.running.values()
            if job.work
        ]
        total, longest, n_jobs = sum(running), max(running, default=0.0), len(running)
        for label, seconds in per_job.items():
            waiting = self._labels[label].waiting
            total += float((waiting * (seconds + self._overhead.mean)).sum())
            longest = max(longest, float(seconds.max(where=waiting > 0, initial=0.0)))
            n_jobs += int(waiting.sum())
        return max(total / max(1, min(self.n_workers, n_jobs)), longest)

    def _row(self, work: Work) -> int:
        return self._labels[work.label].row(work)

    def _per_job(self, now: float) -> dict[str, Floats] | None:
        """Seconds per job by label. Untimed stages count as nothing, untimed fits as the rest."""
        known = {
            label: seconds
            for label in self._labels
            if (seconds := self._predict(now, label)) is not None
        }
        fits = [label for label, durations in self._labels.items() if not durations.is_stage]
        means = [float(known[label].mean()) for label in fits or known if label in known]
        if not means:
            return None
        typical = sum(means) / len(means)
        return {
            label: known.get(label, durations.waiting * 0 + (typical if label in fits else 0.0))
            for label, durations in self._labels.items()
        }

    def _predict(self, now: float, label: str) -> Floats | None:
        """Learn from running jobs too: from their pace, or else from their being overdue."""
        paced, silent = [], []
        for worker, job in self.running.items():
            if job.work and job.work.label == label:
                worked, left = job.worked(now), job.seconds_left(now)
                seconds = worked * (1 + _OVERRUN) if left is None else worked + left
                doubt = self._doubt(worker, job.work, seconds)
                if left is None:
                    silent.append(TimeSample(job.work, seconds, _OVERDUE + doubt))
                else:
                    paced.append(TimeSample(job.work, seconds, _PROJECTED + doubt))
        per_job = self._labels[label].predict(paced)
        if per_job is None:
            return None
        overdue = [job for job in silent if job.seconds > 1.5 * per_job[self._row(job.work)]]
        return self._labels[label].predict(paced + overdue) if overdue else per_job

    def _doubt(self, worker: int, work: Work, seconds: float) -> float:
        """Extra variance for a worker's first job of a kind, unless it dwarfs any warm-up."""
        return 0.0 if (worker, work.label) in self._warm else (_WARM_UP / max(seconds, 0.1)) ** 2

    @staticmethod
    def _remainder(now: float, job: RunningJob, expected: float) -> float:
        left, worked = job.seconds_left(now), job.worked(now)
        return float(max(expected - worked, _OVERRUN * worked)) if left is None else left


class _Overhead:
    """Wall time that a worker loses per job: dispatch, pickling, waiting for the caller.

    Measured from end to end, so it holds when a batch of tiny jobs is reported all at once.
    """

    _PRIOR_JOBS = 10  # imagined jobs without overhead, so that one early stall is not extrapolated

    def __init__(self) -> None:
        self._ended: dict[int, float] = {}
        self._count, self._lost = 0, 0.0
        self._marks = [(0, 0.0)] * 2  # the totals when the count last doubled, and before that

    @property
    def mean(self) -> float:
        """Over the latest half to three quarters of the jobs, which leaves start-up behind."""
        count, lost = self._marks[0]
        return max(0.0, self._lost - lost) / (self._count - count + self._PRIOR_JOBS)

    def add(self, now: float, worker: int, seconds: float) -> None:
        if worker in self._ended and worker != CALLER:
            self._count += 1
            self._lost += now - self._ended[worker] - seconds
            if self._count >= 2 * self._marks[1][0]:
                self._marks = [self._marks[1], (self._count, self._lost)]
        self._ended[worker] = now

    def interrupt(self, worker: int) -> None:
        self._ended.pop(worker, None)
