"""Reads the top of a CSV: its dialect, any title, and whether a header names the columns."""

import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from itertools import islice

import duckdb
import pyarrow as pa

from shmtune.files import numbers
from shmtune.files.names import unique_names
from shmtune.files.options import FileOptions, shown
from shmtune.files.request import Layout, Types
from shmtune.files.streams import Stream, last_line_end, line_blocks, not_text, place
from shmtune.files.syntax import Row, Syntax
from shmtune.files.words import missing_words

_HEAD = 1 << 18  # bytes
_ROWS = 200
_SNIFF = """
    SELECT Delimiter, Escape FROM sniff_csv(
        ?, all_varchar=true, null_padding=true, comment='', max_line_size=?
    )"""
# The sniffer miscounts fields in prose between quotes, and in 1,5 between semicolons or tabs.
_QUOTED = re.compile(r'(?<![^,;\t|\r\n "])"[^"]*"')
_UNMARKED = str.maketrans(",;\t|\r\n", "______")
_NUMBER = r"[-+$€£ ]{0,3}[\d. ]{0,20}\d,\d[\d,.]{0,20}[ %€]{0,2}"
_COMMA_NUMBER = re.compile(rf"(?<![^;\t\n]){_NUMBER}(?=[;\t])|(?<=[;\t]){_NUMBER}(?=\n)")


def find_layout(path: str, format: str, options: FileOptions, like: Types | None) -> Layout | None:
    """Return a CSV's dialect, header and likely dtypes, or None if the file is empty.

    Where its top can be read in several ways, a ValueError names the option that decides.
    """
    try:
        syntax = _sniff(path, format, options)
        rows = _first_rows(path, syntax, options)
    except UnicodeDecodeError:
        raise not_text(path, options) from None
    if not rows:
        return None
    top, *below = _below_title(rows, padded=True)
    header = options.header
    if header is None:
        header = _is_header(top.cells, [row.cells for row in below], options, like)
    if header is None:
        raise ValueError(
            f"{place(path, options, top.start)} could be a header or a row: "
            f"{shown(syntax.delimiter.join(top.cells))}. "
            f"Say which with {options.spell('header', True)} or {options.spell('header', False)}."
        )
    if not header:  # what looked like a padded title may be a row with missing values
        below = _below_title(rows, padded=False)
        top = below[0]
    names = header_names(top.cells) if header else _positions(len(top.cells), like)
    body = [row.cells for row in below if len(row.cells) == len(names)]
    if like is None and body:
        _check_spaces(path, body[-1], options)
        _check_points(names, body, syntax, options)
    title = _title(path, top.start, options)
    return Layout(syntax, header, title, names, _guesses(names, body, options))


def _check_spaces(path: str, cells: Sequence[str], options: FileOptions) -> None:
    """The sniffer never takes a space for the delimiter."""
    if len(cells) == 1 and not options.delimiter and sum(map(_is_value, cells[0].split())) > 2:
        raise ValueError(
            f"{path!r} has one column, with cells such as {shown(cells[0])}. "
            f"If spaces divide its fields, pass {options.spell('delimiter', ' ')}."
        )


def _check_points(
    names: Sequence[str], body: Sequence[Sequence[str]], syntax: Syntax, options: FileOptions
) -> None:
    """Where spreadsheets write semicolons, 1.250 is usually more than a thousand."""
    if syntax.delimiter != ";" or options.decimal or options.thousands:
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


def header_names(cells: Sequence[str]) -> tuple[str, ...]:
    """Return the column names in a header's cells, made unique as pandas makes them."""
    first = re.sub(r'^#\s*"(.*)"$', r"\1", cells[0])  # a header made into a comment
    return unique_names([first, *cells[1:]])


def _sniff(path: str, format: str, options: FileOptions) -> Syntax:
    with Stream(path, options) as stream:
        blocks = line_blocks(stream, _HEAD, options, last_line_end)
        head = b"".join(block for _, block in islice(blocks, 2))
    if b"\0" in head:
        raise not_text(path, options)
    head = _QUOTED.sub(lambda found: found[0].translate(_UNMARKED), head.decode()).encode()
    lines = [line for line in head.splitlines() if line.strip()][:_ROWS]
    text = b"\n".join(lines).decode() + "\n"
    # The sniffer sees a copy, so that no path or name of the user's comes near a query.
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as copy, duckdb.connect() as database:
        print(_COMMA_NUMBER.sub("0", text), end="", file=copy, flush=True)
        try:
            sniffed, escape = database.execute(_SNIFF, [copy.name, len(head) + _HEAD]).fetchall()[0]
        except duckdb.Error:
            sniffed, escape = None, None
    is_tabbed = format == "tsv" and "\t" in text
    delimiter = options.delimiter or ("\t" if is_tabbed else sniffed if lines else ",")
    if delimiter is None:
        raise ValueError(
            f"{path!r} does not look like a table. Name its {options.name('delimiter')} "
            f"or its {options.name('format')}."
        )
    padded = delimiter != " " and re.search(f'{re.escape(delimiter)} +"[^"]', text) is not None
    return Syntax(delimiter, escape == "\\", padded)


