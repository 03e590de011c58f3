"""Cross-validates an estimator that is or holds one of shmtune's searches.

The outer folds take turns in the calling process. So each search has the one pool of workers to
itself, and its training rows are cut straight into the shared memory that they read.
"""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import get_tags

from shmtune.estimators import peek_params
from shmtune.folds.fold import take
from shmtune.folds.gather import LARGE, gathered
from shmtune.folds.problem import count_bytes
from shmtune.folds.sklearn_private import split_rows
from shmtune.memory import share
from shmtune.model_selection.sklearn_private import Fit
from shmtune.records import Params
from shmtune.search.base import Search


def searches_in(estimator: Any) -> list[Search]:
    """Return the estimator and those of its parts that are searches."""
    is_estimator = hasattr(estimator, "get_params") and not isinstance(estimator, type)
    parts = peek_params(estimator).values() if is_estimator else ()
    return [each for each in (estimator, *parts) if isinstance(each, Search)]


def run(fit: Fit, asked: Params, defaults: Params) -> Any:
    """Make one outer fit. Its searches get the `asked` arguments that they have not set."""
    estimator = clone(fit.arguments["estimator"])
    searches = searches_in(estimator)
    for search in searches:
        unset = [name for name in asked if getattr(search, name) == defaults[name]]
        vars(search).update({name: asked[name] for name in unset})
    # Behind a transformer, a search is given other rows than these.
    is_read_in_place = searches[0] is estimator and estimator.n_jobs != 1
    return fit.run(_split_shared if is_read_in_place else None, estimator=estimator)


def _split_shared(estimator: Any, X: Any, y: Any, rows: Any, train: Any = None) -> tuple[Any, Any]:
    """Slice as scikit-learn does. `train` is given with the test rows only."""
    if train is not None or count_bytes(X) < LARGE:
        return split_rows(estimator, X, y, rows, train)
    is_matrix = type(X) is np.ndarray and X.ndim == 2 and X.flags.c_contiguous
    if is_matrix and not X.dtype.hasobject and not get_tags(estimator).input_tags.pairwise:
        rows = np.arange(len(X))[rows]
        return gathered(X, rows), None if y is None else take(y, rows)
    X_train, y_train = split_rows(estimator, X, y, rows)
    return share(X_train), y_train
