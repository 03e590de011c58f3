"""Counts what a column holds, for type inference. Counts of blocks and shards add up."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shmtune.files import dates, numbers
from shmtune.files.cells import cells_of, is_list, without_sentinels
from shmtune.files.request import Request
from shmtune.files.words import Words, mask, matches

_EXACT = 2**53  # the largest integer up to which a float holds them all
_PROSE = 48  # bytes; longer texts that hardly recur in a block will not recur in the next


@dataclass
class ColumnStats:
    """Records the dtypes, values and distinct words that one column has been seen to hold."""

    dtypes: set[str] = field(default_factory=set)  # of the values
    n_values: int = 0  # cells that are neither missing values nor words
    width: int = 1  # of the longest list
    huge: bool = False  # some integer would not survive as a float
    padded: bool = False  # some number is written as 007
    measured: bool = False  # some number has a sign or a fraction, which no code has
    has_na: bool = field(default=False, compare=False)
    unreadable: str | None = None
    counted: list[Any] = field(default_factory=list)  # Arrow tables of word and count

    def add(self, other: "ColumnStats") -> None:
        self.dtypes |= other.dtypes
        self.n_values += other.n_values
        self.width = max(self.width, other.width)
        self.huge |= other.huge
        self.padded |= other.padded
        self.measured |= other.measured
        self.has_na |= other.has_na
        self.unreadable = self.unreadable or other.unreadable
        self.counted += other.counted
        # Merging only once the rest outweighs the first keeps the total work linear.
        if len(self.counted) > 16 and sum(map(len, self.counted[1:])) > len(self.counted[0]):
            self.counted = [_merged(self.counted)]

    def n_filled(self) -> int:
        return self.n_values + sum(pc.sum(table["count"]).as_py() for table in self.counted)

    def least_bytes(self, n_rows: int) -> int:
        """What a block's column will take. Its words count if they look like prose."""
        itemsize = max((np.dtype(dtype).itemsize for dtype in self.dtypes), default=1)
        sizes = (table["word"].nbytes for table in self.counted if len(table) > 0.9 * n_rows)
        return n_rows * self.width * itemsize + sum(n for n in sizes if n > _PROSE * n_rows)

    def words(self) -> tuple[Any, Any]:
        """The distinct words, sorted, and how often each comes."""
        if not self.counted:
            return pa.array([], pa.large_string()), np.zeros(0, int)
        table = _merged(self.counted).sort_by("word")
        return table["word"].combine_chunks(), table["count"].to_numpy()


def _merged(tables: Sequence[Any]) -> Any:
    groups = pa.concat_tables(tables).group_by("word", use_threads=False)
    summed = groups.aggregate([("count", "sum")])
    return pa.table({"word": summed["word"], "count": summed["count_sum"]})


def stats_of(column: Any, name: str, request: Request) -> ColumnStats:
    """Return the statistics of one block's column. An unreadable type is noted, not raised."""
    try:
        cells = cells_of(column, name, request)
    except TypeError as error:
        return ColumnStats(unreadable=str(error))
    if isinstance(cells, Words):
        stats = _of_words(cells, request.parses_text and name not in request.as_text, request)
        stats.has_na = cells.has_na
        return stats
    if not is_list(cells):
        return _of_values(cells, len(cells) - cells.null_count)
    stats = _of_values(cells.values, len(cells.values) - cells.values.null_count)
    stats.width = pc.max(pc.list_value_length(cells)).as_py()
    return stats


def _of_words(words: Words, parse: bool, request: Request) -> ColumnStats:
    counts = words.counts()
    if not len(counts):
        return ColumnStats()
    if parse and (values := numbers.parse(words.distinct, request.options)) is not None:
        values = without_sentinels(values, request.options)
        is_valid = mask(values.is_valid())
        stats = _of_values(values, int(counts[is_valid].sum()))
        stats.padded = bool(matches(words.distinct, r"0\d+")[is_valid].any())
        stats.measured = not matches(words.distinct, r"\d+")[is_valid].all()
        return stats
    if parse and dates.parse_iso(words.distinct) is not None:
        return ColumnStats({dates.DTYPE.name}, int(counts.sum()))
    return ColumnStats(counted=[pa.table({"word": words.distinct, "count": counts})])


def _of_values(values: Any, n_values: int) -> ColumnStats:
    if not n_values:
        return ColumnStats()
    dtype = np.dtype(values.type.to_pandas_dtype())
    huge, measured = False, True
    if dtype.kind in "iu" and dtype.itemsize == 8:
        whole = (values.drop_null() if values.null_count else values).to_numpy()
        huge = bool(whole.max() > _EXACT or whole.min() < -_EXACT)
        measured = bool(whole.min() < 0)
    return ColumnStats({dtype.name}, n_values, huge=huge, measured=measured)
