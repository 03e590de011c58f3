"""Cuts a CSV, a TSV or a sheet into blocks of records, and has Arrow parse each."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, takewhile
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from shmtune.files import totals
from shmtune.files.dialect import ROWS, joined_rows
from shmtune.files.header import header_cells
from shmtune.files.layout import find_layout
from shmtune.files.names import other_columns, unique_names
from shmtune.files.numbers import is_value
from shmtune.files.options import shown
from shmtune.files.request import Block, Layout, Request
from shmtune.files.streams import Stream, is_utf8, line_blocks, not_text, place
from shmtune.files.words import mask, missing_words

_SERVING = {None: (None,), "int64": ("int64",), "float64": ("int64", "double")}
_WORDS = pa.dictionary(pa.int32(), pa.string())
# Whole numbers come as text first, since Arrow would take 007 for 7 and 0x1f for 31.
_PARSED_AS = {None: _WORDS, "int64": pa.string(), "float64": pa.float64()}
_CACHED = 1 << 19  # bytes that Arrow parses at a time, so that they stay in the cache
_BLANK = '"\r\n\t \x1a'  # Ctrl-Z ends files from old Windows programs


class _Text(NamedTuple):
    """Holds some whole records of a shard, below its header."""

    header: Sequence[str] | None  # its cells, in this shard's order
    offset: int
    records: bytearray
    position: int  # bytes of the stored shard read so far


def blocks(request: Request, path: str, wanted: Mapping[str, str | None]) -> Iterator[Block]:
    """Yield a shard's blocks, each of which can be parsed on any thread.

    `wanted` gives each column's likely dtype. Where a block belies one, it comes as words.
    """
    layout = request.layout
    assert layout is not None
    filled = re.compile(b"[^%b]" % re.escape((layout.syntax.delimiter + _BLANK).encode()))
    texts = _texts(request, layout, path)
    if (held := next(texts, None)) is None:
        return
    parser = _Parser(request, layout, path, held.header, wanted)
    for text in texts:  # one is held back, since the last row may be none of the table's
        if filled.search(text.records):
            yield Block(held.position, partial(parser.parse, held.offset, held.records))
            held = text
        else:
            held.records.extend(text.records)
    notes = _trim_end(request, layout, path, held)
    yield Block(held.position, partial(parser.parse, held.offset, held.records), notes)


def serves(table: Any, wanted: Mapping[str, str | None]) -> bool:
    """Tell whether a block that was parsed by guessed dtypes is as good as one as `wanted`."""
    return all(
        (None if pa.types.is_dictionary(field.type) else str(field.type))
        in _SERVING[wanted[field.name]]
        for field in table.schema
        if field.name in wanted
    )


def _block_size(n_columns: int) -> int:
    """Each column costs a few calls for each block, so a wide table gets larger blocks."""
    return min(max(n_columns << 17, 2 << 20), 16 << 20)


def _texts(request: Request, layout: Layout, path: str) -> Iterator[_Text]:
    size, header = _block_size(len(layout.names)), None
    with Stream(path, request.options) as stream:
        for offset, block in line_blocks(stream, size, request.options, layout.syntax.last_end):
            start = 0
            if layout.header and header is None:
                start, header = _find_header(request, layout, path, block)
            elif offset == 0 and block.startswith(layout.title):
                start = len(layout.title)
            del block[:start]
            if block:
                yield _Text(header, offset + start, block, stream.position)


def _find_header(
    request: Request, layout: Layout, path: str, block: bytearray
) -> tuple[int, Sequence[str] | None]:
    """Where the rows begin, and this shard's header. A blank block has none."""
    keys = set(request.partitions.keys)  # a shard may have them, or leave them to its folder
    expected = set(layout.names) - keys
    try:
        filled = (row for row in layout.syntax.rows(block) if any(row.cells))
        for row in islice(filled, ROWS):
            width = len(expected) + len(keys.intersection(row.cells))
            cells = header_cells(row.cells, width, layout.row_names)
            if set(unique_names(cells)) - keys == expected:
                return row.end, cells
    except UnicodeDecodeError:
        raise not_text(path, request.options) from None
    if not block.strip((layout.syntax.delimiter + _BLANK).encode()):
        return len(block), None
    own = find_layout(path, replace(request.options, header=True), None)
    if own is None or set(own[0].names) - keys == expected:
        raise ValueError(
            f"{path!r} has another delimiter than the first file. Save them all with the same one."
        )
    raise other_columns(path, own[0].names, layout.names)


