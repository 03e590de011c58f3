"""Trains one fit, some rounds at a time, so that it can be scored, continued and exported."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.leafwise import workspace
from shmtune.booster.sklearn import draws, interactions, recipe, sklearn_private
from shmtune.booster.sklearn.binning import Binned, Part, bin_rows
from shmtune.booster.sklearn.export import Tree, make_predictors, record_tree
from shmtune.booster.sklearn.leaves import leaf_value
from shmtune.booster.sklearn.state import FIT, NODE, Rules
from shmtune.booster.sklearn.tree import add_leaves, grow_tree
from shmtune.booster.state import Array
from shmtune.records import Activity, Params, ProgressCallback

_NO_MARGINS = np.empty(0)


@dataclass
class Snapshot:
    """Holds all that changes from one round of a fit to the next."""

    seeds: tuple[int, int]
    margins: Array  # [output][row of the bins]
    stream: Array
    trees: list[Tree] | None  # unless they are not kept
    scores: tuple[list[float], list[float]]  # of the training and the validation rows
    n_rounds: int = 0
    has_stopped: bool = False
    best_round: int = 0
    best_margins: Array | None = None


class Training:
    """Trains one estimator on binned rows. It stops early where the estimator's own fit would.

    With `keeps_best`, margins and exports are those of the round with the best validation score.
    """

    _rules: Rules

    def __init__(
        self,
        estimator: Any,
        binned: Binned,
        seeds: tuple[int, int],
        keeps_trees: bool = False,
        keeps_best: bool = False,
    ) -> None:
        if binned.seed not in (None, seeds[0]):
            raise UnsupportedFit("the rows were binned with another seed")
        self.model = model = copy.copy(estimator)
        self._params, self._binned, self._keeps_best = set(vars(model)), binned, keeps_best
        vars(model).update(binned.learnt)
        model.do_early_stopping_ = recipe.stops_early(model, len(binned.order), binned.has_X_val)
        self._loss, start = sklearn_private.begin_fit(
            model, binned.train, seeds[0], binned.has_X_val
        )
        self._n_train = n_train = len(binned.train.y)
        self._n_fitted = n_train + (0 if binned.validation is None else len(binned.validation.y))
        self._allocate(seeds[1], keeps_trees)
        margins = np.repeat(start[:, None], binned.bins.shape.n_train, axis=1)
        scores = model.train_score_, model.validation_score_
        self._now = Snapshot(
            seeds, margins, self._rules.stream, [] if keeps_trees else None, scores
        )
        self._gradients = np.empty((len(start), n_train), np.float32)
        self._hessians = np.ones_like(self._gradients)
        if model.do_early_stopping_:
            self._monitor = sklearn_private.Monitor(
                model, binned.train, binned.validation, keeps_trees
            )
            self._score()

    @property
    def n_kept(self) -> int:
        """The number of rounds that predictions come from."""
        return self._now.best_round if self._keeps_best else self._now.n_rounds

    def test_margins(self) -> Array:
        """Return a copy of the test rows' margins, shaped (rows, outputs)."""
        return self._kept_margins()[:, self._n_fitted :].copy().T

    def given_margins(self) -> Array:
        """Return those of the rows that `fit` was given, its own validation rows among them."""
        return self._kept_margins().take(self._binned.order, axis=1).T

    def advance(self, n_rounds: int, on_progress: ProgressCallback) -> None:
        """Train until there are `n_rounds`, or until the fit stops early."""
        now = self._now
        while now.n_rounds < n_rounds and not now.has_stopped:
            self._write_gradients()
            for g, h, margins in zip(self._gradients, self._hessians, now.margins, strict=True):
                self._add_tree(g, h, margins)
            now.n_rounds += 1
            if self.model.do_early_stopping_:
                self._score()
            on_progress(Activity.ROUNDS, now.n_rounds, self.model.max_iter)
        if not np.isfinite(now.margins).all():
            raise UnsupportedFit("the predictions overflow; lower learning_rate, or scale y down")

    def snapshot(self) -> Snapshot:
        """Return a copy of the state from which `go_on_from` can continue this fit."""
        return copy.deepcopy(self._now)

    def go_on_from(self, earlier: Snapshot, n_rounds: int) -> None:
        """Take over a fit of this estimator on these rows, if it leads to one with `n_rounds`."""
        now = self._now
        has_trees = (earlier.trees is None) == (now.trees is None)
        if earlier.seeds == now.seeds and earlier.n_rounds <= n_rounds and has_trees:
            self._now = now = copy.deepcopy(earlier)
            self._rules = self._rules._replace(stream=now.stream)
            self.model.train_score_, self.model.validation_score_ = now.scores

    def export(self, estimator: Any) -> None:
        """Leave an unfitted estimator as its own fit of this many rounds would."""
        now, own = self._now, vars(self.model)
        assert now.trees is not None
        n_outputs, thresholds = len(now.margins), self._binned.thresholds_by_column()
        trees = make_predictors(now.trees[: self.n_kept * n_outputs], self._binned)
        rounds = [trees[first : first + n_outputs] for first in range(0, len(trees), n_outputs)]
        generator = draws.generator_of(now.stream, now.seeds[1])
        vars(estimator).update({name: own[name] for name in own if name not in self._params})
        sklearn_private.finish_fit(estimator, thresholds, rounds, generator)

    def _allocate(self, seed: int, keeps_trees: bool) -> None:
        model, bins = self.model, self._binned.bins
        limits = recipe.limits_of(model, self._n_train, self._loss.constant_hessian)
        fit, self._grower, self._screen = workspace.allocate(bins, self._n_train, limits, FIT, NODE)
        fit["learning_rate"], fit["max_features"] = model.learning_rate, model.max_features
        fit["max_depth"] = min(int(model.max_depth or self._n_train), self._n_train)
        fit["max_bins"], fit["is_recorded"], self._fit = model.max_bins, keeps_trees, fit
        signs, sets = sklearn_private.read_constraints(model)
        self._has_categories = bool(bins.columns["categorical"].any())
        places, next_states = interactions.tabulate(sets, len(signs))
        fit["drawn_share"] = model.max_features * np.mean(places >= 0)
        fit["since_1_10"] = sklearn_private.SINCE_1_10
        fit["sums_root_by_row"] = sklearn_private.SUMS_ROOT_BY_ROW
        is_sorted = fit["since_1_10"] and model.max_features < 1  # as it sorts the drawn columns
        self._rules = Rules(
            signs,
            places,
            np.indices(places.shape, np.int32)[1].copy() if is_sorted else places,
            next_states,
            stream=draws.stream_of(np.random.default_rng(seed)),
            drawn=np.zeros(len(signs) + 1, np.bool_),
            shuffled=np.zeros(len(signs), np.int64),
            heap=np.zeros(limits.max_leaves + 1, np.int64),
            sums=np.zeros(256),
            codes=np.zeros(256, np.int64),
            order=np.zeros(256, np.int64),
        )

    def _kept_margins(self) -> Array:
        return self._now.margins if self._now.best_margins is None else self._now.best_margins

    def _write_gradients(self) -> None:
        (y, weights), margins = self._binned.train, self._now.margins[:, : self._n_train].T
        if self._loss.constant_hessian:
            self._loss.gradient(y, margins, weights, self._gradients.T)
        else:
            self._loss.gradient_hessian(y, margins, weights, self._gradients.T, self._hessians.T)

    def _add_tree(self, g: Array, h: Array, margins: Array) -> None:
        fit, grower = self._fit, self._grower
        is_smooth = self._loss.differentiable
        grow_tree(
            fit, grower, self._screen, self._rules, g, h, margins if is_smooth else _NO_MARGINS
        )
        if not is_smooth:
            self._set_leaves(margins)
            add_leaves(fit, grower, margins)
        if self._now.trees is not None:
            sets = grower.sets if self._has_categories else None
            self._now.trees.append(record_tree(grower.nodes[: fit["n_nodes"]], sets))

    def _set_leaves(self, margins: Array) -> None:
        model, nodes = self.model, self._grower.nodes[: self._fit["n_nodes"]]
        (y, weights), leaves = self._binned.train, np.flatnonzero(nodes["left"] == 0)
        quantile = float(model.quantile) if model.loss == "quantile" else None
        residuals, values = y - margins[: self._n_train], []
        spans = nodes["start"][leaves, 0].tolist(), nodes["stop"][leaves, 0].tolist()
        for start, stop in zip(*spans, strict=True):
            rows = self._grower.rows[start:stop]
            own = None if weights is None else weights.take(rows)
            values.append(leaf_value(residuals.take(rows), own, quantile))
        nodes["value"][leaves] = model.learning_rate * np.array(values)

    def _score(self) -> None:
        now = self._now
        train, validation = (
            now.margins.T[: self._n_train],
            now.margins.T[self._n_train : self._n_fitted],
        )
        now.has_stopped = self._monitor.should_stop(train, validation)
        if self._keeps_best and now.n_rounds:
            scores = now.scores[1]
            if np.isnan(scores[-1]):
                raise UnsupportedFit("a score on the rows for early stopping is NaN")
            if not now.best_round or scores[-1] > scores[now.best_round]:
                now.best_round, now.best_margins = now.n_rounds, now.margins.copy()


def fit_estimator(
    estimator: Any,
    X: Any,
    y: Any,
    params: Params,
    random_state: Any,
    on_progress: ProgressCallback,
    check: Callable[[Any, Binned], None] = lambda *_: None,
) -> None:
    """Leave a covered estimator as its own `fit` would. If this raises, it is untouched."""
    seeds = sklearn_private.draw_seeds(random_state)
    binned = bin_rows(estimator, Part(X), y, params, seeds[0], on_progress=on_progress)
    check(estimator, binned)
    training = Training(estimator, binned, seeds, keeps_trees=True)
    training.advance(estimator.max_iter, on_progress)
    training.export(estimator)
