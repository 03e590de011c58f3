"""Searches one node: draws columns as scikit-learn does, and tries each the cheapest exact way.

The screen usually names the winner without a sort. Where sums are rounded, the columns that come
close to it are then tried as scikit-learn tries them, in its order of the rows.
"""

from typing import Any

import numpy as np

from shmtune.compiled.jit import inlined, kernel
from shmtune.trees.kernels.aside import has_missing_values, join_aside
from shmtune.trees.kernels.criteria import LN_2, draw, rate_split, threshold_between
from shmtune.trees.kernels.entropy import entropy_margin
from shmtune.trees.kernels.findings import compare_findings, find_visit, finding_of, keep_finding
from shmtune.trees.kernels.ordering import divide_in_order
from shmtune.trees.kernels.pointers import at
from shmtune.trees.kernels.postponing import catch_up, is_ordered, is_rated, postpone
from shmtune.trees.kernels.random_cuts import prepare_cuts, try_random_cut
from shmtune.trees.kernels.rows import divide_stably, last_level_within
from shmtune.trees.kernels.scanning import prepare_pair, reorder, try_in_order, try_pair
from shmtune.trees.kernels.screen import prepare_screen, rounding_margin, screen_column
from shmtune.trees.kernels.small_nodes import is_small, prepare_small, screen_small
from shmtune.trees.kernels.state import (
    ENTROPY,
    ENTROPY_UNIT,
    FIELD,
    MISSING_LEFT,
    NEVER,
    NO_MISSING,
    SQUARED_ERROR,
)
from shmtune.trees.kernels.tabulated_cuts import measure_columns, place_cut, try_cuts

# The ways to try columns. The first two cut at random, and the last two screen.
_TABULATED, _AT_RANDOM, _PAIR, _IN_ORDER, _SMALL, _CELLS = range(6)
_FOR_SMALL, _FOR_CELLS = 1, 2  # the bits of `work.prepared`
_MOST_IN_ORDER = 4  # among so few rows, most columns come close to the best


@inlined
def _prepare(work: Any, node: Any) -> int:
    """Choose how the node's columns are tried, and get ready for that."""
    rows, m = at(work.rows, node.start), node.n_rows
    work.best, work.runner_up, work.feature, work.margin = -np.inf, -np.inf, -1, 0.0
    node.visit, work.prepared, work.n_aside = -1, 0, 0
    work.in_order = not work.exact or (work.misplaces and has_missing_values(work, rows, m))
    if 2 < m <= work.most_tabulated:
        measure_columns(work, rows, m)
        return _TABULATED
    if work.random_cuts and (m > 2 or work.sets_aside):
        if work.exact:
            prepare_cuts(work, rows, m)
        return _AT_RANDOM
    if not work.exact and work.screens:
        node.margin = rounding_margin(work, m)
    if m == 2:
        prepare_pair(work, rows)
        return _PAIR
    if not (work.exact or (work.screens and m > _MOST_IN_ORDER)):
        if work.postpones and not is_ordered(work, node):
            catch_up(work, node, False)
        return _IN_ORDER
    if not work.exact:
        work.margin = node.margin * work.scale * work.scale * (work.weight if work.friedman else 1)
    node.visit, work.paired = find_visit(work, node), work.n_present == 2 and work.weight < 2**FIELD
    if is_small(work, m):
        return _SMALL
    if work.criterion == ENTROPY and not work.paired:
        work.margin = entropy_margin(work)
    return _CELLS


@inlined
def _count_kinds(work: Any, rows: Any, m: int) -> int:
    """Count the rows, less those that are a copy of another and so may change places with it."""
    count, is_copy = m, work.is_copy
    for i in range(m if work.has_copies else 0):
        count -= is_copy[rows[i]]
    return count


@inlined
def _screen(work: Any, way: int, feature: int, rows: Any, m: int) -> tuple[bool, int, float]:
    if way == _SMALL:
        if not work.prepared & _FOR_SMALL:
            prepare_small(work, rows, m)
            work.prepared |= _FOR_SMALL
        constant, n_values, proxy = screen_small(work, feature, rows, m)
        if n_values:
            return constant, n_values, proxy
    if not work.prepared & _FOR_CELLS:
        prepare_screen(work, rows, m)
        work.prepared |= _FOR_CELLS
    return screen_column(work, feature, rows, m)


@inlined
def _try_column(work: Any, node: Any, way: int, feature: int) -> tuple[bool, int, float]:
    """Return whether the column is constant, a low count of its values, and its screened proxy."""
    rows, m = at(work.rows, node.start), node.n_rows
    if way == _TABULATED:
        return place_cut(work, feature), 0, -np.inf
    if way == _AT_RANDOM:
        return try_random_cut(work, feature, rows, m), 0, -np.inf
    if way == _PAIR:
        return try_pair(work, feature, rows), 0, -np.inf
    if way == _IN_ORDER:
        return try_in_order(work, feature, rows, m, True), 0, -np.inf
    finding = finding_of(work, node, feature)
    if node.visit < 0 or not finding.n_values:
        constant, n_values, proxy = _screen(work, way, feature, rows, m)
        if node.visit < 0:
            return constant, n_values, proxy
        keep_finding(work, finding, constant, n_values)
    return finding.constant, finding.n_values, finding.proxy


