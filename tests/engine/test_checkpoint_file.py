"""Files and places that a checkpoint refuses, and leaves as they were."""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from shmtune.checkpoint.checkpoint import Checkpoint
from shmtune.records import Trial

ENTRY = ("f", "new", Trial(0, 0, "ok", 1.0))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "search.db"


@pytest.fixture
def filled(path):
    with Checkpoint(path) as checkpoint:
        checkpoint.save([("f", str(i), Trial(0, 0, "ok", i / 7)) for i in range(100)])
    return path


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def files(folder):
    # The -shm file is only an index of the log, which any reader rebuilds.
    return {file: file.read_bytes() for file in folder.iterdir() if not file.name.endswith("-shm")}


def assert_refused(path, cause):
    before = files(path.parent)
    with pytest.raises(ValueError, match=cause) as caught:
        Checkpoint(path)
    assert str(path) in str(caught.value)
    assert files(path.parent) == before


@pytest.mark.parametrize("content", [b"\n", b"a,b\n1,2\n", b"\x80\x04K\x01.", bytes(8192)])
def test_a_file_that_is_not_sqlite(path, content):
    path.write_bytes(content)
    assert_refused(path, "not a SQLite file")


@pytest.mark.parametrize(
    "script",
    [
        "CREATE TABLE studies (name)",
        "PRAGMA journal_mode = WAL; CREATE TABLE records (kind)",
        "PRAGMA application_id = 7",
        "PRAGMA user_version = 1",
    ],
)
def test_a_database_of_another_program(path, script):
    run_sql(path, script)
    assert_refused(path, "another program")


@pytest.mark.parametrize(
    ("beside", "script"),
    [
        ("-wal", "PRAGMA journal_mode = WAL; CREATE TABLE t (x)"),
        (
            "-journal",
            "CREATE TABLE t (x); PRAGMA cache_size = 1;BEGIN; INSERT INTO t VALUES (zeroblob(1e5))",
        ),
    ],
)
def test_the_unfinished_writes_of_another_program_are_left_to_it(path, beside, script):
    live = path.with_name("live.db")
    with closing(sqlite3.connect(live)) as db:
        db.executescript(script)
        for suffix in ("", beside):
            shutil.copyfile(f"{live}{suffix}", f"{path}{suffix}")
    assert_refused(path, "another program")


def test_a_newer_file(filled):
    run_sql(filled, "PRAGMA user_version = 99; DROP TABLE records; CREATE TABLE later (x)")
    assert_refused(filled, "format version 99.*Upgrade shmtune")


def test_a_file_cut_anywhere(filled):
    whole = filled.read_bytes()
    for size in [*range(1, 130), *range(512, len(whole), 512), len(whole) - 1]:
        filled.write_bytes(whole[:size])
        assert_refused(filled, "damaged")


def test_a_flipped_bit_never_changes_a_score(filled):
    whole = filled.read_bytes()
    with Checkpoint(filled) as checkpoint:
        expected = checkpoint.load("f")
    rng = random.Random(0)
    n_refused = 0
    for at in [*range(110), *range(3850, 4096, 3), *rng.sample(range(4096, len(whole)), 300)]:
        damaged = bytearray(whole)
        damaged[at] ^= 1 << rng.randrange(8)
        filled.write_bytes(damaged)
        try:
            with Checkpoint(filled) as checkpoint:
                assert checkpoint.load("f") == expected  # the bit was in unused space
        except (ValueError, PermissionError) as error:
            assert str(filled) in str(error)
            assert files(filled.parent) == {filled: damaged}
            n_refused += 1
    assert n_refused > 200


def test_an_edited_score(filled):
    run_sql(filled, "UPDATE records SET value = CAST(replace(value, '1.0', '2.0') AS BLOB)")
    assert_refused(filled, "checksum")


TRIGGER = "CREATE TRIGGER wipe AFTER INSERT ON records BEGIN DELETE FROM records; END"
ENDLESS_VIEW = """
    DROP TABLE records;
    CREATE VIEW records (kind, scope, key, value, checksum) AS
    WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)
    SELECT i, i, i, i, i FROM n WHERE i < 0
"""


