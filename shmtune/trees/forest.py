"""Random forests and extremely randomised trees. A single tree is a forest of one."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import check_array

from shmtune.records import Activity, ProgressCallback
from shmtune.trees.ensemble import Continuation, Ensemble, Prediction
from shmtune.trees.grower import Grower, check_numbers
from shmtune.trees.kernels.state import ALL_NODES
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
from shmtune.trees.sklearn_private import (
    DRAWS_ROWS_BY_WEIGHT,
    begin_forest,
    begin_tree,
    describe_bootstrap,
    draw_rows,
    finish_forest,
    weigh_bootstrap,
)
from shmtune.trees.threads import map_in_threads

_Voted = tuple[int, list[Limits]]  # a number of trees, and limits whose sums have just reached it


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
        loosest_first = sorted(self.wanted, key=Limits.strictness)
        self._sizes = {limits: max(self.wanted[limits]) for limits in loosest_first}
        self._bootstraps = not self._is_single and self.model.bootstrap
        by_class = self.model.class_weight if self._bootstraps else None
        self._rebalances = isinstance(by_class, str) and by_class == "balanced_subsample"
        is_scaled = self._bootstraps and self._weights is not None and not DRAWS_ROWS_BY_WEIGHT
        self._weighs_each_tree = self._rebalances or is_scaled  # or else the kernels draw the rows
        self._local = threading.local()

    def predict(
        self,
        rows: range,
        n_threads: int,
        on_progress: ProgressCallback,
        earlier: Continuation | None = None,
    ) -> Iterator[Prediction]:
        sums = np.zeros((len(self._sizes), len(rows), self._n_classes))
        n_done, by_limits = self.resume(earlier, sums[0]), dict(zip(self._sizes, sums, strict=True))
        self._check_out_of_bag()
        seeds = self._draw_seeds()
        if n_threads > 1 and len(seeds) > n_done + 1:
            votes = self._vote_in_threads(seeds, n_done, rows, sums, n_threads)
        else:
            votes = self._vote(seeds, n_done, rows, sums)
        for n_trees, voted in votes:
            for limits in voted:
                if positions := self.wanted[limits].get(n_trees):
                    continuation = Continuation(limits, n_trees, by_limits[limits], self.generator)
                    yield Prediction(positions, by_limits[limits] / n_trees, continuation)
            on_progress(Activity.ROUNDS, n_trees - n_done, len(seeds) - n_done)

    def export(
        self, X: Callable[[], Any], n_threads: int, on_progress: ProgressCallback
    ) -> Iterator[tuple[int, Any]]:
        members: dict[Limits, list[Any]] = {limits: [] for limits in self.wanted}
        templates = {limits: self._template(limits) for limits in self.wanted}
        seeds = enumerate(self._draw_seeds().tolist())
        trees = map_in_threads(partial(self._members, templates), seeds, n_threads)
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

    def _draw_seeds(self) -> Array:
        return self.generator.randint(UNLIMITED, size=count_trees(self.model))

    def _grower(self, seed: int) -> Grower:
        """Return this thread's grower, ready for the tree of a seed."""
        local, model = self._local, self.model
        if not hasattr(local, "grower"):
            options = model.criterion, self._n_classes, cuts_at_random(model), not self._is_single
            local.grower = Grower(self.ranks, self._sizes, *options)
            local.grower.aim(self._y)
            if not self._bootstraps:
                local.grower.weigh(self._weights)
            elif not self._weighs_each_tree:
                local.grower.bootstrap(*describe_bootstrap(model, self._weights))
            else:
                local.generator = np.random.RandomState(0)  # it is quicker to seed than to make
        if self._weighs_each_tree:
            local.generator.seed(seed)
            rows = draw_rows(model, local.generator, self._weights)
            local.grower.weigh(weigh_bootstrap(rows, self._y, self._weights, self._rebalances))
        return local.grower

    def _vote(self, seeds: Array, n_done: int, rows: range, sums: Array) -> Iterator[_Voted]:
        """Add up the trees that follow the first `n_done`, and pause at each wanted size."""
        ends = {size for sizes in self.wanted.values() for size in sizes if size > n_done}
        ends |= {*range(n_done + 1, len(seeds) * self._weighs_each_tree)}
        for start, end in pairwise([n_done, *sorted(ends)]):
            yield from self._grower(seeds[start]).vote(seeds[start:end], start, rows, sums)

    def _vote_in_threads(
        self, seeds: Array, n_done: int, rows: range, sums: Array, n_threads: int
    ) -> Iterator[_Voted]:
        """Do what `_vote` does. The sums take the trees in order, whichever thread grew them."""

        def vote_alone(index: int) -> Array:
            own = np.zeros_like(sums)
            deque(self._grower(seeds[index]).vote(seeds[index : index + 1], index, rows, own), 0)
            return own

        trees = map_in_threads(vote_alone, range(n_done, len(seeds)), n_threads)
        for n_trees, votes in enumerate(trees, n_done + 1):
            sums += votes
            yield n_trees, list(self._sizes)

    def _check_out_of_bag(self) -> None:
        """Leave a forest to scikit-learn if that would warn of rows that every tree has drawn."""
        if self._is_single or not self.model.oob_score:
            return
        ahead, own = np.random.RandomState(0), np.random.RandomState(0)
        ahead.set_state(self.generator.get_state())
        always = np.ones(len(self._y), bool)
        for _ in range(min(map(count_trees, self.estimators))):
            own.seed(ahead.randint(UNLIMITED))
            rows = draw_rows(self.model, own, self._weights)
            always &= np.bincount(rows, minlength=len(always)) > 0
            if not always.any():
                return
        raise Uncovered(
            "every tree draws some of the same rows, so these have no out-of-bag score; raise"
            " n_estimators"
        )

    def _template(self, limits: Limits) -> Any:
        """Return an unfitted tree with the parameters of the first estimator with these limits."""
        estimator = self.estimators[next(iter(self.wanted[limits].values()))[0]]
        if self._is_single:
            return estimator
        params = {name: getattr(estimator, name) for name in estimator.estimator_params}
        return clone(estimator.estimator).set_params(**params)

    def _members(self, templates: dict[Limits, Any], tree: tuple[int, int]) -> dict[Limits, Any]:
        n_done, seed = tree
        members, grower = {}, self._grower(seed)
        for served in grower.grow(seed, n_done, ALL_NODES):
            for limits in served:
                members[limits] = member = object.__new__(type(templates[limits]))
                vars(member).update(vars(templates[limits]), random_state=seed)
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
