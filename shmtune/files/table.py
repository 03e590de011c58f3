"""Implements the steps of loading for tables: every format with named columns."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from shmtune.files import arff, delimited, json_records, numbers, parquet, tfrecord
from shmtune.files.block_cache import CachedBlock, compact, drain
from shmtune.files.column_stats import ColumnStats, stats_of
from shmtune.files.convert import Arrays, convert
from shmtune.files.frame import Frame
from shmtune.files.layout import find_layout
from shmtune.files.meter import Meter
from shmtune.files.names import UNNAMED, ColumnChoice, choose, listed, other_columns
from shmtune.files.options import FileOptions, note, shown
from shmtune.files.request import Block, Request, Types
from shmtune.files.sink import Sink, Spans, changed
from shmtune.files.threads import map_ahead
from shmtune.files.type_inference import Column, infer_column, kind_of

FAMILY = "table"

_MOST_NOTES = 3  # of those that each shard may have
# A month written as 01 is no code.
_CALENDAR = re.compile(r"(?i)(?:^|[_ .])(?:year|month|week|day|hour|minute|second)s?$")
_Blocks = Callable[[Request, str, Mapping[str, str | None]], Iterator[Block]]
_BLOCKS: dict[str, _Blocks] = {
    "csv": delimited.blocks,
    "tsv": delimited.blocks,
    "xlsx": delimited.blocks,
    "json": json_records.blocks,
    "arff": arff.blocks,
    "parquet": parquet.blocks,
    "tfrecord": tfrecord.blocks,
}


@dataclass
class TableScan:
    rows: int = 0
    column_stats: dict[str, ColumnStats] = field(default_factory=dict)
    index_bytes: int = 0
    notes: set[str] = field(default_factory=set)

    def add(self, other: "TableScan") -> None:
        self.rows += other.rows
        self.notes |= other.notes
        for name, stats in other.column_stats.items():
            self.column_stats.setdefault(name, ColumnStats()).add(stats)


@dataclass(frozen=True)
class TableSchema:
    """Gives the type of each column, and the number of rows in each shard."""

    rows: tuple[int, ...]
    columns: tuple[Column, ...]  # the target last
    has_target: bool
    types: Types
    index_bytes: tuple[int, ...]  # by shard
    options: FileOptions  # with any decimal mark that the scan has found

    def bytes_of(self, index: int) -> int:
        row_bytes = sum(column.row_bytes for column in self.columns)
        return self.rows[index] * row_bytes + self.index_bytes[index]

    @property
    def nbytes(self) -> int:
        row_bytes = sum(column.row_bytes for column in self.columns)
        return sum(self.rows) * row_bytes + sum(self.index_bytes)


class TableChunk(NamedTuple):
    rows: int
    arrays: Arrays
    labels: Any = None  # the whole shard's part of the frame's index, in a piece of no rows


def prepare(request: Request) -> Request:
    """Choose the columns from the first shard's top, so that a misspelt name fails at once."""
    if request.format in ("tfrecord", "json"):  # any record may bring a new column
        return request
    if request.format == "parquet":
        names, index = parquet.columns_and_index(request.shards[0])
        return _chosen(replace(request, index=index), names)
    if request.format == "arff":
        names, text = arff.columns_and_text(request.shards[0], request.options)
        return _chosen(request if request.like else replace(request, as_text=text), names)
    for path in request.shards:
        if found := find_layout(path, request.options, request.like):
            return _chosen(replace(request, layout=found[0], options=found[1]), found[0].names)
    raise ValueError(f"{request.shards[0]!r} is empty. Check that it was written completely.")


def _chosen(request: Request, names: tuple[str, ...]) -> Request:
    keys = (key for key in request.partitions.keys if key not in names)
    request = replace(request, names=(*names, *keys))
    columns, _, as_text, verbatim, _ = _choice(request)
    return replace(request, columns=columns, as_text=as_text | request.as_text, verbatim=verbatim)


