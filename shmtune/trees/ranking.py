"""Replaces each value by its level: its place among the distinct values of its column.

Training rows and held-out rows are ranked together, so one table both grows and applies trees.
A level that no training row has changes no tree, so the ranks of all rows serve every fold.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import validate_data

from shmtune.records import Activity, ProgressCallback, no_progress
from shmtune.trees.recipe import Array, Uncovered
from shmtune.trees.threads import map_in_threads

MAX_ROWS = 2**26  # the kernels pack a level and a few more bits into 32
BLOCK_CELLS = 2**20  # read at a time
# Levels are dense. Past this many cells for each stored one, scikit-learn does better.
_MAX_CELLS_PER_ENTRY = 100
_FEW_CELLS = 2**22
_SPARE_BYTES, _SPARE_VALUES = 4, 8  # that the kernels may read behind the last row


class Part(NamedTuple):
    """Some rows of an array, or all of an array or a CSC matrix."""

    matrix: Any
    rows: Array | None = None

    @property
    def n_rows(self) -> int:
        return self.matrix.shape[0] if self.rows is None else len(self.rows)


@dataclass(frozen=True)
class Ranks:
    """The levels of some rows, and which of them a fold has."""

    n_train: int
    n_ranked: int
    sparse: bool  # scikit-learn orders the rows of a sparse matrix in another way
    codes: Array  # bytes: each column's levels in turn, and then a few spare bytes
    values: Array  # each column's distinct values in turn, ascending, with NaN last
    shifts: Array  # by column: a row takes 2**shift bytes
    n_levels: Array
    picked: Array | None = None  # see `rows`; None for all, in their order

    @cached_property
    def rows(self) -> Array:
        """The fold's rows by position: first the training rows, and then the held-out ones."""
        return np.arange(self.n_ranked, dtype=np.int32) if self.picked is None else self.picked

    @property
    def n_rows(self) -> int:
        return len(self.rows)

    @property
    def n_columns(self) -> int:
        return len(self.shifts)

    @property
    def missing(self) -> Array:
        """Each column's level of NaN, or -1."""
        return np.where(np.isnan(self.values[self.n_levels.cumsum() - 1]), self.n_levels - 1, -1)

    @cached_property
    def starts(self) -> Array:
        """Where each column begins in `codes`."""
        sizes = self.n_ranked << self.shifts
        return sizes.cumsum() - sizes

    def levels(self, column: int) -> Array:
        """Return a view of a column's level for each row."""
        shift, start = self.shifts[column], self.starts[column]
        return self.codes[start : start + (self.n_ranked << shift)].view(f"u{1 << shift}")

    def pick(self, train: Array, held: Array) -> Self:
        """Return a fold of these rows, in the same memory unless a row trains twice."""
        if self.sparse:
            raise Uncovered("the folds of a sparse X cannot share its sorted columns")
        if not (len(train) and len(held)) or len(train) + len(held) > MAX_ROWS:
            raise Uncovered(f"a fold has no training rows, no test rows, or over {MAX_ROWS:,} rows")
        numbers, trains = np.arange(self.n_ranked, dtype=np.int32), np.zeros(self.n_ranked, bool)
        rows, trains[train] = np.concatenate((numbers[train], numbers[held])), True
        if np.count_nonzero(trains) == len(train):
            return replace(self, n_train=len(train), picked=rows)
        codes = np.empty(_count_bytes(len(rows), self.shifts), np.uint8)
        own = replace(self, n_train=len(train), n_ranked=len(rows), codes=codes)
        for column in range(self.n_columns):
            self.levels(column).take(rows, out=own.levels(column))
        return own

    @cached_property
    def table(self) -> Array:
        """The values row by row, and then a few spare ones."""
        flat = np.zeros(self.n_ranked * self.n_columns + _SPARE_VALUES, np.float32)
        table = flat[:-_SPARE_VALUES].reshape(self.n_ranked, -1)
        for column, values in enumerate(np.split(self.values, self.n_levels.cumsum()[:-1])):
            table[:, column] = values.take(self.levels(column))
        return flat

    @cached_property
    def incomplete(self) -> tuple[Array, Array]:
        """Which rows have NaN, and which columns have it in a training row."""
        by_row, by_column = np.zeros(self.n_ranked, bool), np.zeros(self.n_columns, bool)
        for column, level in enumerate(self.missing):
            if level >= 0:
                is_missing = self.levels(column) == level
                by_row |= is_missing
                by_column[column] = is_missing[self.rows[: self.n_train]].any()
        return by_row, by_column

    @cached_property
    def repeats(self) -> Array:
        """Pairs of a training row and the last earlier one that has the same values."""
        rows, kinds = self.rows[: self.n_train], np.zeros(self.n_train, np.int64)
        for column in np.argsort(-self.n_levels):
            keys = kinds * self.n_levels[column] + self.levels(column)[rows]
            _, kinds, counts = np.unique(keys, return_inverse=True, return_counts=True)
            rows, kinds = rows[counts[kinds] > 1], kinds[counts[kinds] > 1]
            if not len(rows):
                break
        order = kinds.argsort(kind="stable")
        return np.column_stack((rows[order[1:]], rows[order[:-1]]))[np.diff(kinds[order]) == 0]


