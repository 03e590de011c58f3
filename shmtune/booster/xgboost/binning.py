"""Bins the rows of one fold, a block of columns at a time."""

from dataclasses import dataclass

import numpy as np
import xgboost

from shmtune.booster.codes import write_column
from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.layout import Bins, BinsShape, block_width
from shmtune.booster.state import Floats
from shmtune.booster.xgboost import cuts, sketch
from shmtune.booster.xgboost.tables import InputMatrix, Rows
from shmtune.records import Activity, ProgressCallback


@dataclass(frozen=True)
class RowSubset:
    """Names some rows of an input matrix, and copies none of them."""

    table: InputMatrix
    rows: Rows

    @classmethod
    def whole(cls, table: InputMatrix) -> "RowSubset":
        return cls(table, np.arange(table.n_rows))


@dataclass(frozen=True)
class FoldRows:
    """Holds the rows that a fit trains on and those that it predicts, and bins them."""

    train: RowSubset
    weights: Floats | None
    max_bin: int
    predicted: tuple[RowSubset, ...]
    watched: tuple[RowSubset, ...] = ()  # XGBoost puts an `eval_set`'s outliers in the outer bins

    @property
    def held(self) -> tuple[RowSubset, ...]:
        return (*self.predicted, *self.watched)

    def shape(self) -> BinsShape:
        """Return the shape of the bins, or raise `UnsupportedFit` if the columns differ."""
        table = self.train.table
        if not all(table.matches(piece.table) for piece in self.held):
            raise UnsupportedFit(
                "the test rows or an eval_set differ from X in their columns or categories"
            )
        if table.categories:  # XGBoost has rules for the types that categories may have
            head = table.X.iloc[:1, list(table.categories)]
            xgboost.DMatrix(head, enable_categorical=True, nthread=1)
        wide = self.max_bin > 256 or any(len(known) > 255 for known in table.categories.values())
        wide = wide or (self.max_bin == 256 and table.may_exceed_a_byte())
        n_held = sum(len(piece.rows) for piece in self.held)
        return BinsShape(len(self.train.rows), n_held, table.n_columns, 2 if wide else 1)

    def edges_shape(self) -> tuple[int, int]:
        """Return the shape of an array with room for the edges of every column."""
        return self.train.table.n_columns, min(self.max_bin, len(self.train.rows)) + 2

    def write(
        self,
        bins: Bins,
        columns: range,
        own_cuts: bool,
        on_progress: ProgressCallback,
        kept_edges: Floats | None = None,
    ) -> None:
        """Bin these columns into `bins`, a block at a time, and report the progress."""
        width = block_width(bins.shape.n_train + bins.shape.n_held)
        n_clamped = sum(len(piece.rows) for piece in self.watched if piece.table.clamps)
        for start in columns[::width]:
            block = slice(start, min(start + width, columns.stop))
            train = self.train.table.read(block, self.train.rows)
            pieces = [piece.table.read(block, piece.rows) for piece in self.held]
            held = np.hstack([train[:, :0], *pieces])
            for at, edges in enumerate(self._edges(train, own_cuts)):
                numeric = start + at not in self.train.table.categories
                write_column(
                    bins, start + at, edges if numeric else None, train[at], held[at], n_clamped
                )
                if kept_edges is not None:
                    kept_edges[start + at, : len(edges)] = edges
            on_progress(Activity.COLUMNS, block.stop - columns.start, len(columns))

    def _edges(self, block: Floats, own_cuts: bool) -> list[Floats]:
        counted = self.weights is None or bool((self.weights == 1).all())
        if own_cuts and counted and block.shape[1] <= sketch.MAX_ROWS:
            return cuts.own_edges(block, self.max_bin)
        return cuts.xgboost_edges(block, self.weights, self.max_bin)
