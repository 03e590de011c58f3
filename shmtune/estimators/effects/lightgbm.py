"""LightGBM's aliases, and the parameters that change no tree beside the others."""

from functools import cache
from typing import Any

from shmtune.booster.lightgbm.recipe import is_neutral, lightgbm_version, names_of
from shmtune.estimators import SearchFacts
from shmtune.estimators.effects import is_inside, is_number, is_one_of, is_whole
from shmtune.records import Params

# Of the names of one parameter, the first that is given overrules the others.
_SYNONYMS = (
    ("bagging_fraction", "bagging", "sub_row", "subsample"),
    ("bagging_freq", "subsample_freq"),
    ("feature_fraction", "sub_feature", "colsample_bytree"),
    ("num_leaves", "max_leaf", "num_leaf", "max_leaves", "max_leaf_nodes"),
    ("max_depth",),
    ("learning_rate", "eta", "shrinkage_rate"),
    ("min_data_in_leaf", "min_data", "min_samples_leaf", "min_child_samples", "min_data_per_leaf"),
    (
        *("min_sum_hessian_in_leaf", "min_hessian", "min_sum_hessian", "min_child_weight"),
        "min_sum_hessian_per_leaf",
    ),
    ("lambda_l1", "reg_alpha", "l1_regularization"),
    ("lambda_l2", "lambda", "reg_lambda", "l2_regularization"),
    ("min_gain_to_split", "min_split_gain"),
    ("seed", "random_seed", "random_state"),
)
CONDITIONAL = frozenset(name for names in _SYNONYMS for name in names)
# These may stand beside them, under any name. Beside any other parameter, nothing is known.
_HARMLESS = (
    *("class_weight", "importance_type", "num_iterations", "num_threads", "verbosity", "metric"),
    *("early_stopping_round", "first_metric_only", "num_class", "boost_from_average"),
    *("deterministic", "force_col_wise", "force_row_wise", "feature_pre_filter"),
    *("max_bin", "min_data_in_bin", "bin_construct_sample_cnt", "max_delta_step"),
    *("bagging_seed", "feature_fraction_seed", "data_random_seed"),
    *("is_unbalance", "scale_pos_weight", "poisson_max_delta_step", "tweedie_variance_power"),
    *("cat_l2", "cat_smooth", "min_data_per_group", "max_cat_threshold", "max_cat_to_onehot"),
)
# Parameters of `fit` that bring no other rows, trees or code.
FIT_PARAMS = frozenset({"sample_weight", "init_score", "categorical_feature", "feature_name"})
_MAX_LEAVES = 131_072
_L2 = (None, "regression", "regression_l2", "l2", "mse", "mean_squared_error")


def without_effect(base: Any, params: Params, search: SearchFacts) -> dict[str, str]:
    """Return the parameters that change no tree, each with the reason."""
    if lightgbm_version()[0] != 4:
        return {}
    others = params.keys() - _harmless_names()
    is_known = all(is_neutral(name, params[name]) for name in others)
    if not (is_known and search.fit_params.keys() <= FIT_PARAMS):
        return {}
    found: dict[str, str] = {}
    used: dict[str, tuple[str, Any]] = {}  # by a parameter's own name, the alias and its value
    for names in _SYNONYMS:
        first, *overruled = [name for name in names if params.get(name) is not None] or names[-1:]
        used[names[0]] = first, params.get(first)
        found |= {name: f"{first} is set" for name in overruled if is_number(params[name])}
    found |= _sampling(used, params, search) | _size(used)
    is_l2 = type(base).__name__ == "LGBMRegressor" and is_one_of(params["objective"], *_L2)
    has_weights = "sample_weight" in search.fit_params or params["class_weight"] is not None
    if is_l2 and not has_weights and search.X is not None:
        found |= _leaf_weight(used)
    return found


@cache
def _harmless_names() -> frozenset[str]:
    return CONDITIONAL.union(["objective"], *map(names_of, _HARMLESS))


def _sampling(used: Params, params: Params, search: SearchFacts) -> dict[str, str]:
    (share, fraction), (period, freq) = used["bagging_fraction"], used["bagging_freq"]
    if not (is_inside(fraction) and fraction <= 1 and is_whole(freq)) or (freq and fraction < 1):
        return {}
    found = {
        share: "" if freq else f"{period} is 0",
        period: f"{share} is 1" if freq else "",
    }
    seed, number = used["seed"]
    most = params.get("bin_construct_sample_cnt", params["subsample_for_bin"])
    bins_all_rows = search.X is not None and is_whole(most, search.n_train)
    takes_all_columns = is_number(used["feature_fraction"][1], 1, 1)
    if bins_all_rows and takes_all_columns and (number is None or is_whole(number)):
        found[seed] = "neither rows nor columns are sampled"
    return found


def _size(used: Params) -> dict[str, str]:
    (name, n_leaves), (_, depth) = used["num_leaves"], used["max_depth"]
    if not (is_whole(n_leaves, 2, _MAX_LEAVES) and is_whole(depth, -(2**31))):
        return {}
    if depth <= 0:
        return {"max_depth": ""}
    if depth >= n_leaves - 1:
        return {"max_depth": f"it is at least {name} - 1"}
    return {name: "it is at least 2 ** max_depth"} if int(n_leaves) >> int(depth) else {}


def _leaf_weight(used: Params) -> dict[str, str]:
    """Under the squared error without weights, a leaf's weight is its number of rows."""
    (name, weight), (other, n_rows) = used["min_sum_hessian_in_leaf"], used["min_data_in_leaf"]
    if is_whole(n_rows, 1) and is_number(weight, 0, n_rows - 0.001):
        return {name: f"it is below {other}, under the squared error without weights"}
    return {}
