"""The booster inside searches: planning, the probe, progress and the compile cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from boosting import Problem, awkward_table
from comparing import assert_same_results, both
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import shmtune
from shmtune.booster.xgboost import cuts, probe, workspace
from shmtune.booster.xgboost.tables import knows_pandas_frames
from shmtune.records import Activity
from shmtune.shortcuts.booster.xgboost import bins, planning
from shmtune.shortcuts.contract import Declined, Refusal

X, SIGNAL = awkward_table(np.random.default_rng(0), 500, 40)
Y = (np.median(SIGNAL) < SIGNAL).astype(int)
GRID = {"n_estimators": [3, 8], "max_depth": [2, 5], "subsample": [0.8]}
SCORING = ["neg_log_loss", "accuracy", "roc_auc"]


def forget_probes():
    for check in (probe._agrees, probe._long_shuffles_agree, probe.own_cuts_agree):
        check.cache_clear()


@pytest.fixture
def fresh_probe():
    forget_probes()
    yield
    forget_probes()


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_search_equals_scikit_learns(n_jobs, monkeypatch):
    monkeypatch.setattr(planning, "_CELLS_PER_PART", 1000)
    arguments = {"cv": 3, "scoring": SCORING, "refit": False, "return_train_score": True}
    options = {"n_jobs": n_jobs, "progress": False}
    ours, theirs = both(XGBClassifier(n_jobs=1), GRID, X, Y, ours=options, **arguments)
    assert_same_results(ours, theirs)
    assert set(ours.trials_["method"]) == {"booster"}
    assert set(ours.trials_["n_rounds"]) == {3, 8}


def test_a_search_behind_a_transformer():
    pipeline = make_pipeline(StandardScaler(), XGBClassifier(n_jobs=1))
    grid = {f"xgbclassifier__{name}": values for name, values in GRID.items()}
    options = {"n_jobs": 1, "progress": False}
    ours, theirs = both(pipeline, grid, np.nan_to_num(X), Y, ours=options, cv=2)
    assert_same_results(ours, theirs)
    assert all("booster" in method for method in ours.trials_["method"])


def test_candidates_that_differ_only_in_size_are_one_group_on_shared_bins():
    grid = [{"n_estimators": n, "max_depth": depth} for depth in (2, 8) for n in (10, 20)]
    _, (shallow, deep) = Problem(XGBClassifier(), X, Y).plan(grid)
    assert (shallow.members, deep.members) == ((0, 1), (2, 3))
    assert shallow.stages == deep.stages
    assert shallow.cost < deep.cost


def test_bins_that_exceed_the_memory_rule_it_out():
    _, (answer,) = Problem(XGBClassifier(), X, Y).plan(memory=1000)
    assert isinstance(answer, Refusal)


def test_rounds_are_reported_up_to_the_largest_size():
    beats, grid = [], [{"n_estimators": n} for n in (5, 9)]
    list(Problem(XGBClassifier(), X, Y).boost(grid, lambda *beat: beats.append(beat)))
    rounds = [beat[1:] for beat in beats if beat[0] == Activity.ROUNDS]
    assert rounds == sorted(rounds)
    assert (rounds[0], rounds[-1]) == ((1, 9), (9, 9))
    assert (Activity.COLUMNS, 40, 40) in beats


def test_the_probe_notices_another_shuffle(fresh_probe, monkeypatch):
    other = 12 if workspace._gcc_version() < 11 else 10
    monkeypatch.setattr(workspace, "_gcc_version", lambda: other)
    with pytest.raises(Declined, match="grows other trees"):
        list(Problem(XGBClassifier(colsample_bytree=0.5), X, Y).boost())


@pytest.mark.parametrize("params", [{"max_delta_step": 0.5}, {"monotone_constraints": (1,)}])
def test_gains_that_may_be_fused_need_the_probe_that_shows_fusing(params, monkeypatch):
    problem = Problem(XGBClassifier(n_estimators=1, **params), X, Y)
    assert list(problem.boost())
    monkeypatch.setattr(probe, "_agrees", lambda kind: kind != probe._SHOWS_FUSING)
    with pytest.raises(Declined, match="grows other trees"):
        list(problem.boost())


@pytest.mark.skipif(not knows_pandas_frames(), reason="this XGBoost cannot read the categories")
def test_a_build_that_misreads_missing_categories_scores_its_own_eval_set(monkeypatch):
    frame = pd.DataFrame({"x": pd.Categorical(["a", "b", "c", None, "b"] * 100)})
    model = XGBClassifier(n_estimators=2, enable_categorical=True, early_stopping_rounds=1)
    whole, gapped = (
        Problem(model, frame, Y, {"eval_set": [(frame[:n], Y[:n])], "verbose": False})
        for n in (3, 4)
    )
    if os.uname().machine == "x86_64":
        assert list(gapped.boost())
    monkeypatch.setattr(bins, "_eval_set_keeps_gaps", lambda: False)
    assert list(whole.boost())
    with pytest.raises(Declined, match="missing category"):
        list(gapped.boost())


def test_after_a_failed_probe_real_xgboost_scores(fresh_probe, monkeypatch):
    other = (3, 4) if workspace.xgboost_version() < (3, 3) else (3, 2)
    monkeypatch.setattr(workspace, "xgboost_version", lambda: other)
    options = {"n_jobs": 1, "progress": False}
    ours, theirs = both(XGBClassifier(n_jobs=1), GRID, X, Y, ours=options, cv=2)
    assert_same_results(ours, theirs)
    assert "booster" not in ours.trials_["method"]


def test_with_another_sketch_xgboost_makes_the_cuts(fresh_probe, monkeypatch):
    own = cuts.own_edges
    monkeypatch.setattr(cuts, "own_edges", lambda block, max_bin: own(block + 1, max_bin))
    Problem(XGBClassifier(n_estimators=3), X, Y).assert_equal()


def run(code, **environment):
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment
    command = [sys.executable, "-P", "-c", code]
    return subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_planning_a_long_search_does_not_load_numba():
    code = """
import sys, numpy as np, shmtune, xgboost
search = shmtune.GridSearchCV(xgboost.XGBRegressor(), {"n_estimators": [10**7]})
assert list(search.plan(np.eye(20, 5), np.arange(20)).shortcuts) == ["booster"]
print("numba" in sys.modules)
"""
    assert run(code) == "False\n"


def test_the_cache_follows_every_source_file_and_the_cpu(tmp_path):
    """Only a real compile is announced."""
    package = tmp_path / "shmtune"
    for name in ("booster", "compiled"):
        shutil.copytree(Path(shmtune.__file__).with_name(name), package / name)
    shutil.copy(Path(shmtune.__file__).with_name("records.py"), package)
    (package / "__init__.py").touch()
    code = """
import numpy as np
from shmtune.compiled import cache
from shmtune.booster.xgboost import sketch
with cache.announcing_compiles(print):
    sketch.find_chunks(np.ones(3, "f4"), 2, np.zeros(3, int))
"""
    where = {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert run(code, **where)
    (package / "booster" / "xgboost" / "sketch.py").touch()
    assert not run(code, **where)
    with open(package / "booster" / "state.py", "a") as file:
        file.write("# changed\n")
    assert run(code, **where)
    assert run(code, **where, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES="")


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="names x86 processors")
def test_a_processor_without_avx_grows_the_same_trees():
    code = """
import boosting
from shmtune.shortcuts import first_use
first_use.COMPILE_SECONDS = 0.0
for seed in range(20):
    boosting.random_problem(seed).assert_equal()
"""
    assert run(code, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES="") == ""
