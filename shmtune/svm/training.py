"""Trains as libsvm does: one solution for each pair of classes, and sigmoids for probabilities."""

from collections.abc import Hashable, Iterator
from functools import cached_property
from itertools import combinations, pairwise

import numpy as np

from shmtune.svm.kernels.probabilities import couple, fit_sigmoid
from shmtune.svm.matrix import KernelMatrix, Problem, Solution
from shmtune.svm.recipe import Array, Rules, Task, Uncovered
from shmtune.svm.table import TRAINING

_N_INNER_FOLDS = 5


class Trainer:
    """Solves the problems of several tasks that have the same kernel, targets and weights."""

    def __init__(self, matrix: KernelMatrix) -> None:
        self.matrix = matrix
        self._unbounded: dict[Hashable, tuple[Rules, Array, Solution]] = {}

    def solve(self, name: Hashable, problem: Problem, rules: Rules) -> Solution:
        """Solve a problem whose rows the name stands for, unless a smaller C has done so."""
        if name in self._unbounded:
            its_rules, bounds, solution = self._unbounded[name]
            if its_rules == rules and (problem.bounds >= bounds).all():
                return solution
        solution = self.matrix.solve(problem, rules)
        if not solution.met_bound:
            self._unbounded[name] = rules, problem.bounds, solution
        return solution


