"""What forests and boosting have in common, as seen by those who use the engine."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import get_tags

from shmtune.records import ProgressCallback
from shmtune.trees.ranking import Ranks
from shmtune.trees.recipe import Array, Limits, Uncovered, count_trees
from shmtune.trees.sklearn_private import SETS_MISSING_ASIDE, check_missing_noticed


class Continuation(NamedTuple):
    """All that lets a fit go on to more trees."""

    limits: Limits
    n_trees: int
    sums: Array
    generator: np.random.RandomState


class Prediction(NamedTuple):
    """What some equal estimators predict. It holds only until the next one is asked for."""

    positions: list[int]
    outputs: Array  # for each row that was asked for; `Ensemble.answers` turns them into answers
    continuation: Continuation  # good if there was only one estimator


class Ensemble(ABC):
    """Fits estimators that differ only in their number of trees and, in forests, in `SHARING`.

    The estimators are left as they are. `generator` stands for the `random_state` of them all.
    """

    def __init__(self, estimators: Sequence[Any], ranks: Ranks, generator: Any) -> None:
        if (ranks.missing >= 0).any() and not get_tags(estimators[0]).input_tags.allow_nan:
            raise Uncovered("X holds NaN, which the estimator rejects")
        if SETS_MISSING_ASIDE:
            check_missing_noticed(ranks)
        self.estimators, self.ranks, self.generator = estimators, ranks, generator
        self.model = copy.copy(max(estimators, key=count_trees))  # learns what all have in common
        self._given = dict(vars(self.model))
        self.wanted: dict[Limits, dict[int, list[int]]] = {}  # positions by limits and size
        for position, estimator in enumerate(estimators):
            limits = Limits.of(estimator, ranks.n_train, ranks.n_columns)
            sizes = self.wanted.setdefault(limits, {})
            sizes.setdefault(count_trees(estimator), []).append(position)

    @abstractmethod
    def predict(
        self,
        rows: range,
        n_threads: int,
        on_progress: ProgressCallback,
        earlier: Continuation | None = None,
    ) -> Iterator[Prediction]:
        """Yield each estimator's outputs as soon as it has its trees, which are not kept."""

    @abstractmethod
    def export(
        self, X: Callable[[], Any], n_threads: int, on_progress: ProgressCallback
    ) -> Iterator[tuple[int, Any]]:
        """Yield each estimator's position and a fitted copy, which shares trees with the others.

        `X` returns the training rows, which out-of-bag scores need.
        """

    @abstractmethod
    def answers(self) -> dict[str, Callable[[Array], Array]]:
        """Return the estimators' prediction methods by name, as functions of the outputs."""

    def fitted_copy(self, position: int) -> Any:
        fitted = copy.copy(self.estimators[position])
        learnt = vars(self.model).keys() - self._given.keys()
        vars(fitted).update(
            (name, value) for name, value in vars(self.model).items() if name in learnt
        )
        return fitted

    def resume(self, earlier: Continuation | None, sums: Array) -> int:
        """Go on from `earlier` if it is of this very fit, and return its number of trees."""
        if earlier is None or len(self.estimators) > 1 or earlier.limits not in self.wanted:
            return 0
        if earlier.n_trees >= count_trees(self.model) or earlier.sums.shape != sums.shape:
            return 0
        sums[:] = earlier.sums
        return earlier.n_trees
