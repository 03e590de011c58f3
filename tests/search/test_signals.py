"""Ctrl-C, and the death of the caller, in real processes."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from leaks import eventually, is_gone

SUPPORT = Path(__file__).parents[1] / "support"
SCRIPT = """
import sys
import numpy as np
from shmtune import GridSearchCV
from troubles import Trouble, table

grid = [{"value": [1]}, {"act": ["hang"]}]
told = lambda result: print("finished", flush=True)
search = GridSearchCV(Trouble(folder=sys.argv[1]), grid, cv=2, n_jobs=2, on_result=told)
try:
    search.fit(*table())
except KeyboardInterrupt:
    print(np.isfinite(search.cv_results_["mean_test_score"]).tolist(), search.best_params_)
    print(hasattr(search, "best_estimator_"))
print(GridSearchCV(Trouble(), {"value": [1, 2]}).fit(*table()).best_params_)
"""


@pytest.fixture
def hanging(tmp_path):
    """A search in a process group of its own, with one candidate done and two fits hung."""
    with subprocess.Popen(
        [sys.executable, "-c", SCRIPT, tmp_path],
        env=os.environ | {"PYTHONPATH": str(SUPPORT)},
        stdout=subprocess.PIPE,
        text=True,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as caller:
        assert caller.stdout.readline() == "finished\n"
        assert eventually(lambda: len(list(tmp_path.glob("hanging-*"))) == 2, 60)
        yield caller
        caller.kill()


def test_ctrl_c_keeps_finished_candidates_and_the_next_search_works(hanging):
    os.killpg(hanging.pid, signal.SIGINT)  # as a terminal does
    assert hanging.stdout.read().splitlines() == [
        "[True, False] {'value': 1}",
        "False",
        "{'value': 2}",
    ]
    assert hanging.wait() == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_caller_leaves_no_process_and_no_file(hanging, number):
    children = psutil.Process(hanging.pid).children(recursive=True)
    assert len(children) >= 2
    hanging.send_signal(number)

    assert eventually(lambda: all(map(is_gone, children)), 10)
    assert list(Path("/dev/shm").glob(f"*-{hanging.pid}-*")) == []
