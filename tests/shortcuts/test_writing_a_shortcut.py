"""Runs the example in docs/writing-a-shortcut.md."""

import re
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal
from sklearn import model_selection
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import shmtune
from shmtune.shortcuts.choose import SHORTCUTS

PAGE = Path(__file__).parents[2] / "docs" / "writing-a-shortcut.md"


@pytest.fixture
def cases(monkeypatch):
    names = {"__name__": "the_page"}
    for code in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
        exec(code, names)
    monkeypatch.setitem(SHORTCUTS, "smoothing", names["smoothing_groups"])
    return names["CASES"]


def methods(estimator, grid, table):
    ours, theirs = (
        library.GridSearchCV(estimator, grid, scoring="neg_log_loss", n_jobs=1).fit(*table())
        for library in (shmtune, model_selection)
    )
    assert_array_equal(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    return set(ours.trials_["method"])


def test_the_example_passes_its_own_cases(cases):
    for case in cases:
        assert methods(case.estimator, case.grid, case.table) == {case.methods}


def test_the_example_works_behind_a_transformer(cases):
    pipeline = Pipeline([("scale", StandardScaler()), ("model", cases[0].estimator)])
    grid = {"model__var_smoothing": [1e-9, 0.1]}
    assert methods(pipeline, grid, cases[0].table) == {"pipeline+smoothing"}


def test_the_example_works_inside_a_wrapper(cases):
    wrapper, grid = OneVsRestClassifier(cases[0].estimator), {"estimator__var_smoothing": [0, 0.1]}
    assert methods(wrapper, grid, cases[0].table) == {"wrapper+smoothing"}
