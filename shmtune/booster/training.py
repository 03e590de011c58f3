"""One fit, advanced some rounds at a time."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from shmtune.booster import objectives, workspace
from shmtune.booster.labels import Labels
from shmtune.booster.layout import Bins
from shmtune.booster.recipe import Recipe, Uncovered
from shmtune.booster.rounds import run_trees
from shmtune.booster.state import Array, Screen
from shmtune.records import Activity, Pulse

_BEAT = 0.03  # seconds of compiled work between pulses
_COLUMNS_PER_THREAD = 32  # with fewer, the work that every thread repeats outweighs their share


class Training:
    """Threads each grow the same trees, and divide only the screening of columns."""

    def __init__(
        self,
        recipe: Recipe,
        labels: Labels,
        bins: Bins,
        names: tuple[str, ...] | None = None,
        n_threads: int = 1,
    ) -> None:
        self._n_train, self._n_outputs = bins.shape.n_train, labels.n_outputs
        self._n_trees, self._pace = 0, 1
        useful = 1 if workspace.is_sparse(bins) else bins.shape.n_columns // _COLUMNS_PER_THREAD
        n_threads = max(min(n_threads, useful), 1)
        signs = _signs(recipe, bins.shape.n_columns, names)
        start = objectives.intercept(recipe, labels)[:, None]
        weights = objectives.gradient_weights(recipe, labels)
        self._threads = []
        first: Screen | None = None
        for thread in range(n_threads):
            fit = workspace.new_fit(recipe, labels, bins, signs)
            fit["thread"], fit["n_threads"] = thread, n_threads
            screen = workspace.new_screen(recipe, bins, n_threads, first)
            first = first or screen
            self._arrivals = screen.arrivals
            self._margins = np.repeat(start, self._n_train + bins.shape.n_held, axis=1)
            self._threads.append(
                (
                    fit,
                    workspace.new_tree(recipe, bins),
                    screen,
                    workspace.new_exact(recipe, bins, signs),
                    workspace.new_draws(recipe, bins),
                    *(bins.columns, bins.train, bins.held, labels.y, weights),
                    np.empty(
                        (objectives.N_SCRATCH + labels.n_outputs, objectives.PIECE), np.float32
                    ),
                    np.empty((labels.n_outputs, 2 * self._n_train), np.float32),
                    self._margins,
                    recipe.random_state % 2**32,
                )
            )

    @property
    def n_rounds(self) -> int:
        return self._n_trees // self._n_outputs

    @property
    def train_margins(self) -> Array:
        """A live view, shaped (outputs, rows)."""
        return self._margins[:, : self._n_train]

    @property
    def held_margins(self) -> Array:
        return self._margins[:, self._n_train :]

    def advance(self, n_rounds: int, pulse: Pulse, total: int) -> None:
        """Train until `n_rounds` are done, reporting progress out of `total`."""
        goal = n_rounds * self._n_outputs
        while self._n_trees < goal:
            count, began = min(self._pace, goal - self._n_trees), time.perf_counter()
            self._grow(self._n_trees, self._n_trees + count)
            self._n_trees += count
            fitting = int(count * _BEAT / (time.perf_counter() - began))
            self._pace = max(min(fitting, 4 * self._pace), 1)
            pulse(Activity.ROUNDS, self.n_rounds, total)

    def _grow(self, first: int, stop: int) -> None:
        own, *others = self._threads
        if not others:
            run_trees(*own, first, stop)
            return
        with ThreadPoolExecutor(len(others)) as pool:
            try:
                futures = [pool.submit(run_trees, *other, first, stop) for other in others]
                run_trees(*own, first, stop)
            except BaseException:
                self._arrivals[0] = 2**62  # nobody waits for this thread any more
                raise
        for future in futures:
            future.result()


def _signs(recipe: Recipe, n_columns: int, names: tuple[str, ...] | None) -> Array:
    """Each column's monotone constraint."""
    signs = np.zeros(n_columns, np.int64)
    positions = {name: at for at, name in enumerate(names or ())}
    for key, sign in recipe.monotone_constraints:
        at = positions.get(key, n_columns) if isinstance(key, str) else key
        if at >= n_columns:
            raise Uncovered(f"monotone_constraints names a column {key!r} that X lacks")
        signs[at] = sign
    return signs
