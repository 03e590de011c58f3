"""Runs epochs of scikit-learn's SAG and SAGA, with one candidate in each lane of a vector.

Candidates with one seed visit the same rows in the same order, so they differ only in their
numbers. As in scikit-learn, the weights are kept divided by a `scale` that the L2 penalty shrinks,
and a weight takes the steps along its mean gradient only when its column next has a value.
"""

from typing import Any

import numpy as np

from shmtune.compiled.jit import entry_with_short_loops, inlined, kernel
from shmtune.logistic.kernels.gradients import binary_gradient, multinomial_gradients
from shmtune.logistic.kernels.lagging import catch_up, shrink
from shmtune.logistic.kernels.lanes import LANES, any_of, like, load, prefetch, store, where
from shmtune.logistic.kernels.records import (
    BATCHES,
    DECAY,
    IN_EVERY_ROW,
    LOOK_AHEAD,
    PROX_STEP,
    PROX_THEN,
    RUNNING,
    STEP,
    STEPS_THEN,
    SUM,
    TOLERANCE,
    WEIGHT,
)
from shmtune.trees.kernels.pointers import at, pointer_to

SMALLEST_SCALE = 1e-9  # below it, the scale is multiplied into the weights
_as_doubles, _as_floats = map(pointer_to, BATCHES.values())


@entry_with_short_loops
def run_float64(address: int, first: int, stop: int) -> int:
    """Run epochs `first` to `stop`, or until a lane stops running. Return how far they got."""
    return _run(_as_doubles(address), first, stop)


@entry_with_short_loops
def run_float32(address: int, first: int, stop: int) -> int:
    """Do the same for a batch in float32."""
    return _run(_as_floats(address), first, stop)


@kernel
def _run(batch: Any, first: int, stop: int) -> int:
    while batch.n_drawn < LOOK_AHEAD:
        _draw(batch)
    for epoch in range(first, stop):
        if batch.n_outputs == 1:  # which has code of its own, without loops over classes
            _run_epoch(batch, 1)
        else:
            _run_epoch(batch, batch.n_outputs)
        if _stop_converged(batch):
            return epoch + 1
    return stop


@inlined
def _draw(batch: Any) -> int:
    """Draw one more row with scikit-learn's xorshift generator, and return the one that is due."""
    seed, place = batch.seed, batch.n_drawn % LOOK_AHEAD
    seed ^= (seed << 13) & 0xFFFFFFFF
    seed ^= seed >> 17
    seed ^= (seed << 5) & 0xFFFFFFFF
    due = batch.drawn[place]
    batch.drawn[place] = np.uint32(seed & 0x7FFFFFFF) % np.uint32(batch.n_rows)
    batch.seed = seed
    batch.n_drawn += 1
    return due


@inlined
def _fetch_ahead(batch: Any, n_outputs: int) -> None:
    """Fetch what belongs to the latest row drawn, and the values of one that is due sooner."""
    far = batch.drawn[(batch.n_drawn - 1) % LOOK_AHEAD]
    prefetch(batch.memory, far * n_outputs * LANES)
    prefetch(batch.targets, 2 * far)
    near = batch.drawn[(batch.n_drawn + 2) % LOOK_AHEAD]
    start = batch.starts[near] if batch.is_sparse else near * batch.n_columns
    for offset in (0, 8, 16):
        prefetch(batch.values, start + offset)
    if batch.is_sparse:
        prefetch(batch.starts, far)
        prefetch(batch.columns, start)
        prefetch(batch.columns, start + 16)


@inlined
def _row(batch: Any, row: int) -> tuple[Any, Any, int]:
    """Return pointers to a row's values and columns, and their number."""
    if batch.is_sparse:
        start = batch.starts[row]
        return at(batch.values, start), at(batch.columns, start), batch.starts[row + 1] - start
    return at(batch.values, row * batch.n_columns), batch.columns, batch.n_columns


