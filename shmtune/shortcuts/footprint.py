"""Guesses at the bytes that the jobs of every shortcut need: for the targets, and to be scored.

The factors are counts of live copies, which `tests/shortcuts/test_footprints.py` holds to measured
peaks.
"""

from typing import Any

from shmtune.shortcuts.contract import Setting

_PER_ROW = 40  # of a metric's own vectors
_COPIES_OF_TARGETS = 4  # a prediction, the copy that the metric gets, and the metric's terms
_COPIES_PER_CLASS = 7  # scikit-learn's log loss alone holds four


def holds_integers(X: Any) -> bool:
    """Tell whether a table is known to hold only whole numbers or flags."""
    dtypes = [X.dtype] if hasattr(X, "dtype") else list(getattr(X, "dtypes", ()))
    return bool(dtypes) and all(getattr(dtype, "kind", "O") in "biu" for dtype in dtypes)


def scored_rows(setting: Setting) -> int:
    """Return the number of rows that each member predicts."""
    return setting.n_test + setting.n_train * setting.train_scores


def target_bytes(setting: Setting) -> int:
    """Return the size of a job's slices of y."""
    return 8 * (setting.n_train + setting.n_test) * setting.n_targets


def scoring_bytes(setting: Setting, classifies: bool) -> int:
    """Guess the peak of scoring one member, which happens one side at a time."""
    n_rows = max(setting.n_test, setting.n_train * setting.train_scores)
    width = _COPIES_OF_TARGETS * setting.n_targets
    if classifies and setting.per_class:
        width = _COPIES_PER_CLASS * setting.n_classes * setting.n_targets
    return target_bytes(setting) + n_rows * (_PER_ROW + 8 * width)
