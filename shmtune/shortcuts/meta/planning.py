"""Offers what a meta-estimator wraps to the other shortcuts, once for all its inner fits.

    stage    the wrapper's own `fit` runs on row numbers, which shows its inner fits
    stages   each stage of the inner method is made for each of those fits
    method   the inner method does each fit, and the wrapper's own `fit` runs again on the results

So the checks, warnings and arithmetic are always the wrapper's own.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import process_routing

from shmtune.estimators import EnsembleAdapter, MetaAdapter, adapter_of, final_step
from shmtune.folds.fitting import PASSES
from shmtune.folds.fold import Stage
from shmtune.folds.problem import count_bytes
from shmtune.folds.sklearn_private import runs_no_user_code
from shmtune.records import Params
from shmtune.shortcuts import footprint
from shmtune.shortcuts.contract import PLAIN, Candidate, Choose, Declined, Group, Refusal, Setting
from shmtune.shortcuts.draws import SeedSource
from shmtune.shortcuts.equality import EqualityKeys
from shmtune.shortcuts.meta.method import Unwrapped
from shmtune.shortcuts.meta.recording import Runner, responses_of
from shmtune.shortcuts.meta.stages import NO_ROOM, Plans, Recording, Repeated
from shmtune.shortcuts.pipeline.planning import seconds_saved
from shmtune.shortcuts.pipeline.repeating import asks_for_no_copy, is_foreign, may_draw
from shmtune.shortcuts.pipeline.steps import params_under
from shmtune.shortcuts.randomness import parts

_NO_GAIN = "no shortcut serves the estimator that it wraps"
_TOO_LITTLE = "sharing work between its inner fits would cost more than it saves"
_NEEDS_MODELS = "the wrapper needs a real inner model, which no shortcut for this estimator builds"
# Threads take turns at the wrappers' own code. Beyond this much of it, workers are sooner.
_SECONDS_ON_THREADS = 5.0
# scikit-learn's estimators, beside the ensembles, whose output for a row is the same among any
# other rows. That of a matrix product is not, but `gram` and `kernel` bound its rounding.
_ROW_BY_ROW = frozenset(
    {"Binarizer", "ColumnTransformer", "FeatureUnion", "KBinsDiscretizer", "MaxAbsScaler"}
    | {"MinMaxScaler", "MissingIndicator", "OneHotEncoder", "OrdinalEncoder", "Pipeline"}
    | {"PolynomialFeatures", "RobustScaler", "SelectKBest", "SelectPercentile", "SimpleImputer"}
    | {"StandardScaler", "TargetEncoder", "VarianceThreshold"}
    | {"DecisionTreeClassifier", "DecisionTreeRegressor", "ElasticNet", "Lasso", "SVC", "SVR"}
    | {"ExtraTreeClassifier", "ExtraTreeRegressor"}
)


def wrapper_groups(
    choose: Choose, candidates: Sequence[Candidate], setting: Setting
) -> Iterator[Group | Refusal]:
    """Plan together the candidates whose wrappers make the same inner fits."""
    equality, recordings = EqualityKeys(), dict[Hashable, Recording]()
    alike: dict[Hashable, list[Candidate]] = defaultdict(list)
    for each in candidates:
        if not isinstance(adapter := adapter_of(each.base, exact=True), MetaAdapter):
            continue
        try:
            recording = _recording(adapter, each, setting, equality)
        except Exception as reason:  # a plain fit will say what is wrong with a parameter
            yield Refusal((each.index,), str(reason))
            continue
        recordings.setdefault(recording.key, recording)
        base = each.params.get(adapter.inner, getattr(each.base, adapter.inner))
        inner = Candidate(each.index, base, params_under(adapter.inner, each.params))
        alike[recording.key].append(inner)
    for key, members in alike.items():
        try:
            planner = _Planner(recordings[key], setting)
        except (TypeError, ValueError) as reason:  # or with y
            yield Refusal(tuple(each.index for each in members), str(reason))
        else:
            yield from planner.groups(choose, members)


def _recording(
    adapter: MetaAdapter, candidate: Candidate, setting: Setting, equality: EqualityKeys
) -> Recording:
    """Return the candidate's first stage, or raise `Declined`."""
    if PASSES in candidate.params or setting.patience:
        raise Declined(
            "early_stopping_rounds and resource='partial_fit' do not reach its inner fits"
        )
    wrapper = candidate.estimator
    inner, shell = getattr(wrapper, adapter.inner), copy(wrapper)
    setattr(shell, adapter.inner, None)
    _check(wrapper, inner)
    seed = SeedSource.of(setting).seed_of(candidate.index, candidate.base, candidate.params)
    scoring = getattr(wrapper, "scoring", "")
    is_users = is_foreign(shell) or not (isinstance(scoring, str) or runs_no_user_code(scoring))
    runner = Runner(adapter, seed if may_draw(shell, setting.n_train) else None, is_users)
    is_ours = not is_foreign(inner)
    if not is_ours and is_foreign(last := final_step(inner)) and not _is_meta(last):
        raise Declined("it wraps an estimator that no shortcut knows")
    may_stack = is_ours and all(map(_goes_row_by_row, parts(inner)))
    stacks = setting.train_scores or adapter.predicts_twice(wrapper)
    handed_on = _handed_on(adapter, wrapper, setting.fit_params)
    plans = Plans(
        fit_params=frozenset(handed_on),
        train_scores=setting.train_scores,
        per_class=setting.per_class,
        exports=setting.needs_estimator or (stacks and not may_stack),
        may_stack=may_stack,
        may_be_whole=is_ours,
    )
    own = equality.of_params(adapter.shaping_params(shell))
    # Under metadata routing, two inner estimators may take different values by one name.
    given_as = {id(value): name for name, value in setting.fit_params.items()}
    sources = frozenset((name, given_as.get(id(value))) for name, value in handed_on.items())
    key: Any = type(wrapper), own, runner, plans, sources, type(inner), responses_of(inner)
    per_fit = 8 * (setting.n_train + setting.n_test) * (2 + len(setting.fit_params))
    nbytes = adapter.count_fits(wrapper, setting) * per_fit + footprint.target_bytes(setting)
    scratch = 2 * nbytes + footprint.scoring_bytes(setting, is_classifier(wrapper))
    return Recording(runner, wrapper, plans, key, nbytes, scratch)


