"""Holds every shortcut to scikit-learn's plain fits. Each file in cases/ lists its `CASES`."""

import runpy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from recording_warnings import recorded_warnings
from sklearn import model_selection
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.utils import resample
from threadpoolctl import threadpool_limits

import shmtune
from shmtune.shortcuts import choose
from shmtune.shortcuts.choose import SHORTCUTS

CASES = {
    f"{path.stem}: {case.name}": case
    for path in sorted(Path(__file__).with_name("cases").glob("*.py"))
    for case in runpy.run_path(str(path))["CASES"]
}
OWN_SUITE = {"booster", "seeded"}
RUNS = [pytest.param(case, 1, id=name) for name, case in CASES.items()]
RUNS += [pytest.param(c, 2, id=f"{name}, on workers") for name, c in CASES.items() if c.on_workers]


class Outcome(NamedTuple):
    search: Any
    error: type | None
    warned: dict


def outcome(library, case, X, y, **options):
    kind = library.HalvingGridSearchCV if case.halving else library.GridSearchCV
    search = kind(
        case.estimator,
        case.grid,
        scoring=case.scoring,
        cv=3,
        refit=False,
        **{"return_train_score": True} | case.halving | options,
    )
    params, error = dict(case.fit_params), None
    if case.weighted:
        params["sample_weight"] = np.random.default_rng(0).integers(0, 5, len(y)) / 1.7
    with threadpool_limits(1), recorded_warnings() as caught:
        try:
            search.fit(X, y, **params)
        except Exception as raised:
            error = type(raised)
    return Outcome(search, error, {each.category: str(each.message) for each in caught})


def data_of(case, real_table):
    if callable(case.table):
        return case.table()
    return resample(*real_table(case.table), replace=False, n_samples=case.rows, random_state=0)


def methods_of(case):
    return {case.methods} if isinstance(case.methods, str) else case.methods


@pytest.mark.parametrize(("case", "n_jobs"), RUNS)
def test_a_search_with_shortcuts_equals_plain_fits(case, n_jobs, real_table, monkeypatch):
    offered = {name: each for name, each in SHORTCUTS.items() if name not in case.without}
    monkeypatch.setattr(choose, "SHORTCUTS", offered)
    theirs = outcome(model_selection, case, *data_of(case, real_table))
    options = {"n_jobs": n_jobs, "progress": False, **case.options}
    ours = outcome(shmtune, case, *data_of(case, real_table), **options)

    assert ours.error == theirs.error
    assert ours.warned.keys() == theirs.warned.keys(), (ours.warned, theirs.warned)
    if theirs.error:
        assert case.methods in (None, "plain"), "the case expects a shortcut, yet nothing fits"
        return
    plan, expected = str(ours.search.plan_), theirs.search.cv_results_
    if case.methods is not None:
        assert set(ours.search.trials_["method"]) == methods_of(case), plan
    assert (case.reason or "") in plan
    # Shortcuts take other paths when they need not score the training rows.
    options["return_train_score"] = False
    test_only = outcome(shmtune, case, *data_of(case, real_table), **options)
    for results in (ours.search.cv_results_, test_only.search.cv_results_):
        for key in (key for key in results if key.startswith("split")):
            assert_allclose(
                results[key], expected[key], case.tolerance, case.tolerance, err_msg=key
            )


@pytest.mark.parametrize("name", sorted(set(SHORTCUTS) - OWN_SUITE))
def test_every_shortcut_has_a_case_on_workers(name):
    methods = [m for case in CASES.values() if case.on_workers for m in methods_of(case) or ()]
    assert any(name in method.split("+") for method in methods)
