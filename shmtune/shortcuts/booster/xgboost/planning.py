"""Plans XGBoost's candidates for the booster: which it covers, and which are one fit.

Planning must not load Numba, so the stage and the method import their work only when they run.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.layout import BLOCK_CELLS, TILE, BinsShape
from shmtune.booster.state import ENTRY_RUN
from shmtune.booster.xgboost.recipe import HISTOGRAM_BYTES, BinSpec, Recipe, read_recipe
from shmtune.booster.xgboost.tables import open_table
from shmtune.estimators.xgboost import is_xgboost
from shmtune.folds.fold import Fold, Stage
from shmtune.records import Params, ProgressCallback
from shmtune.shortcuts import first_use, footprint
from shmtune.shortcuts.booster.working import NO_ROOM, shared_bins
from shmtune.shortcuts.booster.xgboost import costs
from shmtune.shortcuts.contract import Candidate, Fitted, Group, Method, Refusal, Setting

_FIT_PARAMS = {"sample_weight", "base_margin", "verbose"}
_FIT_PARAMS |= {"eval_set", "sample_weight_eval_set", "base_margin_eval_set"}
_COVERED_IF_NONE = {"xgb_model", "feature_weights"}
_CELLS_PER_PART = 2**22  # a tenth of a second, or one second with weights
_NODE_BYTES = 240
_MODEL_NODE_BYTES = 400  # of the copies that a node goes through on its way into a real model
_ENTRY_BYTES = 2**28  # of the longest list of uncommon codes
_HUGE_PAGES = 2**23  # what touching a few histograms makes resident


class Binning(Stage):
    label = "binning"
    lasting = reusable = True

    def __init__(self, spec: BinSpec, example: Recipe, setting: Setting) -> None:
        self.spec, self.example, self.key = spec, example, ("binning", spec)
        self.memory, self.made_from = setting.memory, spec  # each fit repeats the example's checks
        # Only the worker looks for missing values, which widen the codes.
        self.nbytes = replace(_guess_shape(spec, setting), code_bytes=2).nbytes
        self.nbytes += 4 * spec.models * setting.n_columns * min(spec.max_bin, setting.n_train)
        n_cells = (setting.n_train + setting.n_test) * setting.n_columns
        self.scratch = 16 * min(n_cells, max(BLOCK_CELLS, setting.n_train)) + 24 * setting.n_train
        self.seconds = costs.BINNING_SECONDS * n_cells  # each group adds its fit
        n_tiles = math.ceil(setting.n_columns / TILE)
        self.n_parts = max(min(math.ceil(n_cells / _CELLS_PER_PART), n_tiles), 1)

    def make(self, fold: Fold, on_progress: ProgressCallback) -> Any:
        from shmtune.shortcuts.booster.xgboost.bins import make_bins

        allocate = partial(shared_bins, self.memory)
        return make_bins(self.spec, self.example, allocate, fold, on_progress)

    def fill(self, made: Any, part: int, fold: Fold, on_progress: ProgressCallback) -> None:
        from shmtune.shortcuts.booster.xgboost.bins import fill_bins

        fill_bins(self.spec, made, part, self.n_parts, fold, on_progress)


@dataclass(frozen=True)
class Boosting(Method):
    continues: bool  # whether candidates come again with more rounds
    name = "booster"
    compiled = True

    def fit(
        self, estimators: Sequence[Any], fold: Fold, on_progress: ProgressCallback
    ) -> Iterator[Fitted]:
        from shmtune.shortcuts.booster.xgboost.fit import fit_together
        from shmtune.shortcuts.booster.xgboost.trial_fit import check_unknown_version

        check_unknown_version(estimators[0], fold, on_progress)
        return fit_together(estimators, fold, self.continues and fold.keeps, on_progress)


def booster_groups(candidates: Sequence[Candidate], setting: Setting) -> Iterator[Group | Refusal]:
    """Group XGBoost's candidates that differ only in their rounds, and refuse those not covered."""
    together: dict[Recipe, list[Candidate]] = defaultdict(list)
    refused: dict[str, list[int]] = defaultdict(list)
    for candidate in candidates:
        if is_xgboost(candidate.base):
            try:
                together[read_recipe(candidate.estimator, setting.patience)].append(candidate)
            except UnsupportedFit as reason:
                refused[str(reason)].append(candidate.index)
    groups: list[Group] = []
    plain_seconds = 0.0
    stages: dict[BinSpec, Binning] = {}
    tables: dict[BinSpec, costs.Table] = {}
    method = Boosting(continues=setting.resource == "n_estimators")
    for recipe, members in together.items():
        spec = BinSpec.of(recipe, setting.train_scores, setting.needs_estimator)
        indices = [member.index for member in members]
        try:
            if spec not in stages:
                _check_setting(spec, setting)
                tables[spec] = costs.describe(setting.X, spec, setting.n_train, setting.n_columns)
                stages[spec] = Binning(spec, recipe, setting)
        except UnsupportedFit as reason:
            refused[str(reason)].extend(indices)
            continue
        n_outputs, table = costs.guess_outputs(recipe, setting.y), tables[spec]
        n_rounds = max(member.estimator.get_num_boosting_rounds() for member in members)
        n_trees = costs.guess_rounds(recipe, n_rounds) * n_outputs
        seconds = n_trees * costs.tree_seconds(recipe, table, setting.n_test)
        is_known = setting.knows_width and not spec.models
        stages[spec].seconds += seconds if is_known else math.inf
        scratch = _scratch(recipe, n_outputs, setting) + _entry_bytes(table)
        if spec.models:
            n_nodes = n_rounds * n_outputs * 2 * costs.guess_leaves(recipe, table)
            scratch += int(_MODEL_NODE_BYTES * n_nodes)
            scratch += 12 * footprint.scored_rows(setting) * setting.n_columns  # XGBoost predicts
        groups.append(
            Group(method, tuple(indices), (stages[spec],), seconds, scratch, slices_X=False)
        )
        plain_seconds += costs.plain_seconds(recipe, table, n_trees)
    if groups and (objection := first_use.objection("xgboost", plain_seconds, setting)):
        refused[objection] = [index for group in groups for index in group.members]
    else:
        yield from groups
    for text, indices in refused.items():
        yield Refusal(tuple(indices), text)


