"""Workbooks, JSON and ARFF."""

import datetime
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from shmtune import load_dataset

pytestmark = [
    pytest.mark.usefixtures("write", "small_blocks"),
    pytest.mark.filterwarnings("ignore:Read as text"),
]

HOMES = pd.DataFrame(
    {
        "town": pd.Categorical(["Zürich", 'the "best",\nGraz', None] * 9),
        "zip": pd.Categorical(["01234", "98765", "00001"] * 9),
        "rooms": [3, 4, 1] * 9,
        "area": [71.5, None, -0.1] * 9,
        "sold": [True, False, True] * 9,
        "on": pd.to_datetime(["2024-03-01 00:00", "2024-03-02 10:30", None] * 9).as_unit("us"),
    }
)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save("t.xlsx")
    return "t.xlsx"


@pytest.mark.parametrize("place", [{}, {"startrow": 3, "startcol": 2}])
def test_a_sheet_gives_the_frame_that_was_saved(place):
    HOMES.to_excel("t.xlsx", index=False, **place)
    assert_frame_equal(load_dataset("t.xlsx")[0], HOMES)


def test_a_sheet_may_have_a_title_and_a_total():
    rows = [["Sales"], [], ["town", "n", "at"], ["Bern", 1.5, datetime.time(8, 5)], ["Graz", 2]]
    with pytest.warns(UserWarning, match="holds the sums"):
        X, y = load_dataset(workbook(a=[*rows, ["Total", 3.5]]), target="n", decimal=",")
    assert (X.iloc[0].tolist(), y.tolist()) == (["Bern", "08:05:00"], [1.5, 2])


def test_a_formula_without_a_stored_result_is_an_error_in_its_own_sheet_only():
    path = workbook(plain=[["a", "b"], [1, 2]], computed=[["a", "b"], [1, 2], [3, "=A3<4"]])
    with pytest.raises(ValueError, match="cell B3 has no stored result"):
        load_dataset(path, sheet="computed")
    assert load_dataset(path, sheet="plain")[0].shape == (1, 2)


def test_the_only_sheet_with_a_table_is_taken_and_several_are_a_question():
    table = [["a", "b"], [1, 2]]
    with pytest.warns(UserWarning, match="the sheet 'data'"):
        assert load_dataset(workbook(notes=[["Hi"]], hidden=table, data=table))[0].shape == (1, 2)
    path = workbook(old=table, new=[*table, [3, 4]])
    with pytest.raises(ValueError, match=r"'old', 'new'.*sheet='old'"):
        load_dataset(path)
    with pytest.raises(ValueError, match=r"no sheet 'neu'.*'old', 'new'"):
        load_dataset(path, sheet="neu")
    assert len(load_dataset(path, sheet="new")[0]) == 2


@pytest.mark.parametrize("style", [{"lines": True}, {}, {"indent": 2, "force_ascii": False}])
def test_json_records_give_the_frame_that_was_saved(style):
    HOMES.to_json("t", orient="records", date_format="iso", **style)
    assert_frame_equal(load_dataset("t")[0], HOMES)


def test_json_may_nest_leave_keys_out_and_change_types(write):
    records = [{"a": {"b": 1}, "v": [1, 2], "n": 1, "mix": "x"}] * 30
    records += [{"n": "2.5", "late": "now", "mix": "y", "big": 10**30}, {"mix": True}]
    X, _ = load_dataset(write("\n".join(map(json.dumps, records)), "t.jsonl"))
    assert list(X) == ["a.b", "v_0", "v_1", "n", "mix", "late", "big"]
    assert_array_equal(X["n"][-3:], [1, 2.5, np.nan])
    assert (X["mix"].tolist()[-3:], X["big"][30]) == (["x", "y", "true"], 1e30)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1}\n' * 99 + '{"a": 1,}\n' + '{"a": 1}\n' * 99, "line 100 is not valid JSON"),
        ('{"a": 1}\n{"a": "b', "line 2 is not valid JSON"),
        ('[{"a": 1}, {"a": 2}', "cut short"),
        ("[[1, 2], [3, 4]]", "an object for each row"),
        (HOMES.to_json(date_format="iso"), "orient='records'"),
        ('{"count": 1, "data": [{"a": 1}]}', "orient='records'"),
        ('{"a": [1, "x"], "b": 1}', r"drop=\['a'\]"),
        ('{"a":' * 5000 + "1" + "}" * 5000, "nested too deeply"),
        ('{"a": 1}\n{"a":' + "[" * 30_000 + "]" * 30_000 + "}", "nested"),
    ],
    ids=range(9),
)
def test_json_that_is_no_table_is_named(write, text, message):
    with pytest.raises(ValueError, match=message):
        load_dataset(write(text, "t.json"))


def test_json_files_in_a_folder_are_data_only_if_nothing_else_is(write):
    write('[{"a": 1}]', "d/1.json"), write('[{"a": 2}]', "d/2.json")
    assert load_dataset("d")[0]["a"].tolist() == [1, 2]
    write("a\n3\n", "d/3.csv")
    assert load_dataset("d")[0]["a"].tolist() == [3]


ARFF = """% Homes
@RELATION 'homes sold'
@attribute 'floor area' REAL
@ATTRIBUTE rooms\tinteger [1,9]
@attribute grade{1,2,'very good'}
@attribute note string
@attribute on date "yyyy-MM-dd"

@data
% the first
71.5, 3, 'very good', 'Zürich, it\\'s NA', 2024-03-01
?,4,1,NA,?
{1 2, 2 2, 3 x, 4 2024-03-02}
"""


def test_arff_keeps_its_declared_types(write):
    expected = {
        "floor area": [71.5, None, 0],
        "rooms": [3, 4, 2],
        "grade": pd.Categorical(["very good", "1", "2"]),
        "note": pd.Categorical(["Zürich, it's NA", "NA", "x"]),
        "on": pd.to_datetime(["2024-03-01", None, "2024-03-02"]).as_unit("us"),
    }
    assert_frame_equal(load_dataset(write(ARFF, "homes"))[0], pd.DataFrame(expected))


@pytest.mark.parametrize("row", ["1,2", "x,4,1,a,?", "1,4,bad,a,?"])
def test_a_faulty_row_of_arff_is_named(write, row):
    with pytest.raises(ValueError, match=r"t\.arff', line 14 is not valid ARFF"):
        load_dataset(write(ARFF + row, "t.arff"))


def test_two_json_keys_that_give_one_column_are_refused(tmp_path):
    (path := tmp_path / "rows.jsonl").write_text('{"a.b": 1, "a": {"b": 2}, "c": 3}\n' * 2)
    with pytest.raises(ValueError, match=r"both give the column 'a\.b'"):
        load_dataset(path)
