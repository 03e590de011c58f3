"""Finds a column's best cut from integer sums, which need neither a sort nor an order of rows.

Rows are counted into cells, one for each of the column's values in the node. Where scikit-learn's
own sums are exact, so is the proxy. Elsewhere two proxies that differ by more than `work.margin`
are in the same order as scikit-learn's.
"""

from typing import Any

import numpy as np

from shmtune.compiled.jit import inlined, kernel
from shmtune.trees.kernels.criteria import (
    are_separable,
    choose_cut,
    class_proxy,
    gini,
    squared_error_proxy,
)
from shmtune.trees.kernels.entropy import challenge_entropy
from shmtune.trees.kernels.lanes import (
    LANES,
    add_at,
    add_pairs,
    add_words,
    as_floats,
    bits,
    compress,
    gather,
    gather_levels,
    greatest,
    lane_numbers,
    last_lane,
    load,
    lowest_bit,
    popcount,
    repeated,
    running_sums,
    scatter,
    store,
    total_of,
    where,
)
from shmtune.trees.kernels.pointers import as_bytes, at
from shmtune.trees.kernels.rows import levels_of
from shmtune.trees.kernels.state import (
    ENTROPY,
    EPS,
    FIELD,
    FIELD_MASK,
    GINI,
    LOW,
    MISSING_LEFT,
    MISSING_RIGHT,
    NO_MISSING,
    ONE_ROW,
    SQUARED_ERROR,
)


@inlined
def pack_word(weight: int, is_second: int) -> int:
    return 1 << 2 * FIELD | weight << FIELD | weight * is_second


@kernel
def gather_words(work: Any, rows: Any, m: int) -> int:
    """Set `work.items` in a tree of two classes, and return their sum."""
    words, items, total, last = work.row_words, work.items, repeated(0), (m - 1) & -LANES
    for i in range(0, last, LANES):
        own = gather(words, rows, i)
        store(items, i, own)
        total = total + own
    own = where(lane_numbers() < m - last, gather(words, rows, last), 0)
    store(items, last, own)
    return total_of(total + own)


@kernel
def gather_classes(work: Any, rows: Any, m: int) -> None:
    """Do what `add_up` does for whole weights, and copy the rows' classes and weights."""
    counts, zero = work.class_counts, repeated(np.int32(0))
    labels, whole_weights, classes, weights = (
        work.labels,
        work.whole_weights,
        work.row_classes,
        work.row_weights,
    )
    for i in range(0, m, LANES):
        own = where(lane_numbers() < m - i, gather(whole_weights, rows, i), 0)
        label = where(lane_numbers() < m - i, gather(labels, rows, i), labels[rows[0]])
        store(classes, i, label)
        store(weights, i, own)
        add_at(counts, label, own)
    weight, n_present, present = zero, 0, work.present
    for first in range(0, work.n_classes, LANES):
        own = load(counts, first)
        store(counts, first, zero)
        store(work.totals, first, as_floats(own))
        store(present, n_present, compress(lane_numbers() + first, bits(own > 0)))
        weight, n_present = weight + own, n_present + popcount(bits(own > 0))
    work.weight, work.n_present = total_of(weight), n_present


@inlined
def rounding_margin(work: Any, m: int) -> float:
    """Bound how far the order of additions can move the difference of two squared-error proxies.

    A side's sum takes under 4m additions, each off by at most EPS/2 of the node's magnitude, and
    the screen drops under one unit a row. A side's proxy is sum²/weight, with a weight of 1 or
    more and |sum|/weight at most `peak`. Each of the two proxies has two sides.
    The bound also holds for Friedman's proxy, once that is divided by the node's weight.
    """
    error = 4 * m * EPS * work.magnitude + m / work.scale
    return 4 * (2 * work.peak * error + error * error)


@kernel
def prepare_screen(work: Any, rows: Any, m: int) -> None:
    """Set `work.items` for the present node. Classes that it lacks are left out."""
    pairs, items, classes, codes = work.pairs, work.items, work.row_classes, work.class_numbers
    if work.criterion == SQUARED_ERROR:
        total = 0
        for i in range(m):
            items[2 * i], items[2 * i + 1] = _, term = pairs[2 * rows[i]], pairs[2 * rows[i] + 1]
            total += term
        work.total = total
        store(items, 2 * m, repeated(0))
        store(items, 2 * m + LANES, repeated(0))
    elif work.paired:
        second = work.present[1]
        for i in range(0 if work.has_words else m):
            items[i] = pack_word(work.row_weights[i], classes[i] == second)
        work.total = np.int64(work.totals[second])
        store(items, m, repeated(0))
    else:
        for code in range(work.n_present):
            work.class_totals[code] = np.int64(work.totals[work.present[code]])
            codes[work.present[code]] = code
        for i in range(0, m, LANES):
            store(work.row_codes, i, gather(codes, classes, i))


