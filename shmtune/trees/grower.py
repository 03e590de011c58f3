"""Grows one tree at a time, in memory that the next tree uses again."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import xlogy

from shmtune.trees.kernels import growing, routing, state
from shmtune.trees.ranking import Ranks
from shmtune.trees.recipe import VERSION, Array, Limits, Uncovered
from shmtune.trees.sklearn_private import NODE_DTYPE, install_tree

MAX_TARGET = 1e100  # squares of sums must not overflow

_CRITERIA = {
    "squared_error": state.SQUARED_ERROR,
    "gini": state.GINI,
    "entropy": state.ENTROPY,
    "log_loss": state.ENTROPY,
}
_MAX_ENTROPIES = 2**22


class Grower:
    """One thread's memory for the kernels. Set `targets` or `labels`, then `weigh`, then `grow`.

    All the limits have the same number of columns to draw and the same bounds on leaves.
    """

    def __init__(
        self,
        ranks: Ranks,
        limits: Sequence[Limits],
        criterion: str,
        n_classes: int,
        at_random: bool,
    ) -> None:
        self._ranks, self._limits, self._work = ranks, limits, np.zeros((), state.WORK.dtype)
        self._address, self._arrays = self._work.ctypes.data, dict[str, Array]()
        lengths = _lengths(ranks, n_classes, len(limits))
        for name, length in lengths.items():
            self._allocate(name, length)
        self._set(
            n_columns=ranks.n_columns,
            n_train=ranks.n_train,
            n_classes=n_classes,
            sparse=ranks.sparse,
            criterion=_CRITERIA[criterion],
            random_cuts=at_random,
            draws_side_first=VERSION >= (1, 10),
            reads_improvements=any(each.max_leaves or each.min_decrease for each in limits),
            max_features=limits[0].max_features,
            min_leaf=limits[0].min_leaf,
            frames_size=lengths["frames"],
            saved_size=lengths["saved"] // len(limits),
        )
        self._arrays["identity"][:] = np.arange(ranks.n_rows)
        self._arrays["variants"][:] = [
            (each.min_decrease, each.max_depth, each.min_split, each.max_leaves) for each in limits
        ]
        _describe_columns(ranks, self._arrays["columns"])
        if criterion == "squared_error" and not (at_random or ranks.sparse):
            self._allocate("repeats", ranks.repeats.size)
            self._arrays["repeats"][:] = ranks.repeats.ravel()
            self._set(n_repeats=len(ranks.repeats))
        self.targets, self.labels = self._arrays["targets"], self._arrays["labels"]
        self.values = self._arrays["values"].reshape(-1, n_classes)
        self._prunes = any(each.alpha for each in limits)
        self.n_nodes = self._n_planned = 0

    def weigh(self, weights: Array | None) -> None:
        """Set the weights of the training rows."""
        own = self._arrays["weights"]
        own[:] = 1 if weights is None else weights
        total = len(own) if weights is None else own.sum()
        self._work["min_weight"] = self._limits[0].min_weight_fraction * total
        if self._work["criterion"] == state.ENTROPY:
            self._tabulate_entropies(total)

    def grow(self, seed: int, wanted: int, detail: int) -> Iterator[list[Limits]]:
        """Grow as few trees as serve some limits, and after each yield the limits that it serves.

        `wanted` has a bit for each of the limits. `detail` says how much of a tree will be read.
        The other methods read the last tree, as it would be under one of its limits.
        """
        work = self._work
        self._set(seed=seed, waiting=wanted, n_forks=0)
        work["detail"] = state.ALL_NODES if self._prunes else detail
        while wanted:
            self.n_nodes, self._n_planned = growing.grow(self._address), 0
            if not self.n_nodes:
                raise Uncovered("no row of a tree has any weight")
            served = int(work["served"])
            wanted ^= served
            yield [each for place, each in enumerate(self._limits) if served >> place & 1]

    def cut(self, limits: Limits) -> tuple[int, float]:
        """Return a key that is equal for limits under which the tree reads the same."""
        most = 2 * limits.max_leaves - 1 if limits.max_leaves else self.n_nodes
        return min(most, self.n_nodes), limits.alpha

    def route(self, limits: Limits, rows: range) -> Array:
        """Return the rows' leaves, which index `values`. The next call overwrites them."""
        routing.route(self._address, rows.start, rows.stop, *self._pruned(limits))
        return self._arrays["leaves"][rows.start : rows.stop]

    def export(self, limits: Limits, tree: Any) -> None:
        """Make an unfitted tree of scikit-learn's this one."""
        n_nodes, alpha = self._pruned(limits)
        kept = np.arange(n_nodes)
        if alpha:
            kept = self._arrays["leaves"][: routing.list_kept(self._address, n_nodes, alpha)]
        own = self._arrays["nodes"][kept if alpha else slice(n_nodes)]
        numbers = np.full(self.n_nodes + 1, -1)  # the last one is for the child -1
        numbers[kept] = np.arange(len(kept))
        nodes = np.zeros(len(kept), NODE_DTYPE)
        nodes["left_child"], nodes["right_child"] = numbers[own["left"]], numbers[own["right"]]
        splits = nodes["left_child"] >= 0
        nodes["feature"] = np.where(splits, own["feature"], -2)
        nodes["threshold"] = np.where(splits, own["threshold"], -2)
        nodes["impurity"], nodes["n_node_samples"] = own["impurity"], own["n_rows"]
        nodes["weighted_n_node_samples"] = own["weight"]
        # A node that `max_leaf_nodes` left unsplit keeps the side that its split would have had.
        nodes["missing_go_to_left"] = own["missing_left"] & (splits | (not alpha))
        if VERSION >= (1, 10):  # and its kind, which is 0 for a numeric split
            nodes["split_kind"] = np.where((own["feature"] >= 0) & (splits | (not alpha)), 0, -1)
        install_tree(tree, nodes, self.values[kept], int(own["depth"].max()), self._ranks.n_columns)

    def _pruned(self, limits: Limits) -> tuple[int, float]:
        n_nodes, alpha = self.cut(limits)
        if alpha and self._n_planned != n_nodes:
            routing.plan_pruning(self._address, n_nodes)
            self._n_planned = n_nodes
        return n_nodes, alpha

    def _tabulate_entropies(self, total: float) -> None:
        most = min(max(_MAX_ENTROPIES, len(self.labels) + 1), 2**state.WEIGHT_BITS - 1)
        if self._work["n_entropies"] <= total < most:
            counts = np.arange(int(total) + 1)
            self._allocate("entropies", len(counts))
            self._arrays["entropies"][:] = np.rint(xlogy(counts, counts) * state.ENTROPY_UNIT)
            self._set(n_entropies=len(counts))

    def _allocate(self, name: str, length: int) -> None:
        """Pages that a tree never touches take no memory, so lengths are for the worst case."""
        padded = np.zeros(length + 2 * state.PADDING, state.WORK.element_dtype(name))
        self._arrays[name] = padded[state.PADDING : -state.PADDING]
        self._work[name] = padded.ctypes.data + state.PADDING * padded.itemsize

    def _set(self, **fields: Any) -> None:
        for name, value in fields.items():
            self._work[name] = value


