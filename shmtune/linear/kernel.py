"""Takes the steps of stochastic gradient descent, on each worker's thread.

A penalty moves every weight at every step, so while training a weight is kept as a raw sum of its
steps. Two numbers that depend only on the step count give its true value:

    weight = shrink(raw, threshold) / growth

Steps then only ever add to raw values, and only to those of the row's non-zeros.

Workers write to the raw values with no lock. The few hot ones, which most rows touch, would bounce
between the cores' caches, so a worker takes a block of rows on its own replica of them and then
adds its change to the original atomically. If each of P workers corrected a hot weight's error in
full, their sum would overshoot. So a replica moves P times as far, which stands for the steps of
the others, and one Pth of its change is added.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numba
import numpy as np

from shmtune.linear.instructions import address_of, choose, fetch_add, load, prefetch, store
from shmtune.linear.records import HINGE, POISSON, SQUARED, Rows, Rule, Scratch, Vector

_AHEAD = 4  # rows between the prefetch of a row and its step
_LINE = 64  # bytes

# Kernels allocate nothing, so workers share no reference counts. Division by zero gives inf.
_jit: Any = partial(cast(Any, numba.njit), _nrt=False, error_model="numpy", no_cfunc_wrapper=True)
entry: Callable[[Callable[..., Any]], Any] = _jit(cache=True, nogil=True)
inlined: Callable[[Callable[..., Any]], Any] = _jit(no_cpython_wrapper=True, forceinline=True)


@entry
def descend(
    rows: Rows, blocks: Vector, cursor: Vector, rule: Rule, raw: Vector, bias: Vector, own: Scratch
) -> float:
    """Take blocks from `cursor` on until none is left, and return the sum of their losses."""
    total = 0.0
    own.gains[0], own.gains[1] = 1.0, rule.gain
    while True:
        index = fetch_add(cursor, address_of(cursor, 0), 1)
        if index >= len(blocks):
            return total
        _gather(rows, blocks[index], own.visits)
        for k, slot in enumerate(own.used):
            own.replica[slot] = own.taken[k] = load(raw, address_of(raw, own.hot[slot]))
        before = np.float64(load(bias, address_of(bias, 0)))
        loss, after = _take_block(rows, blocks[index], rule, raw, before, own)
        for k, slot in enumerate(own.used):
            change = (own.replica[slot] - own.taken[k]) / rule.gain
            fetch_add(raw, address_of(raw, own.hot[slot]), change)
        fetch_add(bias, address_of(bias, 0), (after - before) / rule.gain)
        total += loss


@inlined
def _gather(rows: Rows, block: Any, out: Vector) -> None:
    n = len(rows.visits)
    at = (rows.offset + block.first * rows.stride) % n
    for k in range(block.count):
        out[k] = rows.visits[at]
        at += rows.stride
        at -= n * (at >= n)


@inlined
def _take_block(
    rows: Rows, block: Any, rule: Rule, raw: Vector, intercept: float, own: Scratch
) -> tuple[float, float]:
    """A pipeline: fetch a later row, find and fetch the next row's weights, and step this row."""
    rate, growth, threshold = block.rate, block.growth, block.threshold
    total, coming = 0.0, (0.0, 0.0)
    for k in range(-1, block.count):
        if k + _AHEAD < block.count:
            _fetch_row(rows, own.visits[k + _AHEAD])
        reach = coming[0] + rule.gain * rule.intercept_square
        spared = (coming[1] + rule.intercept_square) * rule.plain
        if k + 1 < block.count:
            coming = _locate(rows, own.visits[k + 1], rule, raw, own, (k + 1) & 1)
        if k < 0:
            continue
        visit, cells, moves = own.visits[k], own.cells[k & 1], own.moves[k & 1]
        margin = _dot(rows.data[visit.start : visit.stop], raw, cells, threshold) / growth
        own_rate = rate * visit.weight
        loss, step = _step(rule, margin + intercept, visit.target, own_rate, reach, spared)
        total += loss * visit.weight
        if step != 0:
            _add(raw, cells[: visit.stop - visit.start], moves, step * growth)
            intercept += step * rule.gain * rule.intercept_square
        threshold += rate * rule.l1 * growth
        growth *= 1 + rate * rule.l2
    return total, intercept


