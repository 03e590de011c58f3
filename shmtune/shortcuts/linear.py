"""What the shortcuts for linear models have in common: from coefficients to something to score."""

import time
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import config_context
from sklearn.base import is_classifier
from sklearn.utils.validation import validate_data

from shmtune.folds.fold import Fold, take
from shmtune.folds.problem import count_bytes
from shmtune.folds.sklearn_private import has_valid_params
from shmtune.records import Activity, Params, ProgressCallback
from shmtune.shortcuts import footprint
from shmtune.shortcuts.cached_predictor import CachedClassifier, CachedRegressor, Side
from shmtune.shortcuts.candidate_groups import INVALID
from shmtune.shortcuts.contract import Declined, Fitted, Setting

EPSILON = float(np.finfo(np.float64).eps)
MIN_MEMBERS = 3  # below this, a stage costs as much as it saves on a small table
MAX_MEMBERS = 64  # of one job
TOO_FEW = f"fewer than {MIN_MEMBERS} candidates would share the work"
_MEMBERS_BYTES = 2**28  # that the members of one job may hold together
_SAMPLED_ROWS = 256  # from which the rounding of a product is judged


def objection(params: Params, setting: Setting) -> str | None:
    if setting.train_scores and params["copy_X"] is not True:
        return "with copy_X=False, each fit changes the rows of its train score; set copy_X=True"
    return None


def count_outputs(setting: Setting, classifies: bool) -> int:
    """Count the right-hand sides: one for each target, or for each of several classes."""
    is_multiclass = classifies and setting.n_targets == 1 and setting.n_classes > 2
    return setting.n_classes if is_multiclass else setting.n_targets


def job_size(setting: Setting, n_outputs: int, most: int) -> int:
    """Return how many members one job takes, since it holds all their coefficients at once."""
    room = min(_MEMBERS_BYTES, setting.memory // 4)
    return max(1, min(most, room // _member_bytes(setting, n_outputs)))


def job_bytes(setting: Setting, n_outputs: int, n_members: int) -> int:
    """Guess the size of the rows that a job scores, of its members, and of scoring one of them."""
    n_rows, X = footprint.scored_rows(setting), setting.X
    row = count_bytes(X) // X.shape[0] if sparse.issparse(X) else 9 * setting.n_columns
    sample = 16 * min(n_rows, _SAMPLED_ROWS) * setting.n_columns
    decisions = 24 * n_rows * n_outputs * (n_outputs > setting.n_targets)
    members = n_members * _member_bytes(setting, n_outputs)
    return int(
        n_rows * row + sample + decisions + members + footprint.scoring_bytes(setting, False)
    )


def _member_bytes(setting: Setting, n_outputs: int) -> int:
    """Members with one output are multiplied together, which takes copies and all predictions."""
    if n_outputs > 1:
        return 8 * setting.n_columns * n_outputs + 1
    return 8 * (4 * setting.n_columns + footprint.scored_rows(setting))


def guess_seconds(setting: Setting, n_members: int, product: float, solve: float) -> float:
    """Of one fold, given the multiplications in its shared product and in one member's solve."""
    n_scored = setting.n_test + setting.n_train * setting.train_scores
    each = 1e-3 + 6e-11 * solve + 5e-10 * n_scored * setting.n_columns
    return 6e-9 * setting.n_train * setting.n_columns + 3.5e-11 * product + n_members * each


def training_rows(fold: Fold) -> tuple[Any, bool]:
    """The fold's training rows, and whether they are a fresh copy that nobody else will read."""
    if fold.whole and type(fold.data.X) is np.ndarray:
        return take(fold.data.X, fold.train), True
    return fold.X_train, False


def learned(estimator: Any) -> Params:
    """What checking the data has left on the estimator, such as its columns and classes."""
    params = estimator.get_params(deep=False)
    return {name: value for name, value in vars(estimator).items() if name not in params}


def solve_each(
    estimators: Sequence[Any],
    solve: Callable[[Any], None],
    fold: Fold,
    on_progress: ProgressCallback,
    *,
    cached_predictor: bool,
) -> Iterator[Fitted]:
    """Yield those that `solve` can fit, and only then decline the others."""
    seconds: dict[int, float] = {}
    declined = None
    for position, estimator in enumerate(estimators):
        on_progress(Activity.ROUNDS, position, len(estimators))
        start = time.perf_counter()
        try:
            if not has_valid_params(estimator):
                raise Declined(INVALID)
            solve(estimator)
        except Declined as reason:
            declined = reason
        else:
            seconds[position] = time.perf_counter() - start
    models = [estimators[position] for position in seconds]
    if cached_predictor and models:
        models = _Predictions(models, fold).predictors()
    for position, model in zip(seconds, models, strict=True):
        yield Fitted(position, model, seconds=seconds[position])
    if declined:
        raise declined


class _Predictions:
    """Checks each side's rows once for all the models, and multiplies once where that is safe."""

    def __init__(self, models: Sequence[Any], fold: Fold) -> None:
        self._models = models
        self._rows = cache(partial(_checked_rows, copy(models[0]), fold))
        self._together = cache(partial(_predict_together, models, self._rows))
        for model in models:
            vars(model).pop("feature_names_in_", None)  # checked rows have no names

    def predictors(self) -> list[Any]:
        if not is_classifier(self._models[0]):
            places = range(len(self._models))
            return [CachedRegressor(predict=partial(self._predict, place)) for place in places]
        return [
            CachedClassifier(
                model.classes_,
                predict=partial(self._ask, model.predict),
                decision_function=partial(self._ask, model.decision_function),
            )
            for model in self._models
        ]

    def _predict(self, place: int, side: Side) -> NDArray[Any]:
        ready = self._together(side).get(place)
        return self._ask(self._models[place].predict, side) if ready is None else ready.copy()

    def _ask(self, method: Callable[[Any], NDArray[Any]], side: Side) -> NDArray[Any]:
        rows = self._rows(side)
        with config_context(assume_finite=True):
            return method(rows)


def _checked_rows(model: Any, fold: Fold, side: Side) -> Any:
    rows = fold.X_test if side is Side.TEST else fold.X_train
    return validate_data(model, rows, accept_sparse=True, reset=False)


def _predict_together(
    models: Sequence[Any], rows: Callable[[Side], Any], side: Side
) -> dict[int, NDArray[Any]]:
    """By place, the predictions that one matrix product gives as well as the model itself would."""
    X, coef = rows(side), models[0].coef_
    if not isinstance(X, np.ndarray) or coef.ndim > 1 or coef.dtype != np.float64:
        return {}
    coefs = np.array([model.coef_ for model in models])
    products = coefs @ X.T
    # The product sums in another order. That shows only where large terms cancel.
    sample = slice(None, None, len(X) // _SAMPLED_ROWS + 1)
    rounding = EPSILON * abs(coefs) @ abs(X[sample].astype(float)).max(axis=0)
    safe = rounding <= 1e-13 * products[:, sample].std(axis=1)
    products += np.array([model.intercept_ for model in models]).reshape(-1, 1)
    return {place: products[place] for place in range(len(models)) if safe[place]}
