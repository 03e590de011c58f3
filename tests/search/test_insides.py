"""What a plain search loads, runs through and logs."""

import json
import logging
import subprocess
import sys

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from troubles import Trouble, table

from shmtune import GridSearchCV
from shmtune.workers.process import PROCESSES

TRACED = """
import inspect, json, sys
from sklearn.datasets import load_iris
from sklearn.naive_bayes import GaussianNB
from shmtune import GridSearchCV

def loaded():
    words = ("cuda", "cupy", "pynvml", "dask", "distributed", "shmtune.memory.device")
    return [name for name in sys.modules if any(f".{word}." in f".{name}." for word in words)]

def note(frame, event, _):
    if frame.f_code.co_flags & inspect.CO_NEWLOCALS:  # a function, and not a module or class body
        seen.add(frame.f_globals.get("__name__", ""))

seen, data = set(), load_iris(return_X_y=True)
search = GridSearchCV(GaussianNB(), {"var_smoothing": [1e-9, 1e-3]}, n_jobs=2, progress=False)
sys.setprofile(note)
search.fit(*data)
sys.setprofile(None)
in_worker = search.set_params(scoring=lambda *_: len(loaded())).fit(*data).best_score_
print(json.dumps([[name for name in seen if name.startswith("shmtune.")], loaded(), in_worker]))
"""


def test_a_local_cpu_search_runs_through_few_files_and_loads_no_gpu_or_dask_code():
    run_through, loaded, in_worker = json.loads(
        subprocess.check_output([sys.executable, "-c", TRACED])
    )
    assert "shmtune.workers.supervisor" in run_through
    assert len(run_through) <= 46, sorted(run_through)
    assert (loaded, in_worker) == ([], 0)


@pytest.mark.filterwarnings("ignore")
def test_plans_declined_shortcuts_and_workers_starts_and_deaths_are_logged(caplog):
    PROCESSES.close()
    split = [(np.arange(10), np.arange(10, 20))]
    with caplog.at_level(logging.DEBUG, "shmtune"):
        GridSearchCV(Trouble(), {"act": [None, "exit"]}, cv=split, n_jobs=2).fit(*table())
        GridSearchCV(Ridge(positive=True), {"alpha": [1, 2]}, n_jobs=1).fit(*table())
    for said in ("Plan: 2 worker(s)", "Started worker process", "exited with code 3", "Declined"):
        assert said in caplog.text
