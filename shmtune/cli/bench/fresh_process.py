"""Runs searches in a new process, and watches its output and its memory from outside."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from shmtune.cli.bench import timed_fit
from shmtune.cli.bench.footprint import tree_pss
from shmtune.workers.supervisor import describe_death

# These slow imports down, or override the libraries' own choice of kernels and threads.
_UNSET = {
    "PYTHONDONTWRITEBYTECODE",
    "OPENBLAS_CORETYPE",
    "OPENBLAS_L2_SIZE",
    "OPENBLAS_NUM_THREADS",
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
}
_SAMPLE_GAP = 0.25  # seconds, at least
_SAMPLE_SHARE = 0.01  # of one core, at most

Fit = tuple[Any, Any, Any]  # search, X, y


class RunFailed(RuntimeError):
    """A search's process ended without a result."""


@dataclass(frozen=True)
class Run:
    outcomes: list[dict[str, Any]]  # from `timed_fit`, one for each fit
    lines: list[tuple[float, str]]  # all output, with `time.monotonic()` on arrival
    peak_pss: int


def run_fresh(fits: Sequence[Fit]) -> Run:
    """Fit the searches in turn, in one new process whose output is passed on to stderr."""
    with tempfile.TemporaryDirectory(prefix="shmtune-bench-") as folder:
        source, target = Path(folder, "fits"), Path(folder, "outcomes")
        with source.open("wb") as file:
            cloudpickle.dump(fits, file)
        status, lines, peak = _watch([sys.executable, "-P", timed_fit.__file__, source, target])
        if status:
            how = describe_death(status) if status < 0 else "failed"
            library = type(fits[0][0]).__module__.partition(".")[0]
            raise RunFailed(f"the search on {library} {how}; its output is above")
        return Run(pickle.loads(target.read_bytes()), lines, peak)


def _watch(command: list[Any]) -> tuple[int, list[tuple[float, str]], int]:
    process = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={name: value for name, value in os.environ.items() if name not in _UNSET},
        text=True,
        errors="replace",
        process_group=0,
    )
    with process, ThreadPoolExecutor(1) as reader:
        try:
            lines = reader.submit(_relay, process.stdout or ())
            peak = _peak_until_exit(process)
        finally:
            # Workers outlive a killed parent, and would hold the pipe open.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
    return process.returncode, lines.result(), peak


def _relay(output: Iterable[str]) -> list[tuple[float, str]]:
    lines = []
    for line in output:
        lines.append((time.monotonic(), line))
        with suppress(OSError):  # keep reading, or the search would block on a full pipe
            print(f"    {line}", end="", file=sys.stderr)
    return lines


def _peak_until_exit(process: subprocess.Popen[str]) -> int:
    peak = 0
    while process.poll() is None:
        before = time.thread_time()
        peak = max(peak, tree_pss(process.pid))
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(_SAMPLE_GAP, (time.thread_time() - before) / _SAMPLE_SHARE))
    return peak