@kernel
def _number_keys(work: Any, m: int, n_keys: int) -> int:
    """Give the rows small codes in the order of their keys, and return a bound on the codes."""
    keys, codes, key_of = work.keys, work.codes, work.key_of
    marks, used_words, before = work.marks, work.used_words, work.before
    n_words, count = (n_keys + 63) >> 6, 0
    for i in range(m):
        marks[keys[i] >> 6] |= 1 << (keys[i] & 63)
    if n_words > 4 * m:  # a small node must not pay for every word of a large fold
        for i in range(m):
            used_words[keys[i] >> 12] |= 1 << ((keys[i] >> 6) & 63)
        for group in range((n_words + 63) >> 6):
            used, used_words[group] = used_words[group], 0
            while used:
                word = 64 * group + lowest_bit(used)
                before[word] = count
                count, used = count + popcount(marks[word]), used & (used - 1)
    else:
        for word in range(n_words):
            before[word] = count
            count += popcount(marks[word])
    for i in range(m):
        key = keys[i]
        codes[i] = before[key >> 6] + popcount(marks[key >> 6] & ((1 << (key & 63)) - 1))
    for i in range(m, m + 2 * LANES, LANES):
        store(codes, i, repeated(np.int32(count)))
    for i in range(0, m, 2 * LANES):
        scatter(key_of, at(codes, i), at(keys, i))
    if n_words > 4 * m:
        for i in range(m):
            marks[keys[i] >> 6] = 0
    else:
        for word in range(0, n_words, LANES):
            store(marks, word, repeated(0))
    return count


@inlined
def _add_items(work: Any, stride: int, levels: Any, rows: Any, m: int) -> None:
    cells, items = work.cells, work.items
    if work.paired:
        for i in range(0, m, LANES):
            add_words(cells, stride, levels, rows, items, i)
    else:
        for i in range(0, m, LANES):
            add_pairs(cells, stride, levels, rows, items, i)


@kernel
def _accumulate_cells(work: Any, levels: Any, rows: Any, n_codes: int, m: int) -> int:
    """Add the items up by level, and then from level to level. Return how many levels have rows."""
    cells, tallies, sums, cut_codes = work.cells, work.tallies, work.sums, work.cut_codes
    # With four sets of cells, a run of equal values need not wait for its own additions.
    stride, width = n_codes * (m > 32 * n_codes), 2 - work.paired
    codes, shift, _ = levels
    if shift == 0:  # a width that the compiler knows saves a third of the instructions
        _add_items(work, stride, (codes, np.int64(0), np.int64(0xFF)), rows, m)
    elif shift == 1:
        _add_items(work, stride, (codes, np.int64(1), np.int64(0xFFFF)), rows, m)
    else:
        _add_items(work, stride, (codes, np.int64(2), np.int64(LOW)), rows, m)
    size = width * stride
    for cell in range(size):
        cells[cell] += cells[cell + size] + cells[cell + 2 * size] + cells[cell + 3 * size]
    n_cuts = tally = total = 0
    if work.paired:
        for code in range(n_codes):
            own = cells[code]
            tallies[n_cuts], cut_codes[n_cuts] = tally + own, code
            tally, n_cuts = tally + own, n_cuts + (own != 0)
    else:
        for code in range(n_codes):
            own = cells[2 * code]
            tally, total = tally + own, total + cells[2 * code + 1]
            tallies[n_cuts], sums[n_cuts], cut_codes[n_cuts] = tally, total, code
            n_cuts += own != 0
    for cell in range(0, width * n_codes + 3 * size, LANES):
        store(cells, cell, repeated(0))
    return n_cuts


