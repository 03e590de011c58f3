"""Plans XGBoost's candidates for the booster: which it covers, and which are one fit.

Planning must not load Numba, so the stage and the method import their work only when they run.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.layout import BLOCK_CELLS, TILE, BinsShape
from shmtune.booster.xgboost.recipe import HISTOGRAM_BYTES, BinSpec, Recipe, read_recipe
from shmtune.booster.xgboost.tables import open_table
from shmtune.estimators.xgboost import is_xgboost
from shmtune.folds.fold import Fold, Stage, take
from shmtune.records import ProgressCallback
from shmtune.shortcuts import first_use, footprint
from shmtune.shortcuts.contract import Candidate, Fitted, Group, Method, Refusal, Setting

_FIT_PARAMS = {"sample_weight", "eval_set", "sample_weight_eval_set", "verbose"}
_CELLS_PER_PART = 2**22  # a tenth of a second, or one second with weights
_SECONDS_PER_CELL = 4e-8
_PLAIN_SLOWDOWN = 4  # a guess at XGBoost's own time for a fit, against the booster's
_NODE_BYTES = 208
_ENTRY_BYTES = 2**28  # of the longest list of uncommon codes
_HUGE_PAGES = 2**23  # what touching a few histograms makes resident
_STEPS_TO_STOP = 30  # a guess at the best round times the learning rate


class Binning(Stage):
    label = "binning"
    lasting = True

    def __init__(self, spec: BinSpec, example: Recipe, setting: Setting) -> None:
        self.spec, self.example, self.key = spec, example, ("binning", spec)
        self.memory = setting.memory
        # Only the worker looks for missing values, which widen the codes.
        self.nbytes = replace(_guess_shape(spec, setting), code_bytes=2).nbytes
        n_cells = (setting.n_train + setting.n_test) * setting.n_columns
        self.scratch = 16 * min(n_cells, max(BLOCK_CELLS, setting.n_train)) + 24 * setting.n_train
        self.seconds = _SECONDS_PER_CELL * n_cells  # each group adds its fit
        n_tiles = math.ceil(setting.n_columns / TILE)
        self.n_parts = max(min(math.ceil(n_cells / _CELLS_PER_PART), n_tiles), 1)

    def make(self, fold: Fold, on_progress: ProgressCallback) -> Any:
        from shmtune.shortcuts.booster.xgboost.bins import make_bins

        return make_bins(self.spec, self.example, self.memory, fold, on_progress)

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

        return fit_together(estimators, fold, self.continues and fold.keeps, on_progress)


def booster_groups(candidates: Sequence[Candidate], setting: Setting) -> Iterator[Group | Refusal]:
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
    entries: dict[BinSpec, int] = {}
    method = Boosting(continues=setting.resource == "n_estimators")
    for recipe, members in together.items():
        spec, indices = BinSpec.of(recipe, setting.train_scores), [m.index for m in members]
        try:
            if spec not in stages:
                _check_setting(spec, setting)
                entries[spec] = _entry_bytes(spec, setting)
                stages[spec] = Binning(spec, recipe, setting)
        except UnsupportedFit as reason:
            refused[str(reason)].extend(indices)
            continue
        n_outputs = _guess_outputs(recipe, setting)
        n_rounds = max(member.estimator.get_num_boosting_rounds() for member in members)
        cost = _guess_rounds(recipe, n_rounds) * n_outputs * _tree_cost(recipe, setting)
        stages[spec].seconds += 1e-9 * cost if setting.X is not None else math.inf
        scratch = _scratch(recipe, n_outputs, setting) + entries[spec]
        groups.append(Group(method, tuple(indices), (stages[spec],), cost, scratch, slices_X=False))
        n_cells = setting.n_train * setting.n_columns
        plain_seconds += _PLAIN_SLOWDOWN * (1e-9 * cost + _SECONDS_PER_CELL * n_cells)
    if groups and (objection := first_use.objection("xgboost", plain_seconds, setting)):
        refused[objection] = [index for group in groups for index in group.members]
    else:
        yield from groups
    for text, indices in refused.items():
        yield Refusal(tuple(indices), text)


def _check_setting(spec: BinSpec, setting: Setting) -> None:
    given = {name for name, value in setting.fit_params.items() if value is not None}
    if setting.needs_estimator:
        raise UnsupportedFit("a scorer or callback may look inside the estimator")
    if unknown := given - _FIT_PARAMS:
        raise UnsupportedFit(f"the fit parameter {min(unknown)} is not covered")
    if spec.watches and not (setting.patience or setting.fit_params.get("eval_set")):
        raise UnsupportedFit("early_stopping_rounds needs an eval_set")
    if setting.X is not None:
        open_table(setting.X, spec.missing, spec.categorical)
    if _guess_shape(spec, setting).nbytes > setting.memory:
        raise UnsupportedFit("a fold's bins would not fit in memory")


def _guess_shape(spec: BinSpec, setting: Setting) -> BinsShape:
    """Looking for missing values, which widen the codes, would cost a pass over the data."""
    wide = spec.max_bin > 256 or hasattr(setting.X, "nnz")
    return BinsShape(setting.n_train, setting.n_test, max(setting.n_columns, 1), 1 + wide)


def _guess_outputs(recipe: Recipe, setting: Setting) -> int:
    labels = np.asarray(setting.y) if recipe.classifier else np.empty(0)
    if labels.dtype.kind not in "iuf" or not labels.size or not 2 <= labels.max() < labels.size:
        return 1
    return int(labels.max()) + 1


def _guess_rounds(recipe: Recipe, most: int) -> float:
    if not recipe.early_stopping_rounds or not recipe.learning_rate:
        return most
    return min(most, recipe.early_stopping_rounds + _STEPS_TO_STOP / recipe.learning_rate)


def _tree_cost(recipe: Recipe, setting: Setting) -> float:
    """Roughly the nanoseconds that one tree takes."""
    n_rows = setting.n_train * recipe.subsample
    n_leaves = min(2.0 ** min(recipe.max_depth or 30, 30), recipe.max_leaves or math.inf)
    n_leaves = 1 / (1 / n_leaves + 25 / max(n_rows, 1)) + 1  # light nodes stop splitting
    depth = math.log2(n_leaves)
    per_column = 0.5 * n_rows * (0.65 + 0.35 * depth) + 0.25 * n_leaves * recipe.max_bin
    per_row = 8 + 2 * depth
    n_columns = setting.n_columns * recipe.colsample_bytree
    return per_column * n_columns + per_row * (setting.n_train + setting.n_test) + 1000 * n_leaves


def _scratch(recipe: Recipe, n_outputs: int, setting: Setting) -> int:
    histogram = 8 * (recipe.max_bin + 1) * setting.n_columns
    depth = min(recipe.max_depth or 40, 40)
    n_leaves = min(2**depth, recipe.max_leaves or 2**depth, setting.n_train + 1)
    in_turns = recipe.colsample_bynode < 1 or recipe.max_leaves or (recipe.gamma and depth > 10)
    n_kept = n_leaves if in_turns else min(depth, n_leaves)
    histograms = min(n_kept * histogram + _HUGE_PAGES, max(HISTOGRAM_BYTES, 5 * histogram))
    rows = (56 + 28 * n_outputs) * (setting.n_train + setting.n_test)
    # Margins are float32, and the rows above have room for a few copies of them.
    scoring = footprint.scoring_bytes(setting, recipe.classifier) // 2
    return histograms + 2 * n_leaves * _NODE_BYTES + rows + scoring


def _entry_bytes(spec: BinSpec, setting: Setting) -> int:
    """Guess the size of the list that a fit keeps of a table whose cells are mostly zero."""
    X, n_cells = setting.X, setting.n_train * setting.n_columns
    if X is None:
        share = 0.25
    elif hasattr(X, "nnz"):
        share = X.nnz / math.prod(X.shape)
    else:
        rows = np.arange(0, X.shape[0], X.shape[0] // 16 + 1)
        sample = open_table(take(X, rows), spec.missing, spec.categorical)
        block = sample.read(slice(0, 256), np.arange(len(rows)))
        share = np.count_nonzero(np.nan_to_num(block)) / block.size
    return min(int(4 * share * n_cells), _ENTRY_BYTES) if share <= 0.25 else 0
