"""Guesses the time and the memory of LightGBM's fits, on the booster and on LightGBM itself."""

import math
from dataclasses import dataclass

from shmtune.booster.layout import BLOCK_CELLS
from shmtune.booster.leafwise.layout import (
    likely_leaves,
    n_summed_rows,
    shape_of,
    tree_nanoseconds,
    workspace_bytes,
)
from shmtune.booster.lightgbm.recipe import BinSpec, Recipe

_SECONDS_PER_CELL = 1.2e-7  # of LightGBM's `Dataset`
_SECONDS_PER_EXPORT, _SECONDS_PER_TREE, _SECONDS_PER_LEAF = 5e-3, 1e-4, 3e-6
_LEAST_LEAD = 1.7  # of the booster on one thread, with many rows and few leaves
_SCALING = 0.7  # LightGBM gains about this power of its threads
_CELLS_PER_THREAD = 50_000  # with fewer, a thread gains nothing
_STEPS_TO_STOP = 30  # a guess at the best round times the learning rate
_SAMPLE_BYTES = 16  # that LightGBM holds for each cell that it samples
_BIN_BYTES = 48  # of all copies of one bin's bound
_TREE_BYTES = 600  # for each leaf of an exported tree, as arrays and as copies of its text


@dataclass(frozen=True)
class Sizes:
    """Holds the sizes of one fold."""

    n_train: int
    n_rows: int  # with those that are only predicted
    n_columns: int
    n_outputs: int = 1
    is_sparse: bool = False

    def code_bytes(self, spec: BinSpec) -> int:
        """Return the size of the fold's bins."""
        return shape_of(self.n_rows, self.n_columns, 1 + (spec.max_bin > 256)).nbytes

    def binning_seconds(self) -> float:
        """Guess the time of binning, most of which LightGBM also takes in each of its fits."""
        return _SECONDS_PER_CELL * self.n_train * self.n_columns

    def binning_bytes(self, spec: BinSpec) -> int:
        """Guess the bytes of X's slices, of LightGBM's `Dataset`, and of the blocks being coded."""
        sampled = _SAMPLE_BYTES * min(self.n_train, spec.bin_construct_sample_cnt) * self.n_columns
        sampled += _BIN_BYTES * min(spec.max_bin, self.n_train) * self.n_columns
        n_cells = self.n_rows * self.n_columns
        blocks = 12 * min(n_cells, max(BLOCK_CELLS // 2, self.n_rows)) + 40 * self.n_rows
        return 8 * n_cells + sampled + self.code_bytes(spec) + blocks

    def fit_seconds(self, recipe: Recipe, n_rounds: int) -> float:
        """Guess the booster's time for the rounds."""
        seen = self.n_train * recipe.bagging_fraction, self.n_rows
        n_columns, height = self.n_columns * recipe.feature_fraction, self._height(recipe)
        each = tree_nanoseconds(*seen, n_columns, height, recipe.limits(self.n_train, False))
        return 1e-9 * each * self._count_trees(recipe, n_rounds)

    def plain_seconds(self, recipe: Recipe, n_rounds: int, n_threads: float = 1) -> float:
        """Guess LightGBM's time for the rounds. It is furthest behind where nodes are small."""
        n_sampled = self.n_train * recipe.bagging_fraction
        n_leaves = likely_leaves(n_sampled, recipe.limits(self.n_train, False))
        by_column = 1.2 * n_summed_rows(n_sampled, n_leaves) + 12 * n_leaves * self._height(recipe)
        each = by_column * self.n_columns * recipe.feature_fraction + 40 * self.n_rows
        alone = 1e-9 * (each + 5000 * n_leaves) * self._count_trees(recipe, n_rounds)
        alone *= not self.is_sparse  # then neither side visits the zeros
        useful = max(min(n_threads, self.n_train * self.n_columns / _CELLS_PER_THREAD), 1)
        return max(alone, _LEAST_LEAD * self.fit_seconds(recipe, n_rounds)) / math.pow(
            useful, _SCALING
        )

    def export_seconds(self, recipe: Recipe, n_rounds: int) -> float:
        """Guess what a refit adds to the rounds: its own codes, and the trees as text."""
        n_leaves = likely_leaves(self.n_train, recipe.limits(self.n_train, False))
        texts = n_rounds * self.n_outputs * (_SECONDS_PER_TREE + _SECONDS_PER_LEAF * n_leaves)
        return _SECONDS_PER_EXPORT + self.binning_seconds() / 5 + texts

    def fit_bytes(self, recipe: Recipe) -> int:
        """Guess a fit's private memory, without scoring."""
        limits, height = recipe.limits(self.n_train, False), self._height(recipe)
        core = workspace_bytes(self.n_train, self.n_rows, self.n_columns, height, limits)
        return core + (24 + 32 * self.n_outputs) * self.n_rows

    def export_bytes(self, recipe: Recipe, n_rounds: int) -> int:
        """Guess what a real estimator adds: a slice of X, its `Dataset`, and the trees."""
        n_leaves = min(recipe.num_leaves, self.n_train // max(recipe.min_data_in_leaf, 1) + 1)
        trees = _TREE_BYTES * n_leaves * n_rounds * self.n_outputs
        histograms = 16 * n_leaves * self._height(recipe) * self.n_columns  # LightGBM's own
        return self.binning_bytes(recipe.bins) + trees + histograms

    def _count_trees(self, recipe: Recipe, n_rounds: int) -> float:
        likely = recipe.patience + _STEPS_TO_STOP / recipe.learning_rate
        return self.n_outputs * (min(n_rounds, likely) if recipe.patience else n_rounds)

    def _height(self, recipe: Recipe) -> int:
        return min(recipe.bins.max_bin, self.n_train // recipe.bins.min_data_in_bin + 3)
