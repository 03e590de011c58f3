"""Files that could be misread in silence. Each gives the right table, or a question."""

import os
import random
import re
import warnings

import numpy as np
import pandas as pd
import pyarrow.dataset as ds
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from shmtune import load_dataset


@pytest.fixture
def read(write):
    """The names and rows of a file. `says` is the one line that the reading must come with."""

    def read(text, says=None, name="t.csv", **options):
        if says is None:
            with warnings.catch_warnings(action="error", category=UserWarning):
                X, _ = load_dataset(write(text, name), **options)
        else:
            with pytest.warns(UserWarning, match=says) as said:
                X, _ = load_dataset(write(text, name), **options)
            assert len(said) == 1
        return [list(X), *X.astype(object).where(X.notna(), None).to_numpy().tolist()]

    return read


PIPES = [["n", "size"], [1, '"12 inch'], [2, "small"], [3, "wide"], [4, '6 inch"'], [5, "long"]]


def text_of(rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize("delimiter", "\t,;")
def test_two_inch_marks_do_not_swallow_the_rows_between(read, delimiter):
    assert read(text_of(PIPES, delimiter), "line 2: a quote would join") == PIPES
    assert len(read(text_of(PIPES, delimiter), quotes=True)) == 3


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_inch_marks_far_down_are_named(read, end):
    rows = [PIPES[0], *[[0, "x" * 100]] * 6000, *PIPES[1:]]
    text = text_of(rows, "\t").replace("\n", end)
    with pytest.raises(ValueError, match=r"line 6002: a quote is not closed.*quotes=False"):
        read(text, drop="size")
    assert read(text, quotes=False) == rows


def test_inch_marks_in_a_tsv_of_one_column_are_a_question(read):
    with pytest.raises(ValueError, match="line 2: a quote is not closed"):
        read(text_of(row[1:] for row in PIPES), name="t.tsv")


def test_prose_with_a_comma_on_its_second_line_is_one_cell(read):
    assert read('who,note\nAda,"Dear all\nwell, yes"\n')[1] == ["Ada", "Dear all\nwell, yes"]


@pytest.mark.parametrize(
    "top", ["id,2022,2023", "id,2023,2020", "id,1/22/20,1/23/20", ",0,1", ",2022,2023"]
)
def test_years_dates_and_positions_above_other_numbers_are_a_header(read, top):
    names, *rows = read(f"{top}\nA,5,7\nB,4,8\n")
    assert (names[1:], rows) == (top.split(",")[1:], [["A", 5, 7], ["B", 4, 8]])


@pytest.mark.parametrize("top", ["id,2022,2024", "id,40000,45000"])
def test_a_top_that_differs_less_plainly_is_a_question(read, top):
    with pytest.raises(ValueError, match="could be a header or a row"):
        read(top + "".join(f"\nx{row},{1700 + 90 * row},{1800 + row}" for row in range(9)))


def test_whole_numbers_far_from_those_below_are_a_question(read):
    with pytest.raises(ValueError, match="could be a header or a row"):
        read("id,10,20,30\nA,.5,.2,.1\nB,.3,.1,.4\n")


def test_years_above_years_are_a_row(read):
    assert len(read("Ada,1990,2020\nBob,1985,2019\n")) == 3


FRUIT = [["red", "round", "yes"], ["green", "long", "no"], ["blue", "flat", "maybe"]]


@pytest.mark.parametrize("order", ["0" * 30, "01" * 15, "012" * 10, "0011", "0" * 9 + "1"])
def test_a_row_of_words_that_comes_again_is_no_header(read, order):
    rows = [FRUIT[int(at)] for at in order]
    assert read(text_of(rows))[1:] == rows


def test_a_first_row_of_which_one_word_recurs_is_a_question(read):
    with pytest.raises(ValueError, match="could be a header or a row"):
        read("Ada,Bern,yes\nBob,Graz,no\nCy,Lyon,yes\n")


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("rows", [FRUIT * 9, FRUIT[:1] * 9, [["red", 1, 2.5], ["blue", 2, 0.5]]])
@pytest.mark.parametrize("drop", [(), (0, 1), (1, 2)])
def test_a_repeated_header_is_no_row(read, small_blocks, rows, mark, drop):
    whole = [["colour", "shape", "ripe"], *rows * 2]
    found = read((mark + text_of(whole[: 1 + len(rows)])) * 2, "repeat the header", drop=drop)
    assert found == [[cell for at, cell in enumerate(row) if at not in drop] for row in whole]


CARS = [[18.0, 8, 307.0, "ford torino"], [9.5, 12, 97.5, "fiat"]]


@pytest.mark.parametrize(
    "text",
    [
        '18.0   8   307.0\t"ford torino"\n9.5   12   97.5\t"fiat"\n',
        "18.0   8   307.0\tford torino\n9.5   12   97.5\tfiat\n",
        '18.0 8 307.0 "ford torino"\n9.5 12 97.5 fiat\n',
        "  18.0   8   307.0  ford torino \r\n\r\n   9.5  12    97.5  fiat\r\n",
    ],
)
@pytest.mark.parametrize("name", ["t.data", "t.tsv"])
def test_a_table_aligned_with_spaces(read, text, name):
    assert read(text, "4 columns with spaces", name)[1:] == CARS


def test_what_numpy_and_pandas_print(read):
    assert read("1 2.5 3\n4 5.5 6\n", "spaces")[1:] == [[1, 2.5, 3], [4, 5.5, 6]]
    frame = pd.DataFrame({"area": [71.5, 103.0], "town": ["Bern", "Graz"]})
    assert read(frame.to_string(index=False), "spaces")[0] == ["area", "town"]
    assert read("a b c\n1  3\n4 5 6\n", "spaces")[1] == [1, None, 3]


def test_numbers_within_a_cell_of_a_tsv_stay_there(read):
    assert read("id\tvector\n1\t0.1 0.2 0.3\n2\t0.4 0.5 0.6\n")[1] == [1, "0.1 0.2 0.3"]


def test_an_uneven_line_among_aligned_ones_is_named(write):
    path = write("1   2   3\n4   5   6\n7       9\n1   2   3\n1   2   3\n")
    with pytest.warns(UserWarning, match="spaces"), pytest.raises(ValueError, match="line 3 has 2"):
        load_dataset(path)


@pytest.mark.parametrize(
    "cells",
    [
        ["New York", "San Diego"],
        ["12 Main St", "7 High St"],
        ["36 months", "60 months"],
        ["Yes.  Good", "No.  Bad"],
    ],
)
def test_one_column_of_text_stays_one(read, cells):
    assert read(text_of([["what"], *zip(cells)])) == [["what"], *map(list, zip(cells))]


@pytest.mark.parametrize("delimiter", " \t,")
@pytest.mark.parametrize("names", [("1", "2"), ("Mazda RX4", "Fiat")])
def test_the_header_of_write_table_is_one_field_short(write, delimiter, names):
    rows = [
        ['"mpg"', '"note"'],
        [f'"{names[0]}"', 21.5, r'"a \"b\""'],
        [f'"{names[1]}"', "NA", '"c"'],
    ]
    with pytest.warns(UserWarning, match="one field short|spaces"):
        X, y = load_dataset(write(text_of(rows, delimiter)), target="mpg")
    assert list(X) == ["Unnamed: 0", "note"]
    assert X.astype(str).to_numpy().tolist() == [[names[0], 'a "b"'], [names[1], "c"]]
    assert_array_equal(y, [21.5, np.nan])


@pytest.mark.parametrize(
    "text", ["a,b,\n1,x,\n2,y,\n", "a,b\n1,x,\n2,y,\n", "a,b,\n1,x\n2,y\n", "1,x,\n2,y,\n"]
)
def test_a_comma_may_end_every_line(write, text):
    X, y = load_dataset(write(text), target=-1)
    assert (X.to_numpy().tolist(), y.tolist()) == ([[1], [2]], ["x", "y"])


@pytest.mark.parametrize("n_above", [0, 400])
def test_a_decimal_comma_between_semicolons(read, small_blocks, n_above):
    text = "town;area\n" + "Graz;3\n" * n_above + "Bern;71,5\nLyon;1,250\n"
    assert read(text, "'71,5' is read as the decimal")[-2:] == [["Bern", 71.5], ["Lyon", 1.25]]


@pytest.mark.parametrize("rows", ["1,250;2\n", "71,5;2.5\n"])
def test_a_comma_that_has_another_reading_is_a_question(read, rows):
    with pytest.raises(ValueError, match="decimal=','"):
        read("a;b\n" + rows)


@pytest.mark.parametrize("cells", [["08.05.00", "11.10.00"], ["08.05.12", "13.45.59", "9.00.00"]])
def test_times_with_points_are_no_dates(read, cells):
    assert [row[1] for row in read(text_of([["n", "at"], *enumerate(cells)]))[1:]] == cells


def test_dates_with_points_are_still_dates(read):
    assert read("n,on\n1,08.05.24\n2,28.05.24\n")[1][1] == pd.Timestamp("2024-05-08")
    with pytest.raises(ValueError, match=r"a date or a time of day.*date_order='dmy'"):
        read("n,on\n1,08.05.24\n2,13.05.24\n")
    assert read("n,on\n1,08.05.00\n", date_order="dmy")[1][1] == pd.Timestamp("2000-05-08")


@pytest.mark.parametrize("n_above", [0, 400])
def test_na_is_a_value_only_among_two_letter_codes(read, small_blocks, n_above):
    text = "land,town,n\n" + "DE,Bern,1\n" * n_above + "DE,Ulm,1\nNA,NA,NA\nFR,Lyon,2\nN/A,Graz,3\n"
    rows = read(text, "NA is read as a value.*'land'")[-3:]
    assert rows == [["NA", None, None], ["FR", "Lyon", 2], [None, "Graz", 3]]
    assert read(text, missing="NA")[-3] == [None] * 3


@pytest.mark.parametrize("n_above", [0, 400])
@pytest.mark.parametrize("code", ["01234", " 01234", '"01234"', "0" + "7" * 30])
def test_codes_keep_their_leading_zeros(read, small_blocks, n_above, code):
    text = "zip,n\n" + "98765,0\n" * n_above + f"{code},10\nNA,1\n98765,2\n"
    rows = read(text, r"leading zeros: 'zip'.*number=\['zip'\]")[-3:]
    assert rows == [[code.strip(' "'), 10], [None, 1], ["98765", 2]]
    assert read(text, number="zip")[-3][0] == float(code.strip(' "'))


@pytest.mark.parametrize("other", ["-5", "0.5"])
def test_padded_measurements_are_numbers(read, other):
    assert read(f"a,b\n007,x\n{other},y\n")[1:] == [[7, "x"], [float(other), "y"]]


@pytest.mark.parametrize("word", ["0x1f", "0X1F", " 0x1f"])
def test_hex_gets_one_message_wherever_it_is(read, word):
    said = []
    for n_above in (1, 30_000):
        with pytest.raises(ValueError, match=f"holds numbers, but also '{word.strip()}'") as caught:
            read("a,b\n" + "7,x\n" * n_above + f"{word},x\n8,x\n")
        said.append(str(caught.value))
    assert said[0] == said[1]


@pytest.mark.parametrize("n_rows", range(2, 60, 7))
def test_a_last_row_of_sums_is_left_out(read, small_blocks, n_rows):
    rng = random.Random(n_rows)
    rows = [[row + 1, "Bern", rng.randrange(1, 999) / 100] for row in range(n_rows)]
    total = ["Total", ""] if n_rows % 2 else ["", "Grand total:"]
    text = text_of([["id", "town", "sales"], *rows, [*total, f"{sum(r[2] for r in rows):.2f}"]])
    assert read(text + ",,\n" * rng.randrange(99), "holds the sums")[1:] == rows


def test_a_total_that_is_no_sum_stays_and_is_pointed_out(read):
    assert len(read("firm,n\nShell,10\nBP,20\nTotal,7\n", "'Total', which is kept")) == 4


def test_a_nul_byte_is_called_that(read):
    for n_above in (0, 200_000):
        with pytest.raises(ValueError, match=f"line {n_above + 2} holds a NUL byte"):
            read("a,b\n" + "1,x\n" * n_above + "2,y\0z\n")


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_partition_folders_give_columns_as_in_arrow(write, encode, format):
    folders = ["", "year=2023/town=S%C3%A3o/", "year=2024/town=__HIVE_DEFAULT_PARTITION__/"]
    for row, folder in enumerate(folders):
        write(encode(pd.DataFrame({"n": [row, row + 5]}), format), f"d/{folder}part.{format}")
    expected = ds.dataset("d", format=format, partitioning="hive").to_table().to_pandas()
    assert_frame_equal(load_dataset("d")[0], expected.astype({"town": "category"}))
    assert load_dataset("d", target="year", drop="n")[1].tolist()[2:] == [2023] * 2 + [2024] * 2


@pytest.mark.parametrize("format", ["csv", "parquet", "json", "arff", "tfrecord"])
@pytest.mark.parametrize("loose", ["a", "z"])
def test_a_file_beside_partitions_may_hold_their_column(write, encode, format, loose):
    write(encode(pd.DataFrame({"year": [2022], "n": [1]}), format), f"d/{loose}.{format}")
    write(encode(pd.DataFrame({"n": [2]}), format), f"d/year=2023/part.{format}")
    X, _ = load_dataset("d")
    assert sorted(X[["n", "year"]].to_numpy().tolist()) == [[1, 2022], [2, 2023]]


@pytest.mark.parametrize(
    "names",
    [
        ("test.csv", "train.csv"),
        ("adult.data", "adult.test"),
        ("X_Train.csv", "X_valid.csv"),
        ("test-00000-of-00001", "train-00000-of-00001"),
    ],
)
def test_a_folder_with_training_and_test_rows_is_refused(write, names):
    paths = [write("a,b\n1,2\n", f"d/{name}") for name in names]
    with pytest.raises(ValueError, match=re.escape(f"{names[0]!r} and {names[1]!r}")):
        load_dataset("d")
    with pytest.warns(UserWarning, match="Joining"):
        assert len(load_dataset(paths)[0]) == 2
    os.rename(paths[0], "d/latest.csv"), os.rename(paths[1], "d/contest.csv")
    assert len(load_dataset("d")[0]) == 2


@pytest.mark.parametrize("cells", [["1,5", "2,25"], ["1,234,567", "2,345,678"], ["Doe, Al"] * 9])
def test_the_header_of_one_column_with_commas_is_not_taken_for_a_title(read, cells):
    text = "\n".join(["price", *cells])
    with pytest.raises(ValueError, match=r"line 1 could be a header or a title.*delimiter=';'"):
        read(text)
    X, _ = load_dataset("t.csv", delimiter=";", text="price")
    assert X.to_dict("list") == {"price": cells}
    assert len(read(text, header=False)) == 1 + len(cells)


def test_unquoted_decimal_commas_do_not_shift_the_columns(read):
    with pytest.raises(ValueError, match="line 1 could be a header or a title"):
        read("a,b\n1,5,2,5\n3,5,4,5\n")
    with pytest.raises(ValueError, match=r"line 1 is one field short.*header=True"):
        read("id,price\n1,2,5\n2,3,5\n")
    assert read("a,b\n1,2,5\n2,3,5\n", "one field short", header=True)[1] == [1, 2, 5]
    assert read("Some title\n1.5,2.5\n3.5,4.5\n") == [["0", "1"], [1.5, 2.5], [3.5, 4.5]]


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize("others", [["one\ntwo", "three\nfour", "a", "b", "c", "d"], []])
def test_texts_of_several_lines_may_look_like_rows_by_chance(read, delimiter, others):
    texts = [f"hi\nso{delimiter}yes\nwell{delimiter}no\nok{delimiter}bye", *others] * 3
    frame = pd.DataFrame({"label": "good", "text": texts})
    assert read(frame.to_csv(index=False, sep=delimiter))[1:] == frame.to_numpy().tolist()


def test_a_first_row_with_an_outlier_is_a_row_if_its_words_come_again(read):
    rows = [["b", 9000], *(["ab"[at % 2], at] for at in range(20))]
    assert read(text_of(rows)) == [["0", "1"], *rows]


def test_months_and_hours_with_leading_zeros_are_numbers(read):
    assert read("Month,start_hour\n01,08\n12,00\n")[1:] == [[1, 8], [12, 0]]


def test_a_printed_frame_may_have_spaces_in_its_names(write):
    frame = pd.DataFrame({"sepal length": [5.1, 4.9, 4.7], "petal width": [0.2, 0.3, 0.4]})
    with pytest.warns(UserWarning, match="spaces between|one field short"):
        X, _ = load_dataset(write(frame.to_string()), drop=[0])
    assert_frame_equal(X, frame)


@pytest.mark.parametrize(
    ("names", "path"),
    [
        (["train.csv", "test.csv"], "d/*.csv"),
        (["train/0.csv", "test/0.csv"], "d/**/*.csv"),
        (["split=train/0.csv", "split=test/0.csv"], "d"),
    ],
)
def test_training_and_test_rows_are_not_joined_in_silence(write, names, path):
    files = [write("a,b\n1,2\n", f"d/{name}") for name in names]
    with pytest.raises(ValueError, match="must stay apart"):
        load_dataset(path)
    with pytest.warns(UserWarning, match="Joining .*train.* and .*test"):
        assert len(load_dataset(files)[0]) == 2
