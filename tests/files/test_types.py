"""A column's type is settled over all rows and shards, or the message says what would settle it."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from shmtune import load_dataset
from shmtune.files.loading import load
from shmtune.files.options import FileOptions

NAN = np.nan


@pytest.fixture
def column(write):
    def column(*cells, delimiter="\t", **options):
        lines = (f"{row}{delimiter}{cell}\n" for row, cell in enumerate(cells))
        return load_dataset(write(f"row{delimiter}x\n" + "".join(lines)), **options)[0]["x"]

    return column


@pytest.mark.parametrize(
    ("cells", "dtype", "values"),
    [
        (["1", "-2", "+3"], "int64", [1, -2, 3]),
        (["1", "", "NA", "#N/A", " 2 "], "float64", [1, NAN, NAN, NAN, 2]),
        (["1e3", ".5", "−2", "-inf", "Infinity"], "float64", [1e3, 0.5, -2, -np.inf, np.inf]),
        (["0.1", "2.2250738585072011e-308"], "float64", [0.1, 2.2250738585072011e-308]),
        (["", ""], "float64", [NAN, NAN]),
        (["TRUE", "false"], "bool", [True, False]),
    ],
)
def test_plain_values(column, cells, dtype, values):
    found = column(*cells)
    assert found.dtype == dtype
    assert_array_equal(found, values)


def test_missing_values_cost_no_digit_of_a_long_integer_and_no_boolean_its_type(column):
    assert column(2**62 + 1, "").tolist() == [2**62 + 1, pd.NA]
    assert column("true", "").tolist() == [True, pd.NA]


def test_integers_beyond_64_bits_are_floats_unless_kept_as_text(column):
    cells = ["12345678901234567890123", "12345678901234567890124"]
    assert column(*cells, text="x").tolist() == cells
    assert column(*cells).tolist() == [float(cell) for cell in cells]


@pytest.mark.parametrize(("last", "value"), [("2.75", 2.75), ("", NAN), ("1e30", 1e30)])
def test_the_last_row_counts(column, small_blocks, last, value):
    assert_array_equal(column(*range(400), last), [*range(400), value])


@pytest.mark.parametrize("format", ["csv", "parquet", "tfrecord"])
def test_the_last_shard_counts(write, encode, format):
    first = pd.DataFrame({"n": [1, 2], "word": ["m", "z"], "late": [None, None]})
    last = pd.DataFrame({"n": [2.75], "word": ["a"], "late": ["now"]})
    X, _ = load_dataset([write(encode(first, format), "0"), write(encode(last, format), "1")])
    assert X["n"].tolist() == [1, 2, 2.75]
    assert X["word"].tolist() == ["m", "z", "a"]
    assert X["word"].cat.categories.tolist() == ["a", "m", "z"]
    assert X["late"].cat.codes.tolist() == [-1, -1, 0]


def test_codes_that_begin_as_numbers_keep_their_spelling(column, small_blocks):
    cells = [f"{row:04}" for row in range(250)] + [f"AB{row}" for row in range(300)]
    with pytest.warns(UserWarning, match=r"mixes 250 numbers with 300 words.*text=\['x'\]"):
        assert column(*cells).tolist() == cells


def test_many_levels_get_wide_enough_codes(column):
    cells = [f"w{row}" for row in range(40_000)]
    assert column(*cells).tolist() == cells


def test_text_keeps_zeros_and_na(column):
    assert column("007", "NA", "1.0", text=["x"]).tolist() == ["007", "NA", "1.0"]


@pytest.mark.parametrize("word", ["?", "#DIV/0!"])
@pytest.mark.parametrize("number", [3, 3.5])
@pytest.mark.parametrize("n_above", [2, 400])
def test_a_stray_word_is_named_with_both_options(column, small_blocks, word, number, n_above):
    cells = [number] * n_above + [word]
    said = re.escape(f"missing=['{word}']") + ".*" + re.escape("text=['x']")
    with pytest.raises(ValueError, match=f"Column 'x' holds numbers.*{said}"):
        column(*cells)
    assert_array_equal(column(*cells, missing=word), [number] * n_above + [NAN])


def test_numbers_that_are_mostly_unknown_are_not_text_in_silence(column):
    with pytest.raises(ValueError, match=r"missing=\['\?'\]"):
        column(*["?"] * 90, *range(30))
    with pytest.warns(UserWarning, match="mixes 2 numbers with 90 words"):
        column(*["?"] * 90, 1, 2)


@pytest.mark.parametrize("other", ["1", "−1"])  # Arrow parses the first, and not the second
def test_a_number_may_mark_a_missing_value_in_any_spelling(column, other):
    assert column(other, "-999", "-999.0", "-0999", missing=[-999]).isna().sum() == 3
    assert column(other, "-0999", missing=[-999]).isna().sum() == 1


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["1,5", "-22,25", "3,125"], {"decimal": ","}, [1.5, -22.25, 3.125]),
        (
            ["US$1,234.50", "(US$1,008.75)"],
            {"thousands": ",", "units": ["US$"]},
            [1234.5, -1008.75],
        ),
        (["$(1.5)", "$2-", "($3)"], {"units": ["$"]}, [-1.5, -2, -3]),
        (["USD 1.50", "2 USD"], {"units": ["USD"]}, [1.5, 2]),
        (["R$ 12"], {"units": ["R$"]}, [12]),
        (["1,234,567", "12"], {"thousands": ","}, [1234567, 12]),
        (["1.234,5", "12"], {"decimal": ",", "thousands": "."}, [1234.5, 12]),
        (["1\u202f234", "5 678"], {"thousands": " "}, [1234, 5678]),
        (["1'234.5"], {"thousands": "'"}, [1234.5]),
        (["$1.5", "-$2"], {"units": ["$"]}, [1.5, -2]),
        (["15%", "2.5 %"], {"units": ["%"]}, [15, 2.5]),
        ([f"{n} kg" for n in range(21)], {"units": ["kg"]}, list(range(21))),
    ],
)
@pytest.mark.parametrize("delimiter", [";", "\t"])
def test_another_spelling_of_numbers_gets_its_option(column, cells, options, values, delimiter):
    if (delimiter, options) == (";", {"decimal": ","}):
        delimiter = "|"  # between semicolons it needs none
    said = re.escape(", ".join(f"{name}={value!r}" for name, value in options.items()))
    with pytest.raises(ValueError, match=f"Column 'x' holds numbers.*{said}"):
        column(*cells, delimiter=delimiter)
    assert column(*cells, delimiter=delimiter, **options).tolist() == values


@pytest.mark.parametrize("negative", ["(12.5)", "12.5-"])
def test_no_option_is_offered_that_would_lose_a_sign(column, negative):
    with pytest.raises(ValueError, match="Write negative numbers with a minus sign in front"):
        column("1.5", "2", negative)


def test_a_comma_before_three_digits_is_offered_both_ways(column):
    with pytest.raises(ValueError, match="thousands=',' or decimal=','"):
        column("1,234", "5,678")


def test_points_between_semicolons_may_mark_thousands(column):
    cells = ["1.250", "980", "12.000"]
    with pytest.raises(ValueError, match=r"'x'.*'1\.250'.*decimal='\.'.*thousands='\.'"):
        column(*cells, delimiter=";")
    assert column(*cells, delimiter=";", decimal=".").tolist() == [1.25, 980, 12]
    assert column(*cells, delimiter=";", decimal=",", thousands=".").tolist() == [1250, 980, 12000]
    assert column(*cells, "0.5", delimiter=";").tolist() == [1.25, 980, 12, 0.5]
    assert column(*cells, delimiter=",").tolist() == [1.25, 980, 12]


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["2024-03-01", ""], "2024-03-01"),
        (["2024-03-01T10:30:00+02:00"], "2024-03-01 08:30"),
        (["2024/3/1"], "2024-03-01"),
        (["01.03.2024", "13.03.2024"], "2024-03-01"),
        (["3/1/24 1:05 PM", "3/13/24 12:00 AM"], "2024-03-01 13:05"),
        (["1-Mar-24"], "2024-03-01"),
        (["March 1, 2024"], "2024-03-01"),
        (["9999-12-31"], "9999-12-31"),
    ],
)
def test_dates(column, cells, first):
    found = column(*cells)
    assert (found.dtype, found[0]) == ("datetime64[us]", pd.Timestamp(first))


TIMES = {
    "2024-01-01 10:00+0230": "2024-01-01T07:30",
    "2024-01-01 10:00": "2024-01-01T10:00",  # pandas 2.2 gives it the zone of the one above
    "2024-01-01T23:30:00-02": "2024-01-02T01:30",
    "2024-01-01T10:00:00.25Z": "2024-01-01T10:00:00.250",
    "1969-12-31 23:59:59.123456789": "1969-12-31T23:59:59.123456",
    "9999-12-31": "9999-12-31",  # pandas 3 refuses it beside nanoseconds
    "1600-02-29": "1600-02-29",
    "14 Oct 1066 9:05 am": "1066-10-14T09:05",
    "2024/2/29 12:05 AM": "2024-02-29T00:05",
    "2024-1-1 12:05:07pm UTC": "2024-01-01T12:05:07",
}


def test_a_time_is_the_same_alone_and_beside_others(column):
    expected = np.array(list(TIMES.values()), "M8[us]")
    assert list(column(*TIMES).to_numpy()) == list(expected)
    assert [column(cell).to_numpy()[0] for cell in TIMES] == list(expected)


@pytest.mark.parametrize(
    ("cell", "readings"),
    [
        ("01/02/2024", {"dmy": "2024-02-01", "mdy": "2024-01-02"}),
        ("24-01-15", {"dmy": "2015-01-24", "ymd": "2024-01-15"}),
    ],
)
def test_a_date_with_two_readings_needs_the_order(column, cell, readings):
    for order, date in readings.items():
        with pytest.raises(ValueError, match=f"'x'.*'{cell}'.*date_order='{order}'"):
            column(cell)
        assert column(cell, date_order=order)[0] == pd.Timestamp(date)


@pytest.mark.parametrize(
    "stray",
    [
        *("2024-02-30", "1900-02-29", "2024-13-01", "2024-00-10", "2024-01-00", "soon"),
        *(f"2024-01-01 {time}" for time in ("24:00", "10:60", "10:00:60", "13:00 PM", "10:00+25")),
    ],
)
def test_a_stray_among_dates_is_named(column, stray):
    with pytest.raises(ValueError, match=re.escape(f"'x' holds dates, but also '{stray}'")):
        column("2024-01-01", "2024-01-02", stray)


def test_versions_and_times_of_day_are_text(column):
    assert column("1.2.3", "1.10.0").dtype == "category"
    assert column("12:30", "1:15").dtype == "category"


@pytest.mark.parametrize(("target", "name"), [("b", "b"), (0, "a"), (-1, "0"), ("0", "0")])
def test_the_target_is_a_name_or_a_position(write, target, name):
    X, y = load_dataset(write("a,b,c,d,0\n1,2,3,4,5\n"), target=target, drop=["c", 3])
    assert (y.name, list(X)) == (name, [other for other in "ab0" if other != name])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "prise"}, "no column 'prise'. Did you mean 'Price'"),
        ({"target": "zzz"}, "The columns are 'rooms', 'Price'"),
        ({"target": 2}, "Positions run from 0 to 1"),
        ({"drop": ["room"]}, "drop: .*Did you mean 'rooms'"),
        ({"target": 1, "drop": ["Price"]}, "cannot be dropped"),
    ],
)
def test_a_wrong_column_is_refused(write, options, message):
    with pytest.raises(ValueError, match=message):
        load_dataset(write("rooms,Price\n1,2\n"), **options)


def test_a_row_with_missing_values_in_all_the_columns_kept_still_counts(write):
    X, _ = load_dataset(write("a,b\n1,x\n,y\nNA,NA\n"), drop="b")
    assert_array_equal(X["a"], [1, NAN, NAN])


def test_a_second_file_is_read_like_the_first(write):
    first = load(write("code,on,y\nA1,13/01/2024,1\nB2,14/01/2024,0\n"), FileOptions(target="y"))
    X, y, _ = load(write("extra,on,code\nz,01/02/2024,007\n"), FileOptions(), like=first.types)
    assert X.to_dict("records") == [{"code": "007", "on": pd.Timestamp("2024-02-01")}]
    assert y is None
    with pytest.raises(ValueError, match=r"lacks columns that the training data had: 'code'"):
        load(write("cod,on\nA,01/02/2024\n"), FileOptions(), like=first.types)
