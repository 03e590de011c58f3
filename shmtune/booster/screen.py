"""Puts a ceiling on the gain that each column can give a node, from integer histograms.

Each gradient is rounded up or down at random, to a unit so small that a tree's sums just fit in
32 bits. The error of a sum of m rows is then below m units, and by Hoeffding's inequality below
6 √m units in all but 1e-31 of cases. Ceilings allow for that and for their own rounding, so the
screen decides which columns are looked at, and never which split is taken.
"""

import math

import numpy as np

from shmtune.booster import vectors
from shmtune.booster.instructions import load_code
from shmtune.booster.sorting import sort_order
from shmtune.booster.state import ENTRY_RUN, Array, Exact, Record, Screen
from shmtune.booster.vectors import (
    G_ERROR,
    H_ERROR,
    H_SCALE,
    LAMBDA,
    LANES,
    LEAST,
    MAX_STEP,
    MAYBE_VALID,
    TOTAL_G,
)
from shmtune.compiled.jit import inlined, kernel

FIRST_CELL, HAS_MISSING, HAS_CATEGORIES = range(3)  # fields of `Screen.groups`
_RANGE = 2.0**30  # of a tree's sums; rounding up adds at most one unit a row
_EXACT_RATIO = 2.0**-29  # float32 terms no smaller than this share of a sum add exactly in float64
_FEW_GROUPS = 4  # of lanes; with no more, lining the rows up costs more than it saves
_INFINITE_BITS = np.float32(np.inf).view(np.uint32)
_ROUNDING = 5e-7  # of a few float32 operations


