"""Loads a command's files, with a line of progress now and then if that takes long."""

from argparse import Namespace
from dataclasses import fields
from time import monotonic
from typing import Any

from shmtune.cli.console import say
from shmtune.files.loading import Loaded, load
from shmtune.files.options import FileOptions
from shmtune.files.request import Types
from shmtune.memory.usage import format_bytes
from shmtune.records import Activity, ProgressCallback

# How a file is written. Models keep these.
SPELLING = ("missing", "units", "decimal", "thousands", "encoding")

_FIRST_LINE, _LINE_INTERVAL = 2.0, 5.0  # seconds


def file_options(arguments: Namespace, **defaults: Any) -> FileOptions:
    """Return the file options from the command line, with `defaults` for those not given."""
    given = {column.name: getattr(arguments, column.name, None) for column in fields(FileOptions)}
    stated = {name: value for name, value in given.items() if value is not None}
    return FileOptions(**defaults | stated, flags=True)


def read(paths: list[str], options: FileOptions, like: Types | None = None) -> Loaded:
    """Load the files and show progress. With `like`, columns get an earlier file's types."""
    return load(paths[0] if len(paths) == 1 else paths, options, progress_lines(), like)


def progress_lines() -> ProgressCallback:
    """Return a progress callback that writes a line after 2 seconds, and then every 5."""
    due = monotonic() + _FIRST_LINE

    def on_progress(activity: Activity, done: int = 0, total: int = 0) -> None:
        nonlocal due
        if monotonic() >= due and done < total:
            due = monotonic() + _LINE_INTERVAL
            say(f"Reading: {100 * done // total}% of {format_bytes(total)}")

    return on_progress
