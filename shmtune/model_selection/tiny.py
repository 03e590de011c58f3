"""Tells the calls whose fits take a few milliseconds in all, less than it takes to plan them.

It goes by sizes and types, never by a clock, so the same call always takes the same way.
"""

from typing import Any

from shmtune.folds.problem import count_columns
from shmtune.folds.sklearn_private import count_rows
from shmtune.shortcuts.randomness import parts

MOST_FITS = 25
MOST_ROWS = 1000
_MOST_CELLS = 20_000
# Where scikit-learn keeps estimators that make one quick fit, unless they have a `cv`.
_QUICK = (
    "sklearn.compose.",
    "sklearn.cross_decomposition.",
    "sklearn.decomposition._pca",
    "sklearn.discriminant_analysis",
    "sklearn.dummy",
    "sklearn.impute._base",
    "sklearn.kernel_ridge",
    "sklearn.linear_model.",
    "sklearn.naive_bayes",
    "sklearn.neighbors.",
    "sklearn.pipeline",
    "sklearn.preprocessing.",
    "sklearn.svm.",
    "sklearn.tree.",
)


def is_tiny(estimator: Any, X: Any) -> bool:
    """Tell whether a fit takes about as long as scikit-learn's checks of its input."""
    n_rows = count_rows(X)
    if n_rows > MOST_ROWS or n_rows * count_columns(X) > _MOST_CELLS:
        return False
    return all(
        type(part).__module__.startswith(_QUICK) and not hasattr(part, "cv")
        for part in parts(estimator)
    )
