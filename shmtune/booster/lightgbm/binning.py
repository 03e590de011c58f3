"""Codes the rows of one fold by LightGBM's bins, once for all values of `min_child_samples`.

Codes count a column's bins from the last one down. So NaN gets code 0, as the core expects, and
LightGBM's first scan, from the highest values to the lowest, runs through the codes in order.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.layout import Bins, block_width
from shmtune.booster.leafwise.codes import codes_of, find_codes, store_column, with_more_rows
from shmtune.booster.leafwise.layout import shape_of
from shmtune.booster.lightgbm.bundles import ROWS_PER_CLASH, Occupancy, are_same
from shmtune.booster.lightgbm.mappers import NO_BUNDLE, Mappers
from shmtune.booster.lightgbm.recipe import MAX_CODES, TINY, BinSpec
from shmtune.booster.lightgbm.sampling import mark_subset, new_streams
from shmtune.booster.lightgbm.tables import Table
from shmtune.booster.state import Array
from shmtune.records import Activity, ProgressCallback


@dataclass(frozen=True)
class FitRows:
    """Holds the codes as one fit trains on them, and the columns that it may use.

    The last rows are true copies of the `altered` training rows, which lost a value in a bundle.
    """

    bins: Bins
    n_train: int
    usable: Array
    altered: Array


@dataclass(frozen=True)
class Binned:
    """Holds the codes of a fold's training rows and then of its other rows."""

    bins: Bins
    mappers: Mappers
    n_train: int
    n_sampled: int  # training rows that LightGBM made its bins from
    most_even: Array  # by column: the most sampled rows that a split leaves on its smaller side
    occupancy: Occupancy | None  # if columns may share a bundle
    orderly: Array  # by column: whether LightGBM reads it in its place among a row's columns

    def for_fit(self, min_rows: int) -> FitRows:
        """Drop the columns that cannot give both sides `min_rows`, and bundle the others."""
        usable = np.flatnonzero(self.most_even >= int(min_rows * self.n_sampled / self.n_train))
        if not len(usable):
            raise UnsupportedFit(
                "no split can leave min_child_samples rows on both sides; lower it"
            )
        lost = self._find_lost_values(usable)
        if not lost:
            return FitRows(self.bins, self.n_train, usable, np.empty(0, np.intp))
        altered = np.unique(np.concatenate(list(lost.values())))
        bins = with_more_rows(self.bins, altered)
        for at, rows in lost.items():
            codes_of(bins, at)[rows] = bins.columns[at]["common"]
        return FitRows(bins, self.n_train, usable, altered)

    def _find_lost_values(self, usable: Array) -> dict[int, Array]:
        """By column, the training rows in which a later column of its bundle takes its place."""
        if self.occupancy is None:
            return {}
        bundles = self.mappers.records["bundle"]
        if len(usable) < len(bundles):
            if not are_same(self.occupancy.find_bundles(np.arange(len(bundles))), bundles):
                raise UnsupportedFit(
                    "this LightGBM merges sparse columns differently from the booster"
                )
            bundles = self.occupancy.find_bundles(usable)
        lost = {}
        for bundle in set(bundles.tolist()) - {NO_BUNDLE}:
            members, busy = usable[bundles == bundle], np.zeros(self.n_train, np.bool_)
            for at in members[::-1].tolist():
                used = codes_of(self.bins, at)[: self.n_train] != self.bins.columns[at]["common"]
                if (clashes := used & busy).any():
                    if not self.orderly[members].all():
                        raise UnsupportedFit(
                            "LightGBM merges columns of this sparse X in another order"
                        )
                    lost[at] = np.flatnonzero(clashes)
                busy |= used
        return lost


