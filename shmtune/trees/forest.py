"""Random forests and extremely randomised trees. A single tree is a forest of one."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import check_array, compute_sample_weight

from shmtune.records import Activity, ProgressCallback
from shmtune.trees.ensemble import Continuation, Ensemble, Prediction
from shmtune.trees.grower import Grower, check_numbers
from shmtune.trees.kernels.routing import add_votes
from shmtune.trees.kernels.state import ALL_NODES, LEAF_VALUES
from shmtune.trees.ranking import Ranks
from shmtune.trees.recipe import (
    TREE,
    UNLIMITED,
    Array,
    Limits,
    Uncovered,
    count_trees,
    cuts_at_random,
    family_of,
)
from shmtune.trees.sklearn_private import begin_forest, begin_tree, draw_rows, finish_forest
from shmtune.trees.threads import map_in_threads

_Votes = tuple[list[Limits], Array, Array]  # limits, a table of values, and each row's place in it


class Forest(Ensemble):
    """Grows trees that are independent of each other, on any number of threads."""

    def __init__(
        self, estimators: Sequence[Any], ranks: Ranks, y: Any, weights: Any, generator: Any
    ) -> None:
        super().__init__(estimators, ranks, generator)
        self._is_single, self._classifies = family_of(self.model) == TREE, is_classifier(self.model)
        begin = begin_tree if self._is_single else begin_forest
        self._y, self._weights = begin(self.model, y, weights, ranks.n_train)
        check_numbers(self._y, self._weights)
        self._n_classes = len(self.model.classes_) if self._classifies else 1
        self._loosest_first = sorted(self.wanted, key=Limits.strictness)
        self._sizes = [max(self.wanted[limits]) for limits in self._loosest_first]
        self._local = threading.local()

    def predict(
        self,
        rows: range,
        n_threads: int,
        on_progress: ProgressCallback,
        earlier: Continuation | None = None,
    ) -> Iterator[Prediction]:
        sums = {limits: np.zeros((len(rows), self._n_classes)) for limits in self.wanted}
        n_done = self.resume(earlier, sums[self._loosest_first[0]])
        self._check_out_of_bag()
        vote = partial(self._kept_votes if n_threads > 1 else self._votes, rows)
        for n_trees, votes in enumerate(
            map_in_threads(vote, self._seeds(n_done), n_threads), n_done + 1
        ):
            for alike, values, leaves in votes:
                for limits in alike:
                    add_votes(sums[limits], values, leaves)
                    if positions := self.wanted[limits].get(n_trees):
                        continuation = Continuation(limits, n_trees, sums[limits], self.generator)
                        yield Prediction(positions, sums[limits] / n_trees, continuation)
            on_progress(Activity.ROUNDS, n_trees - n_done, count_trees(self.model) - n_done)

    def export(
        self, X: Callable[[], Any], n_threads: int, on_progress: ProgressCallback
    ) -> Iterator[tuple[int, Any]]:
        members: dict[Limits, list[Any]] = {limits: [] for limits in self.wanted}
        templates = {limits: self._template(limits) for limits in self.wanted}
        trees = map_in_threads(partial(self._members, templates), self._seeds(0), n_threads)
        for n_trees, grown in enumerate(trees, 1):
            on_progress(Activity.ROUNDS, n_trees, count_trees(self.model))
            for limits, member in grown.items():
                members[limits].append(member)
                for position in self.wanted[limits].get(n_trees, ()):
                    yield position, self._assemble(position, members[limits], X)

    def answers(self) -> dict[str, Callable[[Array], Array]]:
        if not self._classifies:
            return {"predict": lambda means: means[:, 0]}
        return {
            "predict": lambda shares: self.model.classes_.take(shares.argmax(axis=1)),
            "predict_proba": lambda shares: shares,
            "predict_log_proba": np.log,
        }

    def _seeds(self, n_done: int) -> Iterator[tuple[int, int]]:
        """Return the number and the seed of each tree that is still to grow."""
        seeds = self.generator.randint(UNLIMITED, size=count_trees(self.model))[n_done:]
        return enumerate(seeds.tolist(), n_done + 1)

    def _grow(self, number: int, seed: int, detail: int) -> Iterator[tuple[Grower, list[Limits]]]:
        """Grow one tree for all limits that want it, and yield those that read it alike."""
        grower, stream = self._sample(seed)
        wanted = sum((size >= number) << place for place, size in enumerate(self._sizes))
        for served in grower.grow(stream, wanted, detail):
            for _, alike in groupby(sorted(served, key=grower.cut), grower.cut):
                yield grower, list(alike)

    def _sample(self, seed: int) -> tuple[Grower, int]:
        """Return this thread's grower with one tree's weights, and the seed of its draws."""
        local, model = self._local, self.model
        if not hasattr(local, "grower"):
            local.grower = Grower(
                self.ranks,
                self._loosest_first,
                model.criterion,
                self._n_classes,
                cuts_at_random(model),
            )
            local.generator = np.random.RandomState(0)
            (local.grower.labels if self._classifies else local.grower.targets)[:] = self._y
            local.grower.weigh(self._weights)
        if self._is_single:
            return local.grower, seed
        if model.bootstrap:
            rows = self._draw_rows(local.generator, seed)
            weights = np.bincount(rows, minlength=len(self._y))
            if isinstance(model.class_weight, str) and model.class_weight == "balanced_subsample":
                weights = weights * compute_sample_weight("balanced", self._y, indices=rows)
            local.grower.weigh(weights)
        local.generator.seed(seed)
        return local.grower, local.generator.randint(UNLIMITED)

    def _draw_rows(self, generator: Any, seed: int) -> Array:
        generator.seed(seed)
        return draw_rows(generator, len(self._y), self.model._n_samples_bootstrap, self._weights)

    def _votes(self, rows: range, tree: tuple[int, int]) -> Iterator[_Votes]:
        """Yield views of the grower's memory, which hold until the next are asked for."""
        for grower, alike in self._grow(*tree, LEAF_VALUES):
            yield alike, grower.values[: grower.n_nodes], grower.route(alike[0], rows)

    def _kept_votes(self, rows: range, tree: tuple[int, int]) -> list[_Votes]:
        """Return copies, since sums must take the trees in order whichever thread grew them."""
        places, votes = np.arange(len(rows), dtype=np.int32), self._votes(rows, tree)
        return [(alike, values.take(leaves, axis=0), places) for alike, values, leaves in votes]

    def _check_out_of_bag(self) -> None:
        """Leave a forest to scikit-learn if that would warn of rows that every tree has drawn."""
        if self._is_single or not self.model.oob_score:
            return
        ahead, own = np.random.RandomState(0), np.random.RandomState(0)
        ahead.set_state(self.generator.get_state())
        always = np.ones(len(self._y), bool)
        for _ in range(min(map(count_trees, self.estimators))):
            rows = self._draw_rows(own, ahead.randint(UNLIMITED))
            always &= np.bincount(rows, minlength=len(always)) > 0
            if not always.any():
                return
        raise Uncovered("some rows have no out-of-bag score")

    def _template(self, limits: Limits) -> Any:
        """Return an unfitted tree with the parameters of the first estimator with these limits."""
        estimator = self.estimators[next(iter(self.wanted[limits].values()))[0]]
        if self._is_single:
            return estimator
        params = {name: getattr(estimator, name) for name in estimator.estimator_params}
        return clone(estimator.estimator).set_params(**params)

    def _members(self, templates: dict[Limits, Any], tree: tuple[int, int]) -> dict[Limits, Any]:
        members = {}
        for grower, alike in self._grow(*tree, ALL_NODES):
            for limits in alike:
                members[limits] = member = object.__new__(type(templates[limits]))
                vars(member).update(vars(templates[limits]), random_state=tree[1])
                if self._classifies:
                    member.classes_ = np.arange(self._n_classes, dtype=np.float64)
                grower.export(limits, member)
        return members

    def _assemble(self, position: int, members: list[Any], X: Callable[[], Any]) -> Any:
        fitted = self.fitted_copy(position)
        if self._is_single:
            vars(fitted).update(vars(members[0]) | vars(fitted))
            return fitted
        fitted.estimator_, fitted.estimators_ = fitted.estimator, list(members)
        if fitted.oob_score:
            options = {"dtype": np.float32, "accept_sparse": "csr", "ensure_all_finite": False}
            finish_forest(fitted, check_array(X(), **options), self._y)
        return fitted
