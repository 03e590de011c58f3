"""Cuts folds on a GPU and scores the models that are fitted there. This runs where the fits do."""

import os
import re
import traceback
import uuid
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

from sklearn.base import ClassifierMixin, RegressorMixin

from shmtune.backends.cuda.server import NoLease, borrow_rows
from shmtune.estimators import final_step
from shmtune.folds.fold import Fold, Rows
from shmtune.folds.problem import Problem, Split
from shmtune.folds.sklearn_private import reads_predictions_only, runs_no_user_code, strict
from shmtune.memory.device import to_device
from shmtune.memory.shared_object import is_on_device
from shmtune.records import Params, Scores
from shmtune.shortcuts.choose import SHORTCUTS

# Each library has exceptions of its own, so a full GPU is told from their words. These are those of
# CuPy's and PyTorch's pools, the CUDA runtime and driver, XGBoost, cuML's RMM, and cuBLAS.
OUT_OF_MEMORY = re.compile(
    r"OutOfMemoryError|cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY"
    r"|Memory allocation error on worker|CUDA.{0,40}out of memory|bad_alloc: out_of_memory"
    r"|CU[A-Z]+_STATUS_ALLOC_FAILED"
)

_NEED_HOST_MEMORY = frozenset({"gather", *SHORTCUTS}) - {"duplicates", "seeded", "rounds"}
_PREDICTIONS = frozenset({"predict", "predict_proba", "predict_log_proba", "decision_function"})


@dataclass(frozen=True)
class DeviceProblem(Problem):
    """A problem whose fits may use a GPU. Its folds are where the user had the data.

    A GPU's worker learns its data server from the environment variable that `server_variable`
    names. Each problem has a variable of its own, so that a search inside a fit never reads the
    rows of the search around it.
    """

    y_on_device: bool = False
    server_variable: str = field(default_factory=lambda: f"SHMTUNE_SERVER_{uuid.uuid4().hex}")

    @property
    def server(self) -> str | None:
        """In a GPU's worker, the name of its data server, or "" if it has none. Elsewhere None."""
        return os.environ.get(self.server_variable)

    @property
    def excluded_shortcuts(self) -> frozenset[str]:
        return _NEED_HOST_MEMORY if self.X_on_device else frozenset()

    def fold(self, split: Split, candidate: Any = None) -> Fold:
        fold = super().fold(split, candidate)
        return DeviceFold(fold, self) if self.X_on_device or self.server is not None else fold

    def score(
        self, model: Any, X: Any, y: Any, scorer: Any, params: Params, error_score: float | str
    ) -> Scores:
        """Score as usual, but let a GPU's worker raise if the GPU is full: it will try again."""
        is_metric = runs_no_user_code(self.scorer)
        if self.X_on_device and is_metric:
            model, y = _HostAnswers(model, y), to_host(y)
        if error_score != "raise" and self.server is not None:
            try:  # on copies, as any other error is left to a second scoring
                own_X = X if reads_predictions_only(self.scorer) else deepcopy(X)
                own_y = y if is_metric else deepcopy(y)
                return super().score(model, own_X, own_y, strict(scorer), params, "raise")
            except Exception:
                if OUT_OF_MEMORY.search(traceback.format_exc()):
                    raise
        return super().score(model, X, y, scorer, params, error_score)


class DeviceFold(Fold):
    """A fold whose rows are on a GPU, or can be had there. Its slices may be written to."""

    def __init__(self, fold: Fold, problem: DeviceProblem) -> None:
        vars(self).update(vars(fold))
        self._problem = problem

    def borrow(self, rows: Rows) -> Any:
        """Return these rows of X on the GPU. Other workers share them, so only read them."""
        if not self._problem.server:
            raise NoLease("the process that holds X on the GPU is not running")
        return borrow_rows(self._problem.server, rows)

    def _slice_y(self, rows: Rows) -> Any:
        labels = super()._slice_y(rows)
        return to_device(labels) if self._problem.y_on_device else labels

    def _slice_X(self, rows: Rows, columns: Rows | None = None) -> Any:
        if not self._problem.X_on_device:
            return super()._slice_X(rows, columns)
        if not self._is_pairwise:
            with suppress(NoLease):
                return to_device(self.borrow(rows))  # device memory has no copy-on-write
        return to_device(super()._slice_X(rows, columns))


def to_host(value: Any) -> Any:
    """Return a CuPy array as a NumPy array, and anything else as it is."""
    return value.get() if is_on_device(value) else value


class _HostAnswers:
    """A model whose predictions and classes come to the host, for scikit-learn's metrics."""

    def __init__(self, model: Any, y: Any) -> None:
        self._model, self._y = model, y

    def score(self, X: Any, *y: Any, **params: Any) -> Any:
        """scikit-learn's default is a metric too. Any other gets `y` where the user had it."""
        own = getattr(type(final_step(self._model)), "score", None)
        is_default = own in (ClassifierMixin.score, RegressorMixin.score)
        if own and is_default and params.keys() <= {"sample_weight"}:
            return own(self, X, *y, **params)
        return self._model.score(X, *(self._y for _ in y), **params)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._model, name)
        if name not in _PREDICTIONS:
            return to_host(value)

        @wraps(value)  # scorers tell prediction methods apart by `__name__`
        def fetching(*arguments: Any, **options: Any) -> Any:
            return to_host(value(*arguments, **options))

        return fetching
