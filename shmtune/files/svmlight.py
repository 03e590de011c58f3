"""Implements the steps of loading for svmlight text, which gives a sparse matrix."""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from shmtune.files.meter import Meter
from shmtune.files.options import FileOptions, shown
from shmtune.files.request import Request, Types
from shmtune.files.sink import Sink, Spans, changed
from shmtune.files.streams import Stream, last_line_end, line_blocks, not_text, place
from shmtune.memory import empty, share

FAMILY = "sparse"

_BLOCK = 2 << 20  # bytes


class SparseScan(NamedTuple):
    rows: int
    stored: int
    has_zero: bool  # as an index
    highest: int


@dataclass(frozen=True)
class SparseSchema:
    """Gives the number of rows and of stored values in each shard."""

    rows: tuple[int, ...]
    stored: tuple[int, ...]
    types: Types

    def bytes_of(self, index: int) -> int:
        return _bytes(self.rows[index], self.stored[index])

    @property
    def nbytes(self) -> int:
        return _bytes(sum(self.rows), sum(self.stored))


def _bytes(rows: int, stored: int) -> int:
    return (rows + stored) * (8 + _index_dtype(max(rows, stored)).itemsize)


def _index_dtype(largest: int) -> np.dtype[Any]:
    return np.dtype(np.int32 if largest < 2**31 else np.int64)


def prepare(request: Request) -> Request:
    """Return the request, unless it has options that mean nothing for svmlight."""
    options = request.options
    if options.target not in (None, 0, "0"):
        raise ValueError(
            f"An svmlight file's labels come first on each line. Omit {options.name('target')}."
        )
    options.refuse("an svmlight file", "drop", "text", "missing")
    return request


def _parts(path: str, options: FileOptions) -> Iterator[tuple[int, Any, Any]]:
    """The position reached, and X and y with the file's own indices."""
    with Stream(path, options) as stream:
        for offset, block in line_blocks(stream, _BLOCK, options, last_line_end):
            try:
                X, y = _parse(block)
            except (ValueError, OverflowError):
                raise _fault(path, options, offset, block) from None
            yield stream.position, X, y


def _parse(block: bytes | bytearray) -> tuple[Any, Any]:
    from sklearn.datasets import load_svmlight_file  # a second that other formats need not spend

    if b"\0" in block:  # the parser would take it for the end of the line
        raise ValueError("A line holds a zero byte.")
    return load_svmlight_file(io.BytesIO(block.replace(b"\r", b"\n")), zero_based=True)


def _fault(path: str, options: FileOptions, offset: int, block: bytearray) -> ValueError:
    if b"\0" in block:
        return not_text(path, options)
    lines = block.splitlines(keepends=True)
    while len(lines) > 1:
        half = b"".join(lines[: len(lines) // 2])
        try:
            _parse(half)
            offset, lines = offset + len(half), lines[len(lines) // 2 :]
        except (ValueError, OverflowError):
            lines = lines[: len(lines) // 2]
    return ValueError(
        f"{place(path, options, offset)} is not valid svmlight: "
        f"{shown(lines[0].decode(errors='replace').strip())}. A line must have one label and then "
        "index:value pairs with rising indices, as in '1 3:0.5 7:2'."
    )


def scan(request: Request, path: str, meter: Meter) -> SparseScan:
    """Count a shard's rows and stored values, and find the range of its indices."""
    rows, stored, has_zero, highest = 0, 0, False, 0
    for position, X, y in _parts(path, request.options):
        rows, stored = rows + len(y), stored + X.nnz
        has_zero |= not X.indices.all()
        highest = max(highest, int(X.indices.max(initial=0)))
        meter.advance(path, position, _bytes(len(y), X.nnz))
    return SparseScan(rows, stored, has_zero, highest)


def merge(request: Request, scans: Sequence[SparseScan]) -> SparseSchema:
    """Return the schema of all shards. Indices count from 1 unless some shard has a 0."""
    first = 0 if any(part.has_zero for part in scans) else 1
    width = max(1, max(part.highest for part in scans) + 1 - first)
    types = request.like or Types("sparse", n_features=width, first_index=first)
    for path, part in zip(request.shards, scans, strict=True):
        if part.has_zero and types.first_index:
            raise ValueError(
                f"{path!r} has the index 0, but the training data counted from 1. "
                "Write it with indices from 1 (zero_based=False in dump_svmlight_file)."
            )
    rows, stored = zip(*((part.rows, part.stored) for part in scans), strict=True)
    return SparseSchema(rows, stored, types)


def read(
    request: Request, schema: SparseSchema, path: str, meter: Meter
) -> Iterator[tuple[Any, Any]]:
    """Yield a shard's `(X, y)` a block at a time, with the file's own indices."""
    for position, X, y in _parts(path, request.options):
        meter.advance(path, position)
        yield X, y


class SparseSink(Sink):
    """Fills one shared CSR matrix. Features that an earlier file lacked are left out."""

    def __init__(self, request: Request, schema: SparseSchema, indices: Sequence[int]) -> None:
        self._request, self._types = request, schema.types
        self._rows = Spans(schema.rows, indices, request.shards)
        self._stored = Spans(schema.stored, indices, request.shards)
        dtype = _index_dtype(max(self._rows.total, self._stored.total, schema.types.n_features))
        self._data = empty(self._stored.total, float)
        self._indices = empty(self._stored.total, dtype)
        self._indptr = empty(self._rows.total + 1, dtype)
        self._y = empty(self._rows.total, float)

    def fill(self, index: int, pieces: Iterable[tuple[Any, Any]]) -> None:
        for X, y in pieces:
            rows, stored = self._rows.take(index, len(y)), self._stored.take(index, X.nnz)
            columns = X.indices - self._types.first_index
            # A feature that the first file never had means nothing to its model.
            unseen = columns >= self._types.n_features
            if (columns < 0).any() or (unseen.any() and self._request.like is None):
                raise changed(self._request.shards[index])
            self._data[stored] = X.data
            self._indices[stored] = np.where(unseen, -1, columns)
            self._indptr[1:][rows] = stored.start + X.indptr[1:].astype(np.int64)
            self._y[rows] = y
        self._rows.close(index)
        self._stored.close(index)

    def finish(self) -> tuple[Any, Any]:
        data, indices, indptr = self._data, self._indices, self._indptr
        if self._request.like is not None and len(unseen := np.flatnonzero(indices < 0)):
            indptr -= np.searchsorted(unseen, indptr).astype(indptr.dtype)
            data, indices = share((np.delete(data, unseen), np.delete(indices, unseen)))
        shape = (self._rows.total, self._types.n_features)
        return csr_matrix((data, indices, indptr), shape, copy=False), self._y
