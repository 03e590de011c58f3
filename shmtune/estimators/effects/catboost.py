"""CatBoost's aliases, and the parameters that it accepts without reading them.

It rejects most parameters that do not suit the others, so few are left.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from shmtune.estimators import SearchFacts
from shmtune.estimators.effects import is_number, is_one_of, is_whole
from shmtune.records import Params

_SYNONYMS = (
    ("iterations", "n_estimators", "num_boost_round", "num_trees"),
    ("learning_rate", "eta"),
    ("depth", "max_depth"),
    ("l2_leaf_reg", "reg_lambda"),
    ("rsm", "colsample_bylevel"),
    ("border_count", "max_bin"),
    ("random_seed", "random_state"),
    ("od_wait", "early_stopping_rounds"),
    ("custom_metric", "custom_loss"),
    ("max_leaves", "num_leaves"),
    ("min_data_in_leaf", "min_child_samples"),
)
_ALIASES = {name: names for names in _SYNONYMS for name in names}
_ACCEPTS: dict[str, Callable[[Any], bool]] = {
    "min_data_in_leaf": is_whole,
    "bagging_temperature": partial(is_number, high=1e9),
    "fold_len_multiplier": partial(is_number, low=1.001, high=1e3),
    "one_hot_max_size": partial(is_whole, high=255),
    "max_ctr_complexity": partial(is_whole, low=1, high=8),
    "od_wait": partial(is_whole, low=1),
}
CONDITIONAL = frozenset(alias for name in _ACCEPTS for alias in _ALIASES.get(name, (name,)))
# Parameters of `fit` that bring no other rows, trees or code.
FIT_PARAMS = frozenset({"sample_weight", "cat_features", "verbose", "silent", "logging_level"})


def aliases_of(name: str) -> tuple[str, ...]:
    """Return all the names of a parameter."""
    return _ALIASES.get(name, (name,))


def given_names(params: Params, *names: str) -> list[str]:
    """Return the names under which any of these parameters has a value."""
    return [alias for name in names for alias in aliases_of(name) if params.get(alias) is not None]


def value_of(params: Params, name: str, default: Any) -> Any:
    """Return a parameter's value under any alias, or None if it is given twice."""
    given = [params[alias] for alias in aliases_of(name) if alias in params] or [default]
    return given[0] if len(given) == 1 else None


def loss_of(base: Any, params: Params, y: Any) -> Any:
    """Return the loss that a fit on these labels has, or None if that is not known."""
    if named := given_names(params, "objective", "loss_function"):
        return params[named[0]]
    if type(base).__name__ == "CatBoostRegressor":
        return "RMSE"
    labels = np.asarray(y)
    if labels.ndim != 1 or not len(labels) or "target_border" in params:
        return None
    others = labels[labels != labels[0]]
    return "MultiClass" if (others != others[:1]).any() else "Logloss"


def without_effect(base: Any, params: Params, search: SearchFacts) -> dict[str, str]:
    """Return the parameters that change nothing on the CPU, each with the reason."""
    if (
        not is_one_of(params.get("task_type", "CPU"), "CPU")
        or search.fit_params.keys() - FIT_PARAMS
    ):
        return {}
    unread: dict[str, str] = {}
    if is_one_of(params.get("grow_policy", "SymmetricTree"), "SymmetricTree"):
        unread["min_data_in_leaf"] = "grow_policy is 'SymmetricTree'"
    if "bagging_temperature" in params and _samples_by_mvs(base, params, search):
        unread["bagging_temperature"] = "bootstrap_type is 'MVS', the default for this loss"
    if is_one_of(params.get("boosting_type", "Plain"), "Plain"):
        unread["fold_len_multiplier"] = "boosting_type is 'Plain'"
    if "cat_features" not in params and "cat_features" not in search.fit_params:
        unread |= dict.fromkeys(
            ("one_hot_max_size", "max_ctr_complexity"), "no cat_features are set"
        )
    if not params.keys() & {"eval_fraction", "od_pval", "od_type"}:
        unread["od_wait"] = "there is no eval_set"
    return {
        alias: reason
        for name, reason in unread.items()
        if _ACCEPTS[name](value_of(params, name, None))
        for alias in given_names(params, name)
    }


def _samples_by_mvs(base: Any, params: Params, search: SearchFacts) -> bool:
    if "bootstrap_type" in params or "sampling_unit" in params:
        return False
    loss = loss_of(base, params, search.y)
    return is_one_of(loss, "RMSE", "MAE", "Logloss", "CrossEntropy")
