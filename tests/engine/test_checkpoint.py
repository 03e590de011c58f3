"""What a checkpoint gives back, alone, among others and after a kill."""

import os
import random
import shutil
import sqlite3
import struct
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal
from sklearn.model_selection import KFold, LeaveOneOut, ShuffleSplit

from shmtune.checkpoint.checkpoint import Checkpoint
from shmtune.checkpoint.file import FORMAT_VERSION
from shmtune.checkpoint.values import decode_split, decode_trial, encode_split, encode_trial
from shmtune.records import Trial

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "search.db"


def scored(score):
    return Trial(0, 0, "ok", score)


def resumed(*fields, n_rounds=None):
    return Trial(-1, -1, "ok", *fields, method="resumed", n_rounds=n_rounds)


def never():
    raise AssertionError("stored splits were made again")


def assert_same_splits(got, expected):
    for split, expected_split in zip(got, expected, strict=True):
        for rows, expected_rows in zip(split, expected_split, strict=True):
            assert_array_equal(rows, expected_rows, strict=True)


def test_trials_come_back_by_fold_and_candidate(path):
    trial = Trial(3, 1, "ok", {"z": 0.1, "a": 0.2}, {"z": 1.0, "a": 2.0}, 1.5, 0.5, n_rounds=7)
    with Checkpoint(str(path)) as checkpoint:
        checkpoint.save(iter([("f", "a", trial), ("g", "a", scored(np.float32(0.1)))]))
        checkpoint.save([])
    with Checkpoint(path) as checkpoint:
        expected = resumed(trial.test_scores, trial.train_scores, 1.5, 0.5, n_rounds=7)
        assert checkpoint.load("f") == {"a": expected}
        assert list(checkpoint.load("f")["a"].test_scores) == ["z", "a"]
        assert checkpoint.load("g") == {"a": resumed(float(np.float32(0.1)))}
        assert checkpoint.load("h") == {}
    assert os.listdir(path.parent) == [path.name]


@settings(derandomize=True, deadline=None)
@given(st.floats())
def test_a_score_keeps_every_bit(score):
    back = decode_trial(encode_trial(Trial(0, 0, "ok", score, {"m": score}, score)))
    for number in (back.test_scores, back.train_scores["m"], back.fit_time):
        assert struct.pack("d", number) == struct.pack("d", score)


def test_a_save_that_fails_stores_nothing(path):
    with Checkpoint(path) as checkpoint:
        with pytest.raises(ValueError, match="'crashed'"):
            checkpoint.save([("f", "a", scored(1.0)), ("f", "b", Trial(0, 0, "crashed"))])
        assert checkpoint.load("f") == {}


def test_the_first_score_of_a_fit_stays(path):
    with Checkpoint(path) as checkpoint:
        checkpoint.save([("f", "a", scored(1.0))])
        checkpoint.save([("f", "a", scored(2.0)), ("f", "b", scored(3.0))])
        assert checkpoint.load("f") == {"a": resumed(1.0), "b": resumed(3.0)}


def test_seeds_are_random_and_remembered(path):
    with Checkpoint(path) as checkpoint:
        seeds = [checkpoint.seed(str(key)) for key in range(20)]
    with Checkpoint(path) as checkpoint:
        assert [checkpoint.seed(str(key)) for key in range(20)] == seeds
    assert len(set(seeds)) > 15
    assert all(0 <= seed < 2**31 for seed in seeds)


@pytest.mark.parametrize(
    ("cv", "n_rows", "most_bytes"),
    [
        (KFold(5, shuffle=True, random_state=0), 100_000, 250_000),
        (ShuffleSplit(5, random_state=0), 100_000, 1_800_000),
        (LeaveOneOut(), 2_000, 400_000),
    ],
)
def test_splits_are_remembered_compactly(path, cv, n_rows, most_bytes):
    splits = list(cv.split(np.zeros(n_rows)))
    with Checkpoint(path) as checkpoint:
        checkpoint.splits("k", lambda: splits)
    with Checkpoint(path) as checkpoint:
        assert_same_splits(checkpoint.splits("k", never), splits)
    assert path.stat().st_size < most_bytes


ROWS = st.sampled_from(["i8", "i4", "u2", "i1", "?"]).flatmap(
    lambda dtype: arrays(dtype, st.integers(1, 30), elements=ELEMENTS.get(dtype))
)
ELEMENTS = {"i8": st.integers(-(2**40), 2**40)}


@settings(derandomize=True, deadline=None)
@given(ROWS, ROWS)
def test_rows_keep_their_order_repeats_and_dtype(train, test):
    assert_same_splits([decode_split(encode_split((train, test)))], [(train, test)])


def test_splits_may_be_lists_or_empty(path):
    with Checkpoint(path) as checkpoint:
        got = checkpoint.splits("k", lambda: [([2, 0], [])])
        assert_same_splits(got, [(np.array([2, 0]), np.array([], np.int64))])
        assert checkpoint.splits("none", list) == []
        with pytest.raises(ValueError, match="row numbers"):
            checkpoint.splits("bad", lambda: [([0.5], [1])])


def test_searches_that_race_get_the_splits_stored_first(path):
    first = list(KFold(2).split(np.zeros(6)))

    def lose_the_race():
        with Checkpoint(path) as other:
            other.splits("k", lambda: first)
        return list(KFold(3).split(np.zeros(6)))

    with Checkpoint(path) as checkpoint:
        assert_same_splits(checkpoint.splits("k", lose_the_race), first)