@inlined
def _fetch_row(rows: Rows, visit: Any) -> None:
    _fetch_span(address_of(rows.data, visit.start), address_of(rows.data, visit.stop))
    _fetch_span(address_of(rows.indices, visit.start), address_of(rows.indices, visit.stop))


@inlined
def _fetch_span(low: int, high: int) -> None:
    # Past the first lines of a long row, the hardware has seen the pattern.
    for line in range(low & -_LINE, min(high, low + 8 * _LINE), _LINE):
        prefetch(line, False)


@inlined
def _locate(
    rows: Rows, visit: Any, rule: Rule, raw: Vector, own: Scratch, side: int
) -> tuple[float, float]:
    """Fill in a row's cells and moves. Returns its squared norm with the gains, and without."""
    cells, moves, mask = own.cells[side], own.moves[side], np.uint64(len(own.hot) - 1)
    data, indices = rows.data[visit.start : visit.stop], rows.indices[visit.start : visit.stop]
    squares = moved = 0.0
    for i in range(len(data)):
        feature, x = indices[i], np.float64(data[i])
        slot = np.uint64(feature) & mask
        is_hot = own.hot[slot] == feature
        cells[i] = cell = choose(is_hot, address_of(own.replica, slot), address_of(raw, feature))
        prefetch(cell, True)
        moves[i] = move = x * own.gains[np.uint64(is_hot)]
        squares += x * x
        moved += x * move
    return moved, squares


@inlined
def _dot(data: Vector, raw: Vector, cells: Vector, threshold: float) -> float:
    total = 0.0
    if threshold == 0:
        for i in range(len(data)):
            total += np.float64(data[i]) * load(raw, cells[i])
    else:
        for i in range(len(data)):
            total += data[i] * _shrink(load(raw, cells[i]), threshold)
    return total


@inlined
def _add(raw: Vector, cells: Vector, moves: Vector, step: float) -> None:
    for i in range(len(cells)):
        cell = cells[i]
        store(raw, cell, load(raw, cell) + step * moves[i])


@inlined
def _shrink(value: float, threshold: float) -> float:
    return value - min(max(value, -threshold), threshold)


@inlined
def _step(
    rule: Rule, margin: float, y: float, rate: float, reach: float, spared: float
) -> tuple[float, float]:
    """A row's loss, and the multiple of the row to add to the weights.

    A multiple of 1 moves the margin by `reach`. The step is implicit, so it stops short of the
    row's own optimum, but for the part of the reach that is `spared`. With all of it spared, this
    is the plain gradient step.
    """
    sign = 1.0 if y == rule.positive else -1.0
    lead = sign * margin
    if rule.loss == HINGE:
        if lead >= 1:
            return 0.0, 0.0
        return 1 - lead, sign * min(rate, (1 - lead) / (reach - spared))
    if rule.loss == SQUARED:
        loss, pull, curvature = (y - margin) ** 2 / 2, y - margin, 1.0
    elif rule.loss == POISSON:
        mean = math.exp(min(margin, 300.0))  # far beyond any count, with room left to multiply
        loss = mean - y + (y * (math.log(y) - margin) if y > 0 else 0.0)
        pull, curvature = y - mean, max(mean, y)  # the most on the way to the row's optimum
    else:
        tail = math.exp(-abs(lead))
        miss = (tail if lead > 0 else 1.0) / (1 + tail)
        loss, pull, curvature = math.log1p(tail) + max(-lead, 0.0), sign * miss, miss * (1 - miss)
    return loss, rate * pull * ((1 + rate * curvature * spared) / (1 + rate * curvature * reach))


@entry
def apply_penalty(raw: Vector, growth: float, threshold: float) -> bool:
    """Turn raw values into weights, and return whether all are finite.

    Pages of zeros are not written, so they take no memory.
    """
    finite = True
    for start in range(0, len(raw), 512):
        page, anything = raw[start : start + 512], False
        for i in range(len(page)):
            anything |= page[i] != 0
        if anything:
            for i in range(len(page)):
                page[i] = _shrink(page[i], threshold) * (1 / growth)
                finite &= abs(page[i]) < math.inf
    return finite
