"""Reads the top of a CSV or a sheet: its syntax, any title, its names and its likely dtypes."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

import pyarrow as pa

from shmtune.files import numbers
from shmtune.files.dialect import HEAD, ROWS, sniff, usual_width
from shmtune.files.header import Cells, below_title, has_row_names, header_cells, is_header
from shmtune.files.names import UNNAMED, unique_names
from shmtune.files.options import FileOptions, note, shown
from shmtune.files.request import Layout, Types
from shmtune.files.streams import Stream, line_blocks, not_text, place
from shmtune.files.syntax import Row, Syntax
from shmtune.files.words import matches, missing_words


def find_layout(
    path: str, options: FileOptions, like: Types | None
) -> tuple[Layout, FileOptions] | None:
    """Return the layout, and the options with any decimal mark that the file shows.

    It returns None for an empty file. Where the top can be read in several ways, a ValueError
    names the option that decides.
    """
    try:
        syntax = Syntax(",") if options.format == "xlsx" else sniff(path, options)
        rows = _first_rows(path, syntax, options)
    except UnicodeDecodeError:
        raise not_text(path, options) from None
    if not rows:
        return None
    top, *below = below_title(rows, padded=True)
    body = [row.cells for row in below]
    row_names = options.header is not False and has_row_names(top.cells, body)
    cells = header_cells(top.cells, _width(top.cells, body, row_names), row_names)
    header = options.header
    if header is None:
        header = is_header(cells, body, options, like)
    if header is None:
        raise ValueError(
            f"{place(path, options, top.start)} could be a header or a row: "
            f"{shown(syntax.delimiter.join(top.cells))}. "
            f"Say which with {options.spell('header', True)} or {options.spell('header', False)}."
        )
    if not header:  # what looked like a padded title may be a row with missing values
        top, *_ = below = below_title(rows, padded=False)
        body, cells, row_names = [row.cells for row in below], [""] * len(top.cells), False
        if options.header is None and top is not rows[0] and (like is None or like.header):
            _check_title(path, rows[-len(below) - 1], below, syntax, options)
    elif row_names and syntax.delimiter == "," and options.header is None:
        _check_row_names(path, top, body, options, like)
    body = [row for row in body if len(row) == len(cells)]
    unused = _n_unused([cells, *body])
    names = unique_names(cells) if header else _positions(len(cells), unused, like)
    if row_names:
        note(
            f"The header of {path!r} is one field short, so the first field is read as the row's "
            f"name, in the column {shown(names[0])}."
        )
    columns = _columns(names, body, options)
    if syntax.delimiter == ";":
        kinds = like.kinds if like else dict.fromkeys(columns.keys() - {*options.text}, "number")
        parsed = {name: cells for name, cells in columns.items() if kinds.get(name) == "number"}
        options = numbers.with_decimal_comma(parsed, options)
        if like is None:
            _check_points(names, body, options)
    title = b"" if top is rows[0] else _title(path, top.start, options)
    layout = Layout(syntax, header, title, names, _guesses(columns, options), row_names, unused)
    return layout, options


def _check_title(
    path: str, title: Row, rows: Sequence[Row], syntax: Syntax, options: FileOptions
) -> None:
    """Above rows with no header, a short line may be the header, and the values hold delimiters."""
    names, mark = title.cells, syntax.delimiter
    if rows[0].start > title.end or names[0].startswith("#") or any(map(numbers.is_value, names)):
        return
    lines = pa.array([mark.join(row.cells) for row in rows])
    is_pairs = len(rows[0].cells) == 2 and not any(map(numbers.is_value, rows[0].cells))
    is_column = mark in ",|" and (is_pairs or matches(lines, numbers.NUMBER_LIKE).all())
    if len(names) == 1 and is_column:
        fix = f"If the file has one column, pass {options.spell('delimiter', ';')}"
    elif len(names) > 1 and all(names):
        fix = f"If it is the header, name each field, or put quotes around values with {mark!r}"
    else:
        return
    raise ValueError(
        f"{place(path, options, title.start)} could be a header or a title: "
        f"{shown(mark.join(names))}, above {shown(lines[0].as_py())}. {fix}. "
        f"If it is a title, pass {options.spell('header', False)}."
    )


def _check_row_names(
    path: str, top: Row, body: Sequence[Cells], options: FileOptions, like: Types | None
) -> None:
    """A decimal comma also makes each row one field longer than its header. R writes quotes."""
    if b'"' in _title(path, top.end, options) or (like and like.names[0].startswith(UNNAMED)):
        return
    lines = [",".join(cells[1:]) for cells in body]
    if not any(re.search(r"\d\.\d", line) for line in lines) and all(
        re.search(r"(?<![^,])-?\d+,\d+(?![^,])", line) for line in lines
    ):
        raise ValueError(
            f"{place(path, options, top.start)} is one field short of rows such as "
            f"{shown(','.join(body[0]))}. If a comma is part of a number, put quotes around those. "
            f"If each row begins with its name, pass {options.spell('header', True)}."
        )


def _width(top: Cells, body: Sequence[Cells], row_names: bool) -> int:
    """The rows' width, if the top differs only by row names or by delimiters that end lines."""
    width = usual_width(body) if body else len(top)
    is_unused = not any(any(row[len(top) :]) for row in body if len(row) == width)
    return width if row_names or is_unused else len(top)


