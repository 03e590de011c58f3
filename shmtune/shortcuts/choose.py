"""Offers the candidates to each shortcut in turn; those that nobody takes get plain fits."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pkgutil import resolve_name
from types import NoneType
from typing import Any

import numpy as np

from shmtune.estimators import EnsembleAdapter, MetaAdapter, adapter_of, final_step, fit_final_step
from shmtune.folds.fitting import fit_estimator
from shmtune.records import Params, ProgressCallback
from shmtune.shortcuts.contract import (
    PLAIN,
    Candidate,
    Choice,
    Declined,
    Group,
    RefitOptions,
    Refusal,
    Setting,
    Shortcut,
)
from shmtune.workers.machine import Machine, count_asked

Concerns = Callable[[Sequence[Candidate]], bool]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listed:
    """A shortcut that is imported and asked only when some candidate may concern it."""

    path: str  # of its function, under shmtune.shortcuts
    concerns: Concerns
    wraps: bool = False  # whether it takes `choose` first, to hand candidates on to the others

    def __call__(
        self, candidates: Sequence[Candidate], setting: Setting
    ) -> Iterable[Group | Refusal]:
        if not self.concerns(candidates):
            return ()
        groups = resolve_name(f"shmtune.shortcuts.{self.path}")
        return groups(choose, candidates, setting) if self.wraps else groups(candidates, setting)


def named(*names: str) -> Concerns:
    """Return a test for an estimator whose class has one of these names."""
    return lambda candidates: any(type(each.base).__name__ in names for each in candidates)


def _described_by(kind: type) -> Concerns:
    """Return a test for an estimator whose own class has an adapter of this kind."""

    def concerns(candidates: Sequence[Candidate]) -> bool:
        bases = {type(each.base): each.base for each in candidates}.values()
        return any(isinstance(adapter_of(base, exact=True), kind) for base in bases)

    return concerns


def _may_repeat(candidates: Sequence[Candidate]) -> bool:
    """Take a quick look that settles most searches, whose values are numbers and words."""
    if len({tuple(each.params) for each in candidates}) > 1:
        return True  # one grid may spell out what another leaves as it is
    conditional = adapter_of(final_step(candidates[0].base), exact=True).conditional
    if any(name.rpartition("__")[2] in conditional for name in candidates[0].params):
        return len(candidates) > 1
    rows = [tuple(each.params.values()) for each in candidates]
    kinds = set(map(type, chain.from_iterable(rows)))
    is_plain = all(issubclass(kind, (int, float, str, NoneType, np.number)) for kind in kinds)
    return len(rows) > 1 and not (is_plain and len(set(rows)) == len(rows))


_TREES = [
    kind + task
    for kind in ("DecisionTree", "ExtraTree", "RandomForest", "ExtraTrees", "GradientBoosting")
    for task in ("Classifier", "Regressor")
]
# By the name of an estimator's class, its library's folder under `booster`.
_BOOSTERS = {
    "XGBClassifier": "xgboost",
    "XGBRegressor": "xgboost",
    "LGBMClassifier": "lightgbm",
    "LGBMRegressor": "lightgbm",
    "HistGradientBoostingClassifier": "sklearn",
    "HistGradientBoostingRegressor": "sklearn",
}
_UNSEEDED = named(*_TREES, "HistGradientBoostingClassifier", "HistGradientBoostingRegressor")


def _booster_groups(candidates: Sequence[Candidate], setting: Setting) -> Iterator[Group | Refusal]:
    """Offer each candidate to the booster's rules for its library."""
    folders = [_BOOSTERS.get(type(each.base).__name__) for each in candidates]
    for folder in filter(None, dict.fromkeys(folders)):
        groups = resolve_name(f"shmtune.shortcuts.booster.{folder}.planning:booster_groups")
        own = [each for each, its in zip(candidates, folders, strict=True) if its == folder]
        yield from groups(own, setting)


