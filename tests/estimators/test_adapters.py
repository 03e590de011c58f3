"""Adding a library is adding a file, and adapters reach a pipeline's model without touching it."""

import importlib
import pickle
import subprocess
import sys

import lightgbm
import numpy as np
import pytest
import xgboost
from numpy.testing import assert_array_equal
from sklearn import config_context, ensemble, model_selection
from sklearn.base import clone
from sklearn.datasets import make_regression
from sklearn.linear_model import SGDRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import shmtune
from shmtune import estimators
from shmtune.estimators import Adapter, BoosterAdapter, adapter_of, fit_final_step
from shmtune.folds.fitting import Builder

X, y = make_regression(120, 4, noise=30, random_state=0)

LIBRARY = """
import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

class Descent(RegressorMixin, BaseEstimator):
    def __init__(self, steps=10, rate=0.1, cores=None, chip="cpu"):
        self.steps, self.rate, self.cores, self.chip = steps, rate, cores, chip

    def fit(self, X, y, start=None):
        self.path_ = list(start or [np.zeros(X.shape[1])])
        for _ in range(self.steps):
            self.path_.append(self.path_[-1] + self.rate * X.T @ (y - self.predict(X)) / len(y))
        return self

    def predict(self, X):
        return X @ self.path_[-1]
"""

ADAPTER = """
import numpy as np
from shmtune.estimators import BoosterAdapter

class DescentAdapter(BoosterAdapter):
    classes = ("Descent",)
    rounds, threads, devices = "steps", ("cores",), ("chip",)

    def space(self):
        return {"rate": [0.1, 0.3]}

    def objection_to_cutting(self, base, params, search):
        return None

    def shorten(self, model, size):
        model.path_ = model.path_[: size + 1]

    def objection_to_extending(self, params, search):
        return None

    def add_rounds(self, model, earlier, fold, on_progress):
        params = {"start": earlier.model.path_}
        self.fit_more(model, model.steps - earlier.size, fold, params, on_progress)

    def fit_stopping(self, model, X, y, params, on, on_progress):
        errors = [np.sum((on.X @ each - on.y) ** 2) for each in model.fit(X, y).path_[1:]]
        self.shorten(model, best := int(np.argmin(errors)) + 1)
        return best

ADAPTERS = [DescentAdapter()]
"""


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Install a library, add one file to shmtune.estimators, and return the library's estimator."""
    for folder, code in {"site": LIBRARY, "adapters": ADAPTER}.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "toylib.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setattr(estimators, "__path__", [*estimators.__path__, str(tmp_path / "adapters")])
    estimators._libraries.cache_clear()
    yield importlib.import_module("toylib").Descent()
    for name in ("toylib", "shmtune.estimators.toylib"):
        sys.modules.pop(name, None)
    estimators._libraries.cache_clear()
    estimators._adapters.cache_clear()


def test_a_new_librarys_file_tells_its_threads_device_and_space(toy):
    assert Builder(toy).build({}, 3).cores == 3
    assert Builder(make_pipeline(StandardScaler(), toy)).build({}, 1)[-1].cores == 1
    assert estimators.is_device_parameter("model__chip")
    assert shmtune.default_space(make_pipeline(toy)) == {"descent__rate": [0.1, 0.3]}


