"""A Parquet file's pandas index is the frame's index, as pandas itself reads it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal, assert_index_equal, assert_series_equal

from shmtune import load_dataset

pytestmark = pytest.mark.usefixtures("small_blocks", "write")

N = 24
KEYS = np.random.default_rng(0).permutation(N) * 3
WORDS = [f"c{key % 9}" for key in KEYS]
INDEXES = {
    "numbers": pd.Index(KEYS, name="customer"),
    "range": pd.RangeIndex(100, 100 - 2 * N, -2, name="customer"),
    "repeated words": pd.Index(WORDS, name="customer"),
    "missing values": pd.Index([None, *(2**60 + KEYS[1:])], dtype="Int64", name="customer"),
    "categories": pd.CategoricalIndex(WORDS, name="customer"),
    "times": pd.date_range("2024-03-30", periods=N, tz="Europe/Zurich", name="day"),
    "periods": pd.period_range("2024-01", periods=N, freq="M", name="month"),
    "a column's name": pd.Index(KEYS, name="a"),
    "a range with a column's name": pd.RangeIndex(5, 5 + N, name="a"),
    "levels": pd.MultiIndex.from_arrays([WORDS, KEYS], names=["shop", "customer"]),
    "one named level": pd.MultiIndex.from_arrays([KEYS, WORDS], names=[None, "shop"]),
}


def table(index):
    return pd.DataFrame({"a": np.arange(N) / 4, "b": np.arange(N), "y": np.arange(N) % 2}, index)


def shards(frame, bounds=(0, 9, 9, N)):
    paths = [f"part-{at}.parquet" for at in range(len(bounds) - 1)]
    for path, start, stop in zip(paths, bounds, bounds[1:], strict=False):
        frame.iloc[start:stop].to_parquet(path)
    return paths


@pytest.mark.parametrize("bounds", [(0, N), (0, 9, 9, N)], ids=["file", "shards"])
@pytest.mark.parametrize("kind", INDEXES)
def test_a_named_index_is_what_pandas_reads(kind, bounds):
    paths = shards(table(INDEXES[kind]), bounds)
    expected = pd.concat([part for part in map(pd.read_parquet, paths) if len(part)])
    X, y = load_dataset(paths, target=-1)
    assert_frame_equal(X, expected[["a", "b"]])
    assert_series_equal(y, expected["y"])


def test_an_unnamed_index_is_left_out():
    X, _ = load_dataset(shards(table(KEYS)))
    assert_frame_equal(X, table(None))


@pytest.mark.parametrize("kind", ["numbers", "range", "levels"])
def test_a_level_can_be_the_target_or_be_dropped(kind):
    frame = table(INDEXES[kind])
    paths, expected = shards(frame), frame.reset_index("customer")
    X, y = load_dataset(paths, target="customer")
    assert_series_equal(y, expected.pop("customer"))
    assert_frame_equal(X, expected)
    assert_frame_equal(load_dataset(paths, drop=["customer"])[0], expected)
    assert_frame_equal(load_dataset(paths, text=["customer"])[0], frame)
    only = load_dataset(paths, target="customer", drop=["a", "b", "y"])[1]
    assert_series_equal(only, y)


def test_shards_may_store_the_index_in_different_ways():
    frame = table(pd.Index([*range(8), *KEYS[8:]], name="customer"))
    frame[:8].set_axis(pd.RangeIndex(8, name="customer")).to_parquet("0.parquet")
    frame[8:16].to_parquet("1.parquet")
    frame[16:].reset_index().to_parquet("2.parquet")
    assert_frame_equal(load_dataset("*.parquet")[0], frame)
    frame.to_parquet("3.parquet", index=False)
    with pytest.raises(ValueError, match=r"3\.parquet' has other columns.* lacks 'customer'"):
        load_dataset("*.parquet")


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("numbers", lambda stored: stored.drop_columns("customer")),
        ("range", lambda stored: stored.slice(0, 5)),
        ("range", lambda stored: stored.replace_schema_metadata({"pandas": "{"})),
    ],
)
def test_metadata_that_no_longer_fits_the_file_is_passed_over(kind, change):
    stored = change(pa.Table.from_pandas(table(INDEXES[kind])))
    pq.write_table(stored, "t.parquet")
    assert_frame_equal(load_dataset("t.parquet")[0], table(None)[: len(stored)])


def test_the_index_counts_towards_the_memory_limit():
    paths = shards(table(pd.Index([word * 500 for word in WORDS], name="customer")))
    assert load_dataset(paths, drop=["customer"], memory_limit="10kB")[0].shape == (N, 3)
    with pytest.raises(MemoryError, match="memory_limit"):
        load_dataset(paths, memory_limit="10kB")


def test_a_cluster_reads_the_same_index_and_searches_on_it():
    from sklearn.linear_model import Ridge

    from shmtune import GridSearchCV

    pytest.importorskip("distributed")
    from clusters import local_cluster

    with local_cluster(1) as client:
        for kind in ("range", "repeated words", "levels"):
            frame = table(INDEXES[kind])
            X, y = load_dataset(shards(frame), target="y", client=client)
            assert_frame_equal(client.compute(X).result(), frame[["a", "b"]])
            assert_index_equal(client.compute(y).result().index, frame.index)
        search = GridSearchCV(Ridge(), {"alpha": [1]}, cv=2, n_jobs=1)
        expected = search.fit(frame[["a", "b"]], frame["y"]).best_score_
        search.set_params(client=client, n_jobs=None)
        assert search.fit(X, y).best_score_ == pytest.approx(expected)