def _trim_end(request: Request, layout: Layout, path: str, last: _Text) -> tuple[str, ...]:
    """Take a row of sums and any empty rows off a shard's last block, and return what to say."""
    syntax, options, records = layout.syntax, request.options, last.records
    filled = records.rstrip((syntax.delimiter + _BLANK).encode())
    start = syntax.last_end(filled)
    if not is_utf8(records[start:]) or not (rows := list(syntax.rows(records[start:]))):
        return ()
    notes: tuple[str, ...] = ()
    end, cells = start + rows[0].end, rows[0].cells
    names = layout.names if last.header is None else unique_names(last.header)
    row = dict(zip(names, cells, strict=True)) if len(cells) == len(names) else {}
    if claimed := totals.claimed_sums(row, options):
        parser = _Parser(request, layout, path, last.header, dict.fromkeys(claimed))
        stop = last.offset + start
        texts = takewhile(lambda text: text.offset < stop, _texts(request, layout, path))
        above = (parser.parse(text.offset, text.records[: stop - text.offset]) for text in texts)
        if totals.holds_sums(claimed, above, options):
            said = shown(syntax.delimiter.join(cells))
            end, notes = start, (f"Left out the last row, which holds the sums: {said}.",)
    if filled and (notes or path == request.shards[-1]):
        records[end:] = b"\n"
    return notes


class _Parser:
    def __init__(
        self,
        request: Request,
        layout: Layout,
        path: str,
        header: Sequence[str] | None,
        wanted: Mapping[str, str | None],
    ) -> None:
        self._options, self._syntax, self._path = request.options, layout.syntax, path
        self._names = names = layout.names if header is None else unique_names(header)
        self._numeric = [at for at, name in enumerate(names) if name in layout.guesses]
        # What rows that are no records hold. Only a header with words cannot also be a record.
        self._skipped = [] if self._options.empty_rows else [dict.fromkeys(names, "")]
        self._header = dict(zip(names, header or (), strict=False))
        if len(self._header) > 1 and any(cell and not is_value(cell) for cell in header or ()):
            self._skipped.append(self._header)
        wanted = {name: wanted[name] for name in names if name in wanted}
        # One column at least, to count the rows by.
        self._wanted = wanted or {names[0]: layout.guesses.get(names[0])}
        self._missing = pa.array(missing_words(self._options), pa.string())
        likely = partial(
            csv.ConvertOptions,
            include_columns=list(self._wanted),
            column_types={name: _PARSED_AS[dtype] for name, dtype in self._wanted.items()},
            decimal_point=self._options.point,
        )
        self._likely = [likely(null_values=self._missing.to_pylist())]
        if not self._options.missing:  # checking cells for NA and the like takes a sixth longer
            self._likely.insert(0, likely(null_values=[""]))
        self._all_words = csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))

    def parse(self, offset: int, block: bytearray) -> Any:
        try:
            table = self._as_guessed(block)
            table = self._as_words(block) if table is None else table
        except (pa.ArrowInvalid, UnicodeDecodeError) as error:
            raise self._fault(offset, block, error) from None
        if b'"' in block and _n_lines(block) > table.num_rows:
            self._check_quotes(offset, block)
        return table

    def _as_guessed(self, block: bytearray) -> Any:
        """None if a cell is no float where one should be, or if some row may be no record."""
        # Arrow drops the \n of a quoted or escaped \r\n that it cuts in two.
        is_risky = b"\r" in block and (b'"' in block or self._syntax.backslash)
        for convert in self._likely:
            try:
                table = self._read(block, convert, None if is_risky else _CACHED).combine_chunks()
            except pa.ArrowInvalid:
                self._likely = self._likely[-1:]
                continue
            if any(_rows_like(table, cells).any() for cells in self._skipped):
                return None
            columns = [
                _whole_numbers(column, self._missing) if column.type == pa.string() else column
                for column in table.columns
            ]
            return pa.table(columns, table.column_names)
        return None

    def _as_words(self, block: bytearray) -> Any:
        table = self._read(block, self._all_words, None, self._skip_if_blank)
        for cells in self._skipped:
            if (found := _rows_like(table, cells)).any():
                table = table.filter(~found)
                if cells is self._header:
                    said = f"Left out rows that repeat the header, in {self._path!r}."
                    table = table.replace_schema_metadata({"note": said})
        return table.select(list(self._wanted))

    def _read(self, block: bytearray, convert: Any, step: int | None, on_ragged: Any = None) -> Any:
        text, syntax = self._syntax.for_arrow(block)
        read = csv.ReadOptions(
            use_threads=False, column_names=self._names, block_size=step or len(text) + 1
        )
        parse = csv.ParseOptions(
            delimiter=syntax.delimiter,
            quote_char=syntax.quoted and '"',
            escape_char=syntax.backslash and "\\",
            newlines_in_values=b'"' in text or syntax.backslash,
            invalid_row_handler=on_ragged if on_ragged and is_utf8(block) else None,
        )
        return csv.read_csv(pa.py_buffer(text), read, parse, convert)

    def _skip_if_blank(self, row: Any) -> str:
        return "error" if row.text.strip(self._syntax.delimiter + _BLANK) else "skip"

    def _check_quotes(self, offset: int, block: bytearray) -> None:
        options = self._options
        if options.quotes is None and options.format != "xlsx":
            start = joined_rows(self._syntax, block, len(self._names), self._numeric, options)
            if start is not None:
                raise ValueError(
                    f"{place(self._path, options, offset + start)}: a quote is not closed on this "
                    "line, so the rows below it would become part of one cell. Pass "
                    f"{options.spell('quotes', False)} if quotes are ordinary text, or "
                    f"{options.spell('quotes', True)} if the cell really spans those lines."
                )

    def _fault(self, offset: int, block: bytearray, error: Exception) -> ValueError:
        if not is_utf8(block):
            return not_text(self._path, self._options)
        delimiter, options = self._syntax.delimiter, self._options
        for start, end, cells in self._syntax.rows(block):
            if any(cells) and len(cells) != len(self._names):
                fix = f"set {options.name('delimiter')} if it is not {delimiter!r}"
                if self._syntax.quoted and len(block[start:end].splitlines()) > 1:
                    fix = f"pass {options.spell('quotes', False)} if its quotes are text"
                elif delimiter == " " and not options.delimiter:
                    fix = f"pass {options.spell('delimiter', ' ')} if each space ends a field"
                return ValueError(
                    f"{place(self._path, options, offset + start)} has {len(cells)} "
                    f"field(s), not {len(self._names)}: {shown(delimiter.join(cells))}. Fix or "
                    f"remove the line, or {fix}."
                )
        return ValueError(
            f"{self._path!r} cannot be read as a table: {str(error)[:200]!r}. If it is no CSV "
            f"file, set {options.name('format')}. If it is, check its delimiter and quotes."
        )


