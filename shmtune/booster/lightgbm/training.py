"""Trains one fit, some rounds at a time, so that it can be scored, exported and continued."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shmtune.booster.allocation import heights
from shmtune.booster.leafwise.workspace import allocate
from shmtune.booster.lightgbm import objectives, sampling, state
from shmtune.booster.lightgbm.binning import FitRows
from shmtune.booster.lightgbm.labels import Labels
from shmtune.booster.lightgbm.medians import has_older_median
from shmtune.booster.lightgbm.recipe import L1, Recipe
from shmtune.booster.lightgbm.rounds import run_trees
from shmtune.booster.lightgbm.state import Rules
from shmtune.booster.lightgbm.stopping import StoppingMetric
from shmtune.booster.pacing import Pace
from shmtune.booster.state import Array
from shmtune.records import Activity, ProgressCallback

_LASTING = ("n_sampled", "n_fruitful", "n_stored")  # of a fit's record, between rounds
EXPORTED_NODE = np.dtype(
    [(name, np.int32) for name in ("left", "leaf", "column", "cut", "missing_left")]
    + [(name, state.NODE[name]) for name in ("size", "h", "value", "gain")]
)


@dataclass(frozen=True)
class GrownTree:
    """Holds a tree's nodes, and by node the codes that go left if a column has categories."""

    nodes: bytes  # of `EXPORTED_NODE`
    sets: Array | None


@dataclass
class _Best:
    """LightGBM predicts with as many of the rounds that it has stored as the best one's number."""

    margins: Array
    round: int = 0
    loss: float = math.inf


@dataclass(frozen=True)
class TrainingSnapshot:
    """Holds all that a later fit of the same recipe, on the same rows, needs to go on."""

    recipe: Recipe
    n_rounds: int
    lasting: dict[str, int]
    arrays: tuple[Array, ...]
    best: _Best | None
    trees: list[GrownTree] | None = field(repr=False)


