"""What is particular to Parquet, TFRecord, .npy and svmlight."""

import datetime
import decimal
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from tf_examples import example, record, tfrecord

from shmtune import load_dataset
from shmtune.files.loading import load
from shmtune.files.options import FileOptions
from shmtune.versions import version_of

NAN = np.nan


def parquet(columns, **options):
    pq.write_table(pa.table(columns), file := io.BytesIO(), **options)
    return file.getvalue()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def test_parquet_keeps_its_types(write):
    frame = pd.DataFrame(
        {
            "small": np.array([1, 2], np.int8),
            "unsigned": np.array([1, 2**64 - 1], np.uint64),
            "single": np.array([0.1, NAN], np.float32),
            "flag": [True, False],
            "maybe": pd.array([True, None]),
            "long": pd.array([2**62 + 1, None]),
            "code": pd.Categorical([" 007", "NA"]),
            "on": np.array(["2024-01-02T03:04", "NaT"], "M8[us]"),
        }
    )
    path = write(frame.set_axis([7, 3]).to_parquet(), "t.parquet")
    assert_frame_equal(load_dataset(path)[0], frame)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([decimal.Decimal("0.1"), None], [0.1, NAN]),
        ([1, None], [1, NAN]),
        ([datetime.timedelta(minutes=1.5)], [90]),
        ([datetime.date(2024, 1, 2)], np.array(["2024-01-02"], "M8[us]")),
        ([pd.Timestamp("2024-01-02 12:00+02:00")], np.array(["2024-01-02T10"], "M8[us]")),
        pytest.param(
            pa.array(["b", "a"], pa.string_view()),
            ["b", "a"],
            marks=pytest.mark.skipif(version_of(pa) < (21, 0), reason="it writes no string views"),
        ),
        ([["a", "b"], ["c"]], ["a b", "c"]),
    ],
)
def test_other_parquet_types_become_plain_ones(write, values, expected):
    assert_array_equal(load_dataset(write(parquet({"x": values})))[0]["x"], expected)


def test_parquet_without_statistics_still_shows_its_missing_values(write):
    path = write(parquet({"x": [1, 2, None]}, write_statistics=False, row_group_size=2))
    assert_array_equal(load_dataset(path)[0]["x"], [1, 2, NAN])


@pytest.mark.parametrize("values", [[{"a": 1}], [b"\xff\xd8"], [[[1, 2], [3]]]])
def test_a_column_that_no_table_can_hold_has_to_be_dropped(write, values):
    path = write(parquet({"x": values, "y": [1]}))
    with pytest.raises(ValueError, match=r"Column 'x' holds .*drop=\['x'\]"):
        load_dataset(path)
    assert list(load_dataset(path, drop="x")[0]) == ["y"]


def test_typed_shards_must_agree(write):
    paths = [write(parquet({"x": [1]}), "0.pq"), write(parquet({"x": ["a"]}), "1.pq")]
    with pytest.raises(ValueError, match=r"numbers in .*0\.pq' but words in .*1\.pq'"):
        load_dataset(paths)
    assert load_dataset(paths, text="x")[0]["x"].tolist() == ["1", "a"]


def test_a_bad_parquet_checksum_is_named(write):
    content = parquet({"x": [1.5, 2.5]}, write_page_checksum=True, compression="none")
    at = content.index(np.array([1.5, 2.5]).tobytes())
    with pytest.raises(ValueError, match=r"t\.pq' is damaged.*checksum"):
        load_dataset(write(content[:at] + b"\1" + content[at + 1 :], "t.pq"))


def test_lists_of_numbers_spread_over_columns(write, small_blocks):
    lists = [[1.0]] * 20 + [[2.0, 3.0], []]
    for content in (parquet({"v": lists}), tfrecord({"v": one} for one in lists)):
        X, _ = load_dataset(write(content))
        assert list(X) == ["v_0", "v_1"]
        assert_array_equal(X, [[1, NAN]] * 20 + [[2, 3], [NAN, NAN]])
        with pytest.raises(ValueError, match="target 'v' holds lists"):
            load_dataset("t.csv", target="v")


def test_absent_and_empty_features_are_missing_values(write, small_blocks):
    rows = [{"n": -1, "w": "é"}] * 20 + [{"w": None}, {}, {"n": 2**40, "late": 0.5}]
    X, _ = load_dataset(write(tfrecord(rows)))
    assert list(X) == ["late", "n", "w"]
    assert_array_equal(X["n"], [-1] * 20 + [NAN, NAN, 2**40])
    assert X["w"].cat.codes.tolist() == [0] * 20 + [-1] * 3
    assert X["late"].isna().sum() == 22


