"""Fits a winning `SVC` or `SVR` on shmtune's solver, as a real estimator of scikit-learn's."""

import copy
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.svm import SVC, SVR
from sklearn.utils import check_random_state

from shmtune.folds.problem import count_columns
from shmtune.folds.sklearn_private import count_rows
from shmtune.records import Params, ProgressCallback
from shmtune.shortcuts import first_use
from shmtune.shortcuts.contract import Declined
from shmtune.shortcuts.kernel import costs
from shmtune.shortcuts.kernel.costs import Shape
from shmtune.shortcuts.kernel.planning import KERNELS, KNOWN, TINY_CLASSES, TOO_SHORT, objection
from shmtune.svm.recipe import Room, padded


def refit(
    model: Any, X: Any, y: Any, params: Params, n_threads: int, on_progress: ProgressCallback
) -> None:
    """Fit within the model's own `cache_size`, or raise and leave its generator as it was."""
    shape = _checked_shape(model, X, y, params)
    from shmtune.shortcuts.kernel.fit import declining
    from shmtune.svm import probe
    from shmtune.svm.fitting import Fitter, support_share
    from shmtune.svm.table import Table

    nbytes, square = int(model.cache_size * 2**20), 8 * shape.n_train * padded(shape.n_train)
    may_multiply = 2 * square <= nbytes and costs.products_pay(shape, 1.0)

    def table_of(X: Any) -> Table:
        multiplies = may_multiply and costs.products_pay(shape, support_share(model, X, y))
        table = Table.of(X, {}, y if shape.n_classes else None)
        return table.prepare(np.zeros if multiplies else None, on_progress)

    room = Room.within(nbytes - square * may_multiply, shape.n_train, 0)
    fitted, generator = copy.copy(model), check_random_state(model.random_state)
    state = generator.get_state(legacy=False)
    try:
        with declining(on_progress):
            probe.check(model, shape.is_sparse)
            Fitter(table_of, room, on_progress).fit(fitted, X, y, params.get("sample_weight"))
    except Exception:
        generator.set_state(state)
        raise
    vars(model).update(vars(fitted))


def _checked_shape(model: Any, X: Any, y: Any, params: Params) -> Shape:
    """Return the size of the fit, or raise `Declined` if it is better left to libsvm."""
    own = model.get_params(deep=False)
    is_known = own.keys() <= KNOWN and params.keys() <= {"sample_weight"}
    if type(model) not in (SVC, SVR) or not is_known or get_config()["array_api_dispatch"]:
        raise Declined("it does not know the estimator, or one of the parameters")
    if reason := objection(own):
        raise Declined(reason)
    n_classes = len(np.unique(y)) if type(model) is SVC else 0
    shape = Shape.of(X, count_rows(X), 0, count_columns(X), n_classes)
    if not costs.gains([own], shape):
        raise Declined(TINY_CLASSES)
    seconds = costs.plain_seconds(own, shape)
    if seconds < first_use.loading_seconds():
        raise Declined(TOO_SHORT)
    first_use.check_refit(KERNELS, seconds)
    return shape