def _choice(request: Request) -> ColumnChoice:
    layout, path = request.layout, request.shards[0]
    unused = layout.unused if layout and layout.names == request.names else 0
    return choose(request.names, request.options, request.like, path, request.fields, unused)


def scan(request: Request, path: str, meter: Meter) -> TableScan:
    """Count a shard's rows, and gather statistics of the columns whose type is not yet known."""
    known = _known_dtypes(request, path)
    guesses = request.layout.guesses if request.layout else {}
    unknown = [name for name in request.columns if name not in known]
    wanted = {
        name: None if name in request.as_text else guesses.get(name)
        for name in (request.columns if request.cache else unknown)
    }
    known_bytes = sum(np.dtype(dtype).itemsize for dtype in known.values())

    def look(block: Block) -> tuple[int, TableScan, Any]:
        own = block.decode()
        table = request.partitions.added(own, path)
        names = set(table.column_names).intersection(unknown) if request.names else None
        column_stats = {
            name: stats_of(table[name], name, request)
            for name in table.column_names
            if names is None or name in names
        }
        said = (own.schema.metadata or {}).get(b"note", b"").decode()
        part = TableScan(table.num_rows, column_stats, notes={*block.notes, said} - {""})
        keep = request.cache and delimited.serves(own, wanted)
        return block.position, part, compact(own) if keep else None

    found, cached = TableScan(), deque[CachedBlock]()
    blocks = _BLOCKS[request.format](request, path, wanted)
    for position, part, table in map_ahead(look, blocks, request.threads):
        found.add(part)
        kept = (
            stats for name, stats in part.column_stats.items() if name not in request.options.drop
        )
        loaded = part.rows * known_bytes + sum(stats.least_bytes(part.rows) for stats in kept)
        meter.advance(path, position, loaded)
        if request.cache and table is not None:
            table = table if request.cache.admits(table.get_total_buffer_size(), loaded) else None
        cached.append(CachedBlock(position, table))
    if request.cache:
        request.cache.put(path, cached)
    if found.rows:
        found.column_stats |= {
            name: ColumnStats({dtype}, found.rows) for name, dtype in known.items()
        }
        found.index_bytes = parquet.index_bytes(request, path) if request.kept_index else 0
    return found


def _known_dtypes(request: Request, path: str) -> dict[str, str]:
    """Columns that need no statistics. Text that begins with decimals is floats or wrong."""
    dtypes = parquet.known_dtypes(request, path) if request.format == "parquet" else {}
    if request.layout:
        dtypes = {name: dtype for name, dtype in request.layout.guesses.items() if dtype != "int64"}
    parsed = (name for name in request.columns if name not in request.as_text)
    return {name: dtypes[name] for name in parsed if name in dtypes}


def merge(request: Request, scans: Sequence[TableScan]) -> TableSchema | Request:
    """Return the schema, or a request to scan again if some text was taken for numbers."""
    whole = TableScan()
    for part in scans:
        whole.add(part)
    if not request.names:
        _check_features(request, scans, whole)
        expected = set(request.like.kinds) - {request.like.target} if request.like else set()
        absent = expected if expected & set(whole.column_stats) else set()  # as good as never set
        if lacking := sorted(absent - whole.column_stats.keys()):
            note(f"No record has {listed(lacking)}, so those values are missing.")
        names = [*whole.column_stats, *lacking]
        request = _chosen(request, tuple(sorted(names) if request.format == "tfrecord" else names))
    if not request.parses_text:
        _check_kinds(request, scans)
    choice = _choice(request)
    target = choice.target
    column_stats = {name: whole.column_stats.get(name, ColumnStats()) for name in request.columns}
    if (options := _with_decimal_comma(request, column_stats)) != request.options:
        return replace(request, options=options)
    for name, stats in column_stats.items():
        if name in choice.numbers or _CALENDAR.search(name):
            stats.padded = False
    columns = [
        infer_column(name, stats, whole.rows, request)
        for name, stats in column_stats.items()
        # Spreadsheets export unused columns.
        if not (name.startswith(UNNAMED) and stats == ColumnStats())
        or name == target
        or request.like
    ]
    text = {column.name for column in columns if column.kind == "text"}
    if any(column_stats[name].n_values for name in text):
        _note_codes(request, {name: column_stats[name] for name in request.columns if name in text})
        return replace(request, as_text=request.as_text | text)
    columns.sort(key=lambda column: column.name == target)
    if target is not None and columns[-1].width > 1:
        raise ValueError(
            f"The target {shown(target)} holds lists. Choose a column with one value in each row."
        )
    types = _types(request, columns, target)
    for said in sorted(whole.notes)[:_MOST_NOTES]:
        note(said)
    if coded := sorted(types.verbatim - request.verbatim):
        note(
            f"NA is read as a value in {listed(coded)}, whose other values are two-letter codes. "
            f"If it marks a missing value, pass {options.spell('missing', ['NA'])}."
        )
    rows, index_bytes = zip(*((part.rows, part.index_bytes) for part in scans), strict=True)
    return TableSchema(rows, tuple(columns), target is not None, types, index_bytes, options)


