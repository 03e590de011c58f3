"""Implements the steps of loading for NumPy's .npy files. Nothing is ever unpickled."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from shmtune.files.meter import Meter, check_room
from shmtune.files.names import choose
from shmtune.files.request import Request, Types
from shmtune.files.sink import Sink, Spans, changed
from shmtune.files.streams import Stream
from shmtune.memory import empty, format_bytes

FAMILY = "array"

_BLOCK = 4 << 20  # bytes
_LONGEST_HEADER = 10_000  # bytes, as in NumPy
_MANY_COLUMNS = 1 << 16


class ArrayHeader(NamedTuple):
    rows: int
    width: int
    dtype: np.dtype[Any]
    by_column: bool


@dataclass(frozen=True)
class ArraySchema:
    """Describes the shards' arrays, and which of their columns are features and target."""

    rows: tuple[int, ...]
    headers: Mapping[str, ArrayHeader]  # by path
    dtype: np.dtype[Any]
    features: NDArray[np.intp]  # positions in the file, rising
    target: int | None
    types: Types

    def bytes_of(self, index: int) -> int:
        width = len(self.features) + (self.target is not None)
        return self.rows[index] * width * self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return sum(map(self.bytes_of, range(len(self.rows))))


class ArrayChunk(NamedTuple):
    row: int  # in its shard
    column: int
    values: NDArray[Any]


def prepare(request: Request) -> Request:
    """Return the request, unless it has options that mean nothing for an array."""
    request.options.refuse("an .npy file", "text", "missing")
    return request


def _header(stream: Stream) -> ArrayHeader:
    try:
        is_first = npy_format.read_magic(stream) == (1, 0)
        length = stream.read(2 if is_first else 4)
        text = stream.read(min(int.from_bytes(length, "little"), _LONGEST_HEADER))
        read = npy_format.read_array_header_1_0 if is_first else npy_format.read_array_header_2_0
        shape, by_column, dtype = read(io.BytesIO(length + text))
    except Exception as error:  # the header is Python source, and fails in as many ways
        raise ValueError(
            f"{stream.path!r} is not a valid .npy file: {str(error)[:200]!r}. "
            "Save it again with numpy.save."
        ) from None
    if dtype.kind not in "biuf" or len(shape) not in (1, 2) or min(shape) < 0 or 0 in shape[1:]:
        raise ValueError(
            f"{stream.path!r} holds an array of dtype {dtype.str} and shape {shape}. "
            "Save a matrix of numbers with a row for each example, or use Parquet."
        )
    return ArrayHeader(shape[0], shape[1] if shape[1:] else 1, dtype, by_column)


def scan(request: Request, path: str, meter: Meter) -> ArrayHeader:
    """Return a shard's header, having checked that a plain file is as long as it promises."""
    with Stream(path) as stream:
        found = _header(stream)
        nbytes = found.rows * found.width * found.dtype.itemsize
        if not stream.is_compressed and stream.position + nbytes > os.path.getsize(path):
            raise _cut_short(path, found)
    meter.advance(path, os.path.getsize(path), found.rows * found.dtype.itemsize)
    return found


def _cut_short(path: str, header: ArrayHeader) -> ValueError:
    size = format_bytes(header.rows * header.width * header.dtype.itemsize)
    return ValueError(
        f"{path!r} is cut short: its array should take {size}. Copy or save it again."
    )


def merge(request: Request, scans: Sequence[ArrayHeader]) -> ArraySchema:
    """Return the schema of all shards, which must have the same number of columns."""
    width, like = scans[0].width, request.like
    for path, part in zip(request.shards, scans, strict=True):
        if part.width != width:
            raise ValueError(
                f"The shard {path!r} has {part.width} columns, not {width} as the first has. "
                "Give all files the same columns, or leave this one out."
            )
    if width > _MANY_COLUMNS:  # a damaged header may ask for any width, and each needs a name
        check_room(128 * width, request.options)
    names = tuple(map(str, range(width)))
    if like is not None:
        without_target = tuple(name for name in like.names if name != like.target)
        names = like.names if width == len(like.names) else without_target
        if len(names) != width:
            raise ValueError(
                f"{request.shards[0]!r} has {width} columns, not {len(like.names)} as the training "
                "data had. Give it the same columns, with or without the target."
            )
    columns, target, *_ = choose(names, request.options, like, request.shards[0])
    kept = set(columns) - {target}
    return ArraySchema(
        rows=tuple(part.rows for part in scans),
        headers=dict(zip(request.shards, scans, strict=True)),
        dtype=np.result_type(*{part.dtype.newbyteorder("=") for part in scans}),
        features=np.flatnonzero([name in kept for name in names]),
        target=None if target is None else names.index(target),
        types=Types("array", dict.fromkeys(columns, "number"), target, names),
    )


def read(request: Request, schema: ArraySchema, path: str, meter: Meter) -> Iterator[ArrayChunk]:
    """Yield a shard's values a few megabytes at a time, in the file's own order."""
    with Stream(path) as stream:
        if (header := _header(stream)) != schema.headers[path]:
            raise changed(path)
        rows, width, dtype, by_column = header
        n_lines, length = (width, rows) if by_column else (rows, width)
        for line, start, shape in _tiles(n_lines, length, _BLOCK // dtype.itemsize):
            data = stream.read(nbytes := shape[0] * shape[1] * dtype.itemsize)
            if len(data) < nbytes:
                raise _cut_short(path, header)
            values = np.frombuffer(data, dtype).reshape(shape)
            meter.advance(path, stream.position)
            yield (
                ArrayChunk(start, line, values.T) if by_column else ArrayChunk(line, start, values)
            )
        if stream.read(1):  # reaching the end also verifies a compressed file's checksum
            raise ValueError(f"{path!r} has more data after its array. Save one array per file.")


def _tiles(n_lines: int, length: int, cells: int) -> Iterator[tuple[int, int, tuple[int, int]]]:
    """Stretches of at most `cells` in the file's order: whole lines, or parts of a long one."""
    step = max(1, cells // max(length, 1))
    for line in range(0, n_lines, step):
        for start in range(0, length, cells):
            yield line, start, (min(step, n_lines - line), min(cells, length - start))


class ArraySink(Sink):
    """Fills one shared matrix, and a vector for the target, from the shards' chunks."""

    def __init__(self, request: Request, schema: ArraySchema, indices: Sequence[int]) -> None:
        self._schema, self._rows = schema, Spans(schema.rows, indices, request.shards)
        self._X = empty((self._rows.total, len(schema.features)), schema.dtype)
        self._y = None if schema.target is None else empty(self._rows.total, schema.dtype)

    def fill(self, index: int, pieces: Iterable[ArrayChunk]) -> None:
        features, target = self._schema.features, self._schema.target
        shard = self._rows.take(index, self._schema.rows[index])
        for row, column, values in pieces:
            rows, end = slice(row, row + len(values)), column + values.shape[1]
            low, high = np.searchsorted(features, [column, end])
            self._X[shard][rows, low:high] = values.take(features[low:high] - column, axis=1)
            if self._y is not None and target is not None and column <= target < end:
                self._y[shard][rows] = values[:, target - column]

    def finish(self) -> tuple[Any, Any]:
        return self._X, self._y
