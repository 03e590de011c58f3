"""Takes Newton steps as liblinear does for an L1 penalty (Yuan, Ho and Lin's newGLMNET).

A step sets aside the columns whose weights will stay zero, minimises a quadratic model over the
others by coordinate descent in random order, and then searches along the line to that proposal.
Each fit has its own random generator, where liblinear has one for the whole process.
"""

import math
from typing import Any

from shmtune.compiled.jit import entry, inlined, kernel
from shmtune.logistic.kernels.records import DESCENT
from shmtune.trees.kernels.pointers import at, pointer_to

TWISTER_SIZE = 624
_RIDGE = 1e-12  # added to the Hessian's diagonal
_SMALLEST_MOVE, _LARGEST_MOVE = 1e-12, 10.0
_SUFFICIENT = 0.01  # the share of the predicted decrease that the line search asks for
_MOST_SWEEPS, _MOST_HALVINGS, _MOST_IDLE = 1000, 20, 10
_as_descent = pointer_to(DESCENT)


@entry
def take_step(address: int) -> bool:
    """Take one Newton step, or return False if the fit has converged."""
    fit = _as_descent(address)
    violation, worst = _screen(fit)
    if fit.n_steps == 0:
        fit.first_violation = violation
    if violation <= fit.tolerance * fit.first_violation or fit.n_idle >= _MOST_IDLE:
        return False
    fit.n_idle += 1
    if _minimise_model(fit) == 1:
        fit.inner_tolerance *= 0.25
    if not _search_line(fit):
        _recompute_odds(fit)
    fit.n_steps += 1
    fit.worst_violation = worst
    return True


@inlined
def _violation(gradient: float, weight: float) -> float:
    """Return how far a weight is from meeting the condition of a minimum."""
    if weight == 0:
        return max(abs(gradient) - 1, 0.0)
    return abs(gradient + 1) if weight > 0 else abs(gradient - 1)


@inlined
def _stays_zero(gradient: float, weight: float, margin: float) -> bool:
    return weight == 0 and gradient + 1 > margin and gradient - 1 < -margin


@inlined
def _swap(order: Any, first: int, second: int) -> None:
    order[first], order[second] = order[second], order[first]


@kernel
def _screen(fit: Any) -> tuple[float, float]:
    """Differentiate, and choose the active columns. Return their total and worst violation."""
    rows, values, slopes, curvatures = fit.rows, fit.values, fit.slopes, fit.curvatures
    total, worst, place, n_active = 0.0, 0.0, 0, fit.n_columns
    while place < n_active:
        column, diagonal, pull = fit.order[place], _RIDGE, 0.0
        for cell in range(fit.starts[column], fit.starts[column + 1]):
            diagonal += values[cell] * values[cell] * curvatures[rows[cell]]
            pull += values[cell] * slopes[rows[cell]]
        gradient, weight = fit.negative_sums[column] - pull, fit.weights[column]
        fit.diagonal[column], fit.gradient[column] = diagonal, gradient
        if _stays_zero(gradient, weight, fit.worst_violation / fit.n_rows):
            n_active -= 1
            _swap(fit.order, place, n_active)
        else:
            violation = _violation(gradient, weight)
            total, worst, place = total + violation, max(worst, violation), place + 1
    fit.n_active = n_active
    return total, worst


@kernel
def _minimise_model(fit: Any) -> int:
    """Sweep over the columns until the proposal is good enough. Return the number of sweeps."""
    for row in range(fit.n_rows):
        fit.moves[row] = 0
    n_swept, worst = fit.n_active, math.inf
    for sweep in range(_MOST_SWEEPS):
        for place in range(n_swept):
            _swap(fit.order, place, place + _draw_below(fit, n_swept - place))
        n_swept, violation, worst = _sweep(fit, n_swept, worst / fit.n_rows)
        if violation <= fit.inner_tolerance * fit.first_violation:
            if n_swept == fit.n_active:
                return sweep + 1
            n_swept, worst = fit.n_active, math.inf
    return _MOST_SWEEPS


@kernel
def _sweep(fit: Any, n_swept: int, margin: float) -> tuple[int, float, float]:
    """Return the number of columns that are left, and their total and worst violation."""
    total, worst, place = 0.0, 0.0, 0
    while place < n_swept:
        column = fit.order[place]
        weight, diagonal = fit.proposal[column], fit.diagonal[column]
        gradient = fit.gradient[column] + (weight - fit.weights[column]) * _RIDGE
        gradient = _add_products(fit, column, gradient)
        if _stays_zero(gradient, weight, margin):
            n_swept -= 1
            _swap(fit.order, place, n_swept)
            continue
        place, move = place + 1, -weight
        if gradient + 1 < diagonal * weight:
            move = -(gradient + 1) / diagonal
        elif gradient - 1 > diagonal * weight:
            move = -(gradient - 1) / diagonal
        if abs(move) < _SMALLEST_MOVE:
            continue
        move, violation = (
            min(max(move, -_LARGEST_MOVE), _LARGEST_MOVE),
            _violation(gradient, weight),
        )
        total, worst, fit.n_idle = total + violation, max(worst, violation), 0
        fit.proposal[column] += move
        _add_column(fit, column, move, fit.moves)
    return n_swept, total, worst


