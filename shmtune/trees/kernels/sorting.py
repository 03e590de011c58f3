"""Sorts entries into the very order that scikit-learn's unstable introsort leaves them in.

Rounded sums follow that order, so equal values must end up where its swaps take them. Where a key
and a position fit into `PACKED_BITS`, each pass is computed for eight entries at a time.
"""

from typing import Any

import numpy as np

from shmtune.compiled.jit import inlined, kernel
from shmtune.trees.kernels.lanes import (
    LANES,
    bit_length,
    bits,
    compress,
    count_below,
    expand,
    expand_reversed,
    lane_numbers,
    load,
    lowest_bit,
    popcount,
    repeated,
    scatter,
    store,
    where,
)
from shmtune.trees.kernels.pointers import at
from shmtune.trees.kernels.rows import first_lanes
from shmtune.trees.kernels.state import LOW, PACKED_BITS

SHORT = 16  # fewer entries than this are sorted stably, from scikit-learn 1.9
_LARGEST = 2**31 - 1  # above every entry


@inlined
def _rotated(digits: int, count: int, steps: int) -> int:
    """Move the lowest of `count` hexadecimal digits to the top `steps` times."""
    moves: Any = np.int64(np.uint32(steps) % np.uint32(max(count, 1)))
    return digits >> 4 * moves | (digits & (1 << 4 * moves) - 1) << 4 * (count - moves)


@inlined
def _start_queue(work: Any, n_kept: int, floor: int) -> tuple[int, int]:
    """Queue equal entries until they fill a vector. Return how many, and how many were read."""
    filled, equals, digits, count, done, i = work.filled, work.kept, 0, 0, 0, 0
    while i < n_kept and count < LANES:
        equal = bits(load(filled, i) >= floor) & first_lanes(n_kept - i)
        while equal:
            place = i + lowest_bit(equal)
            digits = _rotated(digits, count, place - done) | count << 4 * count
            equals[count], count, done, equal = (
                filled[place],
                count + 1,
                place + 1,
                equal & equal - 1,
            )
        i += LANES
    digits = _rotated(digits, count, min(i, n_kept) - done)
    for place in range(count):
        work.queue[place] = equals[digits >> 4 * place & 15]
    return count, i


@inlined
def _queue_equals(work: Any, n_kept: int, floor: int) -> int:
    """Put the equal entries of `work.filled` in `work.queue`, and return where they begin."""
    tail, first = _start_queue(work, n_kept, floor)
    filled, queue, head = work.filled, work.queue, 0
    for i in range(first, n_kept, LANES):
        entries = load(filled, i)
        small = bits(entries < floor)
        store(queue, tail, where(entries < floor, expand(load(queue, head), small), entries))
        head, tail = head + popcount(small), tail + LANES
    return head


@kernel
def partition(work: Any, a: Any, m: int, floor: int, ceiling: int, pivot: int) -> tuple[int, int]:
    """Order entries as small, equal and large, and return where the equal ones start and end.

    Equal entries lie from `floor` up to and with `ceiling`. scikit-learn walks from the front. It
    swaps a large entry with the last one not yet seen, and a small entry with the first equal one.
    The outcome has a closed form:

    - In front, the holes that large entries leave take the other entries from the back, last first.
    - At the back, large entries move down one place, and the holes take the front's large entries.
    - Small entries keep that order. Equal ones form a queue, which each small entry rotates once.
    """
    kept, large, filled, beyond = work.kept, work.large, work.filled, load(a, m)
    store(a, m, repeated(np.int32(_LARGEST)))
    # Loops that compress read ahead. Many CPUs hold a load until earlier stores have an address.
    n_kept, n_small, entries, second = 0, 0, load(a, 0), load(a, LANES)
    for i in range(0, m, LANES):
        stays, third = bits(entries <= ceiling), load(a, i + 2 * LANES)
        front, rear = compress(entries, stays), compress(entries, 255 ^ stays)
        store(kept, n_kept, front)
        store(large, i - n_kept, rear)
        n_kept, entries, second = n_kept + popcount(stays), second, third

    unused, back, is_first_large = n_kept, load(a, n_kept), a[n_kept] > ceiling
    for i in range(0, n_kept, LANES):
        entries = where(lane_numbers() < n_kept - i, load(a, i), floor)
        holes = bits(entries > ceiling)
        fills = expand_reversed(load(kept, unused - LANES), holes)
        store(filled, i, where(entries > ceiling, fills, entries))
        unused -= popcount(holes)
    entries, second = load(filled, 0), load(filled, LANES)
    for i in range(0, n_kept, LANES):
        small, third = bits(entries < floor), load(filled, i + 2 * LANES)
        store(a, n_small, compress(entries, small))
        n_small, entries, second = n_small + popcount(small), second, third
    if n_kept - n_small > 1:
        equals = at(work.queue, _queue_equals(work, n_kept, floor)) if n_small else filled
        for i in range(0, n_kept - n_small, LANES):
            store(a, n_small + i, load(equals, i))
    else:
        a[n_small] = pivot
    store(a, n_kept, back)

    unused = n_kept - unused + is_first_large
    for i in range(n_kept + 1, m, LANES):
        entries = load(a, i)
        holes = bits(entries <= ceiling)
        fills = expand_reversed(load(large, unused - LANES), holes)
        store(a, i - 1, where(entries <= ceiling, fills, entries))
        unused -= popcount(holes)
    if n_kept < m:
        a[m - 1] = large[0]
    store(a, m, beyond)
    return n_small, n_kept


