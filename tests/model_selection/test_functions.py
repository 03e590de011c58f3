"""The cross-validation functions give what scikit-learn's give."""

import inspect
import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import sklearn
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as theirs
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from troubles import Trouble, table
from xgboost import XGBClassifier

import shmtune
from shmtune import model_selection as ours
from shmtune.engine import engine
from shmtune.folds.gather import LARGE
from shmtune.memory.segment import MapIndex
from shmtune.model_selection import call
from shmtune.model_selection.sklearn_private import NAMES
from shmtune.versions import version_of

X, y = make_classification(600, 8, n_informative=5, n_classes=3, random_state=0)
FOREST = RandomForestClassifier(8, random_state=0)
SERVED = {
    "xgboost": (XGBClassifier(n_estimators=5), "booster"),
    "lightgbm": (LGBMClassifier(n_estimators=5, verbose=-1), "booster"),
    "hist": (HistGradientBoostingClassifier(max_iter=5, random_state=0), "booster"),
    "forest": (FOREST, "trees"),
    "pipeline": (make_pipeline(StandardScaler(), FOREST), "pipeline+trees"),
}


pytestmark = pytest.mark.usefixtures("even_if_tiny")


def test_the_shipped_tests_of_validation_pass(tmp_path):
    module = "sklearn.model_selection.tests.test_validation"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "swap_validation", "--pyargs", module]
    command += ["-p", "no:cacheprovider", "--disable-warnings", "--tb=short", "-rs"]
    command += ["--assert=plain"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1] / "support")}
    environment |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # for their own tiny fits
    environment |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-8000:]
    assert int(re.search(r"(\d+) passed", run.stdout)[1]) > 95
    skips = re.findall(r"^SKIPPED .*", run.stdout, re.MULTILINE)
    assert len([line for line in skips if "array_api" not in line]) == 2, skips


def test_a_tiny_call_is_scikit_learns_own_unless_it_asks_for_the_engine(methods, monkeypatch):
    monkeypatch.undo()
    model, scores = make_pipeline(StandardScaler(), SGDClassifier(max_iter=2, tol=None)), []
    for module in (ours, theirs):
        np.random.seed(0)
        scores.append(module.cross_val_score(model, X, y))
    assert_array_equal(*scores)
    assert not methods
    ours.cross_val_score(model, X, y, cv=2, memory_limit="8GB", n_jobs=1)
    ours.cross_val_score(Ridge(), X, y, cv=26)
    assert len(methods) == 2


def test_every_public_name_is_there():
    names = {}
    exec("from shmtune.model_selection import *", names)
    for name in theirs.__all__:
        assert names[name] is getattr(shmtune if name in shmtune.__all__ else theirs, name)


@pytest.mark.parametrize("name", NAMES)
def test_the_arguments_are_scikit_learns_and_then_our_own(name):
    own, their = (inspect.signature(getattr(each, name)).parameters for each in (ours, theirs))
    assert [each for each in own if each in their or each != "fit_params"] == [*their, *call.OWN]
    for argument in their.values():
        assert own[argument.name].kind == argument.kind
        assert_array_equal(own[argument.name].default, argument.default)


@pytest.mark.parametrize("name", SERVED)
def test_a_single_estimator_gets_its_shortcut_and_the_same_answers(name, methods):
    estimator, method = SERVED[name]
    cv = theirs.KFold(2 * os.cpu_count(), shuffle=True, random_state=0)  # no core is spare
    scores = [each.cross_val_score(estimator, X, y, cv=cv) for each in (ours, theirs)]
    assert_array_equal(*scores)
    options = {"cv": cv, "method": "predict_proba"}
    got, expected = (each.cross_val_predict(estimator, X, y, **options) for each in (ours, theirs))
    assert got.dtype == expected.dtype
    assert_allclose(got, expected, atol=1e-7)
    assert methods == [{method}, {method}]


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_returned_estimators_are_the_real_ones(n_jobs):
    estimator = make_pipeline(StandardScaler(), RandomForestClassifier(4, random_state=0, n_jobs=2))
    options = {"cv": 2, "return_estimator": True, "return_train_score": True}
    got = ours.cross_validate(estimator, X, y, n_jobs=n_jobs, **options)
    expected = theirs.cross_validate(estimator, X, y, **options)
    assert list(got) == list(expected)
    assert_array_equal(got["train_score"], expected["train_score"])
    for own, their in zip(got["estimator"], expected["estimator"], strict=True):
        assert repr(own) == repr(their)
        assert_allclose(own.predict_proba(X), their.predict_proba(X))


def test_curves_share_work_and_keep_their_order(methods):
    options = {"param_name": "n_estimators", "param_range": [6, 2, 4, 2], "cv": 3}
    assert_array_equal(*(m.validation_curve(FOREST, X, y, **options) for m in (ours, theirs)))
    options = {"train_sizes": [0.2, 1.0], "cv": 3, "shuffle": True, "random_state": 0}
    got, expected = (each.learning_curve(FOREST, X, y, **options) for each in (ours, theirs))
    assert_array_equal(got[1:], expected[1:])
    assert all("trees" in name for used in methods for name in used)


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_an_incremental_curve_runs_on_the_engine(n_jobs, methods):
    model, weights = SGDClassifier(random_state=0), {"sample_weight": 1.0 + y}
    options = {"exploit_incremental_learning": True, "cv": 2, "params": weights}
    if version_of(sklearn) < (1, 9):  # its own function fails on weights
        del options["params"]
    got = ours.learning_curve(model, X, y, n_jobs=n_jobs, **options)
    assert_array_equal(got[1:], theirs.learning_curve(model, X, y, **options)[1:])
    assert methods == [{"plain"}]


