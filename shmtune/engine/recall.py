"""What one call may take from earlier calls on the same data, and leave to later ones.

That is the shared copy of X, and each stage that has a `made_from`. Being the same object proves
nothing: each call hashes the data, the splits and the code anew, once it has a use for them.
"""

import warnings
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import get_tags

from shmtune.fingerprint.hashing import fingerprint
from shmtune.fingerprint.purity import fingerprint_if_data, fingerprint_if_pure
from shmtune.folds.fold import Stage
from shmtune.folds.problem import Problem, Split, count_bytes, count_columns
from shmtune.folds.sklearn_private import count_rows
from shmtune.memory import SharedObject, share
from shmtune.memory.cache import CACHE, Table
from shmtune.usercode.settings import library_settings

SHARE = 0.25  # of the memory limit
_WORTH_KEEPING = 1 << 20  # bytes of X, below which a new copy costs less than a hash


class Recall:
    """One call's view of the cache. `limit` is the bytes that the call may use."""

    def __init__(self, problem: Problem, limit: int) -> None:
        self._problem, self._room = problem, int(SHARE * limit)
        self._stages: dict[int, tuple[Stage, str | None]] = {}  # held, so that ids stay unique
        CACHE.trim(self._room)

    def shared_X(self) -> Any:
        """Return X with its buffers in shared memory if they may stay there, or else as it is."""
        X = self._problem.data.X
        nbytes, is_pointers = count_bytes(X), getattr(getattr(X, "dtype", None), "kind", "") == "O"
        is_worth_it = _WORTH_KEEPING <= nbytes <= self._room and not is_pointers
        if not is_worth_it or isinstance(X, list | tuple) or self._table is None:
            return X
        if (shared := CACHE.get(self._table, "X")) is None:
            CACHE.trim(self._room - nbytes)
            CACHE.put(self._table, "X", shared := share(X), nbytes, self._room)
        return shared

    def key(self, stages: Sequence[Stage], number: int, split: Split) -> Hashable | None:
        """Return what identifies the last of a chain of stages on a split, if it may be kept."""
        chain = tuple(map(self._identify, stages))
        if None in chain or self._table is None or self._conditions is None:
            return None
        is_for_all = all(stage.for_all_folds for stage in stages)
        return self._conditions, chain, None if is_for_all else (number, fingerprint(*split))

    def get(self, key: Hashable) -> SharedObject | None:
        """Return the stage that an earlier call has left under this key. Close it after use."""
        assert self._table is not None
        kept: SharedObject | None = CACHE.get(self._table, key)
        return kept and kept.co_owner()

    def put(self, key: Hashable, made: SharedObject) -> None:
        """Leave a stage to later calls, if there is room for it."""
        assert self._table is not None
        CACHE.put(self._table, key, made.co_owner(), made.nbytes, self._room)

    def _identify(self, stage: Stage) -> str | None:
        if stage.made_from is None:
            return None
        if id(stage) not in self._stages:
            pure = fingerprint_if_pure((type(stage), stage.made_from))
            # Fitted objects of the user's classes are known to the workers of one call only.
            if pure and pure.has_own_code and self._problem.needs_estimator:
                pure = None
            self._stages[id(stage)] = stage, pure.fingerprint if pure else None
        return self._stages[id(stage)][1]

    @cached_property
    def _table(self) -> Table | None:
        """None unless X holds its own contents, unlike a handle of a file."""
        X = owner = self._problem.data.X
        view: Hashable = None
        if type(X) in (np.ndarray, np.memmap):
            view = X.ctypes.data, X.shape, X.strides  # such as `frame.values`, new at each call
            while isinstance(owner.base, np.ndarray):
                owner = owner.base
            X = X.T if X.flags.f_contiguous else X  # which is hashed without a copy
        elif not (type(X) in (list, tuple) or sparse.issparse(X) or _is_frame(X)):
            return None
        contents = fingerprint_if_data(X)
        return None if contents is None else CACHE.table(owner, view, contents)

    @cached_property
    def _conditions(self) -> str | None:
        """A fingerprint of all else that a stage may read. A filter can make a warning end it."""
        data, config = self._problem.data, self._problem.config
        filters = warnings.filters if any(each[0] == "error" for each in warnings.filters) else ()
        is_square = count_rows(data.X) == count_columns(data.X)
        # The folds of a precomputed kernel have only the columns of their training rows.
        is_kernel = is_square and get_tags(self._problem.estimator).input_tags.pairwise
        settings = repr((config, library_settings(printing=True), filters, is_kernel))
        return fingerprint_if_data(data.y, data.fit_params, settings)


def _is_frame(X: Any) -> bool:
    library = type(X).__module__.partition(".")[0]
    return library in ("pandas", "polars") and type(X).__name__ in ("DataFrame", "Series")
