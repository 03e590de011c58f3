"""Sizes and allocates all that the core's kernels write to in one leaf-wise fit."""

from typing import Any

import numpy as np

from shmtune.booster.allocation import aligned_zeros, heights, is_sparse, new_screen
from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.layout import Bins
from shmtune.booster.leafwise import layout
from shmtune.booster.leafwise.codes import codes_of
from shmtune.booster.leafwise.layout import COUNTED, SCREEN_BYTES, SPARE_CELLS, UNIT, Limits
from shmtune.booster.leafwise.state import Grower
from shmtune.booster.leafwise.sums import TOGETHER
from shmtune.booster.state import Array, Record, Screen
from shmtune.booster.vectors import LANES

_NO_ENTRIES = np.empty(0, np.uint32), np.empty(0, np.uint32)
_MOST_COUNTED = 2**18  # rows; with more, a count would leave the sums too few bits


def allocate(
    bins: Bins, n_train: int, limits: Limits, fit_type: np.dtype[Any], node_type: np.dtype[Any]
) -> tuple[Record, Grower, Screen]:
    """Return a fit's record and arrays. The types hold at least the fields of `FIT` and `NODE`."""
    shape, columns = bins.shape, bins.columns
    fit = np.zeros(1, fit_type)[0]
    for name, value in vars(limits).items():
        fit[name] = value
    fit["n_train"], fit["n_rows"] = n_train, shape.n_train
    fit["stride"], fit["code_mask"] = shape.tile * shape.code_bytes, 256**shape.code_bytes - 1
    fit["sparse"] = is_sparse(columns, n_train)
    fit["n_likely_leaves"] = layout.likely_leaves(n_train, limits)
    fit["drawn_share"] = 1
    too_many = limits.counting == COUNTED and n_train > _MOST_COUNTED
    fit["screen_counting"] = UNIT if too_many or limits.min_rows < 1 else limits.counting
    fit["least_h"] = max(limits.min_weight, limits.min_rows if limits.counting == UNIT else 0)

    height, n_nodes = int(heights(columns).max()), 2 * max(limits.max_leaves, 1) - 1
    n_cells = layout.n_exact_cells(len(columns), height, limits)
    if n_cells >= 2**31 or shape.n_train >= 2**32:
        raise UnsupportedFit("a tree may have too many leaves for the booster; allow fewer")
    screen = new_screen(columns, n_train, limits.max_leaves, SCREEN_BYTES)
    offsets = np.concatenate([[0], np.cumsum(heights(columns) + SPARE_CELLS)])
    is_listed = _is_listing_sooner(fit, len(columns), int(offsets[-1]), n_cells)
    entry_starts, entries = _list_entries(bins, n_train, offsets) if is_listed else _NO_ENTRIES
    fit["sparse"] &= not is_listed
    numbers = aligned_zeros(n_cells * limits.cell_width).view(np.float64)
    grower = Grower(
        columns=columns,
        codes=bins.train,
        pairs=np.zeros(2 * n_train, np.float32),
        sample=np.arange(shape.n_train, dtype=np.uint32),
        chosen=np.ones(len(columns), np.bool_),
        allowed=np.ones((2, len(columns)), np.bool_),
        picked=np.zeros(len(columns) + 1, np.int64),
        group=np.zeros((2, LANES), np.int64),
        found=np.zeros(LANES, np.int32),
        unscreened=_find_unscreened(bins, fit) | is_listed,
        in_lanes=np.zeros(len(columns), np.bool_),
        lanes=np.zeros(len(columns), np.int64),
        nodes=np.zeros(n_nodes, node_type),
        sets=np.zeros((n_nodes, max(height, 256) // 64 + 1), np.uint64),
        ceilings=np.zeros((n_nodes, len(columns) + LANES), np.int32),
        goes_left=np.zeros(256**shape.code_bytes, np.uint8),
        rows=np.zeros(shape.n_train, np.uint32),
        spare=np.zeros(shape.n_train, np.uint32),
        kept=np.zeros(layout.n_kept_rows(n_train, limits.max_leaves), np.uint32),
        cells=numbers.reshape(n_cells, -1),
        numbers=numbers,
        places=np.zeros((n_nodes, len(columns)), np.int32),
        path=np.zeros(n_nodes, np.int64),
        batch=np.zeros((TOGETHER, 2), np.int64),
        offsets=offsets,
        entry_starts=entry_starts,
        entries=entries,
        winners=np.zeros(2 << n_nodes.bit_length(), np.int32),
    )
    return fit, grower, screen


def _find_unscreened(bins: Bins, fit: Record) -> Array:
    """Flag the categorical columns, or all columns if the screen would cost more than it saves.

    In a narrow table most columns need their float64 sums anyway, so the screen sums rows twice.
    """
    columns, n_leaves = bins.columns, int(fit["n_likely_leaves"])
    n_rows = layout.n_summed_rows(int(fit["n_train"]), n_leaves) / n_leaves  # in one split
    summing = n_rows * (min(0.75, 10 / len(columns)) - 0.2)  # nanoseconds a column, measured
    scanning = 0.6 * heights(columns).mean() + 40
    is_narrow = summing > scanning and not fit["sparse"] and bins.shape.code_bytes == 1
    flags: Array = (columns["categorical"] != 0) | is_narrow
    return flags


def _is_listing_sooner(fit: Record, n_columns: int, n_cells: int, room: int) -> bool:
    """Tell whether a sparse table is quicker without the screen, by nanoseconds for one split.

    One column's float64 sums take a pass over all rows. All columns' take one over the entries.
    """
    n_leaves = int(fit["n_likely_leaves"])
    one_by_one = 3 * int(fit["n_train"]) * min(0.7 * n_columns / n_leaves, 1)
    is_possible = fit["sparse"] and fit["infers_common"] and n_leaves * n_cells <= room
    return bool(is_possible and 150 * n_columns + 5 * n_cells < one_by_one)


def _list_entries(bins: Bins, n_train: int, offsets: Array) -> tuple[Array, Array]:
    """Return where each training row's entries start, and the entries."""
    commons = bins.columns["common"].tolist()
    columns = [(codes_of(bins, at)[:n_train], common) for at, common in enumerate(commons)]
    counts = np.zeros(n_train + 1, np.uint32)
    for codes, common in columns:
        counts[1:] += codes != common
    starts = np.cumsum((counts + (SPARE_CELLS - 1)) // SPARE_CELLS * SPARE_CELLS, dtype=np.uint32)
    spare = np.arange(offsets[1] - SPARE_CELLS, offsets[1], dtype=np.uint32)
    entries, ends = np.tile(spare, starts[-1] // SPARE_CELLS), starts.astype(np.intp)
    for (codes, common), offset in zip(columns, offsets, strict=False):
        rows = np.flatnonzero(codes != common)
        places = ends[rows]
        entries[places], ends[rows] = codes[rows] + offset, places + 1
    return starts, entries
