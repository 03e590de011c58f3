"""Something derived from a fold once and then read by every job on that fold."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any

from shmtune.folds.fold import Fold
from shmtune.records import Pulse


class Stage(ABC):
    """One link in the chain that leads from a fold's rows to what a method reads.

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
    replaces_X: bool = False  # true if later jobs need nothing from earlier stages
    cheap: bool = False  # true if making it again is better than keeping it
    lasting: bool = False  # true if its key says all, so it may serve candidates planned later
    shortcut: str | None = None  # that gives way if it fails; by default the innermost

    @abstractmethod
    def make(self, fold: Fold, pulse: Pulse) -> Any: ...

    def fill(self, made: Any, part: int, fold: Fold, pulse: Pulse) -> None:
        raise NotImplementedError

    def apply(self, made: Any, fold: Fold) -> Fold:
        return fold.replace(derived=made)
