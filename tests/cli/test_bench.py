import json
import subprocess
import sys
from dataclasses import replace

import pytest
from sklearn.base import BaseEstimator

from shmtune.cli import main
from shmtune.cli.bench.workloads import WORKLOADS


def test_version_needs_no_scikit_learn():
    command = [sys.executable, "-X", "importtime", "-m", "shmtune", "--version"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert run.stdout.startswith("shmtune ")
    assert "sklearn" not in run.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "COMMAND"),
        (["bench", "tall"], "choose from digits, wide"),
        (["bench", "--rows", "0"], "at least 1"),
        (["bench", "--columns", "many"], "invalid integer"),
        (["bench", "--cv", "1"], "at least 2"),
        (["bench", "--peer-jobs", "0"], "-1 for all"),
        (["bench", "digits", "--rows", "5000"], "has 1,797 rows"),
        (["bench", "wide", "--rows", "4"], "raise --rows"),
        (["bench", "--grid", "{max_depth: 3}"], "not JSON"),
        (["bench", "--grid", "[1]"], "lists of values"),
        (["bench", "--grid", '{"max_depth": 3}'], "'max_depth' has no list"),
        (["bench", "--grid", '{"depth": [3]}'], "no parameter 'depth'"),
    ],
)
def test_bad_arguments_are_explained_before_anything_runs(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    out, err = capsys.readouterr()
    assert out == ""
    assert message in err


def test_json_holds_both_sides_of_an_xgboost_search(capsys):
    grid = '{"max_depth": [2, 3], "n_estimators": [3, 5]}'
    options = ["--rows", "300", "--columns", "8", "--cv", "2", "--grid", grid, "--json"]
    assert main(["bench", "wide", *options]) == 0
    report = json.loads(capsys.readouterr().out)
    wide = report["workloads"]["wide"]
    assert [wide[key] for key in ("rows", "columns", "candidates", "splits")] == [300, 8, 4, 2]
    assert wide["agree"]
    assert wide["ratio"] == wide["peer_seconds"] / wide["seconds"]
    assert wide["methods"] == {"booster": 8}
    assert min(wide["peak_pss"], wide["peer_peak_pss"]) > 10**7
    assert wide["peer_workers"] * wide["peer_threads"] <= report["cores"]
    assert "xgboost" in report["versions"]


def test_scores_that_differ_fail_the_run(monkeypatch, capsys):
    class KnowsItsLibrary(BaseEstimator):
        def fit(self, X, y):
            return self

        def score(self, X, y):
            return float("shmtune" in sys.modules)

    plain = WORKLOADS["plain"]
    search = replace(plain.search, estimator=KnowsItsLibrary(), grid={})
    monkeypatch.setitem(WORKLOADS, "plain", replace(plain, search=search))
    assert main(["bench", "plain", "--rows", "50", "--peer-jobs", "1"]) == 1
    assert "SCORES DISAGREE: largest difference 1.0e+00" in capsys.readouterr().out
