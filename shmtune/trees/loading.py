"""Compiles the tree engine's kernels ahead of their use."""

from numba import float64, int32, int64

from shmtune.trees.kernels import grouping, growing, routing


def compile_kernels() -> None:
    """Compile or load every entry."""
    table, leaves = float64[:, ::1], int32[::1]
    growing.grow.compile((int64, int64))
    routing.route.compile((int64, int64, int64, float64))
    routing.list_kept.compile((int64, int64, float64))
    grouping.sum_by_leaf.compile((leaves, table, int64[::1], float64[::1], table))
