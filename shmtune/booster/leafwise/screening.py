"""Puts a ceiling on each column's gain in each node, and hands out columns by their ceilings.

It is the core's screen, with a limit on the rows of a side. A node keeps its ceilings, so its
columns need an exact look only when, and only if, it may be the next to split.
"""

import math

import numpy as np

from shmtune.booster import vectors
from shmtune.booster.leafwise import scans
from shmtune.booster.leafwise.histograms import sum_ahead
from shmtune.booster.leafwise.layout import COUNTED, ESTIMATED
from shmtune.booster.leafwise.scans import ROUNDER
from shmtune.booster.leafwise.state import COUNT_BITS, H_BITS, TRAINING, Grower
from shmtune.booster.screen import (
    FIRST_CELL,
    arrange,
    gather_rows,
    is_penalised,
    list_entries,
    restore_common,
    set_terms,
)
from shmtune.booster.state import Array, Record, Screen
from shmtune.booster.vectors import CELL_ERROR, FEWEST_ROWS, LANES, MOST_ROWS, ROWS_PER_UNIT
from shmtune.compiled.jit import inlined, kernel

_UNBOUNDED = int(np.float32(np.inf).view(np.int32))
_SMALL_ALPHA = 0.05  # of the mean gradient; a smaller `reg_alpha` hardly lowers any ceiling
_MANY_ROWS = 256  # that take longer to add than a histogram takes to clear
_SCAN_COST = 2  # of one node, in `fit.few_rows`
_BLOCK_ROWS = 4096  # of a large node, which stay in the cache while all groups add them
_MOST_ESTIMATED = 2**20  # rows, so that counts stay near `ROUNDER`


@inlined
def start_screen(fit: Record, grower: Grower, screen: Screen) -> None:
    """Give the tree's columns their lanes, sum its root, and round its gradients."""
    chosen, unscreened, root = grower.chosen, grower.unscreened, grower.nodes[0]
    if not (fit.sparse and fit.n_places):  # entries name cells, so their lanes must stay
        for column in range(len(chosen)):
            grower.in_lanes[column] = (chosen[column] or fit.sparse != 0) and not unscreened[column]
        arrange(fit, screen, grower.columns, grower.in_lanes)
        if fit.sparse:
            list_entries(fit, screen, grower.codes)
    fit.n_places = fit.n_lanes
    for lane in range(fit.n_lanes):
        grower.lanes[lane] = screen.lanes[lane]
    for column in range(len(chosen)):
        if chosen[column] and unscreened[column]:
            grower.lanes[fit.n_places] = column
            fit.n_places += 1
    fit.n_free = len(screen.slots) - 1
    for i in range(fit.n_free):
        screen.free[i] = fit.n_free - i
    dither = screen.dither[: fit.n_train if fit.n_lanes else 0]
    _quantise(fit, root, grower.pairs, grower.rows[: root.size], dither, screen.packed)


@kernel
def _quantise(
    fit: Record, root: Record, pairs: Array, rows: Array, dither: Array, packed: Array
) -> None:
    g = h = size = 0.0
    for i in range(len(rows)):
        at = np.uint64(2) * rows[i]
        g, h, size = g + pairs[at], h + pairs[at + np.uint64(1)], size + abs(pairs[at])
    if not size + h < 1e30:
        raise OverflowError("the gradients overflow; scale y or the weights down")
    root.g, root.h = g, h
    fit.screen_alpha = fit.reg_alpha if fit.reg_alpha * len(rows) > _SMALL_ALPHA * size else 0.0
    # No sum of some rows is further from zero than this. The rest of the range is for rounding,
    # and for the few units that a large node's count carries into its hessian.
    reach, counts = (size + abs(g)) / 2, np.int64(fit.screen_counting == COUNTED)
    g_shift, h_shift = COUNT_BITS + H_BITS if counts else 32, COUNT_BITS * counts
    fit.g_unit = max(reach, 1e-60) / (0.98 * 2.0 ** (63 - COUNT_BITS - H_BITS) if counts else 2**30)
    fit.h_unit = max(h, 1e-60) / (0.98 * 2.0**H_BITS if counts else 2**30)
    g_scale, h_scale = 1 / fit.g_unit, 1 / fit.h_unit
    for row in range(len(dither)):
        rounded_g = np.int32(np.floor(pairs[2 * row] * g_scale + dither[row]))
        rounded_h = np.int32(pairs[2 * row + 1] * h_scale + dither[row])
        packed[row] = (np.int64(rounded_g) << g_shift) + (np.int64(rounded_h) << h_shift) + counts


