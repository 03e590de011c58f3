"""The layout of a CSV: dialects, titles, headers and faulty lines."""

import csv
import io
import random
import re

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from shmtune import load_dataset

ROWS = [
    ["town", "rooms", "area", "note"],
    ["Zürich", "3", "71.5", "quiet, bright"],
    ["Graz", "4", "", 'the "best"'],
    ["São Paulo", "1", "-2.25", "old; 5' x 6'"],
]
CLEAN = pd.DataFrame(
    {
        "town": pd.Categorical(["Zürich", "Graz", "São Paulo"]),
        "rooms": [3, 4, 1],
        "area": [71.5, None, -2.25],
        "note": pd.Categorical([row[3] for row in ROWS[1:]]),
    }
)


def text_of(rows=ROWS, **dialect):
    file = io.StringIO()
    csv.writer(file, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return file.getvalue()


TITLE = [["Homes, sold in 2024", "", "", ""], [""] * 4]
EXPORTS = {
    "clean": text_of(),
    "semicolons": text_of(delimiter=";"),
    "tabs": text_of(delimiter="\t"),
    "bars": text_of(delimiter="|"),
    "byte-order mark": "\ufeff" + text_of(),
    "CRLF": text_of(lineterminator="\r\n"),
    "CR": text_of(lineterminator="\r"),
    "no last line end": text_of().rstrip(),
    "all quoted": "\ufeff" + text_of(quoting=csv.QUOTE_ALL),
    "backslashes": text_of().replace('""best""', r"\"best\""),
    "bare title": "Homes\n\n" + text_of(),
    "title with a comma": "Homes, sold in 2024\n" + text_of(delimiter=";"),
    "padded title": text_of(TITLE + ROWS),
    "keys and values": "Source,survey\nYear,2024\n\n" + text_of(),
    "comments": "# made by hand\n# in May\n" + text_of(),
    "sep line": "sep=;\n" + text_of(delimiter=";"),
    "empty rows": text_of([*ROWS[:2], [], [""] * 4, [" "], *ROWS[2:], [""] * 4, []]),
    "unused columns": text_of([["", *row, "", ""] for row in ROWS]),
    "spaces": "".join(", ".join(text_of([[cell or " "]])[:-1] for cell in r) + "\n" for r in ROWS),
    "all at once": "\ufeff"
    + text_of([*TITLE, *ROWS[:3], [""] * 4, ROWS[3]], delimiter=";", lineterminator="\r\n"),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_gives_the_clean_result(write, export):
    X, y = load_dataset(write(EXPORTS[export], "HOMES.CSV"))
    assert_frame_equal(X, CLEAN)
    assert y is None


@pytest.mark.parametrize("export", ["clean", "semicolons", "tabs"])
def test_the_ending_tsv_does_not_make_one_column_of_a_csv(write, export):
    assert_frame_equal(load_dataset(write(EXPORTS[export], "homes.tsv"))[0], CLEAN)


def test_each_shard_may_have_its_own_title(write):
    paths = [write(EXPORTS[name], name) for name in ("clean", "padded title", "byte-order mark")]
    assert_frame_equal(load_dataset(paths)[0], pd.concat([CLEAN] * 3, ignore_index=True))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_has_to_be_named(write, encoding):
    path = write(text_of().encode(encoding))
    with pytest.raises(ValueError, match=f"not utf-8 text.*encoding='{encoding}'"):
        load_dataset(path)
    assert_frame_equal(load_dataset(path, encoding=encoding)[0], CLEAN)


def test_a_bad_byte_far_down_gets_the_same_message(write, small_blocks):
    with pytest.raises(ValueError, match="not utf-8 text"):
        load_dataset(write(b"a,b\n" + b"1,x\n" * 300 + b"2,\xe9\n"))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("1,2.5\n3,4.5\n", ["0", "1"]),
        ("T,2,8\nI,5,12\n", ["0", "1", "2"]),
        ("p,x\ne,x\np,b\n", ["0", "1"]),
        ("colour,shape\nred,round\n", ["colour", "shape"]),
        ("a,a,,a.1\n1,2,3,4\n", ["a", "a.2", "Unnamed: 2", "a.1"]),
        (",a\n0,1\n1,2\n", ["Unnamed: 0", "a"]),
        ('# "RMSD","F1"\n1,2\n', ["RMSD", "F1"]),
        ("x\n1\n2\n", ["x"]),
    ],
)
def test_a_header_is_told_from_a_row(write, text, names):
    X, _ = load_dataset(write(text))
    assert list(X) == names
    assert len(X) == text.count("\n") - (names[0] != "0")


