"""Trains one fit, some rounds at a time, so that it can be scored and continued."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from shmtune.booster.allocation import heights, is_sparse
from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.layout import Bins
from shmtune.booster.pacing import Pace
from shmtune.booster.state import Array, Record, Screen
from shmtune.booster.xgboost import objectives, workspace
from shmtune.booster.xgboost.intercepts import intercept
from shmtune.booster.xgboost.labels import Labels
from shmtune.booster.xgboost.losses import keep_if_best
from shmtune.booster.xgboost.recipe import Recipe, useful_threads
from shmtune.booster.xgboost.rounds import run_trees
from shmtune.booster.xgboost.state import Draws, SavedTrees, StoppingState, TrainingSnapshot
from shmtune.booster.xgboost.stopping import StoppingMetric
from shmtune.records import Activity, ProgressCallback

_FEW_CODES = 2**14  # with more, to keep a histogram for `guessing` costs more than that saves
_LASTING = ("n_replays", "best_round", "best_loss")  # of a fit's record, from one tree to the next
_NO_ROWS, _NO_MARGINS = np.empty(0, np.float32), np.empty((0, 0), np.float32)


class Training:
    """Trains one recipe on one fold's bins, and keeps the margins of all its rows.

    Threads each grow the same trees, and divide only the screening of columns.

    The last held-out rows are those of the `watched` labels, and start from their base margins.
    With a `metric` on the very last, it stops after the recipe's patience, and its margins are its
    best round's. If it `keeps` its trees, they collect in `trees`.
    """

    def __init__(
        self,
        recipe: Recipe,
        labels: Labels,
        bins: Bins,
        names: tuple[str, ...] | None = None,
        n_threads: int = 1,
        metric: StoppingMetric | None = None,
        watched: Sequence[Labels] = (),
        keeps: bool = False,
    ) -> None:
        self._recipe, self._metric = recipe, metric
        self._n_train, self._n_outputs = bins.shape.n_train, labels.n_outputs
        self._n_trees, self._pace = 0, Pace()
        self.trees: list[SavedTrees] = []
        self.intercept = intercept(recipe, labels)
        sparse = is_sparse(bins.columns, self._n_train)
        n_threads = useful_threads(n_threads, bins.shape.n_columns, sparse)
        is_narrow = heights(bins.columns).sum() <= _FEW_CODES
        signs = _signs(recipe, bins.shape.n_columns, names)
        start = _first_margins(self.intercept.margins, labels, watched, bins.shape.n_held)
        targets = objectives.read_targets(recipe, labels)
        self._best = start.copy() if metric else _NO_MARGINS
        watch = StoppingState(_NO_ROWS, _NO_ROWS, self._best)
        if metric and metric.compiled:
            watch = StoppingState(metric.labels.y[0], metric.labels.weights, self._best)
        self._saved = workspace.new_saved_trees(recipe, bins, keeps)
        self._threads = []
        self._states: list[tuple[Record, Draws, Array]] = []
        first: Screen | None = None
        for thread in range(n_threads):
            fit = workspace.new_fit(recipe, labels, bins, signs)
            fit["thread"], fit["n_threads"] = thread, n_threads
            # Of several threads, none has all of a node's cells.
            fit["guesses"] = n_threads == 1 and not fit["constrained"] and is_narrow
            screen = workspace.new_screen(recipe, bins, n_threads, first)
            first = first or screen
            self._arrivals = screen.arrivals
            draws, margins = workspace.new_draws(recipe, bins), start.copy() if thread else start
            self._states.append((fit, draws, margins))
            self._threads.append(
                (
                    fit,
                    workspace.new_tree(recipe, bins),
                    screen,
                    workspace.new_exact(recipe, bins, signs),
                    workspace.new_replay(recipe, bins),
                    draws,
                    # All threads must run out of room at the same tree, so all save theirs.
                    workspace.new_saved_trees(recipe, bins, keeps) if thread else self._saved,
                    watch._replace(best=_NO_MARGINS) if thread else watch,
                    *(bins.columns, bins.train, bins.held, targets),
                    np.empty(2 * self._n_train * int(fit["quantile_leaves"]), np.int64),
                    np.empty((3, heights(bins.columns).max()), np.float32),
                    np.empty(
                        (objectives.N_SCRATCH + labels.n_outputs, objectives.PIECE), np.float32
                    ),
                    np.empty((labels.n_outputs, 2 * self._n_train), np.float32),
                    margins,
                    recipe.random_state % 2**32,
                )
            )
        self._fit, self._draws, self._margins = self._states[0]

    @property
    def n_replays(self) -> int:
        """Nodes that were searched again in the order of XGBoost's sums."""
        return int(self._fit["n_replays"])

    @property
    def engines(self) -> Array:
        return self._draws.engines

    @property
    def n_rounds(self) -> int:
        return self._n_trees // self._n_outputs

    @property
    def best_round(self) -> int:
        return int(self._fit["best_round"]) if self._metric else self.n_rounds

    @property
    def best_loss(self) -> float:
        return float(self._fit["best_loss"])

    @property
    def train_margins(self) -> Array:
        """A live view, shaped (outputs, rows)."""
        return (self._best if self._metric else self._margins)[:, : self._n_train]

    @property
    def held_margins(self) -> Array:
        return (self._best if self._metric else self._margins)[:, self._n_train :]

    def advance(self, n_rounds: int, on_progress: ProgressCallback, total: int) -> None:
        """Train until `n_rounds` are done, reporting progress out of `total`."""
        goal = n_rounds * self._n_outputs
        outside = self._metric if self._metric and not self._metric.compiled else None
        while self._n_trees < goal and not self._has_stopped():
            stop = (self.n_rounds + 1) * self._n_outputs if outside else goal
            for reached in self._pace.run(self._grow, self._n_trees, stop):
                self._n_trees = reached
                self._take_trees()
                on_progress(Activity.ROUNDS, self.n_rounds, total)
                if self._has_stopped():  # which may be just where a slice ends
                    break
            if outside and self._n_trees == stop:
                loss = outside.loss(self._margins[:, -outside.labels.n_rows :])
                keep_if_best(self._fit, self.n_rounds, loss, self._margins, self._best)

    def snapshot(self) -> TrainingSnapshot:
        """Return a copy of the state from which `restore` can continue this fit."""
        lasting = {name: self._fit[name].item() for name in _LASTING}
        arrays = self._margins.copy(), self._best.copy(), self._draws.engines.copy()
        return TrainingSnapshot(self._recipe, self.n_rounds, lasting, *arrays)

    def restore(self, snapshot: TrainingSnapshot) -> None:
        """Go on from where a fit of the same recipe, on the same rows, has left off."""
        self._n_trees, self._best[:] = snapshot.n_rounds * self._n_outputs, snapshot.best
        for fit, draws, margins in self._states:
            margins[:], draws.engines[:] = snapshot.margins, snapshot.engines
            for name, value in snapshot.lasting.items():
                fit[name] = value

    def _take_trees(self) -> None:
        if n_nodes := self._fit["n_saved"]:
            self.trees.append(SavedTrees(*(part[:n_nodes].copy() for part in self._saved)))
            for fit, _, _ in self._states:
                fit["n_saved"] = 0

    def _has_stopped(self) -> bool:
        patience = self._recipe.early_stopping_rounds
        return self._metric is not None and self.n_rounds - self.best_round >= patience

    def _grow(self, first: int, stop: int) -> int:
        own, *others = self._threads
        if not others:
            return int(run_trees(*own, first, stop))
        with ThreadPoolExecutor(len(others)) as pool:
            try:
                futures = [pool.submit(run_trees, *other, first, stop) for other in others]
                reached = run_trees(*own, first, stop)
            except BaseException:
                self._arrivals[0] = 2**62  # nobody waits for this thread any more
                raise
        for future in futures:
            future.result()
        return int(reached)


def _first_margins(own: Array, labels: Labels, watched: Sequence[Labels], n_held: int) -> Array:
    """The intercept, or in its place the base margins of those rows that have them."""
    margins = np.repeat(own[:, None], labels.n_rows + n_held, axis=1)
    stop = margins.shape[1]
    for each in reversed(watched):
        if each.base_margin is not None:
            margins[:, stop - each.n_rows : stop] = each.base_margin
        stop -= each.n_rows
    if labels.base_margin is not None:
        margins[:, : labels.n_rows] = labels.base_margin
    return margins


def _signs(recipe: Recipe, n_columns: int, names: tuple[str, ...] | None) -> Array:
    """Each column's monotone constraint."""
    signs = np.zeros(n_columns, np.int64)
    positions = {name: at for at, name in enumerate(names or ())}
    for key, sign in recipe.monotone_constraints:
        at = positions.get(key, n_columns) if isinstance(key, str) else key
        if at >= n_columns:
            raise UnsupportedFit(f"monotone_constraints names a column {key!r} that X lacks")
        signs[at] = sign
    return signs
