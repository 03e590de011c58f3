import io
import json
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
import xgboost
from boosting import needs_pandas_frames
from commands import QUICK, orders, shmtune, tuned
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import Ridge

from shmtune.cli.preparing import prepared
from shmtune.files.request import Types
from shmtune.model import FORMAT_VERSION, restore
from shmtune.model.features import Features, learn_features
from shmtune.model.stored import Parts, packed
from shmtune.versions import version_of

FIXTURES = Path(__file__).parent / "fixtures"


READS_FIXTURES = version_of(xgboost) >= (3, 1)  # they were saved with XGBoost 3.2
TOO_OLD = "this XGBoost is older than the one that saved the fixtures"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    orders().to_csv(folder / "t.csv", index=False)
    return tuned(folder, "t.csv", "--target", "verdict", *QUICK)[1]


@pytest.mark.skipif(not READS_FIXTURES, reason=TOO_OLD)
@needs_pandas_frames
def test_a_model_of_format_1_predicts_as_it_did():
    model = pickle.loads((FIXTURES / "model_v1.pkl").read_bytes())
    rows = pd.read_csv(FIXTURES / "model_v1.csv")
    assert list(model.predict(rows)) == list(rows["prediction"])
    assert model.predict_proba(rows)[:, 0] == pytest.approx(rows["first"], abs=1e-6)


@pytest.mark.skipif(not READS_FIXTURES, reason=TOO_OLD)
def test_the_command_applies_models_of_format_1(tmp_path):
    def answers(name, suffix):
        argv = (FIXTURES / f"{name}.pkl", FIXTURES / f"{name}.{suffix}", "--json")
        return json.loads(shmtune(tmp_path, "predict", *argv).out)["prediction"]

    assert answers("model_v1", "csv") == list(pd.read_csv(FIXTURES / "model_v1.csv")["prediction"])
    _, expected = load_svmlight_file(FIXTURES / "sparse_v1.svm")
    assert answers("sparse_v1", "svm") == pytest.approx(expected, abs=1e-6)


def test_what_is_saved_today_has_the_fields_of_format_1(model):
    def fields(saved):
        payload = next(arg for _, arg, _ in pickletools.genops(saved) if isinstance(arg, bytes))
        state = pickle.loads(payload)
        return {name: isinstance(part, dict) and set(part) for name, part in state.items()}

    assert fields(pickle.dumps(model)) == fields((FIXTURES / "model_v1.pkl").read_bytes())


def test_a_file_names_one_function_of_shmtune(model):
    saved = pickle.dumps(model)
    assert saved.count(b"shmtune") == 1
    assert [text for _, text, _ in pickletools.genops(saved) if isinstance(text, str)] == [
        "shmtune.model",
        "restore",
    ]


def test_a_later_format_asks_for_an_upgrade():
    with pytest.raises(ValueError, match="Upgrade shmtune"):
        restore(FORMAT_VERSION + 1, b"")


@pytest.mark.parametrize("name", ["model_v1.pkl", "sparse_v1.pkl"])
def test_an_xgboost_that_would_misread_the_intercept_is_refused(name, monkeypatch):
    if READS_FIXTURES:
        monkeypatch.setattr(xgboost, "__version__", "3.0.5")
    with pytest.raises(ValueError, match=r"saved with XGBoost 3\.2.*pip install 'xgboost>=3\.2'"):
        pickle.loads((FIXTURES / name).read_bytes())


@pytest.mark.skipif(not READS_FIXTURES, reason=TOO_OLD)
def test_an_xgboost_that_does_not_recognise_frames_is_refused(monkeypatch):
    monkeypatch.setattr("shmtune.booster.xgboost.tables.knows_pandas_frames", lambda: False)
    with pytest.raises(ValueError, match=r"pip install 'xgboost>=3\.2'"):
        pickle.loads((FIXTURES / "model_v1.pkl").read_bytes())
    with pytest.raises(ValueError, match=r"pip install 'xgboost>=3\.2'"):
        prepared(xgboost.XGBClassifier(), orders(3))


def test_what_a_pickled_estimator_needs_is_named(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sklearn.base.__version__", "1.0.2")
        payload = packed(Parts(Ridge(), None, None, Types("array")))
    advice = rf"installed {sklearn.__version__} cannot.*pip install scikit-learn==1\.0\.2"
    with pytest.raises(ValueError, match=advice):
        restore(FORMAT_VERSION, payload.replace(b"Ridge", b"Gorge"))
    with pytest.raises(ModuleNotFoundError, match="needs the module 'unknown'"):
        restore(FORMAT_VERSION, payload.replace(b"sklearn.linear", b"unknown.linear"))


def test_far_dates_are_counted_in_days_and_numbers_are_not_copied():
    rows = pd.DataFrame({"on": ["9999-12-31", "1600-01-01"], "x": [0.5, 1.5]})
    made = Features({"on": ("date", []), "x": ("number", [])}).apply(rows)
    assert list(made["on"]) == [2932896, -135140]
    assert np.shares_memory(made["x"].to_numpy(), rows["x"].to_numpy())


def test_raw_rows_may_come_in_any_usual_form(model):
    rows = orders(30, seed=2)
    forms = [
        rows.iloc[:, ::-1].set_index(rows.index[::-1]),
        rows.astype({"town": "category", "paid": "boolean", "day": "datetime64[s]"}),
        rows.assign(town=" " + rows["town"]).rename(columns={"town": " town"}),
        pd.read_csv(io.StringIO(rows.to_csv(index=False)), dtype=str),
        pl.from_pandas(rows),
        rows.drop(columns="verdict").to_numpy(),
    ]
    for form in forms:
        assert np.array_equal(model.predict_proba(form), model.predict_proba(rows))


def test_what_cannot_be_read_is_named(model):
    with pytest.raises(ValueError, match="not there: 'town'"):
        model.predict(orders(3).drop(columns="town"))
    with pytest.raises(ValueError, match=r"'weight \[kg\]' held numbers.*'heavy'"):
        model.predict(orders(3).assign(**{"weight [kg]": "heavy"}))
    with pytest.raises(ValueError, match="'01/02/24' may have the day or the month first"):
        model.predict(orders(3).assign(day="01/02/24"))


def test_each_kind_of_column_becomes_the_right_numbers():
    features, _ = learn_features(orders().astype({"day": "datetime64[us]"}))
    row = orders(1).assign(
        town="Oslo", day="1970-02-03", remark="Awful!", **{"weight [kg]": np.inf}
    )
    made = features.apply(row).iloc[0]
    assert list(made[["day", "day_month", "day_day", "day_day_of_week"]]) == [33, 2, 3, 1]
    assert list(made[["remark_awful", "remark_great"]]) == [1, 0]
    assert made[["town", "weight__kg_"]].isna().all() and "id" not in made


def test_values_are_read_as_the_first_file_spelt_them():
    rules = {"zip": ("category", ["007", "12"]), "sum": ("number", []), "on": ("date", ["month"])}
    features = Features(rules, {"decimal": ",", "missing": ("-9", "?")}, {"on": "dmy"})
    raw = {"zip": [7, np.nan, 12], "sum": ["1,5", "?", "-9"], "on": ["01/02/2024", None, "?"]}
    made = features.apply(pd.DataFrame(raw))
    assert list(made["zip"].cat.codes) == [0, -1, 1]
    np.testing.assert_array_equal(made[["sum", "on_month"]], [[1.5, 2], *[[np.nan] * 2] * 2])