@kernel
def screen_nodes(fit: Record, grower: Grower, screen: Screen, at: int) -> None:
    """Write the ceilings of the root, or of a left child and its sibling, whose sums are set.

    The larger child's integer histogram is its parent's less the smaller child's, if that pays.
    """
    nodes, n_nodes = grower.nodes, 2 if at else 1
    small = at + (n_nodes == 2 and nodes[at].kept < 0)
    large = nodes[2 * at + n_nodes - 1 - small]
    source = nodes[large.parent].slot if at else -1
    if source >= 0 and _pays(fit, nodes[small].size, large.size) and _may_split(fit, large):
        large.slot = source
    elif source >= 0:
        screen.free[fit.n_free], source = source, -1
        fit.n_free += 1
    if _may_split(fit, large):
        # Where more splits lie ahead than there are columns, nearly every column gets its turn.
        n_splits = fit.n_likely_leaves * (nodes[small].size + large.size) // nodes[0].size
        takes_all = n_splits > 2 * fit.n_lanes and nodes[small].size > _MANY_ROWS and not fit.sparse
        sum_ahead(fit, grower, small, grower.lanes[0 if takes_all else fit.n_lanes : fit.n_places])
    for own in range(at, at + n_nodes):
        _set_terms(fit, nodes[own], screen.terms[own & 1])
    for own in range(at, at + n_nodes):
        node = nodes[own]
        if fit.n_lanes and (own == small if source >= 0 else _may_split(fit, node)):
            if _pays(fit, node.size // 4, node.size // 2) and _may_split(fit, node) and fit.n_free:
                fit.n_free -= 1
                node.slot = screen.free[fit.n_free]
            _screen_rows(fit, grower, screen, own, 2 * at + 1 - own, source)
    for own in range(at, at + n_nodes):
        node, ceilings = nodes[own], grower.ceilings[own][: fit.n_places]
        unsure = not 0 < node.factor < np.inf  # the formula needs a positive hessian
        if unsure:
            node.base, node.factor = 0.0, 1.0
        for lane in range(0 if unsure else fit.n_lanes, len(ceilings)):
            ceilings[lane] = _UNBOUNDED
        if fit.sparse:
            _keep_lanes(ceilings, grower.lanes, grower.chosen)
        if fit.drawn_share < 1:
            _keep_lanes(ceilings, grower.lanes, grower.allowed[own & 1])
        if _may_split(fit, node):
            _find_highest(node, ceilings)


@inlined
def take_column(fit: Record, grower: Grower, at: int) -> int:
    """Return the column that has the node's ceiling, and lower that to the next column's."""
    node, ceilings = grower.nodes[at], grower.ceilings[at][: fit.n_places]
    lane = node.lane
    if lane > fit.n_lanes and ceilings[lane - 1] == _UNBOUNDED:
        ceilings[lane], node.lane = 0, lane - 1
    else:
        ceilings[lane] = 0
        _find_highest(node, ceilings)
    return grower.lanes[lane]


@inlined
def _may_split(fit: Record, node: Record) -> bool:
    return node.size >= 2 * fit.min_rows


@inlined
def _pays(fit: Record, n_small: int, n_large: int) -> bool:
    """Tell whether subtracting is sooner than to sum and scan only the columns a child may use."""
    share = 1.0 if fit.sparse else fit.drawn_share
    wasted = (1 - share) * (n_small + _SCAN_COST * 2 * fit.few_rows)
    return share * n_large - wasted > fit.few_rows


@kernel
def _keep_lanes(ceilings: Array, lanes: Array, allowed: Array) -> None:
    for lane in range(len(ceilings)):
        ceilings[lane] *= allowed[np.uint64(lanes[lane])]


@kernel
def _find_highest(node: Record, ceilings: Array) -> None:
    highest = 0
    for lane in range(len(ceilings)):
        highest = max(highest, int(np.int64(ceilings[lane])) << 32 | lane)
    ceiling = np.int32(highest >> 32).view(np.float32)
    node.lane = highest & 0xFFFFFFFF
    # The last term is for the rounding of a node's own gain, which can dwarf a split's.
    gain = node.base + node.factor * ceiling + node.base * 1e-12
    node.ceiling = gain if ceiling > 0 else -np.inf


@kernel
def _set_terms(fit: Record, node: Record, terms: Array) -> None:
    set_terms(fit, node, node.size, terms)
    terms[FEWEST_ROWS], terms[MOST_ROWS] = -np.inf, np.inf
    terms[ROWS_PER_UNIT] = terms[CELL_ERROR] = 0
    if fit.screen_counting == COUNTED and node.size < 2**COUNT_BITS:
        terms[FEWEST_ROWS], terms[MOST_ROWS] = fit.min_rows, node.size - fit.min_rows
    elif fit.screen_counting == ESTIMATED and node.size < _MOST_ESTIMATED and node.h > 1e-8:
        units = node.h / fit.h_unit
        error = min(node.size, 6 * math.sqrt(node.size)) + 1 + 6e-7 * units
        if error * node.size < units:
            terms[ROWS_PER_UNIT], terms[CELL_ERROR] = node.size / units, error
            terms[FEWEST_ROWS] = ROUNDER + fit.min_rows
            terms[MOST_ROWS] = ROUNDER + node.size - fit.min_rows


@inlined
def _screen_rows(
    fit: Record, grower: Grower, screen: Screen, at: int, sibling: int, source: int
) -> None:
    """Sum and scan one node. Slot `source`, unless it is -1, becomes its sibling's histogram."""
    node, groups, passing = grower.nodes[at], screen.groups, screen.slots[0]
    variant = 2 * fit.screen_counting + is_penalised(fit)
    is_whole = source >= 0 or node.slot >= 0 or fit.sparse != 0
    rows = grower.rows[node.start[TRAINING] : node.stop[TRAINING]]
    in_blocks = is_whole and not fit.sparse and len(rows) > 2 * _BLOCK_ROWS
    total, step = 0, _BLOCK_ROWS if in_blocks else len(rows) + 1
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        total = gather_rows(fit, screen, block)
        for lane in range(0, fit.n_lanes * in_blocks, LANES):
            own = screen.starts[lane : min(lane + LANES, fit.n_lanes)]
            later = screen.starts[min(lane + 2 * LANES, fit.n_lanes) - 1]
            cells = passing[groups[lane // LANES, FIRST_CELL] :]
            _add_rows(fit, cells, grower.codes, own, screen.work[: len(block)], later)
    picked = grower.picked[: _pick_lanes(fit, grower, at, is_whole)]
    starts, masks, out = grower.group[0], grower.group[1], grower.found
    for done in range(0, len(picked), LANES):
        lanes, height, top = picked[done : done + LANES], 0, 0
        for i in range(LANES):
            lane = lanes[min(i, len(lanes) - 1)]
            record, group = grower.columns[screen.lanes[lane]], lane // LANES
            starts[i], masks[i] = screen.starts[lane], screen.missing_masks[lane]
            height = max(
                height, (groups[group + 1, FIRST_CELL] - groups[group, FIRST_CELL]) // LANES
            )
            top = max(top, (record.n_bins + 1) * record.has_missing)
        first = groups[done // LANES, FIRST_CELL]
        # Groups that are summed one after another all use the start, which stays in L1.
        cells = passing[first if fit.sparse or in_blocks else 0 :]
        if fit.sparse:
            restore_common(cells, height, total, screen.commons[done : done + len(lanes)])
        elif not in_blocks:
            later = screen.starts[picked[min(done + 2 * LANES, len(picked)) - 1]]
            _add_rows(
                fit, cells, grower.codes, starts[: len(lanes)], screen.work[: len(rows)], later
            )
        for turn in range(source < 0, 2):  # the sibling first, while `cells` is still full
            own, whose = (cells, at) if turn else (screen.slots[source][first:], sibling)
            terms, ceilings = screen.terms[whose & 1], grower.ceilings[whose]
            for i in range(LANES):
                out[i] = 0
            if not turn:
                scans.subtract_and_scan(own, cells, height, terms, out, variant)
            elif not _may_split(fit, node):
                for i in range(height * LANES):
                    cells[i] = 0
                break
            if top:
                scans.scan_without_missing(own, masks, top, terms, out, variant)
                if fit.screen_counting == ESTIMATED:  # it matters which side's rows are rounded
                    scans.scan_downwards(own, masks, top, terms, out, variant)
            if turn:
                target = cells if node.slot < 0 else screen.slots[node.slot][first:]
                scans.scan_and_move(cells, target, height, terms, out, variant)
            for i in range(len(lanes)):
                ceilings[lanes[i]] = out[i]


@kernel
def _add_rows(
    fit: Record, cells: Array, codes: Array, starts: Array, work: Array, later: int
) -> None:
    vectors.add_rows(cells, codes, starts, work, len(work), fit.code_mask, later)


@inlined
def _pick_lanes(fit: Record, grower: Grower, at: int, is_whole: bool) -> int:
    """List all lanes if the node's histogram serves another node, and else those it may use."""
    n, allowed = 0, grower.allowed[at & 1]
    for lane in range(fit.n_lanes):
        grower.picked[np.uint64(n)] = lane
        n += is_whole | allowed[np.uint64(grower.lanes[lane])]
    return n