class Training:
    """Trains one recipe on one fold, and keeps the margins of all its rows.

    With a `metric`, it stops after the recipe's patience, and its margins are its best round's.
    If it `records`, it keeps the trees that LightGBM would store.
    """

    def __init__(
        self,
        recipe: Recipe,
        labels: Labels,
        rows: FitRows,
        metric: StoppingMetric | None = None,
        records: bool = False,
    ) -> None:
        self._recipe, self._rows, self._metric = recipe, rows, metric
        self._n_outputs, self._n_trees, self._pace = labels.n_outputs, 0, Pace()
        self.trees: list[GrownTree] | None = [] if records else None
        limits = recipe.limits(rows.n_train, labels.weights is not None)
        self._fit, self._grower, self._screen = allocate(
            rows.bins, rows.n_train, limits, state.FIT, state.NODE
        )
        self._grower.chosen[:] = False
        self._exported = self._grower.nodes[list(EXPORTED_NODE.names or ())]  # a view
        self._has_sets = bool(self._grower.columns["categorical"].any())
        self._describe(labels)
        self._rules = self._new_rules(labels)
        # LightGBM draws columns once before the first tree.
        n_drawn = int(self._fit["n_drawn_columns"])
        sampling.mark_subset(self._rules.column_stream, self._rules.drawn, n_drawn)
        self.first_scores = [0.0] * labels.n_outputs
        if recipe.boost_from_average:
            self.first_scores = objectives.first_scores(labels)
        self._margins = np.repeat(np.array(self.first_scores)[:, None], self._fit["n_rows"], axis=1)
        self._best = _Best(self._margins.copy()) if metric else None

    @property
    def n_rounds(self) -> int:
        """The rounds that were attempted."""
        return self._n_trees // self._n_outputs

    @property
    def n_stored(self) -> int:
        """The rounds that LightGBM would keep."""
        return int(self._fit["n_stored"])

    @property
    def best_round(self) -> int:
        return self._best.round if self._best else self.n_rounds

    def margins(self) -> Array:
        """Return what a model would now predict for every row, shaped (outputs, rows)."""
        margins, altered = (self._best.margins if self._best else self._margins), self._rows.altered
        n_rows = margins.shape[1] - len(altered)
        own = margins[:, :n_rows].copy()
        own[:, altered] = margins[:, n_rows:]
        return own

    def advance(self, n_rounds: int, on_progress: ProgressCallback, total: int) -> None:
        """Train until `n_rounds` are attempted, reporting progress out of `total`."""
        for reached in self._pace.run(self._grow, self._n_trees, n_rounds * self._n_outputs):
            on_progress(Activity.ROUNDS, reached // self._n_outputs, total)

    def snapshot(self) -> TrainingSnapshot:
        """Return a copy of the state from which `restore` can continue this fit."""
        return TrainingSnapshot(
            self._recipe,
            self.n_rounds,
            {name: int(self._fit[name]) for name in _LASTING},
            tuple(array.copy() for array in self._lasting_arrays()),
            self._best and replace(self._best),
            None if self.trees is None else self.trees[:],
        )

    def restore(self, snapshot: Any, n_rounds: int) -> None:
        """Go on from a snapshot, if it is of this fit and has no more than `n_rounds`."""
        if not isinstance(snapshot, TrainingSnapshot) or snapshot.recipe != self._recipe:
            return
        if snapshot.n_rounds > n_rounds or (snapshot.trees is None) != (self.trees is None):
            return
        for array, saved in zip(self._lasting_arrays(), snapshot.arrays, strict=True):
            array[:] = saved
        for name, value in snapshot.lasting.items():
            self._fit[name] = value
        self._n_trees = snapshot.n_rounds * self._n_outputs
        self._best = snapshot.best and replace(snapshot.best)
        self.trees = None if snapshot.trees is None else snapshot.trees[:]

    def _lasting_arrays(self) -> tuple[Array, ...]:
        sample = self._grower.sample[: self._rows.n_train if self._recipe.bagging_freq else 0]
        return self._margins, sample, self._rules.row_streams, self._rules.column_stream

    def _describe(self, labels: Labels) -> None:
        fit, recipe = self._fit, self._recipe
        for name in (vars(recipe).keys() & set(fit.dtype.names)) - {"objective"}:
            fit[name] = getattr(recipe, name)
        fit["objective"], fit["weighted"] = labels.objective, labels.weights is not None
        fit["older_median"] = has_older_median(labels.weights)
        fit["class_weights"] = objectives.class_weights(recipe, labels)
        n_drawn = sampling.count_columns(len(self._rows.usable), recipe.feature_fraction)
        fit["n_sampled"], fit["n_drawn_columns"] = self._rows.n_train, n_drawn

    def _new_rules(self, labels: Labels) -> Rules:
        recipe, grower, n_train = self._recipe, self._grower, self._rows.n_train
        height = int(heights(grower.columns).max())
        n_keys = max(height, labels.n_outputs, n_train * (labels.objective == L1))
        gradients = grower.pairs[None]
        if labels.n_outputs > 1:
            gradients = np.empty((labels.n_outputs, 2 * n_train), np.float32)
        return Rules(
            y=labels.y,
            weights=np.ones(n_train, np.float32) if labels.weights is None else labels.weights,
            gradients=gradients,
            row_streams=sampling.new_streams(recipe.bagging_seed, -(-n_train // sampling.BLOCK)),
            column_stream=sampling.new_streams(recipe.feature_fraction_seed),
            usable=self._rows.usable,
            drawn=np.zeros(len(self._rows.usable), np.bool_),
            access=np.zeros(grower.places.shape, np.uint8),
            ancestors=np.zeros(len(grower.nodes), np.int64),
            keys=np.zeros(n_keys),
            order=np.zeros(n_keys, np.int64),
            members=np.zeros(height, np.int64),
        )

    def _grow(self, first: int, stop: int) -> int:
        while first < stop and not self._has_stopped():
            goal = stop
            if self.trees is not None:
                goal = first + 1
            elif self._metric:
                goal = min(stop, (self.n_rounds + 1) * self._n_outputs)
            parts = self._fit, self._grower, self._screen, self._rules, self._margins
            first = self._n_trees = run_trees(*parts, first, goal)
            if self.trees is not None:
                self.trees.append(self._copy_tree())
            if first % self._n_outputs == 0:
                self._end_round()
        return first

    def _has_stopped(self) -> bool:
        return self._best is not None and self.n_rounds - self._best.round >= self._recipe.patience

    def _copy_tree(self) -> GrownTree:
        n_nodes = int(self._fit["n_nodes"])
        sets = self._grower.sets[:n_nodes].copy() if self._has_sets else None
        return GrownTree(self._exported[:n_nodes].astype(EXPORTED_NODE).tobytes(), sets)

    def _end_round(self) -> None:
        if self.trees is not None:
            del self.trees[self.n_stored * self._n_outputs :]
        if self._metric and (best := self._best):
            loss = self._metric.loss(self._margins)
            if loss < best.loss or not best.round:
                best.round, best.loss = self.n_rounds, loss
            if self.n_stored <= best.round:
                best.margins = self._margins.copy()
