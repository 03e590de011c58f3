"""A fit that is a number of calls of `partial_fit`, each over all the training rows."""

import sys
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from sklearn.base import is_classifier
from sklearn.utils.multiclass import unique_labels

from shmtune.estimators import final_step, fit_final_step
from shmtune.folds.contents import hash_rows, objects_in
from shmtune.records import Activity, Params, ProgressCallback

# Some builds of scikit-learn name the module of their compiled losses without its package.
_KNOWN = {"sklearn", "_loss", "shmtune", "numpy", "scipy", "pandas", *sys.stdlib_module_names}
# These take their views anew in each call. Birch, for one, writes through those that it keeps.
_NEED_NO_VIEWS = ("sklearn.linear_model.", "sklearn.multiclass", "sklearn.multioutput", "shmtune.")
_PICKLE_HOOKS = {"__getstate__", "__reduce__", "__reduce_ex__"}


class Passed(NamedTuple):
    """What a later fit of the same candidate can go on from."""

    model: Any
    n_calls: int
    rows: str | None  # a hash, if they may differ from one fit to the next


class Passes:
    """One fit of a model, or of a pipeline that ends in it, by calls of its `partial_fit`."""

    def __init__(self, estimator: Any, n_calls: int, on_progress: ProgressCallback) -> None:
        self._estimator, self._model, self._on_progress = (
            estimator,
            final_step(estimator),
            on_progress,
        )
        self._n_calls, self._carried, self._hashes = int(n_calls), None, False
        self._passed: Passed | None = None

    def go_on_from(self, earlier_state: Any) -> None:
        """Start from `earlier_state` if it is an earlier part of this fit. It may be anything."""
        is_transformed = self._model is not self._estimator
        self._carried, self._hashes = earlier_state, is_transformed or _may_write(self._model)

    def fit(self, X: Any, y: Any, params: Params) -> int:
        """Make the calls, and return their number."""
        fit_final_step(self._estimator, X, y, params, self._call)
        return self._n_calls

    def warm_state(self) -> Passed | None:
        """Return what a later fit can go on from, or None if it would not equal a fresh fit."""
        return self._passed if _survives_pickling(self._model) else None

    def _call(self, model: Any, X: Any, y: Any, params: Params) -> None:
        given = X, y, params.get("sample_weight")
        rows = hash_rows(*given) if self._hashes else None
        if is_classifier(model) and "classes" not in params:
            params = {**params, "classes": unique_labels(y)}
        for done in range(self._restore(rows), self._n_calls):
            model.partial_fit(*((X,) if y is None else (X, y)), **params)
            self._on_progress(Activity.ROUNDS, done + 1, self._n_calls)
        # After a call that writes into its input, a later fit would go on with other rows.
        if rows is None or not _may_write(model) or hash_rows(*given) == rows:
            self._passed = Passed(model, self._n_calls, rows)

    def _restore(self, rows: str | None) -> int:
        """Return the number of calls that are already made."""
        earlier = self._carried
        if not isinstance(earlier, Passed) or type(earlier.model) is not type(self._model):
            return 0
        if earlier.rows != rows or earlier.n_calls > self._n_calls:
            return 0
        state = vars(earlier.model)
        vars(self._model).update({name: state[name] for name in state if name != "n_jobs"})
        return earlier.n_calls


def _may_write(model: Any) -> bool:
    inside = objects_in(model)
    return inside is None or any(
        not _is_known(type(each)) or getattr(each, "copy", True) is False for each in inside
    )


def _survives_pickling(model: Any) -> bool:
    """Tell whether the attributes of a pickled copy would make a fresh model go on as this one.

    A pickle drops what a `__getstate__` leaves out, and parts an array from its views.
    """
    inside = objects_in(model)
    if inside is None:
        return False
    kinds = {type(each) for each in inside}
    foreign = [base for kind in kinds for base in kind.__mro__ if not _is_known(base)]
    if any(vars(base).keys() & _PICKLE_HOOKS for base in foreign):
        return False
    # A bound method or a child that holds the model would go on with the earlier one.
    if foreign and any(each is model for each in objects_in(vars(model)) or ()):
        return False
    if all(k.__module__.startswith(_NEED_NO_VIEWS) for k in kinds if hasattr(k, "partial_fit")):
        return True
    spans = sorted(byte_bounds(each) for each in inside if isinstance(each, np.ndarray))
    return all(end <= start for (_, end), (start, _) in pairwise(spans))


def _is_known(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in _KNOWN
