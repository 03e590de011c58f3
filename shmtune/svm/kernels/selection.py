"""The solver's two passes over the active variables, which choose the pair for its next step.

The first of the pair has the greatest pull among those that may rise. The second gains most from a
step with it. Of equals, libsvm takes the last by rank. No branch in a pass depends on a value: each
lane keeps its best, and the first and last tile that had it. Only those tiles are read again.
"""

from typing import Any

import numpy as np

from shmtune.compiled.jit import inlined, kernel
from shmtune.svm.kernels.state import DOWN, UP
from shmtune.svm.recipe import TILE
from shmtune.trees.kernels.lanes import (
    LANES,
    as_floats,
    bits,
    greatest,
    least,
    load,
    lowest_bit,
    repeated,
    store,
    where,
)

TAU = 1e-12  # stands in for a curvature that is not positive


@inlined
def _greater(one: Any, other: Any) -> Any:
    return where(one > other, one, other)


@inlined
def _cut(values: Any, ceilings: Any, k: int) -> Any:
    return where(values < load(ceilings, k), values, load(ceilings, k))


@inlined
def _no_leaders(none: float) -> Any:
    zeros = repeated(np.int32(0))
    return repeated(none), zeros, zeros, zeros


@inlined
def _with_tile(leaders: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    best, firsts, lasts, tile = leaders
    own = _greater(_greater(a, b), _greater(c, d))
    firsts, lasts = where(own > best, tile, firsts), where(own >= best, tile, lasts)
    return _greater(own, best), firsts, lasts, tile + TILE


@inlined
def _winner(solver: Any, leaders: Any, values: Any, ceilings: Any, none: float) -> int:
    """Return the slot whose value, cut to its ceiling, is the greatest. -1 if that is `none`."""
    best, firsts, lasts, _ = leaders
    top = greatest(best)
    if not top > none:
        return -1
    first, last = (
        least(where(best == top, firsts, 2**31 - 1)),
        greatest(where(best == top, lasts, 0)),
    )
    found = 0
    for k in range(0, TILE, LANES):
        found |= bits(_cut(load(values, last + k), ceilings, last + k) == top) << k
    if first == last and found & (found - 1) == 0:
        return last + lowest_bit(found)
    latest, ranks = repeated(np.int32(0)), solver.rank
    for k in range(first, last + TILE, LANES):
        is_top = _cut(load(values, k), ceilings, k) == top
        latest = _greater(where(is_top, load(ranks, k), 0), latest)
    return solver.slot_of[greatest(latest)]


@kernel
def choose_first(solver: Any) -> int:
    """Return the slot of the pair's first variable, or -1."""
    first, most = -1, -np.inf
    for rank in range(solver.n_active):
        slot = solver.slot_of[rank]
        if (solver.ways[slot] & UP != 0) & (solver.pull[slot] >= most):
            first, most = slot, solver.pull[slot]
    return first


@inlined
def _updated(k: int, pulls: Any, one: Any, by_one: float, other: Any, by_other: float) -> Any:
    change = as_floats(load(one, k)) * by_one + as_floats(load(other, k)) * by_other
    pull = load(pulls, k) - change
    store(pulls, k, pull)
    return pull


@inlined
def update_and_choose_first(
    solver: Any, one: Any, by_one: float, other: Any, by_other: float
) -> int:
    """Take a step's two rows, each times its move, from the pulls. Then do as `choose_first`."""
    given, ceilings = (solver.pull, one, by_one, other, by_other), solver.ceiling
    n_falling, n_active, leaders = solver.n_falling, solver.n_active, _no_leaders(-np.inf)
    for k in range(0, n_active, TILE):
        a, b = _updated(k, *given), _updated(k + LANES, *given)
        c, d = _updated(k + 2 * LANES, *given), _updated(k + 3 * LANES, *given)
        if k < n_falling or k + TILE > n_active:  # in the other tiles, all may rise
            a, b = _cut(a, ceilings, k), _cut(b, ceilings, k + LANES)
            c, d = _cut(c, ceilings, k + 2 * LANES), _cut(d, ceilings, k + 3 * LANES)
        leaders = _with_tile(leaders, a, b, c, d)
    return _winner(solver, leaders, solver.pull, solver.ceiling, -np.inf)


@inlined
def _gains(
    k: int, out: Any, pulls: Any, ways: Any, diagonal: Any, row: Any, most: float, own: float
) -> Any:
    gap, value = _greater(most - load(pulls, k), 0.0), as_floats(load(row, k))
    curvature = (own + load(diagonal, k)) - (value + value)
    square = where((load(ways, k) & DOWN) != 0, gap * gap, 0.0)
    gains = square / where(curvature > 0.0, curvature, TAU)
    store(out, k, gains)
    return gains


@inlined
def choose_second(solver: Any, first: int, row: Any) -> int:
    """Return the slot of the pair's second variable, or -1 if the active ones are optimal."""
    pulls, ways, most, leaders = solver.pull, solver.ways, solver.pull[first], _no_leaders(0.0)
    given = solver.gain, pulls, ways, solver.diagonal, row, most, solver.diagonal[first]
    for k in range(0, solver.n_falling, TILE):
        a, b = _gains(k, *given), _gains(k + LANES, *given)
        c, d = _gains(k + 2 * LANES, *given), _gains(k + 3 * LANES, *given)
        leaders = _with_tile(leaders, a, b, c, d)
    second = _winner(solver, leaders, solver.gain, solver.gain, 0.0)
    if second < 0 or most - pulls[second] >= solver.tol:
        return second
    for k in range(0, solver.n_falling, LANES):
        if bits(((load(ways, k) & DOWN) != 0) & (most - load(pulls, k) >= solver.tol)):
            return second
    return -1
