"""Reads Parquet a few megabytes at a time, with the index that pandas stored in it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from shmtune.files.names import other_columns
from shmtune.files.options import shown
from shmtune.files.request import Block, IndexLevel, Request, rows_only
from shmtune.files.streams import Stream

_CELLS = 1 << 21  # in a block
_FEWEST_ROWS = 2048
_UNNAMED = "__index_level_"  # how pandas begins the field of a level that lacks a name of its own


class _Index(NamedTuple):
    """A file's pandas index. Evenly spaced numbers are stored as a range, and not as a column."""

    levels: tuple[IndexLevel, ...] = ()
    ranges: Mapping[str, range] = {}  # by field


@contextmanager
def _opened(path: str, as_dictionaries: bool = True) -> Iterator[Any]:
    with Stream(path) as stream:
        # The index is at the end, and a compressed stream cannot seek.
        source = pa.py_buffer(stream.read()) if stream.is_compressed else path
    try:
        metadata = pq.read_metadata(source)
        words = [leaf.path for leaf in metadata.schema if leaf.physical_type == "BYTE_ARRAY"]
        with pq.ParquetFile(
            source,
            metadata=metadata,
            read_dictionary=[name for name in words if as_dictionaries and "." not in name],
            buffer_size=1 << 16,
            pre_buffer=False,
            page_checksum_verification=True,
        ) as file:
            yield file
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise ValueError(
            f"{path!r} is damaged or is not Parquet: {str(error)[:200]!r}. Copy or export it again."
        ) from None


def columns_and_index(path: str) -> tuple[tuple[str, ...], tuple[IndexLevel, ...]]:
    """Return the columns of the frame that pandas reads, and the levels of its index.

    An index without any name only numbers the rows of some earlier frame, and is left out.
    """
    with _opened(path) as file:
        names, levels = _names(path, file), _index_of(file).levels
    fields = {level.field for level in levels}
    is_named = any(level.name is not None for level in levels)
    return tuple(name for name in names if name not in fields), levels if is_named else ()


def _index_of(file: Any) -> _Index:
    """Read pandas' metadata, which other programs pass on even when they change rows or columns."""
    stored, levels, ranges = file.schema_arrow.names, [], {}
    try:
        metadata = file.schema_arrow.pandas_metadata or {}
        names = {each.get("field_name"): each["name"] for each in metadata.get("columns", ())}
        for entry in metadata.get("index_columns", ()):
            if isinstance(entry, str):
                if entry in stored:
                    name = names.get(entry, entry)
                    levels.append(
                        IndexLevel(entry, None if str(name).startswith(_UNNAMED) else name)
                    )
                continue
            name, values = entry["name"], range(entry["start"], entry["stop"], entry["step"])
            if name is not None and len(values) == file.metadata.num_rows:
                field = f"{_UNNAMED}0__" if str(name) in stored else str(name)
                levels.append(IndexLevel(field, name))
                ranges[field] = values
    except (ValueError, KeyError, TypeError, AttributeError):  # the columns are sound without it
        return _Index()
    return _Index(tuple(levels), ranges)


def _names(path: str, file: Any) -> tuple[str, ...]:
    """Return the names of the stored columns, but for those that pandas has made up."""
    names = [name for name in file.schema_arrow.names if not name.startswith(_UNNAMED)]
    if len(set(names)) < len(names):
        twice = shown(max(names, key=names.count))
        raise ValueError(f"{path!r} has two columns named {twice}. Rename one of them.")
    return tuple(names)


def known_dtypes(request: Request, path: str) -> dict[str, str]:
    """Return the dtypes that need no scan: floats, and integers known to have no nulls."""
    with _opened(path) as file:
        present = {*file.schema_arrow.names, *_index_of(file).ranges}
        expected = [*request.names, *request.fields]
        names = [*_names(path, file), *(name for name in expected if name in present)]
        if set(names).symmetric_difference(expected) - request.partitions.keys.keys():
            raise other_columns(path, names, expected)
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        leaves = {leaf.path: index for index, leaf in enumerate(file.schema)}
        return {
            field.name: field.type.to_pandas_dtype().__name__
            for field in file.schema_arrow
            if pa.types.is_floating(field.type)
            or (
                pa.types.is_integer(field.type)
                and not request.options.missing
                and all(_has_no_nulls(group.column(leaves[field.name])) for group in groups)
            )
        }


def _has_no_nulls(chunk: Any) -> bool:
    return chunk.is_stats_set and chunk.statistics.null_count == 0


def blocks(request: Request, path: str, wanted: Mapping[str, str | None]) -> Iterator[Block]:
    """Yield the wanted columns of a shard, in blocks of about two million cells."""
    size, done = os.path.getsize(path), 0
    with _opened(path) as file:
        n_rows = file.metadata.num_rows
        in_folders = request.partitions.keys.keys() - set(file.schema_arrow.names)
        wanted = {name: None for name in wanted if name not in in_folders}
        if not wanted:
            yield Block(size, partial(rows_only, n_rows))
            return
        step = max(_FEWEST_ROWS, _CELLS // len(wanted))
        ranges = {name: each for name, each in _index_of(file).ranges.items() if name in wanted}
        stored = [name for name in wanted if name not in ranges]
        for batch in file.iter_batches(step, columns=stored, use_threads=request.threads > 1):
            start, done = done, done + batch.num_rows
            parts = {name: each[start:done] for name, each in ranges.items()}
            yield Block(size * done // max(n_rows, 1), partial(_with_ranges, batch, parts))


def _with_ranges(batch: Any, ranges: Mapping[str, range]) -> Any:
    table = pa.Table.from_batches([batch])
    for name, each in ranges.items():
        table = table.append_column(name, pa.array(np.arange(each.start, each.stop, each.step)))
    return table


def index_bytes(request: Request, path: str) -> int:
    """Return the memory that the shard's part of the index will take."""
    with _opened(path, as_dictionaries=False) as file:
        stored = [level.field for level in request.kept_index]
        stored = [field for field in stored if field in file.schema_arrow.names]
        return sum(batch.nbytes for batch in file.iter_batches(columns=stored)) if stored else 0


def read_index(request: Request, path: str) -> Any:
    """Return the shard's part of the frame's index, with the dtypes that pandas gives it."""
    with _opened(path, as_dictionaries=False) as file:
        ranges, levels = _index_of(file).ranges, []
        for field, name in request.kept_index:
            if field in ranges:
                levels.append(pd.RangeIndex.from_range(ranges[field], name=name))
                continue
            frame = file.read([field], use_threads=False).to_pandas()
            # In this shard the level may be an ordinary column.
            values = frame.iloc[:, 0] if frame.shape[1] else frame.index
            levels.append(pd.Index(values).rename(name))
    return levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
