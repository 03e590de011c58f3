"""Unchanged scripts and notebooks run on shmtune, and one line says so."""

import copy
import pickle
import subprocess
import sys
from contextlib import redirect_stderr

import pytest
from IPython.core.interactiveshell import InteractiveShell
from numpy.testing import assert_allclose
from sklearn import model_selection
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier, StackingClassifier
from sklearn.naive_bayes import GaussianNB

import shmtune
from shmtune.accel.__main__ import main
from shmtune.accel.swap import SEARCHES, swapped

SCRIPT = """
import atexit, os, pickle, sys, threading

from sklearn.datasets import load_iris
from sklearn.experimental import enable_halving_search_cv
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import HalvingGridSearchCV, GridSearchCV, permutation_test_score
from sklearn.naive_bayes import GaussianNB

import library

if not os.fork():
    sys.exit()
os.wait()

class Own: pass

def late():
    threading.main_thread().join()
    print(GridSearchCV(GaussianNB(), {}, cv=2).fit(X, y).n_splits_)

threading.Thread(target=late).start()
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Own()))) is Own))
X, y = load_iris(return_X_y=True)
print(__name__, sys.argv, HalvingGridSearchCV.__module__.partition(".")[0])
print(library.mean_score(GaussianNB(), X, y))
print(GridSearchCV(GaussianNB(), {"var_smoothing": [1e-9, 9]}, cv=2).fit(X, y).best_params_)
permutation_test_score(GaussianNB(), X, y, n_permutations=1)
RidgeCV(cv=2).fit(X, y)
raise KeyError("as asked")
"""
LIBRARY = """
from sklearn.model_selection import cross_val_score

def mean_score(*arguments):
    return round(cross_val_score(*arguments).mean(), 3)
"""


def test_a_script_and_its_libraries_run_as_they_would_and_one_line_follows(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "library.py").write_text(LIBRARY)
    command = [sys.executable, "-m", "shmtune.accel", "./script.py", "--help", "-m"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    lines = ["__main__ ['./script.py', '--help', '-m'] shmtune", "0.953"]
    lines += ["{'var_smoothing': 1e-09}", "2", "True"]
    assert (run.returncode, run.stdout.splitlines()) == (1, lines), run.stderr
    assert "runpy" not in run.stderr
    assert run.stderr.count("shmtune: ") == 1
    assert run.stderr.splitlines()[-2:] == [
        "KeyError: 'as asked'",
        "shmtune: served 1 × GridSearchCV; no shortcut for 4 fit(s) of GaussianNB; left "
        "1 × cross_val_score on a tiny table, 1 × permutation_test_score to scikit-learn.",
    ]


@pytest.mark.parametrize("words", [["-m", "leaves"], ["leaves.py"], ["."]])
def test_a_program_keeps_its_exit_status(words, tmp_path, monkeypatch, capsys):
    code = "import io, sys; sys.stderr = io.StringIO(); sys.stderr.close(); exit(int(sys.argv[1]))"
    for name in ("leaves.py", "__main__.py"):
        (tmp_path / name).write_text(code.replace("exit", "sys.exit"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "argv", [])
    with pytest.raises(SystemExit, match="7"), redirect_stderr(sys.stderr):
        main([*words, "7"])
    assert "no search or cross-validation" in capsys.readouterr().err


@pytest.mark.parametrize("words", [[], ["-m"], ["--fast", "script.py"], ["no-such-script.py"]])
def test_a_bad_command_line_is_refused(words, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [])
    assert main(words) == 2
    assert "shmtune.accel" in capsys.readouterr().err


@pytest.mark.filterwarnings("error::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.filterwarnings("ignore:The total space of parameters")
@pytest.mark.parametrize("name", SEARCHES)
def test_a_pickled_search_is_scikit_learns_and_a_copy_is_ours(name):
    X, y = load_iris(return_X_y=True)
    with swapped():
        kind = getattr(model_selection, name)
        seed = {} if name == "GridSearchCV" else {"random_state": 0}
        search = kind(GaussianNB(), {"var_smoothing": [1e-9, 9]}, cv=2, n_jobs=1, **seed).fit(X, y)
        pickled = pickle.dumps(search)
        loaded = pickle.loads(pickled)
        assert isinstance(loaded, kind)
    assert b"shmtune" not in pickled
    assert type(loaded) is getattr(model_selection, name)
    assert_allclose(loaded.predict_proba(X), search.predict_proba(X))
    assert loaded.fit(X, y).best_params_ == search.best_params_
    for twin in (copy.copy(search), copy.deepcopy(search)):
        assert (type(twin), twin.plan_) == (kind, search.plan_)


def test_meta_estimators_are_served_but_not_inside_our_own_fits():
    X, y = load_iris(return_X_y=True)
    forest = RandomForestClassifier(3, random_state=0)
    stack = StackingClassifier([("forest", forest)], GaussianNB(), cv=2)
    calibrated = CalibratedClassifierCV(forest, ensemble=False, cv=2)

    def answers():
        grid = {"estimator__n_estimators": [2, 3]}
        search = model_selection.GridSearchCV(calibrated, grid, cv=2, n_jobs=1).fit(X, y)
        nested = model_selection.cross_val_score(stack, X, y, cv=2, n_jobs=1)
        return stack.fit(X, y).predict_proba(X), search.predict_proba(X), nested

    with swapped() as tally:
        got = answers()
    served = "1 × GridSearchCV, 1 × cross_val_score, 1 × cross_val_predict; shortcuts made"
    assert tally.take_line().startswith(f"shmtune: served {served} 4 fit(s) by wrapper+trees")
    for own, their in zip(got, answers(), strict=True):
        assert_allclose(own, their, atol=1e-12)
    assert tally.take_line() is None


@pytest.mark.usefixtures("even_if_tiny")
def test_the_extension_swaps_names_that_a_notebook_has_imported_already(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    shell, original = InteractiveShell(), model_selection.cross_val_score
    shell.user_ns.update(model=GaussianNB(), table=load_iris(return_X_y=True))
    shell.run_cell("from sklearn.model_selection import GridSearchCV, cross_val_score as score")
    shell.run_cell("%load_ext shmtune.accel")
    try:
        assert issubclass(shell.user_ns["GridSearchCV"], shmtune.GridSearchCV)
        shell.run_cell("scores = score(model, *table)")
        shell.run_cell("pass")
    finally:
        shell.run_cell("%unload_ext shmtune.accel")
    shell.run_cell("scores = score(model, *table)")
    line = "shmtune: served 1 × cross_val_score; no shortcut for 5 fit(s) of GaussianNB.\n"
    assert capsys.readouterr().out == line
    assert shell.user_ns["score"] is model_selection.cross_val_score is original
