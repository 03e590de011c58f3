"""Fits see what the caller sees. The yardstick is scikit-learn with n_jobs=None."""

import importlib
import itertools
import pickle
import subprocess
import sys
import textwrap
import threading
from functools import lru_cache

import lightgbm
import numpy as np
import pandas as pd
import pytest
from lightgbm_rows import lightgbm_rows
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from shmtune import BayesSearchCV, GridSearchCV, HalvingGridSearchCV

X, y = make_classification(150, 4, flip_y=0.3, random_state=0)
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(leak=y)
GRID = {"logisticregression__C": [0.01, 1]}
LIBRARY = """
    from types import SimpleNamespace
    from sklearn.base import BaseEstimator, TransformerMixin

    CFG = SimpleNamespace(drop=[])
    DROP = []
    _global_config = {'drop': []}

    def dropped():
        return DROP + _global_config['drop']

    class Select(TransformerMixin, BaseEstimator):
        also = []
        def fit(self, X, y=None):
            return self
        def transform(self, X):
            return X.drop(columns=[*CFG.drop, *dropped(), *self.also])
"""
_names = itertools.count()


@pytest.fixture
def module_of(tmp_path, monkeypatch):
    """Writes a module of the user's, and imports it."""
    made = []

    def write(source, folder=tmp_path):
        folder.mkdir(exist_ok=True)
        made.append(name := f"mylib{next(_names)}")
        (folder / f"{name}.py").write_text(textwrap.dedent(source))
        monkeypatch.syspath_prepend(folder)
        return importlib.import_module(name)

    yield write
    for name in made:
        del sys.modules[name]


def searched(step, data=FRAME, **options):
    """The search over a pipeline with this first step, once its scores are seen to be right."""
    pipeline = make_pipeline(step, LogisticRegression())
    ours = GridSearchCV(pipeline, GRID, cv=3, error_score="raise", **options).fit(data, y)
    peer = model_selection.GridSearchCV(pipeline, GRID, cv=3).fit(data, y)
    assert_allclose(ours.cv_results_["mean_test_score"], peer.cv_results_["mean_test_score"])
    assert ours.best_params_ == peer.best_params_
    return ours


