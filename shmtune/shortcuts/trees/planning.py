"""Plans candidates for the tree engine: which it covers, and which share their trees.

The stage and the method import their work only when they run, since that loads Numba.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from joblib import cpu_count
from scipy import sparse

from shmtune.folds.fitting import Builder
from shmtune.folds.fold import Fold, Stage
from shmtune.folds.problem import count_bytes
from shmtune.folds.sklearn_private import count_rows
from shmtune.records import ProgressCallback
from shmtune.shortcuts import first_use, footprint
from shmtune.shortcuts.contract import Candidate, Fitted, Group, Method, Refusal, Setting
from shmtune.shortcuts.equality import EqualityKeys
from shmtune.shortcuts.trees import costs
from shmtune.shortcuts.trees.costs import Table
from shmtune.trees.ranking import MAX_ROWS, check_density, is_plain_array
from shmtune.trees.recipe import (
    BOOSTING,
    SHARING,
    Limits,
    Uncovered,
    check_covered,
    check_fit_params,
    count_trees,
    family_of,
)

NAME = "trees"
_MOST_LIMITS = 32  # in one group, so that a grid of single trees is several jobs
_OUTPUT_BYTES = 2**27  # of all the predictions that one group adds up side by side
_COPIES_OF_OUTPUTS = 4  # a sum, and the votes of trees that wait to be added to it
_LARGE_RANKS = 2**27  # bytes, from which ranking again is better than keeping every fold

Members = dict[int, Any]  # unfitted estimators, by `Candidate.index`


class Ranking(Stage):
    """Replaces each value by its place in its column, once for all folds if they only pick rows."""

    label = "ranking"
    lasting = reusable = True

    def __init__(self, example: Any, table: Table, setting: Setting) -> None:
        whole = _whole_table(setting, table)
        self.example, self.memory, self.for_all_folds = example, setting.memory, bool(whole)
        self.key = self.made_from = self.label, self.for_all_folds
        # Inside a meta-estimator a fold may be ranked by itself after all, with some rows twice.
        table = max(whole or table, table, key=lambda each: each.n_cells)
        self.nbytes = costs.ranks_bytes(table)
        copies = 0 if is_plain_array(setting.X) else _slice_bytes(setting, table)
        self.scratch = costs.ranking_bytes(table) + copies
        seconds = costs.ranking_seconds(table) / (setting.n_splits if whole else 1)
        self.seconds = seconds if setting.knows_width else math.inf  # each group adds its fit

    def make(self, fold: Fold, on_progress: ProgressCallback) -> Any:
        from shmtune.shortcuts.trees.fit import rank_fold

        return rank_fold(self.example, self.memory, self.for_all_folds, fold, on_progress)


@dataclass(frozen=True)
class Growing(Method):
    """Grows each tree once for all the members that have it."""

    exports: bool  # whether the scorer gets real estimators
    train_scores: bool
    continues: bool  # whether candidates come again with more trees
    n_limits: int
    name = NAME
    compiled = True

    @property
    def answers_late(self) -> bool:
        return self.n_limits > 1  # small trees take turns with large ones

    def fit(
        self, estimators: Sequence[Any], fold: Fold, on_progress: ProgressCallback
    ) -> Iterator[Fitted]:
        from shmtune.shortcuts.trees import fit

        if self.exports:
            return fit.real_models(estimators, fold, on_progress)
        keeps = self.continues and fold.keeps
        return fit.predictions(estimators, fold, self.train_scores, keeps, on_progress)


def tree_groups(candidates: Sequence[Candidate], setting: Setting) -> Iterator[Group | Refusal]:
    """Group the candidates that the tree engine covers, and give a reason for the other trees."""
    covered: Members = {}
    refused: dict[str, list[int]] = defaultdict(list)
    for index, estimator in _built(candidates):
        try:
            check_covered(estimator)
            covered[index] = estimator
        except Uncovered as reason:
            refused[str(reason)].append(index)
    yield from (Refusal(tuple(members), reason) for reason, members in refused.items())
    if not covered:
        return
    table = Table(setting.n_train, setting.n_test, max(setting.n_columns, 1), setting.n_classes)
    try:
        _check_setting(setting, table)
        _check_gain(covered, setting, table)
    except Uncovered as reason:
        yield Refusal(tuple(covered), str(reason))
        return
    stage = Ranking(next(iter(covered.values())), table, setting)
    alike = _alike(covered, setting)
    batches = [by_limits for each in alike for by_limits in _batches(each, setting, table)]
    # Only two folds of a cheap stage are kept at a time, and their jobs must fill the cores.
    is_large = stage.nbytes > _LARGE_RANKS and not stage.for_all_folds
    stage.cheap = is_large and 2 * len(batches) >= cpu_count()
    yield from (_group(by_limits, stage, setting, table) for by_limits in batches)


def _built(candidates: Sequence[Candidate]) -> Iterator[tuple[int, Any]]:
    builders: dict[int, Builder] = {}
    for each in candidates:
        if family_of(each.base) and each.params.keys() <= vars(each.base).keys():
            if id(each.base) not in builders:
                builders[id(each.base)] = Builder(each.base)
            yield each.index, builders[id(each.base)].build(each.params, 1)


def _check_setting(setting: Setting, table: Table) -> None:
    check_fit_params(setting.fit_params)
    if setting.patience:
        raise Uncovered("early_stopping_rounds is not covered")
    if setting.n_targets > 1:
        raise Uncovered("y has several targets, and only one is covered")
    if sparse.issparse(setting.X):
        check_density(setting.X)
    if costs.ranks_bytes(table) + costs.ranking_bytes(table) > setting.memory:
        raise Uncovered(costs.NO_ROOM)


def _whole_table(setting: Setting, table: Table) -> Table | None:
    """Return the size of X if its ranks should serve every fold, which then has most of its rows.

    The order of a sparse fold's rows depends on their numbers in the fold. A frame has the
    attribute `sparse` if all its columns are, and scikit-learn then reads it as a sparse matrix.
    """
    if setting.X is None or sparse.issparse(setting.X) or hasattr(setting.X, "sparse"):
        return None
    whole = table._replace(n_train=count_rows(setting.X), n_held=0)
    fits = costs.ranks_bytes(whole) + costs.ranking_bytes(whole) <= setting.memory
    is_used = whole.n_train <= min(2 * (table.n_train + table.n_held), MAX_ROWS)
    return whole if fits and is_used else None


def _check_gain(covered: Members, setting: Setting, table: Table) -> None:
    seconds = sum(costs.plain_seconds(each, table) for each in covered.values())
    ranked = _whole_table(setting, table) or table
    if seconds < costs.ranking_seconds(ranked) and not setting.open_ended:
        raise Uncovered("these fits take less time than sorting every column once")
    if reason := first_use.objection(NAME, seconds, setting):
        raise Uncovered(reason)


def _alike(covered: Members, setting: Setting) -> list[Members]:
    """Sort out the estimators that agree on all but their size and the limits that may share."""
    equality, found = EqualityKeys(), defaultdict[Any, Members](dict)
    for index, estimator in covered.items():
        # Real models keep their trees, so one job holds only one ensemble.
        shares = family_of(estimator) != BOOSTING and not setting.needs_estimator
        free = {"n_estimators", "n_jobs", *(SHARING if shares else ())}
        params = {name: value for name, value in vars(estimator).items() if name not in free}
        found[type(estimator), equality.of_params(params)][index] = estimator
    return list(found.values())


def _batches(alike: Members, setting: Setting, table: Table) -> Iterator[list[Members]]:
    """Yield the members of each job, by their limits. Neighbours are likely to share trees."""
    by_limits: dict[Limits, Members] = defaultdict(dict)
    for index, estimator in alike.items():
        by_limits[Limits.of(estimator, table.n_train, table.n_columns)][index] = estimator
    ordered = [by_limits[limits] for limits in sorted(by_limits, key=Limits.strictness)]
    room = min(_OUTPUT_BYTES, setting.memory // 8) // _output_bytes(estimator, setting, table)
    # A fit that may be continued has a job to itself.
    size = 1 if setting.resource == "n_estimators" else max(1, min(room, _MOST_LIMITS))
    yield from (ordered[first : first + size] for first in range(0, len(ordered), size))


def _slice_bytes(setting: Setting, table: Table) -> int:
    """Guess the size of a fold's slices of X and of their copies in float32."""
    return 8 * table.n_cells if setting.X is None else 2 * count_bytes(setting.X)


def _output_bytes(estimator: Any, setting: Setting, table: Table) -> int:
    n_values = footprint.scored_rows(setting) * costs.count_outputs(estimator, table)
    return 8 * _COPIES_OF_OUTPUTS * max(n_values, 1)


def _group(by_limits: list[Members], stage: Ranking, setting: Setting, table: Table) -> Group:
    longest = [max(members.values(), key=count_trees) for members in by_limits]
    seconds = costs.engine_seconds(longest, table)
    stage.seconds += seconds
    scratch = max(costs.growing_bytes(each, table, len(longest)) for each in longest)
    scratch += len(longest) * _output_bytes(longest[0], setting, table)
    scratch += footprint.scoring_bytes(setting, hasattr(longest[0], "predict_proba"))
    if setting.needs_estimator:
        scratch += costs.model_bytes(longest[0], table) + _slice_bytes(setting, table)
    continues = setting.resource == "n_estimators"
    method = Growing(setting.needs_estimator, setting.train_scores, continues, len(by_limits))
    members = {index: count_trees(each) for own in by_limits for index, each in own.items()}
    ordered = tuple(sorted(members, key=members.__getitem__))
    return Group(method, ordered, (stage,), seconds, scratch, slices_X=False)
