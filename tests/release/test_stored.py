"""What users stored with each release opens in this one. Fixtures are never rewritten."""

import json
import pickle
import shutil
import sqlite3
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import pytest
import sklearn
from boosting import needs_pandas_frames
from commands import shmtune as command
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from stored_models import ROWS, TARGETS, VALUES, new_orders, predicted_by_command
from stored_searches import KINDS, X, Y, fitted, fitted_kind

import shmtune

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

FACTS = {
    path.parent: json.loads(path.read_text())
    for path in sorted(Path(__file__).parent.glob("fixtures/*/facts.json"))
}
each_stored_search = pytest.mark.parametrize(
    ("folder", "name"),
    [
        pytest.param(folder, name, id=f"{folder.name}-{name}")
        for folder, facts in FACTS.items()
        for name in facts["best_score"]
    ],
)
each_whole_release = pytest.mark.parametrize(
    "folder", [folder for folder in FACTS if "methods" in FACTS[folder]], ids=lambda path: path.name
)
# How many fits resume of those that were stored before a checkpoint recorded what fits read.
FEWER = {
    ("e55bab7", "scaled in place"): 0,
    ("e55bab7", "sampling imputer"): 0,
    ("e55bab7", "continued approx"): 4,  # the first iteration continued nothing
    ("e55bab7", "continued lightgbm"): 4,
    ("e55bab7", "lightgbm stopping"): 0,
    ("e55bab7", "own scorer"): 0,
}


def unpickled(folder, name):
    return pickle.loads((folder / "searches.pkl").read_bytes())[name]


def records(path):
    with closing(sqlite3.connect(path)) as database:
        return set(database.execute("SELECT * FROM records"))


@each_stored_search
def test_a_pickled_search_predicts_reports_and_fits_again(folder, name, tmp_path):
    search = unpickled(folder, name)
    assert type(search) is getattr(shmtune, name)
    assert search.best_score_ == FACTS[folder]["best_score"][name]
    assert_allclose(search.predict(X), clone(search.best_estimator_).fit(X, Y).predict(X))
    assert set(search.trials_["status"]) == {"ok"}
    assert "thread(s)" in str(search.plan_)
    assert search.memory_["caller"]["private"] > 0
    search.report(tmp_path / "report.html")
    assert "fit_intercept" in (tmp_path / "report.html").read_text()
    assert search.set_params(racing=True).fit(X, Y).best_score_ is not None


@each_stored_search
def test_a_checkpoint_resumes_and_keeps_its_records(folder, name, tmp_path, monkeypatch):
    stored_by = FACTS[folder]["scikit-learn"]
    monkeypatch.setattr("sklearn.base.__version__", stored_by)  # which is in an estimator's state
    path = shutil.copy(folder / "searches.db", tmp_path)
    before, search = records(path), fitted(name, path)
    assert records(path) >= before
    if stored_by.split(".")[:2] == sklearn.__version__.split(".")[:2]:  # another has other settings
        assert set(search.trials_["method"]) == {"resumed"}
        stored = unpickled(folder, name).cv_results_
        for column in (key for key in stored if key.startswith("split")):
            assert_array_equal(search.cv_results_[column], stored[column])


@each_whole_release
@pytest.mark.parametrize("kind", KINDS)
def test_a_checkpoint_resumes_the_scores_that_still_hold(folder, kind, tmp_path):
    path, facts = shutil.copy(folder / "kinds.db", tmp_path), FACTS[folder]
    search, fresh = fitted_kind(kind, path), fitted_kind(kind, None)
    for column in (key for key in fresh.cv_results_ if key.startswith("split")):
        if kind != "hogwild":  # whose threads race
            assert_allclose(search.cv_results_[column], fresh.cv_results_[column], rtol=1e-6)
    if all(version(name) == stored for name, stored in facts["versions"].items()):
        expected = FEWER.get((folder.name, kind), len(facts["methods"][kind]))
        assert list(search.trials_["method"]).count("resumed") == expected
    assert set(fitted_kind(kind, path).trials_["method"]) == {"resumed"}


@each_whole_release
def test_a_checkpoint_is_not_used_under_a_setting_that_it_did_not_record(folder, tmp_path):
    with pd.option_context("mode.string_storage", "python"):
        search = fitted_kind("scaled", shutil.copy(folder / "kinds.db", tmp_path))
    assert "resumed" not in search.trials_["method"]


@each_whole_release
@pytest.mark.parametrize("name", ["searches.db", "kinds.db"])
def test_a_checkpoint_gives_its_report(folder, name, tmp_path):
    outcome = command(tmp_path, "report", shutil.copy(folder / name, tmp_path), "-o", "out.html")
    assert outcome.status == 0
    assert "alpha" in (tmp_path / "out.html").read_text()


@needs_pandas_frames
@each_whole_release
def test_a_model_of_the_command_predicts_as_it_did(folder, tmp_path):
    pytest.importorskip("xgboost", "3.1")  # an older one cannot read the models that it holds
    expected = FACTS[folder]["command"]
    assert predicted_by_command(folder / "model.pkl", tmp_path) == expected
    model = pickle.loads((folder / "model.pkl").read_bytes())
    assert list(model.predict(new_orders())) == expected["prediction"]


@each_whole_release
def test_a_saved_and_a_pickled_store_hold_their_values_and_take_more(folder):
    loaded = shmtune.SharedParameterStore.load(folder / "store.npy")
    for store in (loaded, pickle.loads((folder / "store.pkl").read_bytes())):
        assert (store.pull(slice(None)).tolist(), store.dtype) == (VALUES, "float32")
        store.push([1], [0.25])
        assert store.pull([1]).tolist() == [1.0]


@each_whole_release
@pytest.mark.parametrize("name", TARGETS)
def test_a_hogwild_model_predicts_and_goes_on(folder, name):
    model = pickle.loads((folder / "hogwild.pkl").read_bytes())[name]
    assert model.predict(ROWS[:5]).tolist() == pytest.approx(FACTS[folder]["hogwild"][name])
    steps, y = model.t_, TARGETS[name]
    assert model.partial_fit(ROWS, y).t_ == steps + len(y)
    assert clone(model).fit(ROWS, y).score(ROWS, y) == pytest.approx(model.score(ROWS, y), abs=0.1)
