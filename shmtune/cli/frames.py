"""The few things that preparing a table does to it, wherever its rows are."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from shmtune.cli.reading import read
from shmtune.files.loading import Loaded
from shmtune.files.options import FileOptions
from shmtune.files.request import Types


class Frames:
    """Applies the steps of preparing a table to one that is in this process.

    `cluster_frames.Partitions` overrides them for a table on a cluster.
    """

    def read(self, paths: list[str], options: FileOptions, like: Types | None = None) -> Loaded:
        return read(paths, options, like)

    def changed(self, X: Any, change: Callable[[Any], Any]) -> Any:
        return change(X)

    def whole(self, X: Any) -> Any:
        return X

    def sample(self, X: Any) -> Any:
        return X

    def for_fit(self, X: Any) -> Any:
        """Return the table as a search or an estimator takes it."""
        return X

    def reordered(self, X: Any, order: NDArray[np.intp]) -> Any:
        """Return the rows in this order, or None if they cannot be moved."""
        return X.take(order)

    def stacked(self, first: Any, second: Any) -> Any:
        if isinstance(first, pd.DataFrame):
            return pd.concat([first, second], ignore_index=True)
        if sparse.issparse(first):
            return sparse.vstack([first, second], "csr")
        return np.vstack([first, second])

    def column(self, X: Any, name: str) -> pd.Series:
        """Return all of one column, or of a level of the index."""
        return self.whole(self.changed(X, partial(values_of, name)))


def index_names(table: Any) -> list[str]:
    """Return the names of the levels of a frame's or a series' index."""
    return [str(name) for name in table.index.names if name is not None]


def values_of(name: str, frame: pd.DataFrame) -> pd.Series:
    """Return a column, or else a level of the index."""
    if name in frame.columns:
        return frame[name]
    return pd.Series(frame.index.get_level_values(list(map(str, frame.index.names)).index(name)))