def _check(wrapper: Any, inner: Any) -> None:
    if inner is None or isinstance(inner, FrozenEstimator):
        raise Declined("the estimator that it wraps is frozen or missing")
    if get_config()["array_api_dispatch"]:
        raise Declined("array API dispatch is on")
    if getattr(wrapper, "verbose", 0):
        raise Declined("the estimator's verbose is set")
    if is_foreign(getattr(wrapper, "cv", None)):
        raise Declined(
            "its cv is a splitter of your own, which may read X; use one of scikit-learn's"
        )
    if get_tags(inner).input_tags.pairwise:
        raise Declined("X is a precomputed kernel")
    if asks_for_no_copy(inner):
        raise Declined("an inner fit may write into rows that the next one reads")


def _is_meta(estimator: Any) -> bool:
    return isinstance(adapter_of(estimator, exact=True), MetaAdapter)


def _goes_row_by_row(part: Any) -> bool:
    if isinstance(adapter_of(part, exact=True), EnsembleAdapter | MetaAdapter):
        return True
    has_output = hasattr(part, "transform") or hasattr(part, "predict")
    return not has_output or type(part).__name__ in _ROW_BY_ROW


def _handed_on(adapter: MetaAdapter, wrapper: Any, params: Params) -> Params:
    """Return the parameters of `fit` that the inner estimator should get, under its own names."""
    if params and get_config()["enable_metadata_routing"]:
        return process_routing(wrapper, "fit", **params)[adapter.inner]["fit"]
    return adapter.handed_on(wrapper, params)


