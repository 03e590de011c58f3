"""Lets MLflow's autologging see a search as it sees scikit-learn's, and none of the fits inside.

`mlflow.sklearn.autolog()` wraps the `fit` of scikit-learn's search classes, which ours overrides.
MLflow has no way to add a class, so each `fit` of ours runs inside a copy of that wrapper. The copy
logs with the user's own settings, and there is none once autologging is off.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import wraps
from types import CellType, FunctionType
from typing import Any

from sklearn import model_selection  # whose classes are ours under `shmtune.accel`

_FLAVOURS = "sklearn", "xgboost", "lightgbm"


def tracked(fit: Callable[..., Any], search: Any) -> Callable[..., Any]:
    """Return the search's unbound `fit` as it is to run now, with or without autologging."""

    @wraps(fit)
    def quiet_fit(*arguments: Any, **params: Any) -> Any:
        with untracked():
            return fit(*arguments, **params)

    if (wrapper := _autologging_wrapper()) is None:
        return quiet_fit
    # Only to these two classes does MLflow give best parameters and a run for each leader.
    if not isinstance(search, (model_selection.GridSearchCV, model_selection.RandomizedSearchCV)):
        model_selection.RandomizedSearchCV.register(type(search))
    return _around(quiet_fit, wrapper)


def untracked() -> AbstractContextManager[None]:
    """Keep MLflow from logging the block's fits, which shortcuts may make on a few rows."""
    autologging = sys.modules.get("mlflow.utils.autologging_utils")
    if autologging is None or all(map(autologging.autologging_is_disabled, _FLAVOURS)):
        return nullcontext()
    return _pause.during(autologging)


class _Pause:
    """MLflow has one switch for the process, so the last block to end must turn it on again."""

    def __init__(self) -> None:
        self._lock, self._n_blocks, self._switch = threading.Lock(), 0, ExitStack()

    @contextmanager
    def during(self, autologging: Any) -> Iterator[None]:
        with self._lock:
            if not autologging._AUTOLOGGING_GLOBALLY_DISABLED:
                self._switch.enter_context(autologging.disable_autologging())
            self._n_blocks += 1
        try:
            yield
        finally:
            with self._lock:
                self._n_blocks -= 1
                if not self._n_blocks:
                    self._switch.close()


_pause = _Pause()


def _autologging_wrapper() -> FunctionType | None:
    for kind in model_selection.GridSearchCV.__mro__:
        fit = vars(kind).get("fit")
        if getattr(fit, "__globals__", {}).get("__name__", "").startswith("mlflow."):
            return fit
    return None


def _around(fit: Callable[..., Any], wrapper: FunctionType) -> FunctionType:
    """Return a copy of the wrapper that calls `fit` where it would call what it wraps."""
    theirs = vars(wrapper)["__wrapped__"]
    cells = [CellType(fit) if c.cell_contents is theirs else c for c in wrapper.__closure__ or ()]
    return FunctionType(wrapper.__code__, wrapper.__globals__, closure=tuple(cells))
