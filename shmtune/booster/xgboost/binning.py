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
    watched: RowSubset | None = None  # an `eval_set`; XGBoost puts its outliers in the outer bins

    @property
    def held(self) -> tuple[RowSubset, ...]:
        return (*self.predicted, self.watched) if self.watched else self.predicted

    def shape(self) -> BinsShape:
        """Return the shape of the bins, or raise `UnsupportedFit` if the columns differ."""
        table = self.train.table
        if not all(table.matches(piece.table) for piece in self.held):
            raise UnsupportedFit("the rows to predict have other columns or categories")
        if table.categories:  # XGBoost has rules for the types that categories may have
            head = table.X.iloc[:1, list(table.categories)]
            xgboost.DMatrix(head, enable_categorical=True, nthread=1)
        wide = self.max_bin > 256 or any(len(known) > 255 for known in table.categories.values())
        wide = wide or (self.max_bin == 256 and table.may_have_missing())
        n_held = sum(len(piece.rows) for piece in self.held)
        return BinsShape(len(self.train.rows), n_held, table.n_columns, 2 if wide else 1)

    def write(
        self, bins: Bins, columns: range, own_cuts: bool, on_progress: ProgressCallback
    ) -> None:
        """Bin these columns into `bins`, a block at a time, and report the progress."""
        width = block_width(bins.shape.n_train + bins.shape.n_held)
        n_clamped = len(self.watched.rows) if self.watched else 0
        for start in columns[::width]:
            block = slice(start, min(start + width, columns.stop))
            train = self.train.table.read(block, self.train.rows)
            held = np.hstack([piece.table.read(block, piece.rows) for piece in self.held])
            for at, edges in enumerate(self._edges(train, own_cuts)):
                numeric = start + at not in self.train.table.categories
                write_column(
                    bins, start + at, edges if numeric else None, train[at], held[at], n_clamped
                )
            on_progress(Activity.COLUMNS, block.stop - columns.start, len(columns))

    def _edges(self, block: Floats, own_cuts: bool) -> list[Floats]:
        counted = self.weights is None or bool((self.weights == 1).all())
        if own_cuts and counted and block.shape[1] <= sketch.MAX_ROWS:
            return cuts.own_edges(block, self.max_bin)
        return cuts.xgboost_edges(block, self.weights, self.max_bin)
