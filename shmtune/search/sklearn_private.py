"""The steps of scikit-learn's own `fit` that a search reuses, all of them private there."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from inspect import signature
from numbers import Integral, Real
from os import PathLike
from typing import Any, Self

import sklearn
from sklearn.base import _fit_context
from sklearn.model_selection import _search_successive_halving as _halving
from sklearn.model_selection._search import BaseSearchCV, ParameterSampler
from sklearn.model_selection._validation import _warn_or_raise_about_fit_failures
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions

from shmtune.engine.trials import Stopped
from shmtune.estimators import peek_params
from shmtune.folds.fold import Fold
from shmtune.folds.sklearn_private import take_params
from shmtune.versions import version_of

_HAS_CALLBACKS = version_of(sklearn) >= (1, 9)

# Validates the search's arguments, and tears down its callbacks afterwards.
fit_method = _fit_context(prefer_skip_nested_validation=False)

# Taken from their module, so that users need not import `enable_halving_search_cv`.
HalvingGridSearchCV: Any = _halving.HalvingGridSearchCV
HalvingRandomSearchCV: Any = _halving.HalvingRandomSearchCV
# From scikit-learn 1.10, halving's `cv_results_` holds its last iteration only.
trim_halving = getattr(_halving, "_trim_cv_results_to_last_iter", None)
SearchCV: Any = BaseSearchCV

POSITIVE_INTEGER = Interval(Integral, 1, None, closed="left")
ABOVE_ONE = Interval(Real, 1, None, closed="neither")
AUTO = StrOptions({"auto"})

CONSTRAINTS = {
    "progress": ["boolean", AUTO],
    "on_result": [callable, None],
    "shortcuts": ["boolean"],
    "fit_timeout": [Interval(Real, 0, None, closed="neither"), None],
    "time_budget": [Interval(Real, 0, None, closed="neither"), None],
    "early_stopping_rounds": [POSITIVE_INTEGER, None],
    "racing": ["boolean"],
    "keep_predictions": ["boolean"],
    "fits_per_gpu": [POSITIVE_INTEGER, None],
    "client": [HasMethods(["submit", "scheduler_info"]), None],
    "checkpoint": [str, PathLike, None],
    "memory_limit": [Interval(Real, 1, None, closed="left"), str, None],
}

Metadata = dict[str, dict[str, Any] | None]  # for callbacks, by the name of the hook
BEGIN, END = "on_fit_task_begin", "on_fit_task_end"


class IndependentSampler(ParameterSampler):
    """Draws each parameter from its own list, as scikit-learn does beside a distribution."""

    def _is_all_lists(self) -> bool:
        return False


def constraints(parent: type[BaseSearchCV], **own: list[Any]) -> dict[str, Any]:
    return {**parent._parameter_constraints, **CONSTRAINTS, **own}


def validate(search: BaseSearchCV) -> None:
    search._validate_params()


def scorer_of(search: BaseSearchCV) -> Any:
    return search._get_scorers()[0]


def scorers_by_name(scorer: Any) -> Any:
    """What `scorer_` holds."""
    return getattr(scorer, "_scorers", scorer)


def route(search: BaseSearchCV, X: Any, params: dict[str, Any]) -> tuple[Any, Metadata]:
    """The parameters of `fit` by where they go, and those for callbacks."""
    params = take_params(X, params)
    routed = search._get_routed_params_for_fit(params)
    if "callback" in routed:  # from scikit-learn 1.10
        return routed, {hook: routed.callback[hook] for hook in (BEGIN, END)}
    weight = params.get("sample_weight")
    return routed, dict.fromkeys(
        (BEGIN, END), None if weight is None else {"sample_weight": weight}
    )


def check_input(search: BaseSearchCV, cv: Any, X: Any, y: Any, split_params: Any) -> None:
    search._checked_cv_orig = cv
    if hasattr(search, "_check_input_parameters"):  # before 1.9, only halving has it
        search._check_input_parameters(X=X, y=y, split_params=split_params)


def miscounted_splits(expected: int, found: int) -> ValueError:
    """Return the error for a splitter that disagrees with itself, in this version's words."""
    verb = "return" if version_of(sklearn) >= (1, 9) else "returned"
    return ValueError(
        f"cv.split and cv.get_n_splits {verb} inconsistent results. "
        f"Expected {expected} splits, got {found}"
    )


