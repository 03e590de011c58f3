import dataclasses
import io
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from commands import QUICK, orders, shmtune

from shmtune.cli.console import write_csv


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predict")
    orders().to_csv(folder / "orders.csv", index=False)
    orders(20, seed=1).to_csv(folder / "new.csv", index=False)
    assert shmtune(folder, "run", "orders.csv", "--target", "verdict", *QUICK).status == 0
    return folder


def test_rows_get_their_labels_probabilities_and_kept_columns(folder):
    argv = ("orders-tuned", "new.csv", "--keep", "id", "--keep", "verdict", "--probabilities")
    table = pd.read_csv(io.StringIO(shmtune(folder, "predict", *argv).out))
    assert list(table)[2:] == ["prediction", "probability_keep", "probability_return"]
    assert list(table["id"]) == list(orders(20, seed=1)["id"])
    assert list(table["prediction"]) == list(table["verdict"])
    assert list(table["probability_keep"] > 0.5) == list(table["verdict"] == "keep")


@pytest.mark.parametrize("target", [None, "?", 1.5])
@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_the_order_of_columns_and_the_target_do_not_matter(folder, kind, target):
    new = orders(20, seed=1)
    other = new.drop(columns=["verdict", "id"]).iloc[:, ::-1].assign(extra=1)
    other = other if target is None else other.assign(verdict=target)
    getattr(other, f"to_{kind}")(folder / f"other.{kind}", index=False)
    _, out, err = shmtune(folder, "predict", "orders-tuned/model.pkl", f"other.{kind}", "--json")
    assert (json.loads(out), err) == ({"prediction": list(new["verdict"])}, "")


def test_an_unseen_category_counts_as_a_missing_value_and_a_kept_key_stays_as_written(folder):
    rows = orders(1).loc[[0] * 6].assign(town=["Oslo", None, *["Bern", "Lyon"] * 2], id="007")
    rows.to_csv(folder / "unseen.csv", index=False)
    argv = ("orders-tuned", "unseen.csv", "--keep", "0", "--probabilities", "-o", "unseen.json")
    assert "warning" not in shmtune(folder, "predict", *argv).err
    told = json.loads((folder / "unseen.json").read_text())
    assert told["probability_keep"][0] == told["probability_keep"][1]
    assert (told["id"], told["prediction"][2:]) == (["007"] * 6, ["keep", "return"] * 2)


def test_a_column_of_strange_values_is_pointed_out(folder):
    orders(20).assign(town="BERN").to_csv(folder / "upper.csv", index=False)
    assert "'town', such as 'BERN'" in shmtune(folder, "predict", "orders-tuned", "upper.csv").err


def test_a_file_without_a_header_is_read_with_or_without_its_target(tmp_path):
    frame = orders()[["verdict", "weight [kg]", "town"]].dropna()
    frame.to_csv(tmp_path / "t.csv", index=False, header=False)
    frame.iloc[:, 1:].to_csv(tmp_path / "bare.csv", index=False, header=False)
    shmtune(tmp_path, "run", "t.csv", "--target", "0", *QUICK)
    for name in ("t.csv", "bare.csv"):
        out = shmtune(tmp_path, "predict", "t-tuned", name, "--json").out
        assert json.loads(out)["prediction"] == list(frame["verdict"])


def test_raw_lists_and_arrays_give_in_python_what_their_files_give(tmp_path):
    values = np.random.default_rng(0).random((60, 3))
    frame = pd.DataFrame({"v": [None, [0.5], *map(list, values[2:])], "y": values[:, 1]})
    frame.to_parquet(tmp_path / "lists.parquet")
    np.save(tmp_path / "array.npy", values)
    for name, options, raw in [
        ("lists.parquet", ("--target", "y"), frame),
        ("array.npy", ("--target", "0", "--drop", "1"), values),
    ]:
        shmtune(tmp_path, "run", name, *options, *QUICK, "-o", "out", "--overwrite")
        model = pickle.loads((tmp_path / "out/model.pkl").read_bytes())
        answers = json.loads(shmtune(tmp_path, "predict", "out", name, "--json").out)
        assert answers["prediction"] == pytest.approx(model.predict(raw))
        assert "--keep" in shmtune(tmp_path, "predict", "out", name, "--keep", "v").err


def test_a_stray_word_gets_only_advice_that_predict_can_take(folder):
    orders(5).assign(**{"weight [kg]": [1, 2, 3, 4, "?"]}).to_csv(folder / "stray.csv", index=False)
    status, _, err = shmtune(folder, "predict", "orders-tuned", "stray.csv")
    assert status == 2 and "--missing '?'" in err and "--text" not in err
    assert shmtune(folder, "predict", "orders-tuned", "stray.csv", "--missing", "?").status == 0


