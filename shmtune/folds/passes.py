"""A fit that is a number of calls of `partial_fit`, each over all the training rows."""

from typing import Any, NamedTuple

import joblib
from sklearn.base import clone, is_classifier
from sklearn.utils.multiclass import unique_labels

from shmtune.folds.fitting import Detour, final_step
from shmtune.records import Activity, Params

PASSES = "partial_fit_calls"  # among a candidate's parameters, and no estimator's own


class Passed(NamedTuple):
    """What a later fit of the same candidate can go on from."""

    model: Any
    n_calls: int
    rows: str | None  # a hash, if they come from transformers, which may draw anew in each fit


class Passes(Detour):
    def __init__(self, estimator: Any, n_calls: int) -> None:
        model = final_step(estimator)
        if not hasattr(model, "partial_fit"):
            raise ValueError(
                f"{type(model).__name__} has no partial_fit to call. Use rows or one of its "
                "parameters as the resource."
            )
        super().__init__(model)
        self._n_calls, self._carried, self._hashes = int(n_calls), None, False
        self.carry: Passed | None = None

    def go_on_from(self, carried: Any, *, transformed: bool) -> None:
        """`carried` may be anything; the fit starts afresh unless it is an earlier part of this."""
        self._carried, self._hashes = carried, transformed

    def run(self, X: Any, y: Any, params: Params) -> int:
        model, rows = self.model, hash_rows(X) if self._hashes else None
        if is_classifier(model) and "classes" not in params:
            params = {**params, "classes": unique_labels(y)}
        for done in range(self._restore(rows), self._n_calls):
            model.partial_fit(*((X,) if y is None else (X, y)), **params)
            self.pulse(Activity.ROUNDS, done + 1, self._n_calls)
        self.carry = Passed(model, self._n_calls, rows)
        return self._n_calls

    def _restore(self, rows: str | None) -> int:
        """Return the number of calls that are already made."""
        earlier = self._carried
        if not isinstance(earlier, Passed) or type(earlier.model) is not type(self.model):
            return 0
        if earlier.rows != rows or earlier.n_calls > self._n_calls:
            return 0
        state = vars(earlier.model)
        vars(self.model).update({name: state[name] for name in state if name != "n_jobs"})
        return earlier.n_calls


def own_params(params: Params) -> Params:
    """Those that the estimator has, and that users see."""
    return {k: v for k, v in params.items() if k != PASSES} if PASSES in params else params


def build(base: Any, params: Params) -> Any:
    """A fresh estimator. With `PASSES`, its next `fit` makes that many calls of `partial_fit`."""
    estimator = clone(base).set_params(**clone(dict(own_params(params)), safe=False))
    if PASSES in params:
        Passes(estimator, params[PASSES]).install()
    return estimator


def hash_rows(*matrices: Any) -> str:
    """The same in every process."""
    return str(joblib.hash(matrices, hash_name="sha1", coerce_mmap=True))
