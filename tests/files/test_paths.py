import os
from pathlib import Path

import pytest

from shmtune import load_dataset


def loaded(path, **options):
    return load_dataset(path, target="row", **options)[1].tolist()


@pytest.fixture
def shards(write):
    return lambda *names: [write(f"row,x\n{row},a\n", name) for row, name in enumerate(names)]


@pytest.fixture
def three(shards):
    return shards(*(f"data/train-{shard:05}-of-00003" for shard in range(3)))


@pytest.mark.parametrize(
    "path",
    [
        "data",
        "data/",
        Path("data"),
        "data/train@3",
        "data/train@*",
        Path("data/train@3"),
        "csv:data/train@3",
        "CSV:data",
        "data/train-*",
        "**/train-*",
        ["data/train-00000-of-00003", Path("data/train-00001-of-00003"), "data/*-0000[2]-*"],
    ],
    ids=str,
)
def test_every_spelling_gives_the_same_shards(three, path):
    assert loaded(path) == [0, 1, 2]


def test_a_list_keeps_its_own_order_and_may_leave_shards_out(three):
    assert loaded([three[2], three[0]]) == [2, 0]


def test_part_2_comes_before_part_10(shards):
    shards("d/part-1.csv", "d/part-2.csv", "d/part-10.csv")
    assert loaded("d") == loaded("d/*.csv") == [0, 1, 2]


@pytest.mark.parametrize("path", ["data", "data/train@3", "data/train@*", "data/train-*"])
@pytest.mark.parametrize("lost", range(3))
def test_a_missing_shard_is_named(three, path, lost):
    os.remove(three[lost])
    with pytest.raises(FileNotFoundError, match=f"'{three[lost]}' is missing: 2 of 3"):
        loaded(path)


def test_shards_may_count_from_one_and_have_an_ending(shards):
    shards("t-00001-of-00002.csv", "t-00002-of-00002.csv")
    assert loaded("t@2") == loaded("t@*.csv") == [0, 1]


def test_a_stray_shard_does_not_stand_in_for_a_missing_one(shards):
    shards("t-00000-of-00002", "t-00007-of-00002")
    with pytest.raises(FileNotFoundError, match="t-00001-of-00002"):
        loaded("t@2")


def test_two_sets_of_shards_are_never_mixed(three, shards):
    shards("data/train-00000-of-00001")
    assert loaded("data/train@3") == [0, 1, 2]
    for path in ("data/train@*", "data", "data/train-*"):
        with pytest.raises(ValueError, match="'data/train@1', 'data/train@3'"):
            loaded(path)


def test_a_wrong_count_shows_the_right_one(three):
    with pytest.raises(FileNotFoundError, match=r"train-00000-of-00012.*Found 'data/train@3'"):
        loaded("data/train@12")


def test_a_folder_skips_what_its_writers_leave_beside_the_data(shards, write):
    shards("d/a.csv", "d/b.CSV")
    for name in ("_SUCCESS", ".a.csv.crc", "~$a.csv", "README.md", "old/c.csv"):
        write("junk", f"d/{name}")
    assert loaded("d") == [0, 1]


def test_a_folder_of_shards_with_no_ending_skips_its_notes(three, write):
    write("# About\n", "data/README.md")
    assert loaded("data") == [0, 1, 2]


def test_a_folder_loses_no_file_for_its_ending(shards):
    shards("d/a.csv", "d/b.txt")
    assert loaded("d") == [0, 1]
    assert loaded("csv:d") == [0]


def test_a_folder_of_two_formats_needs_a_prefix(shards, write):
    shards("d/a.csv")
    write("1 1:1\n", "d/b.svm")
    with pytest.raises(ValueError, match="'csv:d'"):
        loaded("d")
    assert loaded("csv:d") == [0]


@pytest.mark.parametrize("name", ["a[1].csv", "me@2", "csv:x", "*.csv", "it's; --.csv", "数据 é"])
def test_a_file_that_exists_is_taken_by_its_name(shards, name):
    shards(name, "a1.csv")
    assert loaded(name) == [0]


@pytest.mark.parametrize(
    ("path", "error", "message"),
    [
        ("data/train", FileNotFoundError, "Did you mean 'data/train@3'"),
        ("s3://bucket/t.csv", FileNotFoundError, "not a local path"),
        (".", FileNotFoundError, "subfolders"),
        (["data", "data/train@3"], ValueError, "given twice"),
        ([], ValueError, "list of paths"),
        (3, ValueError, "list of paths"),
    ],
)
def test_a_wrong_path_gets_its_cause(three, path, error, message):
    with pytest.raises(error, match=message):
        loaded(path)


def test_a_prefix_must_agree_with_the_format(three):
    with pytest.raises(ValueError, match="says csv, but the format is npy"):
        loaded("csv:data", format="npy")


def test_a_pipe_is_refused_without_waiting_for_a_writer(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="is a pipe"):
        loaded(tmp_path / "pipe")