@inlined
def _heap_sort(a: Any, m: int, shift: int) -> None:
    top, end = m // 2, m
    while end > 1:
        if top:
            top -= 1
        else:
            end -= 1
            a[0], a[end] = a[end], a[0]
        root = top
        while True:
            largest = root
            for child in range(2 * root + 1, min(2 * root + 3, end)):
                if a[child] >> shift > a[largest] >> shift:
                    largest = child
            if largest == root:
                break
            a[root], a[largest], root = a[largest], a[root], largest


@inlined
def _sort_short(work: Any, a: Any, m: int, shift: int) -> bool:
    """Sort fewer than `SHORT` entries stably. An entry's place is the number of smaller keys.

    Where scikit-learn would order equal ones otherwise, leave them all and return False.
    """
    spare = work.kept
    keys, places = at(spare, SHORT), at(spare, 2 * SHORT)
    for i in range(0, SHORT, LANES):
        entries, lanes = load(a, i), lane_numbers() + i
        store(spare, i, entries)
        store(keys, i, where(lanes < m, entries & -1 << shift, _LARGEST - 15) | lanes)
    for i in range(0, SHORT, LANES):
        store(places, i, count_below(load(keys, i), keys))
    scatter(a, places, spare)
    if work.sorts_short_stably:
        return True
    tied = False
    for i in range(1, m):
        tied |= a[i] >> shift == a[i - 1] >> shift
    for i in range(0, SHORT * tied, LANES):
        store(a, i, load(spare, i))
    return not tied


@inlined
def _median(first: int, middle: int, last: int) -> int:
    return max(min(first, middle), min(max(first, middle), last))


@inlined
def _partition_singly(a: Any, m: int, shift: int) -> tuple[int, int]:
    """Do what `partition` does, one entry at a time."""
    pivot = _median(np.int64(a[0]), np.int64(a[m >> 1]), np.int64(a[m - 1])) >> shift
    i, n_small, n_kept = 0, 0, m
    while i < n_kept:
        entry = a[i]
        is_small, is_large = entry >> shift < pivot, entry >> shift > pivot
        partner = i + (n_small - i) * is_small + (n_kept - 1 - i) * is_large
        a[i], a[partner] = a[partner], entry
        i, n_small, n_kept = i + 1 - is_large, n_small + is_small, n_kept - is_large
    return n_small, n_kept


@kernel
def sort_packed(work: Any, a: Any, m: int, shift: int, budget: int) -> None:
    """Sort 32-bit entries by their bits from `shift` up, which is 4 or more."""
    ranges, top, start, low = work.ranges, 0, 0, (1 << shift) - 1
    while True:
        part = at(a, start)
        while m >= SHORT or (m > 1 and not _sort_short(work, part, m, shift)):
            if not budget:
                _heap_sort(part, m, shift)
                break
            if m >= SHORT:
                pivot = _median(np.int64(part[0]), np.int64(part[m >> 1]), np.int64(part[m - 1]))
                n_small, n_kept = partition(work, part, m, pivot & ~low, pivot | low, pivot)
            else:
                n_small, n_kept = _partition_singly(part, m, shift)
            budget -= 1
            ranges[top], ranges[top + 1], ranges[top + 2] = start + n_kept, m - n_kept, budget
            top, m = top + 3 * (m - n_kept > 1), n_small
        if not top:
            return
        top -= 3
        start, m, budget = ranges[top], ranges[top + 1], ranges[top + 2]


@inlined
def depth_budget(work: Any, m: int) -> int:
    """Return how many passes deep the sort may go before it turns to a heap."""
    return 2 * (int(np.log(max(m, 1))) if work.sort_depth_by_ln else bit_length(m) - 1)


@inlined
def _sort_if_narrow(work: Any, a: Any, m: int, budget: int) -> bool:
    lowest, highest, shift, packed, given = LOW, 0, max(bit_length(m), 4), work.packed, work.given
    for i in range(m):
        lowest, highest = min(lowest, a[i] >> 32), max(highest, a[i] >> 32)
    if bit_length(highest - lowest) + shift > PACKED_BITS:
        return False
    for i in range(m):
        packed[i], given[i] = ((a[i] >> 32) - lowest) << shift | i, a[i]
    sort_packed(work, packed, m, shift, budget)
    for i in range(m):
        a[i] = given[packed[i] & ((1 << shift) - 1)]
    return True


@kernel
def sort_entries(work: Any, a: Any, m: int) -> None:
    """Sort entries by their keys. Wide ranges are divided until they can be packed."""
    ranges, top, start, budget = work.wide_ranges, 0, 0, depth_budget(work, m)
    while True:
        part = at(a, start)
        while m > 1 and not _sort_if_narrow(work, part, m, budget):
            if not budget:
                _heap_sort(part, m, 32)
                break
            n_small, n_kept = _partition_singly(part, m, 32)
            ranges[top], ranges[top + 1], ranges[top + 2] = start + n_kept, m - n_kept, budget - 1
            top, m, budget = top + 3, n_small, budget - 1
        if not top:
            return
        top -= 3
        start, m, budget = ranges[top], ranges[top + 1], ranges[top + 2]
