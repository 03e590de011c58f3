"""The booster's plain twin: XGBoost's `hist` method in slow NumPy, with no screen and no layout.

It takes its cuts and the rarer intercepts from XGBoost, and everything else from a `Recipe`.
"""

import ctypes
import ctypes.util
from dataclasses import dataclass
from functools import partial

import numpy as np
import xgboost

from shmtune.booster.xgboost.intercepts import _xgboosts_intercept
from shmtune.booster.xgboost.recipe import LOGISTIC, MULTICLASS, QUANTILES, xgboost_version

f32, f64 = np.float32, np.float64
EPSILON, MISSING = f32(1e-6), -1
LIBM = ctypes.CDLL(ctypes.util.find_library("m"))
OLDER_GAIN, NEWER = xgboost_version() < (3, 4), xgboost_version() >= (3, 5)


def libm(name, x):
    function = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)((name, LIBM))
    return np.array([function(v) for v in np.ravel(x).tolist()], f32).reshape(np.shape(x))


def total(x, dtype=f64):
    """From left to right over the last axis."""
    return np.cumsum(x, -1, dtype=dtype)[..., -1] if x.size else dtype(0)


class Twister:
    """std::mt19937 with libstdc++'s bounded integers and shuffle."""

    def __init__(self, seed, older=None):
        self.state = np.random.RandomState(seed % 2**32)
        self.older = xgboost.build_info()["GCC_VERSION"][0] < 11 if older is None else older

    def draw(self):
        return int(self.state.randint(2**32, dtype=np.uint32))

    def below(self, bound):
        while self.older:
            if (value := self.draw() // ((2**32 - 1) // bound)) < bound:
                return value
        while True:
            high, low = divmod(self.draw() * bound, 2**32)
            if low >= 2**32 % bound:
                return high

    def shuffled(self, items):
        out, n = list(items), len(items)
        singles = n - 1 if n > 65535 else 1 - n % 2
        partners = [0] + [self.below(i + 1) for i in range(1, singles + 1)]
        for i in range(singles + 1, n, 2):
            partners += divmod(self.below((i + 1) * (i + 2)), i + 2)
        for i, j in enumerate(partners):
            out[i], out[j] = out[j], out[i]
        return out


class Sampler:
    def __init__(self, recipe, n_columns):
        self.main = Twister(recipe.random_state)
        self.shared = Twister(self.main.draw()) if xgboost_version() < (3, 3) else None
        if self.shared:
            self.columns(range(n_columns), recipe.colsample_bytree)  # drawn, never used

    def rows(self, n, rate):
        if int(f32(n) * f32(rate)) >= n:
            return np.ones(n, bool)
        powers = np.cumprod(np.full(n, 16807, np.uint64))  # wraps modulo 2**64
        states = (powers * np.uint64(self.main.draw() or 1)) % np.uint64(2**63)
        return (states - np.uint64(1)).astype(f64) / 2.0**63 < rate

    def columns(self, pool, rate):
        if rate == 1:
            return pool
        engine = self.shared or Twister(self.main.draw())
        return sorted(engine.shuffled(pool)[: max(1, int(f32(rate) * f32(len(pool))))])


def sigmoid(margin):
    return f32(1) / (libm("expf", np.minimum(-margin, f32(88.7))) + f32(1))


def gradients(recipe, labels, margin):
    """Shaped (2, rows, outputs). The recipe's floats are all exact in float32."""
    y, w = labels.y.T, labels.weights[:, None]
    if labels.objective in MULTICLASS:
        floor = np.finfo(f32).min if NEWER else np.finfo(f32).tiny
        e = libm("expf", margin - np.maximum(margin.max(1, keepdims=True), floor))
        p = e / total(e)[:, None].astype(f32)
        miss = p - (y == np.arange(labels.n_outputs))
        hessian = np.abs(miss) if NEWER else 2 * p * (1 - p)
        return np.stack([miss * w, np.maximum(hessian * w, f32(1e-16))])
    if labels.objective == "count:poisson":
        mean, steeper = libm("expf", margin), libm("expf", margin + recipe.max_delta_step)
        return np.stack([(mean - y) * w, (2 * mean + y) * w / 3 if NEWER else steeper * w])
    if labels.objective == "reg:tweedie":
        low, high = (k - f32(recipe.tweedie_variance_power) for k in (1, 2))
        a, b = libm("expf", low * margin), libm("expf", high * margin)
        rho = f32(recipe.tweedie_variance_power)
        newer = (rho * (y * a) + (3 - rho) * b) * w / 3
        return np.stack([(-y * a + b) * w, newer if NEWER else (-y * low * a + high * b) * w])
    if labels.objective in QUANTILES:
        return quantile_gradients(recipe, labels, margin - y, w + 0 * margin)
    if labels.objective == "reg:pseudohubererror":
        z, slope = margin - y, f32(recipe.huber_slope)
        root, flat = np.sqrt(1 + z * z / (slope * slope)), slope / np.hypot(slope, z)
        older = z / root, slope * slope / ((slope * slope + z * z) * root)
        return np.stack((z * flat, flat) if NEWER else older) * w
    if labels.objective == "reg:squaredlogerror":
        if xgboost_version() < (3, 0):
            w = np.where(y == 1, w * recipe.scale_pos_weight, w)
        guess = np.maximum(margin, f32(-1 + 1e-6))
        excess = libm("log1pf", guess) - libm("log1pf", y)
        h = (1 - excess) / (guess + 1).astype(f32 if NEWER else f64) ** 2
        return np.stack([excess / (guess + 1), np.maximum(h.astype(f32), f32(1e-6))]) * w
    if labels.objective in LOGISTIC or not NEWER:
        w = np.where(y == 1, w * recipe.scale_pos_weight, w)
    if labels.objective == "reg:gamma":
        ratio = y / libm("expf", margin)
        return np.stack([1 - ratio, (2 * ratio + 1) / 3 if NEWER else ratio]) * w
    if labels.objective in LOGISTIC:
        p = sigmoid(margin)
        return np.stack([(p - y) * w, np.maximum(p * (1 - p), f32(1e-16)) * w])
    return np.stack([(margin - y) * w, w])


def alphas_of(recipe):
    return np.array(recipe.quantile_alpha or [0.5], f32)


def quantile_gradients(recipe, labels, residual, w):
    alpha, is_absolute = alphas_of(recipe), labels.objective == "reg:absoluteerror"
    if OLDER_GAIN:
        slope = np.sign(residual) if is_absolute else np.where(residual >= 0, 1 - alpha, -alpha)
        return np.stack([slope * w, w])
    scale = ((total((w * np.sqrt(abs(residual))).T) / total(w.T)) ** 2).astype(f32)
    if is_absolute:
        curvature = scale / np.hypot(scale, residual)
        return np.stack([w * residual * curvature, w * curvature])
    x = residual / (f32(0.04) * scale)
    tanh = libm("tanhf", x)
    ratio = np.maximum(np.divide(tanh, x, out=np.ones_like(x), where=x != 0), f32(3e-4))
    return w * np.stack([0.5 * scale * (tanh + 1 - 2 * alpha), f32(0.5) / f32(0.04) * ratio])


def leaf_quantile(residuals, weights, alpha, weighted, rows):
    """Of the rows that have weight, as XGBoost sets a leaf before 3.4."""
    rows = rows[weights[rows] != 0]
    rows = rows[np.argsort(residuals[rows], kind="stable")]
    values, passed = residuals[rows], np.cumsum(weights[rows])
    if weighted:
        return values[np.searchsorted(passed, passed[-1] * alpha)]
    place = np.clip(f64(alpha) * (len(values) + 1) - 1, 0, len(values) - 1)
    low, high = values[int(place)], values[int(np.ceil(place))]
    return f32(low + place % 1 * (high - low))


def intercept(recipe, labels):
    if labels.objective.endswith(
        ("absoluteerror", "quantileerror", "hubererror", "logerror", "gamma")
    ):
        return _xgboosts_intercept(recipe, labels).margins
    y, w, k, score = labels.y[0], labels.weights, labels.n_outputs, recipe.base_score
    logistic = labels.objective in LOGISTIC
    log_link = labels.objective in ("count:poisson", "reg:tweedie")
    scaled = abs(recipe.scale_pos_weight - 1) > EPSILON
    takes_step = (scaled and not log_link and not NEWER) or xgboost_version() < (3, 0)
    if score is None and k > 1 and xgboost_version() < (3, 1):
        score = 0.5
    elif score is None and k > 1:
        mass = np.array([total(w[y == c], f32) for c in range(k)], f64)
        shares = (mass * (1 / total(w))).astype(f32)
        logs = libm("logf", shares + EPSILON)
        score = shares if xgboost_version() < (3, 2) else logs - total(logs / f32(k), f32)
    elif score is None and scaled and logistic and NEWER:
        w = np.where(y == 1, w * recipe.scale_pos_weight, w)
        score = total(y * w) / total(w)
    elif score is None and takes_step:
        g, h = total(gradients(recipe, labels, np.zeros((len(y), 1), f32))[..., 0])
        step = f32(-g / max(h, f64(EPSILON)))
        score = sigmoid(step) if logistic else libm("expf", step) if log_link else step
    elif score is None:
        score = total(y.astype(f64) / total(w) * w)
    score = np.full(k, score, f32)
    if logistic:
        return -libm("logf", 1 / np.clip(score, EPSILON, 1 - EPSILON) - 1)
    return libm("logf", score) if log_link else score


def weigh(recipe, sums, bounds=(-np.inf, np.inf)):
    """Float32 weights, and their gains, from float64 (G, H) on the first axis."""
    (g, h), lam, alpha, cap = sums, recipe.reg_lambda, recipe.reg_alpha, recipe.max_delta_step
    shrunk = np.sign(g) * np.maximum(np.abs(g) - alpha, 0)
    dead = (h <= 0) | ((h < recipe.min_child_weight) & OLDER_GAIN)
    with np.errstate(all="ignore"):
        w = np.where(dead, 0, -shrunk / (h + lam))
        free = np.clip(w, -cap, cap) if cap else w
        w = np.clip(free.astype(f32), *bounds)
        if NEWER and not is_constrained(recipe):
            capped = -(2 * g * free + (h + lam) * (free * free) + 2 * f64(alpha) * np.abs(free))
            gain = capped if cap else shrunk * shrunk / (h + lam)
        elif not OLDER_GAIN:
            gain = -(2 * g * w + (h + lam) * (w * w) + 2 * f64(alpha) * np.abs(w))
        elif cap or recipe.monotone_constraints:
            gain = -(2 * g.astype(f32) * w + (h.astype(f32) + lam) * (w * w))
        else:
            gain = (shrunk * shrunk).astype(f32) / (h + lam).astype(f32)
    return w, np.where(h <= 0, 0, gain).astype(f64 if NEWER else f32)


def is_constrained(recipe):
    return any(sign for _, sign in recipe.monotone_constraints)


@dataclass
class Node:
    sums: np.ndarray
    rows: np.ndarray  # training rows, then held-out rows
    depth: int = 0
    bounds: tuple = (-np.inf, np.inf)
    light: bool = False  # it and its sibling are too light to be looked at
    change: float = 0.0
    cells: list = ()  # by column, shaped (2, bins)
    split: tuple = ()  # column, the codes that go right, whether missing goes left, both sums


def candidates(recipe, node, cells, categorical):
    """Yield, in XGBoost's order: one side's sums, whether it is the left, missing_left, and the
    codes that go right. `cells` is shaped (2, bins), and a bin's code is its position plus 1."""
    n = cells.shape[1]
    if not categorical:
        up, down = np.cumsum(cells, 1), np.cumsum(cells[:, ::-1], 1)
        for i in range(n):
            yield up[:, i], True, False, range(i + 2, n + 2)
        if (up[:, -1] != node.sums).any():
            for i in range(n):
                yield down[:, i], False, True, range(n - i, n + 2)
    elif n < recipe.max_cat_to_onehot:
        for i in range(n):
            yield cells[:, i], False, True, [i + 1]
            yield cells[:, i] + (node.sums - total(cells)), False, False, [i + 1]
    else:
        ratios = np.divide(-cells[0], cells[1], out=np.zeros(n), where=cells[1] > 0).astype(f32)
        order = np.argsort(ratios if NEWER else weigh(recipe, cells)[0], kind="stable")
        up, down = np.cumsum(cells[:, order], 1), np.cumsum(cells[:, order[::-1]], 1)
        for i in range(min(n, recipe.max_cat_threshold) - 1):
            yield up[:, i], False, True, order[: i + 1] + 1
        for i in range(min(n, recipe.max_cat_threshold) - 1):
            yield down[:, i], True, False, order[: n - 1 - i] + 1


class Grower:
    def __init__(self, recipe, codes, n_bins, categorical, sampler, pairs):
        self.recipe, self.codes, self.n_bins, self.categorical = recipe, codes, n_bins, categorical
        self.sampler, self.signs = sampler, dict(recipe.monotone_constraints)
        self.pairs = np.where(sampler.rows(pairs.shape[1], recipe.subsample), pairs, 0)
        self.by_tree = sampler.columns(range(len(n_bins)), recipe.colsample_bytree)
        self.by_level = []

    def histograms(self, rows):
        """Each column's sums, which `np.bincount` adds in the order of the rows."""
        rows, found = rows[rows < self.pairs.shape[1]], []
        for codes, size in zip(self.codes.T, self.n_bins, strict=True):
            own = rows[codes[rows] != MISSING]
            found.append(
                np.array([np.bincount(codes[own] - 1, v[own], size) for v in self.pairs], f64)
            )
        return found

    def root(self):
        rows = np.arange(len(self.codes))
        cells, is_complete = (
            self.histograms(rows),
            (self.codes[: self.pairs.shape[1]] != MISSING).all(),
        )
        return Node(total(cells[0] if is_complete else self.pairs), rows, cells=cells)

    def evaluate(self, node):
        recipe = self.recipe
        if node.depth == len(self.by_level):
            self.by_level.append(self.sampler.columns(self.by_tree, recipe.colsample_bylevel))
        for column in self.sampler.columns(self.by_level[node.depth], recipe.colsample_bynode):
            cells = node.cells[column]
            if found := list(candidates(recipe, node, cells, column in self.categorical)):
                self.keep_best(node, column, found)

    def keep_best(self, node, column, found):
        recipe, sums = self.recipe, np.transpose([each[0] for each in found])
        is_left, rest = np.array([each[1] for each in found]), node.sums[:, None] - sums
        left, right = np.where(is_left, sums, rest), np.where(is_left, rest, sums)
        (w_left, gain_left), (w_right, gain_right) = (
            weigh(recipe, side, node.bounds) for side in (left, right)
        )
        gain = weigh(recipe, node.sums, node.bounds)[1]
        change = (gain_left + gain_right - gain).astype(f32)
        lighter = np.minimum(left[1], right[1])
        valid = np.isfinite(change) & (lighter >= recipe.min_child_weight) & (lighter > 0)
        valid &= self.signs.get(column, 0) * np.sign(w_right - w_left) >= 0
        if NEWER:
            valid &= change > np.finfo(f64).eps * abs(gain)
            valid &= (w_left != w_right) | (not is_constrained(recipe))
        best = np.where(valid, change, 0).argmax()
        if valid[best] and change[best] > node.change:
            node.change = change[best]
            node.split = column, found[best][3], found[best][2], left[:, best], right[:, best]

    def children(self, node):
        column, right_codes, missing_left, *sides = node.split
        codes, (low, high) = self.codes[node.rows, column], node.bounds
        left = np.where(codes == MISSING, missing_left, ~np.isin(codes, right_codes))
        w_left, w_right = (weigh(self.recipe, side, node.bounds)[0] for side in sides)
        middle = w_left + (w_right - w_left) / 2 if NEWER else (w_left + w_right) / 2
        sign = self.signs.get(column, 0)
        bounds = [(low, middle), (middle, high)][::sign] if sign else [node.bounds] * 2
        rows = node.rows[left], node.rows[~left]
        light = NEWER and max(side[1] for side in sides) < 2 * self.recipe.min_child_weight
        built = self.histograms(rows[lighter := int(sides[1][1] < sides[0][1])])
        rest = [whole - part for whole, part in zip(node.cells, built, strict=True)]
        cells = (rest, built) if lighter else (built, rest)
        return [
            Node(sides[i], rows[i], node.depth + 1, bounds[i], light, cells=cells[i])
            for i in range(2)
        ]

    def next_batch(self, queue, n_leaves):
        """`queue` is in order of birth."""
        recipe, batch = self.recipe, []
        if recipe.grow_policy == "lossguide":
            taken = [queue.pop(int(np.argmax([node.change for node in queue])))]
            return taken if taken[0].change >= recipe.gamma else []
        depth = queue[0].depth
        while queue and queue[0].depth == depth and len(batch) < 256:
            node = queue.pop(0)
            if node.change >= recipe.gamma and n_leaves + len(batch) != recipe.max_leaves:
                batch.append(node)
        return self.next_batch(queue, n_leaves) if NEWER and queue and not batch else batch

    def values(self, weight_of=None):
        """Grow the tree, and return each row's leaf value. `weight_of` takes a leaf's rows."""
        recipe, out = self.recipe, np.empty(len(self.codes), f32)
        fresh, queue, n_leaves = [self.root()], [], 1
        while fresh:
            for node in fresh:
                weight = weigh(recipe, node.sums, node.bounds)[0]
                if weight_of:
                    weight = weight_of(node.rows[node.rows < self.pairs.shape[1]])
                out[node.rows] = weight * recipe.learning_rate
                is_last = node.depth == recipe.max_depth or n_leaves == recipe.max_leaves
                if not node.depth or not (is_last or node.light):
                    self.evaluate(node)
            queue += [node for node in fresh if node.change > (0 if NEWER else EPSILON)]
            full = n_leaves == recipe.max_leaves
            batch = self.next_batch(queue, n_leaves) if queue and not full else []
            fresh = [child for node in batch for child in self.children(node)]
            n_leaves += len(batch)
        return out


def encode(X, edges):
    """The number of edges at or below each value."""
    codes = [np.searchsorted(own, column, "right") for own, column in zip(edges, X.T, strict=True)]
    return np.where(np.isnan(X), MISSING, np.transpose(codes))


def fit_predict(recipe, labels, X, X_new, n_rounds, categorical=()):
    """Margins for `X_new`, shaped (rows, outputs). Both are float32, with NaN for missing."""
    matrix = xgboost.QuantileDMatrix(X, weight=labels.weights, max_bin=recipe.max_bin, nthread=1)
    starts, values = matrix.get_quantile_cut()
    edges = np.split(values, starts[1:-1].astype(int))
    for column in categorical:
        edges[column] = np.arange(np.nanmax(X[:, column], initial=0) + 2)
    n_bins, codes = np.array([len(own) - 1 for own in edges]), encode(X, edges)
    codes = np.where(codes == MISSING, MISSING, np.clip(codes, 1, n_bins))
    codes = np.vstack([codes, encode(X_new, edges)])
    margins = np.tile(intercept(recipe, labels), (len(codes), 1))
    sampler = Sampler(recipe, len(edges))
    for _ in range(n_rounds):
        pairs = gradients(recipe, labels, margins[: len(X)])
        for k in range(labels.n_outputs):
            grower = Grower(recipe, codes, n_bins, categorical, sampler, pairs[..., k])
            left_over, weights = labels.y[0] - margins[: len(X), k], grower.pairs[1]
            weight_of = None
            if OLDER_GAIN and labels.objective in QUANTILES:
                weight_of = partial(
                    leaf_quantile, left_over, weights, alphas_of(recipe)[k], labels.weighted
                )
            margins[:, k] += grower.values(weight_of)
    return margins[len(X) :]
