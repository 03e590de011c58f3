"""One split of the data, and the stages that derive something from it.

A fold is sliced as scikit-learn slices it, and only when asked for.
"""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import get_tags

from shmtune.folds.sklearn_private import split_rows, take_params, take_rows
from shmtune.records import Params, ProgressCallback

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Data:
    """Everything that a search was given row by row."""

    X: Any
    y: Any
    fit_params: Params
    score_params: Params


@dataclass(frozen=True)
class Stopping:
    """Rows that are neither fitted nor scored. They decide how many rounds a booster keeps."""

    rows: Rows
    patience: int


class Fold:
    """A job's own view of one split. It may write into any slice without harming another job.

    `data` is the whole data and must not be written to. Work that reads it through `train` and
    `test` needs no slice at all, but only while `whole` is true: a stage may have put other
    matrices in place of `X_train`, `X_test` and `X_stop`, even with other numbers of rows. Targets
    and weights come from `y_train` and `fit_params` only, since a wrapper may have changed them.
    """

    def __init__(
        self, data: Data, train: Rows, test: Rows, estimator: Any, stopping: Stopping | None = None
    ) -> None:
        self.data, self.train, self.test, self.stopping = data, train, test, stopping
        self.number = 0  # of its split in the search
        self.keeps = False  # the same candidate may come again, and wants a `Fitted.warm_state`
        self.earlier_state: Any = None  # the `warm_state` of its last fit here, by any method
        # Tells the search that a shortcut has drawn from the global generators and put them back.
        self.on_draw: Callable[[], None] = lambda: None
        self.n_calls: int | None = None  # of `partial_fit`, if a fit is to consist of those
        self.whole = True
        self.derived: Any = None  # left by a stage for the method that follows it
        self.shared_steps: dict[str, Any] = {}  # what a pipeline's stages have left, by step
        self.X_scored: Any = None  # the training rows as they are scored, if not `X_train`
        self.resampled = False  # a sampler has replaced `X_train` and `y_train` by other rows
        self._estimator = estimator  # its tags say whether X is a precomputed kernel

    @cached_property
    def X_train(self) -> Any:
        return self._slice_X(self.train)

    @cached_property
    def X_test(self) -> Any:
        return self._slice_X(self.test, self.train)

    @cached_property
    def y_train(self) -> Any:
        return self._slice_y(self.train)

    @cached_property
    def y_test(self) -> Any:
        return self._slice_y(self.test)

    @cached_property
    def X_stop(self) -> Any:
        return self.stopping and self._slice_X(self.stopping.rows, self.train)

    @cached_property
    def y_stop(self) -> Any:
        return self.stopping and take(self.data.y, self.stopping.rows)

    @cached_property
    def stop_params(self) -> dict[str, Any]:
        """The stopping rows' share of `fit_params`."""
        return self._take_params(self.data.fit_params, self.stopping.rows) if self.stopping else {}

    @cached_property
    def fit_params(self) -> dict[str, Any]:
        return self._take_params(self.data.fit_params, self.train)

    def score_params(self, rows: Rows) -> dict[str, Any]:
        return self._take_params(self.data.score_params, rows)

    def original(self) -> Fold:
        """The same split of the data, as it was before any stage."""
        return Fold(self.data, self.train, self.test, self._estimator, self.stopping)

    def replace(self, **attributes: Any) -> Fold:
        """A fold like this one with other values, such as `X_train` or `derived`."""
        fold = copy.copy(self)
        vars(fold).update(attributes)
        if "X_train" in attributes:
            fold.whole = False
        return fold

    @cached_property
    def _is_pairwise(self) -> bool:
        return get_tags(self._estimator).input_tags.pairwise

    def _take_params(self, params: Params, rows: Rows) -> dict[str, Any]:
        return take_params(self.data.X, params, rows) if params else {}

    def _slice_y(self, rows: Rows) -> Any:
        return None if self.data.y is None else take(self.data.y, rows)

    def _slice_X(self, rows: Rows, columns: Rows | None = None) -> Any:
        if self._is_pairwise:
            return split_rows(self._estimator, self.data.X, None, rows, columns)[0]
        return take(self.data.X, rows)


class Stage(ABC):
    """Something derived from a fold once, and then read by every job on that fold.

    One worker calls `make`, and the result moves into shared memory; arrays from
    `shmtune.memory.empty` are there already. If `n_parts` is above 0, workers then `fill` it
    side by side. Each job maps the result copy-on-write and calls `apply`. Stages are pickled.
    """

    label: str  # shown in progress: "binning"
    key: Hashable  # equal keys, after equal earlier stages, make equal things
    nbytes: int  # a guess at the size of what is made
    scratch: int = 0  # a guess at the private bytes that `make` or `fill` needs
    # A guess at its time and its readers' on one fold, if they run none of the user's code.
    seconds: float = math.inf
    n_parts: int = 0
    for_all_folds: bool = False  # true if it reads only the whole data, so one serves every split
    replaces_X: bool = False  # true if later jobs need nothing from earlier stages
    cheap: bool = False  # true if making it again is better than keeping it
    lasting: bool = False  # true if its key says all, so it may serve candidates planned later
    reusable: bool = False  # true if `reuse` can serve a fold that differs in `y_train` alone
    shortcut: str | None = None  # that gives way if it fails; by default the innermost
    # All that decides what is made, apart from the fold and from any draw that `fold.on_draw` tells
    # of. If it is given, later calls of cross-validation may reuse the stage. It is fingerprinted.
    made_from: object = None

    @abstractmethod
    def make(self, fold: Fold, on_progress: ProgressCallback) -> Any: ...

    def fill(self, made: Any, part: int, fold: Fold, on_progress: ProgressCallback) -> None:
        raise NotImplementedError

    def reuse(self, made: Any, fold: Fold) -> Any:
        """Turn what was made for another y into this fold's. It must share what `fill` writes."""
        return made

    def apply(self, made: Any, fold: Fold) -> Fold:
        return fold.replace(derived=made)


def take(values: Any, rows: Rows) -> Any:
    """scikit-learn takes longer to find out that it holds an array than to slice a small one."""
    if type(values) is not np.ndarray:
        return take_rows(values, rows)
    return values.take(rows, axis=0) if values.flags.c_contiguous else values[rows, ...]
