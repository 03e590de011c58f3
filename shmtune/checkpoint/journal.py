"""Writes the events of one run into its checkpoint, for reports."""

import math
import os
import secrets
import socket
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import psutil

from shmtune.checkpoint.checkpoint import Checkpoint
from shmtune.checkpoint.journal_values import encode_entry, plain, trial_columns
from shmtune.folds.problem import Problem
from shmtune.records import Options, Params, Trial

PeaksByProcess = Mapping[str, Mapping[str, int]]

# Seconds. Fits that take less than this in all, this soon after the last entry, wait for the next.
_BRIEF = 0.05
_MEMORY_INTERVAL = 1.0


class Journal:
    """Logs a run's candidates, trials and memory, gathering brief fits into one entry.

    `peaks` is read as it changes, so that a killed search's report shows its memory.
    """

    def __init__(
        self, checkpoint: Checkpoint, problem: Problem, options: Options, peaks: PeaksByProcess
    ) -> None:
        self._checkpoint, self._peaks = checkpoint, peaks
        self._run, self._n_entries = secrets.token_hex(8), 0
        self._written_at = self._memory_at = -math.inf
        self._proposals: list[dict[str, Any]] = []
        self._trials: list[Trial] = []
        self._waiting_seconds = 0.0
        heading = {
            "title": options.title,
            "scorer": plain(problem.scorer),
            "metric": options.metric,
            "began": time.time(),
            "family": options.family,
            "pid": os.getpid(),
            "process": process_identity(os.getpid()),
        }
        checkpoint.record("run", "", self._run, encode_entry(heading))

    def proposed(
        self,
        first: int,
        candidates: Sequence[Params],
        iteration: int,
        n_splits: int,
        resource: float | None,
    ) -> None:
        """Log new candidates, which are numbered from `first`.

        `resource` is what halving gives these candidates. Scores compare only at equal ones.
        """
        params = [{name: plain(value) for name, value in each.items()} for each in candidates]
        self._proposals.append(
            {
                "first": first,
                "params": params,
                "iteration": iteration,
                "n_splits": n_splits,
                "resource": plain(resource),
            }
        )
        if first == 0 or self._is_due():
            self._write()

    def entered(self, trials: Sequence[Trial]) -> None:
        self._trials += trials
        self._waiting_seconds += sum(trial.fit_time + trial.score_time for trial in trials)
        if (self._trials or self._proposals) and self._is_due():
            self._write()

    def close(self, peaks_by_process: PeaksByProcess) -> None:
        with suppress(OSError):  # a full disk has already ended the search, with its own error
            self._write(closed=True, memory=peaks_by_process)

    def _is_due(self) -> bool:
        return max(self._waiting_seconds, time.monotonic() - self._written_at) >= _BRIEF

    def _write(self, **entry: Any) -> None:
        now = time.monotonic()
        if self._peaks and now - self._memory_at >= _MEMORY_INTERVAL:
            entry.setdefault("memory", self._peaks)
            self._memory_at = now
        entry |= {
            "proposals": self._proposals,
            "trials": trial_columns(self._trials),
        }
        self._checkpoint.record("entry", self._run, str(self._n_entries), encode_entry(entry))
        self._n_entries += 1
        self._proposals, self._trials, self._waiting_seconds = [], [], 0.0
        self._written_at = time.monotonic()


def process_identity(pid: int) -> list[str] | None:
    """Return where a process runs and when it began, or None if it is dead.

    A pid alone would not identify it, since pids are used again.
    """
    place = process_place()  # which renews the boot time that psutil adds to a start time
    with suppress(psutil.Error):
        if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
            return [*place, f"{process.create_time():.2f}"]
    return None


def process_place() -> list[str]:
    """Return this boot of this host and its pid namespace.

    Processes with the same place see the same pids. Setting the clock makes it another place.
    """
    namespace = os.path.realpath("/proc/self/ns/pid").rpartition(":")[2]
    return [socket.gethostname(), f"{psutil.boot_time():.0f}", namespace]