def _first_rows(path: str, syntax: Syntax, options: FileOptions) -> list[Row]:
    """Those that are not blank, with their offsets in the file."""
    rows: list[Row] = []
    with Stream(path, options) as stream:
        for offset, block in line_blocks(stream, _HEAD, options, syntax.last_end):
            filled = (row for row in syntax.rows(block) if any(row.cells))
            for start, end, cells in islice(filled, _ROWS - len(rows)):
                rows.append(Row(offset + start, offset + end, cells))
            if len(rows) >= 20:
                break
    return rows


def _title(path: str, size: int, options: FileOptions) -> bytes:
    with Stream(path, options) as stream:
        return stream.read(size)[:size]


def _below_title(rows: list[Row], padded: bool) -> list[Row]:
    """Without what comes above the table: comments, and lines with few cells."""
    counts = Counter(len(row.cells) for row in rows[len(rows) // 2 :])
    width = max(counts, key=lambda count: (counts[count], count))
    for index, (_, _, cells) in enumerate(rows[:-1]):
        filled = sum(map(bool, cells))
        if len(cells) != width:
            is_title = filled == 1 or 2 * filled <= width or cells[0].startswith("#")
            is_title = is_title or _is_names(rows[index + 1].cells, width)
        else:
            above_names = any(_is_names(row.cells, width) for row in rows[index + 1 : index + 10])
            is_title = padded and not cells[-1] and above_names
            is_title = is_title and _is_sparse(cells, rows[index + 1 :])
        if not is_title:
            return rows[index:]
    return rows[-1:] if len(rows[-1].cells) == width else rows


def _is_sparse(cells: Sequence[str], below: Sequence[Row]) -> bool:
    """Whether it fills at most half of the columns in use. Spreadsheets add unused ones."""
    used = {index for row in below for index, cell in enumerate(row.cells) if cell}
    return 2 * sum(map(bool, cells)) <= len(used)


def _is_names(cells: Sequence[str], width: int) -> bool:
    names = [cell for cell in cells if cell]
    is_full = len(cells) == width and len(names) > 1 and len(set(names)) == len(names)
    return is_full and not any(map(_is_value, names))


def _is_value(cell: str) -> bool:
    """A number or a date in any spelling."""
    return _VALUE.fullmatch(cell) is not None


_VALUE = re.compile(r"[-+−($€£]*\.?\d[-+\d.,:/' eETZ]*[%$€£)]?")


def _is_header(
    first: Sequence[str], below: Sequence[Sequence[str]], options: FileOptions, like: Types | None
) -> bool | None:
    """None where it could be either."""
    if like is not None and like.family == "table":
        if like.header and set(like.kinds) - {like.target} <= set(header_names(first)):
            return True
        if not like.header and len(like.names) - len(first) in (0, 1):
            return False
    missing = missing_words(options)
    rows = [cells for cells in below if len(cells) == len(first) and cells != first]
    columns = [
        [cell for cell in column if cell not in missing] for column in zip(*rows, strict=True)
    ]
    pairs = list(zip(first, columns or [[]] * len(first), strict=True))
    pairs = [(top, column) for top, column in pairs if top not in missing]
    values = [top for top, _ in pairs if _is_value(top)]
    if not values and not any(_holds_values(column) for _, column in pairs):
        return 2 * sum(top in column for top, column in pairs) <= len(pairs)  # names do not recur
    named = [top for top, column in pairs if not _is_value(top) and _holds_values(column)]
    if not values or len(named) > len(values):
        return True
    if options.target in first and not _is_value(str(options.target)):
        return True
    if named or _counts_up(values):
        return None
    return False


def _holds_values(column: Sequence[str]) -> bool:
    return 2 * sum(map(_is_value, column[:20])) > len(column[:20])


def _counts_up(values: Sequence[str]) -> bool:
    """As years do, and the names that pandas gives to the columns of an array."""
    if len(values) < 2 or not values[0].isdecimal() or len(values[0]) > 4:
        return False
    start = int(values[0])
    is_run = list(values) == [str(start + step) for step in range(len(values))]
    return is_run and (len(values) > 3 or start == 0 or start >= 1900)


def _positions(width: int, like: Types | None) -> tuple[str, ...]:
    if like is not None:
        for names in (like.names, tuple(name for name in like.names if name != like.target)):
            if len(names) == width:
                return names
    return tuple(map(str, range(width)))


def _guesses(
    names: Sequence[str], body: Sequence[Sequence[str]], options: FileOptions
) -> dict[str, str]:
    missing, guesses = missing_words(options), {}
    for name, column in zip(names, zip(*body, strict=True), strict=False):
        cells = pa.array([cell for cell in column if cell not in missing], pa.string())
        parsed = numbers.parse_plain(cells, options) if len(cells) else None
        if parsed is not None:
            guesses[name] = "int64" if parsed.type == pa.int64() else "float64"
    return guesses
