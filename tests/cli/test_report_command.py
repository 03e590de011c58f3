import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from commands import shmtune
from sklearn.datasets import load_iris
from sklearn.linear_model import RidgeClassifier

from shmtune import GridSearchCV, HalvingGridSearchCV

X, y = load_iris(return_X_y=True)

WAITING = """
import sys, time
from sklearn.datasets import load_iris
from sklearn.linear_model import RidgeClassifier
from shmtune import GridSearchCV

class Slow(RidgeClassifier):
    def fit(self, X, y):
        time.sleep(0.06)
        return super().fit(X, y)

def wait(result):
    print(result.index, flush=True)
    sys.stdin.readline()

GridSearchCV(
    Slow(), {"alpha": list(range(1, 21))}, cv=2, n_jobs=1, checkpoint="s.db", on_result=wait
).fit(*load_iris(return_X_y=True))
"""


def search(folder, alphas, kind=GridSearchCV, **options):
    options |= {"n_jobs": 1, "checkpoint": folder / "s.db", "cv": 3}
    return kind(RidgeClassifier(), {"alpha": alphas}, **options).fit(X, y)


def report(folder, *options):
    status, out, err = shmtune(folder, "report", "s.db", "--json", *options)
    assert status == 0, err
    return json.loads(out)


@pytest.mark.filterwarnings("ignore")
def test_a_checkpoint_tells_what_the_search_knows_and_stays_as_it_was(tmp_path):
    fitted = search(tmp_path, [-1, 1, 1000], scoring=["accuracy", "f1_macro"], refit="f1_macro")
    before = (tmp_path / "s.db").read_bytes()
    told = report(tmp_path)
    assert (told["state"], told["metric"]) == ("finished", "f1_macro")
    assert told["best"]["params"] == fitted.best_params_
    assert told["best"]["mean_score"] == pytest.approx(fitted.best_score_)
    assert [(each["fits"], "'alpha'" in each["cause"]) for each in told["failures"]] == [(3, True)]
    assert (tmp_path / "s.db").read_bytes() == before
    assert sorted(os.listdir(tmp_path)) == ["s-report.html", "s.db", "space.json"]


def test_halving_is_ranked_by_its_last_iteration(tmp_path):
    fitted = search(tmp_path, np.logspace(-2, 3, 9), HalvingGridSearchCV, random_state=0)
    best = report(tmp_path)["best"]
    assert (best["params"], best["resources"]) == (fitted.best_params_, fitted.n_resources_[-1])


def test_the_latest_run_is_shown_unless_another_is_named(tmp_path):
    search(tmp_path, [1, 2], scoring="neg_mean_absolute_error")
    search(tmp_path, [1, 2, 3], scoring="neg_mean_absolute_error")
    latest, first = report(tmp_path), report(tmp_path, "--run", 1)
    assert (len(latest["candidates"]), len(first["candidates"])) == (3, 2)
    assert latest["metric"] == "neg_mean_absolute_error"
    assert first["files"]["report.html"] == "s-report-2.html"
    assert "no run 3" in shmtune(tmp_path, "report", "s.db", "--run", 3).err


def test_a_search_is_reported_while_it_runs_and_after_it_is_killed(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WAITING], cwd=tmp_path, **pipes) as process:
        try:
            process.stdout.readline()
            running = report(tmp_path)
            process.stdin.write(b"\n")
            process.stdin.flush()
            assert process.stdout.readline()  # it goes on
        finally:
            process.kill()
    killed = report(tmp_path)
    assert (running["state"], killed["state"]) == ("running", "killed")
    n_ok = [
        sum(each["status"] == "ok" for each in told["candidates"]) for told in (running, killed)
    ]
    assert n_ok == [1, 2]
    assert 'id="memory"' in (tmp_path / killed["files"]["report.html"]).read_text()


def test_a_file_without_a_journal_gives_its_scores_and_says_what_it_lacks(tmp_path):
    def forget_journal():
        with closing(sqlite3.connect(tmp_path / "s.db")) as db, db:
            db.execute("DELETE FROM records WHERE kind IN ('run', 'entry')")

    fitted = search(tmp_path, [1, 1000])
    forget_journal()
    assert report(tmp_path)["best"]["mean_score"] == pytest.approx(fitted.best_score_)
    assert "no parameters" in shmtune(tmp_path, "report", "s.db").err
    search(tmp_path, [1], scoring="f1_macro")
    forget_journal()
    status, _, err = shmtune(tmp_path, "report", "s.db")
    assert status == 2 and "9 scores on 6 folds are of several searches" in err


def test_the_output_of_run_is_not_taken_for_a_damaged_checkpoint(tmp_path):
    (tmp_path / "report.html").touch()
    for given in (".", "report.html"):
        assert "not a checkpoint" in shmtune(tmp_path, "report", given).err


def test_the_file_of_the_earlier_release_is_recognised(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "engine/fixtures/checkpoint_v1.db", tmp_path / "s.db")
    assert "earlier release" in shmtune(tmp_path, "report", "s.db").err


@pytest.mark.parametrize(
    ("content", "words"),
    [(None, "does not exist"), (b"", "no fits"), (b"a,b\n" * 999, "not a SQL")],
)
def test_what_is_no_checkpoint_is_named_and_left_alone(tmp_path, content, words):
    path = tmp_path / "s.db"
    if content is not None:
        path.write_bytes(content)
    status, _, err = shmtune(tmp_path, "report", "s.db")
    assert status == 2 and words in err
    assert (path.read_bytes() if path.exists() else None) == content
