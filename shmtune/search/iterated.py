"""What the searches have in common that give survivors more of a resource in each iteration."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmtune.search.base import Search


class Iterated(Search):
    resource: str
    factor: float
    min_resources_: int
    max_resources_: int

    _foreseen = False

    def _eligible(self) -> NDArray[np.bool_]:
        """Scores compare only within an iteration: the last that finished, or else the first."""
        iterations: Any = self._by_candidate("iter")[:, 0]
        cut_short = iterations[(self._by_candidate("status") == "skipped").any(axis=1)]
        last = max(cut_short.min() - 1, 0) if cut_short.size else iterations.max()
        return super()._eligible() & (iterations == last)