class Machine:
    """A trained model, laid out as libsvm's."""

    def __init__(self, trainer: Trainer, task: Task) -> None:
        self.task, self._trainer = task, trainer
        kept = np.flatnonzero(task.weights > 0)
        order, self._edges = _by_class(task, kept)
        given = kept[order]
        self._rows, self._y = trainer.matrix.table.places[given].astype(np.uint32), task.y[given]
        costs = task.C if task.class_weights is None else task.C * task.class_weights
        self._bounds = task.weights[given] * np.repeat(costs, np.diff(self._edges))
        self.n_classes = max(2, len(self._edges) - 1)
        dual, solutions = self._solve_all()
        is_support = (abs(dual) > 0).any(axis=0)
        self.places = order[is_support]  # libsvm counts only the rows that have weight
        self.support, self.dual = self._rows[is_support], dual.compress(is_support, axis=1)
        numbers = np.arange(len(self._edges) - 1, dtype=np.uint32)
        self.classes = np.repeat(numbers, np.diff(self._edges))[is_support]
        self.rho = np.array([each.rho for each in solutions])
        self.n_iter = np.array([each.n_iter for each in solutions], np.intc)
        self.timed_out = any(each.timed_out for each in solutions)
        if not (np.isfinite(dual).all() and np.isfinite(self.rho).all()):
            raise Uncovered("the solution is not finite")

    def decisions(self, name: Hashable) -> Array:
        """Return the decision value of each of the named rows, for each pair of classes."""
        matrix = self._trainer.matrix
        sums = matrix.sums(name, self.support, self.classes, self.dual)
        sums -= self.rho[:, None]
        return np.ascontiguousarray(sums.T[matrix.table.places] if name == TRAINING else sums.T)

    def predictions(self, decisions: Array) -> Array:
        """Return the regression's values, or the first class with the most votes."""
        if self.task.class_weights is None:
            return decisions[:, 0]
        votes, first = np.zeros((len(decisions), self.n_classes), np.intp), 0
        for own in range(self.n_classes - 1):
            wins = decisions[:, first : (first := first + self.n_classes - 1 - own)] > 0
            votes[:, own] += wins.sum(axis=1)
            votes[:, own + 1 :] += ~wins
        return votes.argmax(axis=1)

    def probabilities(self, decisions: Array) -> Array:
        """Return each row's probability for each class."""
        out, square = np.empty((len(decisions), self.n_classes)), (self.n_classes,) * 2
        couple(decisions, self.sigmoids, np.empty(square), np.empty(square), out)
        return out

    @cached_property
    def sigmoids(self) -> Array:
        """The slope and offset for each pair of classes. Each takes five more fits."""
        found = np.empty((len(self.rho), 2))
        for out, (pair, problem) in zip(found, self._pairs(), strict=True):
            fit_sigmoid(self._held_out_decisions(pair, problem), problem.n_positive, out)
        return found

    def _pairs(self) -> Iterator[tuple[tuple[int, int], Problem]]:
        parts = [slice(*ends) for ends in pairwise(self._edges)]
        rows, bounds = [self._rows[at] for at in parts], [self._bounds[at] for at in parts]
        for i, j in combinations(range(self.n_classes), 2):
            both = np.concatenate((rows[i], rows[j]))
            yield (i, j), Problem(both, len(rows[i]), np.concatenate((bounds[i], bounds[j])))

    def _solve_all(self) -> tuple[Array, list[Solution]]:
        task, rows, edges = self.task, self._rows, self._edges
        if task.class_weights is None:
            problem = Problem(rows, len(rows), self._bounds, self._y)
            solution = self._trainer.solve((), problem, task.rules)
            return solution.coefficients[None], [solution]
        dual, solutions = np.empty((self.n_classes - 1, len(rows))), []
        for (i, j), problem in self._pairs():
            solutions.append(solution := self._trainer.solve((i, j), problem, task.rules))
            dual[j - 1, edges[i] : edges[i + 1]] = solution.coefficients[: problem.n_positive]
            dual[i, edges[j] : edges[j + 1]] = solution.coefficients[problem.n_positive :]
        return dual, solutions

    def _held_out_decisions(self, pair: tuple[int, int], problem: Problem) -> Array:
        """Cross-validate one pair. Each inner fit seeds libsvm again, so all pairs start alike."""
        assert self.task.seed is not None
        order, found = shuffled(len(problem.rows), self.task.seed), np.empty(len(problem.rows))
        edges = [len(order) * part // _N_INNER_FOLDS for part in range(_N_INNER_FOLDS + 1)]
        for part, (start, end) in enumerate(pairwise(edges)):
            held, rest = order[start:end], np.concatenate((order[:start], order[end:]))
            firsts, seconds = rest[rest < problem.n_positive], rest[rest >= problem.n_positive]
            if not (len(firsts) and len(seconds)):
                found[held] = 1 if len(firsts) else -1
                continue
            own = np.concatenate((seconds, firsts))  # libsvm sorts the labels, -1 before +1
            inner = Problem(problem.rows[own], len(seconds), problem.bounds[own])
            solution = self._trainer.solve((*pair, self.task.seed, part), inner, self.task.rules)
            self.timed_out |= solution.timed_out
            if len(held):
                used = np.flatnonzero(solution.coefficients)
                model = inner.rows[used], np.zeros(len(used), np.uint32)
                dual, rows = solution.coefficients[used][None], problem.rows[held]
                found[held] = (
                    solution.rho - self._trainer.matrix.sums(TRAINING, *model, dual, rows)[0]
                )
        return found


def _by_class(task: Task, kept: Array) -> tuple[Array, list[int]]:
    """Return libsvm's order of the kept rows, and where each class begins and ends in it."""
    if not len(kept):
        raise Uncovered("no row has weight")
    if task.class_weights is None:
        return np.arange(len(kept)), [0, len(kept)]
    labels = task.y[kept].astype(np.intp)
    counts = np.bincount(labels, minlength=len(task.class_weights))
    if not counts.all():
        raise Uncovered("a whole class has no weight")
    return np.argsort(labels, kind="stable"), [0, *counts.cumsum().tolist()]


def shuffled(count: int, seed: int) -> Array:
    """Return libsvm's permutation: swaps by Lemire's bounded draws from a Mersenne Twister."""
    draws, order = _words(seed, count), list(range(count))
    for place in range(count):
        span = count - place
        product = next(draws) * span
        while product % 2**32 < 2**32 % span:
            product = next(draws) * span
        other = place + (product >> 32)
        order[place], order[other] = order[other], order[place]
    return np.array(order)


def _words(seed: int, batch: int) -> Iterator[int]:
    generator = np.random.RandomState(seed)
    while True:
        yield from generator.randint(2**32, size=batch, dtype=np.uint32).tolist()
