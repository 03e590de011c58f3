"""Grows one tree at a time, in memory that the next tree uses again."""

import mmap
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.special import xlogy

from shmtune.trees import sklearn_private as private
from shmtune.trees.kernels import growing, routing, state
from shmtune.trees.kernels.lanes import LANES
from shmtune.trees.ranking import Ranks
from shmtune.trees.recipe import (
    MAX_FINDINGS,
    MAX_TABULATED,
    UNLIMITED,
    Array,
    Limits,
    Uncovered,
    keeps_findings,
)

MAX_TARGET = 1e100  # squares of sums must not overflow

_CRITERIA = {
    "squared_error": state.SQUARED_ERROR,
    "friedman_mse": state.SQUARED_ERROR,
    "gini": state.GINI,
    "entropy": state.ENTROPY,
    "log_loss": state.ENTROPY,
}
_MAX_ENTROPIES = 2**22
_LEAST_MAPPED = 2**19  # bytes
_MOST_TABULATED = 128  # rows of a node that reads all columns, though it draws few
_CELLS_PER_CALL = 2**19  # drawn at the roots of its trees, so that progress is reported often


class Grower:
    """One thread's memory for the kernels. Call `aim` and `weigh`, and then `grow` or `vote`.

    `sizes` has the number of trees that each of the limits wants. All the limits have the same
    number of columns to draw and the same bounds on leaves.
    """

    def __init__(
        self,
        ranks: Ranks,
        sizes: Mapping[Limits, int],
        criterion: str,
        n_classes: int,
        at_random: bool = False,
        in_forest: bool = False,
    ) -> None:
        limits = self._limits = list(sizes)
        self._ranks, self._train = ranks, ranks.rows[: ranks.n_train]
        self._work, self._arrays = np.zeros((), state.WORK.dtype), dict[str, Array]()
        self._address = self._work.ctypes.data
        lengths = _lengths(ranks, n_classes, len(limits))
        for name, length in lengths.items():
            self._allocate(name, length)
        self._set(
            n_columns=ranks.n_columns,
            n_train=ranks.n_train,
            n_classes=n_classes,
            sparse=ranks.sparse,
            criterion=_CRITERIA[criterion],
            friedman=criterion == "friedman_mse",
            random_cuts=at_random,
            in_forest=in_forest,
            reads_improvements=any(each.max_leaves or each.min_decrease for each in limits),
            max_features=limits[0].max_features,
            min_leaf=limits[0].min_leaf,
            n_variants=len(limits),
            frames_size=lengths["frames"],
            saved_size=lengths["saved"] // len(limits),
        )
        self._arrays["order"][:] = ranks.rows
        self._arrays["identity"][:] = np.arange(ranks.n_ranked, dtype=np.int32)
        self._arrays["variants"][:] = [
            (each.min_decrease, each.alpha, each.max_depth, each.min_split, each.max_leaves, size)
            for each, size in sizes.items()
        ]
        _describe_columns(ranks, self._arrays["columns"])
        self._follow_version()
        if at_random:
            self._tabulate_values()
        elif len(limits) > 1 and keeps_findings(limits[0], ranks.n_columns):
            self._make_room_for_findings()
        if _CRITERIA[criterion] == state.SQUARED_ERROR and not (at_random or ranks.sparse):
            self._fill("repeats", ranks.repeats.ravel())
            self._set(n_repeats=len(ranks.repeats))
        self.values = self._arrays["values"].reshape(-1, n_classes)
        self._prunes, self.n_nodes = any(each.alpha for each in limits), 0

    def aim(self, y: Array) -> None:
        """Set the training rows' targets, or the codes of their classes."""
        is_regression = self._work["criterion"] == state.SQUARED_ERROR
        self._arrays["targets" if is_regression else "labels"][self._train] = y

    def weigh(self, weights: Array | None) -> None:
        """Set the weights of the training rows."""
        self._arrays["weights"][self._train] = 1 if weights is None else weights
        self._expect(len(self._train) if weights is None else np.asarray(weights, float).sum())

    def bootstrap(self, n_draws: int, chances: Array | None) -> None:
        """Have each tree weigh the rows by its draws, which are even or by running `chances`."""
        self._set(n_draws=n_draws, is_uneven=chances is not None)
        if chances is not None:
            self._fill("chances", chances)
        self._expect(np.float64(n_draws))

    def grow(self, seed: int, n_done: int, detail: int) -> Iterator[list[Limits]]:
        """Grow as few trees as serve the limits, and after each yield the limits that it serves.

        Those that want only `n_done` trees are left out. `detail` says how much of a tree will be
        read. The other methods read the last tree, as it would be under one of its limits.
        """
        self._set(stop_voting=0)
        for _ in self._run(np.array([seed]), n_done, detail, 1):
            yield self._named(self._work["served"])

    def vote(
        self, seeds: Array, n_done: int, rows: range, sums: Array
    ) -> Iterator[tuple[int, list[Limits]]]:
        """Add the values of more trees to `sums`, which are by limits, position and class.

        Now and then it yields a tree's number, and the limits whose sums have just got that tree.
        """
        self._set(votes=sums.ctypes.data, start_voting=rows.start, stop_voting=rows.stop)
        most = 1 + _CELLS_PER_CALL // (len(self._train) * self._limits[0].max_features)
        for _ in self._run(seeds, n_done, state.LEAF_VALUES, most):
            yield int(self._work["number"]), self._named(self._work["voted"])
            self._set(voted=0)

    def route(self, limits: Limits, rows: range) -> Array:
        """Return the leaves of the rows at some positions, in the tree of the only limits.

        Leaves index `values`. The next call overwrites them.
        """
        routing.route(self._address, rows.start, rows.stop, limits.alpha)
        return self._arrays["leaves"][rows.start : rows.stop]

    def export(self, limits: Limits, tree: Any) -> None:
        """Make an unfitted tree of scikit-learn's this one."""
        n_nodes = min(2 * limits.max_leaves - 1 if limits.max_leaves else UNLIMITED, self.n_nodes)
        kept, alpha = np.arange(n_nodes), limits.alpha
        if alpha:
            kept = self._arrays["leaves"][: routing.list_kept(self._address, n_nodes, alpha)]
        own = self._arrays["nodes"][kept if alpha else slice(n_nodes)]
        numbers = np.full(self.n_nodes + 1, -1)  # the last one is for the child -1
        numbers[kept] = np.arange(len(kept))
        nodes = np.zeros(len(kept), private.NODE_DTYPE)
        nodes["left_child"], nodes["right_child"] = numbers[own["left"]], numbers[own["right"]]
        splits = nodes["left_child"] >= 0
        nodes["feature"] = np.where(splits, own["feature"], -2)
        nodes["threshold"] = np.where(splits, own["threshold"], -2)
        nodes["impurity"], nodes["n_node_samples"] = own["impurity"], own["n_rows"]
        nodes["weighted_n_node_samples"] = own["weight"]
        # A node that `max_leaf_nodes` left unsplit keeps the side that its split would have had.
        nodes["missing_go_to_left"] = own["missing_left"] & (splits | (not alpha))
        if private.HAS_CATEGORIES:  # and its kind, which is 0 for a numeric split
            nodes["split_kind"] = np.where((own["feature"] >= 0) & (splits | (not alpha)), 0, -1)
        depth = int(own["depth"].max())
        private.install_tree(tree, nodes, self.values[kept], depth, self._ranks.n_columns)

    def _run(self, seeds: Array, n_done: int, detail: int, most: int) -> Iterator[None]:
        """Yield after each call of the kernel, which grows up to `most` trees."""
        work, seeds = self._work, np.ascontiguousarray(seeds, np.int64)
        self._set(seeds=seeds.ctypes.data, n_seeds=len(seeds), number=n_done, waiting=0, n_forks=0)
        work["detail"] = state.ALL_NODES if self._prunes else detail
        while work["n_seeds"] or work["waiting"] or work["n_forks"]:
            self.n_nodes = growing.grow(self._address, most)
            if not self.n_nodes:
                raise Uncovered("all the rows that a tree has drawn have a weight of 0")
            yield

    def _named(self, variants: Any) -> list[Limits]:
        bits = int(variants)
        return [each for place, each in enumerate(self._limits) if bits >> place & 1]

    def _expect(self, total: float) -> None:
        """Get ready for trees whose rows have this weight in all."""
        self._work["min_weight"] = self._limits[0].min_weight_fraction * total
        most = min(max(_MAX_ENTROPIES, len(self._train) + 1), 2**state.WEIGHT_BITS - 1)
        if self._work["criterion"] == state.ENTROPY and self._work["n_entropies"] <= total < most:
            counts = np.arange(int(total) + 1)
            self._fill("entropies", np.rint(xlogy(counts, counts) * state.ENTROPY_UNIT))
            self._set(n_entropies=len(counts))

    def _follow_version(self) -> None:
        """Tell the kernels the ways of the installed scikit-learn."""
        self._arrays["columns"]["gap"] = private.GAP
        self._set(
            draws_side_first=private.DRAWS_SIDE_FIRST,
            sorts_short_stably=private.SORTS_SHORT_STABLY,
            sort_depth_by_ln=private.SORT_DEPTH_BY_LN,
            counts_missing_as_value=private.COUNTS_MISSING_AS_VALUE,
        )
        if private.SETS_MISSING_ASIDE:
            by_row, by_column = self._ranks.incomplete
            self._arrays["columns"]["is_incomplete"] = by_column
            if by_column.any():
                self._fill("is_incomplete", by_row)
                self._set(sets_aside=True, misplaces=private.MISPLACES_MISSING)

    def _tabulate_values(self) -> None:
        """Let random cuts read whole rows, if enough of their columns are drawn."""
        ranks, n_drawn = self._ranks, self._limits[0].max_features
        is_small = ranks.n_ranked * ranks.n_columns <= MAX_TABULATED
        is_plain = not (ranks.sparse or self._work["sets_aside"])
        if is_small and is_plain and ranks.n_columns <= LANES * n_drawn:
            self._allocate("left_classes", self._work["n_classes"] * (ranks.n_columns + LANES))
            self._arrays["table"] = table = ranks.table
            most = ranks.n_train if 2 * n_drawn >= ranks.n_columns else _MOST_TABULATED
            self._set(table=table.ctypes.data, most_tabulated=most)

    def _make_room_for_findings(self) -> None:
        """Keep the findings of the largest nodes. Of those with m rows or more, few exceed 4n/m."""
        n_train, n_columns = self._ranks.n_train, self._ranks.n_columns
        n_visits = min(MAX_FINDINGS // n_columns, 4 * n_train)
        self._allocate("visits", n_visits)
        self._allocate("findings", n_visits * n_columns)
        self._set(max_visits=n_visits, least_visited=4 * n_train // max(n_visits, 1))

    def _fill(self, name: str, values: Array) -> None:
        self._allocate(name, len(values))
        self._arrays[name][:] = values

    def _allocate(self, name: str, length: int) -> None:
        """Pages that a tree never touches take no memory, so lengths are for the worst case."""
        padded = _zeros(int(length) + 2 * state.PADDING, state.WORK.element_dtype(name))
        self._arrays[name] = padded[state.PADDING : -state.PADDING]
        self._work[name] = padded.ctypes.data + state.PADDING * padded.itemsize

    def _set(self, **fields: Any) -> None:
        for name, value in fields.items():
            self._work[name] = value


def check_numbers(targets: Array, weights: Array | None) -> None:
    """Raise `Uncovered` for values with which the kernels' bounds on rounding would not hold."""
    if not np.abs(targets).max() < MAX_TARGET:
        raise Uncovered("y or a residual has a value beyond 1e100; scale y down")
    if weights is not None and not 0 <= weights.min() <= weights.max() < 1e40:
        raise Uncovered("a sample or class weight is negative, or 1e40 or more")


def _zeros(length: int, dtype: Any) -> Array:
    """Map a large array afresh. `calloc` may clear used memory instead, and keeps what is freed."""
    if length * dtype.itemsize < _LEAST_MAPPED:
        return np.zeros(length, dtype)
    return np.frombuffer(mmap.mmap(-1, length * dtype.itemsize, mmap.MAP_PRIVATE), dtype)


def _lengths(ranks: Ranks, n_classes: int, n_variants: int) -> dict[str, int]:
    n_train, n_rows, n_columns = ranks.n_train, ranks.n_rows, ranks.n_columns
    n_frames = 4 * n_train + 64 * n_columns
    groups = {
        "columns features constants drawn": n_columns,
        "lows highs thresholds bounds sides left_tallies left_sums": n_columns,
        "labels targets weights whole_weights row_words is_copy leaf_of identity": ranks.n_ranked,
        "pairs": 2 * ranks.n_ranked,
        "rows codes key_of row_weights terms row_classes row_codes": n_train,
        "tallies sums right_sums cut_codes proxies": n_train,
        "entries given stored packed kept filled large": n_train,
        "items nodes branches pending queue": 2 * n_train,
        "cells": 6 * n_train + 64,
        "counts": 20 * min(n_train, 2**15),
        "order routed keys": n_rows,
        "leaves": max(n_rows, 2 * n_train),
        "values": 2 * n_train * n_classes,
        "totals lefts asides present class_codes class_numbers": n_classes,
        "class_totals class_lefts": n_classes,
        "class_counts running": 8 * n_classes,
        "marks used_words before": ranks.n_ranked // 64 + 1,
        "twister tempered": 2 * state.TWISTER_WORDS,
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