def test_mistakes_are_named(folder):
    orders(5).drop(columns="town").to_csv(folder / "less.csv", index=False)
    (folder / "cut.pkl").write_bytes((folder / "orders-tuned/model.pkl").read_bytes()[:500])
    for argv, words in [
        (("orders-tuned", "less.csv"), "'town'"),
        (("new.csv", "orders-tuned"), "not a model"),
        (("cut.pkl", "new.csv"), "cannot be loaded"),
        (("orders-tuned", "new.csv", "-o", "less.csv"), "--overwrite"),
        (("orders-tuned", "new.csv", "-o", "new.csv", "--overwrite"), "is an input"),
        (("orders-tuned", "new.csv", "-o", "orders-tuned/model.pkl", "--overwrite"), "is an input"),
        (("orders-tuned", "new.csv", "-o", "new.parquet"), "are CSV or JSON"),
        (("orders-tuned", "new.csv", "--keep", "idd"), "Did you mean 'id'?"),
    ]:
        status, _, err = shmtune(folder, "predict", *argv)
        assert status == 2 and words in err and err.count("\n") == 1


def test_plan_tells_of_a_file_or_of_the_machine(folder):
    plan = json.loads(shmtune(folder, "plan", "orders.csv", "--target", "verdict", "--json").out)
    assert (plan["rows"], plan["time_budget"], list(plan["methods"])) == (240, 60, ["booster"])
    assert "Cores:" in shmtune(folder, "plan").out
    assert json.loads(shmtune(folder, "plan", "--json").out)["cores"] >= 1
    assert shmtune(folder, "plan", "--target", "verdict").status == 2


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        *((text, f'"\'{text}"') for text in ("=A1", " =A1", "+A1", "-1-A1", "@SUM(1)", "\tx")),
        *((text, f'"{text}"') for text in ("-", "+1", "-0.5", "<=50K", "a;=A1")),
        (-1.5, "-1.5"),
    ],
)
def test_only_what_a_spreadsheet_would_run_is_escaped(value, cell):
    write_csv(file := io.StringIO(), ["=name"], [[value]])
    assert file.getvalue() == f'"\'=name"\n{cell}\n'


@pytest.fixture(scope="module")
def european(tmp_path_factory):
    """A model of a file in cp1252 with decimal commas, in which the codes decide the price."""
    folder = tmp_path_factory.mktemp("european")
    rows = [
        f"{land};{code};{n % 5},5;{10 * (land == 'NA') + 5 * (code == '01234') + n % 5}\n"
        for n in range(20)
        for land in ("NA", "DE", "")
        for code in ("01234", "1234")
    ]
    (folder / "t.csv").write_text("land;zip;größe;price\n" + "".join(rows), "cp1252")
    options = ("--target", "price", "--task", "regression", "--encoding", "cp1252")
    assert shmtune(folder, "run", "t.csv", *options, *QUICK).status == 0
    return folder


def predicted(folder, text, encoding="utf-8", model="t-tuned"):
    (folder / "new.csv").write_text(text, encoding)
    status, out, err = shmtune(folder, "predict", model, "new.csv", "--json")
    assert status == 0, err
    return json.loads(out)["prediction"]


def test_a_model_remembers_how_its_file_was_written_and_takes_a_plain_one_too(european):
    text = "land;zip;größe\nNA;01234;1,500\n;01234;1,500\n;1234;1,500\n"
    answers = predicted(european, text, "cp1252")
    assert answers == pytest.approx([16, 6, 1], abs=1)
    assert predicted(european, text.replace(",", ".").replace(";", ",")) == answers


@pytest.mark.parametrize("name", ["new.xlsx", "new.jsonl"])
def test_a_workbook_or_json_gets_the_predictions_of_its_csv(folder, name):
    new = orders(20, seed=1).drop(columns="verdict")
    if name.endswith("xlsx"):
        new.to_excel(folder / name, index=False)
    else:
        new.to_json(folder / name, orient="records", lines=True)
    options = ("--keep", "id", "--probabilities")
    found, expected = (
        shmtune(folder, "predict", "orders-tuned", x, *options) for x in (name, "new.csv")
    )
    assert found == expected


def test_a_folder_loses_no_file_for_its_ending(tmp_path):
    (tmp_path / "d").mkdir()
    for name in ("a.csv", "b.txt"):
        orders(60).to_csv(tmp_path / "d" / name, index=False)
    assert "120 rows" in shmtune(tmp_path, "run", "d", "--target", "verdict", *QUICK).err


def test_a_row_of_empty_cells_gets_a_prediction_and_a_blank_line_does_not(european):
    first, empty, last = predicted(european, "land,zip,größe\nNA,01234,1\n\n,,\n \nDE,1234,1\n,,\n")
    assert (first, last) == pytest.approx((16, 1), abs=1.5)
    assert predicted(european, "land,zip,größe\n,,\nnull,null,null\n") == [empty] * 2


def test_a_model_that_took_codes_for_numbers_and_na_for_missing_still_does(european):
    options = ("--target", "price", "--task", "regression", "--encoding", "cp1252", "-o", "old")
    shmtune(european, "run", "t.csv", *options, "--number", "zip", "--missing", "NA", *QUICK)
    model = pickle.loads((european / "old/model.pkl").read_bytes())
    spelling = {"missing": (), "units": (), "decimal": None, "thousands": None}
    model._features = dataclasses.replace(model._features, spelling=spelling)
    (european / "old/model.pkl").write_bytes(pickle.dumps(model))
    answers = predicted(european, "land,zip,größe\nNA,01234,1\n,1234,1\nDE,7,1\n", model="old")
    raw = pd.DataFrame({"land": [None, None, "DE"], "zip": [1234, 1234, 7], "größe": 1})
    assert answers == pytest.approx(model.predict(raw))