def check_fit_params(params: Params) -> None:
    """Raise `UnsupportedFit` if a parameter of `fit` is not covered."""
    unset = {name for name in _COVERED_IF_NONE if params.get(name) is None}
    if unknown := params.keys() - _FIT_PARAMS - unset:
        raise UnsupportedFit(f"the fit parameter {min(unknown)} is not covered")


def _check_setting(spec: BinSpec, setting: Setting) -> None:
    check_fit_params(setting.fit_params)
    if spec.watches and not (setting.patience or setting.fit_params.get("eval_set")):
        raise UnsupportedFit("early_stopping_rounds needs an eval_set")
    if setting.X is not None:
        open_table(setting.X, spec.missing, spec.categorical)
    if _guess_shape(spec, setting).nbytes > setting.memory:
        raise UnsupportedFit(NO_ROOM)


def _guess_shape(spec: BinSpec, setting: Setting) -> BinsShape:
    """Looking for missing values, which widen the codes, would cost a pass over the data."""
    wide = spec.max_bin > 256 or hasattr(setting.X, "nnz")
    is_repeated = spec.train_scores and setting.fit_params.get("base_margin") is not None
    n_held = setting.n_test + setting.n_train * is_repeated
    return BinsShape(setting.n_train, n_held, max(setting.n_columns, 1), 1 + wide)


def _scratch(recipe: Recipe, n_outputs: int, setting: Setting) -> int:
    histogram = 8 * (recipe.max_bin + 1) * setting.n_columns
    depth = min(recipe.max_depth or 40, 40)
    n_leaves = min(2**depth, recipe.max_leaves or 2**depth, setting.n_train + 1)
    in_turns = recipe.colsample_bynode < 1 or recipe.max_leaves or (recipe.gamma and depth > 10)
    n_kept = n_leaves if in_turns else min(depth, n_leaves)
    histograms = min(n_kept * histogram + _HUGE_PAGES, max(HISTOGRAM_BYTES, 5 * histogram))
    rows = (80 + 36 * n_outputs) * (setting.n_train + setting.n_test)
    # Margins are float32, and the rows above have room for a few copies of them.
    scoring = footprint.scoring_bytes(setting, recipe.classifier) // 2
    return histograms + 2 * n_leaves * _NODE_BYTES + rows + scoring


def _entry_bytes(table: costs.Table) -> int:
    """Guess the size of the list that a fit keeps of a table whose cells are mostly zero."""
    n_entries = table.n_rows * (table.nonzero * table.n_columns + ENTRY_RUN)
    return min(int(4 * n_entries), _ENTRY_BYTES) if table.nonzero <= costs.SPARSE_SHARE else 0