@kernel
def _accumulate_class_cells(work: Any, codes: Any, n_codes: int, m: int) -> int:
    """Sum the squared class counts on both sides of each cut, for eight cuts at a time.

    A cell holds `rows << 16 | weight`.
    """
    counts, earlier, spare = work.counts, work.running, work.packed
    width, zero, n_cuts, before = (n_codes + LANES - 1) & -LANES, repeated(np.int32(0)), 0, 0
    row_codes, weights = work.row_codes, work.row_weights
    for i in range(0, m, LANES):
        own = load(weights, i)
        add_at(
            counts, load(row_codes, i) * width + load(codes, i), where(own > 0, own | 1 << 16, 0)
        )
    for label in range(work.n_present):
        store(earlier, LANES * label, zero)
    totals = work.class_totals
    for first in range(0, width, LANES):
        tally = left_sum = right_sum = zero
        for label in range(work.n_present):
            own = running_sums(load(counts, label * width + first)) + load(earlier, LANES * label)
            store(counts, label * width + first, zero)
            store(earlier, LANES * label, last_lane(own))
            left = own & 0x7FFF
            right = totals[label] - left & 0x7FFF
            tally, left_sum, right_sum = (
                tally + own,
                left_sum + left * left,
                right_sum + right * right,
            )
        store(spare, 0, tally)
        store(spare, LANES, left_sum)
        store(spare, 2 * LANES, right_sum)
        tallies, sums, right_sums, cut_codes = (
            work.tallies,
            work.sums,
            work.right_sums,
            work.cut_codes,
        )
        for lane in range(LANES):
            cell = spare[lane]
            tallies[n_cuts], cut_codes[n_cuts] = cell >> 16 << 32 | cell & 0xFFFF, first + lane
            sums[n_cuts], right_sums[n_cuts] = spare[LANES + lane], spare[2 * LANES + lane]
            n_cuts, before = n_cuts + (cell != before), cell
    return n_cuts


@kernel
def _accumulate_class_rows(work: Any, codes: Any, n_codes: int, m: int) -> int:
    """Sum a function of the class counts on both sides of each cut, moving one row at a time."""
    cells, ordered, table = work.cells, work.entries, work.entropies
    for i in range(m):
        cells[codes[i] + 1] += 1
    count = 0
    for code in range(n_codes):
        cells[code] = count = count + cells[code]
    for i in range(m):
        ordered[cells[codes[i]]] = codes[i] << 32 | i
        cells[codes[i]] += 1
    for code in range(0, n_codes + 1, LANES):
        store(cells, code, repeated(0))

    lefts, totals, is_entropy = work.class_lefts, work.class_totals, work.criterion == ENTROPY
    tallies, sums, right_sums, cut_codes = work.tallies, work.sums, work.right_sums, work.cut_codes
    tally = left_sum = right_sum = 0
    for label in range(work.n_present):
        lefts[label] = 0
        right_sum += table[totals[label]] if is_entropy else totals[label] * totals[label]
    cut = earlier = -1
    for place in range(m):
        code, i = ordered[place] >> 32, ordered[place] & LOW
        weight, label = work.row_weights[i], work.row_codes[i]
        left, right = lefts[label], totals[label] - lefts[label]
        lefts[label], tally = left + weight, tally + ONE_ROW + weight
        if is_entropy:
            left_sum += table[left + weight] - table[left]
            right_sum += table[right - weight] - table[right]
        else:
            left_sum += weight * (2 * left + weight)
            right_sum -= weight * (2 * right - weight)
        cut, earlier = cut + (code != earlier), code
        tallies[cut], sums[cut], right_sums[cut], cut_codes[cut] = tally, left_sum, right_sum, code
    if is_entropy:
        for i in range(cut + 1):
            w_left = tallies[i] & LOW
            sums[i] += right_sums[i] - table[w_left] - table[(tally & LOW) - w_left]
    return cut + 1


@inlined
def _rate_cuts(work: Any, n_cuts: int, m: int) -> float:
    """Set each cut's proxy, or -inf where a side is too small, and return the greatest."""
    tallies, sums, right_sums, proxies = work.tallies, work.sums, work.right_sums, work.proxies
    weight, total, criterion, paired = work.weight, float(work.total), work.criterion, work.paired
    shift, lightest = 2 * FIELD if paired else 32, work.min_weight
    fewest, too_many = work.min_leaf << shift, (m - work.min_leaf + 1) << shift
    top, friedman = repeated(-np.inf), work.friedman
    store(tallies, n_cuts, repeated(0))  # spare lanes have too few rows
    for i in range(0, n_cuts, LANES):
        tally = load(tallies, i)
        if paired:
            w_left, left = as_floats(tally >> FIELD & FIELD_MASK), as_floats(tally & FIELD_MASK)
        else:
            w_left, left = as_floats(tally & LOW), as_floats(load(sums, i))
        w_right, right = weight - w_left, total - left
        if criterion == SQUARED_ERROR:
            proxy = squared_error_proxy(friedman, w_left, w_right, left, right)
        elif criterion == ENTROPY:
            proxy = left
        else:
            if paired:
                left = left * left + (w_left - left) * (w_left - left)
                right = right * right + (w_right - right) * (w_right - right)
            else:
                right = as_floats(load(right_sums, i))
            proxy = class_proxy(w_left, w_right, gini(left, w_left), gini(right, w_right))
        proxy = where((tally >= fewest) & (tally < too_many), proxy, -np.inf)
        if lightest:
            proxy = where((w_left >= lightest) & (w_right >= lightest), proxy, -np.inf)
        store(proxies, i, proxy)
        top = where(proxy > top, proxy, top)
    return greatest(top)


