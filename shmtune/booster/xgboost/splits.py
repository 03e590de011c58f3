"""Finds a node's best split as XGBoost does, looking only at columns whose ceiling allows it."""

import numpy as np

from shmtune.booster.instructions import add_pair, load_code, lowest_bit
from shmtune.booster.sorting import sort_order
from shmtune.booster.state import Array, Exact, Record
from shmtune.booster.xgboost.gains import category_key, offer
from shmtune.booster.xgboost.state import LEVEL_BY_LEVEL
from shmtune.compiled.jit import inlined, kernel

COPIES = 4  # of a histogram, so that adding to one frequent code does not wait for itself
_1, _2, _3 = np.arange(1, 4, dtype=np.uint64)  # unsigned indices are not checked for a sign
_HIDING_LAMBDA = 1e-6
_ROUNDING = 1 + 1e-6  # XGBoost's float32 gains can exceed the true ones by this factor


@inlined
def best_lane(fit: Record, lanes: Array, ceilings: Array, allowed: Array) -> int:
    """Return the allowed lane with the highest ceiling."""
    best, highest = 0, np.float32(-1)
    for lane in range(fit.n_lanes):
        if ceilings[lane] > highest and allowed[lanes[lane]]:
            best, highest = lane, ceilings[lane]
    return best


@inlined
def find_split(
    fit: Record,
    node: Record,
    right_set: Array,
    rows: Array,
    pairs: Array,
    columns: Array,
    train: Array,
    lanes: Array,
    ceilings: Array,
    allowed: Array,
    first: int,
    is_settled: bool,
    exact: Exact,
) -> None:
    """Try the `first` lane unless it is settled, then any other that could match the best split."""
    needed = ceiling_to_match(fit, node)
    for turn in range(is_settled - 1, fit.n_lanes):
        lane = first if turn < 0 else turn
        if ceilings[lane] < needed or turn == first or not allowed[lanes[lane]]:
            continue
        at = lanes[lane]
        column, sign = columns[at], exact.signs[at]
        n = _sum_by_code(fit, column, train, rows, pairs, exact)
        if column.categorical:
            _split_categories(fit, node, at, sign, column, n, exact, right_set)
        else:
            likely = node.base + node.factor * ceilings[lane] * 0.99
            _split_numbers(
                fit, node, at, sign, column.has_missing, exact.codes[:n], exact.sums, likely
            )
        needed = ceiling_to_match(fit, node)


@kernel
def ceiling_to_match(fit: Record, node: Record) -> float:
    """Return the ceiling below which a column cannot have the node's split."""
    return (_gain_to_match(fit, node) - node.base) / node.factor


@kernel
def _gain_to_match(fit: Record, node: Record) -> float:
    """Children whose true gains add up to less than this cannot be the node's split."""
    change = max(node.change, fit.least_change)
    if fit.order != LEVEL_BY_LEVEL:  # there, even a split that gamma rejects takes a turn
        change = max(change, fit.gamma)
    return (np.float64(change) + node.gain) / _ROUNDING


