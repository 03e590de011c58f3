"""The values that describe a fit, and the memory that it may take. Nothing here loads Numba."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

LINEAR, POLY, RBF, SIGMOID = range(4)
KINDS = {"linear": LINEAR, "poly": POLY, "rbf": RBF, "sigmoid": SIGMOID}
PARAMETERS = {  # that each kernel depends on
    "linear": (),
    "poly": ("gamma", "coef0", "degree"),
    "rbf": ("gamma",),
    "sigmoid": ("gamma", "coef0"),
}
TILE = 32  # rows whose products with another row are summed side by side
ADDED_TOGETHER = 16  # support vectors, in one pass over the decision values

_FEWEST_ROWS = 16  # of the kernel matrix, that are kept however little room there is


class Uncovered(Exception):
    """The fit is left to libsvm. The message says why."""


class Kernel(NamedTuple):
    """A kernel function. Parameters that it does not read are zero."""

    kind: int
    gamma: float = 0.0
    coef0: float = 0.0
    degree: int = 0

    @classmethod
    def named(cls, name: str, gamma: Any, coef0: Any, degree: Any) -> "Kernel":
        """Return the kernel that an estimator with these parameters has."""
        given: Any = {"gamma": float(gamma), "coef0": float(coef0), "degree": int(degree)}
        return cls(KINDS[name], **{each: given[each] for each in PARAMETERS[name]})


class Rules(NamedTuple):
    """The parameters that the solver reads, other than the bounds of its multipliers."""

    tol: float = 1e-3
    shrinking: bool = True
    max_iter: int = -1
    epsilon: float = 0.0


class Task(NamedTuple):
    """What scikit-learn asks of libsvm, once it has checked its input."""

    kernel: Kernel
    rules: Rules
    C: float
    y: Array  # targets, or the number of each row's class
    weights: Array
    class_weights: Array | None  # None in a regression
    seed: int | None  # of the inner splits, if the model is to give probabilities


class Room(NamedTuple):
    """The sizes of one job's three caches."""

    n_rows: int  # whole rows of the kernel matrix, in float32
    n_ring: int  # float32 for rows in the solver's order; a power of two
    n_values: int  # float64 for the kernel values of predictions

    @classmethod
    def within(cls, nbytes: int, n_train: int, n_scored: int) -> "Room":
        """Divide the bytes. `n_scored` counts the rows that several models will predict."""
        row = padded(n_train)
        wanted = min(n_train * row, max(2**22, n_train * row // 32), max(nbytes, 0) // 16)
        n_ring = max(2 ** wanted.bit_length() // 2, 2 ** (16 * row).bit_length())
        n_rows = min(n_train, max(_FEWEST_ROWS, (nbytes - 4 * n_ring) // (4 * row)))
        left = max(0, nbytes - 4 * n_ring - 4 * n_rows * row)
        n_values = n_scored and n_scored + 2 * TILE  # the training and the test rows are padded
        return cls(n_rows, n_ring, min(n_train * n_values, left // 8))

    def nbytes(self, n_train: int) -> int:
        """Return the size of the caches when they are full."""
        return 4 * self.n_rows * padded(n_train) + 4 * self.n_ring + 8 * self.n_values


def padded(count: int) -> int:
    """Round up to whole tiles, which are whole vectors too."""
    return -(-count // TILE) * TILE


def aligned(count: int, dtype: Any) -> Array:
    """Return zeros that begin a cache line. Large arrays take memory only as they are written."""
    spare = np.zeros(count * np.dtype(dtype).itemsize + 64, np.uint8)
    return spare[-spare.ctypes.data % 64 :][: len(spare) - 64].view(dtype)
