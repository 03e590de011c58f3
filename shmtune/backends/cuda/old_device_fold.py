"""A fold whose rows are on a GPU, or can be had there."""

from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from shmtune.folds.fold import Fold, Rows, take
from shmtune.memory.device import to_device
from shmtune.workers.keeper.lease import NoLease, borrow_rows


class DeviceUse(NamedTuple):
    """A search holds its data on the host. This says which of it came as CuPy arrays."""

    X: bool = False
    y: bool = False
    keeper: str | None = None  # set in a card's slot, even if that keeper does not run


ON_HOST = DeviceUse()


class DeviceFold(Fold):
    """Slices are where the user had the data. Like any fold's, they may be written to."""

    use = ON_HOST

    def borrow(self, rows: Rows) -> Any:
        """These rows of X on the card, shared with other slots. For readers that never write."""
        if self.use.keeper is None:
            raise NoLease("this process has no keeper")
        return borrow_rows(self.use.keeper, rows)

    @cached_property
    def y_train(self) -> Any:
        return self._slice_y(self.train)

    @cached_property
    def y_test(self) -> Any:
        return self._slice_y(self.test)

    def _slice_y(self, rows: Rows) -> Any:
        labels = None if self.data.y is None else take(self.data.y, rows)
        return to_device(labels) if self.use.y else labels

    def _slice_X(self, rows: Rows, columns: Rows | None = None) -> Any:
        if not self.use.X:
            return super()._slice_X(rows, columns)
        if not self._is_pairwise:
            with suppress(NoLease):
                return to_device(self.borrow(rows))  # device memory has no copy-on-write
        return to_device(super()._slice_X(rows, columns))