def bin_rows(
    tables: Sequence[Table],
    mappers: Mappers,
    spec: BinSpec,
    allocate: Callable[[int], Array],
    on_progress: ProgressCallback,
) -> Binned:
    """Code the rows of all tables, the first of which the mappers were made from."""
    records, train = mappers.records, tables[0]
    if records["n_bins"].max() > MAX_CODES:
        raise UnsupportedFit(f"a column has over {MAX_CODES} categories")
    ends = np.cumsum([table.n_rows for table in tables]).tolist()
    shape = shape_of(ends[-1], len(records), 1 if records["n_bins"].max() <= 256 else 2)
    bins, census = Bins(shape, allocate(shape.nbytes)), _Census(train.n_rows, len(records), spec)
    width = block_width(2 * ends[-1])
    block, codes = np.empty((min(width, len(records)), ends[-1])), np.empty(ends[-1], np.uint16)
    for start in range(0, len(records), width):
        columns = records["column"][start : start + width]
        for table, end in zip(tables, ends, strict=True):
            table.read(columns, block[: len(columns), end - table.n_rows : end])
        for at, values in enumerate(block[: len(columns)], start):
            _, n_bins, has_nan, categorical, _, common, *_ = records[at].item()
            _write_codes(values, mappers, at, codes)
            either_way = bool(has_nan and n_bins > 2 and not categorical)
            kind = n_bins, either_way, bool(categorical), n_bins - 1 - common
            store_column(bins, at, codes, train.n_rows, *kind)
            census.count(at, records[at], values, codes)
        on_progress(Activity.COLUMNS, start + len(columns), len(records))
    orderly = np.ones(len(records), np.bool_)
    if train.is_read_by_entries:
        is_sorted = train.X.format == "csc" or train.X.has_sorted_indices
        orderly = (records["zero_bin"] == records["common_bin"]) & is_sorted
    sizes = train.n_rows, census.n_sampled
    return Binned(bins, mappers, *sizes, census.most_even, census.occupancy(), orderly)


class _Census:
    """Counts what LightGBM counts in the rows that it samples, to filter and bundle columns."""

    def __init__(self, n_train: int, n_columns: int, spec: BinSpec) -> None:
        self.n_sampled = min(n_train, spec.bin_construct_sample_cnt)
        self.most_even = np.zeros(n_columns, np.int64)
        self._rows: slice | Array = slice(n_train)
        if self.n_sampled < n_train:
            chosen = np.empty(n_train, np.bool_)
            mark_subset(new_streams(spec.data_random_seed), chosen, self.n_sampled)
            self._rows = np.flatnonzero(chosen)
        marks = np.zeros((n_columns, -(-self.n_sampled // 64)), np.int64)
        n_marked, n_nonzero = np.zeros((2, n_columns), np.int64)
        self._found = Occupancy(marks, n_marked, n_nonzero, self.n_sampled, n_train)

    def count(self, at: int, record: np.void, values: Array, codes: Array) -> None:
        codes, n_bins = codes[self._rows], record["n_bins"]
        below = np.cumsum(np.bincount(codes, minlength=n_bins)[:-1])
        is_kept = record["categorical"] and n_bins > 2
        self.most_even[at] = 2**62 if is_kept else np.minimum(below, self.n_sampled - below).max()
        values = values[self._rows]
        marked = ~(np.abs(values) <= TINY)
        self._found.n_nonzero[at] = np.count_nonzero(marked)
        if record["zero_bin"] != record["common_bin"]:
            # LightGBM has sorted the values that are not zero by now, and left their rows in place.
            given, theirs, uncommon = values[marked], codes[marked], np.ones_like(marked)
            order = np.argsort(given)[: np.count_nonzero(given == given)]
            theirs[: len(order)] = theirs[order]
            uncommon[marked] = theirs != n_bins - 1 - record["common_bin"]
            marked = uncommon if uncommon.any() else marked
        self._found.n_marked[at], bits = np.count_nonzero(marked), np.packbits(marked)
        self._found.marks[at].view(np.uint8)[: len(bits)] = bits

    def occupancy(self) -> Occupancy | None:
        """Return None if no two columns can share a bundle."""
        room = self.n_sampled + self.n_sampled // ROWS_PER_CLASH
        fewest = np.sort(self._found.n_marked)[:2]
        return self._found if len(fewest) == 2 and fewest.sum() <= room else None


def _write_codes(values: Array, mappers: Mappers, at: int, out: Array) -> None:
    record, edges = mappers.records[at], mappers.edges(at)
    n_bins = len(edges)
    if record["categorical"]:  # a value that is no known category takes bin 0
        order, whole = np.argsort(edges), np.trunc(values)
        found = order[np.minimum(np.searchsorted(edges[order], whole), n_bins - 1)]
        out[:] = n_bins - 1 - np.where(edges[found] == whole, found, 0)
    else:
        inner = edges[: n_bins - 1 - int(record["has_nan"])]
        nan_code = 0 if record["has_nan"] else n_bins - 1 - int(record["zero_bin"])
        find_codes(values, inner, n_bins - 1, -1, nan_code, out)