# Best first. The name is the one that the shortcut's method carries.
SHORTCUTS: dict[str, Shortcut] = {
    "duplicates": Listed("duplicates:duplicate_groups", _may_repeat, wraps=True),
    "booster": _booster_groups,
    "pipeline": Listed("pipeline.planning:pipeline_groups", named("Pipeline"), wraps=True),
    "wrapper": Listed("meta.planning:wrapper_groups", _described_by(MetaAdapter), wraps=True),
    "seeded": Listed("seeded:seeded_groups", _UNSEEDED, wraps=True),
    "trees": Listed("trees.planning:tree_groups", named(*_TREES)),
    "rounds": Listed("rounds.shortened:rounds_groups", _described_by(EnsembleAdapter)),
    "continued": Listed("rounds.continued:continued_groups", _described_by(EnsembleAdapter)),
    "ridge": Listed("ridge:ridge_groups", named("Ridge", "RidgeClassifier")),
    "gram": Listed("gram:gram_groups", named("Lasso", "ElasticNet")),
    "logistic": Listed("logistic.planning:logistic_groups", named("LogisticRegression")),
    "neighbours": Listed(
        "neighbours.query:neighbours_groups", named("KNeighborsClassifier", "KNeighborsRegressor")
    ),
    "kernel": Listed("kernel.planning:kernel_groups", named("SVC", "SVR")),
}
# By the name of an estimator's class, the path of a function that can refit it. That takes the
# model, X, y, the parameters of `fit`, a number of threads and a progress callback. It leaves the
# model as its own `fit` would, or raises and leaves it untouched.
REFITS = {
    **dict.fromkeys(_TREES, "trees.refit:refit"),
    **{name: f"booster.{folder}.refit:refit" for name, folder in _BOOSTERS.items()},
    **dict.fromkeys(("SVC", "SVR"), "kernel.refit:refit"),
    "LogisticRegression": "logistic.refit:refit",
}


def choose(candidates: Sequence[Candidate], setting: Setting) -> Choice:
    """Put every candidate in exactly one group."""
    return offer(SHORTCUTS, candidates, setting)


def offer(
    shortcuts: Mapping[str, Shortcut], candidates: Sequence[Candidate], setting: Setting
) -> Choice:
    """Put every candidate in exactly one group, using these shortcuts."""
    groups: list[Group] = []
    refusals: list[Refusal] = []
    for name, shortcut in shortcuts.items():
        if name in setting.excluded or not candidates:
            continue
        taken: set[int] = set()
        for answer in shortcut(candidates, setting):
            if isinstance(answer, Group):
                groups.append(answer)
                taken.update(answer.members)
            else:
                refusals.append(Refusal(answer.members, f"{name}: {answer.reason}"))
        candidates = [candidate for candidate in candidates if candidate.index not in taken]
    return Choice([*groups, *plain_groups(candidates)], refusals)


def fit_whole(
    estimator: Any,
    X: Any,
    y: Any,
    params: Params,
    options: RefitOptions,
    on_progress: ProgressCallback,
) -> None:
    """Leave the unfitted estimator as its own `fit` would, sooner where a shortcut can."""
    if not _has_refit(estimator) or not options.shortcuts or options.n_calls is not None:
        fit_estimator(estimator, X, y, params, on_progress, options.n_calls)
        return

    def fit(estimator: Any, X: Any, y: Any, params: Params, strict: bool) -> None:
        fit_final_step(estimator, X, y, params, partial(fit_last, strict=strict))

    def fit_last(model: Any, X: Any, y: Any, params: Params, strict: bool) -> None:
        if isinstance(adapter := adapter_of(model), MetaAdapter):
            refit = resolve_name("shmtune.shortcuts.meta.refit:refit")
            return refit(adapter, fit, model, X, y, params, strict)
        try:
            refit = resolve_name(f"shmtune.shortcuts.{REFITS[type(model).__name__]}")
            return refit(model, X, y, params, _threads_for(model, options), on_progress)
        except Exception as reason:  # whatever is wrong, the model's own `fit` will say it
            log.info("The refit is the estimator's own: %s", reason)
            if strict:
                raise Declined from reason
        fit_estimator(model, X, y, params, on_progress)

    fit(estimator, X, y, params, strict=False)


def _threads_for(model: Any, options: RefitOptions) -> int:
    """Give a model inside a meta-estimator no fewer threads than its own `fit` would take."""
    if not isinstance(own := getattr(model, "n_jobs", None), int) or own in (0, 1):
        return options.n_threads
    cores = Machine.here().cores
    return max(options.n_threads, min(count_asked(own, cores), cores))


def _has_refit(estimator: Any) -> bool:
    """Look through exact wrappers only, as a subclass may do more with its model than fit it."""
    adapter = adapter_of(estimator, exact=True)
    if isinstance(adapter, MetaAdapter):
        return _has_refit(getattr(estimator, adapter.inner))
    inner = adapter.unwrap(estimator)
    return _has_refit(inner[1]) if inner else type(estimator).__name__ in REFITS


def plain_groups(candidates: Sequence[Candidate]) -> list[Group]:
    """Give each candidate a plain fit of its own."""
    return [Group(PLAIN, (candidate.index,)) for candidate in candidates]
