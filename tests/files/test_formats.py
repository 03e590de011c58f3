"""What every format does alike."""

import bz2
import doctest
import gzip
import lzma
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from shmtune import Pool, dataset, load_dataset
from shmtune.files import loading
from shmtune.files.formats import FORMATS
from shmtune.files.meter import Meter
from shmtune.files.options import FileOptions
from shmtune.files.sink import Spans

every_format = pytest.mark.parametrize("format", FORMATS)


def numbered(start, stop):
    rows = np.arange(start, stop)
    return pd.DataFrame({"a": rows, "b": rows + 0.5, "c": rows % 7 - 9})


def zstd(content):
    pytest.importorskip("xopen", "2.1")  # the first that comes with a decoder
    return pa.compress(content, "zstd", asbytes=True)


def rows_of(X, y):
    return np.column_stack([y, X.toarray() if sparse.issparse(X) else X])


@every_format
@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress, zstd])
def test_format_and_compression_need_no_file_ending(write, encode, format, compress):
    path = write(compress(encode(numbered(0, 30), format)), "data")
    assert_array_equal(rows_of(*load_dataset(path, target=0)), numbered(0, 30))


@every_format
def test_a_prefix_or_an_argument_names_the_format(write, encode, format):
    path = write(encode(numbered(0, 5), format), "data.svm" if format == "csv" else "data.csv")
    assert_array_equal(rows_of(*load_dataset(f"{format}:{path}", target=0)), numbered(0, 5))
    assert_array_equal(rows_of(*load_dataset(path, target=0, format=format)), numbered(0, 5))


@every_format
def test_each_row_arrives_once_and_in_order(write, encode, small_blocks, format):
    bounds = [0, 0, 150, 151, 151, 160, 200, 203, 210, 220, 230, 240, 300]
    for shard in range(12):
        content = encode(numbered(bounds[shard], bounds[shard + 1]), format)
        write(gzip.compress(content) if shard % 2 else content, f"train-{shard:05}-of-00012")
    assert_array_equal(rows_of(*load_dataset("train@12", target=0)), numbered(0, 300))


@every_format
def test_the_blocks_of_one_file_keep_their_order(write, encode, small_blocks, format):
    path = write(encode(numbered(0, 300), format), f"t.{format}")
    assert_array_equal(rows_of(*load_dataset(path, target=0)), numbered(0, 300))


def scribble(X):
    if isinstance(X, pd.DataFrame):
        values = X["b"].to_numpy()
        values.flags.writeable = True
    else:
        values = X.data if sparse.issparse(X) else X
    values.flat[0] = 77


def test_the_data_is_in_shared_memory(write, encode):
    paths = [write(encode(numbered(0, 9), format), f"t.{format}") for format in FORMATS]
    loaded = [load_dataset(path, target=0) for path in paths]
    with Pool(2) as pool:
        list(pool.map(scribble, [X for X, _ in loaded]))
    assert [rows_of(X, y)[0, 1] for X, y in loaded] == [77] * len(FORMATS)


@every_format
def test_data_over_the_limit_is_refused_with_both_sizes(write, encode, format):
    path = write(encode(numbered(0, 500), format), f"t.{format}")
    with pytest.raises(MemoryError, match=r"take .*\d kB.* memory_limit is 3.0 kB"):
        load_dataset(path, target=0, memory_limit="3kB")
    assert len(load_dataset(path, target=0, memory_limit="20kB")[1]) == 500


@pytest.mark.parametrize("format", ["csv", "svmlight", "tfrecord"])
def test_refusal_does_not_wait_for_the_end_of_the_file(write, encode, small_blocks, format):
    path = write(encode(numbered(0, 500), format) + b"damage", f"t.{format}")
    with pytest.raises(MemoryError):
        load_dataset(path, target=0, memory_limit="3kB")


def test_prose_counts_towards_the_limit(write, small_blocks):
    text = "note,y\n" + "".join(f"{'la ' * 30}{row},1\n" for row in range(300))
    with pytest.raises(MemoryError):
        load_dataset(write(text + "damage"), memory_limit="10kB")
    assert len(load_dataset(write(text), memory_limit="10kB", drop="note")[0]) == 300


@pytest.mark.parametrize("format", ["csv", "svmlight", "tfrecord"])
def test_a_record_over_the_limit_is_refused_with_its_place(write, encode, format):
    frame = pd.DataFrame(np.zeros((3, 40), int)).add_prefix("c")
    frame.iloc[2] = 123_456_789_012
    path = write(encode(frame, format), f"t.{format}")
    limit = 600 if format == "tfrecord" else 400
    with pytest.raises(ValueError, match=rf"(line|record) [34].* max_record_size is {limit} B"):
        load_dataset(path, max_record_size=limit)