def check_numbers(targets: Array, weights: Array | None) -> None:
    """Raise `Uncovered` for values with which the kernels' bounds on rounding would not hold."""
    if not np.abs(targets).max() < MAX_TARGET:
        raise Uncovered("a target is too large")
    if weights is not None and not 0 <= weights.min() <= weights.max() < 1e40:
        raise Uncovered("a weight is negative or too large")


def _lengths(ranks: Ranks, n_classes: int, n_variants: int) -> dict[str, int]:
    n_train, n_rows, n_columns = ranks.n_train, ranks.n_rows, ranks.n_columns
    n_frames = 4 * n_train + 64 * n_columns
    groups = {
        "columns features constants drawn": n_columns,
        "labels targets weights is_copy rows codes key_of row_weights terms": n_train,
        "whole_weights row_classes row_codes": n_train,
        "tallies sums right_sums cut_codes proxies": n_train,
        "entries given stored packed kept filled large": n_train,
        "pairs items nodes branches pending queue": 2 * n_train,
        "cells": 6 * n_train + 64,
        "counts": 20 * min(n_train, 2**15),
        "routed keys identity": n_rows,
        "leaves": max(n_rows, 2 * n_train),
        "values": 2 * n_train * n_classes,
        "totals lefts present class_codes class_numbers class_totals class_lefts": n_classes,
        "class_counts running": 8 * n_classes,
        "marks used_words before": n_rows // 64 + 1,
        "words word_totals pair ranges wide_ranges": 512,
        "frames": n_frames,
        "variants forks": n_variants,
        "saved": n_variants * (2 * n_columns + n_train + n_frames + state.PADDING),
    }
    return {name: length for names, length in groups.items() for name in names.split()}


def _describe_columns(ranks: Ranks, columns: Array) -> None:
    value_bytes = ranks.values.itemsize * ranks.n_levels
    columns["codes"] = ranks.codes.ctypes.data + ranks.starts
    columns["values"] = ranks.values.ctypes.data + value_bytes.cumsum() - value_bytes
    columns["shift"], columns["n_levels"] = ranks.shifts, ranks.n_levels
    columns["missing"] = ranks.missing
