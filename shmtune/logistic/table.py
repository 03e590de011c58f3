"""The rows of a fit, checked and converted as `LogisticRegression.fit` does it."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from shmtune.folds.sklearn_private import check_weights
from shmtune.logistic.recipe import Uncovered, solver_of
from shmtune.logistic.sklearn_private import KEEPS_DTYPE, weigh_classes
from shmtune.records import Params


class Table(NamedTuple):
    """What every fit on the same rows has in common."""

    X: Any  # C-ordered or CSR, of float64 or float32
    codes: Any  # each row's position in `classes`
    classes: Any
    learnt: Params  # the attributes that an estimator takes from X

    @property
    def y(self) -> Any:
        return self.classes[self.codes]

    @property
    def n_outputs(self) -> int:
        """The number of weights that each column has."""
        return 1 if len(self.classes) == 2 else len(self.classes)

    @property
    def is_sparse(self) -> bool:
        return bool(sparse.issparse(self.X))

    @property
    def has_long_indices(self) -> bool:
        """Whether it is too large, by its types, for the solvers that scikit-learn has in C."""
        return self.is_sparse and not self.X.indices.dtype == self.X.indptr.dtype == np.int32


class Problem(NamedTuple):
    """A table, and what the fits that are solved together agree on."""

    table: Table
    sample_weight: Any  # as `fit` was given it
    model: Any  # whose parameters hold for all the fits, but for `max_iter` and the `Recipe`

    @property
    def solver(self) -> str:
        return solver_of(vars(self.model))

    @property
    def dtype(self) -> Any:
        """The precision in which the solver takes the rows."""
        return self.table.X.dtype if KEEPS_DTYPE or self.solver != "lbfgs" else np.dtype(float)

    @property
    def intercept_scaling(self) -> float:
        """The value in liblinear's column for the intercept."""
        return 1.0 if isinstance(given := self.model.intercept_scaling, str) else given

    def class_weights(self, sample_weight: Any) -> Any:
        """Return the weight of each class, which may depend on those of the rows."""
        table, given = self.table, self.model.class_weight
        if given is None:
            return np.ones(len(table.classes))
        return weigh_classes(given, table.classes, table.y, sample_weight)

    def row_weights(self) -> Any:
        """Return each row's weight times that of its class, or None if there are neither."""
        if self.sample_weight is None and self.model.class_weight is None:
            return None
        weights = check_weights(self.sample_weight, self.table.X, dtype=self.dtype)
        by_class = self.class_weights(weights).astype(self.dtype if KEEPS_DTYPE else float)
        return (weights * by_class[self.table.codes]).astype(self.dtype, copy=False)


def read_table(X: Any, y: Any) -> Table:
    """Check the rows and their classes, raising where `fit` would."""
    reader = LogisticRegression()
    given = set(vars(reader))
    X, y = validate_data(reader, X, y, accept_sparse="csr", dtype=[float, np.float32], order="C")
    check_classification_targets(y)
    classes, codes = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise Uncovered("the rows have only one class")
    learnt = {name: value for name, value in vars(reader).items() if name not in given}
    return Table(X, codes.astype(np.int32), classes, learnt)