@every_format
def test_a_damaged_gzip_shard_is_named(write, encode, format):
    packed = gzip.compress(encode(numbered(0, 50), format))
    write(packed, "part-0.gz")
    for damaged in (packed[:-20], packed[:-8] + b"\0\0\0\0" + packed[-4:]):
        write(damaged, "part-1.gz")
        with pytest.raises(ValueError, match=r"part-1\.gz"):
            load_dataset("part-*")


@pytest.mark.parametrize("format", ["csv", "parquet", "tfrecord", "xlsx", "json", "arff"])
def test_a_shard_with_other_columns_is_named(write, encode, format):
    write(encode(numbered(0, 30), format), "part-0")
    write(encode(numbered(30, 60).rename(columns={"c": "d"}), format), "part-1")
    with pytest.raises(ValueError, match=r"part-1' has other columns.* lacks 'c' and adds 'd'"):
        load_dataset("part-*")


@pytest.mark.parametrize("format", ["csv", "parquet", "tfrecord", "xlsx", "json", "arff"])
def test_shards_may_order_their_columns_differently(write, encode, format):
    write(encode(numbered(0, 5), format), "part-0")
    write(encode(numbered(5, 9)[["c", "a", "b"]], format), "part-1")
    assert_array_equal(rows_of(*load_dataset("part-*", target="a")), numbered(0, 9))


@every_format
@pytest.mark.parametrize("n_rows", [9, 11])
def test_a_file_that_changes_between_the_passes_is_refused(write, encode, format, n_rows):
    path = write(encode(numbered(0, 10), format), f"t.{format}")
    request = loading.make_request(path, FileOptions())
    schema = loading.infer_schema(request, lambda asked: [loading.scan_shard(asked, 0)])
    write(encode(numbered(0, n_rows), format), path)
    with pytest.raises(ValueError, match="changed while it was being read"):
        loading.fill_shard(loading.allocate(request, schema), request, schema, 0)


@every_format
@pytest.mark.parametrize("failing", [(Meter, "advance"), (Spans, "take")])
def test_a_failed_load_leaves_no_thread_for_the_garbage_collector(
    write, encode, small_blocks, monkeypatch, format, failing
):
    def fail(*arguments):
        raise MemoryError("No room.")

    monkeypatch.setattr(*failing, fail)
    with pytest.raises(MemoryError) as kept:  # its traceback holds the readers' frames
        load_dataset(write(encode(numbered(0, 100), format), f"t.{format}"))
    assert not [each for each in threading.enumerate() if each.name.startswith("shmtune-block")]
    assert kept.match("No room")


@every_format
def test_a_file_with_no_rows_is_refused(write, encode, format):
    for content in (b"", encode(numbered(0, 0), format)):
        with pytest.raises(ValueError, match=rf"t\.{format}"):
            load_dataset(write(content, f"t.{format}"))


@pytest.mark.parametrize(
    ("content", "what"), [(b"PK\x03\x04...", "zip archive"), (b"\x89HDF", "HDF5")]
)
def test_another_format_is_named(write, content, what):
    with pytest.raises(ValueError, match=what):
        load_dataset(write(content))


@pytest.mark.parametrize(
    "option",
    [
        {"target": 1.5},
        {"target": True},
        {"target": ["a"]},
        {"drop": [None]},
        {"format": "orc"},
        {"sheet": 1},
        {"quotes": "no"},
        {"decimal": ";"},
        {"thousands": "."},
        {"date_order": "DMY"},
        {"header": 0},
        {"delimiter": "::"},
        {"delimiter": 9},
        {"encoding": "klingon"},
        {"encoding": None},
        {"memory_limit": "lots"},
        {"max_record_size": -1},
    ],
    ids=str,
)
def test_a_bad_option_is_refused_with_its_value(write, option):
    (value,) = option.values()
    with pytest.raises(ValueError) as caught:
        load_dataset(write("a,b\n1,2\n"), **option)
    assert repr(None if value == [None] else value) in str(caught.value)


def test_progress_rises_to_the_size_of_the_files(write, encode, small_blocks):
    content, seen = encode(numbered(0, 100), "csv"), []
    paths = [write(content, name) for name in ("a.csv", "b.csv")]
    loading.load(paths, FileOptions(), lambda _, done, total: seen.append((done, total)))
    assert seen == sorted(seen)
    assert seen[-1] == (2 * len(content),) * 2


def test_progress_is_shown_if_asked_for_and_not_for_a_quick_load(write, capsys):
    load_dataset(path := write("a,b\n1,2\n"))
    assert capsys.readouterr().err == ""
    load_dataset(path, progress=True)
    assert "load_dataset: done after" in capsys.readouterr().err


def test_the_docstring_example_runs():
    assert doctest.testmod(dataset) == (0, 5)


def test_naming_load_dataset_imports_no_reader():
    code = "import sys; from shmtune import load_dataset; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"python_calamine", "xopen", "google.protobuf"} & set(modules)
