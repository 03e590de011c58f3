import io
import json
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from commands import orders, shmtune
from sklearn.datasets import load_svmlight_file

from shmtune.model import FORMAT_VERSION, restore
from shmtune.model.features import Features, learn_features

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(scope="module")
def model():
    return pickle.loads((FIXTURES / "model_v1.pkl").read_bytes())


def test_a_model_of_format_1_predicts_as_it_did(model):
    rows = pd.read_csv(FIXTURES / "model_v1.csv")
    assert list(model.predict(rows)) == list(rows["prediction"])
    assert model.predict_proba(rows)[:, 0] == pytest.approx(rows["first"], abs=1e-6)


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
