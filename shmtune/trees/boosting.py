"""Gradient boosting. Gradients and losses come from scikit-learn's own loss objects."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.tree import DecisionTreeRegressor

from shmtune.records import Activity, ProgressCallback
from shmtune.trees.ensemble import Continuation, Ensemble, Prediction
from shmtune.trees.grower import Grower, check_numbers
from shmtune.trees.kernels.state import ALL_NODES, LEAF_VALUES, SHAPE
from shmtune.trees.leaves import fit_leaves
from shmtune.trees.ranking import Ranks
from shmtune.trees.recipe import SHARING, UNLIMITED, Array, Uncovered, count_trees
from shmtune.trees.sklearn_private import (
    BOOSTING_HAS_CRITERION,
    begin_boosting,
    draw_mask,
    set_huber_delta,
)

_TREE_PARAMS = (*SHARING, "max_features", "min_samples_leaf", "min_weight_fraction_leaf")


class BoostedTrees(Ensemble):
    """Grows one round after another, and keeps every row's raw prediction."""

    def __init__(
        self, estimators: Sequence[Any], ranks: Ranks, y: Any, weights: Any, generator: Any
    ) -> None:
        super().__init__(estimators, ranks, generator)
        shape = ranks.n_train, ranks.n_columns
        self._y, self._weights, start = begin_boosting(self.model, y, weights, shape)
        check_numbers(self._y, self._weights)
        ((self._limits, self._sizes),) = self.wanted.items()
        self._loss, self._raw = self.model._loss, np.repeat(start, ranks.n_rows, axis=0)
        self._criterion = self.model.criterion if BOOSTING_HAS_CRITERION else "squared_error"
        self._grower = Grower(ranks, {self._limits: 1}, self._criterion, 1)
        self._grower.weigh(self._weights)

    def predict(
        self,
        rows: range,
        n_threads: int,
        on_progress: ProgressCallback,
        earlier: Continuation | None = None,
    ) -> Iterator[Prediction]:
        n_done, n_rounds = self.resume(earlier, self._raw), count_trees(self.model)
        if earlier and n_done:
            self.generator = earlier.generator
        for number in range(n_done + 1, n_rounds + 1):
            self._add_round(self._draw_sample(), None)
            on_progress(Activity.ROUNDS, number - n_done, n_rounds - n_done)
            if positions := self._sizes.get(number):
                continuation = Continuation(self._limits, number, self._raw, self.generator)
                yield Prediction(positions, self._raw[rows.start : rows.stop], continuation)

    def export(
        self, X: Callable[[], Any], n_threads: int, on_progress: ProgressCallback
    ) -> Iterator[tuple[int, Any]]:
        model, n_rounds = self.model, count_trees(self.model)
        params = {name: getattr(model, name) for name in _TREE_PARAMS}
        params["criterion"] = self._criterion
        for index in range(n_rounds):
            sample, trees = self._draw_sample(), model.estimators_[index]
            if sample is not None and not index:
                previous = self._mean_loss(~sample)
            trees[:] = [DecisionTreeRegressor(random_state=self.generator, **params) for _ in trees]
            self._add_round(sample, trees)
            model.train_score_[index] = self._mean_loss(slice(None) if sample is None else sample)
            if sample is not None:
                model.oob_scores_[index] = loss = self._mean_loss(~sample)
                model.oob_improvement_[index], previous = previous - loss, loss
            on_progress(Activity.ROUNDS, index + 1, n_rounds)
            for position in self._sizes.get(index + 1, ()):
                yield position, self._assemble(position, index + 1)

    def answers(self) -> dict[str, Callable[[Array], Array]]:
        if not is_classifier(self.model):
            return {"predict": np.ravel}

        def decisions(raw: Array) -> Array:
            return raw.ravel() if raw.shape[1] == 1 else raw

        def classes(raw: Array) -> Array:
            codes = (raw[:, 0] >= 0).astype(int) if raw.shape[1] == 1 else raw.argmax(axis=1)
            return self.model.classes_[codes]

        return {
            "predict": classes,
            "decision_function": decisions,
            "predict_proba": lambda raw: self._loss.predict_proba(decisions(raw)),
            "predict_log_proba": lambda raw: np.log(self._loss.predict_proba(decisions(raw))),
        }

    def _draw_sample(self) -> Array | None:
        """Return which rows the next round learns from, or None for all."""
        if self.model.subsample >= 1:
            return None
        n_rows = len(self._y)
        sample = draw_mask(n_rows, max(1, int(self.model.subsample * n_rows)), self.generator)
        if not self._weights[~sample].any():
            raise Uncovered("all the rows outside a round's subsample have a weight of 0")
        self._grower.weigh(self._weights * sample)
        return sample

    def _add_round(self, sample: Array | None, trees: Array | None) -> None:
        """Add one tree for each output to every row's raw prediction, and export it to `trees`."""
        grower, limits, y, loss = self._grower, self._limits, self._y, self._loss
        raw, refits = self._raw[: len(y)], self.model.loss != "squared_error"
        if self.model.loss == "huber":
            set_huber_delta(loss, y, raw, self._weights)
        residuals = -loss.gradient(y_true=y, raw_prediction=raw).reshape(raw.shape)
        check_numbers(residuals, None)
        rows = slice(len(y)) if sample is None else np.flatnonzero(sample)
        detail = ALL_NODES if trees is not None else SHAPE if refits else LEAF_VALUES
        for output in range(raw.shape[1]):
            grower.aim(residuals[:, output])
            next(grower.grow(self.generator.randint(UNLIMITED), 0, detail))
            leaves = grower.route(limits, range(len(self._raw)))
            values = grower.values[: grower.n_nodes, 0]
            if refits:
                own_y = (y == output).astype(np.float64) if loss.is_multiclass else y
                given = leaves, own_y, residuals[:, output], raw[:, output], self._weights
                fit_leaves(self.model, values, *(each[rows] for each in given))
            self._raw[:, output] += (self.model.learning_rate * values).take(leaves)
            if trees is not None:
                grower.export(limits, trees[output])

    def _mean_loss(self, rows: Any) -> float:
        is_halved = self.model.loss == "squared_error" or (
            self.model.loss == "log_loss" and not self._loss.is_multiclass
        )
        raw = self._raw[: len(self._y)][rows]
        return (1 + is_halved) * self._loss(self._y[rows], raw, self._weights[rows])

    def _assemble(self, position: int, n_rounds: int) -> Any:
        fitted, is_last = self.fitted_copy(position), n_rounds == count_trees(self.model)
        for name in {"estimators_", "train_score_", "oob_scores_", "oob_improvement_"} & {
            *vars(fitted)
        }:
            setattr(fitted, name, getattr(fitted, name)[:n_rounds].copy())
        if self.model.subsample < 1:
            fitted.oob_score_ = fitted.oob_scores_[-1]
        fitted._rng = self.generator if is_last else copy.deepcopy(self.generator)
        fitted.n_estimators_ = n_rounds
        return fitted
