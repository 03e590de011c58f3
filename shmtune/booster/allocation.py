"""Sizes and allocates the screen's integer histograms, under any library's rules."""

import numpy as np

from shmtune.booster.state import ENTRY_RUN, Array, Screen
from shmtune.booster.vectors import LANES, N_TERMS

_SPARSE_SHARE = 0.25  # of cells; with fewer uncommon codes than this, listing them pays
_MAX_ENTRIES = 2**26


def is_sparse(columns: Array, n_rows: int) -> bool:
    """Tell whether so few codes differ from their column's commonest that listing them pays."""
    n_cells = n_rows * len(columns)
    return int(columns["n_uncommon"].sum()) < min(_SPARSE_SHARE * n_cells, _MAX_ENTRIES)


def heights(columns: Array) -> Array:
    """Return each column's number of training codes."""
    return columns["n_bins"] + columns["has_missing"]


def new_screen(
    columns: Array, n_rows: int, n_leaves: int, n_bytes: int, first: Screen | None = None
) -> Screen:
    """Allocate one thread's histograms: one for each leaf, as far as `n_bytes` allow.

    Later threads share some arrays with the `first`.
    """
    n_lanes, tall = -(-len(columns) // LANES) * LANES, heights(columns)
    # Like heights go together, but coarsely, so that neighbours in memory stay together too.
    ranks = -np.ceil(np.log2(np.maximum(tall - 1, 1)) / 2)
    by_height = np.argsort(ranks, kind="stable")
    tallest_from = np.maximum.accumulate(tall[by_height][::-1])[::-1]
    n_cells = LANES * int(tallest_from[::LANES].sum())
    n_slots = 1 + min(n_leaves, max(n_bytes // (8 * n_cells), 4))  # touched only when used
    n_entries = int(columns["n_uncommon"].sum()) + (ENTRY_RUN - 1) * n_rows
    n_entries *= is_sparse(columns, n_rows)
    return Screen(
        by_height=by_height,
        lanes=np.zeros(n_lanes, np.int64),
        starts=np.zeros(n_lanes, np.int64),
        missing_masks=np.zeros(n_lanes, np.int64),
        commons=np.zeros(n_lanes, np.int64),
        groups=np.zeros((n_lanes // LANES + 1, 3), np.int64),
        dither=first.dither if first else np.random.default_rng(0).random(n_rows, np.float32),
        packed=np.zeros(n_rows, np.int64),
        work=np.zeros((n_rows, 2), np.int64),
        slots=aligned_zeros(n_slots * n_cells).reshape(n_slots, n_cells),
        free=np.zeros(n_slots, np.int64),
        terms=np.zeros((2, N_TERMS), np.float32),
        entry_starts=np.zeros(n_rows + 1, np.uint32),
        entries=np.zeros(n_entries + 1, np.uint32),
        ceilings=first.ceilings if first else np.zeros((2, 2, n_lanes), np.float32),
        arrivals=first.arrivals if first else np.zeros(1, np.int64),
    )


def aligned_zeros(size: int) -> Array:
    """Return zeros of int64 that start on a cache line."""
    raw = np.zeros(size + 8, np.int64)
    return raw[-raw.ctypes.data % 64 // 8 :][:size]
