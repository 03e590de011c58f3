"""Finds out how a table's rows are tied to each other, by time or in groups, and says so."""

from argparse import Namespace
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shmtune.cli.frames import Frames, index_names, values_of
from shmtune.cli.leaks import keys, order, repeats
from shmtune.cli.leaks.repeats import Codes
from shmtune.files.options import shown

_FIXES_TARGET = 0.97  # of its variance
_GLANCE = 1000  # rows, which show what kind of values a column holds


class Ties:
    """Collects what the folds must respect. Its findings go to `notes`."""

    def __init__(self, arguments: Namespace, frames: Frames, notes: list[str]) -> None:
        self._arguments, self._frames, self._notes = arguments, frames, notes
        self.groups: Codes | None = None  # rows with the same number stay in one fold
        self.times: Codes | None = None  # each row's place among the distinct times
        self._time_note: int | None = None  # its place in `notes`, if the order was not asked for

    @property
    def _are_shuffled(self) -> bool:
        return self.times is None and self._arguments.validation is None

    def find_time(
        self, X: Any, sample: pd.DataFrame, y: NDArray[Any], asked: str | None
    ) -> str | None:
        """Return the name of the column by which the rows are in time order, if there is one."""
        if asked is not None:
            self.times = order.filled(order.ranks_in_time(self._frames.column(X, asked)))
            self._notes.append(f"Validating on later rows, by {shown(asked)}.")
            return asked
        if self._arguments.shuffle:
            return None
        name, ranks = self._ordering(X, sample, y) or (None, None)
        dates = (each for each, dtype in sample.dtypes.items() if dtype.kind == "M")
        if name is not None and ranks is not None and self._are_shuffled and self.groups is None:
            self.times, self._time_note = order.filled(ranks), len(self._notes)
            self._notes.append(
                f"The rows are in the order of {shown(name)}, so each fit is validated on later "
                "rows. If their order means nothing, pass --shuffle."
            )
        elif self._are_shuffled and (date := name or next(dates, None)):
            self._notes.append(
                f"The folds mix early and late rows. For a forecast, pass --time {shown(date)}."
            )
        return name

    def find_keys(
        self, X: Any, sample: pd.DataFrame, y: NDArray[Any], has_classes: bool, but: Collection[str]
    ) -> list[str]:
        """Group the rows by each repeated key that recalls the target, and return those keys."""
        if self._arguments.validation is not None:
            return []
        target, found = keys.standardised(y, has_classes), []
        for name in _names(sample):
            if name not in but and keys.may_be_key(values_of(name, sample).iloc[:_GLANCE]):
                column = self._frames.column(X, name)
                if recall := keys.recall(column, target):
                    found.append((recall, name, repeats.groups_of(column)))
        found.sort(reverse=True)
        if found and self._time_note is not None and found[0][0] > _FIXES_TARGET:
            self.times = None  # there is nothing to forecast
            del self._notes[self._time_note]
        used = [name for _, name, groups in found if self.times is None and self._join(groups)]
        for name in (name for _, name, _ in found):
            alike, quoted = f"Rows with the same {shown(name)} have similar targets", shown(name)
            self._notes.append(
                f"{alike}, so they stay in one fold, and the score is for new values of it. If "
                f"later rows will have the same values, pass --use {quoted}."
                if name in used
                else f"{alike}, and the score is for known values of it. To score new ones, pass "
                f"--groups {quoted}."
            )
        return used

    def find_copies(self, X: Any) -> None:
        """Group equal rows, unless the columns have so few values that they are equal by chance."""
        if not self._are_shuffled:
            return
        if not repeats.count_repeats(self._hashes(X, n_columns=repeats.FIRST_COLUMNS)):
            return
        n_copies = repeats.count_repeats(hashes := self._hashes(X))
        if not n_copies or n_copies <= 2 * repeats.count_repeats(self._hashes(X, shuffled=True)):
            return
        copies = repeats.groups_of(hashes)
        if self._join(copies) or self._join(_without_largest(copies)):
            self._notes.append(f"{n_copies:,} row(s) repeat another. Duplicates stay in one fold.")

    def _ordering(
        self, X: Any, sample: pd.DataFrame, y: NDArray[Any]
    ) -> tuple[str, NDArray[Any]] | None:
        """Of several columns in order, the one with the most distinct times."""
        found, is_by_target = [], order.is_sorted(y)
        for name in _names(sample):
            column = values_of(name, sample)
            if order.may_be_time(column.iloc[:: len(column) // _GLANCE + 1]):
                with suppress(ValueError):  # text of which only some is dates
                    ranks = order.ranks_in_time(column)
                    # In a file sorted by its target, a column may merely go with that.
                    is_own = not is_by_target or column.dtype.kind == "M" or order.is_sorted(ranks)
                    if is_own and order.is_in_order(ranks):
                        found.append((column.dtype.kind == "M", column.nunique(), name))
        if not found:
            return None
        name = max(found)[-1]
        return name, order.ranks_in_time(self._frames.column(X, name))

    def _hashes(self, X: Any, **options: Any) -> pd.Series:
        return self._frames.whole(self._frames.changed(X, partial(repeats.row_hashes, **options)))

    def _join(self, more: Codes) -> bool:
        if (groups := repeats.joined(self.groups, more)) is not None:
            self.groups = groups
        return groups is not None


def _names(frame: pd.DataFrame) -> list[str]:
    return list(dict.fromkeys([*frame.columns, *index_names(frame)]))


def _without_largest(groups: Codes) -> Codes:
    """One very common row, such as all zeros, is no copy, and must not hide those that are."""
    return repeats.groups_of(pd.Series(groups).mask(groups == np.bincount(groups).argmax()))