CHANGES = {
    "attribute": lambda lib: setattr(lib.CFG, "drop", ["leak"]),
    "in place": lambda lib: lib.DROP.append("leak"),
    "private settings": lambda lib: lib._global_config.update(drop=["leak"]),
    "rebound": lambda lib: setattr(lib, "DROP", ["leak"]),
    "class attribute": lambda lib: setattr(lib.Select, "also", ["leak"]),
    "function": lambda lib: setattr(lib, "dropped", lambda: ["leak"]),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("installed", [False, True])
def test_workers_see_a_modules_state_as_it_is_now(module_of, tmp_path, change, installed):
    lib = module_of(LIBRARY, tmp_path / "site-packages" if installed else tmp_path)
    assert searched(lib.Select()).best_score_ == 1
    CHANGES[change](lib)
    search = searched(lib.Select())
    assert search.best_score_ < 0.9
    assert not search.plan_.in_process
    assert type(search.best_estimator_[0]) is lib.Select


def test_private_state_of_a_package_that_was_installed_from_a_folder_is_seen(module_of, tmp_path):
    lib = module_of(LIBRARY.replace("DROP", "_DROP"), site := tmp_path / "site-packages")
    (info := site / "mylib-1.dist-info").mkdir()
    (info / "RECORD").write_text(f"{lib.__name__}.py,,\n")
    (info / "direct_url.json").write_text('{"url": "file:///mylib", "dir_info": {}}')
    lib._DROP.append("leak")
    search = searched(lib.Select())
    assert search.best_score_ < 0.9 and not search.plan_.in_process


def test_an_installed_librarys_thread_local_settings_reach_workers(module_of, tmp_path):
    source = """
        import threading
        class Settings(threading.local):
            pass
        settings = Settings()
        settings.drop = []
        def select(X):
            return X.drop(columns=settings.drop)
    """
    lib = module_of(source, tmp_path / "site-packages")
    lib.settings.drop = ["leak"]
    assert searched(FunctionTransformer(lib.select), n_jobs=2).best_score_ < 0.9


def test_a_file_that_was_edited_after_its_import_is_not_read(module_of):
    lib = module_of(LIBRARY)
    with open(lib.__file__, "a") as file:
        file.write("DROP = ['leak']\n")
    assert searched(lib.Select(), n_jobs=2).best_score_ == 1


def test_a_module_that_a_function_imports_comes_with_its_state(module_of):
    inner = module_of("DROP = []")
    outer = module_of(
        f"def select(X):\n  import {inner.__name__} as m\n  return X.drop(columns=m.DROP)"
    )
    inner.DROP = ["leak"]
    assert searched(FunctionTransformer(outer.select), n_jobs=2).best_score_ < 0.9


def test_a_module_that_is_looked_up_by_a_computed_name_is_sent_then(module_of):
    lib = module_of("DROP = []")
    lib.DROP, name = ["leak"], lib.__name__
    step = FunctionTransformer(lambda X: X.drop(columns=importlib.import_module(name).DROP))
    search = searched(step)
    assert search.best_score_ < 0.9 and not search.plan_.in_process
    assert "gave way" not in repr(search.plan_)
    lib.DROP = {"leak": threading.Lock()}
    step = FunctionTransformer(lambda X: X.drop(columns=[*importlib.import_module(name).DROP]))
    search = searched(step)
    assert search.best_score_ < 0.9
    assert search.plan_.in_process and name in repr(search.plan_)
    with pytest.raises(pickle.PicklingError, match=name):
        searched(step, n_jobs=2)


def by_pandas_option(X):
    return X.drop(columns=["leak"] if pd.get_option("compute.use_bottleneck") else [])


def by_numpy_errors(X):
    return X.drop(columns=[] if np.geterr()["under"] == "call" else ["leak"])


@pytest.mark.parametrize(
    ("select", "setting"),
    [
        (by_pandas_option, lambda: pd.option_context("compute.use_bottleneck", False)),
        (by_numpy_errors, lambda: np.errstate(under="call", call=max)),
    ],
)
def test_library_settings_reach_workers_and_do_not_stay_there(select, setting):
    with setting():
        assert searched(FunctionTransformer(select), n_jobs=2).best_score_ == 1
    assert searched(FunctionTransformer(select), n_jobs=2).best_score_ < 0.9


def test_a_patch_to_a_library_is_scored_and_does_not_stay_in_workers(monkeypatch):
    def scores(search):
        return search(Ridge(), {"alpha": [1, 2]}).fit(X, y).cv_results_["mean_test_score"]

    def ours(*arguments):
        return GridSearchCV(*arguments, n_jobs=2)

    before, fit = scores(ours), Ridge.fit
    monkeypatch.setattr(Ridge, "fit", lambda self, X, y: fit(self, X, -y))
    assert_allclose(scores(ours), scores(model_selection.GridSearchCV))
    assert "Ridge.fit" in repr(ours(Ridge(), {"alpha": [1, 2]}).plan(X, y))
    monkeypatch.undo()
    assert_allclose(scores(lambda *a: GridSearchCV(*a, n_jobs=2, shortcuts=False)), before)


class Collector:
    def __init__(self):
        self.seen = {}

    def __call__(self, model, X, y):
        if len(X):  # in a branch, which reading the code does not follow
            self.seen[len(self.seen)] = model.predict(X)
        return model.score(X, y)


def appending():
    seen = []

    def scorer(model, X, y):
        seen.append(model.predict(X))
        return model.score(X, y)

    return scorer, lambda: seen


def collecting():
    scorer = Collector()
    return scorer, lambda: list(scorer.seen.values())


@pytest.mark.parametrize("make", [appending, collecting])
@pytest.mark.parametrize("kind", [GridSearchCV, HalvingGridSearchCV])
def test_a_scorers_side_effects_happen_once_each_and_in_order(make, kind):
    from sklearn.experimental import enable_halving_search_cv  # noqa: F401

    (ours, our_list), (theirs, their_list) = make(), make()
    options = {} if kind is GridSearchCV else {"random_state": 0}
    grid, peer = {"alpha": [1, 10, 100]}, getattr(model_selection, kind.__name__)
    search = kind(Ridge(), grid, scoring=ours, **options).fit(X, y)
    peer(Ridge(), grid, scoring=theirs, **options).fit(X, y)
    assert len(our_list()) == len(their_list()) >= 15
    assert_array_equal(np.concatenate(our_list()), np.concatenate(their_list()))
    assert search.plan_.in_process and "changes" in repr(search.plan_)
    assert list(search.plan_.shortcuts) == ["plain"]


def test_a_side_effect_that_shows_in_the_code_is_planned_for():
    plan = GridSearchCV(Ridge(), {"alpha": [1, 10]}, scoring=appending()[0]).plan(X, y)
    assert plan.in_process and "changes seen" in repr(plan)


@pytest.mark.parametrize("options", [{"n_jobs": 2}, {"fit_timeout": 60}])
def test_side_effects_stay_in_workers_that_were_asked_for(options):
    scorer, seen = appending()
    search = GridSearchCV(Ridge(), {"alpha": [1, 10]}, scoring=scorer, **options).fit(X, y)
    assert seen() == []
    assert not search.plan_.in_process


class Counting(TransformerMixin, BaseEstimator):
    n_fits = 0

    def fit(self, X, y=None):
        for _ in range(1):
            Counting.n_fits += 1
        return self

    def transform(self, X):
        return X


def test_a_step_that_counts_its_fits_is_fitted_as_often_as_in_scikit_learn():
    Counting.n_fits = 0
    GridSearchCV(make_pipeline(Counting(), LogisticRegression()), GRID, cv=3).fit(X, y)
    assert Counting.n_fits == 2 * 3 + 1


def test_code_that_comes_with_a_later_candidate_is_watched_too():
    Counting.n_fits = 0
    pipeline = make_pipeline(FunctionTransformer(), LogisticRegression())
    space = {"functiontransformer": ["passthrough", FunctionTransformer(), Counting()]}
    search = BayesSearchCV(pipeline, space, n_iter=3, cv=3, refit=False, random_state=0).fit(X, y)
    steps = search.cv_results_["param_functiontransformer"]
    assert Counting.n_fits == 3 * sum(isinstance(step, Counting) for step in steps) > 0


def test_a_fit_parameter_that_collects_is_filled():
    history = {}
    search = GridSearchCV(lightgbm.LGBMClassifier(n_estimators=3, verbose=-1), {}, refit=False)
    search.fit(X, y, **lightgbm_rows(X, y), callbacks=[lightgbm.record_evaluation(history)])
    assert len(history["valid_0"]["binary_logloss"]) == 3


def test_what_cannot_be_pickled_runs_in_the_caller_unless_workers_were_asked_for():
    lock = threading.Lock()

    def select(X):
        with lock:
            return X.drop(columns=["leak"])

    search = searched(FunctionTransformer(select))
    assert search.plan_.in_process
    assert "Workers cannot be sent the estimator" in repr(search.plan_)
    with pytest.raises(pickle.PicklingError, match="Workers cannot be sent the estimator"):
        searched(FunctionTransformer(select), n_jobs=2)


def test_data_that_cannot_be_pickled_is_searched_in_the_caller():
    data = FRAME.assign(leak=[threading.Lock()] * len(FRAME))
    search = searched(FunctionTransformer(lambda X: X.drop(columns=["leak"])), data)
    assert search.plan_.in_process


def test_a_cached_result_is_what_the_fits_get(tmp_path):
    (file := tmp_path / "columns").write_text("leak")
    columns = lru_cache(lambda: file.read_text().split())
    columns()
    file.write_text("")
    search = searched(FunctionTransformer(lambda X: X.drop(columns=columns())))
    assert search.best_score_ < 0.9 and not search.plan_.in_process


def test_a_scripts_classes_keep_their_globals_after_a_search_in_the_caller(tmp_path):
    script = """
        import numpy as np, shmtune
        from sklearn.base import BaseEstimator, TransformerMixin
        from sklearn.linear_model import Ridge
        from sklearn.pipeline import make_pipeline
        SCALE = 1
        class Scale(TransformerMixin, BaseEstimator):
            def fit(self, X, y=None): return self
            def transform(self, X): return X * SCALE
        X = np.random.default_rng(0).random((30, 2))
        for n_jobs in (1, 2):
            model, grid = make_pipeline(Scale(), Ridge()), {"ridge__alpha": [1, 2]}
            shmtune.GridSearchCV(model, grid, n_jobs=n_jobs).fit(X, X[:, 0])
            SCALE += 1
            print(Scale().transform(1))
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    assert subprocess.check_output([sys.executable, tmp_path / "script.py"]).split() == [b"2", b"3"]
