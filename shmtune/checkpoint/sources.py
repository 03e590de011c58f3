"""Names what a fit can read outside Python, and stamps it to tell when it has changed."""

import os
import stat
from typing import Any

import xxhash

# A source is one of these kinds, a colon and a name. Reads map sources to their stamps.
FILE, FOLDER, DATABASE, VARIABLE = "file", "folder", "database", "variable"
UNKNOWABLE = "unknowable"  # such as a server
ALL_VARIABLES = "variables:"
Reads = dict[str, str]

WRITTEN = "written:"  # and a path. Fits write this file, so it is no input
CHANGED = "changed"  # the stamp of what differed between two fits. Nothing matches it
MISSING = "missing"

_OF_THE_MACHINE = (
    *("/proc/", "/sys/", "/dev/", "/usr/share/zoneinfo/"),
    *("/private/var/db/", "/System/Library/"),  # on macOS
)
_LARGEST_HASHED = 64 * 2**20
# Closing a descriptor of a database would drop the locks that this process holds on it.
_DATABASES = ".db", ".sqlite", ".sqlite3", ".duckdb"


def stamp(source: str) -> str:
    """Return text that differs whenever reading the source would give something else."""
    kind, _, name = source.partition(":")
    try:
        if kind == VARIABLE:
            return _hash([name, _environment().get(os.fsencode(name))])
        if source == ALL_VARIABLES:
            return _hash(sorted(_environment()))
        if kind == FOLDER:
            return _hash(sorted(os.listdir(name)))
        if kind == DATABASE or (kind == FILE and name.endswith(_DATABASES)):
            return _database_stamp(name)
        return _file_stamp(name) if kind == FILE else ""
    except (OSError, ValueError):
        return MISSING


def merge(reads: Reads, more: Reads) -> bool:
    """Add `more` to `reads`, and return whether that has changed it."""
    news = {
        source: CHANGED if source in reads else value
        for source, value in more.items()
        if reads.get(source) not in (value, CHANGED)
    }
    reads.update(news)
    return bool(news)


def normalized(path: str) -> str:
    """Return the path in one spelling. A relative one stays so: a later run may be elsewhere."""
    return os.path.normpath(path) if ".." not in path else path


def describes_machine(path: str) -> bool:
    """Tell whether the path is no input, but a fact such as the free memory, however spelt."""
    path = f"{normalized(path)}/".replace("//", "/")  # `normpath` keeps two slashes at the start
    return path.startswith(_OF_THE_MACHINE) and not path.startswith("/dev/shm/")


def describe(source: str) -> str:
    """Return a source in words for a message, such as "the file data.csv"."""
    kind, _, name = source.partition(":")
    if source == ALL_VARIABLES:
        return "the environment"
    return f"the environment variable {name}" if kind == VARIABLE else f"the {kind} {name}"


def _environment() -> Any:
    return vars(os.environ)["_data"]  # past the recording of reads


def _hash(value: object) -> str:
    return xxhash.xxh3_64_hexdigest(ascii(value).encode())


def _file_stamp(path: str) -> str:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        return "no file"
    if status.st_size > _LARGEST_HASHED:
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    digest = xxhash.xxh3_128()
    with open(path, "rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def _database_stamp(path: str) -> str:
    """Its newest rows may be in a log beside it, which a mere reader leaves empty."""
    logs = [os.stat(log) for log in (f"{path}-wal", f"{path}.wal") if os.path.exists(log)]
    parts = [os.stat(path), *(log for log in logs if log.st_size)]
    return " ".join(f"{part.st_size} {part.st_mtime_ns}" for part in parts)
