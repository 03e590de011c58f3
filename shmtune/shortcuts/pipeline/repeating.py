"""Checks that one call of `transform` may stand for all the calls that a plain fit makes.

A plain fit sends the same rows through its steps again for each metric, and scores the very rows
that it was fitted on. So it sees every draw that a step makes, and every write into its input.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator

from shmtune.folds.contents import objects_in
from shmtune.shortcuts.contract import Declined
from shmtune.shortcuts.equality import digest, digest_if_known
from shmtune.shortcuts.pipeline.replay import Replay
from shmtune.shortcuts.randomness import global_state, is_known, is_repeatable, parts

WRITES = "a step writes into its input"
VARIES = "a step's transform gives another result, or changes the step, on each call"
_COPY_SWITCHES = ("copy", "copy_X", "copy_x")


def is_foreign(estimator: Any) -> bool:
    """Tell whether the estimator holds code from outside the libraries that we know."""
    return not all(
        is_known(part)
        or isinstance(part, (np.ndarray, np.dtype, np.ufunc, np.random.RandomState, Replay))
        or str(getattr(part, "__module__", "")).startswith(("sklearn.", "imblearn."))
        for part in parts(estimator)
    )


def may_draw(estimator: Any, n_rows: int) -> bool:
    """Tell whether the estimator could draw from the global generators."""
    return is_foreign(estimator) or not all(is_repeatable(p, n_rows) for p in parts(estimator))


def may_write(estimator: Any) -> bool:
    """Tell whether the estimator could write into the rows that it is given."""
    return is_foreign(estimator) or asks_for_no_copy(estimator)


def asks_for_no_copy(estimator: Any) -> bool:
    """Tell whether a part of the estimator is set to work in the rows that it is given."""
    return not all(
        getattr(part, name, True) for part in parts(estimator) for name in _COPY_SWITCHES
    )


class Input(NamedTuple):
    """Says what follows if a run of steps writes into its input."""

    is_copy: bool  # earlier steps make it anew for every call, so no other call sees a write
    is_seen: bool  # something reads it that would not see our write, but does see a plain fit's


class Chain:
    """Passes rows through fitted steps, and declines unless further calls would give the same."""

    def __init__(self, steps: Sequence[Any], given: Input, draws: bool) -> None:
        self._steps, self._given, self._draws = steps, given, draws
        self._foreign = [step for step in steps if is_foreign(step)]
        self._may_write = any(map(may_write, steps))
        inside = objects_in([step for step in steps if not is_foreign(step)]) or ()
        self._generators = [each for each in inside if isinstance(each, np.random.RandomState)]
        self._fitted = self._state()

    def transform(self, X: Any) -> Any:
        if self._may_write and not self._given.is_copy:
            return self._transform_watching(X)
        out = self._call(deepcopy(X) if self._foreign else X)
        if self._foreign:  # which may keep its state anywhere
            self._repeat(X, out)
        return out

    def _transform_watching(self, X: Any) -> Any:
        """A write is harmless only if nobody else reads the rows, and a second changes nothing."""
        before = digest(X)
        out = self._call(X)
        after = digest(X)
        if after != before and self._given.is_seen:
            raise Declined(WRITES)
        if after != before or self._foreign:
            self._repeat(X, out, VARIES if after == before else WRITES)
            if digest(X) != after:
                raise Declined(WRITES)
        return out

    def _repeat(self, X: Any, out: Any, reason: str = VARIES) -> None:
        first = digest(out)  # before the second call, which may write into it
        if digest(self._call(X)) != first:
            raise Declined(reason)

    def _call(self, X: Any) -> Any:
        for step in self._steps:
            X = step.transform(X)
        if self._state() != self._fitted:
            raise Declined(VARIES)
        return X

    def _state(self) -> tuple[Any, ...]:
        """Of scikit-learn's steps only the generators count, since a k-d tree counts its calls."""
        shared = global_state() if self._draws else None  # another thread may be drawing
        return shared, digest(self._generators), *map(digest_if_known, self._foreign)


class Unwritten(BaseEstimator):
    """Goes before a last step, and declines if a prediction is asked of rows that one changed."""

    def __init__(self, digests: dict[int, bytes]) -> None:
        self.digests = digests  # by the address of the rows

    def fit(self, X: Any, y: Any = None) -> Self:
        return self

    def transform(self, X: Any) -> Any:
        now = digest(X)
        if self.digests.setdefault(id(X), now) != now:
            raise Declined(WRITES)
        return X
