"""Plans LightGBM's candidates for the booster: which it covers, and which are one fit.

Planning must not load Numba, so the stage and the method import their work only when they run.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from joblib import cpu_count

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.lightgbm.recipe import (
    BinSpec,
    Recipe,
    check_fit_params,
    count_rounds,
    is_lightgbm,
    read_estimator,
)
from shmtune.booster.lightgbm.tables import Table
from shmtune.folds.fold import Fold, Stage, take
from shmtune.records import ProgressCallback
from shmtune.shortcuts import first_use, footprint
from shmtune.shortcuts.booster.lightgbm.costs import Sizes
from shmtune.shortcuts.booster.working import NO_ROOM
from shmtune.shortcuts.contract import Candidate, Declined, Fitted, Group, Method, Refusal, Setting

_ENTRY_BYTES = 2**28  # of the longest list of uncommon codes


class Binning(Stage):
    """Bins a fold's rows once for all candidates that agree on the parameters of binning."""

    label = "binning"
    lasting = reusable = True

    def __init__(self, spec: BinSpec, classifier: bool, setting: Setting) -> None:
        self.spec, self.classifier, self.memory = spec, classifier, setting.memory
        self.predicts = not setting.needs_estimator  # or a real estimator reads the test rows
        self.key = self.made_from = "LightGBM's bins", spec, classifier, self.predicts
        sizes = _sizes(setting, classifier=False)
        self.nbytes = sizes.code_bytes(spec) * 9 // 8 + 12 * sizes.n_rows
        self.nbytes += 8 * min(spec.max_bin, sizes.n_train) * sizes.n_columns  # the edges
        self.scratch = sizes.binning_bytes(spec)
        self.seconds = sizes.binning_seconds()  # each group adds its fit

    def make(self, fold: Fold, on_progress: ProgressCallback) -> Any:
        from shmtune.shortcuts.booster.lightgbm.fit import stage_fold

        return stage_fold(self.spec, self.classifier, self.predicts, self.memory, fold, on_progress)

    def reuse(self, made: Any, fold: Fold) -> Any:
        return made.with_targets_of(fold)


@dataclass(frozen=True)
class Boosting(Method):
    """Grows one recipe's trees once, and reads them at each member's number of rounds."""

    recipe: Recipe
    weighted: bool  # whether the recipe was read for rows with weights
    exports: bool  # whether each member must be a real estimator
    continues: bool  # whether candidates come again with more rounds
    name = "booster"
    compiled = True

    def fit(
        self, estimators: Sequence[Any], fold: Fold, on_progress: ProgressCallback
    ) -> Iterator[Fitted]:
        from shmtune.shortcuts.booster.lightgbm.fit import fit_together

        if fold.fit_params.get("sample_weight") is not None and not self.weighted:
            raise Declined("sample weights that a wrapper adds are not covered")
        keeps = self.continues and fold.keeps
        return fit_together(self.recipe, estimators, fold, self.exports, keeps, on_progress)


def booster_groups(candidates: Sequence[Candidate], setting: Setting) -> Iterator[Group | Refusal]:
    """Group the candidates that differ only in their rounds, or in nothing that counts."""
    together: dict[Recipe, list[Candidate]] = defaultdict(list)
    refused: dict[str, list[int]] = defaultdict(list)
    weighted = setting.fit_params.get("sample_weight") is not None
    n_rows = setting.n_train if setting.X is not None else math.inf  # a sampler may add rows
    for candidate in candidates:
        if is_lightgbm(candidate.base):
            try:
                recipe = read_estimator(candidate.estimator, n_rows, weighted, setting.patience)
                together[recipe].append(candidate)
            except UnsupportedFit as reason:
                refused[str(reason)].append(candidate.index)
    try:
        yield from _groups(together, weighted, setting) if together else ()
    except UnsupportedFit as reason:
        refused[str(reason)] += [each.index for members in together.values() for each in members]
    for text, indices in refused.items():
        yield Refusal(tuple(indices), text)


def _groups(
    together: dict[Recipe, list[Candidate]], weighted: bool, setting: Setting
) -> list[Group]:
    check_fit_params(setting.fit_params)
    if setting.needs_estimator and setting.patience:
        raise UnsupportedFit(
            "early_stopping_rounds with a callable scorer or a callback is not covered"
        )
    groups: list[Group] = []
    plain_seconds, share = 0.0, _guess_uncommon_share(setting)
    n_threads, lead = cpu_count() / (len(together) * setting.n_splits), 0.0
    stages: dict[tuple[BinSpec, bool], Binning] = {}
    for recipe, members in together.items():
        sizes, key = _sizes(setting, recipe.classifier), (recipe.bins, recipe.classifier)
        stage = stages[key] = stages.get(key) or Binning(*key, setting)
        if stage.nbytes > setting.memory:
            raise UnsupportedFit(NO_ROOM)
        n_rounds = max(count_rounds(member.estimator) for member in members)
        seconds = sizes.fit_seconds(recipe, n_rounds)
        stage.seconds += seconds if setting.knows_width else math.inf
        plain_seconds += sizes.plain_seconds(recipe, n_rounds) + sizes.binning_seconds()
        lead += sizes.plain_seconds(recipe, n_rounds, n_threads) - seconds
        lead += sizes.binning_seconds() / max(n_threads, 1) * bool(groups)
        scratch = sizes.fit_bytes(recipe) + footprint.scoring_bytes(setting, recipe.classifier)
        if share <= 0.5:  # the screen may list the other cells, and bundles may need a copy
            listed = 4 * share * sizes.n_train * sizes.n_columns if share <= 0.25 else 0
            scratch += min(int(listed), _ENTRY_BYTES) + sizes.code_bytes(recipe.bins)
        if setting.needs_estimator:
            scratch += sizes.export_bytes(recipe, n_rounds)
        continues = setting.resource == "n_estimators"
        method = Boosting(recipe, weighted, setting.needs_estimator, continues)
        indices = tuple(member.index for member in members)
        groups.append(Group(method, indices, (stage,), 1e9 * seconds, scratch))
    if lead < 0 and not setting.open_ended:
        raise UnsupportedFit(
            "with so few fits, LightGBM on all the cores is faster than the booster"
        )
    if objection := first_use.objection("lightgbm", plain_seconds, setting):
        raise UnsupportedFit(objection)
    return groups


def _sizes(setting: Setting, classifier: bool) -> Sizes:
    n_outputs = setting.n_classes if classifier and setting.n_classes > 2 else 1
    n_rows = setting.n_train + setting.n_test
    return Sizes(max(setting.n_train, 1), max(n_rows, 1), max(setting.n_columns, 1), n_outputs)


def _guess_uncommon_share(setting: Setting) -> float:
    """Guess the share of cells without their column's commonest value, from a few rows.

    It raises `UnsupportedFit` if the type of X is not covered.
    """
    if setting.X is None:
        return 0.25
    table = Table(setting.X)
    if hasattr(table.X, "nnz"):
        return table.X.nnz / (table.n_rows * table.n_columns)
    sample = Table(take(table.X, np.arange(0, table.n_rows, table.n_rows // 16 + 1)))
    columns = np.arange(0, table.n_columns, table.n_columns // 32 + 1)
    block = np.empty((len(columns), sample.n_rows))
    sample.read(columns, block)
    middles = np.sort(block)[:, sample.n_rows // 2, None]  # any value that most rows hold
    return (
        np.count_nonzero((block != middles) & ~(np.isnan(block) & np.isnan(middles))) / block.size
    )
