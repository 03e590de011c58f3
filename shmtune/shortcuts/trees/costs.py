"""Guesses at the time and the memory that trees take, on the engine and in scikit-learn."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from sklearn.base import is_classifier

from shmtune.trees.ranking import BLOCK_CELLS
from shmtune.trees.recipe import (
    BOOSTING,
    MAX_FINDINGS,
    MAX_TABULATED,
    Limits,
    count_trees,
    cuts_at_random,
    family_of,
    keeps_findings,
)

NO_ROOM = "a fold's sorted copy of X would not fit in memory; raise memory_limit if there is room"

_RANKING_PER_CELL = 5e-8  # seconds
_FINDING_BYTES = 32
_NODE_BYTES = 144  # of the engine's; scikit-learn's take 64 or more
_ROW_BYTES = 320  # of one thread's arrays that are by training row


class Table(NamedTuple):
    """The size of a fit. `n_classes` is a guess that only classifiers use."""

    n_train: int
    n_held: int
    n_columns: int
    n_classes: int

    @property
    def n_cells(self) -> int:
        return (self.n_train + self.n_held) * self.n_columns


def ranking_seconds(table: Table) -> float:
    """Guess the time that ranking the columns takes."""
    return _RANKING_PER_CELL * table.n_cells


def ranks_bytes(table: Table) -> int:
    """Bound the size of the ranks: a level and a distinct value for each cell."""
    return (6 if table.n_train + table.n_held <= 2**16 else 8) * table.n_cells + 2**12


def ranking_bytes(table: Table) -> int:
    """Guess the private peak of ranking an array, which is read in blocks."""
    return 40 * min(table.n_cells, max(BLOCK_CELLS, table.n_train + table.n_held))


def plain_seconds(estimator: Any, table: Table) -> float:
    """Guess the time of scikit-learn's own fit, on one thread."""
    if cuts_at_random(estimator):
        per_read = 1.5e-8
    else:  # a sort's passes over a node halfway down the tree
        per_read = 5.5e-9 * (math.log2(table.n_train + 1) - _depth(estimator, table) / 2)
    return 1e-3 + _n_trees(estimator, table) * (1.4e-3 + per_read * _n_reads(estimator, table))


def engine_seconds(estimators: Sequence[Any], table: Table) -> float:
    """Guess the time of a job on one thread, from the largest estimator of each of its limits."""
    first = estimators[0]
    is_boosting = family_of(first) == BOOSTING
    if is_classifier(first):
        per_read = 5.5e-9 if is_boosting else 4.3e-9
    else:  # whole targets and columns without ties take half of it, since they need few sorts
        per_read = 7e-9 if cuts_at_random(first) else 1.1e-8
    per_read *= max(1, table.n_train / 5_000) ** 0.15  # it feels the caches more than a sort does
    # Pruning, or a bound on the leaves, cuts short a tree that is grown anyway.
    grown: dict[Any, float] = defaultdict(float)
    for each in estimators:
        per_tree = (1.5e-4 if is_boosting else 1e-5) + per_read * _n_reads(each, table)
        key = each.max_depth, each.min_samples_split, each.min_impurity_decrease
        grown[key] = max(grown[key], _n_trees(each, table) * per_tree)
    limits = Limits.of(first, table.n_train, table.n_columns)
    reuses = keeps_findings(limits, table.n_columns) and not cuts_at_random(first)
    unshared = 0.25 if reuses else 0.55  # of the trees for other limits than the loosest
    return 1.5e-3 + unshared * sum(grown.values()) + (1 - unshared) * max(grown.values())


def growing_bytes(estimator: Any, table: Table, n_limits: int) -> int:
    """Guess the peak of growing the estimator's trees one at a time, for some limits."""
    n_outputs, is_boosting = count_outputs(estimator, table), family_of(estimator) == BOOSTING
    node_bytes = _NODE_BYTES + 8 * (1 if is_boosting else n_outputs)
    per_row = _ROW_BYTES + is_boosting * (80 + 32 * n_outputs)
    rows = per_row * (table.n_train + table.n_held)
    if cuts_at_random(estimator):
        aids = 4 * table.n_cells * (table.n_cells <= MAX_TABULATED)
    else:
        aids = _FINDING_BYTES * min(4 * table.n_cells, MAX_FINDINGS) * (n_limits > 1)
    return 2 * _n_leaves(estimator, table) * node_bytes + rows + aids


def model_bytes(estimator: Any, table: Table) -> int:
    """Guess the size of the fitted estimator."""
    n_values = 1 if family_of(estimator) == BOOSTING else count_outputs(estimator, table)
    n_nodes = 2 * _n_leaves(estimator, table)
    return _n_trees(estimator, table) * (1000 + n_nodes * (64 + 8 * n_values))


def count_outputs(estimator: Any, table: Table) -> int:
    """Return how many numbers the estimator adds up for each row."""
    if not is_classifier(estimator):
        return 1
    return 1 if family_of(estimator) == BOOSTING and table.n_classes == 2 else table.n_classes


def _n_trees(estimator: Any, table: Table) -> int:
    per_round = count_outputs(estimator, table) if family_of(estimator) == BOOSTING else 1
    return count_trees(estimator) * per_round


def _n_leaves(estimator: Any, table: Table) -> int:
    limits = Limits.of(estimator, table.n_train, table.n_columns)
    by_rows = table.n_train // max(limits.min_leaf, limits.min_split // 4)
    return max(1, min(2 ** min(limits.max_depth, 40), limits.max_leaves or by_rows, by_rows))


def _depth(estimator: Any, table: Table) -> float:
    return math.log2(_n_leaves(estimator, table) + 1)


def _n_reads(estimator: Any, table: Table) -> float:
    """Count how often one tree reads a row. A read counts for more in a table beyond the caches."""
    n_drawn = Limits.of(estimator, table.n_train, table.n_columns).max_features
    share = 0.63 if getattr(estimator, "bootstrap", False) else getattr(estimator, "subsample", 1)
    n_reads = share * table.n_train * _depth(estimator, table) * (n_drawn + 2)
    return n_reads * max(1, table.n_train / 10_000) ** 0.3
