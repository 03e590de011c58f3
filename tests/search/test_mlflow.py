"""Searches under MLflow's autologging, in a process of their own, as it patches scikit-learn."""

import json
import os
import subprocess
import sys

import pytest

SCRIPT = """
import json, mlflow, shmtune
from shmtune.accel.swap import swapped
from sklearn import model_selection
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier

X, y = load_iris(return_X_y=True)
forest, grid = RandomForestClassifier(3, random_state=0), {"max_depth": [1, 2, 3]}
seen = {}

def logged(name, fit):
    mlflow.set_experiment(name)
    search = fit()
    runs = mlflow.search_runs(output_format="list")
    seen[name] = {"methods": sorted(set(getattr(search, "trials_", {}).get("method", ())))}
    for run in runs:
        is_child = "mlflow.parentRunId" in run.data.tags
        files = [each.path for each in mlflow.MlflowClient().list_artifacts(run.info.run_id)]
        metrics = {k: v for k, v in run.data.metrics.items() if "time" not in k}
        facts = dict(params=run.data.params, metrics=metrics, files=files, status=run.info.status)
        seen[name].setdefault("children" if is_child else "parents", []).append(facts)
    return search

mlflow.sklearn.autolog(log_models=False, log_datasets=False, max_tuning_runs=2)
logged("theirs", lambda: model_selection.GridSearchCV(forest, grid, cv=2).fit(X, y))
ours = shmtune.GridSearchCV(forest, grid, cv=2, keep_predictions=True)
logged("ours", lambda: ours.fit(X, y))
logged("ensemble", lambda: ours.ensemble(X, y))
logged("halving", lambda: shmtune.HalvingGridSearchCV(forest, grid, cv=2, n_jobs=1).fit(X, y))
logged("nested", lambda: model_selection.cross_val_score(ours, X, y, cv=2))
mlflow.sklearn.autolog(disable=True)
logged("off", lambda: ours.fit(X, y))

with swapped():  # MLflow now wraps our classes, and not scikit-learn's
    mlflow.sklearn.autolog(log_models=False, log_datasets=False, max_tuning_runs=2)
    for kind in ("GridSearchCV", "HalvingGridSearchCV", "HyperbandSearchCV"):
        search = getattr(model_selection, kind, getattr(shmtune, kind))
        logged(kind, lambda: search(forest, grid, cv=2, n_jobs=1).fit(X, y))
print(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    variables = {
        "MLFLOW_TRACKING_URI": (folder / "store").as_uri(),
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
    }
    command, environment = [sys.executable, "-c", SCRIPT], os.environ | variables
    ran = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "unexpected error" not in ran.stderr
    return json.loads(ran.stdout)


def test_a_search_is_logged_as_scikit_learns_is_and_keeps_its_shortcuts(seen):
    (ours,), (theirs,) = seen["ours"]["parents"], seen["theirs"]["parents"]
    assert ours["params"].items() >= theirs["params"].items()
    assert ours | {"params": None} == theirs | {"params": None}
    assert "cv_results.csv" in ours["files"] and "best_cv_score" in ours["metrics"]
    ours, theirs = (
        sorted((run["params"]["max_depth"], run["metrics"]) for run in seen[name]["children"])
        for name in ("ours", "theirs")
    )
    assert ours == theirs and len(ours) == 2
    assert seen["ours"]["methods"] == ["trees"]

    (halving,) = seen["halving"]["parents"]
    assert "best_max_depth" in halving["params"] and len(seen["halving"]["children"]) == 2
    assert seen["ensemble"].keys() == seen["nested"].keys() == seen["off"].keys() == {"methods"}


@pytest.mark.parametrize("kind", ["GridSearchCV", "HalvingGridSearchCV", "HyperbandSearchCV"])
def test_a_search_is_logged_once_where_shmtune_is_swapped_in(seen, kind):
    (run,) = seen[kind]["parents"]
    assert "best_max_depth" in run["params"] and seen[kind]["children"]
