"""Parquet, a few megabytes at a time."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from shmtune.files.names import other_columns
from shmtune.files.options import shown
from shmtune.files.request import Block, Request
from shmtune.files.streams import Stream

_CELLS = 1 << 21  # in a block
_FEWEST_ROWS = 2048


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    with Stream(path) as stream:
        # The index is at the end, and a compressed stream cannot seek.
        source = pa.py_buffer(stream.read()) if stream.is_compressed else path
    try:
        metadata = pq.read_metadata(source)
        words = [leaf.path for leaf in metadata.schema if leaf.physical_type == "BYTE_ARRAY"]
        with pq.ParquetFile(
            source,
            metadata=metadata,
            read_dictionary=[name for name in words if "." not in name],
            buffer_size=1 << 16,
            pre_buffer=False,
            page_checksum_verification=True,
        ) as file:
            yield file
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise ValueError(f"{path!r} is damaged or is not Parquet: {str(error)[:200]!r}") from None


def column_names(path: str) -> tuple[str, ...]:
    with _opened(path) as file:
        return _names(path, file)


def _names(path: str, file: Any) -> tuple[str, ...]:
    """Without the row numbers that pandas stores."""
    names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
    if len(set(names)) < len(names):
        raise ValueError(f"{path!r} has two columns named {shown(max(names, key=names.count))}.")
    return tuple(names)


def known_dtypes(request: Request, path: str) -> dict[str, str]:
    """Of the columns that need no survey: floats, and integers that the index shows to be whole."""
    with _opened(path) as file:
        if set(names := _names(path, file)) != set(request.names):
            raise other_columns(path, names, request.names)
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        leaves = {leaf.path: index for index, leaf in enumerate(file.schema)}
        return {
            field.name: field.type.to_pandas_dtype().__name__
            for field in file.schema_arrow
            if pa.types.is_floating(field.type)
            or (
                pa.types.is_integer(field.type)
                and not request.options.missing
                and all(_has_no_gaps(group.column(leaves[field.name])) for group in groups)
            )
        }


def _has_no_gaps(chunk: Any) -> bool:
    return chunk.is_stats_set and chunk.statistics.null_count == 0


def blocks(request: Request, path: str, wanted: Mapping[str, str | None]) -> Iterator[Block]:
    size, done = os.path.getsize(path), 0
    with _opened(path) as file:
        n_rows = file.metadata.num_rows
        if not wanted:
            yield Block(size, partial(_rows_only, n_rows))
            return
        step = max(_FEWEST_ROWS, _CELLS // len(wanted))
        for batch in file.iter_batches(step, columns=list(wanted), use_threads=request.threads > 1):
            done += batch.num_rows
            yield Block(size * done // max(n_rows, 1), partial(pa.Table.from_batches, [batch]))


def _rows_only(n_rows: int) -> Any:
    return pa.table({"": pa.nulls(n_rows)}).remove_column(0)
