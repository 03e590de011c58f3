import gc
import os
import subprocess
import sys
import textwrap
from contextlib import closing, suppress
from pathlib import Path

import pytest

from shmtune.workers.process import WorkerProcess


def held_segments():
    """One entry per descriptor and per map of a segment in this process."""
    held = Path("/proc/self/maps").read_text().splitlines()
    for fd in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):
            held.append(f"fd {fd} {os.readlink(f'/proc/self/fd/{fd}')}")
    return {entry for entry in held if "memfd:shmtune" in entry}


@pytest.fixture(autouse=True)
def held():
    """Lists the segments held since the test began, and fails a test that leaves any."""
    before = held_segments()
    yield lambda: held_segments() - before
    if held_segments() - before:
        gc.collect()
    assert not held_segments() - before


@pytest.fixture(scope="module")
def elsewhere():
    """Calls a function in another process."""

    def call(function, *arguments):
        process.submit(lambda link: link.send(function(*arguments)))
        process.future.result()
        return next(process.receive())

    with closing(WorkerProcess("os")) as process:
        yield call


@pytest.fixture
def script():
    """Runs code as `__main__` of a new interpreter, after `prefix`, and returns what it printed."""

    def run(code, prefix=()):
        command = [*prefix, sys.executable, "-c", textwrap.dedent(code)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run