@inlined
def _column(fit: Any, column: int) -> tuple[Any, Any, int]:
    """Return pointers to a column's rows and values, and their number."""
    start = fit.starts[column]
    return at(fit.rows, start), at(fit.values, start), fit.starts[column + 1] - start


@kernel
def _add_products(fit: Any, column: int, total: float) -> float:
    """Add the change of a column's gradient that the proposal has brought so far."""
    (rows, values, count), curvatures, moves = _column(fit, column), fit.curvatures, fit.moves
    if count == fit.n_rows:
        for row in range(count):
            total += values[row] * curvatures[row] * moves[row]
    elif fit.all_ones[column]:
        for cell in range(count):
            total += curvatures[rows[cell]] * moves[rows[cell]]
    else:
        for cell in range(count):
            total += values[cell] * curvatures[rows[cell]] * moves[rows[cell]]
    return total


@kernel
def _add_column(fit: Any, column: int, factor: float, out: Any) -> None:
    rows, values, count = _column(fit, column)
    if count == fit.n_rows:
        for row in range(count):
            out[row] += values[row] * factor
    elif fit.all_ones[column]:
        for cell in range(count):
            out[rows[cell]] += factor
    else:
        for cell in range(count):
            out[rows[cell]] += values[cell] * factor


@kernel
def _search_line(fit: Any) -> bool:
    """Halve the way to the proposal until the loss falls enough, and tell whether it has."""
    predicted, negative_moves, norm = 0.0, 0.0, _proposed_norm(fit)
    for column in range(fit.n_columns):
        predicted += fit.gradient[column] * (fit.proposal[column] - fit.weights[column])
    predicted += norm - fit.norm
    for row in range(fit.n_rows):
        if fit.signs[row] < 0:
            negative_moves += fit.costs[row] * fit.moves[row]
    for _ in range(_MOST_HALVINGS):
        excess = norm - fit.norm + negative_moves - _SUFFICIENT * predicted
        for row in range(fit.n_rows):
            factor = math.exp(fit.moves[row])
            odds = fit.new_odds[row] = fit.odds[row] * factor
            excess += fit.costs[row] * math.log((1 + odds) / (factor + odds))
        if excess <= 0:
            _accept(fit, norm)
            return True
        for column in range(fit.n_columns):
            fit.proposal[column] = (fit.weights[column] + fit.proposal[column]) * 0.5
        for row in range(fit.n_rows):
            fit.moves[row] *= 0.5
        norm, predicted, negative_moves = _proposed_norm(fit), predicted / 2, negative_moves / 2
    return False


@kernel
def _proposed_norm(fit: Any) -> float:
    norm = 0.0
    for column in range(fit.n_columns):
        norm += abs(fit.proposal[column])
    return norm


@kernel
def _accept(fit: Any, norm: float) -> None:
    fit.norm = norm
    for column in range(fit.n_columns):
        fit.weights[column] = fit.proposal[column]
    for row in range(fit.n_rows):
        odds = fit.odds[row] = fit.new_odds[row]
        wrong = 1 / (1 + odds)
        fit.slopes[row] = fit.costs[row] * wrong
        fit.curvatures[row] = fit.costs[row] * odds * wrong * wrong


@kernel
def _recompute_odds(fit: Any) -> None:
    for row in range(fit.n_rows):
        fit.odds[row] = 0
    for column in range(fit.n_columns):
        _add_column(fit, column, fit.weights[column], fit.odds)
    for row in range(fit.n_rows):
        fit.odds[row] = math.exp(fit.odds[row])


@kernel
def _draw_below(fit: Any, count: int) -> int:
    """Draw without bias by Lemire's multiplication."""
    while True:
        product = _draw(fit) * count
        low = product & 0xFFFFFFFF
        if low >= count or low >= 2**32 % count:
            return product >> 32


@kernel
def _draw(fit: Any) -> int:
    """Return the Mersenne twister's next 32 bits."""
    state, place = fit.twister, fit.n_used % TWISTER_SIZE
    joined = (state[place] & 0x80000000) | (state[(place + 1) % TWISTER_SIZE] & 0x7FFFFFFF)
    bits = state[(place + 397) % TWISTER_SIZE] ^ (joined >> 1) ^ (joined & 1) * 0x9908B0DF
    state[place], fit.n_used = bits, place + 1
    bits ^= bits >> 11
    bits ^= (bits << 7) & 0x9D2C5680
    bits ^= (bits << 15) & 0xEFC60000
    return bits ^ (bits >> 18)
