"""A search's use of GPUs: which candidates want one, which cards there are, and what they hold."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from shmtune.engine.cards.sizing import CONTEXT_BYTES, CardDemand, Share, can_keep, place
from shmtune.engine.cards.wishes import Wish, find_wishes, ordinals
from shmtune.engine.options import Options
from shmtune.engine.sizing import Demand, size
from shmtune.folds.problem import Problem
from shmtune.folds.shape import count_bytes
from shmtune.records import Params
from shmtune.shortcuts.choose import choose, choose_for_gpu
from shmtune.shortcuts.contract import Candidate, Choice, Group, Setting
from shmtune.shortcuts.gpu.xgboost import OnCard, Source
from shmtune.workers.cards import Card, NoCards, find_cards, numbered_as_in_cuda
from shmtune.workers.machine import Machine

MIXED_ORDER = (
    "These cards differ, and CUDA may number them otherwise than the driver does. Set "
    "CUDA_DEVICE_ORDER=PCI_BUS_ID, so that each is sized by its own memory."
)


class CardUse:
    """Nothing is asked of the driver until a candidate wants a GPU."""

    def __init__(self, problem: Problem, options: Options, setting: Setting) -> None:
        self._problem, self._options, self._setting = problem, options, setting
        self.wishes: dict[int, Wish] = {}
        self.missing: str | None = None  # why there is no GPU, if one is wanted
        self.cards: list[Card] = []  # that get slots; none if the fits run anywhere else
        self.cores = 0  # that their slots may have
        self.reasons: list[str] = []  # for the plan
        self.shares: list[Share] = []
        self.source = Source.HOST
        self._n_read = self._n_visible = 0

    @property
    def slots(self) -> tuple[int, ...]:
        placed = {share.card.ordinal: share.n_slots for share in self.shares}
        return tuple(placed.get(ordinal, 0) for ordinal in range(self._n_visible))

    def read(self, candidates: Sequence[Params]) -> None:
        """Take in the candidates that are new. The first ones settle whether cards get slots."""
        first, new = self._n_read, candidates[self._n_read :]
        if not new:
            return
        self._n_read, had_wishes = len(candidates), bool(self.wishes)
        wishes = find_wishes(self._problem.estimator, new)
        if self._problem.device.X:
            wishes = {index: wishes.get(index, {}) for index in range(len(new))}
        self.wishes.update((first + index, wish) for index, wish in wishes.items())
        if wishes and not had_wishes and self._options.site is None:
            self._look(may_have_slots=not first)

    def in_slot(self, group: Group) -> bool:
        return bool(self.cards) and group.members[0] in self.wishes

    def choose(self, candidates: Sequence[Candidate], setting: Setting) -> Choice:
        """No group has both kinds of candidate."""
        if not self.wishes:
            return choose(candidates, setting)
        asking = [each for each in candidates if each.index in self.wishes]
        source = self.source if self.cards else None
        gpu = choose_for_gpu(asking, setting, source, self._problem.device.X)
        cpu = choose([each for each in candidates if each.index not in self.wishes], setting)
        return Choice([*gpu.groups, *cpu.groups], [*gpu.refusals, *cpu.refusals])

    def place(self, groups: Sequence[Group], n_parallel: int, cores: int) -> None:
        reads_keeper = self.source is Source.CARD or any(
            isinstance(group.method, OnCard) and group.method.source is Source.UPLOADED
            for group in groups
        )
        demand = replace(self._demand(reads_keeper), n_parallel=n_parallel, cores=cores)
        (self.shares, self.reasons), self.cores = place(self.cards, demand), cores
        if len({card.name for card in self.cards}) > 1 and not numbered_as_in_cuda():
            self.reasons.append(MIXED_ORDER)

    def unseen_bytes(self, group: Group) -> int:
        """What a slot holds of its card beyond what its first fit is seen to take."""
        if not isinstance(group.method, OnCard):
            return 0
        setting = self._setting
        n_cells = (setting.n_splits - 1) * setting.n_train * setting.n_columns
        other_folds = n_cells * 9 // 8  # up to 9 bits a cell
        # Every call into XGBoost starts CUDA, so a stage has done that before the first fit.
        return other_folds + (CONTEXT_BYTES if group.stages else 0)

    def _look(self, may_have_slots: bool) -> None:
        try:
            cards = find_cards()
        except NoCards as why:
            self.missing = (
                f"The search asks for a GPU, but has found none: {why}. Its fits run as other fits "
                "do, and each library decides where. XGBoost uses the CPU if it sees no GPU."
            )
            self.reasons = [self.missing]
            return
        if not may_have_slots or size(Machine.here(), Demand.of(self._options)).in_process:
            self.reasons = ["The GPUs get no slots: each fit uses the card that it names."]
            return
        self._n_visible, self.cards = len(cards), self._named(cards)
        if find_spec("cupy") and can_keep(self.cards, self._demand(keeps=True)):
            if self._problem.device.X:
                self.source = Source.CARD
            elif _is_plain_matrix(self._problem.data.X):
                self.source = Source.UPLOADED

    def _named(self, cards: list[Card]) -> list[Card]:
        named = {n for wish in self.wishes.values() for n in ordinals(wish) or {None}}
        highest = max((ordinal for ordinal in named if ordinal is not None), default=0)
        if highest >= len(cards):
            raise ValueError(
                f"A device parameter names GPU {highest}, but this process sees {len(cards)}, "
                "numbered from 0. Use device='cuda' for any, or change CUDA_VISIBLE_DEVICES."
            )
        return [card for card in cards if None in named or card.ordinal in named]

    def _demand(self, keeps: bool) -> CardDemand:
        data_bytes = count_bytes(self._problem.data.X)
        return CardDemand(
            fits_per_gpu=self._options.fits_per_gpu,
            n_parallel=1,
            cores=1,
            fit_bytes=CONTEXT_BYTES + 2 * data_bytes,
            data_bytes=data_bytes if keeps else 0,
            n_splits=self._setting.n_splits,
        )


def _is_plain_matrix(X: Any) -> bool:
    """Of a type that XGBoost reads alike on the host and on a card."""
    is_matrix = type(X) in (np.ndarray, np.memmap) and X.ndim == 2 and X.dtype.isnative
    return is_matrix and (X.dtype.kind in "iu" or X.dtype in (np.float32, np.float64))