def test_a_class_that_a_fold_lacks_gets_its_column_and_the_warning():
    order = np.argsort(y)
    answers = []
    for module in (ours, theirs):
        with pytest.warns(RuntimeWarning, match="Number of classes in training fold"):
            options = {"cv": theirs.KFold(2), "method": "predict_proba"}
            answers.append(module.cross_val_predict(FOREST, X[order], y[order], **options))
    assert_array_equal(*answers)


def test_a_generator_gives_xgboost_a_new_seed_on_each_split():
    def scores(module):
        model = XGBClassifier(n_estimators=3, subsample=0.5, random_state=np.random.RandomState(0))
        return module.cross_val_score(model, X, y, cv=3, scoring="neg_log_loss")

    assert_allclose(scores(ours), scores(theirs), atol=1e-7)


def test_many_splits_are_not_all_held_at_once(monkeypatch):
    monkeypatch.setattr(call, "_ROWS_AT_ONCE", 1)
    runs = []
    monkeypatch.setattr(engine, "OBSERVERS", [lambda ended: runs.extend(ended.stores)])
    options = {"cv": theirs.LeaveOneOut(), "scoring": "neg_mean_absolute_error"}
    scores = [each.cross_val_score(Ridge(), X[:70], y[:70], **options) for each in (ours, theirs)]
    assert_allclose(*scores)
    assert [run.n_splits for run in runs] == [32, 32, 6]


def test_a_crash_or_a_hang_costs_one_fit():
    options = {"param_name": "act", "param_range": [None, "segfault"], "fit_timeout": 60}
    one_split = [(np.arange(10), np.arange(10, 20))]
    _, test = ours.validation_curve(Trouble(), *table(), cv=one_split, **options)
    assert np.isnan(test).tolist() == [[False], [True]]
    with pytest.raises(TimeoutError, match="fit_timeout"):
        ours.cross_val_score(
            Trouble("hang"), *table(), cv=one_split, fit_timeout=0.1, error_score="raise"
        )


def test_failed_fits_are_told_of_as_scikit_learn_does():
    splits = [(np.flatnonzero(y == 0), np.arange(50)), (np.arange(300), np.arange(300, 600))]
    with pytest.warns(FitFailedWarning, match="1 fits failed out of a total of 2"):
        found = ours.cross_validate(LogisticRegression(), X, y, cv=splits, return_estimator=True)
    assert np.isnan(found["test_score"]).tolist() == [True, False]
    assert [type(each) for each in found["estimator"]] == [LogisticRegression] * 2


@pytest.mark.parametrize(
    "bad",
    [{"cv": "five"}, {"scoring": "acuracy"}, {"n_jobs": 1.5}, {"params": {"weights": 1}}],
    ids=str,
)
def test_errors_are_scikit_learns(bad):
    def error(module):
        with pytest.raises((ValueError, TypeError)) as caught, warnings.catch_warnings():
            module.cross_val_score(Ridge(), X, y, **bad)
        return caught.type, str(caught.value).strip().splitlines()[0][:50]

    assert error(ours) == error(theirs)


@pytest.mark.parametrize("bad", [{"n_jobs": 0}, {"fit_timeout": -1}, {"memory_limit": "lots"}])
def test_bad_values_of_our_own_arguments_are_refused(bad):
    with pytest.raises(ValueError, match=r"n_jobs|fit_timeout|not a memory size"):
        ours.cross_val_score(Ridge(), X, y, **bad)


def test_nested_searches_read_their_rows_in_place_and_score_the_same(monkeypatch):
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(LARGE // 80 + 1, 10))
    target = wide[:, 0] + rng.normal(size=len(wide))
    seen = []

    def observe(ended):
        rows = ended.problem.data.X
        is_shared = MapIndex().find(rows.ctypes.data, rows.ctypes.data + rows.nbytes) is not None
        seen.append((is_shared, ended.options.n_jobs))

    monkeypatch.setattr(engine, "OBSERVERS", [observe])
    scores = [
        module.cross_val_score(
            module.GridSearchCV(Ridge(), {"alpha": [1, 1e3, 1e5]}, cv=2), wide, target, **options
        )
        for module, options in ((ours, {"cv": 3, "n_jobs": 2}), (theirs, {"cv": 3}))
    ]
    assert_allclose(*scores, atol=1e-12)
    assert seen == [(True, 2)] * 3


def test_the_last_folds_share_the_cores(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")
    workers = set()

    def observe(ended):
        workers.update(trial.worker for trial in ended.trials.all())

    monkeypatch.setattr(engine, "OBSERVERS", [observe])
    for _ in range(2):  # the second call has its ranks, so all three folds can begin at once
        workers.clear()
        scores = ours.cross_val_score(FOREST, X, y, cv=3)
    assert workers == {0, 1, 2}
    assert_array_equal(scores, theirs.cross_val_score(FOREST, X, y, cv=3))
