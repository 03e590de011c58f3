import os
import subprocess
import sys

import pytest

from shmtune.cli.bench.footprint import tree_pss
from shmtune.cli.bench.fresh_process import RunFailed, run_fresh


def test_a_failed_search_shows_its_output_and_ran_without_slowing_variables(monkeypatch, capsys):
    class Failing:
        def fit(self, X, y):
            raise ValueError(f"kernel is {os.environ.get('OPENBLAS_CORETYPE')}")

    monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    with pytest.raises(RunFailed, match="failed"):
        run_fresh([(Failing(), None, None)])
    assert "ValueError: kernel is None" in capsys.readouterr().err


def test_memory_counts_descendants():
    child = "block = b'x' * 50_000_000; print(flush=True); input()"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", parent], **pipes) as process:
        process.stdout.readline()
        pss = tree_pss(process.pid)
        process.communicate(b"\n")
    assert 50e6 < pss < 100e6
