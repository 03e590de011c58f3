"""Reproduces XGBoost's quantile sketch of one unweighted column, from chunks that NumPy sorts.

A summary is a run of rows of [lowest rank, highest rank, count, value], ordered by value.
Ranks are whole numbers that float32 holds exactly, so only the pruning targets are rounded.
"""

import numpy as np
from numpy.typing import NDArray

from shmtune.booster.state import Floats
from shmtune.compiled.jit import entry, kernel

Integers = NDArray[np.int64]
LOW, HIGH, COUNT, VALUE = range(4)
MAX_ROWS = 2**23  # the sum of two ranks must be exact too
N_WORK = 3  # summaries that `summarise` needs besides its levels


@entry
def find_chunks(values: Floats, capacity: int, ends: Integers) -> int:
    """Write where XGBoost's queue would fill up; it holds a run of equal values as one entry."""
    n_chunks, entries = 0, 1
    for i in range(1, len(values)):
        entries += values[i] != values[i - 1]
        if entries > capacity:
            ends[n_chunks] = i
            n_chunks, entries = n_chunks + 1, 1
    ends[n_chunks] = len(values)
    return n_chunks + 1


@entry
def summarise(
    values: Floats, ends: Integers, limit: int, push_last: bool, space: Floats, sizes: Integers
) -> int:
    """Merge the sorted chunks, level by level, into `space[0]`, and return its size."""
    result, current, pruned = space[0], space[1], space[2]
    n_result = start = np.int64(0)
    for end in ends:
        size = _count(values[start:end], current)
        start = end
        if end == len(values) and not push_last:
            n_result = _prune(current, size, limit, result)
            break
        for level in range(N_WORK, len(space)):
            size = _prune(current, size, limit, pruned)
            size = _combine(pruned, size, space[level], sizes[level], current)
            sizes[level] = 0
            if size <= limit:
                sizes[level] = _prune(current, size, limit, space[level])
                break
    for level in range(N_WORK, len(space)):
        if sizes[level]:
            size = _combine(result, n_result, space[level], sizes[level], current)
            n_result = _prune(current, size, limit, result)
    return int(n_result)


@entry
def cut_by_pruning(space: Floats, size: int, budget: int, max_bin: int, cuts: Floats) -> int:
    """Write the inner edges as XGBoost up to 3.2 picks them, and return their number."""
    size = _prune(space[0], size, budget, space[1])
    size = _prune(space[1], size, max_bin + 1, space[2])
    n_cuts = min(size, max_bin) - 1
    for i in range(n_cuts):
        cuts[i] = space[2, i + 1, VALUE]
    return n_cuts


@entry
def cut_by_rank(summary: Floats, max_bin: int, cuts: Floats) -> int:
    """Write the inner edges as later versions pick them, and return their number."""
    size = len(summary)
    at = taken = 0
    for i in range(1, min(size, max_bin)):
        taken += 1
        if size > max_bin:
            twice = 2.0 * (i * np.float64(summary[size - 1, HIGH]) / max_bin)
            while at < size - 2 and twice >= summary[at + 1, LOW] + summary[at + 1, HIGH]:
                at += 1
            taken = max(taken, at + (twice >= _twice_border(summary, at)))
        if taken == size:
            return i - 1
        cuts[i - 1] = summary[taken, VALUE]
    return min(size, max_bin) - 1


@kernel
def _count(values: Floats, out: Floats) -> int:
    at, first = np.uint64(0), 0
    for i in range(len(values)):
        if i and values[i] != values[i - 1]:
            at, first = at + np.uint64(1), i
        out[at, LOW], out[at, HIGH] = first, i + 1
        out[at, COUNT], out[at, VALUE] = i + 1 - first, values[i]
    return int(np.int64(at) + 1)


@kernel
def _twice_border(summary: Floats, at: int) -> np.float32:
    """Twice the rank from which the next entry is the nearer one."""
    below = summary[at, LOW] + summary[at, COUNT]
    return below + (summary[at + 1, HIGH] - summary[at + 1, COUNT])


@kernel
def _copy(source: Floats, at: int, out: Floats, to: int) -> None:
    for field in range(4):
        out[np.uint64(to), field] = source[np.uint64(at), field]


@kernel
def _prune(source: Floats, size: int, limit: int, out: Floats) -> int:
    """Keep both ends, and the entries nearest to evenly spaced ranks."""
    if size <= limit:
        for i in range(size):
            _copy(source, i, out, i)
        return size
    begin = source[0, HIGH]
    span, steps = source[size - 1, LOW] - begin, np.float32(limit - 1)
    kept = last = np.int64(0)
    at = np.int64(1)
    _copy(source, last, out, kept)
    for k in range(1, limit - 1):
        twice = np.float32(2) * (np.float32(k) * span / steps + begin)
        while at < size - 1 and twice >= source[at + 1, HIGH] + source[at + 1, LOW]:
            at += 1
        if at == size - 1:
            break
        nearest = at + (twice >= _twice_border(source, at))
        kept, last = kept + (nearest != last), nearest
        _copy(source, last, out, kept)
    kept += last != size - 1
    _copy(source, size - 1, out, kept)
    return int(kept + 1)


@kernel
def _combine(a: Floats, n_a: int, b: Floats, n_b: int, out: Floats) -> int:
    """Merge two summaries. Each entry's ranks grow by what the other holds below it."""
    i = j = size = 0
    below_a = below_b = zero = np.float32(0)
    while i < n_a or j < n_b:
        low_a, high_a, count_a, value_a = _peek(a, i, n_a)
        low_b, high_b, count_b, value_b = _peek(b, j, n_b)
        from_a, from_b = value_a <= value_b, value_b <= value_a
        out[size, LOW] = (low_a if from_a else below_a) + (low_b if from_b else below_b)
        out[size, HIGH] = (high_a if from_a else high_a - count_a) + (
            high_b if from_b else high_b - count_b
        )
        out[size, COUNT] = (count_a if from_a else zero) + (count_b if from_b else zero)
        out[size, VALUE] = value_a if from_a else value_b
        below_a = low_a + count_a if from_a else below_a
        below_b = low_b + count_b if from_b else below_b
        i, j, size = i + from_a, j + from_b, size + 1
    return size


@kernel
def _peek(summary: Floats, at: int, size: int) -> tuple[np.float32, ...]:
    """An entry, or past the end an empty one that sorts last."""
    if at < size:
        row = np.uint64(at)
        return summary[row, LOW], summary[row, HIGH], summary[row, COUNT], summary[row, VALUE]
    total = summary[size - 1, HIGH] if size else np.float32(0)
    return total, total, np.float32(0), np.float32(np.inf)
