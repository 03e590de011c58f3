"""Finds a CSV's delimiter and quoting: those under which its first lines make the evenest table."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, product
from typing import NamedTuple

from shmtune.files.dates import DATE_LIKE
from shmtune.files.numbers import is_value
from shmtune.files.options import FileOptions, note, shown
from shmtune.files.streams import Stream, last_line_end, line_blocks, place
from shmtune.files.syntax import Aligned, Syntax
from shmtune.files.words import missing_words

HEAD = 1 << 18  # bytes
ROWS = 200

# The comma in 1,5 between semicolons or tabs is no delimiter.
_NUMBER = r"[-+$€£ ]{0,3}[\d. ]{0,20}\d,\d[\d,.]{0,20}[ %€]{0,2}"
_COMMA_NUMBER = re.compile(rf"(?<![^;\t\r\n]){_NUMBER}(?=[;\t])|(?<=[;\t]){_NUMBER}(?=[\r\n])")
_WIDE_GAP = re.compile(r'\S {2,}\S|" ["\d]|\d "')
_PACKED = re.compile(r"[\d.] {2,}[-+.]?\d|^\S*\d\.\d\S*(?: [-+]?[\d.]+){2}")  # numbers in one cell


class _Fit(NamedTuple):
    """Says how well a syntax fits the first lines."""

    syntax: Syntax
    share: float  # of the rows, those that have the usual number of fields
    width: int
    rows: list[list[str]]  # those rows


def sniff(path: str, options: FileOptions) -> Syntax:
    """Return the file's syntax, or raise ValueError if its fields cannot be told apart."""
    with Stream(path, options) as stream:
        blocks = line_blocks(stream, HEAD, options, last_line_end)
        head = b"".join(block for _, block in islice(blocks, 2))
    text = head.decode()
    marks = [mark for mark in ",;\t|" if mark in text]
    if options.delimiter or (options.format == "tsv" and "\t" in marks):
        marks = [options.delimiter or "\t"]
    if ";" in text or "\t" in text:
        text = _COMMA_NUMBER.sub("0", text)
    fits = [_fit(_quoting(mark, head, options), text.encode()) for mark in marks or ","]
    best = max(fits, key=lambda f: (f.width > 1, f.share, f.syntax.delimiter == "\t", f.width))
    if best.width == 1:  # a delimiter that only some lines have is text, unless the first has it
        first = text.lstrip().partition("\n")[0]
        best = next((fit for fit in fits if fit.syntax.delimiter in first), None) or _fit(
            _quoting(options.delimiter or ",", head, options), head
        )
    if options.delimiter == " " and best.share < 1:
        return max([best, *_spaced(head, options)], key=lambda fit: fit.share).syntax
    syntax = None if options.delimiter else _spaces_instead(path, head, best, options)
    return _without_stray_quotes(path, head, syntax or best.syntax, options)


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    """Return the most common number of cells in the later rows, where no title is."""
    counts = Counter(map(len, rows[len(rows) // 2 :]))
    return max(counts, key=lambda count: (counts[count], count), default=1)


def _fit(syntax: Syntax, head: bytes) -> _Fit:
    rows = list(islice((row.cells for row in syntax.rows(head) if any(row.cells)), ROWS))
    width = usual_width([cells for cells in rows if not cells[0].startswith("#")] or rows)
    rows = [cells for cells in rows if len(cells) == width or not cells[0].startswith("#")]
    even = [cells for cells in rows if len(cells) == width]
    return _Fit(syntax, len(even) / max(len(rows), 1), width, even)


def _quoting(delimiter: str, head: bytes, options: FileOptions) -> Syntax:
    if options.quotes is False:
        return Syntax(delimiter, quoted=False)
    backslash = {False, b'\\"' in head}
    padded = {False, delimiter != " " and b' "' in head}
    ways = [Syntax(delimiter, *way) for way in sorted(product(backslash, padded))]
    return max(ways, key=lambda way: way.well_quoted(head)) if ways[1:] else ways[0]


def _spaced(head: bytes, options: FileOptions) -> list[_Fit]:
    """The ways in which spaces can divide fields, the likeliest first."""
    single = _fit(_quoting(" ", head, options), head)
    quoting = {"backslash": single.syntax.backslash, "quoted": single.syntax.quoted}
    aligned = [_fit(replace(Aligned(gap=gap), **quoting), head) for gap in (1, 2)]  # type: ignore[arg-type]
    # As R writes them, with single spaces, texts between quotes may hold line breaks.
    is_like_r = head.startswith(b'"') and single.width == aligned[0].width
    fits = [single, *aligned] if is_like_r else [*aligned, single]
    return [fit for fit in fits if fit.width > 1]


def _spaces_instead(path: str, head: bytes, best: _Fit, options: FileOptions) -> Syntax | None:
    """A syntax of spaces, if that makes a table of what would be one column or uneven rows."""
    mark = best.syntax.delimiter
    is_packed = (best.width == 1 or mark == "\t") and _mostly(
        [any(map(_PACKED.search, cells)) for cells in best.rows]
    )
    if best.width > 1 and not is_packed and (best.share == 1 or mark == "\t"):
        return None
    lines = [line.strip() for line in head.decode().splitlines()[:ROWS] if line.strip()]
    has_gaps = _mostly([bool(_WIDE_GAP.search(line)) for line in lines])
    if best.width == 1 and lines and " " not in lines[0] and not is_packed:  # one column's name
        has_gaps = False
    fits = [fit for fit in _spaced(head, options) if fit.width > best.width]
    fit = max(fits, key=lambda fit: (fit.share, _fits_header(fit, head)), default=None)
    if fit is None or fit.share <= 0.5:
        is_table = False
    elif best.width > 1:
        keeps_marks = any(cell.endswith(mark) for cell in fit.rows[-1])
        is_table = (has_gaps or is_packed) and fit.share >= best.share and not keeps_marks
    else:
        n_values = sum(map(is_value, fit.rows[-1]))
        is_even = fit.share == 1 and (n_values > 0 or fit.width > 2)
        is_table = has_gaps or is_even or (fit.width > 2 and 2 * n_values > fit.width)
        is_table = is_table and not re.fullmatch(DATE_LIKE, lines[-1], re.IGNORECASE)
    if fit is not None and is_table:
        note(f"{path!r} is read as {fit.width} columns with spaces between them.")
        return fit.syntax
    has_header = not any(map(is_value, " ".join(best.rows[0]).split())) if best.rows else False
    if (is_packed and not has_header) or (has_gaps and best.width == 1 and fit is not None):
        raise ValueError(
            f"{path!r} has lines such as {shown(lines[-1])}, which seem to have spaces between "
            "columns, but not the same number of columns. Put quotes around texts with spaces, and "
            "fill empty cells with NA. If spaces do not separate the columns, "
            f"pass {options.spell('delimiter', mark)}."
        )
    return None


def _fits_header(fit: _Fit, head: bytes) -> bool:
    """Whether the first line names all fields, or all but the rows' own names."""
    return fit.width - len(next(fit.syntax.rows(head)).cells) in (0, 1)


def _mostly(answers: Sequence[bool]) -> bool:
    return 2 * sum(answers) > len(answers)


def _without_stray_quotes(path: str, head: bytes, syntax: Syntax, options: FileOptions) -> Syntax:
    """Quotes are text if they would join rows, and enclose no cell elsewhere."""
    if options.quotes is not None or next(syntax.spanning(head), None) is None:
        return syntax
    bare = _fit(replace(syntax, quoted=False, backslash=False, padded=False), head)
    if bare.width == 1 or any(re.fullmatch(r'".*"', cell) for cells in bare.rows for cell in cells):
        return syntax
    missing = missing_words(options)
    numeric = [
        at
        for at, column in enumerate(zip(*_fit(syntax, head).rows[1:], strict=True))
        if any(map(is_value, column)) and all(is_value(cell) or cell in missing for cell in column)
    ]
    if (start := joined_rows(syntax, head, bare.width, numeric, options)) is None:
        return syntax
    note(
        f"{place(path, options, start)}: a quote would join several rows into one, so quotes are "
        f"read as text. If it is one row, pass {options.spell('quotes', True)}."
    )
    return bare.syntax


def joined_rows(
    syntax: Syntax,
    block: bytes | bytearray,
    width: int,
    numeric: Sequence[int],
    options: FileOptions,
) -> int | None:
    """Return the offset of the first record whose lines would each be a row but for its quotes.

    Such a line has `width` fields, with numbers at the positions `numeric`.
    """
    missing, mark = missing_words(options), syntax.delimiter
    has_tabs = mark == "\t" or (width == 1 and options.format == "tsv")
    spanning = list(syntax.spanning(block))
    n_other_lines = len(block.splitlines()) - sum(len(text.splitlines()) for _, text in spanning)
    if len(spanning) > max(2, n_other_lines) and all(
        syntax.well_quoted(text) == len(text) for _, text in spanning
    ):
        return None  # slips are not the rule
    alike = []
    for start, record in spanning:
        lines = [line for line in record.splitlines() if line.strip()]
        if len(lines) < 2 or any(line.count(mark.encode()) != width - 1 for line in lines):
            continue
        rows = [line.decode(errors="replace").split(mark) for line in lines]
        cells = [row[at].strip() for row in rows for at in numeric if at < width]
        if cells and all(is_value(cell) or cell in missing for cell in cells):
            return start
        if not cells and (has_tabs or (width > 1 and len(lines) > 3)):
            alike.append(start)
    # Without numbers to go by, some of many texts have the delimiters of rows by chance.
    return alike[0] if alike and 2 * len(alike) >= len(spanning) else None
