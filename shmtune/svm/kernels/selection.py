"""The solver's two passes over the active variables, which choose the pair for its next step.

The first of the pair has the greatest pull among those that may move up. The second gains most
from a step with it. Of equals, libsvm takes the last. Each lane keeps its own best and where it
was, so the passes have no branches.
"""

from typing import Any

import numpy as np

from shmtune.compiled.jit import inlined, kernel
from shmtune.svm.kernels.state import DOWN, UP
from shmtune.trees.kernels.lanes import (
    LANES,
    as_floats,
    bits,
    greatest,
    lane_numbers,
    load,
    repeated,
    store,
    where,
)

TAU = 1e-12  # stands in for a curvature that is not positive


@inlined
def _last_best(best: Any, places: Any, none: float) -> int:
    top = greatest(best)
    return greatest(where(best == top, places, -1)) if top > none else -1


@kernel
def choose_first(solver: Any) -> int:
    """Return the position of the pair's first variable, or -1."""
    first, most = -1, -np.inf
    for k in range(solver.n_active):
        if solver.ways[k] & UP and solver.pull[k] >= most:
            first, most = k, solver.pull[k]
    return first


@inlined
def update_and_choose_first(
    solver: Any, one: Any, by_one: float, other: Any, by_other: float
) -> int:
    """Take a step's two rows, each times its move, from the pulls. Then do as `choose_first`."""
    pulls, ways = solver.pull, solver.ways
    best, places, here = repeated(-np.inf), lane_numbers(), lane_numbers()
    for k in range(0, solver.n_active, LANES):
        change = as_floats(load(one, k)) * by_one + as_floats(load(other, k)) * by_other
        pull = load(pulls, k) - change
        store(pulls, k, pull)
        may_rise = (load(ways, k) & UP) != 0
        places = where(may_rise & (pull >= best), here, places)
        best = where(may_rise, where(pull > best, pull, best), best)
        here = here + LANES
    return _last_best(best, places, -np.inf)


@inlined
def choose_second(solver: Any, first: int, row: Any) -> int:
    """Return the position of the pair's second variable, or -1 if the active ones are optimal."""
    pulls, ways, diagonal = solver.pull, solver.ways, solver.diagonal
    most, own = pulls[first], diagonal[first]
    best, places, here = repeated(-1.0), lane_numbers(), lane_numbers()
    for k in range(0, solver.n_active, LANES):
        gap, value = most - load(pulls, k), as_floats(load(row, k))
        curvature = (own + load(diagonal, k)) - (value + value)
        gain = gap * gap / where(curvature > 0.0, curvature, TAU)
        may_fall = ((load(ways, k) & DOWN) != 0) & (gap > 0.0)
        places = where(may_fall & (gain >= best), here, places)
        best = where(may_fall, where(gain > best, gain, best), best)
        here = here + LANES
    second = _last_best(best, places, -1.0)
    if second < 0 or most - pulls[second] >= solver.tol:
        return second
    for k in range(0, solver.n_active, LANES):
        if bits(((load(ways, k) & DOWN) != 0) & (most - load(pulls, k) >= solver.tol)):
            return second
    return -1
