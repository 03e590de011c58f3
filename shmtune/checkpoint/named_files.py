"""Finds the files that a search's code and parameters name.

Compiled code, such as pyarrow's or LightGBM's, opens files without an event that could be
recorded. Its path must come from somewhere, though, and that is nearly always text in the script.
"""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from shmtune.checkpoint.sources import normalized
from shmtune.fingerprint.reach import Reach

# These open files through Python, apart from the names in `_LOADERS`.
_RECORDED = frozenset(
    {"numpy", "scipy", "sklearn", "pandas", "joblib", "numba", "xgboost", "lightgbm", "shmtune"}
)
_READER = re.compile(
    r"(read|scan|load|open|connect|imread|memory_map|dataset|sql$|execute$)|.*File$"
)
_LOADERS = frozenset(
    {"load_model", "Booster", "DMatrix", "Dataset", "read_parquet", "read_hdf", "CDLL", "Parallel"}
    | {"stat", "getsize", "getmtime"}
)
_PRESENCE = frozenset({"exists", "isfile", "is_file", "isdir", "is_dir"})
_MOST_FILES = 2000  # of one folder


def calls_compiled_reader(reach: Reach) -> bool:
    """Tell whether the user's code names a reader of a library that may read unrecorded."""
    packages = reach.packages - _RECORDED
    names = {name for name in reach.names if _READER.match(name)}
    for definition in reach.borrowed.values():  # it may be imported under another name
        package = str(getattr(definition, "__module__", "")).partition(".")[0]
        if reach.own and package in packages and _READER.match(definition.__name__):
            return True
    for name in (each for each in reach.modules if each.partition(".")[0] in packages and names):
        with suppress(ImportError):  # an import inside a function may not have run yet
            __import__(name)
        parts = name, *(f"{name}.{part}" for part in reach.names)
        if any(names & set(dir(sys.modules[part])) for part in parts if part in sys.modules):
            return True
    return False


def loads_files(reach: Reach) -> bool:
    """Tell whether the user's code names something that can read a file unrecorded."""
    return bool(reach.names & _LOADERS)


def asks_for_presence(reach: Reach) -> bool:
    """Tell whether the user's code names a function that asks if a path exists."""
    return bool(reach.names & _PRESENCE)


def files_named(texts: Iterable[str]) -> set[str]:
    """Return the texts that are the paths of files."""
    return {normalized(text) for text in texts if os.path.isfile(text)}


def files_suggested(reach: Reach, texts: Iterable[str]) -> set[str]:
    """Return the files whose paths the user's code could put together from the texts.

    `f"{folder}/{name}.parquet"` suggests each Parquet file in each folder that is named. A folder
    with no such file may be a data set itself, and then all its files count.
    """
    pieces = {piece for text in texts for piece in (text, *re.findall(r"'([^']+)'", text))}
    pieces = {os.path.expanduser(piece) for piece in pieces if re.search(r"\w", piece)}
    last_parts = (re.split(r"[/*}]", piece)[-1] for piece in pieces)
    endings = tuple({part for part in last_parts if re.search(r"\.[A-Za-z]\w*$", part)})
    named = {piece for piece in pieces if os.path.isdir(piece)}
    bases = {".", *named, *_source_folders(reach)}
    inner = {each for piece in pieces for each in (piece, os.path.dirname(piece))}
    folders = bases | {os.path.join(base, each.lstrip("/")) for base in bases for each in inner}
    folders |= {os.path.dirname(piece) for piece in pieces}
    files = files_named(pieces)
    for folder in filter(os.path.isdir, folders - {"/"}):
        with suppress(OSError):
            names = (name for name in os.listdir(folder) if name.endswith(endings))
            files |= files_named(os.path.join(folder, name) for name in names)
    for folder in map(normalized, named):
        if not any(file.startswith(f"{folder}/") for file in files):
            files |= files_named(map(str, islice(Path(folder).rglob("*"), _MOST_FILES)))
    return files


def _source_folders(reach: Reach) -> Iterator[str]:
    if "__file__" in reach.names:
        for definition in reach.own.values():
            if file := getattr(definition, "__globals__", {}).get("__file__"):
                yield os.path.dirname(file)