@kernel
def _try_columns(work: Any, node: Any, way: int) -> tuple[int, int]:
    """Draw and try columns until enough are not constant.

    Return the last column, and the number of `work.drawn`. `features` starts with the columns
    that the parent found constant, and ends with those tried.
    """
    features, rows, m = work.features, at(work.rows, node.start), node.n_rows
    n_known, top, n_kinds = node.n_constants, work.n_columns, _count_kinds(work, rows, m)
    n_skipped = n_found = n_tried = n_drawn = feature = 0
    while top > n_known + n_found and (
        not n_tried or n_tried + n_found + n_skipped < work.max_features
    ):
        slot = n_skipped + np.int64(np.uint32(draw(work)) % np.uint32(top - n_found - n_skipped))
        if slot < n_known:
            features[slot], features[n_skipped] = features[n_skipped], features[slot]
            n_skipped += 1
            continue
        slot += n_found
        feature = np.int64(features[slot])  # type: ignore[assignment]
        constant, n_values, proxy = _try_column(work, node, way, feature)
        record = at(work.drawn, n_drawn)
        record.feature, record.tied, record.proxy = feature, n_values < n_kinds, proxy
        n_drawn += (n_values != 1) | work.sparse  # a dense sort leaves one value as it is
        target = n_known + n_found if constant else top - 1
        features[slot], features[target] = features[target], feature
        n_found, n_tried, top = n_found + constant, n_tried + 1 - constant, top - 1 + constant
    if way == _TABULATED:
        try_cuts(work, rows, m, n_tried)
    elif node.visit >= 0:
        compare_findings(work, node, n_tried)
    constants = work.constants
    for i in range(n_known):
        features[i] = constants[i]
    for i in range(n_known, n_known + n_found):
        constants[i] = features[i]
    node.n_constants = n_known + n_found
    return feature, n_drawn


@kernel
def _replay_sorts(work: Any, node: Any, n_drawn: int, bar: float) -> None:
    """Sort by the columns whose order matters, and try those whose proxy reaches `bar`."""
    needed, rows = work.in_order, at(work.rows, node.start)
    for i in range(n_drawn - 1, -1, -1):
        record = at(work.drawn, i)
        record.needed = needed or record.proxy >= bar
        needed = record.needed and record.tied and work.in_order
    for i in range(n_drawn):
        record = at(work.drawn, i)
        if record.proxy >= bar or (record.needed and node.n_rows <= 8):
            try_in_order(work, record.feature, rows, node.n_rows, record.proxy >= bar)
        elif record.needed:
            reorder(work, record.feature, rows, node.n_rows)


@inlined
def _surely_improves(work: Any, node: Any, screened: bool) -> bool:
    """Return whether rounding cannot make the best split seem worse than none."""
    if work.friedman:  # its improvement is a square
        return True
    if work.criterion != SQUARED_ERROR:
        unit = ENTROPY_UNIT * LN_2 if work.margin else 1.0
        return work.best / unit + work.weight * node.impurity > 1e-5 * work.weight
    unit, total = work.scale * work.scale if screened else 1.0, work.totals[0]
    above = at(work.nodes, max(node.parent, 0))
    doubt = 1e-12 * work.squares if work.exact else node.margin + above.margin
    return work.best / unit - total * total / work.weight > doubt


@inlined
def _take_split(work: Any, node: Any) -> None:
    column, lower, upper = at(work.columns, work.feature), work.lower, work.upper
    if work.random_cuts:
        node.threshold, lower = (
            work.threshold,
            last_level_within(column, work.threshold, lower, upper),
        )
        upper = lower + 1
    else:
        node.threshold = threshold_between(column, lower, upper)
    node.feature, node.lower, node.upper = work.feature, lower, upper
    node.missing_left = work.side == MISSING_LEFT


@inlined
def split_node(work: Any, node: Any) -> bool:
    """Find the best split of the present node and divide its rows. Return whether there is one."""
    way = _prepare(work, node)
    last, n_drawn = _try_columns(work, node, way)
    if work.feature < 0:
        return False
    bar = work.best - work.margin
    is_clear = not work.margin or work.runner_up < bar
    improves = not work.reads_improvements and _surely_improves(work, node, way >= _SMALL)
    if work.misplaces and (work.side != NO_MISSING or not is_clear):
        improves, node.visit = False, -1  # the children may get other rows than the split says
    is_due = work.in_order and way >= _SMALL  # the rows still lack the order of the sorts
    if work.postpones:
        if way != _IN_ORDER and is_clear and improves and postpone(work, node, n_drawn):
            is_due = False
        elif not (is_ordered(work, node) and (improves or is_rated(work, node))):
            catch_up(work, node, not improves)
            is_due = True
    if is_due or not is_clear:
        work.best = work.best if is_clear else -np.inf
        _replay_sorts(work, node, n_drawn, np.inf if is_clear else bar)

    _take_split(work, node)
    in_any_order = not work.in_order or node.ordered_at == NEVER
    if in_any_order:
        node.n_left = divide_stably(work, node, node.lower, at(work.rows, node.start), node.n_rows)
    elif way <= _AT_RANDOM and work.feature == last:  # its trial has left the rows divided
        node.n_left = work.n_left
    else:
        node.n_left = divide_in_order(work, node)
    if not (in_any_order and improves):
        rate_split(work, node)
    join_aside(work, node)
    if improves and (work.exact or work.postpones):
        node.improvement = np.inf
    if work.side == NO_MISSING:
        node.missing_left = 2 * node.n_left > node.n_rows
    return True