def test_a_new_librarys_longest_fit_serves_the_shorter(toy):
    grid = {"steps": [2, 5, 9], "rate": [0.1, 0.3]}
    ours = shmtune.GridSearchCV(toy, grid, n_jobs=1).fit(X, y)
    theirs = model_selection.GridSearchCV(toy, grid).fit(X, y)
    assert set(ours.trials_["method"]) == {"rounds"}
    assert_array_equal(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


def test_a_new_librarys_equal_candidates_are_fitted_once_if_it_has_a_fixed_seed(toy, monkeypatch):
    search = shmtune.GridSearchCV(toy, {"rate": [0.1, 0.1]}, n_jobs=1)
    assert "duplicates" not in str(search.plan(X, y).shortcuts)
    monkeypatch.setattr(adapter_of(toy), "has_fixed_seed", True)
    assert set(search.fit(X, y).trials_["method"]) == {"duplicates"}


def test_a_new_librarys_fits_are_continued(toy):
    options = {"resource": "steps", "min_resources": 2, "max_resources": 8, "factor": 2}
    ours, plain = (
        shmtune.HalvingGridSearchCV(
            toy, {"rate": [0.1, 0.2, 0.3, 0.4]}, **options, n_jobs=1, shortcuts=shortcuts
        ).fit(X, y)
        for shortcuts in (True, False)
    )
    assert set(ours.trials_["method"]) == {"continued"}
    assert_array_equal(ours.trials_["test_score"], plain.trials_["test_score"])


def test_a_new_library_stops_early_behind_a_pipeline(toy):
    pipeline = make_pipeline(StandardScaler(), toy.set_params(steps=200))
    grid = {"descent__rate": [0.3, 0.5]}
    search = shmtune.GridSearchCV(pipeline, grid, early_stopping_rounds=5, n_jobs=1).fit(X, y)
    assert 1 <= search.best_params_["descent__steps"] < 200
    assert len(search.best_estimator_[-1].path_) == search.best_params_["descent__steps"] + 1


@pytest.mark.parametrize(
    "kind", [xgboost.XGBRegressor, lightgbm.LGBMClassifier, ensemble.HistGradientBoostingRegressor]
)
def test_a_subclass_has_its_parents_adapter_but_not_exactly(kind):
    own = type(kind.__name__, (kind,), {"__module__": kind.__module__})()
    assert isinstance(adapter_of(own), BoosterAdapter)
    assert adapter_of(own) is adapter_of(kind(), exact=True)
    assert type(adapter_of(own, exact=True)) is Adapter


def test_a_plain_search_loads_no_shortcut_and_no_other_library():
    code = """
import sys, shmtune
from sklearn.dummy import DummyRegressor
search = shmtune.GridSearchCV(DummyRegressor(), {"strategy": ["mean", "median"]}, cv=2, n_jobs=1)
search.fit([[0]] * 4, [0, 1, 2, 3])
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    parts = {name.split(".")[2] for name in loaded if name.startswith("shmtune.shortcuts.")}
    assert parts <= {"choose", "contract", "cached_predictor"}
    assert not [name for name in loaded if name.endswith(("xgboost", "lightgbm"))]


class Counted(StandardScaler):
    n_fits = 0

    def fit(self, X, y=None, sample_weight=None):
        Counted.n_fits += 1
        return super().fit(X, y, sample_weight)


class Looking(Pipeline):
    def fit(self, X, y=None, **params):
        model = self.steps[-1][1]
        self.saw_ = isinstance(model, SGDRegressor), type(pickle.loads(pickle.dumps(model)))
        return super().fit(X, y, **params)


def own_fit(model, X, y, params):
    assert type(model) is SGDRegressor
    assert "fit" not in vars(model)
    model.fit(X, y, **params)


def test_pipelines_cache_and_route_as_ever_around_another_fit_of_their_last_step(tmp_path):
    weights = {"importance": np.arange(1.0, len(y) + 1)}
    with config_context(enable_metadata_routing=True):
        model = SGDRegressor(random_state=0).set_fit_request(sample_weight="importance")
        inner = Looking([("model", model)])
        scaler = Counted().set_fit_request(sample_weight=False)
        ours = Pipeline([("scale", scaler), ("inner", inner)], memory=str(tmp_path))
        theirs = clone(ours).fit(X, y, **weights)
        n_fits = Counted.n_fits
        fit_final_step(ours, X, y, weights, own_fit)
    assert Counted.n_fits == n_fits
    assert ours[-1] is inner
    assert inner[-1] is model
    assert inner.saw_ == (True, SGDRegressor)
    assert vars(model).keys() == vars(theirs[-1][-1]).keys()
    assert_array_equal(ours.predict(X), theirs.predict(X))


def test_a_pipeline_that_fails_before_its_last_step_has_its_model_back():
    pipeline = make_pipeline(StandardScaler(), model := SGDRegressor())
    with pytest.raises(ValueError, match="could not convert"):
        fit_final_step(pipeline, [["a"]], [1], {}, own_fit)
    assert pipeline[-1] is model
    assert vars(model) == vars(SGDRegressor())
