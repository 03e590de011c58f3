"""SAGA for two classes in plain Python, one step at a time: the oracle of the vector kernel."""

import math

import numpy as np


def shrink(x, amount):
    return max(x - amount, 0 * x) - max(-x - amount, 0 * x)


def replay(weight, total, steps, prox_steps):
    """Apply missed steps, last first."""
    for step, amount in zip(reversed(steps), reversed(prox_steps), strict=True):
        weight = shrink(weight - total * step, amount)
    return weight


def rows_drawn(seed, n_rows):
    while True:
        seed ^= (seed << 13) % 2**32
        seed ^= seed >> 17
        seed ^= (seed << 5) % 2**32
        yield seed % 2**31 % n_rows


def saga(X, y, l2, l1, step, seed, n_epochs):
    """Return the weights and the intercept on sparse rows. The penalties are for one row."""
    n_rows, n_columns = X.shape
    weights, sums, memory = [0.0] * n_columns, [0.0] * n_columns, {}
    intercept, intercept_sum, draws = 0.0, 0.0, rows_drawn(seed, n_rows)

    def catch_up(column):
        since, caught_up[column] = caught_up[column], len(steps) - 1
        pull, amount = (steps[-1] - steps[since]) * sums[column], proxes[-1] - proxes[since]
        if not l1 or abs(pull) < amount:
            weights[column] = shrink(weights[column] - pull, amount)
        else:
            missed = np.diff(steps[since:]).tolist(), np.diff(proxes[since:]).tolist()
            weights[column] = replay(weights[column], sums[column], *missed)

    for _ in range(n_epochs):
        scale, steps, proxes, caught_up = 1.0, [0.0], [0.0], [0] * n_columns
        for _, row in zip(range(n_rows), draws, strict=False):
            own = slice(*X.indptr[row : row + 2])
            cells, product = list(zip(X.indices[own], X.data[own], strict=True)), 0.0
            for column, value in cells:
                catch_up(column)
                product += weights[column] * value
            odds = math.exp(-(scale * product + intercept))
            gradient = ((1 - y[row]) - y[row] * odds) / (1 + odds)
            change, memory[row] = gradient - memory.get(row, 0.0), gradient
            scale, share = scale * (1.0 - step * l2), 1 - 1 / len(memory)
            for column, value in cells:
                weights[column] -= value * change * step * share / scale
                sums[column] += value * change
            intercept_sum += change
            intercept -= step * intercept_sum / len(memory) * 0.01 + change * (step * share)
            steps.append(steps[-1] + step / (scale * len(memory)))
            proxes.append(proxes[-1] + step * l1 / scale)
        for column in range(n_columns):
            catch_up(column)
            weights[column] *= scale
    return np.array([*weights, intercept])