def _n_lines(block: bytearray) -> int:
    text = np.frombuffer(block, np.uint8)
    return max(int(np.count_nonzero(text == end)) for end in b"\r\n" if end in block)


def _whole_numbers(strings: Any, missing: Any) -> Any:
    """The strings as integers, or as words if one is no integer or begins as 007 and 0x1f do."""
    try:
        cells, values = strings, strings.cast(pa.int64())
    except pa.ArrowInvalid:
        cells = pc.ascii_trim_whitespace(strings)
        cells = pc.if_else(pc.is_in(cells, missing), pa.scalar(None, pa.string()), cells)
        try:
            values = cells.cast(pa.int64())
        except pa.ArrowInvalid:
            return strings.dictionary_encode()
    is_padded = pc.and_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), 1))
    return strings.dictionary_encode() if pc.any(is_padded).as_py() else values


def _rows_like(table: Any, row: Mapping[str, str]) -> NDArray[np.bool_]:
    """The rows that may hold just these cells. Most tables' first column shows that none does."""
    found = np.ones(table.num_rows, bool)
    for name, column in zip(table.column_names, table.itercolumns(), strict=True):
        if not found.any():
            break
        cells = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        text = row[name]
        if pa.types.is_dictionary(cells.type):
            found &= _equal(cells.dictionary, text)[cells.indices.to_numpy()]
        elif cells.type == pa.string():
            found &= _equal(cells, text)
        elif not is_value(text):
            found &= mask(cells.is_null())
    return found


def _equal(strings: Any, text: str) -> NDArray[np.bool_]:
    """Where files were joined, a byte-order mark may come before each header."""
    strings = pc.utf8_ltrim(strings, "\ufeff") if text else strings
    return mask(pc.equal(pc.utf8_trim_whitespace(strings), text))
