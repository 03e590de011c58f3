"""Plans `HistGradientBoosting*` candidates for the booster: which it covers, and which are one fit.

Planning must not load Numba, so the stage and the method import their work only when they run.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from joblib import cpu_count
from scipy import sparse

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.layout import BLOCK_CELLS
from shmtune.booster.leafwise.layout import shape_of
from shmtune.booster.sklearn import recipe
from shmtune.folds.fitting import Builder
from shmtune.folds.fold import Fold, Stage
from shmtune.records import ProgressCallback
from shmtune.shortcuts import first_use
from shmtune.shortcuts.booster.sklearn import costs
from shmtune.shortcuts.booster.working import NO_ROOM
from shmtune.shortcuts.contract import Candidate, Fitted, Group, Method, Refusal, Setting
from shmtune.shortcuts.draws import Seed
from shmtune.shortcuts.equality import EqualityKeys
from shmtune.shortcuts.seeded import SeededCandidate

_DECIDE_BINS = ("categorical_features", "class_weight", "early_stopping", "loss", "max_bins")


@dataclass(frozen=True)
class _Member:
    index: int
    estimator: Any
    seed: Seed | None  # if it has no `random_state`


class Binning(Stage):
    """Sets a fold's validation rows aside, and bins all its rows."""

    label = "binning"
    lasting = True

    def __init__(self, key: Hashable, example: _Member, setting: Setting) -> None:
        self.key = self.made_from = key
        self.example, self.memory = example, setting.memory
        n_rows, n_columns = setting.n_train + setting.n_test, max(setting.n_columns, 1)
        self.nbytes = shape_of(n_rows, n_columns, 1).nbytes + 24 * n_rows + 2048 * n_columns
        self.scratch = 16 * min(n_rows * n_columns, max(BLOCK_CELLS, n_rows)) + 120 * n_rows
        if not recipe.is_plain_array(example.estimator, setting.X):
            self.scratch += 24 * n_rows * n_columns  # slices, and scikit-learn's copies of them
        has_X_val = "X_val" in setting.fit_params
        stops = setting.patience or recipe.stops_early(
            example.estimator, _most_rows(setting), has_X_val
        )
        self.reusable = not stops and getattr(example.estimator, "class_weight", None) is None
        # Each group adds its fit. Behind a transformer, the number of columns is a guess.
        self.seconds = (
            costs.SECONDS_PER_CELL * n_rows * n_columns if setting.knows_width else math.inf
        )

    def make(self, fold: Fold, on_progress: ProgressCallback) -> Any:
        from shmtune.shortcuts.booster.sklearn.fit import bin_fold

        estimator, seed = self.example.estimator, self.example.seed
        random_state = estimator.random_state if seed is None else seed.on(fold)
        return bin_fold(estimator, random_state, self.memory, fold, on_progress)

    def reuse(self, made: Any, fold: Fold) -> Any:
        from shmtune.booster.sklearn.binning import with_other_y

        return with_other_y(made, self.example.estimator, fold.y_train, fold.fit_params)


@dataclass(frozen=True)
class Boosting(Method):
    """Trains once for all the members, which differ only in `max_iter`."""

    exports: bool  # whether the scorer gets real estimators
    continues: bool  # whether candidates come again with more rounds
    name = "booster"
    compiled = True

    def fit(
        self, estimators: Sequence[Any], fold: Fold, on_progress: ProgressCallback
    ) -> Iterator[Fitted]:
        from shmtune.shortcuts.booster.sklearn.fit import fit_together

        keeps = self.continues and fold.keeps
        return fit_together(estimators, fold, self.exports, keeps, on_progress)


def booster_groups(candidates: Sequence[Candidate], setting: Setting) -> Iterator[Group | Refusal]:
    """Group the candidates that the booster covers, and give a reason for the others.

    Those without a `random_state` wait until `seeded` offers them again.
    """
    equality, together = EqualityKeys(), defaultdict[Hashable, list[_Member]](list)
    refused: dict[str, list[int]] = defaultdict(list)
    for member in _members(candidates):
        try:
            recipe.check_covered(member.estimator)
            params = equality.of_params(vars(member.estimator), but="max_iter")
            together[type(member.estimator).__name__, params, member.seed].append(member)
        except UnsupportedFit as reason:
            refused[str(reason)].append(member.index)
    try:
        groups = _groups(list(together.values()), equality, setting) if together else []
    except UnsupportedFit as reason:
        refused[str(reason)] += [each.index for members in together.values() for each in members]
    else:
        yield from groups
    yield from (Refusal(tuple(members), reason) for reason, members in refused.items())


def _members(candidates: Sequence[Candidate]) -> Iterator[_Member]:
    builders: dict[int, Builder] = {}
    for each in candidates:
        # A misspelt name is left for `set_params` to report.
        if not recipe.is_hist(each.base) or each.params.keys() - vars(each.base).keys():
            continue
        seed = each.seed if isinstance(each, SeededCandidate) else None
        if seed or each.params.get("random_state", each.base.random_state) is not None:
            if id(each.base) not in builders:
                builders[id(each.base)] = Builder(each.base)
            yield _Member(each.index, builders[id(each.base)].build(each.params, 1), seed)


def _groups(fits: list[list[_Member]], equality: EqualityKeys, setting: Setting) -> list[Group]:
    recipe.check_fit_params(setting.fit_params)
    if sparse.issparse(setting.X):
        raise UnsupportedFit("the estimator takes no sparse matrix; pass X.toarray()")
    method = Boosting(setting.needs_estimator, continues=setting.resource == "max_iter")
    stages: dict[Hashable, Binning] = {}
    groups, longest_fits = [], []
    for members in fits:
        members.sort(key=lambda member: member.estimator.max_iter)
        longest = members[-1].estimator
        if (key := _key_of_bins(members[-1], equality, setting)) not in stages:
            stages[key] = Binning(key, members[-1], setting)
        if stages[key].nbytes > setting.memory:
            raise UnsupportedFit(NO_ROOM)
        is_multiclass = hasattr(longest, "predict_proba") and setting.n_classes > 2
        n_outputs = setting.n_classes if is_multiclass else 1
        sizes = costs.Sizes(setting.n_train, setting.n_test, setting.n_columns, n_outputs)
        longest_fits.append((longest, sizes))
        seconds = costs.booster_seconds(longest, sizes)
        stages[key].seconds += math.inf if callable(longest.scoring) else seconds
        indices = tuple(member.index for member in members)
        scratch = costs.fit_bytes(longest, setting, n_outputs)
        groups.append(Group(method, indices, (stages[key],), seconds, scratch, slices_X=False))
    if not setting.open_ended:
        costs.check_threads(longest_fits, cpu_count() / (len(groups) * setting.n_splits))
    plain_seconds = sum(costs.plain_seconds(*fit) for fit in longest_fits)
    if reason := first_use.objection("hist", plain_seconds, setting):
        raise UnsupportedFit(reason)
    return groups


def _most_rows(setting: Setting) -> float:
    return math.inf if setting.X is None else setting.n_train  # a sampler may add rows


def _key_of_bins(member: _Member, equality: EqualityKeys, setting: Setting) -> Hashable:
    """Return a key of all that a fold's bins depend on. Mostly the seed is not among that."""
    model = member.estimator
    values = [getattr(model, name, None) for name in _DECIDE_BINS]
    n_rows = _most_rows(setting)
    may_split = recipe.stops_early(model, n_rows) and not setting.patience
    if may_split or n_rows > recipe.SAMPLES_ABOVE:
        values += [model.validation_fraction, model.random_state, member.seed]
    return "binning", type(model).__name__, *map(equality.of, values)