@inlined
def _run_epoch(batch: Any, n_outputs: int) -> None:
    step, prox_step = load(batch.settings, STEP), load(batch.settings, PROX_STEP)
    zero = like(load(batch.state, 0), 0)
    decay = like(zero, load(batch.settings, DECAY))
    penalised = (prox_step > 0) & (load(batch.settings, RUNNING) > 0)
    leaps = batch.is_sparse > 0 and not any_of(penalised & (decay < 1))
    runs = batch.run_starts, batch.run_steps, penalised, leaps
    scale, steps, prox, run, decays = zero + 1, zero, zero, 0, any_of(decay < 1)
    for now in range(batch.n_rows):
        row = _draw(batch)
        _fetch_ahead(batch, n_outputs)
        batch.n_seen += 1 - batch.seen[row]
        batch.seen[row] = 1
        cells = _row(batch, row)
        first = _predict(batch, n_outputs, cells, scale, (now, run, steps, prox), runs)
        scale = scale * decay
        _learn(batch, n_outputs, row, cells, first, (step, scale, decays))
        steps_before, steps = steps, like(zero, steps + step / (scale * batch.n_seen))
        if any_of(penalised):
            prox_before, prox = prox, like(zero, prox + prox_step / scale)
            run = _note_step(runs, run, now, steps - steps_before, prox - prox_before)
        tiny = scale < SMALLEST_SCALE
        if any_of(tiny):
            _rescale(batch, tiny, scale, steps)
            scale, steps = where(tiny, zero + 1, scale), where(tiny, zero, steps)
    _end_epoch(batch, scale, (batch.n_rows, run, steps, prox), runs)


@inlined
def _predict(batch: Any, n_outputs: int, cells: Any, scale: Any, clock: Any, runs: Any) -> Any:
    """Bring a row's weights up to date. Return its first prediction; others go to `gradients`."""
    (values, columns, count), sums = cells, batch.gradients
    state, caught_up, first = batch.state, batch.caught_up, like(scale, 0)
    for k in range(1, n_outputs):
        store(sums, k, 0)
    for j in range(count):
        own, value = at(state, columns[j] * (2 + 2 * n_outputs) * LANES), values[j]
        weight = _update_column(own, at(caught_up, columns[j]), n_outputs, clock, runs)
        first = first + weight * value
        for k in range(1, n_outputs):
            store(sums, k, load(sums, k) + load(own, WEIGHT + 2 * k) * value)
    for k in range(1, n_outputs):
        store(sums, k, scale * load(sums, k) + load(batch.intercepts, 2 * k))
    return scale * first + load(batch.intercepts, 0)


@inlined
def _update_column(own: Any, caught_up: Any, n_outputs: int, clock: Any, runs: Any) -> Any:
    """Bring one column's weights up to date, and return that of the first class."""
    (now, run, steps, prox), is_penalised = clock, any_of(runs[2])
    missed, missed_prox, since = steps - load(own, STEPS_THEN), prox, np.int64(caught_up[0])
    store(own, STEPS_THEN, steps)
    if is_penalised:
        missed_prox = prox - load(own, PROX_THEN)
        store(own, PROX_THEN, prox)
    for k in range(n_outputs):
        weight, total = load(own, WEIGHT + 2 * k), load(own, SUM + 2 * k)
        if not is_penalised:
            weight = weight - missed * total
        elif since == IN_EVERY_ROW:
            weight = shrink(weight - missed * total, missed_prox)
        else:
            caught_up[0] = now
            weight = catch_up(weight, total, missed, missed_prox, (since, now, run), runs)
        store(own, WEIGHT + 2 * k, weight)
    return load(own, WEIGHT)