@inlined
def _sum_by_code(
    fit: Record, column: Record, train: Array, rows: Array, pairs: Array, exact: Exact
) -> int:
    """List the codes that the rows have, with their float64 sums, and return how many."""
    cells, n_codes = exact.cells, column.n_bins + column.has_missing
    start, stride, mask = column.start, fit.stride, fit.code_mask
    if 2 * len(rows) < n_codes:
        for i in range(len(rows)):
            code = load_code(train, start + rows[i] * stride) & mask
            add_pair(cells, code, pairs, rows[i])
            exact.touched[code >> 6] |= 1 << (code & 63)
        return _collect_touched(cells, exact.touched[: n_codes // 64 + 1], exact.codes, exact.sums)
    spread = COPIES - 1 if len(rows) > 8 * n_codes else 0
    step, codes = n_codes * (spread > 0), train[start:]
    n_rounded = len(rows) - len(rows) % COPIES
    for i in range(0, n_rounded, COPIES):  # all loads come first, so that none waits for a store
        at = np.uint64(i)
        a, b, c, d = rows[at], rows[at + _1], rows[at + _2], rows[at + _3]
        code_a, code_b = load_code(codes, a * stride) & mask, load_code(codes, b * stride) & mask
        code_c, code_d = load_code(codes, c * stride) & mask, load_code(codes, d * stride) & mask
        add_pair(cells, code_a, pairs, a)
        add_pair(cells, code_b + step, pairs, b)
        add_pair(cells, code_c + 2 * step, pairs, c)
        add_pair(cells, code_d + 3 * step, pairs, d)
    for row in rows[n_rounded:]:
        add_pair(cells, load_code(codes, row * stride) & mask, pairs, row)
    return _collect_all(cells, n_codes, spread, exact.codes, exact.sums)


@inlined
def _collect_touched(cells: Array, touched: Array, codes: Array, sums: Array) -> int:
    n = 0
    for word in range(len(touched)):
        bits, touched[word] = touched[word], 0
        while bits:
            code = 64 * word + lowest_bit(bits)
            n += _take(cells, code, codes, sums, n)
            bits &= bits - 1
    return n


@inlined
def _collect_all(cells: Array, n_codes: int, n_extra: int, codes: Array, sums: Array) -> int:
    for copy in range(1, n_extra + 1):
        extra = cells[copy * n_codes :]
        for code in range(n_codes):
            cells[code, 0] += extra[code, 0]
            cells[code, 1] += extra[code, 1]
            extra[code, 0] = extra[code, 1] = 0
    n = 0
    for code in range(n_codes):
        n += _take(cells, code, codes, sums, n)
    return n


@inlined
def _take(cells: Array, code: int, codes: Array, sums: Array, n: int) -> bool:
    """Move a cell to position `n`, and say whether it held anything."""
    at, to = np.uint64(code), np.uint64(n)
    g, h = cells[at, 0], cells[at, 1]
    cells[at, 0] = cells[at, 1] = 0
    codes[to], sums[to, 0], sums[to, 1] = code, g, h
    return abs(g) + h != 0


@kernel
def _split_numbers(
    fit: Record,
    node: Record,
    at: int,
    sign: int,
    has_missing: int,
    codes: Array,
    sums: Array,
    likely: float,
) -> None:
    """Scan up with missing values on the right, then down with them on the left.

    An empty bin repeats the candidate before it, which keeps the tie, so it can be left out.
    The first attempt only weighs candidates whose gains may reach `likely`.
    """
    n = len(codes)
    first = int(n > 0 and codes[0] < has_missing)
    alpha, l2 = np.float64(fit.screen_alpha), np.float64(fit.reg_lambda)
    total_g, total_h = node.g, node.h
    before, column_before = node.change, node.column
    floor = max(likely, _gain_to_match(fit, node))
    while True:
        for downward in range(1 + first):
            g = h = 0.0
            for step in range(first, n):
                i = np.uint64(n - 1 + first - step if downward else step)
                g, h = g + sums[i, 0], h + sums[i, 1]
                near, far = max(abs(g) - alpha, 0.0), max(abs(total_g - g) - alpha, 0.0)
                near_h, far_h = h + l2, total_h - h + l2
                if near * near * far_h + far * far * near_h < floor * near_h * far_h:
                    continue
                if offer(fit, node, at, sign, g, h, downward == 0):
                    node.cut = codes[i] - has_missing + 1 - downward
        reached = _gain_to_match(fit, node)
        if floor <= reached:
            return
        floor = reached
        if node.column == at:  # a candidate that was passed over may tie, and come first
            node.change, node.column = before, column_before


@inlined
def _split_categories(
    fit: Record,
    node: Record,
    at: int,
    sign: int,
    column: Record,
    n_found: int,
    exact: Exact,
    right_set: Array,
) -> None:
    n = column.n_bins
    sums = exact.cells[:n]  # borrowed, to have a place for every category
    for i in range(n_found):
        category = exact.codes[i] - column.has_missing
        if category >= 0:
            sums[category, 0], sums[category, 1] = exact.sums[i, 0], exact.sums[i, 1]
    is_best = split_categories(fit, node, at, sign, sums, exact.keys, exact.order, right_set)
    # An absent category is sorted by whatever residues its bin has, unless `reg_lambda` hides them.
    has_absent = n_found - (n_found > 0 and exact.codes[0] < column.has_missing) < n
    if has_absent and n >= fit.max_cat_to_onehot and (is_best or n > fit.max_cat_threshold):
        node.lacks_category |= fit.newer or fit.reg_lambda < _HIDING_LAMBDA
    for category in range(n):
        sums[category, 0] = sums[category, 1] = 0


@kernel
def split_categories(
    fit: Record,
    node: Record,
    at: int,
    sign: int,
    sums: Array,
    keys: Array,
    order: Array,
    right_set: Array,
) -> bool:
    """Offer a column's splits, given each category's sums, and tell whether one is the best."""
    n, own = len(sums), order[: len(sums)]
    if n < fit.max_cat_to_onehot:
        n_right = _try_each_category(fit, node, at, sign, sums, own)
    else:
        for category in range(n):
            keys[category] = category_key(fit, sums[category, 0], sums[category, 1])
        sort_order(keys, own)
        n_right = _try_sorted_categories(fit, node, at, sign, sums, own)
    if n_right:
        for word in range(len(right_set)):
            right_set[word] = 0
        for category in own[:n_right]:
            right_set[category >> 6] |= 1 << (category & 63)
    return n_right > 0


@kernel
def _try_each_category(
    fit: Record, node: Record, at: int, sign: int, sums: Array, order: Array
) -> int:
    """Send one category right. If that is best, put it first in `order` and return 1."""
    present_g = present_h = 0.0
    for category in range(len(sums)):
        present_g, present_h = present_g + sums[category, 0], present_h + sums[category, 1]
    found = 0
    for category in range(len(sums)):
        g, h = sums[category, 0], sums[category, 1]
        for missing_right in range(2):
            if offer(fit, node, at, sign, g, h, np.bool_(False)):
                node.missing_left, order[0], found = not missing_right, category, 1
            g, h = g + (node.g - present_g), h + (node.h - present_h)
    return found


@kernel
def _try_sorted_categories(
    fit: Record, node: Record, at: int, sign: int, sums: Array, order: Array
) -> int:
    """Send the start of `order` right. If that is best, return its length."""
    n, n_right = len(order), 0
    for downward in range(2):
        g = h = 0.0
        for step in range(min(n, fit.max_cat_threshold) - 1):
            category = order[n - 1 - step if downward else step]
            g, h = g + sums[category, 0], h + sums[category, 1]
            if (sums[category, 0] or sums[category, 1]) and offer(
                fit, node, at, sign, g, h, downward == 1
            ):
                n_right = n - 1 - step if downward else step + 1
    return n_right
