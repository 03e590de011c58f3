"""What a search's labels are like, as far as that can explain a failure."""

from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmtune.folds.problem import Split

_SHOWN = 5


class Labels:
    """The distinct labels in sorted order, and each row's place among them."""

    def __init__(self, y: Any) -> None:
        values = np.ravel(np.asarray(y))
        self.is_object = values.dtype == object
        self.codes: NDArray[np.intp]
        if self.is_object:  # which may not compare, and would be slow to sort
            from pandas import factorize

            codes, found = factorize(values)
            order = sorted(range(len(found)), key=lambda at: _sorting(found[at]))
            self.codes, distinct = np.append(np.argsort(order), -1)[codes], found[order]
        else:
            distinct, self.codes = np.unique(values, return_inverse=True)
            distinct = distinct[distinct == distinct]  # NaN sorts last
            self.codes[self.codes >= len(distinct)] = -1
        self.distinct: list[Any] = distinct.tolist()
        self.gaps = np.flatnonzero(self.codes < 0)
        self.words = [each for each in self.distinct if isinstance(each, str | bytes)]

    @property
    def are_amounts(self) -> bool:
        return any(isinstance(each, float) and not each.is_integer() for each in self.distinct)

    @property
    def count_from_zero(self) -> bool:
        return self.distinct == list(range(len(self.distinct)))

    def lacking(self, splits: Sequence[Split]) -> dict[int, list[Any]]:
        """Return the classes that have no training row, by the number of each such split."""
        found = {}
        for number, (train, *_) in enumerate(splits):
            counts = np.bincount(self.codes[train] + 1, minlength=len(self.distinct) + 1)[1:]
            if not counts.all():
                found[number] = [self.distinct[at] for at in np.flatnonzero(counts == 0)]
        return found


def labels_of(y: Any) -> Labels | None:
    """Return None unless `y` has one label for each row."""
    try:
        array = np.asarray(y)
        return Labels(array) if array.ndim and array.size == len(array) else None
    except (TypeError, ValueError):  # such as lists of labels, which the estimator may well take
        return None


def listed(values: Sequence[Any]) -> str:
    more = f" and {len(values) - _SHOWN:,} more" if len(values) > _SHOWN else ""
    return ", ".join(f"{value!r:.40}" for value in values[:_SHOWN]) + more


def _sorting(label: Any) -> tuple[bool, Any]:
    return (False, label) if isinstance(label, Number) else (True, str(label))
