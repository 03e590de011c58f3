"""Tells a table's header from the titles above it, and from a first row."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from shmtune.files.dates import DATE_LIKE
from shmtune.files.dialect import usual_width
from shmtune.files.names import unique_names
from shmtune.files.numbers import is_value
from shmtune.files.options import FileOptions
from shmtune.files.request import Types
from shmtune.files.syntax import Row
from shmtune.files.words import missing_words

Cells = Sequence[str]

_YEAR = re.compile(r"(?:19|20)\d\d")
_PLAIN = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)")


def below_title(rows: list[Row], padded: bool) -> list[Row]:
    """Return the rows without what comes above the table: comments, and lines with few cells.

    With `padded`, a title may be filled up with empty cells to the table's width.
    """
    width = usual_width([row.cells for row in rows])
    for index, (_, _, cells) in enumerate(rows[:-1]):
        filled, below = sum(map(bool, cells)), [row.cells for row in rows[index + 1 :]]
        if len(cells) != width:
            if _is_uneven_header(cells, below, width):
                return rows[index:]
            is_title = filled == 1 or 2 * filled <= width or cells[0].startswith("#")
            is_title = is_title or _is_names(below[0], width)
        else:
            above_names = any(_is_names(row, width) for row in below[:9])
            is_title = padded and not cells[-1] and above_names and _is_sparse(cells, below)
        if not is_title:
            return rows[index:]
    return rows[-1:] if len(rows[-1].cells) == width else rows


def _is_uneven_header(cells: Cells, below: Sequence[Cells], width: int) -> bool:
    """Whether it names all fields but R's row names, or but for a delimiter that ends lines."""
    if len(cells) > width and any(cells[width:]):
        return False
    if len(cells) < width - 1 or cells[0].startswith("#") or len(below[0]) != width:
        return False
    columns = zip(*(row for row in below if len(row) == width), strict=True)
    is_above_header = any(
        not is_value(top) and _holds_values(rest) for top, *rest in columns if top
    )
    return _is_names(cells, len(cells)) and not (is_above_header and _is_names(below[0], width))


def has_row_names(header: Cells, below: Sequence[Cells]) -> bool:
    """Tell whether the header is one field short because each row begins with a name of its own."""
    rows = [cells for cells in below if len(cells) == len(header) + 1]
    is_usual = bool(below) and usual_width(below) == len(header) + 1
    return is_usual and any(row[-1] for row in rows) and len({row[0] for row in rows}) == len(rows)


def header_cells(cells: Cells, width: int, row_names: bool) -> list[str]:
    """Return a header's cells, with empty ones added or taken off to fit rows of that width."""
    first = re.sub(r'^#\s*"(.*)"$', r"\1", cells[0])  # a header made into a comment
    named = [*[""] * row_names, first, *cells[1:]]
    return named if any(named[width:]) else [*named, *[""] * width][:width]


def header_names(cells: Cells) -> tuple[str, ...]:
    """Return the column names in a header's cells, made unique as pandas makes them."""
    return unique_names(header_cells(cells, len(cells), False))


def _is_sparse(cells: Cells, below: Sequence[Cells]) -> bool:
    """Whether it fills at most half of the columns in use. Spreadsheets add unused ones."""
    used = {index for row in below for index, cell in enumerate(row) if cell}
    return 2 * sum(map(bool, cells)) <= len(used)


def _is_names(cells: Cells, width: int) -> bool:
    names = [cell for cell in cells if cell]
    is_full = len(cells) == width and len(names) > 1 and len(set(names)) == len(names)
    return is_full and not any(map(is_value, names))


def is_header(
    first: Cells, below: Sequence[Cells], options: FileOptions, like: Types | None
) -> bool | None:
    """Tell whether the first row names the columns, or return None where it could be either."""
    if like is not None and like.family == "table":
        if like.header and set(like.kinds) - {like.target} <= set(header_names(first)):
            return True
        if not like.header and len(like.names) - len(first) in (0, 1):
            return False
    if options.target in first and not is_value(str(options.target)):
        return True
    missing, below = missing_words(options), [row for row in below if len(row) == len(first)]
    rows = [cells for cells in below if cells != first]
    columns = [
        [cell for cell in column if cell not in missing] for column in zip(*rows, strict=True)
    ]
    pairs = list(zip(first, columns or [[]] * len(first), strict=True))
    pairs = [(top, column) for top, column in pairs if top not in missing]
    valued = [(top, column) for top, column in pairs if is_value(top)]
    if not valued and not any(_holds_values(column) for _, column in pairs):
        return _is_header_of_words(first, below, [top in column for top, column in pairs])
    named = [top for top, column in pairs if not is_value(top) and _holds_values(column)]
    if not valued or len(named) > len(valued):
        return True
    values = [top for top, _ in valued]
    has_index = not first[0] and len(values) == len(first) - 1 and all(row[0] for row in below)
    if has_index and (_counts_up(values) or values == ["0"]):  # as pandas writes an array
        return True
    is_years = all(_YEAR.fullmatch(top) for top in values) and len(set(values)) == len(values)
    is_years = is_years and not all(_YEAR.fullmatch(x) for _, column in valued for x in column)
    stands_out = all(_stands_out(top, column) for top, column in valued)
    if stands_out and len(pairs) > len(values) > 1 and (is_years or all(map(_is_date, values))):
        return True
    counts = [column.count(top) for top, column in pairs if not is_value(top)]
    if min(counts, default=0) > 1 and not _counts_up(values):  # its words are values further down
        return False
    return None if named or is_years or stands_out or _counts_up(values) else False


def _is_header_of_words(first: Cells, below: Sequence[Cells], recur: Sequence[bool]) -> bool | None:
    """Names do not come again as values, though a whole header does where files were joined."""
    if any(recur):
        return False if 2 * sum(recur) > len(recur) else None
    others = Counter(map(tuple, below))
    if (count := 1 + others.pop(tuple(first), 0)) == 1:
        return True
    rarest = min(others.values(), default=0)
    follows_itself = any(one == other == first for one, other in pairwise([first, *below]))
    if follows_itself or (count >= max(5, rarest) and 4 * count > len(below)):
        return False
    return None if 1 < rarest <= 2 * count else True


def _holds_values(column: Cells) -> bool:
    return 2 * sum(map(is_value, column[:20])) > len(column[:20])


def _is_date(cell: str) -> bool:
    return re.fullmatch(rf"{DATE_LIKE}|\d{{4}}-\d\d", cell, re.IGNORECASE) is not None


def _stands_out(top: str, column: Cells) -> bool:
    """Whether it is a date above numbers, or further from them than they are from each other."""
    numbers = [float(cell) for cell in column if _PLAIN.fullmatch(cell)]
    if _is_date(top):
        return len(numbers) == len(column) > 0
    if len(set(numbers)) < (1 if _YEAR.fullmatch(top) else 2) or not _PLAIN.fullmatch(top):
        return False
    low, high = min(numbers), max(numbers)
    spread = (high - low) * (1 if len(set(numbers)) > 4 else 10)  # a few show little of the range
    spread = max(high - low, 200) if _YEAR.fullmatch(top) else spread
    return not low - spread <= float(top) <= high + spread


def _counts_up(values: Cells) -> bool:
    """As years do, and the names that pandas gives to the columns of an array."""
    if len(values) < 2 or not values[0].isdecimal() or len(values[0]) > 4:
        return False
    start = int(values[0])
    is_run = list(values) == [str(start + step) for step in range(len(values))]
    return is_run and (len(values) > 3 or start == 0 or start >= 1900)