def test_a_feature_of_two_types_has_to_be_dropped(write):
    path = write(tfrecord([{"x": 1, "y": 1}, {"x": "a", "y": 2}]))
    with pytest.raises(ValueError, match=r"'x' holds both text and numbers.*drop=\['x'\]"):
        load_dataset(path)
    assert list(load_dataset(path, drop="x")[0]) == ["y"]


SOUND = record(example({"x": 1}))


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (b"\xff" + SOUND[1:], "has a bad checksum on its length"),
        (SOUND[:-5] + b"\2" + SOUND[-4:], "has a bad checksum"),
        (SOUND[:-1], "is cut short"),
        (SOUND[:5], "is cut short"),
        (record(b"\xff"), "is not a tf.Example"),
        (record(b"", length=5 * 10**12), "is 5.0 TB long, and max_record_size is 64.0 MB"),
    ],
)
def test_a_faulty_record_is_named(write, second, message):
    with pytest.raises(ValueError, match=f"part-1', record 2 {message}"):
        load_dataset([write(SOUND, "part-0"), write(SOUND + second, "part-1")])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f4", ">i2", "?"])
def test_npy_gives_arrays_of_its_dtype(write, small_blocks, order, dtype):
    array = np.asarray(np.random.default_rng(0).integers(0, 9, (70, 130)), dtype, order)
    X, y = load_dataset(write(npy(array)), target=-2, drop=[0, 64])
    assert_array_equal(X, np.delete(array, [0, 64, 128], axis=1))
    assert_array_equal(y, array[:, -2])
    assert X.dtype == array.dtype.newbyteorder("=")


def test_npy_shards_share_a_dtype_and_a_width(write):
    paths = [write(npy([[1, 2]]), "0.npy"), write(npy([[0.5, 3]]), "1.npy")]
    assert load_dataset(paths)[0].tolist() == [[1, 2], [0.5, 3]]
    with pytest.raises(ValueError, match=r"2\.npy' has 3 columns, not 2"):
        load_dataset([*paths, write(npy([[1, 2, 3]]), "2.npy")])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (npy(np.array([{}, {}])), r"dtype \|O"),
        (npy(np.zeros((2, 2, 2))), r"shape \(2, 2, 2\)"),
        (npy(np.zeros((9, 2)))[:-1], "cut short: its array should take 144 B"),
        (npy([1]) * 2, "one array per file"),
    ],
    ids=["objects", "cube", "short", "two"],
)
def test_an_npy_that_is_not_one_matrix_is_refused(write, content, message):
    with pytest.raises(ValueError, match=message):
        load_dataset(write(content))


def test_svmlight_shards_share_a_width_and_a_first_index(write):
    ones = write("# note\n+1 qid:3 1:2 # why\r\n\r\n-1\r\n", "1.svm")
    X, y = load_dataset([ones, write("2.5 3:4", "2.svm")])
    assert (X.toarray().tolist(), y.tolist()) == ([[2, 0, 0], [0, 0, 0], [0, 0, 4]], [1, -1, 2.5])
    X, _ = load_dataset([ones, write("0 0:7\n", "0.svm")])
    assert X.toarray().tolist() == [[0, 2], [0, 0], [7, 0]]


@pytest.mark.parametrize("line", ["1 2:1 1:1", "yes 1:1", "1 1:x", "1,2 1:1", "1 99999999999:1"])
def test_a_faulty_svmlight_line_is_named(write, small_blocks, line):
    with pytest.raises(ValueError, match=f"line 61 is not valid svmlight.*'{line}'"):
        load_dataset(write("1 1:1\n" * 60 + f"{line}\n1 1:1\n", "t.svm"))


def test_a_second_svmlight_file_gets_the_width_of_the_first(write):
    first = load(write("1 1:1 3:1\n", "0.svm"), FileOptions())
    X, _, _ = load(write("1 1:5 9:1\n0 2:6\n", "1.svm"), FileOptions(), like=first.types)
    assert X.toarray().tolist() == [[5, 0, 0], [0, 6, 0]]


@pytest.mark.parametrize(
    ("content", "option"),
    [
        (b"1 1:1\n", {"target": "y"}),
        (b"1 1:1\n", {"drop": [1]}),
        (npy([[1]]), {"missing": [1]}),
        (parquet({"x": ["1,5"]}), {"decimal": ","}),
        (SOUND, {"header": False}),
    ],
    ids=range(5),
)
def test_an_option_that_would_do_nothing_is_refused(write, content, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        load_dataset(write(content, "data"), **option)
