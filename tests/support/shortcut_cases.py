"""What a file in tests/shortcuts/cases/ is written with: `Case`, and tables that are awkward."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse


@dataclass(frozen=True)
class Case:
    """A grid search whose scores, warnings and errors must be scikit-learn's."""

    name: str
    estimator: Any
    grid: Any
    table: Callable[[], tuple] | str  # gives (X, y), or names a real table
    methods: Any  # the name, or the set of names, in trials_["method"]; None allows any
    reason: str | None = None  # part of what plan_ says
    scoring: Any = None
    weighted: bool = False  # passes sample_weight, with some zeros
    fit_params: dict = field(default_factory=dict)
    tolerance: float = 1e-8  # on each split's score, relative where that is above 1
    rows: int = 1200  # taken from a real table
    options: dict = field(default_factory=dict)  # for shmtune's search alone
    halving: dict = field(default_factory=dict)  # arguments that make it a halving search
    on_workers: bool = False  # also runs with n_jobs=2
    without: tuple = ()  # shortcuts that would otherwise take the candidates first


def table(kind="ordinary", target="number", rows=240, columns=8):
    """A seeded table for `Case.table`, by a key of `KINDS` and a key of `TARGETS`."""
    return partial(_table, kind, target, rows, columns)


def doubled_in_place(X):
    X *= 2
    return X


def _table(kind, target, rows, columns):
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, 2 * rows if kind == "wide" else columns))
    signal = X[:, :4] @ random.standard_normal((4, 3)) + random.standard_normal((rows, 3))
    return KINDS[kind](X), TARGETS[target](signal)


def _with_column(X, values):
    return np.column_stack([X, values])


def _frame(X):
    index = np.random.default_rng(1).permutation(len(X))
    frame = pd.DataFrame(X, index=index).add_prefix("x")
    return frame.assign(count=(3 * X[:, 0]).astype(int), flag=X[:, 1] > 0)


def _with_nan(X):
    X[5, 2] = np.nan
    return X


KINDS = {
    "ordinary": lambda X: X,
    "tied": lambda X: np.round(X),
    "integers": lambda X: np.round(2 * X).astype(np.int64),
    "repeated": lambda X: X[np.arange(len(X)) % (len(X) // 3 + 1)],
    "collinear": lambda X: _with_column(X, X[:, :2] @ [[1.0, 1.0], [0.0, -2.0]]),
    "constant": lambda X: _with_column(X, np.full(len(X), 0.1)),
    "timestamp": lambda X: _with_column(X[:, 1:], 1.7e9 + X[:, 0]),
    "scales": lambda X: X * np.logspace(-2, 3, X.shape[1]),
    "wide": lambda X: X,
    "float32": lambda X: X.astype(np.float32),
    "fortran": np.asfortranarray,
    "sparse": lambda X: sparse.csr_matrix(np.where(abs(X) > 0.6, X, 0)),
    "frame": _frame,
    "lists": lambda X: X.tolist(),
    "nan": _with_nan,
}
AWKWARD = [kind for kind in KINDS if kind != "nan"]

TARGETS = {
    "number": lambda signal: signal[:, 0],
    "numbers": lambda signal: signal,
    "column": lambda signal: signal[:, :1],
    "count": lambda signal: np.round(3 * signal[:, 0]).astype(int),
    "binary": lambda signal: (signal[:, 0] > 0.5).astype(int),
    "binary column": lambda signal: (signal[:, :1] > 0.5).astype(int),
    "classes": lambda signal: signal.argmax(axis=1),
    "names": lambda signal: pd.Series(np.array(["b", "c", "a"])[signal.argmax(axis=1)]),
    "labels": lambda signal: (signal > 0).astype(int),
    "one class": lambda signal: np.zeros(len(signal), int),
}
