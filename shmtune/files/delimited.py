"""Cuts a CSV or TSV shard into blocks of records, and has Arrow parse each."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from shmtune.files.layout import find_layout, header_names
from shmtune.files.names import other_columns
from shmtune.files.options import shown
from shmtune.files.request import Block, Layout, Request
from shmtune.files.streams import Stream, line_blocks, not_text, place
from shmtune.files.words import mask, missing_words

_SERVING = {None: (None,), "int64": ("int64",), "float64": ("int64", "double")}
_WORDS = pa.dictionary(pa.int32(), pa.string())
_CACHED = 1 << 19  # bytes that Arrow parses at a time, so that they stay in the cache


def blocks(request: Request, path: str, wanted: Mapping[str, str | None]) -> Iterator[Block]:
    """Yield a shard's blocks, each of which can be parsed on any thread.

    `wanted` gives each column's likely dtype. Where a block belies one, all come as words.
    """
    layout = request.layout
    assert layout is not None
    size = _block_size(len(layout.names))
    parser = None if layout.header else _Parser(request, layout, path, layout.names, wanted)
    with Stream(path, request.options) as stream:
        for offset, block in line_blocks(stream, size, request.options, layout.syntax.last_end):
            start = 0
            if parser is None:
                start, names = _find_header(request, layout, path, block)
                parser = _Parser(request, layout, path, names, wanted) if names else None
            elif offset == 0 and block.startswith(layout.title):
                start = len(layout.title)
            if parser is not None and start < len(block):
                parse = partial(parser.parse, offset + start, block[start:] if start else block)
                yield Block(stream.position, parse, bool(request.cache) and not _has_hex(block))


def serves(table: Any, wanted: Mapping[str, str | None]) -> bool:
    """Tell whether a block that was parsed by guessed dtypes is as good as one as `wanted`."""
    found = {
        field.name: None if pa.types.is_dictionary(field.type) else str(field.type)
        for field in table.schema
    }
    return all(found[name] in _SERVING[dtype] for name, dtype in wanted.items())


def _has_hex(block: bytearray) -> bool:
    """Arrow takes 0x1f for an integer but not for a float, so such a block cannot be widened."""
    if b"x" not in block and b"X" not in block:
        return False
    pairs = (np.frombuffer(block, "<u2", (len(block) - odd) // 2, odd) for odd in (0, 1))
    return any((half | 0x2000 == int.from_bytes(b"0x", "little")).any() for half in pairs)


def _block_size(n_columns: int) -> int:
    """Each column costs a few calls for each block, so a wide table gets larger blocks."""
    return min(max(n_columns << 17, 2 << 20), 16 << 20)


def _find_header(
    request: Request, layout: Layout, path: str, block: bytearray
) -> tuple[int, tuple[str, ...]]:
    """Where the rows begin, and this shard's order of the columns. No names in a blank block."""
    expected = set(layout.names)
    try:
        filled = (row for row in layout.syntax.rows(block) if any(row.cells))
        for row in islice(filled, 200):
            if set(names := header_names(row.cells)) == expected:
                return row.end, names
    except UnicodeDecodeError:
        raise not_text(path, request.options) from None
    if not block.strip(f'{layout.syntax.delimiter}"\r\n\t '.encode()):
        return len(block), ()
    own = find_layout(path, request.format, replace(request.options, header=True), None)
    if own is None or set(own.names) == expected:
        raise ValueError(f"The shard {path!r} has another delimiter than the first.")
    raise other_columns(path, own.names, layout.names)


class _Parser:
    def __init__(
        self,
        request: Request,
        layout: Layout,
        path: str,
        names: tuple[str, ...],
        wanted: Mapping[str, str | None],
    ) -> None:
        self._options, self._syntax, self._path = request.options, layout.syntax, path
        self._names = names
        # One column at least, to count the rows by.
        wanted = wanted or {names[0]: layout.guesses.get(names[0])}
        self._wanted = list(wanted)
        likely = partial(
            csv.ConvertOptions,
            include_columns=self._wanted,
            column_types={name: dtype or _WORDS for name, dtype in wanted.items()},
            decimal_point=self._options.point,
        )
        self._likely = [likely(null_values=list(missing_words(self._options)))]
        if not self._options.missing:  # checking cells for NA and the like takes a sixth longer
            self._likely.insert(0, likely(null_values=[""]))
        self._all_words = csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))

    def parse(self, offset: int, block: bytearray) -> Any:
        # Arrow drops the \n of a quoted or escaped \r\n that it cuts in two.
        is_risky = b"\r" in block and (b'"' in block or self._syntax.backslash)
        step = len(block) + 1 if is_risky else _CACHED
        for convert in self._likely:
            try:
                table = self._read(block, convert, step).combine_chunks()
            except pa.ArrowInvalid:
                self._likely = self._likely[-1:]
                continue
            if not _blank_rows(table).any():
                return table
            break
        try:
            table = self._read(block, self._all_words, len(block) + 1, self._skip_if_blank)
        except pa.ArrowInvalid as error:
            raise self._fault(offset, block, error) from None
        return table.select(self._wanted).filter(~_blank_rows(table))

    def _read(self, block: bytearray, convert: Any, step: int, on_ragged: Any = None) -> Any:
        read = csv.ReadOptions(use_threads=False, column_names=self._names, block_size=step)
        parse = csv.ParseOptions(
            delimiter=self._syntax.delimiter,
            escape_char="\\" if self._syntax.backslash else False,
            newlines_in_values=True,
            invalid_row_handler=on_ragged if on_ragged and _is_utf8(block) else None,
        )
        return csv.read_csv(pa.py_buffer(self._syntax.unpadded(block)), read, parse, convert)

    def _skip_if_blank(self, row: Any) -> str:
        # Ctrl-Z ends files from old Windows programs.
        return "error" if row.text.strip(self._syntax.delimiter + '" \t\x1a') else "skip"

    def _fault(self, offset: int, block: bytearray, error: Exception) -> ValueError:
        if not _is_utf8(block):
            return not_text(self._path, self._options)
        delimiter = self._syntax.delimiter
        for start, _, cells in self._syntax.rows(block):
            if any(cells) and len(cells) != len(self._names):
                return ValueError(
                    f"{place(self._path, self._options, offset + start)} has {len(cells)} "
                    f"field(s), not {len(self._names)}: {shown(delimiter.join(cells))}. Mend or "
                    f"remove the line, or set {self._options.name('delimiter')} if it is not "
                    f"{delimiter!r}."
                )
        return ValueError(f"{self._path!r} is not a sound table: {str(error)[:200]!r}")


def _is_utf8(block: bytearray) -> bool:
    try:
        block.decode()
    except UnicodeDecodeError:
        return False
    return True


def _blank_rows(table: Any) -> Any:
    """Rows with nothing in any column. Most tables show in their first column that none is."""
    blank = np.ones(table.num_rows, bool)
    for column in table.itercolumns():
        if not blank.any():
            break
        cells = column.combine_chunks()
        if pa.types.is_dictionary(cells.type):
            blank &= _is_blank(cells.dictionary)[cells.indices.to_numpy()]
        else:
            blank &= _is_blank(cells) if cells.type == pa.string() else mask(cells.is_null())
    return blank


def _is_blank(strings: Any) -> Any:
    return mask(pc.equal(pc.utf8_trim_whitespace(strings), ""))