def is_plain_array(X: Any) -> bool:
    """Return whether X can be read a few columns at a time, with no check and no whole copy."""
    return type(X) in (np.ndarray, np.memmap) and X.ndim == 2 and X.dtype.kind in "biuf"


def check_density(X: Any) -> None:
    if X.shape[0] * X.shape[1] > max(_MAX_CELLS_PER_ENTRY * X.nnz, _FEW_CELLS):
        raise Uncovered(
            "X is too sparse: with under 1% of its cells stored, scikit-learn is faster"
        )


def read_matrix(estimator: Any, X: Any, reset: bool) -> Any:
    """Check X as the estimator would, which learns or compares the columns' names."""
    if is_plain_array(X):
        return np.asarray(validate_data(estimator, X, reset=reset, skip_check_array=True))
    options = {"dtype": np.float32, "accept_sparse": "csc", "ensure_all_finite": False}
    matrix = validate_data(estimator, X, reset=reset, **options)
    if sparse.issparse(matrix):
        if any(getattr(each, "indices", np.intc(0)).dtype != np.intc for each in (X, matrix)):
            raise Uncovered("the sparse X has 64-bit indices; convert indices and indptr to int32")
        if not matrix.has_canonical_format:
            matrix = matrix.sorted_indices()
        if not matrix.has_canonical_format:
            raise Uncovered("the sparse X stores a cell twice; call X.sum_duplicates() first")
        if np.isnan(matrix.data).any():
            raise Uncovered("X is sparse and holds NaN")
        if reset:
            check_density(matrix)
    return matrix


def rank_columns(
    parts: Sequence[Part],
    n_threads: int = 1,
    on_progress: ProgressCallback = no_progress,
    allocate: Callable[..., Array] = np.empty,
) -> Ranks:
    """Rank the training rows, which are the first part, together with the other parts."""
    n_rows, n_columns = sum(part.n_rows for part in parts), parts[0].matrix.shape[1]
    if not n_columns or not all(part.n_rows for part in parts) or n_rows > MAX_ROWS:
        raise Uncovered(f"X is empty, or has over {MAX_ROWS:,} rows")
    width = max(1, BLOCK_CELLS // n_rows)
    blocks = [slice(first, first + width) for first in range(0, n_columns, width)]
    # Counting the levels first lets each block be written straight to its place.
    counts = []
    for block, own in zip(
        blocks, map_in_threads(partial(_count, parts), blocks, n_threads), strict=True
    ):
        counts.append(own)
        on_progress(Activity.COLUMNS, block.start // 2, n_columns)
    n_levels = np.concatenate(counts)
    shifts = np.searchsorted([2**8, 2**16], n_levels)
    codes = allocate((_count_bytes(n_rows, shifts),), np.dtype(np.uint8))
    values = allocate((int(n_levels.sum()),), np.dtype(np.float32))
    is_sparse = sparse.issparse(parts[0].matrix)
    ranks = Ranks(parts[0].n_rows, n_rows, is_sparse, codes, values, shifts, n_levels)
    for done in map_in_threads(partial(_rank, parts, ranks), blocks, n_threads):
        on_progress(Activity.COLUMNS, (n_columns + done) // 2, n_columns)
    return ranks


def _count_bytes(n_rows: int, shifts: Array) -> int:
    return int((n_rows << shifts).sum()) + _SPARE_BYTES


def _count(parts: Sequence[Part], columns: slice) -> Array:
    block = _read_columns(parts, columns)
    if np.isinf(block).any():
        raise Uncovered("X holds inf, or a value too large for float32")
    return _sort_and_mark(block).sum(axis=1)


def _rank(parts: Sequence[Part], ranks: Ranks, columns: slice) -> int:
    """Write some columns' levels and distinct values, and return the number of the next column."""
    block = _read_columns(parts, columns)
    order = block.argsort(axis=1)
    is_new = _sort_and_mark(block)
    values, first = block[is_new], ranks.n_levels[: columns.start].sum()
    ranks.values[first : first + len(values)] = values
    levels = is_new.cumsum(axis=1, dtype=np.uint32) - 1
    for column, (rows, own) in enumerate(zip(order, levels, strict=True), columns.start):
        ranks.levels(column)[rows] = own
    return columns.start + len(block)


def _sort_and_mark(block: Array) -> Array:
    """Sort each row in place, and return which values differ from the one before."""
    block.sort(axis=1)
    is_new = np.ones(block.shape, bool)
    is_new[:, 1:] = (block[:, 1:] != block[:, :-1]) & ~np.isnan(block[:, :-1])
    return is_new


def _read_columns(parts: Sequence[Part], columns: slice) -> Array:
    """Return a new array of float32, with one row for each column."""
    blocks = [_read_block(part, columns).T for part in parts]
    joined = np.empty((len(blocks[0]), sum(part.n_rows for part in parts)), np.float32)
    with np.errstate(over="ignore"):
        return np.concatenate(blocks, axis=1, out=joined, casting="unsafe")


def _read_block(part: Part, columns: slice) -> Array:
    block = part.matrix[:, columns]
    if sparse.issparse(block):
        return block.toarray()
    return block if part.rows is None else block[part.rows]
