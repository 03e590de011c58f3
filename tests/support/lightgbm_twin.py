"""A slow, plain NumPy twin of the booster under LightGBM's rules: no screen, and nothing is lazy.

It takes only the bins from LightGBM, and covers the l2, binary and multiclass objectives.
"""

import math
from types import SimpleNamespace as Record

import numpy as np

from shmtune.booster.lightgbm.recipe import BINARY, EPSILON, L2

exp = np.vectorize(math.exp, otypes=[float])  # the C library's, not NumPy's


class Stream:
    def __init__(self, seed):
        self.state = seed

    def step(self):
        self.state = (214013 * self.state + 2531011) % 2**32
        return self.state % 2**31

    def unit(self):
        return (self.step() >> 16) / 32768

    def subset(self, n, size):
        chosen = set(range(n) if size == n else ())
        if 1 < size < n and size > n / math.log2(size):
            for i in range(n):
                if self.unit() < (size - len(chosen)) / (n - i):
                    chosen.add(i)
        elif size < n:
            for top in range(n - size, n):
                pick = self.step() % (top + 1)
                chosen.add(top if pick in chosen else pick)
        return sorted(chosen)


def total(values):
    return np.cumsum(values, -1, dtype=float)[..., -1]


def columns_of(X, mappers, min_rows):
    """Each usable column, with the bin of every row."""
    columns = []
    for at, record in enumerate(mappers.records):
        c = Record(**dict(zip(record.dtype.names, record.item(), strict=True)))
        x, edges = X[:, c.column], mappers.edges(at)
        if c.categorical:
            c.bins = (np.trunc(x)[:, None] == edges).argmax(1)
        else:
            found = np.searchsorted(edges[: c.n_bins - 1 - c.has_nan], np.where(np.isnan(x), 0, x))
            c.bins = np.where(np.isnan(x) & bool(c.has_nan), c.n_bins - 1, found)
        below = np.cumsum(np.bincount(c.bins, minlength=c.n_bins))[:-1]
        if (c.categorical and c.n_bins > 2) or np.minimum(below, len(x) - below).max() >= min_rows:
            columns.append(c)
    return columns


def gradients(margins, labels, p):
    y, weights = labels.y, np.float32(1) if labels.weights is None else labels.weights
    if labels.objective == L2:
        return np.stack([(margins - y).astype(np.float32), np.ones_like(y)[None]]) * weights
    if labels.objective == BINARY:
        sign, scale = np.where(y > 0, 1.0, -1.0), np.where(y > 0, p.scale_pos_weight, 1.0)
        g = -sign / (1 + exp(sign * margins))
        return (np.stack([g, abs(g) * (1 - abs(g))]) * scale * weights).astype(np.float32)
    k, powers = len(margins), exp(margins - margins.max(0))
    chances, hits = powers / total(powers.T), y == np.arange(k)[:, None]
    pairs = np.stack([chances - hits, k / (k - 1) * chances * (1 - chances)])
    return (pairs * weights).astype(np.float32)


def shrunk(g, p):
    return np.sign(g) * np.maximum(abs(g) - p.lambda_l1, 0)


def running(first, bins):
    """The gradient, hessian and count before any bin and after each one."""
    return np.cumsum(np.column_stack([first, bins]), 1)


def enough(sums, p):
    return (sums[2] >= p.min_data_in_leaf) & (sums[1] >= p.min_sum_hessian_in_leaf)


