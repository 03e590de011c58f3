"""One card during a search: its keeper, and the memory that its fits are seen to take."""

from shmtune.engine.cards.sizing import Share, slots_within
from shmtune.engine.peaks import Peaks
from shmtune.engine.serving import Brief
from shmtune.memory import Usage
from shmtune.workers.cards import Gauge
from shmtune.workers.keeper.caller import Keeper


class Station:
    brief: Brief

    def __init__(self, share: Share, keeper: Keeper | None, gauge: Gauge, measures: bool) -> None:
        self.share, self.keeper, self._gauge = share, keeper, gauge
        self.name = f"GPU {share.card.ordinal}"
        self.measuring = measures  # until then, its fits run one at a time
        self._lowest = self._at_first_fit = share.card.free
        self._folds_before = 0

    @property
    def starting(self) -> bool:
        return self.keeper is not None and self.keeper.starting

    def sample(self, peaks: Peaks, data_bytes: int) -> None:
        """Whatever the card has lost since the plan, beyond the keeper's arrays, is private."""
        free, keeper, card = self._gauge.free(), self.keeper, self.share.card
        self._lowest = min(self._lowest, free)
        shared = 0
        if keeper is not None and keeper.ready:
            peaks.look(f"keeper {card.ordinal}", keeper.pid)
            shared = data_bytes + keeper.fold_bytes
        if not self.starting:
            peaks.record(f"gpu {card.ordinal}", Usage(shared, max(0, card.free - free - shared)))

    def begin_measuring(self) -> None:
        self._lowest = self._at_first_fit = self._gauge.free()
        self._folds_before = self._fold_bytes

    def end_measuring(self, unseen: int) -> tuple[int, int]:
        """The bytes that a slot needs, with those that later fits add, and how many slots fit."""
        self.measuring, gathered = False, self._fold_bytes - self._folds_before
        self._lowest = min(self._lowest, self._gauge.free())
        need = max(0, self._at_first_fit - self._lowest - gathered) + unseen
        room = self._at_first_fit - max(0, (self.share.fold_bytes or 0) - self._folds_before)
        return need, 1 if self.share.card.exclusive else slots_within(room, need)

    @property
    def _fold_bytes(self) -> int:
        return 0 if self.keeper is None else self.keeper.fold_bytes
