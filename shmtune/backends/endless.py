"""Foresees libsvm's fits that may run for hours. Only in a worker can Ctrl-C stop those."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.extmath import row_norms

from shmtune.folds.fitting import Builder
from shmtune.records import Params

MOST_ROWS = 10_000
MOST_STRAIN = 1e11  # rows times C times the kernel's largest value, with which the steps grow


def may_not_end(base: Any, candidates: Iterable[Params], X: Any) -> bool:
    """Whether any has many rows, or a linear or polynomial kernel on large numbers."""
    from sklearn.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM

    kinds, sizes = (SVC, SVR, NuSVC, NuSVR, OneClassSVM), dict[bool, tuple[float, float, int]]()
    builder = Builder(base)
    for params in candidates:
        with suppress(Exception):  # the fit will say what is wrong with a parameter or the data
            estimator = builder.build(params, 1)
            parts = [estimator, *estimator.get_params().values()]
            is_raw = not any(hasattr(part, "transform") for part in parts)
            for svm in (part for part in parts if isinstance(part, kinds)):
                if (n_rows := X.shape[0] if hasattr(X, "shape") else len(X)) > MOST_ROWS:
                    return True
                if svm.kernel in ("linear", "poly"):
                    sizes[is_raw] = sizes.get(is_raw) or _sizes(X, is_raw)
                    strain = n_rows * (svm.C or 1) * _largest_value(svm, *sizes[is_raw])
                    if strain > MOST_STRAIN:
                        return True
    return False


def _sizes(X: Any, is_raw: bool) -> tuple[float, float, int]:
    """Return the rows' largest square, spread and length. A transformer is taken to scale them."""
    if not is_raw:
        n_columns = np.shape(X[:1])[1]
        return n_columns, n_columns, n_columns
    X = check_array(X, accept_sparse="csr", dtype=np.float64)
    squares = row_norms(X, squared=True)
    return squares.max(), squares.mean() - X.shape[1] * X.mean() ** 2, X.shape[1]


def _largest_value(svm: Any, square: float, spread: float, n_columns: int) -> float:
    if svm.kernel == "linear":
        return square
    divisor = {"scale": spread or 1, "auto": n_columns}.get(svm.gamma)
    product = square / divisor if divisor else svm.gamma * square
    return float(min(product + abs(svm.coef0), MOST_STRAIN) ** min(svm.degree, 20))