@inlined
def _strike_out(proxies: Any, cut: int, n_cuts: int) -> float:
    """Take a cut out of the race, and return the greatest proxy that is left."""
    proxies[cut], top = -np.inf, repeated(-np.inf)
    for i in range(0, n_cuts, LANES):
        top = where(load(proxies, i) > top, load(proxies, i), top)
    return greatest(top)


@inlined
def _challenge(work: Any, feature: int, key_of: Any, n_cuts: int, m: int, side: int) -> float:
    """Let the cuts compete with the node's best. Return a bound on their proxies."""
    column, proxies, shift = at(work.columns, feature), work.proxies, side == MISSING_LEFT
    top = _rate_cuts(work, n_cuts, m)
    while top > work.best:
        cut = 0
        while not bits(load(proxies, cut) == top):
            cut += LANES
        cut += lowest_bit(bits(load(proxies, cut) == top))
        lower = key_of[work.cut_codes[cut]] - shift
        upper = key_of[work.cut_codes[cut + 1]] - shift
        if lower >= 0 and are_separable(column, lower, upper):
            if work.margin:
                work.runner_up = max(work.best, _strike_out(proxies, cut, n_cuts))
            choose_cut(work, top, feature, lower, upper, side)
            return top
        top = _strike_out(proxies, cut, n_cuts)
    work.runner_up = max(work.runner_up, top)
    return top


@kernel
def screen_column(work: Any, feature: int, rows: Any, m: int) -> tuple[bool, int, float]:
    """Try a column. Return whether it is constant, its number of values, and its best proxy."""
    column = at(work.columns, feature)
    n_levels, missing, side, top = column.n_levels, column.missing, NO_MISSING, -np.inf
    keys, is_added, yielded = work.keys, work.paired or work.criterion == SQUARED_ERROR, -np.inf
    while True:
        codes, key_of, n_codes, levels = keys, work.identity, n_levels, levels_of(column)
        needs_codes = n_levels > 2 * m + 32
        if is_added and not needs_codes and side == NO_MISSING:
            n_values = _accumulate_cells(work, levels, rows, n_codes, m)
        else:
            for i in range(0, m, LANES):
                own = gather_levels(levels, rows, i)
                store(keys, i, own if side == NO_MISSING else where(own == missing, 0, own + 1))
            if needs_codes:
                codes, key_of, n_codes = work.codes, work.key_of, _number_keys(work, m, n_levels)
            has_few_cells = (n_codes + LANES) * (work.n_present + 6) < 20 * m
            store(codes, m, repeated(np.int32(0)))
            if is_added:
                n_values = _accumulate_cells(
                    work, (as_bytes(codes), np.int64(2), np.int64(LOW)), work.identity, n_codes, m
                )
            elif work.criterion == GINI and has_few_cells and work.weight < 2**15:
                n_values = _accumulate_class_cells(work, codes, n_codes, m)
            else:
                n_values = _accumulate_class_rows(work, codes, n_codes, m)
        if side == NO_MISSING:
            lowest, highest = key_of[work.cut_codes[0]], key_of[work.cut_codes[n_values - 1]]
            if n_values == 1 or not are_separable(column, np.int64(lowest), np.int64(highest)):
                return True, n_values, top
            side = MISSING_RIGHT if highest == missing else NO_MISSING
            if side == MISSING_RIGHT and n_values == 2 and not work.counts_missing_as_value:
                return True, n_values, top
        if work.paired and work.criterion == ENTROPY:
            challenge_entropy(work, feature, key_of, n_values - 1, m, side)
        else:
            top = max(top, _challenge(work, feature, key_of, n_values - 1, m, side))
        if side != MISSING_RIGHT:
            work.best = max(work.best, yielded)
            return False, n_values, top
        side = MISSING_LEFT
        if work.sets_aside and work.feature == feature and work.upper == missing:
            # scikit-learn then tries the cut before NaN last, so it loses a tie.
            yielded, work.best = work.best, np.nextafter(work.best, -np.inf)