def scans(c, bins, whole, p):
    """For each scan: its kind, both sides' sums, the valid steps, their bins, and the penalty."""

    def sweep(kind, near, order):
        far = whole[:, None] - near
        valid, room = enough(near, p), enough(far, p)
        room &= (far[2] >= p.min_data_per_group) | (kind != "set")
        valid &= np.cumsum(valid & ~room) == 0
        since = 0
        for i in np.flatnonzero(valid) if kind == "set" else ():
            valid[i] = near[2, i] - since >= p.min_data_per_group
            since = near[2, i] if valid[i] else since
        return kind, near, far, valid, order, p.lambda_l2 + p.cat_l2 * (kind == "set")

    empty, index = np.array([0, EPSILON, 0]), np.arange(c.n_bins)
    if c.categorical and c.n_bins <= p.max_cat_to_onehot:
        far = whole[:, None] - bins - empty[:, None]
        valid = enough(bins, p) & enough(far, p) & (index > 0)
        yield "one", bins + empty[:, None], far, valid, index, p.lambda_l2
    elif c.categorical:
        kept = index[(bins[2] >= p.cat_smooth) & (index > 0)]
        kept = kept[np.argsort(bins[0, kept] / (bins[1, kept] + p.cat_smooth), kind="stable")]
        for order in (kept, kept[::-1]):
            some = order[: min(p.max_cat_threshold, (len(kept) + 1) // 2)]
            yield sweep("set", running(empty, bins[:, some])[:, 1:], some)
    else:
        both_ways = bool(c.has_nan) and c.n_bins > 2
        order = index[c.n_bins - 1 - both_ways : 0 : -1]
        yield sweep("down", running(empty, bins[:, order])[:, 1:], order - 1)
        if both_ways:
            rest = running(whole - empty, -bins[:, 1:])[:, -1]
            first = empty + bins[:, 0] if c.common_bin else rest
            yield sweep("up", running(first, bins[:, 1:-1]), index)


def best_split(c, histogram, leaf, p):
    whole = np.array([leaf.sums[0], leaf.sums[1] + 2 * EPSILON, len(leaf.rows)])
    bins = np.vstack([histogram, np.trunc(histogram[1] * (whole[2] / whole[1]) + 0.5)])
    bar = np.square(shrunk(whole[0], p)) / (whole[1] + p.lambda_l2) + p.min_gain_to_split
    best, is_open = None, False
    for kind, near, far, valid, order, penalty in scans(c, bins, whole, p):
        gains = sum(np.square(shrunk(side[0], p)) / (side[1] + penalty) for side in (near, far))
        is_open |= (valid & ~(gains <= bar)).any()  # NaN counts
        gains = np.append(np.where(valid & (gains > bar), gains, -np.inf), -np.inf)
        i = gains.argmax()
        if gains[i] <= (bar if not best else best.raw if c.categorical else best.gain + bar):
            continue
        if c.categorical:
            goes_left = np.isin(c.bins, order[i * (kind == "one") : i + 1])
        else:
            is_nan = bool(c.has_nan) & (c.bins == c.n_bins - 1)
            goes_left = np.where(is_nan, kind == "down" and c.n_bins > 2, c.bins <= order[i])
        left = (far if kind == "down" else near)[:2, i]
        best = Record(raw=gains[i], gain=gains[i] - bar, goes_left=goes_left, penalty=penalty)
        best.sides = left, whole[:2] - left
    return best, is_open


def grow(columns, pairs, rows, p):
    """Return every row's value in one tree, and whether the tree has a split."""

    def summed(leaf, c):
        sums = np.array([np.bincount(c.bins[leaf.rows], v, c.n_bins) for v in pairs[:, leaf.rows]])
        if c.common_bin:
            sums[:, c.common_bin] = running(leaf.sums, -np.delete(sums, c.common_bin, 1))[:, -1]
        return sums

    def evaluate(leaf, histograms):
        for j, histogram in histograms.items():
            split, is_open = best_split(columns[j], histogram, leaf, p)
            if is_open:
                leaf.histograms[j] = histogram  # only these reach the children
            if split and (not leaf.split or split.gain > leaf.split.gain):
                leaf.split, split.column = split, j

    def new_leaf(rows, sums, depth, value):
        return Record(rows=rows, sums=sums, depth=depth, value=value, split=None, histograms={})

    leaves = [new_leaf(rows, total(pairs[:, rows]), 0, 0.0)]
    evaluate(leaves[0], {j: summed(leaves[0], c) for j, c in columns.items()})
    homes = np.zeros(pairs.shape[1], int)
    while len(leaves) < p.num_leaves and any(leaf.split for leaf in leaves):
        at = min((-x.split.gain, x.split.column, i) for i, x in enumerate(leaves) if x.split)[2]
        parent, children = leaves[at], []
        split, mask = parent.split, parent.split.goes_left[parent.rows]
        for own, sums in zip((mask, ~mask), split.sides, strict=True):
            value = -shrunk(sums[0], p) / (sums[1] + split.penalty) * p.learning_rate
            children.append(
                new_leaf(parent.rows[own], sums - [0, EPSILON], parent.depth + 1, value)
            )
        homes[(homes == at) & ~split.goes_left] = len(leaves)
        leaves[at], leaves[len(leaves) :] = children[0], children[1:]
        small, large = children if 2 * mask.sum() < len(mask) else children[::-1]
        if small.depth != p.max_depth:
            built = {j: summed(small, columns[j]) for j in parent.histograms}
            evaluate(small, built)
            evaluate(large, {j: parent.histograms[j] - built[j] for j in built})
    return np.array([leaf.value for leaf in leaves])[homes], len(leaves) > 1


def fit(X, labels, mappers, p, first_scores, n_rounds):
    """Return the margins of all rows of X under the recipe `p`, shaped (outputs, rows)."""
    n, columns = len(X), columns_of(X, mappers, p.filter_rows)
    blocks = [Stream(p.bagging_seed + i) for i in range(n // 1024 + 1)]
    picker, n_drawn = Stream(p.feature_fraction_seed), int(len(columns) * p.feature_fraction + 0.5)
    picker.subset(len(columns), max(n_drawn, 1))  # drawn, and never used
    margins, rows, n_fruitful = np.repeat(np.array(first_scores)[:, None], n, 1), np.arange(n), 0
    for attempt in range(n_rounds):
        if p.bagging_freq and (not attempt or (len(rows) < n and not n_fruitful % p.bagging_freq)):
            rows = np.flatnonzero([blocks[i // 1024].unit() < p.bagging_fraction for i in range(n)])
        pairs, has_split = gradients(margins, labels, p), False
        for k in range(len(margins)):
            chosen = {j: columns[j] for j in picker.subset(len(columns), max(n_drawn, 1))}
            with np.errstate(all="ignore"):
                values, grew = grow(chosen, pairs[:, k], rows, p)
            margins[k] += values
            has_split |= grew
        n_fruitful += has_split
    return margins
