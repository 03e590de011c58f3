"""The stage that slices a fold into shared memory once, for all workers."""

from typing import Any

import numpy as np
from sklearn.utils import get_tags

from shmtune.folds.fold import Fold, Rows, Stage
from shmtune.memory import empty
from shmtune.records import ProgressCallback

# Below this many bytes of X, a private slice per fit costs less than sharing one.
LARGE = 4 << 20


class Gather(Stage):
    label = "gathering"
    key = shortcut = made_from = "gather"
    replaces_X = True
    cheap = lasting = True

    def __init__(self, X: Any, nbytes: int, estimator: Any) -> None:
        self.nbytes = nbytes
        self._by_kernel = _is_numeric_matrix(X) and not get_tags(estimator).input_tags.pairwise
        self.scratch = 0 if self._by_kernel else nbytes

    def make(self, fold: Fold, on_progress: ProgressCallback) -> tuple[Any, Any]:
        if self._by_kernel:
            return gathered(fold.data.X, fold.train), gathered(fold.data.X, fold.test)
        return fold.X_train, fold.X_test

    def apply(self, made: tuple[Any, Any], fold: Fold) -> Fold:
        fold.X_train, fold.X_test = made
        return fold


def gathered(matrix: Any, rows: Rows) -> Any:
    """`matrix[rows]`, in shared memory."""
    out = empty((len(rows), matrix.shape[1]), matrix.dtype)
    if matrix.flags.c_contiguous:
        # Whole rows copy as fast without the kernel, and Numba would add 30 MB to every worker.
        # "clip" only spares the buffer that "raise" needs: the rows are in range.
        return np.take(matrix, rows, axis=0, out=out, mode="clip")
    from shmtune.folds.gather_kernel import gather_rows

    bits = np.dtype(f"u{matrix.itemsize}")  # one compiled kernel serves all dtypes of a size
    gather_rows(matrix.view(bits), rows, out.view(bits))
    return out


def _is_numeric_matrix(X: Any) -> bool:
    is_matrix = type(X) in (np.ndarray, np.memmap) and X.ndim == 2
    return is_matrix and X.dtype.kind in "biuf" and X.itemsize <= 8
