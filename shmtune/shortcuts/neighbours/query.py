"""KNeighborsClassifier and KNeighborsRegressor: one query at the largest k serves every k.

Which of two equally distant neighbours a query keeps depends on its k. So where a tie could change
a prediction, those rows alone are asked again with the candidate's own k.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import groupby
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import clone, is_classifier

from shmtune.folds.fold import Fold, Stage
from shmtune.folds.problem import count_bytes
from shmtune.folds.sklearn_private import (
    NEIGHBOURS_NEED_NUMBERS,
    has_valid_params,
    searches_by_tree,
    take_rows,
)
from shmtune.records import Activity, Params, ProgressCallback
from shmtune.shortcuts import footprint
from shmtune.shortcuts.cached_predictor import Side
from shmtune.shortcuts.candidate_groups import (
    INVALID,
    NEEDS_ESTIMATOR,
    NO_ROOM,
    CandidateGroup,
    KnownEstimators,
    is_one_of,
)
from shmtune.shortcuts.contract import Declined, Fitted, Group, Method, Refusal, Setting
from shmtune.shortcuts.neighbours.screen import MANHATTAN, MOST_COLUMNS, may_screen, screened
from shmtune.shortcuts.neighbours.ties import TIED, Ties, ask_again
from shmtune.shortcuts.neighbours.votes import FEW_CLASSES, Nearest, Voter

# A tree prunes by the triangle inequality, so with other measures its answers depend on k.
METRICS = ("minkowski", "euclidean", "l2", "manhattan", "cityblock", "l1", "chebyshev", "cosine")
JOB_SIZES = 4  # values of k in one job, each of which may need a query of its own
JOB_SIZES_FOR_LABELS = 16  # which seldom do


class Found(NamedTuple):
    """The answers to one query."""

    sides: dict[Side, Nearest]
    slack: float  # within which distances count as tied; brute force compares them exactly


class Query(Stage):
    label = "querying"
    reusable = True

    def __init__(self, related: CandidateGroup, setting: Setting) -> None:
        self._sizes = sorted({int(params["n_neighbors"]) for params in related.params})
        self._template = related.template().set_params(n_jobs=None)
        self._sides = (Side.TEST, Side.TRAIN) if setting.train_scores else (Side.TEST,)
        self.key = ("neighbours", related.key, tuple(self._sizes))
        n_rows = footprint.scored_rows(setting)
        self.nbytes = 16 * n_rows * (self._sizes[-1] + 2)
        self.as_plain = _query_bytes(self._template, setting)
        self.scratch = 2 * self.nbytes + self.as_plain
        votes = len(related.members) * (1e-3 + 3e-8 * n_rows * self._sizes[-1])
        self.seconds = _query_seconds(self._template, self._sizes[-1], setting) + votes

    def make(self, fold: Fold, on_progress: ProgressCallback) -> dict[bool, Found]:
        """By `_is_most`, since algorithm="auto" gives up its tree for such a k."""
        n_train = len(fold.y_train)
        largest = {_is_most(k, n_train): k for k in self._sizes if k <= n_train}
        return {most: self._query(k, fold) for most, k in largest.items()}

    def reuse(self, made: Any, fold: Fold) -> Any:
        clone(self._template).fit(np.zeros((len(fold.y_train), 1)), fold.y_train)  # checks y
        return made

    def _query(self, k: int, fold: Fold) -> Found:
        model = clone(self._template).set_params(n_neighbors=k).fit(fold.X_train, fold.y_train)
        sides = {}
        for side in self._sides:
            X = _rows(fold, side)
            sides[side] = screened(model, fold.X_train, X) or Nearest(*model.kneighbors(X))
        return Found(sides, TIED if searches_by_tree(model) else 0.0)


class Votes(Method):
    name = "neighbours"

    def fit(
        self, estimators: Sequence[Any], fold: Fold, on_progress: ProgressCallback
    ) -> Iterator[Fitted]:
        n_train = len(fold.y_train)
        valid = [
            (int(estimator.n_neighbors), position)
            for position, estimator in enumerate(estimators)
            if has_valid_params(estimator) and estimator.n_neighbors <= n_train
        ]
        uniform = [pair for pair in valid if estimators[pair[1]].weights == "uniform"]
        if uniform and not _counts_votes(estimators[max(uniform)[1]], fold):
            valid = [pair for pair in valid if pair not in uniform]
        if valid:
            voter = Voter(type(estimators[0]), fold.y_train)
            ties_within = cache(partial(Ties, fold.y_train, estimators[0]))
        for k, alike in groupby(sorted(valid), key=lambda pair: pair[0]):
            members = {position: estimators[position] for _, position in alike}
            found, slack = fold.derived[_is_most(k, n_train)]
            nearest = cache(_Cut(k, [*members.values()], found, ties_within(slack), fold).nearest)
            for position, estimator in members.items():
                on_progress(Activity.ROUNDS, position, len(estimators))
                yield Fitted(position, voter.cached_predictor(estimator.weights, nearest))
        if len(valid) < len(estimators):
            raise Declined(INVALID)


@dataclass(frozen=True)
class _Cut:
    """The neighbours that the members, which have one k, would find for themselves."""

    k: int
    members: Sequence[Any]
    found: Mapping[Side, Nearest]
    ties: Ties
    fold: Fold

    def nearest(self, side: Side, for_labels: bool) -> Nearest:
        """With `for_labels`, a row may keep other tied neighbours if they elect the same label."""
        found = self.found[side]
        if found.indices.shape[1] == self.k:
            return found
        cut = Nearest(found.distances[:, : self.k].copy(), found.indices[:, : self.k].copy())
        weightings = {member.weights for member in self.members}
        by_order = self.ties.within(cut, "distance" in weightings)
        by_choice = self.ties.at_the_edge(found, self.k)
        if for_labels and len(rows := np.flatnonzero(by_choice)):
            by_choice[rows] = self.ties.may_turn(found, self.k, rows, weightings)
        rows = np.flatnonzero(by_order | by_choice)
        if len(rows):
            X, in_order = _rows(self.fold, side), bool(by_order.any())
            again = ask_again(self._fitted, self.fold.X_train, X, rows, in_order=in_order)
            cut.distances[rows], cut.indices[rows] = again
        return cut

    @cached_property
    def _fitted(self) -> Any:
        return self.members[0].fit(self.fold.X_train, self.fold.y_train)


def _rows(fold: Fold, side: Side) -> Any:
    if side is Side.TEST:
        return fold.X_test
    # Behind a transformer they are not the fitted object, whose diagonal scikit-learn zeroes.
    return fold.X_train if fold.X_scored is None else deepcopy(fold.X_scored)


def _counts_votes(estimator: Any, fold: Fold) -> bool:
    """Tell whether the estimator itself can predict these labels. If not, it must not win."""
    if not NEIGHBOURS_NEED_NUMBERS or np.asarray(fold.y_train).dtype.kind not in "OSU":
        return True
    if all(found.slack for found in fold.derived.values()):  # they come from a tree
        return True
    try:
        clone(estimator).fit(fold.X_train, fold.y_train).predict(take_rows(fold.X_test, [0]))
    except ValueError:
        return False
    return True


def _is_most(k: int, n_train: int) -> bool:
    return k >= n_train // 2


def _objection(params: Params, setting: Setting) -> str | None:
    k, p = params["n_neighbors"], params["p"]
    if setting.needs_estimator:
        return NEEDS_ESTIMATOR
    if not isinstance(k, Integral) or not 1 <= int(k) <= setting.n_train:
        return "n_neighbors is not between 1 and the number of training rows"
    if not is_one_of(params["weights"], "uniform", "distance", None):
        return "weights is neither uniform nor distance"
    is_metric = is_one_of(params["metric"], *METRICS) and isinstance(p, Real) and float(p) >= 1
    if not is_metric or params["metric_params"] is not None:
        return "it knows only Minkowski distances with p of 1 or more, and cosine"
    return None


def _groups(related: CandidateGroup, setting: Setting) -> Iterator[Group | Refusal]:
    if len(related.members) < 2:
        yield related.refusal("no other candidate could share its search for neighbours")
        return
    stage = Query(related, setting)
    # Plain fits would be no relief from the part that each of them needs too.
    if stage.nbytes + stage.scratch - stage.as_plain > setting.memory:
        yield related.refusal(NO_ROOM)
        return
    by_size: dict[int, list[int]] = {}
    for member, params in zip(related.members, related.params, strict=True):
        by_size.setdefault(int(params["n_neighbors"]), []).append(member)
    sizes = sorted(by_size)
    scratch = stage.as_plain + _voting_bytes(related.template(), sizes[-1], setting)
    for_labels = is_classifier(related.template()) and not setting.per_class
    step = JOB_SIZES_FOR_LABELS if for_labels and setting.n_targets == 1 else JOB_SIZES
    for first in range(0, len(sizes), step):
        members = tuple(m for k in sizes[first : first + step] for m in by_size[k])
        yield Group(Votes(), members, (stage,), len(members), scratch, slices_X=False)


def _leaf_size(model: Any, setting: Setting) -> int | None:
    """Guess the size of the leaves of the tree that the estimator builds, if it builds one."""
    is_brute = model.algorithm == "brute" or (model.algorithm == "auto" and setting.n_columns > 15)
    if is_brute or sparse.issparse(setting.X) or model.metric == "cosine":
        return None
    return max(1, int(model.leaf_size)) if isinstance(model.leaf_size, Integral) else 1


def _query_seconds(model: Any, k: int, setting: Setting) -> float:
    """Guess the time of a fit and a query. Each column doubles the rows that a tree visits."""
    n_train, n_columns = setting.n_train, setting.n_columns
    n_rows, per_pair = footprint.scored_rows(setting), 2.5e-9 + 7e-10 * n_columns
    if leaf_size := _leaf_size(model, setting):
        n_visited = min(n_train, (leaf_size + 4 * k) << min(n_columns, 40))
        return per_pair * (n_rows * n_visited + 100 * n_train)
    if model.p == 2 and model.metric in ("minkowski", "euclidean"):  # BLAS finds the distances
        per_pair = 2.5e-9 + 3e-11 * n_columns
    is_manhattan = model.metric in MANHATTAN or (model.metric == "minkowski" and model.p == 1)
    if is_manhattan and may_screen(n_train, n_columns, k + 2) and not sparse.issparse(setting.X):
        per_pair = 1e-9 + 2e-10 * n_columns
    return per_pair * n_rows * n_train


def _query_bytes(model: Any, setting: Setting) -> int:
    """Guess what the estimator needs for a fit and a query, beside the neighbours that it finds."""
    X, n_train = setting.X, setting.n_train
    rows = (
        count_bytes(X) if sparse.issparse(X) else 8 * (n_train + setting.n_test) * setting.n_columns
    )
    needed = (4 if setting.n_columns <= MOST_COLUMNS else 2) * rows + 3 * footprint.target_bytes(
        setting
    )
    if leaf_size := _leaf_size(model, setting):
        needed += 8 * n_train + n_train * (64 + 32 * setting.n_columns) // leaf_size
    elif sparse.issparse(X) or model.metric == "cosine" or footprint.holds_integers(X):
        # It holds a chunk of all distances, their order, and a temporary.
        n_asked = max(setting.n_test, n_train * setting.train_scores)
        needed += 3 * min(8 * n_asked * n_train, int(get_config()["working_memory"] * 2**20))
    return int(needed)


def _voting_bytes(model: Any, k: int, setting: Setting) -> int:
    """Guess the size of the neighbours that are cut to k, and of the votes or targets of each."""
    copies = 8 if is_classifier(model) else 6 + setting.n_targets
    scoring = footprint.scoring_bytes(setting, is_classifier(model))
    votes = min(setting.n_classes, FEW_CLASSES) if is_classifier(model) else 0
    return 8 * footprint.scored_rows(setting) * (k * copies + votes) + scoring


neighbours_groups = KnownEstimators(
    module="sklearn.neighbors",
    types=("KNeighborsClassifier", "KNeighborsRegressor"),
    known=frozenset(
        {"algorithm", "leaf_size", "metric", "metric_params", "n_jobs", "n_neighbors", "p"}
        | {"weights"}
    ),
    fit_params=frozenset(),
    objection=_objection,
    shared=lambda params: (params["algorithm"], params["leaf_size"], params["metric"], params["p"]),
    groups=_groups,
)
