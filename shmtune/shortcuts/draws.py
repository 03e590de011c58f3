"""Seeds for unseeded work that several candidates share.

All candidates on one fold may share one seed, so each score is distributed as in scikit-learn.
Equal candidates are numbered, and each number has its own seed. The seeds follow from NumPy's
global generator in the caller, whatever process or thread has the job.
"""

import random
import zlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from shmtune.folds.fitting import GLOBAL_GENERATORS, keeping_global_state, move_generator_on
from shmtune.folds.fold import Fold
from shmtune.records import Params
from shmtune.shortcuts.contract import Setting
from shmtune.shortcuts.equality import EqualityKeys
from shmtune.shortcuts.randomness import global_state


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
            move_generator_on()
        self._has_moved_on = True

    @cached_property
    def _search(self) -> int:
        with GLOBAL_GENERATORS, keeping_global_state():
            return int(np.random.randint(2**32, dtype=np.int64))


@contextmanager
def drawing_from(seed: int, may_be_on_threads: bool, on_draw: Callable[[], None]) -> Iterator[None]:
    """Seed the global generators for a block, put them back, and call `on_draw` if it has drawn."""
    with GLOBAL_GENERATORS if may_be_on_threads else nullcontext(), keeping_global_state():
        np.random.seed(seed)
        random.seed(seed)
        before = global_state()
        yield
        has_drawn = global_state() != before
    if has_drawn:
        on_draw()