@pytest.mark.parametrize("first", ["0,1,2", "2021,2022,2023", "id,1,2"])
def test_a_first_line_that_could_be_either_needs_the_option(write, first):
    path = write(f"{first}\n5,7,9\n4,8,3\n")
    with pytest.raises(ValueError, match=r"line 1 could be a header or a row.*header=True"):
        load_dataset(path)
    assert list(load_dataset(path, header=True)[0]) == first.split(",")
    assert len(load_dataset(path, header=False, text=0)[0]) == 3


@pytest.mark.parametrize(
    "text",
    [
        "1,,,\nred,round,big,soft\nblue,flat,big,hard\n",
        "red,,,\nred,round,big,soft\nblue,flat,big,hard\n",
        "1,,,\n2,3,4,5\n6,7,8,9\n",
    ],
)
def test_a_first_row_with_missing_values_is_no_title_when_there_is_no_header(write, text):
    assert len(load_dataset(write(text), header=False, text=0)[0]) == 3


@pytest.mark.parametrize("line", ["1", "1,2,3"])
def test_a_ragged_line_is_named(write, small_blocks, line):
    path = write("a,b\n" + '1,"x\ny"\n' * 250 + f"{line}\n1,z\n")
    with pytest.raises(ValueError, match=rf"t\.csv', line 502 has \d field\(s\), not 2: '{line}'"):
        load_dataset(path)


def test_a_quote_that_never_closes_is_named(write):
    with pytest.raises(ValueError, match="line 3: a quote opens and never closes"):
        load_dataset(write('a,b\n1,x\n2,"y\n3,z\n'))


def test_an_inch_mark_is_text(write):
    X, _ = load_dataset(write('n,pipe\n1,5" long\n2,short\n3,7"\n'))
    assert X["pipe"].tolist() == ['5" long', "short", '7"']


def test_a_shard_with_another_delimiter_is_named(write):
    with pytest.raises(ValueError, match=r"2\.csv' has another delimiter"):
        load_dataset([write("a,b\n1,2\n", "1.csv"), write("a;b\n1;2\n", "2.csv")])


@pytest.mark.parametrize("name", ['x"); DROP TABLE t; --', "' OR 1=1", "$1 ? {0} %s", "a.b", "*"])
@pytest.mark.parametrize("format", ["csv", "parquet", "tfrecord"])
def test_a_column_name_stays_text(write, encode, name, format):
    frame = pd.DataFrame({name: [1, 2], "a": [3, 4], f"{name}2": ["u", "v"]})
    X, y = load_dataset(write(encode(frame, format), "it's $1 ?"), target=name, drop="a")
    assert (y.name, y.tolist(), list(X)) == (name, [1, 2], [f"{name}2"])


def test_a_message_holds_nothing_that_a_terminal_would_obey(write):
    with pytest.raises(ValueError, match=re.escape(r"\x1b[2J")) as caught:
        load_dataset(write("\x1b[2J,b\n1,2\n"), target="zzz")
    assert str(caught.value).isprintable()


@pytest.mark.parametrize("delimiter", ",;\t")
def test_prose_over_several_lines_does_not_hide_the_delimiter(write, delimiter):
    rng, pieces = random.Random(0), ["word ", ", ", "; ", "\n", '"so" ']
    for n_rows in (3, 300):
        rows = [[row, "<" + "".join(rng.choices(pieces, k=20)) + ">"] for row in range(n_rows)]
        path = write(text_of([["id", "review"], *rows], delimiter=delimiter))
        assert load_dataset(path)[0].to_numpy().tolist() == rows


CELLS = st.text('ab,;"\n\r\t\\ é', max_size=12).map(lambda text: f"<{text}>")


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(CELLS, min_size=1, max_size=60), st.sampled_from(",;\t"), st.booleans())
def test_what_python_writes_is_read_back(write, small_blocks, cells, delimiter, quote_all):
    rows = [["n", "text", "again"], *([row, cell, cell] for row, cell in enumerate(cells))]
    text = text_of(rows, delimiter=delimiter, quoting=int(quote_all), lineterminator="\r\n")
    assert load_dataset(write(text))[0].to_numpy().tolist() == rows[1:]