class _Planner:
    """Wraps the groups that the other shortcuts make of one recording's inner candidates."""

    def __init__(self, recording: Recording, setting: Setting) -> None:
        self._recording, self._setting = recording, setting
        self._adapter, self._wrapper = recording.runner.adapter, recording.example
        self._n_fits = self._adapter.count_fits(self._wrapper, setting)
        self._inner = self._inner_setting()
        self._repeated: dict[tuple[int, ...], Stage] = {}  # by the addresses of a chain's stages

    def groups(self, choose: Choose, members: Sequence[Candidate]) -> Iterator[Group | Refusal]:
        choice = choose(members, self._inner)
        yield from choice.refusals
        gaining = [group for group in choice.groups if group.method is not PLAIN]
        if plain := [group.members[0] for group in choice.groups if group.method is PLAIN]:
            is_stacked = self._inner.needs_estimator and not self._setting.needs_estimator
            yield Refusal(
                tuple(plain), _NEEDS_MODELS if is_stacked and choice.refusals else _NO_GAIN
            )
        per_fit = self._adapter.guess_seconds(self._setting.n_train)
        if not self._setting.open_ended and seconds_saved(gaining, self._inner) < per_fit:
            yield from (Refusal(group.members, _TOO_LITTLE) for group in gaining)
            return
        seconds = len(members) * self._n_fits * per_fit
        is_brief = seconds * self._setting.n_splits < _SECONDS_ON_THREADS
        is_ours = self._recording.plans.may_be_whole and not self._recording.runner.is_foreign
        # A stage's time includes that of its readers, but not that of real models' predictions.
        is_known = all(group.stages for group in gaining) and not self._inner.needs_estimator
        self._recording.seconds = seconds if is_brief and is_ours and is_known else math.inf
        for group in map(self._wrapped, gaining):
            nbytes = sum(stage.nbytes for stage in group.stages)
            has_room = nbytes + self._held_bytes(group) <= self._setting.memory
            yield group if has_room else Refusal(group.members, NO_ROOM)

    def _inner_setting(self) -> Setting:
        adapter, wrapper, setting = self._adapter, self._wrapper, self._setting
        path, _, name = (setting.resource or "").partition("__")
        n_held_out = adapter.count_held_out(wrapper, setting.n_train)
        return replace(
            setting,
            y=adapter.example_target(setting.y),
            fit_params=_handed_on(adapter, wrapper, setting.fit_params),
            n_test=footprint.scored_rows(setting) + n_held_out,
            n_splits=setting.n_splits * self._n_fits,
            needs_estimator=self._recording.plans.exports,
            train_scores=False,  # the training rows are among the test rows of an inner fit
            resource=name if path == adapter.inner else None,
            per_class=setting.per_class or adapter.reads_classes,
        )

    def _wrapped(self, group: Group) -> Group:
        stages: list[Stage] = [self._recording]
        is_shared = self._adapter.keeps_rows
        for count, stage in enumerate(group.stages, start=1):
            is_shared = is_shared and stage.reusable
            if (chain := tuple(map(id, group.stages[:count]))) not in self._repeated:
                is_once = is_shared or (stage.for_all_folds and self._recording.plans.may_be_whole)
                n_made = 1 if is_once else self._n_fits
                self._repeated[chain] = Repeated(stage, n_made, self._n_fits, self._setting.memory)
            stages.append(self._repeated[chain])
        runner, waits = self._recording.runner, self._n_fits > 1 and len(group.members) > 1
        method = Unwrapped(group.method, runner, self._recording.plans.exports, waits)
        scratch = self._fit_bytes(group) + self._held_bytes(group) + self._recording.scratch
        cost = group.cost * self._n_fits
        return Group(method, group.members, tuple(stages), cost, scratch, slices_X=False)

    def _fit_bytes(self, group: Group) -> int:
        """Guess the private memory of the inner fits. Real models are all held at once."""
        setting, inner = self._setting, getattr(self._wrapper, self._adapter.inner)
        rows = 8 * (setting.n_train + setting.n_test) * setting.n_columns
        rows = rows if setting.X is None else count_bytes(setting.X)
        plain = rows * (1 + adapter_of(final_step(inner)).memory_factor)
        one = plain if group.scratch is None else group.scratch
        return 2 * rows + one * self._n_fits if self._recording.plans.exports else one

    def _held_bytes(self, group: Group) -> int:
        """Guess the size of the predictions that a job keeps until its last inner fit."""
        inner = self._inner
        width = 1 + inner.n_classes if is_classifier(self._wrapper) else 1
        return 8 * len(group.members) * self._n_fits * inner.n_test * inner.n_targets * width