@pytest.mark.parametrize("name", ["a b?mode=ro#%41.db", "données.db", ":memory:", "file:x"])
def test_a_name_is_only_a_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with Checkpoint(name) as checkpoint:
        checkpoint.save([("f", "a", scored(1.0))])
    assert os.listdir(tmp_path) == [name]


def test_an_empty_file_becomes_a_checkpoint(path):
    path.touch()
    with Checkpoint(path) as checkpoint:
        seed = checkpoint.seed("k")
    with Checkpoint(path) as checkpoint:
        assert checkpoint.seed("k") == seed


def test_a_file_tidied_in_a_database_browser_still_opens(path):
    splits = list(KFold(12).split(np.zeros(24)))
    with Checkpoint(path) as checkpoint:
        checkpoint.splits("k", lambda: splits)
    with closing(sqlite3.connect(path)) as db:
        db.executescript("ANALYZE; PRAGMA journal_mode = DELETE; VACUUM")
    with Checkpoint(path) as checkpoint:
        assert_same_splits(checkpoint.splits("k", never), splits)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_file_of_each_format_version_is_read_whole(path, version):
    shutil.copyfile(FIXTURES / f"checkpoint_v{version}.db", path)
    splits = [
        (np.array([0, 1, 2, 5]), np.array([3, 4])),
        (np.array([70000, 3, 3, 299], np.int32), np.array([], np.int64)),
    ]
    metrics = {"r2": np.nan, "mae": -1 / 3}, {"r2": 1.0, "mae": -0.0}
    with Checkpoint(path) as checkpoint:
        assert checkpoint.seed("search") == 1217190174
        assert_same_splits(checkpoint.splits("rows", never), splits)
        assert checkpoint.load("fold 0") == {
            "a": resumed(0.1, 0.9, 1.5, 0.25),
            "b": resumed(-np.inf, None, 2.0, 0.5, n_rounds=37),
        }
        assert repr(checkpoint.load("fold 1")) == repr({"a": resumed(*metrics, 3.0, 0.75)})
        checkpoint.save([("fold 2", "a", scored(1.0))])
        assert checkpoint.load("fold 2") == {"a": resumed(1.0)}


def test_threads_that_create_and_fill_one_file_lose_nothing(tmp_path):
    start = threading.Barrier(4)

    def fill(path, name):
        start.wait(30)
        with Checkpoint(path) as checkpoint:
            for i in range(20):
                checkpoint.save([("f", f"{name} {i}", scored(i))])
            return checkpoint.seed("k")

    with ThreadPoolExecutor(4) as pool:
        for path in (tmp_path / f"{i}.db" for i in range(10)):
            assert len(set(pool.map(fill, [path] * 4, "abcd"))) == 1
            with Checkpoint(path) as checkpoint:
                assert len(checkpoint.load("f")) == 80


# Forks a writer for each line of input, so that each kill costs no start-up.
WRITERS = """
import itertools, os, sys
from shmtune.checkpoint.checkpoint import Checkpoint
from shmtune.records import Trial

def write(path, fold):
    os.write(1, b"%d\\n" % os.getpid())
    for batch in itertools.count(0, 5):
        with Checkpoint(path) as checkpoint:
            for i in range(batch, batch + 5):
                checkpoint.save([(fold, f"{i} {j}", Trial(0, 0, "ok", i)) for j in range(3)])
                os.write(1, b"saved\\n")

for line in sys.stdin:
    if os.fork() == 0:
        write(*line.rstrip().rsplit(" ", 1))
    print("ended", os.wait()[1], flush=True)
"""


@pytest.fixture(scope="module")
def writers():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, "-c", WRITERS], **pipes) as process:
        yield process


def kill_a_writer(writers, path, fold, meanwhile):
    """Returns how many saves the writer had finished."""
    print(path, fold, file=writers.stdin)
    pid = int(writers.stdout.readline())
    try:
        meanwhile()
    finally:
        os.kill(pid, 9)
    n_saved = 0
    while (line := writers.stdout.readline()) == "saved\n":
        n_saved += 1
    assert line == "ended 9\n"
    return n_saved


def test_a_kill_at_any_moment_keeps_each_save_whole(writers, tmp_path):
    moments = random.Random(0)
    for attempt in range(90):
        path, fold = tmp_path / f"{attempt // 3}.db", str(attempt)
        n_saved = kill_a_writer(writers, path, fold, lambda: time.sleep(moments.random() ** 2 / 30))
        with Checkpoint(path) as checkpoint:
            trials = checkpoint.load(fold)
        assert len(trials) in (3 * n_saved, 3 * n_saved + 3)
        assert all(trial.test_scores == int(key.split()[0]) for key, trial in trials.items())


def test_two_processes_on_one_file_lose_nothing(writers, path):
    def write_too():
        assert writers.stdout.readline() == "saved\n"
        for i in range(60):
            with Checkpoint(path) as checkpoint:
                checkpoint.save([("ours", str(i), scored(i))])

    n_saved = 1 + kill_a_writer(writers, path, "theirs", write_too)
    with Checkpoint(path) as checkpoint:
        assert len(checkpoint.load("ours")) == 60
        assert len(checkpoint.load("theirs")) >= 3 * n_saved


def test_deleting_the_file_of_a_killed_search_starts_again(path):
    with Checkpoint(path.with_name("other.db")) as checkpoint:
        checkpoint.save([("f", "a", scored(1.0))])
        shutil.copyfile(path.with_name("other.db-wal"), f"{path}-wal")
    with Checkpoint(path) as checkpoint:
        assert checkpoint.load("f") == {}
