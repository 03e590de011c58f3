"""No short search waits for the compiler, and kernels are compiled once."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from commands import shmtune as command
from leaks import eventually
from lightgbm import LGBMRegressor
from shortcut_cases import table
from sklearn import model_selection
from sklearn.ensemble import RandomForestRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBRegressor

import shmtune
from shmtune import GridSearchCV
from shmtune.compiled import cache
from shmtune.shortcuts import first_use

ENGINES = [
    (RandomForestRegressor(random_state=0), "trees", "trees"),
    (XGBRegressor(n_jobs=1), "xgboost", "booster"),
    (LGBMRegressor(n_jobs=1, verbose=-1), "lightgbm", "booster"),
]
# Its compile lasts until the test lets it end.
TOY = """
import pathlib, time
HERE = pathlib.Path(__file__).parents[1]
def compile_kernels():
    with open(HERE / "begun", "a") as file:
        file.write(".")
    deadline = time.monotonic() + 100
    while not (HERE / "go").exists() and time.monotonic() < deadline:
        time.sleep(0.02)
"""
DOUBLING = """
from shmtune.compiled.jit import entry
@entry
def double(number):
    return 2 * number
def compile_kernels():
    double(1)
"""


@pytest.mark.parametrize(("estimator", "kernels", "method"), ENGINES)
def test_a_short_search_runs_on_the_library_while_the_kernels_compile(
    uncompiled, estimator, kernels, method
):
    X, y = table()()
    grid = {"n_estimators": [2, 3]}
    ours = GridSearchCV(estimator, grid, cv=2, n_jobs=1).fit(X, y)
    theirs = model_selection.GridSearchCV(estimator, grid, cv=2).fit(X, y)
    assert set(ours.trials_["method"]) == {"rounds"}
    assert "compiling in the background" in str(ours.plan_)
    assert set(uncompiled) == {first_use.KERNELS[kernels]}
    assert ours.best_score_ == theirs.best_score_
    assert (ours.predict(X) == theirs.predict(X)).all()
    long = GridSearchCV(estimator, {"n_estimators": [10**7]})
    assert list(long.plan(X, y).shortcuts) == [method]


@pytest.mark.parametrize(("budget", "method"), [(3, "rounds"), (600, "trees")])
def test_a_short_time_budget_is_not_spent_on_the_compiler(uncompiled, budget, method):
    grid = {"n_estimators": [2, 10**7]}
    search = GridSearchCV(RandomForestRegressor(random_state=0), grid, time_budget=budget)
    assert list(search.plan(*table()()).shortcuts) == [method]


def test_short_parts_of_a_long_search_add_up(uncompiled):
    pipeline = Pipeline([("scale", StandardScaler()), ("last", RandomForestRegressor())])
    grid = {"scale__with_mean": [True, False], "scale__with_std": [True, False]}
    search = GridSearchCV(pipeline, grid | {"last__max_depth": [1, 2]})
    served = [
        search.set_params(estimator__last__n_estimators=2**power).plan(*table()()).shortcuts
        for power in range(22)
    ]
    counts = [len(each.get("pipeline+trees", ())) for each in served]
    assert (counts[0], counts[-1]) == (0, 8)
    assert any(0 < count < 8 for count in counts)


@pytest.fixture
def python(tmp_path):
    """Starts code beside a copy of the package that has a toy set of kernels and an empty cache."""
    package, source = tmp_path / "shmtune", Path(shmtune.__file__).parent
    shutil.copytree(source / "compiled", package / "compiled")
    shutil.copy(source / "records.py", package)
    (package / "__init__.py").touch()
    (package / "toy.py").write_text(TOY)
    env = os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": "relative"}

    def start(code, *prefix):
        code = f"from shmtune.compiled.cache import *; TOY = 'shmtune.toy'; {code}"
        arguments = [*prefix, sys.executable, "-uc", code]
        return subprocess.Popen(arguments, env=env, cwd=tmp_path, stdout=subprocess.PIPE, text=True)

    yield start
    (tmp_path / "go").touch()


def test_the_background_outlives_its_script_and_others_wait_for_it(python, tmp_path):
    first = python("compile_in_background(TOY); print(is_compiled(TOY))")
    assert first.communicate()[0] == "False\n"
    assert eventually((tmp_path / "begun").exists, 200)
    second = python("compile_now(TOY, lambda doing: print(doing.name)); print(is_compiled(TOY))")
    assert second.stdout.readline() == "COMPILING\n"
    (tmp_path / "go").touch()
    assert second.communicate()[0].endswith("True\n")
    assert (tmp_path / "begun").read_text() == "."


def test_a_compile_that_was_killed_is_made_again(python, tmp_path):
    with python("compile_now(TOY)") as first:
        assert eventually((tmp_path / "begun").exists, 200)
        first.kill()
    (tmp_path / "go").touch()
    second = python("print(is_compiled(TOY)); compile_now(TOY); print(is_compiled(TOY))")
    assert second.communicate()[0] == "False\nTrue\n"


def test_a_process_that_lives_on_starts_again_a_compile_that_has_died(monkeypatch, tmp_path):
    started = []
    monkeypatch.setattr(cache, "_in_background", {})
    monkeypatch.setattr(cache, "folder", lambda: tmp_path)
    monkeypatch.setattr(cache.subprocess, "run", lambda *given, **_: started.append(given))
    for retry, n_started in (1e9, 1), (1e9, 1), (0, 2):
        monkeypatch.setattr(cache, "_RETRY", retry)
        cache.compile_in_background("shmtune.toy")
        assert len(started) == n_started


def test_kernels_load_from_a_folder_that_is_read_only(python, tmp_path):
    obey_modes = ("setpriv", "--bounding-set=-dac_override") if os.getuid() == 0 else ()
    if obey_modes and subprocess.run(" ".join([*obey_modes, "true"]), shell=True).returncode:
        pytest.skip("root cannot give up writing everywhere")
    (tmp_path / "shmtune" / "toy.py").write_text(DOUBLING)
    assert python("compile_now(TOY); print('done')").communicate()[0] == "done\n"
    folders = [tmp_path, *(each for each in tmp_path.rglob("*") if each.is_dir())]
    for folder in folders:
        folder.chmod(0o555)
    code = "from shmtune.toy import double; "
    code += (
        "print(os.access('.', os.W_OK), is_compiled(TOY), double(2), len(double.stats.cache_hits))"
    )
    printed = python(code + "; print(double(0.25))", *obey_modes).communicate()[0]
    for folder in folders:
        folder.chmod(0o755)
    assert printed == "False True 4 1\n0.5\n"


def test_the_command_compiles_what_it_is_told_and_names_the_choices(tmp_path):
    assert command(tmp_path, "compile", "trees").status == 0
    assert "trees: compiled already" in command(tmp_path, "compile", "trees").err
    wrong = command(tmp_path, "compile", "forest")
    assert wrong.status == 2
    assert "Choose from trees, xgboost" in wrong.err


EVERY_SEARCH = """
import gc, importlib, sys
import numpy as np, pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from numba.core.registry import CPUDispatcher
from scipy import sparse
from sklearn import ensemble
from xgboost import XGBClassifier, XGBRegressor
from shmtune import GridSearchCV
from shmtune.shortcuts.first_use import KERNELS

