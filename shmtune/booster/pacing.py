"""Cuts a fit's compiled work into slices, so that it can report progress and be interrupted."""

import time
from collections.abc import Callable, Iterator

_BEAT = 0.03  # seconds of compiled work in a slice


class Pace:
    """Learns how many steps of one fit make a slice."""

    def __init__(self) -> None:
        self._n_steps = 1

    def run(self, grow: Callable[[int, int], int], first: int, stop: int) -> Iterator[int]:
        """Take steps `first` to `stop`, and yield how far they have got after each slice.

        `grow(a, b)` takes steps a to b and returns how far it got. Less than b ends the run.
        """
        while first < stop:
            goal, began = min(first + self._n_steps, stop), time.perf_counter()
            reached = int(grow(first, goal))
            fitting = int((goal - first) * _BEAT / (time.perf_counter() - began))
            self._n_steps = max(min(fitting, 4 * self._n_steps), 1)
            yield reached
            first = goal if reached == goal else stop