@kernel
def arrange(fit: Record, screen: Screen, columns: Array, chosen: Array) -> None:
    """Give each chosen column a lane, and each group of lanes its cells."""
    groups, n = screen.groups, 0
    for at in screen.by_height:
        if not chosen[at]:
            continue
        column, group = columns[at], n // LANES
        if n % LANES == 0:
            groups[group + 1, FIRST_CELL] = groups[group, HAS_MISSING] = 0
            groups[group, HAS_CATEGORIES] = 0
        end = groups[group, FIRST_CELL] + LANES * (column.n_bins + column.has_missing)
        groups[group + 1, FIRST_CELL] = max(groups[group + 1, FIRST_CELL], end)
        groups[group, HAS_MISSING] |= column.has_missing
        groups[group, HAS_CATEGORIES] |= column.categorical
        screen.lanes[n], screen.starts[n], screen.missing_masks[n] = (
            at,
            column.start,
            -column.has_missing,
        )
        screen.commons[n] = column.common
        n += 1
    fit.n_lanes = n
    fit.few_rows = groups[(n + LANES - 1) // LANES, FIRST_CELL] // (4 * n)


@kernel
def list_entries(fit: Record, screen: Screen, train: Array) -> None:
    """List each row's histogram cells for a sparse table, less each column's most common code."""
    n, stride, mask, entries = 0, fit.stride, fit.code_mask, screen.entries
    starts, commons, groups = screen.starts[: fit.n_lanes], screen.commons, screen.groups
    for row in range(fit.n_train):
        codes = train[row * stride :]
        for lane in range(len(starts)):
            code = load_code(codes, starts[lane]) & mask
            entries[np.uint64(n)] = groups[lane // LANES, FIRST_CELL] + code * LANES + lane % LANES
            n += code != commons[lane]
        while n % ENTRY_RUN:  # `restore_common` overwrites these cells
            lane = n % ENTRY_RUN % len(starts)
            entries[np.uint64(n)], n = commons[lane] * LANES + lane, n + 1
        screen.entry_starts[row + 1] = n


@kernel
def quantise(
    fit: Record, root: Record, pairs: Array, rows: Array, dither: Array, packed: Array
) -> None:
    """Sum the sampled rows into the root, choose the tree's units, and round every row."""
    g = h = size = 0.0
    for i in range(len(rows)):
        row_g, row_h = pairs[2 * np.int64(rows[i])], pairs[2 * np.int64(rows[i]) + 1]
        g, h, size = g + row_g, h + row_h, size + abs(row_g)
    if not size + h < 1e30:
        raise OverflowError("the gradients overflow; scale y or the weights down")
    root.g, root.h = g, h
    least_g, least_h = _least_sizes(pairs)
    fit.g_unit, fit.h_unit = max(size, 1e-60) / _RANGE, max(h, 1e-60) / _RANGE
    fit.least_h = max(least_h, fit.min_child_weight)
    fit.g_doubt = size * 2.0**-53 if least_g < size * _EXACT_RATIO else 0.0
    fit.h_doubt = h * 2.0**-53 if least_h < h * _EXACT_RATIO else 0.0
    g_scale, h_scale = 1 / fit.g_unit, 1 / fit.h_unit
    for row in range(len(dither)):
        rounded_g = np.int32(np.floor(pairs[2 * row] * g_scale + dither[row]))
        rounded_h = np.int32(pairs[2 * row + 1] * h_scale + dither[row])
        packed[row] = (np.int64(rounded_g) << 32) | rounded_h


@kernel
def _least_sizes(pairs: Array) -> tuple[np.float32, np.float32]:
    """The least gradient and hessian above 0 in size. As integers, the loop is vector code."""
    g = h = _INFINITE_BITS
    for row in range(len(pairs) // 2):
        g = min(g, np.uint32(np.float32(abs(pairs[2 * row])).view(np.uint32) - np.uint32(1)))
        h = min(h, np.uint32(np.float32(pairs[2 * row + 1]).view(np.uint32) - np.uint32(1)))
    return np.uint32(g).view(np.float32), np.uint32(h).view(np.float32)


@kernel
def set_terms(fit: Record, node: Record, n_rows: int, terms: Array) -> None:
    """Work out the formula for a node's ceilings, and what they stand for."""
    mass = node.h + 2.0 * fit.reg_lambda
    total_g, error = node.g / fit.g_unit, min(n_rows, 6 * math.sqrt(n_rows)) + 1
    h_error = error * fit.h_unit / mass + _ROUNDING
    least = min((fit.least_h + fit.reg_lambda) / mass, 0.5)
    unit = fit.g_unit * fit.g_unit / mass
    if is_penalised(fit):
        alpha = fit.screen_alpha / fit.g_unit
        terms[G_ERROR] = error + _ROUNDING * (abs(total_g) + alpha) - alpha
        terms[MAYBE_VALID] = least - h_error
        step = fit.max_delta_step * mass / fit.g_unit * (1 + _ROUNDING)
        # Monotone bounds lie within the largest step too.
        terms[MAX_STEP] = min(step, 1e30) if step else 1e30
        node.base, node.factor = 0.0, unit * (1 + 4 * _ROUNDING)
    else:
        least *= 1 - least
        terms[G_ERROR] = error + abs(total_g) * h_error
        terms[MAYBE_VALID] = least - 2 * h_error
        node.base, node.factor = node.g * node.g / mass, unit * (1 + 4 * _ROUNDING)
    terms[H_SCALE], terms[LAMBDA] = fit.h_unit / mass, fit.reg_lambda / mass
    terms[TOTAL_G], terms[H_ERROR], terms[LEAST] = total_g, h_error, max(least, 1e-37)


@kernel
def is_penalised(fit: Record) -> bool:
    """Tell whether ceilings need the formula that allows for `reg_alpha` and `max_delta_step`."""
    return fit.screen_alpha > 0 or fit.max_delta_step > 0


@inlined
def screen_rows(
    fit: Record,
    screen: Screen,
    exact: Exact,
    columns: Array,
    train: Array,
    rows: Array,
    child: int,
    slot: int,
    parent_slot: int,
) -> None:
    """Write one child's ceilings, and keep its histogram in `slot` unless that is -1.

    With a `parent_slot`, that histogram becomes the sibling's, whose ceilings are written too.
    A thread takes its own share of the groups.
    """
    groups, passing = screen.groups, screen.slots[0]
    ceilings, penalised = screen.ceilings[fit.n_barriers % 2], is_penalised(fit)
    n_groups = (fit.n_lanes + LANES - 1) // LANES
    is_narrow = n_groups <= _FEW_GROUPS and fit.stride <= 2 and not fit.sparse
    total = 0 if is_narrow else gather_rows(fit, screen, rows)
    share = n_groups * fit.thread, n_groups * (fit.thread + 1)
    for group in range(share[0] // fit.n_threads, share[1] // fit.n_threads):
        first, lane = groups[group, FIRST_CELL], group * LANES
        height = (groups[group + 1, FIRST_CELL] - first) // LANES
        end = min(lane + LANES, fit.n_lanes)
        cells = passing[first * fit.sparse :]  # dense groups all use the start, which stays in L1
        if fit.sparse:
            restore_common(cells, height, total, screen.commons[lane:end])
        elif is_narrow:
            starts = screen.starts[lane:end]
            vectors.add_listed_rows(cells, train, starts, rows, screen.packed, fit.code_mask)
        else:
            starts = screen.starts[lane:end]
            upcoming = screen.starts[min(end + LANES, fit.n_lanes) - 1]
            vectors.add_rows(cells, train, starts, screen.work, len(rows), fit.code_mask, upcoming)
        for turn in range(parent_slot < 0, 2):  # the sibling first, while `cells` is still full
            side = child if turn else 1 - child
            own = cells if turn else screen.slots[parent_slot][first:]
            terms, out = screen.terms[side], ceilings[side][lane:]
            for i in range(LANES):
                out[i] = 0
            if not turn:
                vectors.subtract_and_scan(own, cells, height, terms, out, penalised)
            if groups[group, HAS_MISSING] and _has_missing_rows(own, screen.missing_masks[lane:]):
                vectors.scan(own, screen.missing_masks[lane:], height, terms, out, penalised)
            if groups[group, HAS_CATEGORIES]:
                _raise_for_categories(fit, own, columns, screen.lanes[lane:end], terms, exact, out)
            if turn:
                target = cells if slot < 0 else screen.slots[slot][first:]
                vectors.scan_and_move(cells, target, height, terms, out, penalised)


@inlined
def _has_missing_rows(cells: Array, masks: Array) -> bool:
    """Without any, both ways to send them have the same ceilings."""
    found = 0
    for lane in range(LANES):
        found |= cells[lane] & masks[lane]
    return found != 0


@inlined
def gather_rows(fit: Record, screen: Screen, rows: Array) -> int:
    """Line the rows up for the dense groups; or add them all, if sparse, and return their sum."""
    packed, work, stride = screen.packed, screen.work, fit.stride
    if not fit.sparse:
        for i in range(len(rows)):
            work[i, 0], work[i, 1] = rows[i] * stride, packed[rows[i]]
        return 0
    cells, starts, total = screen.slots[0], screen.entry_starts, 0
    for i in range(len(rows)):
        pair, entries = packed[rows[i]], screen.entries
        total += pair
        at, stop = np.int64(starts[rows[i]]), np.int64(starts[rows[i] + np.uint32(1)])
        while at < stop:
            for step in range(ENTRY_RUN):
                cells[entries[np.uint64(at + step)]] += pair
            at += ENTRY_RUN
    return total


@kernel
def restore_common(cells: Array, height: int, total: int, commons: Array) -> None:
    """Give each lane's most common code what its other codes leave of the `total`."""
    for lane in range(len(commons)):
        rest = total + cells[commons[lane] * LANES + lane]
        for code in range(height):
            rest -= cells[code * LANES + lane]
        cells[commons[lane] * LANES + lane] = rest


@inlined
def _raise_for_categories(
    fit: Record, cells: Array, columns: Array, lanes: Array, terms: Array, exact: Exact, out: Array
) -> None:
    for lane in range(len(lanes)):
        column = columns[lanes[lane]]
        if column.categorical:
            n = 0
            for code in range(column.n_bins + column.has_missing):
                cell = cells[code * LANES + lane]
                exact.sums[n, 0], exact.sums[n, 1] = cell >> 32, cell & 0xFFFFFFFF
                n += cell != 0
            out[lane] = _subset_ceiling(fit, exact.sums, exact.keys, exact.order[:n], terms)


@kernel
def _subset_ceiling(fit: Record, sums: Array, keys: Array, order: Array, terms: Array) -> float:
    """The ceiling over all subsets. It is quasiconvex, so it peaks at a prefix by g / h."""
    for i in range(len(order)):
        keys[i] = sums[i, 0] / (sums[i, 1] + 1e-12)
    sort_order(keys, order)
    total_g, error = np.float64(terms[TOTAL_G]), np.float64(terms[G_ERROR])
    base = 0.0
    if is_penalised(fit):  # penalties only lower the gain: restate the plain formula's terms
        error += fit.screen_alpha / fit.g_unit * (1 + _ROUNDING) + abs(total_g) * terms[H_ERROR]
        base = total_g * total_g
    g = h = highest = 0.0
    for i in range(len(order) + 1):
        share = h * terms[H_SCALE] + terms[LAMBDA]
        spread = share * (1 - share) - terms[H_ERROR]
        if spread <= 0:
            return np.inf
        excess = abs(g - total_g * share) + error
        highest = max(highest, excess * excess / spread)
        if i < len(order):
            g, h = g + sums[order[i], 0], h + sums[order[i], 1]
    return base + highest
