"""Keeps a checkpoint in SQLite, as one table of checksummed records that never change.

Only SQLite may open the file. Closing any other descriptor of it would drop the POSIX locks of
every search in this process.
"""

import errno
import os
import shutil
import sqlite3
import struct
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

import xxhash

T = TypeVar("T")
Record = tuple[str, str, str, bytes]  # kind, scope, key, value

APPLICATION_ID = int.from_bytes(b"shmt")
FORMAT_VERSION = 1
LOCK_PATIENCE = 60.0  # seconds
LARGEST_VALUE = 999_000_000  # bytes; SQLite refuses a row of 10**9

_PAGE_SIZE = 4096
# Files are compared with this text, so a change to it, even in spacing, is a new format version.
_TABLE = (
    "CREATE TABLE records (kind TEXT NOT NULL, scope TEXT NOT NULL, key TEXT NOT NULL, "
    "value BLOB NOT NULL, checksum BLOB NOT NULL, UNIQUE (kind, scope, key))"
)
_COLUMNS = "kind, scope, key, value, checksum"
_START_AGAIN = "Restore it from a copy, or delete it to start the search again."
_OTHER_PATH = "Pass another path as checkpoint."


class CheckpointFile:
    """Reads and adds records through a connection to a file that it has validated.

    Every failure becomes an error that names the file and the fix.
    """

    _checked_schema = -1

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"checkpoint must be a path such as 'search.db', not {path!r}.")
        self._path = Path(os.path.realpath(os.path.expanduser(path)))
        self._check_place()
        if self._has_pending_writes():
            # A connection that may write would apply them, even to a file that we then refuse.
            with closing(self._patiently(lambda: self._connect("ro"))) as self._db:
                self._patiently(self._validate)
        self._db = self._patiently(lambda: self._connect("rwc"))
        try:
            self._patiently(self._prepare)
        except BaseException:
            self._db.close()
            raise

    def close(self) -> None:
        self._db.close()

    def read(self, kind: str, scope: str, decode: Callable[[bytes], T]) -> dict[str, T]:
        """Return the decoded values of one scope by key, oldest first."""
        query = f"SELECT {_COLUMNS} FROM records WHERE kind = ? AND scope = ? ORDER BY rowid"
        return self._decoded(kind, self._select(query, kind, scope), decode)

    def read_one(self, kind: str, scope: str, key: str, decode: Callable[[bytes], T]) -> T | None:
        """Return the decoded value of one record, or None if there is none."""
        query = f"SELECT {_COLUMNS} FROM records WHERE kind = ? AND scope = ? AND key = ?"
        return self._decoded(kind, self._select(query, kind, scope, key), decode).get(key)

    def _decoded(self, kind: str, rows: list[Any], decode: Callable[[bytes], T]) -> dict[str, T]:
        for row in rows:
            self._check_row(row)
        try:
            return {key: decode(value) for _, _, key, value, _ in rows}
        except (ValueError, TypeError, KeyError, struct.error, zlib.error) as error:
            raise self._damaged(f"a stored {kind} cannot be read") from error

    def scopes(self, kind: str) -> dict[str, int]:
        """Return the number of records in each scope of a kind, oldest first."""
        query = "SELECT scope, count(*) FROM records WHERE kind = ? GROUP BY 1 ORDER BY min(rowid)"
        return dict(self._select(query, kind))

    def add(self, records: Sequence[Record]) -> None:
        """Store the records in one transaction. A key that is there already keeps its value."""
        self._patiently(lambda: self._write(lambda: self._insert(records)))

    def add_first(self, kind: str, scope: str, values: Mapping[str, bytes]) -> None:
        """Store the values unless the scope holds any record."""

        def insert_if_empty() -> None:
            query = "SELECT 1 FROM records WHERE kind = ? AND scope = ? LIMIT 1"
            if not self._db.execute(query, (kind, scope)).fetchall():
                self._insert([(kind, scope, key, value) for key, value in values.items()])

        self._patiently(lambda: self._write(insert_if_empty))

    def _select(self, query: str, *arguments: str) -> list[Any]:
        def select() -> list[Any]:
            with self._db:
                self._db.execute("BEGIN")
                table = "SELECT sql FROM sqlite_master WHERE name = 'records'"
                if self._db.execute(table).fetchall() != [(_TABLE,)]:  # such as a view, by now
                    self._check_format()
                return self._db.execute(query, arguments).fetchall()

        return self._patiently(select)

    def _check_unaltered(self) -> None:
        """Refuse triggers and views that have appeared since the file was validated.

        SQLite's authorizer could refuse them, but Python drops a Ctrl-C that arrives in a callback.
        """
        version = self._pragma("schema_version")
        if version != self._checked_schema and not self._is_blank():
            self._check_format()
            self._checked_schema = version

    def _insert(self, records: Sequence[Record]) -> None:
        rows = [(*record, _checksum(*record)) for record in records]
        self._db.executemany("INSERT OR IGNORE INTO records VALUES (?, ?, ?, ?, ?)", rows)

    def _write(self, change: Callable[[], None]) -> None:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self._check_unaltered()
            change()

    def _check_place(self) -> None:
        path, folder = self._path, self._path.parent
        if not folder.is_dir():
            fix = f"Create the folder {folder}, or pass another path."
            raise FileNotFoundError(errno.ENOENT, self._say("is in no existing folder", fix))
        if path.is_dir():
            fix = f"Pass the path of a file, such as {path / 'search.db'}."
            raise IsADirectoryError(errno.EISDIR, self._say("is a folder", fix))
        if path.exists() and not path.is_file():
            raise ValueError(self._say("is not a regular file", _OTHER_PATH))
        if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
            raise self._read_only()
        if 0 < self._size() < 512:  # less than any page; SQLite overwrites a file of one byte
            raise self._not_sqlite()

    def _has_pending_writes(self) -> bool:
        # A journal beside a single page is left by a kill while the file was being created.
        journal = os.path.exists(f"{self._path}-journal") and self._size() > _PAGE_SIZE
        return journal or (os.path.exists(f"{self._path}-wal") and self._size() > 0)

    def _size(self) -> int:
        return self._path.stat().st_size if self._path.exists() else 0

    def _connect(self, mode: str) -> sqlite3.Connection:
        # SQLite's own wait for a lock is deaf to Ctrl-C, so it is short and _patiently repeats it.
        uri = f"{self._path.as_uri()}?mode={mode}"
        db = sqlite3.connect(uri, uri=True, timeout=0.1, isolation_level=None)
        db.execute("PRAGMA trusted_schema = OFF")
        db.text_factory = lambda text: text.decode(errors="replace")  # checksums report damage
        return db

    def _prepare(self) -> None:
        is_blank = self._validate()
        if is_blank:
            self._db.execute(f"PRAGMA page_size = {_PAGE_SIZE}")
        # With a write-ahead log, a commit needs no fsync to survive a kill, and a power cut
        # loses only the last commits.
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = NORMAL")
        if is_blank:
            self._write(self._create)

    def _create(self) -> None:
        if self._is_blank():  # another search may have come first
            self._db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            self._db.execute(_TABLE)

    def _validate(self) -> bool:
        """Raise unless the file is a sound checkpoint or blank. Returns whether it is blank."""
        with self._db:
            self._db.execute("BEGIN")
            if self._is_blank():
                return True
            self._check_format()
            self._check_contents()
            return False

    def _is_blank(self) -> bool:
        return not any(map(self._pragma, ("application_id", "user_version", "schema_version")))

    def _check_format(self) -> None:
        if self._pragma("application_id") != APPLICATION_ID:
            raise self._foreign()
        version = self._pragma("user_version")
        if version > FORMAT_VERSION:
            cause = f"has format version {version}, and this shmtune reads up to {FORMAT_VERSION}"
            raise ValueError(self._say(cause, "Upgrade shmtune, or pass another path."))
        # ANALYZE, which database browsers run, adds tables of statistics.
        query = (
            "SELECT sql FROM sqlite_master "
            "WHERE sql NOT NULL AND sql NOT GLOB 'CREATE TABLE sqlite_stat[1-4](*'"
        )
        if version < 1 or self._db.execute(query).fetchall() != [(_TABLE,)]:
            raise self._damaged("its version, tables, views or triggers are not shmtune's")

    def _check_contents(self) -> None:
        if self._db.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
            raise self._damaged("it fails SQLite's integrity check")
        with closing(self._db.execute(f"SELECT {_COLUMNS} FROM records")) as rows:
            for row in rows:
                self._check_row(row)

    def _check_row(self, row: tuple[str, str, str, bytes, bytes]) -> None:
        kind, scope, key, value, checksum = row
        if not isinstance(value, bytes) or _checksum(kind, scope, key, value) != checksum:
            raise self._damaged("a record does not match its checksum")

    def _pragma(self, name: str) -> int:
        return self._db.execute(f"PRAGMA {name}").fetchall()[0][0]

    def _patiently(self, action: Callable[[], T]) -> T:
        """Run `action`, again while another search holds the lock, and explain its failure."""
        deadline = time.monotonic() + LOCK_PATIENCE
        while True:
            try:
                return action()
            except UnicodeDecodeError as error:  # SQLite's message quotes the damaged bytes
                raise self._damaged("its list of tables cannot be read") from error
            except sqlite3.DatabaseError as error:
                if not hasattr(error, "sqlite_errorcode"):  # misuse, such as after close()
                    raise
                is_busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
                if not is_busy or time.monotonic() > deadline:
                    raise self._explain(error) from error
                time.sleep(0.002)

    def _explain(self, error: sqlite3.DatabaseError) -> Exception:
        if error.sqlite_errorcode == sqlite3.SQLITE_READONLY_ROLLBACK:
            return self._foreign()
        match error.sqlite_errorcode & 0xFF:
            case sqlite3.SQLITE_NOTADB:
                return self._not_sqlite()
            case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_PERM:
                return self._read_only()
            case sqlite3.SQLITE_BUSY:
                cause = f"has been locked by another program for {LOCK_PATIENCE:g} s"
                fix = "Close that program, or pass another path."
                return TimeoutError(errno.ETIMEDOUT, self._say(cause, fix))
            case sqlite3.SQLITE_FULL:
                return self._disk_full()
            case sqlite3.SQLITE_IOERR | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PROTOCOL:
                # The log's index takes 32 KiB, and SQLite calls a lack of room for it an I/O error.
                if shutil.disk_usage(self._path.parent).free < 2**16:
                    return self._disk_full()
                cause = f"cannot be read or written ({error.sqlite_errorname})"
                fix = "Check the disk and your quota, or pass a path on a local disk."
                return OSError(errno.EIO, self._say(cause, fix))
            case _:
                return self._damaged(f"SQLite reports: {error}")

    def _not_sqlite(self) -> ValueError:
        cause = "is not a SQLite file, or is truncated or damaged at its start"
        return ValueError(self._say(cause, "Pass another path, or delete it if it is of no use."))

    def _foreign(self) -> ValueError:
        return ValueError(self._say("is a SQLite database of another program", _OTHER_PATH))

    def _damaged(self, sign: str) -> ValueError:
        return ValueError(self._say(f"is truncated or damaged ({sign})", _START_AGAIN))

    def _read_only(self) -> OSError:
        fix = "Allow writing to both the file and its folder, or copy it to a place that does."
        return PermissionError(errno.EACCES, self._say("is in a read-only place", fix))

    def _disk_full(self) -> OSError:
        fix = "What it holds is kept. Free some space and run the search again."
        return OSError(errno.ENOSPC, self._say("cannot be written because its disk is full", fix))

    def _say(self, cause: str, fix: str) -> str:
        return f"The checkpoint {self._path} {cause}. {fix}"


