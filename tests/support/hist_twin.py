"""The plain twin of the booster under scikit-learn's rules: slow, with no screen and no layout.

It takes the bins, the loss and the first margins from a fitted estimator, and grows its own trees.
"""

import heapq
import math
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from shmtune.booster.sklearn import sklearn_private


@dataclass
class Leaf:
    rows: np.ndarray
    g: float
    h: float
    value: float
    depth: int
    sets: list  # of columns that may still interact
    bounds: tuple = (-np.inf, np.inf)
    sums: np.ndarray = None  # [column][bin][g, h, count]
    gain: float = 0.0
    split: tuple = field(default=None)  # column, bins that go left, left g, left h

    def __lt__(self, other):
        return self.gain > other.gain


def twin_margins(model, X, y, weights):
    """Return the margins of the rows that the model was fitted on, without early stopping."""
    twin, y = Twin(model, X), sklearn_private.encode_other_y(model, y)
    weights = model._finalize_sample_weight(weights, y)
    margins = np.asfortranarray(np.repeat(model._baseline_prediction, len(y), axis=0))
    for _ in range(model.max_iter):
        g, h = (np.empty(margins.shape, np.float32, "F") for _ in range(2))
        model._loss.gradient_hessian(y, margins, weights, g, h)
        for output, own in enumerate(margins.T):
            for leaf in twin.grow(g[:, output], h[:, output]):
                if not model._loss.differentiable:
                    kept = None if weights is None else weights[leaf.rows]
                    leaf.value = model._loss.fit_intercept_only((y - own)[leaf.rows], kept)
                own[leaf.rows] += leaf.value * model.learning_rate
    return margins


class Twin:
    def __init__(self, model, X):
        self.model, self.mapper, self.missing = model, model._bin_mapper, model.max_bins
        self.codes = self.mapper.transform(model._preprocess_X(X, reset=False)).T
        self.signs = np.zeros(len(self.codes))
        if model.monotonic_cst is not None:
            numeric = model.is_categorical_ is None or ~model.is_categorical_
            signs = np.ravel(np.asarray(model.monotonic_cst)[numeric])
            self.signs[len(self.codes) - len(signs) :] = signs
        seeds = np.random.RandomState(model.random_state).randint(2**32 - 1, size=2, dtype="u8")
        self.random = np.random.default_rng(seeds[1])

    def grow(self, g, h):
        model, rows = self.model, np.arange(len(g))
        self.terms = g.astype(float), h.astype(float), np.ones(len(g))
        sums, sets = self.sum(rows), model._check_interaction_cst(len(self.codes))
        totals = sums[0, :, 0].sum(), sums[0, :, 1].sum()
        if sklearn_private.SUMS_ROOT_BY_ROW:
            totals = self.terms[0].cumsum()[-1], self.terms[1].cumsum()[-1]
        fresh = [Leaf(rows, *totals, 0.0, 0, sets or [set(range(len(self.codes)))], sums=sums)]
        done, waiting = [], []
        while len(done) + len(waiting) + len(fresh) != model.max_leaf_nodes:
            for leaf in fresh:
                if len(leaf.rows) >= 2 * model.min_samples_leaf and leaf.depth != model.max_depth:
                    self.search(leaf)
                heapq.heappush(waiting, leaf) if leaf.split else done.append(leaf)
            if not waiting:
                return done
            fresh = self.divide(heapq.heappop(waiting))
        return done + waiting + fresh

    def sum(self, rows):
        def of(codes, rows):
            return [np.bincount(codes[rows], each[rows], self.missing + 1) for each in self.terms]

        apart = np.zeros(len(rows), bool)
        apart[1 : len(rows) // 4 * 4 : 2] = sklearn_private.SINCE_1_10
        sums = [np.add(of(codes, rows[~apart]), of(codes, rows[apart])) for codes in self.codes]
        return np.array(sums).transpose(0, 2, 1)

    def value(self, leaf, g, h):
        free = -g / (h + self.model.l2_regularization + 1e-15)
        return min(max(free, leaf.bounds[0]), leaf.bounds[1])

    def search(self, leaf):
        allowed = list(set().union(*leaf.sets))
        drawn = np.arange(len(allowed)) < math.ceil(self.model.max_features * len(allowed))
        if self.model.max_features < 1 and sklearn_private.SINCE_1_10:
            allowed, drawn = sorted(self.random.choice(allowed, drawn.sum(), replace=False)), ...
        elif self.model.max_features < 1:
            self.random.shuffle(drawn)
        for column in np.array(allowed)[drawn] if leaf.h >= 1e-3 else ():
            for scan in self.scans(leaf, column):
                self.scan(leaf, column, *scan)

    def scans(self, leaf, column):
        """Yield lists of bins whose every start is tried as one side, and whether as the left."""
        bins = list(range(self.mapper.n_bins_non_missing_[column]))
        has_missing = self.missing in self.codes[column]
        if self.mapper.is_categorical_[column]:
            g, h, _ = leaf.sums[column].T
            used = [at for at in (*bins, self.missing) if h[at] * (len(leaf.rows) / leaf.h) >= 10]
            used.sort(key=lambda at: (g[at] / (h[at] + 10), -at))
            if len(used) > 1:
                yield used[: (len(used) + 1) // 2], True
                yield used[::-1][: (len(used) - 1) // 2], True
        else:
            yield bins if has_missing else bins[:-1], True
            if has_missing and sklearn_private.SINCE_1_10:
                yield [self.missing, *bins[:-1]], True, 2
            elif has_missing:
                yield bins[:0:-1], False

    def scan(self, leaf, column, bins, is_left, fewest_bins=1):
        for n, (g, h, size) in enumerate(accumulate(leaf.sums[column][bins]), 1):
            sides = [(g, h), (leaf.g - g, leaf.h - h)][:: 1 if is_left else -1]
            is_small = min(size, len(leaf.rows) - size) < self.model.min_samples_leaf
            if is_small or n < fewest_bins or min(h, leaf.h - h) < 1e-3:
                continue
            left, right = (self.value(leaf, *side) for side in sides)
            gain = leaf.g * leaf.value - sides[0][0] * left - sides[1][0] * right
            if gain > leaf.gain and self.signs[column] * (right - left) >= 0:
                goes_left = np.isin(np.arange(self.missing + 1), bins[:n]) == is_left
                leaf.gain, leaf.split = gain, (column, goes_left, *sides[0])

    def divide(self, leaf):
        column, goes_left, g, h = leaf.split
        flags, sets = goes_left[self.codes[column][leaf.rows]], leaf.sets
        sets = [each for each in sets if column in each]
        sides = (leaf.rows[flags], g, h), (leaf.rows[~flags], leaf.g - g, leaf.h - h)
        left, right = (
            Leaf(*side, self.value(leaf, *side[1:]), leaf.depth + 1, sets, leaf.bounds)
            for side in sides
        )
        if sign := int(self.signs[column]):
            lower, upper = [left, right][::sign]
            middle = (left.value + right.value) / 2
            lower.bounds, upper.bounds = (leaf.bounds[0], middle), (middle, leaf.bounds[1])
        small, large = (left, right) if len(left.rows) < len(right.rows) else (right, left)
        small.sums = self.sum(small.rows)
        large.sums = leaf.sums - small.sums
        return [left, right]