def _with_decimal_comma(request: Request, column_stats: Mapping[str, ColumnStats]) -> FileOptions:
    """Between semicolons, the first 71,5 may come below the rows that the layout has seen."""
    parsed = {name: stats for name, stats in column_stats.items() if name not in request.as_text}
    has_floats = any("float64" in stats.dtypes for stats in parsed.values())
    if has_floats or request.layout is None or request.layout.syntax.delimiter != ";":
        return request.options
    words = {
        name: stats.counted[0]["word"].combine_chunks()
        for name, stats in parsed.items()
        if stats.counted
    }
    return numbers.with_decimal_comma(words, request.options)


def _note_codes(request: Request, text: Mapping[str, ColumnStats]) -> None:
    coded = [name for name, stats in text.items() if stats.padded and not stats.counted]
    if coded := [name for name in coded if name not in request.as_text]:
        note(
            f"Read as text, to keep their leading zeros: {listed(coded)}. "
            f"If they are numbers, pass {request.options.spell('number', coded[:3])}."
        )


def _check_features(request: Request, scans: Sequence[TableScan], whole: TableScan) -> None:
    """Refuse a shard that lacks a feature, unless chance can explain it as missing values."""
    if not whole.column_stats:
        what = "record with a key" if request.format == "json" else "tf.Example with a feature"
        raise ValueError(
            f"{request.shards[0]!r} has no {what}, so it has no columns. Check that it is the "
            f"right file, and that its format is {request.format}."
        )
    filled = [pair for pair in zip(request.shards, scans, strict=True) if pair[1].rows]
    first = filled[0][1]
    for path, part in filled[1:]:
        for has, lacks in ((first, part), (part, first)):
            extra = [
                stats for name, stats in has.column_stats.items() if name not in lacks.column_stats
            ]
            always = [stats for stats in extra if stats.n_filled() >= has.rows]
            renamed = lacks.column_stats.keys() - has.column_stats.keys()
            if always and (min(has.rows, lacks.rows) >= 20 or (renamed and has.rows > 1)):
                raise other_columns(path, part.column_stats, first.column_stats)


def _check_kinds(request: Request, scans: Sequence[TableScan]) -> None:
    """In a format with types, shards must agree on them."""
    for name in set(request.columns) - request.as_text:
        seen: dict[str, str] = {}
        for path, part in zip(request.shards, scans, strict=True):
            stats = part.column_stats.get(name, ColumnStats())
            for kind in [*map(kind_of, stats.dtypes), *["word"] * bool(stats.counted)]:
                seen.setdefault(kind, path)
        if len(seen) > 1:
            said = " but ".join(f"{kind}s in {path!r}" for kind, path in seen.items())
            raise ValueError(
                f"Column {shown(name)} holds {said}. "
                f"Read it as text with {request.options.spell('text', [name])}."
            )