class CheckpointReader(CheckpointFile):
    """Reads a checkpoint that a search may be writing or was killed over, and changes nothing.

    In WAL mode a reader and a writer never wait for each other.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(os.path.realpath(os.path.expanduser(path)))
        if not self._path.is_file():
            fix = "Give the file that the search had as its checkpoint."
            cause = "is not a file" if self._path.exists() else "does not exist"
            raise FileNotFoundError(errno.ENOENT, self._say(cause, fix))
        if not os.access(self._path, os.R_OK):
            raise PermissionError(errno.EACCES, self._say("may not be read", "Ask its owner."))
        # With no log beside it the file is at rest. A plain reader would leave an empty log
        # behind, and fail in a read-only folder.
        mode = "ro" if self._has_pending_writes() else "ro&immutable=1"
        self._db: sqlite3.Connection = self._patiently(lambda: self._connect(mode))
        try:
            self._is_empty = self._patiently(self._validate)
        except BaseException:
            self._db.close()
            raise

    def scopes(self, kind: str) -> dict[str, int]:
        """The number of records in each scope of a kind, oldest first."""
        return {} if self._is_empty else super().scopes(kind)


def _checksum(kind: str, scope: str, key: str, value: bytes) -> bytes:
    return xxhash.xxh3_64_digest(f"{kind}\0{scope}\0{key}\0".encode() + value)