@pytest.mark.parametrize("script", [TRIGGER, ENDLESS_VIEW])
def test_triggers_and_views_are_not_run(filled, script):
    run_sql(filled, script)
    assert_refused(filled, "views or triggers")


def test_a_trigger_added_during_a_search_is_not_run(filled):
    with Checkpoint(filled) as checkpoint:
        run_sql(filled, TRIGGER)
        with pytest.raises(ValueError, match="damaged"):
            checkpoint.save([ENTRY])
        assert len(checkpoint.load("f")) == 100


def test_paths_that_are_no_place_for_a_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=f"Create the folder {tmp_path}/missing"):
        Checkpoint(tmp_path / "missing" / "search.db")
    with pytest.raises(IsADirectoryError, match=f"{tmp_path} is a folder"):
        Checkpoint(tmp_path)
    with pytest.raises(TypeError, match="must be a path"):
        Checkpoint(True)
    assert not os.listdir(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="not a regular file"):
        Checkpoint(tmp_path / "pipe")


def test_a_lock_that_is_never_released(filled, monkeypatch):
    monkeypatch.setattr("shmtune.checkpoint.file.LOCK_PATIENCE", 0.2)
    with Checkpoint(filled) as checkpoint, closing(sqlite3.connect(filled)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(TimeoutError, match="locked by another program"):
            checkpoint.save([ENTRY])
        other.rollback()
        checkpoint.save([ENTRY])
        assert len(checkpoint.load("f")) == 101


ON_A_SMALL_DISK = """
import errno, itertools, os, pathlib, subprocess, sys
import pytest
from shmtune.checkpoint.checkpoint import Checkpoint
from shmtune.records import Trial

disk = pathlib.Path(sys.argv[1])
path, ballast = disk / "search.db", disk / "ballast"

def save(checkpoint, i):
    checkpoint.save([("f", f"{i} {j}", Trial(0, 0, "ok", i)) for j in range(20)])

def leave_free(n_bytes):
    ballast.unlink(missing_ok=True)
    room = os.statvfs(disk)
    ballast.write_bytes(bytes(room.f_bavail * room.f_frsize - n_bytes))

def n_stored(path):
    ballast.unlink(missing_ok=True)
    with Checkpoint(path) as checkpoint:
        return len(checkpoint.load("f"))

def is_full(path):
    cause = f"{path} cannot be written because its disk is full"
    return pytest.raises(OSError, match=cause, check=lambda error: error.errno == errno.ENOSPC)

for n_free in range(0, 56 * 1024, 4096):
    new = disk / "new.db"
    leave_free(n_free)
    with is_full(new), Checkpoint(new) as checkpoint:
        save(checkpoint, 0)
    assert n_stored(new) == 0
    new.unlink()

with Checkpoint(path) as checkpoint:
    save(checkpoint, -1)
before = path.read_bytes()
for n_free in range(0, 40 * 1024, 4096):
    leave_free(n_free)
    with is_full(path), Checkpoint(path) as checkpoint:
        save(checkpoint, -2)
    assert path.read_bytes() == before
    assert n_stored(path) == 20

leave_free(400 * 1024)
with is_full(path), Checkpoint(path) as checkpoint:
    for n_saved in itertools.count():
        save(checkpoint, n_saved)
assert n_saved > 3
assert n_stored(path) == 20 + 20 * n_saved

before = path.read_bytes()
subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
for name in (path, disk / "new.db"):
    with pytest.raises(PermissionError, match=f"{name} is in a read-only place"):
        Checkpoint(name)
assert path.read_bytes() == before
"""


def test_a_full_disk_and_a_read_only_one(tmp_path):
    mount = 'mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@"'
    on_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    if not shutil.which("unshare") or subprocess.run([*on_disk, "true"]).returncode:
        pytest.skip("mounting a tmpfs is not permitted")
    command = [*on_disk, sys.executable, "-c", ON_A_SMALL_DISK, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
