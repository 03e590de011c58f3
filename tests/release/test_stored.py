"""What users stored with each release opens in this one. Fixtures are never rewritten."""

import json
import pickle
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from stored_searches import X, Y, fitted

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
    version = FACTS[folder]["scikit-learn"]
    monkeypatch.setattr("sklearn.base.__version__", version)  # which is in an estimator's state
    path = shutil.copy(folder / "searches.db", tmp_path)
    before, search = records(path), fitted(name, path)
    assert records(path) >= before
    if version.split(".")[:2] == sklearn.__version__.split(".")[:2]:  # another has other settings
        assert set(search.trials_["method"]) == {"resumed"}
        stored = unpickled(folder, name).cv_results_
        for column in (key for key in stored if key.startswith("split")):
            assert_array_equal(search.cv_results_[column], stored[column])