def _n_unused(rows: Sequence[Cells]) -> int:
    """How many columns at the right are empty, as where a delimiter ends every line."""
    filled = [at for at, column in enumerate(zip(*rows, strict=True)) if any(column)]
    return len(rows[0]) - 1 - max(filled, default=len(rows[0]) - 1)


def _check_points(names: Sequence[str], body: Sequence[Cells], options: FileOptions) -> None:
    """Where spreadsheets write semicolons, 1.250 is usually more than a thousand."""
    if options.decimal or options.thousands:
        return
    cells = (pair for row in body for pair in zip(names, row, strict=True))
    pointed = [(name, cell) for name, cell in cells if re.fullmatch(r"-?\d*\.\d+", cell)]
    if pointed and all(re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", cell) for _, cell in pointed):
        name, cell = pointed[0]
        raise ValueError(
            f"In column {shown(name)}, the point in {shown(cell)} may mark decimals or thousands. "
            f"Say which with {options.spell('decimal', '.')}, or with "
            f"{options.spell('decimal', ',')} and {options.spell('thousands', '.')}."
        )


def _first_rows(path: str, syntax: Syntax, options: FileOptions) -> list[Row]:
    """Those that are not blank, with their offsets in the file."""
    rows: list[Row] = []
    with Stream(path, options) as stream:
        for offset, block in line_blocks(stream, HEAD, options, syntax.last_end):
            filled = (row for row in syntax.rows(block) if any(row.cells))
            for start, end, cells in islice(filled, ROWS - len(rows)):
                rows.append(Row(offset + start, offset + end, cells))
            if len(rows) >= 20:
                break
    return rows


def _title(path: str, size: int, options: FileOptions) -> bytes:
    with Stream(path, options) as stream:
        return stream.read(size)[:size]


def _positions(width: int, unused: int, like: Types | None) -> tuple[str, ...]:
    """Names for a file with no header: an earlier file's, with or without its target."""
    if like is not None:
        first = like.names
        if not unused and not like.header:
            first = tuple(name for name in first if name in like.kinds or UNNAMED not in name)
        for names in (first, tuple(name for name in first if name != like.target)):
            if len(names) == width:
                return names
    return unique_names([*map(str, range(width - unused)), *[""] * unused])


def _columns(names: Sequence[str], body: Sequence[Cells], options: FileOptions) -> dict[str, Any]:
    """Each column's first cells, without its name and its missing values."""
    missing = missing_words(options)
    columns = {}
    for name, column in zip(names, zip(*body, strict=True), strict=False):
        skipped = missing if numbers.is_value(name) else missing | {name}
        columns[name] = pa.array([cell for cell in column if cell not in skipped], pa.string())
    return columns


def _guesses(columns: dict[str, Any], options: FileOptions) -> dict[str, str]:
    guesses = {}
    for name, cells in columns.items():
        parsed = numbers.parse_plain(cells, options) if len(cells) else None
        if parsed is not None and parsed.type == pa.int64():
            guesses[name] = "int64"
        elif parsed is not None and not matches(cells, r"\d+").all():  # long codes are no floats
            guesses[name] = "float64"
    return guesses
