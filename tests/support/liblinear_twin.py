"""liblinear's work on dense rows in plain NumPy: the oracle of its kernels.

Each row of `X` has been multiplied by the sign of its class, and has a cost.
"""

import numpy as np
from scipy.special import expit


def loss(X, costs, weights):
    return costs @ np.logaddexp(0, -X @ weights)


def derivatives(X, costs, weights):
    """Return the gradient and the Hessian of the loss."""
    wrong = expit(-X @ weights)
    return -(costs * wrong) @ X, X.T * (costs * wrong * (1 - wrong)) @ X


def violation(gradient, weight):
    return abs(gradient + np.sign(weight)) if weight else max(abs(gradient) - 1, 0)


def visit(order, count, is_idle):
    """Yield the first columns of the order, and move the idle ones behind them."""
    place = 0
    while place < count:
        if is_idle(order[place]):
            count -= 1
            order[place], order[count] = order[count], order[place]
        else:
            yield order[place]
            place += 1


def propose(weights, gradient, hessian, order, n_active, goal, random, n_rows):
    """Minimise the quadratic model by coordinates. Return the point and the number of sweeps."""
    point, count, worst = weights.copy(), n_active, np.inf

    def slope(j):
        return gradient[j] + hessian[j] @ (point - weights)

    def is_idle(j):
        return point[j] == 0 and abs(slope(j)) < 1 - worst / n_rows

    for n_sweeps in range(1, 1001):
        for place in range(count):
            other = place + (int(random.randint(2**32, dtype=np.uint32)) * (count - place) >> 32)
            order[place], order[other] = order[other], order[place]
        violations = []
        for j in visit(order, count, is_idle):
            violations.append(violation(slope(j), point[j]))
            pull = hessian[j, j] * point[j] - slope(j)
            point[j] = np.sign(pull) * max(abs(pull) - 1, 0) / hessian[j, j]
        count, worst = len(violations), max(violations, default=0)
        if sum(violations) <= goal:
            if count == n_active:
                return point, n_sweeps
            count, worst = n_active, np.inf
    return point, n_sweeps


def descend(X, costs, seed):
    """Yield the weights after each Newton step under an L1 penalty."""
    (n_rows, n_columns), random = X.shape, np.random.RandomState(seed)
    weights, order, worst, goal = np.zeros(n_columns), list(range(n_columns)), np.inf, None

    def objective(point):
        return loss(X, costs, point) + abs(point).sum()

    while True:
        gradient, hessian = derivatives(X, costs, weights)
        idle = (weights == 0) & (abs(gradient) < 1 - worst / n_rows)
        violations = [
            violation(gradient[j], weights[j]) for j in visit(order, n_columns, idle.take)
        ]
        worst, goal = max(violations), goal or sum(violations)
        point, n_sweeps = propose(
            weights, gradient, hessian, order, len(violations), goal, random, n_rows
        )
        goal /= 4 if n_sweeps == 1 else 1
        predicted = gradient @ (point - weights) + abs(point).sum() - abs(weights).sum()
        while objective(point) > objective(weights) + 0.01 * predicted:
            point, predicted = (weights + point) / 2, predicted / 2
        yield (weights := point)
