"""XGBoost on a card: a slot bins each fold once, and the longest fit serves the shorter ones.

The estimator's own `fit` does the work. Only the matrix that it would build is kept between fits.
"""

import copy
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from numbers import Real
from typing import Any

from shmtune.folds.device_fold import DeviceFold
from shmtune.folds.fitting import fit_estimator, is_xgboost
from shmtune.folds.fold import Fold, take
from shmtune.records import Params, Pulse
from shmtune.shortcuts.contract import Candidate, Declined, Fitted, Group, Method, Refusal, Setting
from shmtune.shortcuts.gpu.cuts import Cuts
from shmtune.shortcuts.likeness import Likeness, digest
from shmtune.shortcuts.rounds.families import XGBoost, is_count, settings_of

NAME = "cuda"
DEFAULT_MAX_BIN = 256
# The parameters that XGBoost builds its matrix from.
_BINNING = ("max_bin", "missing", "enable_categorical", "feature_types", "feature_weights")
_FAMILY = XGBoost()


class Source(Enum):
    """Where a fold's rows come from."""

    CARD = auto()  # X came as a CuPy array, and the keeper has it
    UPLOADED = auto()  # X came as a NumPy array, and the keeper has it
    HOST = auto()  # no keeper has it, so XGBoost uploads the bins


# By keeper and training rows, oldest first. A card's slot ends with its search, and these with it.
_kept: dict[Hashable, tuple[bytes, Any]] = {}


@dataclass(frozen=True)
class OnCard(Method):
    source: Source
    n_kept: int
    lends_test: bool  # whether the scorer may be given rows that other slots read
    lends_train: bool
    name = NAME
    answers_late = True

    def fit(self, estimators: Sequence[Any], fold: Fold, pulse: Pulse) -> Iterator[Fitted]:
        if not isinstance(fold, DeviceFold) or fold.use.keeper is None:
            raise Declined("this process is not a card's slot")
        sizes = [int(_FAMILY.size(vars(estimator))) for estimator in estimators]
        longest, start = estimators[sizes.index(max(sizes))], time.perf_counter()
        self._grow(longest, fold, pulse)
        per_round, scored = (time.perf_counter() - start) / max(sizes), self._scored(fold)
        for position, size in enumerate(sizes):
            model = copy.copy(longest)
            model.n_estimators = size
            _FAMILY.shorten(model, size)
            yield Fitted(position, model, scored, n_rounds=size, seconds=per_round * size)

    def _grow(self, model: Any, fold: DeviceFold, pulse: Pulse) -> None:
        build = model._create_dmatrix
        model._create_dmatrix = lambda **given: self._matrix(model, fold, build, given)
        try:
            # Without an X, a version that builds its matrix some other way can only fail.
            fit_estimator(model, None, take(fold.data.y, fold.train), fold.fit_params, pulse)
        finally:
            del model._create_dmatrix

    def _matrix(
        self, model: Any, fold: DeviceFold, build: Callable[..., Any], given: Params
    ) -> Any:
        key = (fold.use.keeper, digest(fold.train))
        binning = digest([self.source.name, *(getattr(model, name) for name in _BINNING)])
        if key in _kept and _kept[key][0] == binning:
            _kept[key] = _kept.pop(key)
            return _kept[key][1]
        _kept.pop(key, None)
        while len(_kept) >= self.n_kept:
            del _kept[next(iter(_kept))]
        _kept[key] = binning, build(**{**given, **self._rows(model, fold)})
        return _kept[key][1]

    def _rows(self, model: Any, fold: DeviceFold) -> Params:
        from xgboost import QuantileDMatrix

        if self.source is Source.HOST:
            return {"data": fold.X_train}
        if self.source is Source.CARD:
            return {"data": fold.borrow(fold.train)}
        edges = QuantileDMatrix(fold.derived.T, max_bin=model.max_bin, nthread=model.n_jobs)
        return {"data": fold.borrow(fold.train), "ref": edges}

    def _scored(self, fold: DeviceFold) -> Fold:
        sides = {"X_test": (self.lends_test, fold.test), "X_train": (self.lends_train, fold.train)}
        return fold.replace(**{n: fold.borrow(rows) for n, (lent, rows) in sides.items() if lent})


def cuda_groups(
    source: Source, candidates: Sequence[Candidate], setting: Setting
) -> Iterator[Group | Refusal]:
    """A shortcut, once given its `source`, for candidates that run in cards' slots."""
    likeness = Likeness()
    together: dict[Hashable, list[Candidate]] = defaultdict(list)
    refused: dict[str, list[int]] = defaultdict(list)
    for each in (each for each in candidates if is_xgboost(each.base)):
        if reason := _objection(each, setting):
            refused[reason].append(each.index)
        else:
            together[likeness.of_estimator(each.base, each.params, "n_estimators")].append(each)
    yield from (Refusal(tuple(members), reason) for reason, members in refused.items())
    yield from (_group(alike, source, setting) for alike in together.values())


def _group(alike: list[Candidate], source: Source, setting: Setting) -> Group:
    sizes = {each.index: int(_FAMILY.size(settings_of(each))) for each in alike}
    params, stages = settings_of(alike[0]), []
    if source is Source.UPLOADED and params["feature_types"] is not None:
        source = Source.HOST  # categories have no edges
    if source is Source.UPLOADED:
        max_bin = int(params["max_bin"] or DEFAULT_MAX_BIN)
        stages.append(Cuts(max_bin, float(params["missing"]), setting))
    lends = source is not Source.HOST and not setting.needs_estimator
    return Group(
        OnCard(source, setting.n_splits, lends, lends and setting.train_scores),
        tuple(sorted(sizes, key=sizes.__getitem__)),
        tuple(stages),
        cost=float(max(sizes.values())),
        scratch=None if source is Source.HOST else 0,
        slices_X=False,
    )


def _objection(candidate: Candidate, setting: Setting) -> str | None:
    params = settings_of(candidate)
    if setting.patience:
        return "each fit stops early at a round of its own"
    if params["tree_method"] not in (None, "auto", "hist"):
        return f"with tree_method={params['tree_method']!r}, XGBoost keeps no bins"
    counts = (_FAMILY.size(params), params["max_bin"] or DEFAULT_MAX_BIN)
    if not all(map(is_count, counts)):
        return "n_estimators or max_bin is not a count"
    if not isinstance(params["missing"], Real):
        return "missing is not a number"
    return _FAMILY.objection(candidate.base, params, setting)
