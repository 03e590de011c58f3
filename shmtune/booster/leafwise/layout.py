"""Describes a leaf-wise fit to the core, and guesses its memory and time, all without Numba."""

import math
from dataclasses import dataclass

from shmtune.booster.layout import BinsShape

# How the rows of a side are counted: every hessian is 1; each bin's hessian is scaled to rows and
# rounded; or rows are counted one by one.
UNIT, ESTIMATED, COUNTED = range(3)

SCREEN_BYTES = 2**28  # of the integer histograms that a fit keeps
EXACT_BYTES = 2**25  # of the float64 histograms that a tree keeps
SPARE_CELLS = 4  # after each float64 histogram, for rows that need no sum
_NODE_BYTES = 320
_HUGE_PAGES = 2**23  # what touching a few histograms makes resident


@dataclass(frozen=True)
class Limits:
    """Holds the parameters that decide which splits are valid, and how much they can gain.

    With `infers_common`, a column's common code is not summed. It gets the node's totals less the
    other codes, from the highest down; or nothing, if it is the highest.

    With `alternates`, the second and fourth of every four rows are summed apart, and added last.
    """

    max_leaves: int
    min_rows: int
    min_weight: float
    reg_lambda: float
    reg_alpha: float = 0.0
    max_delta_step: float = 0.0
    counting: int = UNIT
    infers_common: bool = False
    alternates: bool = False

    @property
    def cell_width(self) -> int:
        return 4 if self.counting == COUNTED else 2


def shape_of(n_rows: int, n_columns: int, code_bytes: int) -> BinsShape:
    """Return the shape of one matrix that holds the training rows and then the held-out rows."""
    return BinsShape(n_rows, 0, n_columns, code_bytes)


def n_kept_rows(n_train: int, max_leaves: int) -> int:
    """Return the most rows that a tree's root and all its smaller children hold together."""
    return math.ceil(n_train * (1 + math.log2(max(max_leaves, 1)) / 2)) + 1


def n_exact_cells(n_columns: int, height: int, limits: Limits) -> int:
    """Return how many float64 cells a tree may keep. The path to any node always fits."""
    room, n_leaves = height + SPARE_CELLS, limits.max_leaves
    wanted = min(EXACT_BYTES // (8 * limits.cell_width), 2 * n_leaves * n_columns * room + 2**12)
    return max(wanted, (n_leaves + 2) * room) + SPARE_CELLS


def workspace_bytes(n_train: int, n_rows: int, n_columns: int, height: int, limits: Limits) -> int:
    """Guess the memory that the core takes for one fit, if columns have `height` codes."""
    histogram, n_leaves = 8 * height * (n_columns + 7), limits.max_leaves
    n_slots = min(n_leaves, 4 * n_train // height) + 1  # small nodes keep none
    screen = min(n_slots * histogram, max(SCREEN_BYTES, 5 * histogram))
    exact = 8 * limits.cell_width * n_exact_cells(n_columns, height, limits)
    nodes = 2 * n_leaves * (_NODE_BYTES + 8 * n_columns)
    rows = 12 * n_rows + 40 * n_train + 4 * n_kept_rows(n_train, n_leaves)
    return screen + exact + nodes + rows + _HUGE_PAGES


def likely_leaves(n_sampled: float, limits: Limits) -> float:
    """Guess the leaves of a tree, given that small nodes stop splitting."""
    return max(min(limits.max_leaves, n_sampled / (1.5 * limits.min_rows + 1)), 2)


def n_summed_rows(n_sampled: float, n_leaves: float) -> float:
    """Guess the rows that a tree's root and all its smaller children hold together."""
    return n_sampled * (0.65 + 0.35 * math.log2(n_leaves))


def tree_nanoseconds(
    n_sampled: float, n_rows: int, n_columns: float, height: int, limits: Limits
) -> float:
    """Guess the time of one tree, which sees this many of the rows and of the columns."""
    n_leaves = likely_leaves(n_sampled, limits)
    depth, passes = math.log2(n_leaves), n_summed_rows(n_sampled, n_leaves)
    screen = n_columns * (0.5 * passes + 0.5 * n_leaves * height)
    exact = min(n_columns, n_leaves) * min(passes, 2 * n_sampled) + 2500 * n_leaves
    return screen + exact + (8 + depth) * n_rows
