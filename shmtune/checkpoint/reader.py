"""Reads a checkpoint that a search may be writing, or was killed over, and changes nothing."""

import errno
import os
import sqlite3
from pathlib import Path

from shmtune.checkpoint.file import CheckpointFile


class CheckpointReader(CheckpointFile):
    """In WAL mode a reader and a writer never wait for each other."""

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