def signatures():
    kernels = (each for each in gc.get_objects() if type(each) is CPUDispatcher)
    return {(each.py_func.__qualname__, one) for each in kernels for one in each.signatures}

for module in KERNELS.values():
    importlib.import_module(module).compile_kernels()
before = signatures()
X = np.random.default_rng(0).random((90, 3))
frame = pd.DataFrame(X).add_prefix("x").assign(c=pd.Categorical(np.arange(90) % 5))
X.setflags(write=False)
tables = X, np.asfortranarray(X, "f4"), frame, sparse.csr_array(X)
targets = X[:, 0], X[:, 0] > 0.5, np.arange(90) % 3
for regressor, classifier, options in (
    (XGBRegressor, XGBClassifier, {"n_estimators": 2, "enable_categorical": True}),
    (LGBMRegressor, LGBMClassifier, {"n_estimators": 2, "verbose": -1}),
    (ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier, {}),
    (ensemble.GradientBoostingRegressor, ensemble.RandomForestClassifier, {"n_estimators": 2}),
):
    for turn, table in enumerate(tables[: 4 if options else 3]):
        kind = classifier if turn % 3 else regressor
        model = kind(random_state=0, **options or {"max_iter": 2})
        search = GridSearchCV(model, {"max_depth": [2]}, cv=2, n_jobs=1, progress=False)
        search.fit(table, targets[turn % 3], **{"sample_weight": X[:, 1]} if turn == 1 else {})
        assert set(search.trials_["method"]) <= {"booster", "trees"}, search.plan_
assert signatures() == before, signatures() - before
"""


def test_compiled_kernels_serve_the_smallest_search_with_nothing_left_to_compile(tmp_path):
    assert command(tmp_path, "compile").status == 0
    subprocess.run([sys.executable, "-c", EVERY_SEARCH], check=True)
