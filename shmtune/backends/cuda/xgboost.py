"""The shortcut for XGBoost on a GPU. A worker bins each fold once, and the longest fit serves all.

XGBoost's own `fit` does the work. Only the matrix that it would build is kept between fits.
"""

import copy
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from numbers import Real
from typing import Any

from shmtune.backends.cuda.cuts import Cuts
from shmtune.backends.cuda.problem import DeviceFold
from shmtune.backends.cuda.sizing import CONTEXT_BYTES
from shmtune.estimators.xgboost import XGBoostAdapter, is_xgboost
from shmtune.folds.fold import Fold, take
from shmtune.records import Params, ProgressCallback
from shmtune.shortcuts.contract import Candidate, Declined, Fitted, Group, Method, Refusal, Setting
from shmtune.shortcuts.equality import EqualityKeys, digest
from shmtune.shortcuts.rounds.families import is_count, settings_of

NAME = "cuda"
DEFAULT_MAX_BIN = 256
# The parameters that XGBoost builds its matrix from. Before 3.0 it lacks the last.
_BINNING = ("max_bin", "missing", "enable_categorical", "feature_types", "feature_weights")
_ADAPTER = XGBoostAdapter()


class Source(Enum):
    """Where a fold's rows come from."""

    DEVICE = auto()  # X came as a CuPy array, and the data server has it
    UPLOADED = auto()  # X came as a NumPy array, and the data server has it
    HOST = auto()  # no data server has it, so XGBoost uploads the bins


# By training rows, oldest first. A GPU worker's process ends with its run, and these with it.
_kept: dict[Hashable, tuple[bytes, Any]] = {}


@dataclass(frozen=True)
class OnGpu(Method):
    """Fits the member with the most rounds, and shortens that model for the others."""

    source: Source
    n_kept: int  # matrices that a worker keeps
    lends_test: bool  # whether the scorer may be given rows that other workers read
    lends_train: bool
    name = NAME
    answers_late = True

    def fit(
        self, estimators: Sequence[Any], fold: Fold, on_progress: ProgressCallback
    ) -> Iterator[Fitted]:
        if not isinstance(fold, DeviceFold):
            raise Declined("this process is not a GPU's worker")
        sizes = [int(_ADAPTER.size(vars(estimator))) for estimator in estimators]
        longest, start = estimators[sizes.index(max(sizes))], time.perf_counter()
        self._grow(longest, fold, on_progress)
        per_round, scored = (time.perf_counter() - start) / max(sizes), self._scored(fold)
        for position, size in enumerate(sizes):
            model = copy.copy(longest)
            model.n_estimators = size
            _ADAPTER.shorten(model, size)
            yield Fitted(position, model, scored, n_rounds=size, seconds=per_round * size)

    def _grow(self, model: Any, fold: DeviceFold, on_progress: ProgressCallback) -> None:
        """Fit a twin of a private subclass, and give the model the twin's fitted attributes."""
        matrix = partial(self._matrix, model, fold)

        class Twin(type(model)):  # type: ignore[misc]
            def _create_dmatrix(self, **given: Any) -> Any:
                return matrix(given)

        with _ADAPTER.counting_rounds(model, on_progress):
            twin: Any = Twin.__new__(Twin)
            vars(twin).update(vars(model))
            # Without an X, a version that builds its matrix some other way can only fail.
            twin.fit(None, take(fold.data.y, fold.train), **fold.fit_params)
            vars(model).update(vars(twin))

    def _matrix(self, model: Any, fold: DeviceFold, given: Params) -> Any:
        key = digest(fold.train)
        binning = digest([self.source.name, *(getattr(model, name, None) for name in _BINNING)])
        if key in _kept and _kept[key][0] == binning:
            _kept[key] = _kept.pop(key)
            return _kept[key][1]
        _kept.pop(key, None)
        while len(_kept) >= self.n_kept:
            del _kept[next(iter(_kept))]
        _kept[key] = binning, model._create_dmatrix(**{**given, **self._rows(model, fold)})
        return _kept[key][1]

    def _rows(self, model: Any, fold: DeviceFold) -> Params:
        from xgboost import QuantileDMatrix

        if self.source is Source.HOST:
            return {"data": fold.X_train}
        if self.source is Source.DEVICE:
            return {"data": fold.borrow(fold.train)}
        edges = QuantileDMatrix(fold.derived.T, max_bin=model.max_bin, nthread=model.n_jobs)
        return {"data": fold.borrow(fold.train), "ref": edges}

    def _scored(self, fold: DeviceFold) -> Fold:
        sides = {"X_test": (self.lends_test, fold.test), "X_train": (self.lends_train, fold.train)}
        return fold.replace(**{n: fold.borrow(rows) for n, (lent, rows) in sides.items() if lent})


def cuda_groups(
    source: Source, candidates: Sequence[Candidate], setting: Setting
) -> Iterator[Group | Refusal]:
    """Group the candidates that run in GPUs' workers. Given its `source`, this is a shortcut."""
    equality = EqualityKeys()
    together: dict[Hashable, list[Candidate]] = defaultdict(list)
    refused: dict[str, list[int]] = defaultdict(list)
    for each in (each for each in candidates if is_xgboost(each.base)):
        if reason := _objection(each, setting):
            refused[reason].append(each.index)
        else:
            together[equality.of_estimator(each.base, each.params, "n_estimators")].append(each)
    yield from (Refusal(tuple(members), reason) for reason, members in refused.items())
    yield from (_group(alike, source, setting) for alike in together.values())


def unseen_bytes(group: Group, setting: Setting) -> int:
    """Return what a worker holds of its GPU beyond what the group's first fit is seen to take."""
    if not isinstance(group.method, OnGpu):
        return 0
    n_cells = (setting.n_splits - 1) * setting.n_train * setting.n_columns
    other_folds = n_cells * 9 // 8  # up to 9 bits a cell
    # Every call into XGBoost starts CUDA, so a stage has done that before the first fit.
    return other_folds + (CONTEXT_BYTES if group.stages else 0)


def _group(alike: list[Candidate], source: Source, setting: Setting) -> Group:
    sizes = {each.index: int(_ADAPTER.size(settings_of(each))) for each in alike}
    params, stages = settings_of(alike[0]), []
    if source is Source.UPLOADED and params["feature_types"] is not None:
        source = Source.HOST  # categories have no edges
    if source is Source.UPLOADED:
        max_bin = int(params["max_bin"] or DEFAULT_MAX_BIN)
        stages.append(Cuts(max_bin, float(params["missing"]), setting))
    lends = source is not Source.HOST and not setting.needs_estimator
    return Group(
        OnGpu(source, setting.n_splits, lends, lends and setting.train_scores),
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
        return f"with tree_method={params['tree_method']!r}, fits cannot share bins; use 'hist'"
    counts = (_ADAPTER.size(params), params["max_bin"] or DEFAULT_MAX_BIN)
    if not all(map(is_count, counts)):
        return "n_estimators or max_bin is not a positive integer"
    if not isinstance(params["missing"], Real):
        return "missing is not a number"
    return _ADAPTER.objection_to_cutting(candidate.base, params, setting)