@inlined
def _learn(batch: Any, n_outputs: int, row: int, cells: Any, first: Any, pace: Any) -> None:
    """Replace a row's remembered gradients by those of its predictions, and take SAGA's step."""
    target, weight, gradients = batch.targets[2 * row], batch.targets[2 * row + 1], batch.gradients
    (values, columns, count), (step, _, _) = cells, pace
    share, is_saga, has_ones = 1 - 1 / batch.n_seen, batch.is_saga, batch.has_ones
    if n_outputs == 1:
        first = binary_gradient(first, target, weight, batch.exp_table)
    else:
        store(gradients, 0, first)
        multinomial_gradients(gradients, n_outputs, target, weight, batch.exp_table)
    for k in range(n_outputs):
        gradient, state = first if n_outputs == 1 else load(gradients, k), batch.state
        change = gradient - load(batch.memory, row * n_outputs + k)
        store(batch.memory, row * n_outputs + k, gradient)
        move_of_one = _move(change, share, pace)
        for j in range(count):
            own = at(state, (columns[j] * (2 + 2 * n_outputs) + 2 * k) * LANES)
            if has_ones and values[j] == 1:
                correction, move = change, move_of_one
            else:
                correction = values[j] * change
                move = _move(correction, share, pace) if is_saga else move_of_one
            if is_saga:
                store(own, WEIGHT, load(own, WEIGHT) - move)
            store(own, SUM, load(own, SUM) + correction)
        if batch.fits_intercept:
            total = load(batch.intercepts, 2 * k + 1) + change
            move = step * total / batch.n_seen * batch.intercept_decay
            if is_saga:
                move = move + like(change, change * (step * share))
            store(batch.intercepts, 2 * k, load(batch.intercepts, 2 * k) - move)
            store(batch.intercepts, 2 * k + 1, total)


@inlined
def _move(correction: Any, share: float, pace: Any) -> Any:
    """Return SAGA's own step for a weight. Without an L2 penalty in any lane, the scale is 1."""
    step, scale, decays = pace
    move = correction * step * share
    return move / scale if decays else move


@inlined
def _note_step(runs: Any, run: int, now: int, size: Any, prox_size: Any) -> int:
    """Return the number of the run that a step belongs to, which it may begin."""
    starts, sizes, penalised, _ = runs
    if now > 0:
        is_same = (size == load(sizes, 2 * run)) & (prox_size == load(sizes, 2 * run + 1))
        if not any_of(penalised & ~is_same):
            return run
        run += 1
    starts[run] = now
    store(sizes, 2 * run, size)
    store(sizes, 2 * run + 1, prox_size)
    return run


@kernel
def _rescale(batch: Any, tiny: Any, scale: Any, steps: Any) -> None:
    """Multiply the scale into the weights of some lanes, none of which has an L1 penalty."""
    for column in range(batch.n_columns):
        own = at(batch.state, column * (2 + 2 * batch.n_outputs) * LANES)
        then = load(own, STEPS_THEN)
        for k in range(batch.n_outputs):
            weight = load(own, WEIGHT + 2 * k)
            updated = (weight - (steps - then) * load(own, SUM + 2 * k)) * scale
            store(own, WEIGHT + 2 * k, where(tiny, updated, weight))
        store(own, STEPS_THEN, where(tiny, like(then, 0), then))


@kernel
def _end_epoch(batch: Any, scale: Any, clock: Any, runs: Any) -> None:
    for column in range(batch.n_columns):
        own = at(batch.state, column * (2 + 2 * batch.n_outputs) * LANES)
        _update_column(own, at(batch.caught_up, column), batch.n_outputs, clock, runs)
        for k in range(batch.n_outputs):
            store(own, WEIGHT + 2 * k, load(own, WEIGHT + 2 * k) * scale)
        store(own, STEPS_THEN, 0)
        store(own, PROX_THEN, 0)
        batch.caught_up[column] = min(batch.caught_up[column], 0)


@kernel
def _stop_converged(batch: Any) -> bool:
    """Stop the lanes that have converged or overflowed, and tell whether there are any."""
    largest = furthest = nan_if_overflowed = like(load(batch.state, 0), 0)
    for column in range(batch.n_columns):
        own = at(batch.state, column * (2 + 2 * batch.n_outputs) * LANES)
        for k in range(batch.n_outputs):
            weight, place = load(own, WEIGHT + 2 * k), column * batch.n_outputs + k
            change = abs(weight - load(batch.previous, place))
            largest = where(largest > abs(weight), largest, abs(weight))
            furthest = where(furthest > change, furthest, change)
            nan_if_overflowed = nan_if_overflowed + weight * 0
            store(batch.previous, place, weight)
    is_moving = (furthest / largest > load(batch.settings, TOLERANCE)) & (nan_if_overflowed == 0)
    running = load(batch.settings, RUNNING)
    store(batch.settings, RUNNING, where(is_moving, running, like(running, 0)))
    return any_of((running > 0) & ~is_moving)
