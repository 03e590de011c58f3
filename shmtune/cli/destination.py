"""Chooses where a command writes. Nothing there is replaced unless the user says so."""

import itertools
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

MODEL, REPORT, RESULTS_CSV, RESULTS_JSON = "model.pkl", "report.html", "results.csv", "results.json"
OUTPUTS = (MODEL, REPORT, RESULTS_CSV, RESULTS_JSON)
CHECKPOINT = "checkpoint.db"


@contextmanager
def output_folder(asked: str | None, overwrite: bool, *inputs: str) -> Iterator[Path]:
    """Make and yield the output folder, and remove it again if it is new and stays empty.

    It is checked before the search, so that no search is wasted on a folder that cannot be used.
    """
    folder = Path(f"{stem(inputs[0])}-tuned" if asked is None else asked).expanduser()
    was_there = folder.exists()
    if asked is None and not overwrite:
        folder, was_there = _new_folder(folder), False
    elif was_there and not folder.is_dir():
        raise ValueError(f"{folder} is a file. Give --output a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        for name in OUTPUTS:
            check_free(folder / name, overwrite, *inputs)
        yield folder
    finally:
        with suppress(OSError):
            if not was_there:
                folder.rmdir()


def unused_folder(folder: Path, overwrite: bool) -> Path:
    """Return the folder, or a new one beside it if another run's output would be lost."""
    if overwrite or not any((folder / name).exists() for name in OUTPUTS):
        return folder
    return _new_folder(folder.resolve())


def stem(source: str) -> str:
    """Return a data set's short name, such as "train" for csv:data/train.csv.gz@12."""
    names = reversed(source.rpartition(":")[2].split("/"))
    stems = (re.split(r"[.@*?\[]|-\d+-of-", name)[0].strip("-_ ") for name in names)
    return next(filter(None, stems), "data")


def free_name(path: Path) -> Path:
    """Return the path, numbered from 2 on if something has that name already."""
    return next(each for each in _numbered(path) if not os.path.lexists(each))


def check_free(path: Path, overwrite: bool, *inputs: str) -> None:
    """Raise ValueError unless the path can be written without losing an input or a file.

    With `overwrite`, any file but an input may be replaced.
    """
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Give --output the name of a file.")
    if path.is_file() and any(os.path.exists(one) and path.samefile(one) for one in inputs):
        raise ValueError(f"{path} is an input of this command. Give another --output.")
    if path.is_file() and not overwrite:
        raise ValueError(f"{path} exists. Pass --overwrite to replace it, or another --output.")
    if not path.exists() and not path.parent.is_dir():
        raise ValueError(f"There is no folder {path.parent}. Create it, or give another --output.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ValueError(f"You have no permission to write {path}. Give another --output.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write, which becomes `path` only when it is complete."""
    if path.exists() and not path.is_file():  # a pipe or a device
        yield path
        return
    path = path.resolve()
    draft = path.with_name(f".{secrets.token_hex(4)}.part")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _new_folder(first: Path) -> Path:
    """Making it claims it, also against a run that starts at the same moment."""
    folders = _numbered(first)
    while True:
        with suppress(FileExistsError):
            (folder := next(folders)).mkdir()
            return folder


def _numbered(path: Path) -> Iterator[Path]:
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
