"""Keeps grown trees, and turns them into scikit-learn's predictors."""

from typing import Any, NamedTuple

import numpy as np

from shmtune.booster.sklearn import sklearn_private
from shmtune.booster.sklearn.binning import Binned
from shmtune.booster.sklearn.tree import list_depth_first
from shmtune.booster.state import Array, record

_KEPT = record(
    **dict.fromkeys(("value", "gain"), np.float64),
    **dict.fromkeys(("size", "depth", "left", "column", "position"), np.int32),
    **dict.fromkeys(("cut", "missing_left"), np.uint8),
)
_COPIED = [name for name in _KEPT.names or () if name != "position"]


class Tree(NamedTuple):
    """Holds a tree's nodes in the order in which they were made."""

    nodes: Array
    sets: Array | None  # by node: a bit for each code that goes left, if there are categories


def record_tree(nodes: Array, sets: Array | None) -> Tree:
    """Copy what an export needs out of the grower's arrays."""
    kept = np.empty(len(nodes), _KEPT)
    kept[_COPIED] = nodes[_COPIED]
    list_depth_first(kept)
    return Tree(kept, None if sets is None else sets[: len(nodes)].copy())


def make_predictors(trees: list[Tree], binned: Binned) -> list[Any]:
    """Return a predictor for each tree. The nodes of all trees are converted together."""
    sizes = [len(tree.nodes) for tree in trees]
    ends, nodes = np.cumsum(sizes), np.concatenate([tree.nodes for tree in trees], dtype=_KEPT)
    roots = np.repeat(ends - sizes, sizes)
    order = np.empty(len(nodes), np.intp)
    order[roots + nodes["position"]] = np.arange(len(nodes))
    is_split = nodes["left"][order] > 0
    splits, split_roots = nodes[order[is_split]], roots[is_split]
    columns = binned.bins.columns[splits["column"]]
    is_set = columns["categorical"] > 0
    bounds = binned.thresholds[splits["column"], splits["cut"]]
    bounds[splits["cut"] == columns["n_bins"] - 1] = np.inf  # only missing values go right
    sets_before = np.concatenate([[0], np.cumsum(is_set)])
    first_sets = sets_before[np.searchsorted(split_roots, np.concatenate([[0], ends]))]
    records = sklearn_private.node_records(
        nodes["value"][order],
        nodes["size"][order],
        nodes["gain"][order],
        nodes["depth"][order],
        is_split,
        columns=splits["column"],
        cuts=splits["cut"],
        bounds=np.where(is_set, 0, bounds),
        missing_left=splits["missing_left"],
        children=[nodes["position"][split_roots + splits["left"] + side] for side in (0, 1)],
        is_set=is_set,
        set_numbers=is_set
        * (sets_before[:-1] - sets_before[np.searchsorted(split_roots, split_roots)]),
    )
    binned_sets = raw_sets = np.zeros((0, 8), np.uint32)
    if is_set.any():
        codes = np.concatenate([tree.sets for tree in trees])[order[is_split][is_set]]
        binned_sets, raw_sets = _bitsets(codes, columns["has_missing"][is_set] > 0, binned)
    spans = zip(ends - sizes, ends, first_sets[:-1], first_sets[1:], strict=True)
    return [
        sklearn_private.TreePredictor(
            records[start:stop].copy(), binned_sets[first:last].copy(), raw_sets[first:last].copy()
        )
        for start, stop, first, last in spans
    ]


def _bitsets(codes: Array, has_missing: Array, binned: Binned) -> tuple[Array, Array]:
    """Return a bit for each bin that goes left, and one for each category."""
    flags = np.unpackbits(codes.view(np.uint8), axis=1, count=256, bitorder="little")
    missing_left = flags[:, 0] & has_missing
    flags[has_missing, :-1], flags[has_missing, -1] = flags[has_missing, 1:], 0
    raw = np.packbits(flags, axis=1, bitorder="little").view(np.uint32)
    flags[:, binned.thresholds.shape[1]] = missing_left
    return np.packbits(flags, axis=1, bitorder="little").view(np.uint32), raw
