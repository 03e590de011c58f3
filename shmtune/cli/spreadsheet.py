"""CSV in which text stays text when a spreadsheet opens it."""

import csv
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from shmtune.cli.console import inert

# A sign alone, or a signed number, is no formula, and labels such as "+" and "-1" are common.
_FORMULA = re.compile(r"[\t\r\n]|\s*(?:[=@\uff1d\uff20]|[-+\uff0b\uff0d](?!(?:\d*\.?\d+)?\Z))")


def write_csv(file: TextIO, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Text is always quoted, so that a spreadsheet which splits at semicolons leaves it whole."""
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    cell = (lambda value: _on_screen(_cell(value))) if file.isatty() else _cell
    writer.writerow(map(cell, header))
    writer.writerows(map(cell, row) for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return None if isinstance(value, float) and math.isnan(value) else value


def _on_screen(value: Any) -> Any:
    return inert(value) if isinstance(value, str) else value