def _types(request: Request, columns: Sequence[Column], target: str | None) -> Types:
    text = (column for column in columns if column.kind == "text" and request.layout)
    with_na = {column.name for column in text if "NA" in column.levels.categories}
    return Types(
        family="table",
        kinds={column.name: column.kind for column in columns},
        target=target,
        names=request.names,
        widths={column.name: column.width for column in columns if column.width > 1},
        date_orders={column.name: column.date_order for column in columns if column.date_order},
        verbatim=request.verbatim | with_na,
        header=request.layout is None or request.layout.header,
    )


def read(request: Request, schema: TableSchema, path: str, meter: Meter) -> Iterator[TableChunk]:
    """Yield a shard's rows converted to the schema's types, and then its part of any index."""
    text = frozenset(column.name for column in schema.columns if column.kind == "text")
    # A word that marks a missing value is none of its column's levels, and so needs no check.
    request = replace(request, as_text=text, verbatim=text, options=schema.options)
    guesses = request.layout.guesses if request.layout else {}
    wanted = {
        column.name: column.dtype.name
        if column.kind == "number" and column.name in guesses
        else None
        for column in schema.columns
    }

    def decode(block: Block) -> tuple[int, TableChunk]:
        if request.cache:  # each thread that has freed part of a block must give it back itself
            pa.default_memory_pool().release_unused()
        table, arrays = request.partitions.added(block.decode(), path), []
        found = dict(zip(table.column_names, table.columns, strict=True))
        absent = pa.chunked_array([pa.nulls(table.num_rows)])
        for column in schema.columns:
            arrays += convert(found.get(column.name, absent), column, request, path)
        return block.position, TableChunk(table.num_rows, arrays)

    for position, piece in map_ahead(decode, _again(request, path, wanted), request.threads):
        meter.advance(path, position)
        yield piece
    if request.kept_index:
        yield TableChunk(0, [], parquet.read_index(request, path))


def _again(request: Request, path: str, wanted: Mapping[str, str | None]) -> Iterator[Block]:
    """The shard's blocks, from the cache where those serve, and otherwise from the file."""
    cached = request.cache.take(path) if request.cache else deque()

    def serves(kept: CachedBlock) -> bool:
        return kept.table is not None and delimited.serves(kept.table, wanted)

    def as_block(kept: CachedBlock) -> Block:
        return Block(kept.position, lambda: kept.table)

    if cached and all(map(serves, cached)):
        yield from map(as_block, drain(cached))
        return
    rest = drain(cached)
    for block in _BLOCKS[request.format](request, path, wanted):
        kept = next(rest, None)
        yield as_block(kept) if kept and kept.position == block.position and serves(kept) else block


class TableSink(Sink):
    """Fills a shared pandas frame, and a series for the target, from the shards' chunks."""

    def __init__(self, request: Request, schema: TableSchema, indices: Sequence[int]) -> None:
        self._paths, self._rows = request.shards, Spans(schema.rows, indices, request.shards)
        n_features = len(schema.columns) - schema.has_target
        self._X = Frame(schema.columns[:n_features], self._rows.total)
        self._y = Frame(schema.columns[-1:], self._rows.total) if schema.has_target else None
        self._labels: dict[int, Any] = dict.fromkeys(at for at in indices if schema.rows[at])

    def fill(self, index: int, pieces: Iterable[TableChunk]) -> None:
        for piece in pieces:
            if piece.labels is not None:
                if index in self._labels:  # an empty shard has no say in the dtype
                    self._labels[index] = piece.labels
                continue
            rows, arrays = self._rows.take(index, piece.rows), iter(piece.arrays)
            for frame in filter(None, (self._X, self._y)):
                try:
                    frame.write(rows.start, arrays)
                except TypeError:
                    raise changed(self._paths[index]) from None
        self._rows.close(index)

    def finish(self) -> tuple[Any, Any]:
        parts = [labels for labels in self._labels.values() if labels is not None]
        index = parts[0].append(parts[1:]) if parts else pd.RangeIndex(self._rows.total)
        if len(index) != self._rows.total:
            raise changed(self._paths[0])
        return self._X.finish(index), self._y and self._y.finish(index.view()).iloc[:, 0]
