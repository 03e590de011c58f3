"""Seeds for unseeded work that several candidates share.

All candidates on one fold may share one seed, so each score is distributed as in scikit-learn.
Equal candidates are numbered, and each number has its own seed. The seeds follow from NumPy's
global generator in the caller, whatever process or thread has the job.
"""

import random
import threading
import zlib
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from shmtune.folds.fitting import keeping_global_state
from shmtune.folds.fold import Fold
from shmtune.records import Params
from shmtune.shortcuts.contract import Setting
from shmtune.shortcuts.equality import EqualityKeys
from shmtune.shortcuts.randomness import global_state

_GLOBAL_GENERATORS = threading.RLock()


class Seed(NamedTuple):
    """What the seeds of some candidates follow from."""

    search: int = 0
    number: int = 0  # of equal candidates that came before

    def on(self, fold: Fold, step: str = "") -> int:
        """Return the seed for a fold, and in a pipeline for one step."""
        entropy = *self, fold.number, zlib.crc32(step.encode())
        return int(np.random.SeedSequence(entropy).generate_state(1)[0])


class SeedSource:
    """Gives each candidate of a search its `Seed`, and the same one when it is planned again."""

    def __init__(self) -> None:
        self._equality, self._has_moved_on = EqualityKeys(), False
        self._numbers: dict[int, int] = {}
        self._seen: Counter[Hashable] = Counter()

    @classmethod
    def of(cls, setting: Setting) -> Self:
        """Return the one that serves all the candidates of this setting's run."""
        if cls not in setting.kept:
            setting.kept[cls] = cls()
        return setting.kept[cls]

    def seed_of(self, index: int, base: Any, params: Params) -> Seed:
        """Return a candidate's seed. The caller's generator stays as it is."""
        if index not in self._numbers:
            key = self._equality.of(base), self._equality.of_changes(base, params)
            self._numbers[index] = self._seen[key]
            self._seen[key] += 1
        return Seed(self._search, self._numbers[index])

    def move_on(self) -> None:
        """Draw once from the caller's generator, so that the next search gets other seeds."""
        if not self._has_moved_on:
            with _GLOBAL_GENERATORS:
                np.random.random()
        self._has_moved_on = True

    @cached_property
    def _search(self) -> int:
        with _GLOBAL_GENERATORS, keeping_global_state():
            return int(np.random.randint(2**32, dtype=np.int64))


@contextmanager
def drawing_from(seed: int, may_be_on_threads: bool) -> Iterator[None]:
    """Seed the global generators for a block. If it draws, NumPy's then moves on by one number."""
    with _GLOBAL_GENERATORS if may_be_on_threads else nullcontext():
        with keeping_global_state():
            np.random.seed(seed)
            random.seed(seed)
            before = global_state()
            yield
            has_drawn = global_state() != before
        if has_drawn:
            np.random.random()