class _NoCallbacks:
    """Stands for a task's callback context before scikit-learn 1.9, which has no callbacks."""

    def subcontext(self, *_: Any, **__: Any) -> Self:
        return self

    def propagate_callback_context(self, estimator: Any) -> AbstractContextManager[None]:
        return nullcontext()

    def call_on_fit_task_begin(self, **_: Any) -> None:
        pass

    call_on_fit_task_end = call_on_fit_task_begin


def root_context(search: BaseSearchCV) -> Any:
    if not _HAS_CALLBACKS:
        return _NoCallbacks()
    return search._init_callback_context(max_subtasks=1 + (search.refit is not False))


def run_search(search: BaseSearchCV, evaluate: Callable[..., Any], context: Any) -> None:
    """Subclasses may override `_run_search`, with or without a context."""
    _run(search._run_search, evaluate, context)


def _run(strategy: Callable[..., None], evaluate: Callable[..., Any], context: Any) -> None:
    takes_context = "callback_ctx" in signature(strategy).parameters
    strategy(evaluate, **({"callback_ctx": context} if takes_context else {}))


@contextmanager
def on_all_data(
    search: BaseSearchCV, context: Any, given: tuple[Any, Any], metadata: Metadata
) -> Iterator[None]:
    """The whole search, or its refit, as its callbacks see it."""
    told = {"estimator": search, "X": given[0], "y": given[1]}
    context.call_on_fit_task_begin(**told, metadata=metadata[BEGIN])
    yield
    context.call_on_fit_task_end(**told, metadata=metadata[END])


@contextmanager
def subtask(
    search: BaseSearchCV, context: Any, name: str, size: int, sequential: bool = True
) -> Iterator[Any]:
    """A part of the search, as its callbacks see it. It also ends if the search is stopped."""
    inner = context.subcontext(name, max_subtasks=size, sequential_subtasks=sequential)
    inner.call_on_fit_task_begin(estimator=search)
    try:
        yield inner
    except Stopped:
        inner.call_on_fit_task_end(estimator=search)
        raise
    inner.call_on_fit_task_end(estimator=search)


def halving_candidates(search: Any) -> Any:
    return search._generate_candidate_params()


def takes_samples(cv: Any) -> bool:
    """Tell whether this is halving's splitter, and takes less than all of each fold."""
    return isinstance(cv, _halving._SubsampleMetaSplitter) and cv.fraction < 1


def run_halving(search: Any, n_rows: int, evaluate: Callable[..., Any], context: Any) -> None:
    search._n_samples_orig = n_rows
    _run(partial(_halving.BaseSuccessiveHalving._run_search, search), evaluate, context)


def callbacks_of(search: Any) -> tuple[Any, ...]:
    """Return scikit-learn's callbacks on the search, on its estimator and on the parts of that."""
    estimator = search.estimator
    inner = peek_params(estimator).values() if hasattr(estimator, "get_params") else ()
    holders = (search, estimator, *inner)
    return tuple(each for one in holders for each in getattr(one, "_skl_callbacks", None) or ())


def report_failures(search: BaseSearchCV, rows: list[dict[str, Any]]) -> None:
    _warn_or_raise_about_fit_failures(rows, search.error_score)


def format_results(
    search: BaseSearchCV, candidates: list[Any], rows: list[dict[str, Any]], more: Any
) -> dict[str, Any]:
    return search._format_results(candidates, search.n_splits_, rows, more)


def check_refit(search: BaseSearchCV, scores: dict[str, float]) -> None:
    search._check_refit_for_multimetric(scores)


def best_index(search: BaseSearchCV, metric: str, results: dict[str, Any]) -> int:
    return search._select_best_index(search.refit, metric, results)


@dataclass(frozen=True)
class CallbackHook:
    """Tells the search's callbacks of one fit, in whichever process it runs."""

    search: BaseSearchCV
    context: Any
    metadata: Metadata

    @contextmanager
    def __call__(self, estimator: Any, fold: Fold) -> Iterator[None]:
        begin, end = (
            values and take_params(fold.data.X, values, fold.train)
            for values in (self.metadata[BEGIN], self.metadata[END])
        )
        task = {"estimator": self.search, "X": fold.X_train, "y": fold.y_train}
        try:
            with self.context.propagate_callback_context(estimator):
                self.context.call_on_fit_task_begin(**task, metadata=begin)
                yield
        finally:
            self.context.call_on_fit_task_end(**task, metadata=end)
