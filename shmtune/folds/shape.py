"""How large a table is, whatever holds it."""

from typing import Any

import numpy as np
from scipy import sparse

from shmtune.folds.sklearn_private import count_rows


def count_columns(X: Any) -> int:
    shape = getattr(X, "shape", ())
    return int(np.prod(shape[1:])) if len(shape) > 1 else 1


def count_bytes(X: Any) -> int:
    """Of the buffers. Python objects, such as the texts in a list, count as one pointer each."""
    if sparse.issparse(X):
        return int(X.nnz * (X.dtype.itemsize + 4))
    if hasattr(X, "estimated_size"):  # polars
        return int(X.estimated_size())
    if hasattr(X, "columns") and hasattr(X, "iloc"):  # pandas; memory_usage is slow on wide frames
        return len(X) * sum(getattr(dtype, "itemsize", 8) for dtype in X.dtypes)
    return int(getattr(X, "nbytes", 8 * count_rows(X)))
