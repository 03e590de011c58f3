"""Guesses at the time and memory of `SVC` and `SVR`, by libsvm and by the solver in `shmtune.svm`.

Nobody knows a fit's steps in advance. The counts here are usual for scaled columns.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from scipy import sparse

from shmtune.records import Params
from shmtune.svm.recipe import ADDED_TOGETHER, padded

_USUAL_SHARE = 0.6  # of the rows that become support vectors
_PER_FIT = 1e-3  # seconds of scikit-learn's checks
_PER_PROBLEM = 2.5e-5  # seconds more than libsvm takes to set up one pair of classes
_MANY_CLASSES = 32
_NS = 1e-9


class Shape(NamedTuple):
    """The size of a fit and of its predictions."""

    n_train: int
    n_scored: int
    terms: float  # in an average row
    is_sparse: bool
    n_classes: int  # 0 in a regression

    @classmethod
    def of(cls, X: Any, n_train: int, n_scored: int, n_columns: int, n_classes: int) -> "Shape":
        """X may have other rows than the fit, or be None."""
        is_sparse = sparse.issparse(X)
        terms = X.nnz / max(X.shape[0], 1) if is_sparse else n_columns
        return cls(max(n_train, 1), n_scored, max(terms, 1), is_sparse, n_classes)

    @property
    def n_pairs(self) -> int:
        """The number of problems that a fit solves."""
        return max(1, self.n_classes * (self.n_classes - 1) // 2)

    @property
    def exact_seconds(self) -> float:
        """The time of one product or distance, as libsvm sums it."""
        return _NS * (5 + (4 if self.is_sparse else 0.12) * self.terms)


def has_probabilities(params: Params) -> bool:
    """Tell whether the fit also cross-validates each pair of classes."""
    given = params.get("probability", False)
    return not isinstance(given, str) and bool(given)


def _steps(params: Params, shape: Shape) -> tuple[float, float]:
    """Return the number of steps in all problems, and that of the variables which each reads."""
    n_variables = 2 * shape.n_train / max(shape.n_classes, 1)
    C = min(float(params["C"]), 1e4)
    steps = n_variables * (0.4 + (6 * C if params["kernel"] == "linear" else 0.1 * C**0.7))
    n_active = n_variables * (0.2 + 0.8 * min(1, n_variables / steps))
    if params["max_iter"] >= 0:
        steps = min(steps, params["max_iter"])
    return steps * shape.n_pairs * (4 if has_probabilities(params) else 1), n_active


def plain_seconds(params: Params, shape: Shape) -> float:
    """Guess the time that libsvm takes to fit and to predict."""
    steps, n_active = _steps(params, shape)
    n_read = shape.n_train * (4 if has_probabilities(params) else 1) + shape.n_scored
    values = _USUAL_SHARE * shape.n_train * n_read * (shape.exact_seconds + 10 * _NS)
    return _PER_FIT + values + steps * (80 + 3 * n_active) * _NS


def solving_seconds(params: Params, shape: Shape) -> float:
    """Guess the time of one more member of a job."""
    steps, n_active = _steps(params, shape)
    n_problems = shape.n_pairs * (8 if has_probabilities(params) else 1)
    return _PER_FIT + n_problems * _PER_PROBLEM + steps * (80 + 0.5 * n_active) * _NS


def gains(members: Sequence[Params], shape: Shape) -> bool:
    """Tell whether the solver should be no slower, though Python hands it each pair of classes."""
    ours = sum(solving_seconds(params, shape) for params in members)
    return shape.n_classes < _MANY_CLASSES or ours < sum(plain_seconds(p, shape) for p in members)


def kernel_seconds(shape: Shape) -> float:
    """Guess the time of the kernel values that a job's members share."""
    training = shape.n_train * _NS * (2 + (0.3 if shape.is_sparse else 0.04) * shape.terms)
    return _USUAL_SHARE * shape.n_train * (training + shape.n_scored * shape.exact_seconds * 1.5)


def products_pay(shape: Shape, n_reads: float) -> bool:
    """Tell whether BLAS should multiply all training rows, if each is read so many times."""
    return not shape.is_sparse and n_reads * (0.05 * shape.terms - 1) > 4 + 0.015 * shape.terms


def measures_pay(shape: Shape, n_reads: float) -> bool:
    """Tell whether the scored rows' distances or products should be kept for all jobs."""
    return (n_reads - 1) * shape.exact_seconds > 4 * _NS


def rows_bytes(shape: Shape, n_rows: int) -> int:
    """Return the size of one copy of so many rows."""
    return int(padded(n_rows) * ((12 if shape.is_sparse else 8) * shape.terms + 16))


def model_bytes(shape: Shape, n_predicted: int) -> int:
    """Guess what a job needs beside its caches: the solver's arrays, a model and its answers."""
    n_classes = max(shape.n_classes, 2)
    model = shape.n_train * (300 + 56 * n_classes) + 800 * shape.n_pairs
    answers = 26 * padded(n_predicted) * shape.n_pairs
    spare = 8 * ADDED_TOGETHER * (shape.n_train + shape.n_scored)
    n_copies = 8 if shape.is_sparse else 3  # as measured
    return model + n_copies * rows_bytes(shape, shape.n_train) + answers + spare
