"""Reads an estimator's parameters as LightGBM does, or says why the booster does not cover them.

Parameters that cannot change a fit get one value, so fits that are equal have equal recipes.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from numbers import Integral, Real
from typing import Any

import numpy as np

from shmtune.booster.builds import FUSES
from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.leafwise.layout import ESTIMATED, UNIT, Limits
from shmtune.versions import version_of

EPSILON = float(np.float32(1e-15))  # that LightGBM adds to sums of hessians
TINY = float(np.float32(1e-35))  # values no larger than this are zero to LightGBM
MAX_CODES = 2**15
DATASET_OPTIONS = {"categorical_feature", "feature_name"}  # parameters of `fit`
OBJECTIVES = ("regression", "regression_l1", "poisson", "tweedie", "binary", "multiclass")
L2, L1, POISSON, TWEEDIE, BINARY, MULTICLASS = range(len(OBJECTIVES))

_SQUARED = ("regression", "regression_l2", "mean_squared_error", "mse", "l2")
_ROOTED = ("l2_root", "root_mean_squared_error", "rmse")
_ABSOLUTE = ("regression_l1", "mean_absolute_error", "l1", "mae")
_OBJECTIVE_NAMES = {
    **{name: code for code, name in enumerate(OBJECTIVES)},
    **dict.fromkeys((*_SQUARED, *_ROOTED), L2),
    **dict.fromkeys(_ABSOLUTE, L1),
    "softmax": MULTICLASS,
}
_WATCHED_METRICS = {
    **dict.fromkeys(_SQUARED, "l2"),
    **dict.fromkeys(_ROOTED, "rmse"),
    **dict.fromkeys(_ABSOLUTE, "l1"),
    **dict.fromkeys(("binary", "binary_logloss"), "binary_logloss"),
    **dict.fromkeys(("multiclass", "softmax", "multi_logloss"), "multi_logloss"),
    **{name: name for name in ("poisson", "tweedie", "auc", "binary_error", "multi_error")},
}
_OTHER_METRICS = {"average_precision", "mape", "huber"}
_NO_METRIC = {"none", "null", "custom", "na"}

# By LightGBM's own name for a parameter: its default, and the least and the most that it may be.
_ABOVE_0, _INT = math.ulp(0), 2**31 - 1
_NUMBERS: dict[str, tuple[Any, float, float]] = {
    "learning_rate": (0.1, _ABOVE_0, 1e30),
    "num_leaves": (31, 2, 2**17),
    "max_depth": (-1, -_INT, _INT),
    "min_data_in_leaf": (20, 0, 2**30 - 1),
    "min_sum_hessian_in_leaf": (1e-3, 0, 1e30),
    "min_gain_to_split": (0.0, 0, 1e30),
    "lambda_l1": (0.0, 0, 1e30),
    "lambda_l2": (0.0, 0, 1e30),
    "max_delta_step": (0.0, 0, 1e30),
    "bagging_fraction": (1.0, _ABOVE_0, 1),
    "bagging_freq": (0, -_INT, _INT),
    "feature_fraction": (1.0, _ABOVE_0, 1),
    "scale_pos_weight": (1.0, _ABOVE_0, 1e30),
    "poisson_max_delta_step": (0.7, _ABOVE_0, 50),
    "tweedie_variance_power": (1.5, 1, math.nextafter(2, 0)),
    "cat_smooth": (10.0, 0, 1e30),
    "cat_l2": (10.0, 0, 1e30),
    "min_data_per_group": (100, 1, _INT),
    "max_cat_threshold": (32, 1, _INT),
    "max_cat_to_onehot": (4, 1, _INT),
    "max_bin": (255, 2, MAX_CODES),
    "min_data_in_bin": (3, 1, _INT),
    "bin_construct_sample_cnt": (200_000, 1, _INT),
    "data_random_seed": (1, -_INT, _INT),
    "bagging_seed": (3, -_INT, _INT),
    "feature_fraction_seed": (2, -_INT, _INT),
    "seed": (0, -_INT, 2**32 - 1),
    "verbosity": (1, -_INT, _INT),
    "num_threads": (0, -_INT, _INT),
}
_FLAGS = {
    **dict.fromkeys(("boost_from_average", "feature_pre_filter"), True),
    **dict.fromkeys(("is_unbalance", "deterministic", "first_metric_only"), False),
    **dict.fromkeys(("force_col_wise", "force_row_wise"), False),
}
# Parameters that are covered only where they change nothing.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "boosting": ("gbdt", "gbrt"),
    "data_sample_strategy": ("bagging",),
    "device_type": ("cpu",),
    "tree_learner": ("serial",),
    "path_smooth": (0, 0.0),
    "early_stopping_round": (0,),
    **dict.fromkeys(("feature_fraction_bynode", "sigmoid"), (1, 1.0)),
    **dict.fromkeys(("pos_bagging_fraction", "neg_bagging_fraction"), (1, 1.0)),
    **dict.fromkeys(("use_missing", "enable_bundle", "is_enable_sparse"), (True,)),
    **dict.fromkeys(("extra_trees", "linear_tree", "zero_as_missing", "reg_sqrt"), (False,)),
}
_OTHERS = ("objective", "metric", "num_class", "num_iterations")
_OPTIONAL = {"sample_weight", "init_score", "eval_set", "eval_metric", "callbacks", "init_model"}
_SEED_DRAWS = {"data_random_seed": 0, "bagging_seed": 1, "feature_fraction_seed": 3}


@dataclass(frozen=True)
class BinSpec:
    """Holds the parameters that decide a fold's bins, under LightGBM's names."""

    max_bin: int
    min_data_in_bin: int
    bin_construct_sample_cnt: int
    data_random_seed: int


@dataclass(frozen=True)
class Recipe:
    """Holds all that decides a fit's trees but their number, under LightGBM's names."""

    classifier: bool
    objective: int | None  # None is the estimator's default
    metrics: tuple[str, ...]  # that decide nothing but the first, and that only with a `patience`
    patience: int
    num_class: int | None
    class_weight: str | tuple[tuple[Any, float], ...] | None
    bins: BinSpec
    learning_rate: float
    num_leaves: int
    max_depth: int  # 0 is no limit
    min_data_in_leaf: int
    min_sum_hessian_in_leaf: float
    min_gain_to_split: float
    lambda_l1: float
    lambda_l2: float
    max_delta_step: float
    bagging_fraction: float
    bagging_freq: int  # 0 if all rows are used
    bagging_seed: int
    feature_fraction: float
    feature_fraction_seed: int
    feature_pre_filter: bool
    boost_from_average: bool
    is_unbalance: bool
    scale_pos_weight: float
    poisson_max_delta_step: float
    tweedie_variance_power: float
    cat_smooth: float
    cat_l2: float
    min_data_per_group: int
    max_cat_threshold: int
    max_cat_to_onehot: int

    @property
    def filter_rows(self) -> int:
        """The rows that a column must be able to give both sides, or LightGBM drops it."""
        return self.min_data_in_leaf if self.feature_pre_filter else 0

    def limits(self, n_train: int, weighted: bool) -> Limits:
        """Return what the core needs to know of a fit on this many rows."""
        is_unit = not (weighted or self.classifier or self.objective in (POISSON, TWEEDIE))
        return Limits(
            max_leaves=min(self.num_leaves, n_train),
            min_rows=self.min_data_in_leaf,
            min_weight=self.min_sum_hessian_in_leaf,
            reg_lambda=self.lambda_l2,
            reg_alpha=self.lambda_l1,
            max_delta_step=self.max_delta_step,
            counting=UNIT if is_unit else ESTIMATED,
            infers_common=True,
        )


@cache
def lightgbm_version() -> tuple[int, int]:
    """Return the major and minor version of the installed LightGBM."""
    import lightgbm

    return version_of(lightgbm)


def is_lightgbm(estimator: Any) -> bool:
    """Tell whether it is exactly an `LGBMClassifier` or an `LGBMRegressor`."""
    kind = type(estimator)
    return kind.__module__ == "lightgbm.sklearn" and kind.__name__.endswith(
        ("Classifier", "Regressor")
    )


def check_fit_params(params: Mapping[str, Any]) -> None:
    """Raise `UnsupportedFit` for a parameter of `fit` that is not covered."""
    given = {name for name, value in params.items() if value is not None or name not in _OPTIONAL}
    if unknown := given - DATASET_OPTIONS - {"sample_weight"}:
        raise UnsupportedFit(f"the fit parameter {min(unknown)} is not covered")


def read_estimator(estimator: Any, n_rows: float, weighted: bool, patience: int | None) -> Recipe:
    """Return the recipe of an `LGBMClassifier` or `LGBMRegressor` for at most `n_rows` rows.

    A `patience` replaces the estimator's own. It raises `UnsupportedFit` for what is not covered.
    """
    params, classifier = estimator.get_params(), hasattr(estimator, "predict_proba")
    count_rounds(estimator)
    del params["importance_type"]
    class_weight = _read_class_weight(params.pop("class_weight"), classifier)
    if patience:
        params = {k: v for k, v in params.items() if k not in names_of("early_stopping_round")}
    recipe = read_params(params, classifier, patience or 0)
    if n_rows <= recipe.bins.bin_construct_sample_cnt:
        all_rows = replace(recipe.bins, bin_construct_sample_cnt=_INT, data_random_seed=0)
        recipe = replace(recipe, bins=all_rows)
    is_unit = recipe.limits(1, weighted).counting == UNIT
    if is_unit and recipe.min_sum_hessian_in_leaf <= recipe.min_data_in_leaf - 0.5:
        recipe = replace(recipe, min_sum_hessian_in_leaf=0.5)
    return replace(recipe, class_weight=class_weight)


def rounds_aliases(estimator: Any) -> list[str]:
    """Return the other names under which the estimator has been given `n_estimators`."""
    others = estimator._other_params.keys() - {"n_estimators"}
    return [name for name in names_of("num_iterations") if name in others]


def count_rounds(estimator: Any) -> int:
    """Return the rounds that the estimator's `fit` would attempt."""
    others, given = estimator._other_params, rounds_aliases(estimator)
    is_ambiguous = any(others[name] != others[given[0]] for name in given)
    if is_ambiguous and lightgbm_version() < (4, 6):  # which picks one in no fixed order
        raise UnsupportedFit(f"{' and '.join(given)} give different numbers of rounds; keep one")
    n_rounds = others[given[0]] if given else estimator.n_estimators
    if not _is_a(n_rounds, Integral) or not 0 < n_rounds <= _INT:
        raise UnsupportedFit(f"n_estimators={n_rounds!r} is not covered")
    return int(n_rounds)


def count_threads(estimator: Any) -> int | None:
    """Return the estimator's `n_jobs`, under whichever name LightGBM would prefer."""
    params = {**estimator._other_params, "n_jobs": estimator.n_jobs}
    n_jobs: int | None = next(params[name] for name in names_of("num_threads") if name in params)
    return n_jobs


def read_params(params: dict[str, Any], classifier: bool, patience: int = 0) -> Recipe:
    """Return the recipe for parameters under any of their names."""
    return _read_given(_by_own_name(params), classifier, patience)


def default_recipe() -> Recipe:
    """Return the recipe of a regressor that is given no parameters."""
    return _read_given({}, classifier=False, patience=0)


def _read_given(given: dict[str, tuple[str, Any]], classifier: bool, patience: int) -> Recipe:
    values = {name: _read_number(name, given) for name in _NUMBERS}
    for name, default in _FLAGS.items():
        values[name] = given.get(name, ("", default))[1]
        if not isinstance(values[name], bool | np.bool_):
            raise _uncovered(*given[name])
    for name in _NEUTRAL:
        if name in given and not is_neutral(*given[name]):
            raise _uncovered(*given[name])
    if values["force_col_wise"] and values["force_row_wise"]:
        raise UnsupportedFit("force_col_wise and force_row_wise are both set")
    if values["is_unbalance"] and values["scale_pos_weight"] != 1:
        raise UnsupportedFit("is_unbalance and scale_pos_weight are both set")
    if "seed" in given:
        draws = _draw_seeds(values["seed"])
        values |= {name: draws[at] for name, at in _SEED_DRAWS.items() if name not in given}
    _normalise(values)
    objective = _read_objective(given, classifier)
    num_class = given.get("num_class", ("", None))[1]
    if num_class is not None and not _is_a(num_class, Integral):
        raise _uncovered(*given["num_class"])
    return Recipe(
        classifier=classifier,
        objective=objective,
        metrics=_read_metrics(given, bool(patience)),
        patience=patience,
        num_class=num_class,
        class_weight=None,
        bins=BinSpec(**{name: values[name] for name in BinSpec.__annotations__}),
        **{name: values[name] for name in Recipe.__annotations__ if name in values},
    )


def parse_float(text: str) -> float:
    """Read a number as LightGBM does, which is not always the nearest float64."""
    digits, _, exponent = text.partition("e")
    whole, _, fraction = digits.removeprefix("-").partition(".")
    parts = []
    for part in (whole, fraction):
        parts.append(0.0)
        for digit in part:
            tens = int(parts[-1]) * 10 if FUSES else parts[-1] * 10  # an integer is not rounded
            parts[-1] = float(tens + int(digit))
    fifties, rest = divmod(min(abs(int(exponent or 0)), 308), 50)
    scale = math.prod([1e50] * fifties + [1e8] * (rest // 8) + [10.0] * (rest % 8))
    number = (parts[0] + parts[1] / 10 ** len(fraction)) * (-1 if digits[0] == "-" else 1)
    return float(number / scale if exponent.startswith("-") else number * scale)


@cache
def names_of(name: str) -> list[str]:
    """Return a parameter's names, in the order in which LightGBM prefers them."""
    if lightgbm_version()[0] != 4:  # another may lack the private table below
        raise UnsupportedFit("only version 4 of LightGBM is covered")
    from lightgbm.basic import _ConfigAliases

    return [name, *sorted(_ConfigAliases.get(name) - {name}, key=lambda each: (len(each), each))]


def is_neutral(alias: str, value: Any) -> bool:
    """Tell whether this value turns off a feature that the booster lacks, such as `extra_trees`."""
    neutral = _NEUTRAL.get(_own_names().get(alias, ("", 0))[0], ())
    return any(value is None or _is_same(value, each) for each in neutral)


@cache
def _own_names() -> dict[str, tuple[str, int]]:
    known = (*_NUMBERS, *_FLAGS, *_NEUTRAL, *_OTHERS)
    return {alias: (name, at) for name in known for at, alias in enumerate(names_of(name))}


def _by_own_name(params: dict[str, Any]) -> dict[str, tuple[str, Any]]:
    """For each parameter that is set, the name that wins and its value."""
    known = _own_names()
    given: dict[str, tuple[str, Any]] = {}
    for alias in sorted(params, key=lambda each: known.get(each, ("", 0))[1], reverse=True):
        value = params[alias]
        name, rank = known.get(alias, (None, 0))
        if name == "objective" and rank:  # the estimator picks among these in no fixed order
            raise _uncovered(alias, value)
        if value is None:
            if name == "metric":  # the estimator settles it, and to that None is a value
                given.pop(name, None)
            continue
        if isinstance(value, np.random.RandomState | np.random.Generator):
            raise UnsupportedFit(
                f"{alias} is a generator, so each fit gets another seed; pass an integer"
            )
        if name is None or not (name == "metric" or isinstance(value, str | Real | np.bool_)):
            raise _uncovered(alias, value)
        given[name] = alias, value
    return given


def _uncovered(name: str, value: Any) -> UnsupportedFit:
    shown = f"={value!r}" if isinstance(value, str | int | float) else ""
    return UnsupportedFit(f"{name}{shown} is not covered")


def _is_a(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def _is_same(value: Any, other: Any) -> bool:
    """LightGBM reads text, so to it True is not 1, and 0.0 is no integer."""
    return f"{value}" == f"{other}"


def _read_number(name: str, given: dict[str, tuple[str, Any]]) -> Any:
    default, least, most = _NUMBERS[name]
    if name not in given:
        return default
    value = given[name][1]
    if isinstance(default, int):
        value = int(value) if _is_a(value, Integral) else math.nan
    elif _is_a(value, Integral) or (isinstance(value, float | np.floating) and np.isfinite(value)):
        value = parse_float(f"{value}")
    else:
        value = math.nan
    if not least <= value <= most:
        raise _uncovered(*given[name])
    return value


def _draw_seeds(state: int) -> list[int]:
    seeds = []
    for _ in range(4):
        state = (214013 * state + 2531011) % 2**32
        seeds.append((state >> 16) % 2**15 % 32767)
    return seeds


def _normalise(values: dict[str, Any]) -> None:
    if values["min_data_in_leaf"] == 0 and values["min_sum_hessian_in_leaf"] <= EPSILON:
        values["min_data_in_leaf"] = 1
    if values["max_depth"] > 0:
        values["num_leaves"] = min(values["num_leaves"], 2 ** min(values["max_depth"], 20))
    if not 0 < values["max_depth"] < values["num_leaves"] - 1:
        values["max_depth"] = 0
    if values["bagging_fraction"] == 1 or values["bagging_freq"] <= 0:
        values |= {"bagging_fraction": 1.0, "bagging_freq": 0, "bagging_seed": 0}
    if values["feature_fraction"] == 1:
        values["feature_fraction_seed"] = 0


def _read_objective(given: dict[str, tuple[str, Any]], classifier: bool) -> int | None:
    if "objective" not in given:
        return None if classifier else L2
    objective = _OBJECTIVE_NAMES.get(given["objective"][1])
    if objective is None or classifier != (objective in (BINARY, MULTICLASS)):
        raise _uncovered(*given["objective"])
    return objective


def _read_metrics(given: dict[str, tuple[str, Any]], watches: bool) -> tuple[str, ...]:
    """Return the metric that is watched, if any is named, and one of each kind among the others.

    LightGBM rejects a metric for several classes with any other objective, and the reverse.
    """
    name, value = given.get("metric") or given.get("objective") or ("", [])
    listed = value.split(",") if isinstance(value, str) else value
    if type(listed) is not list or not all(isinstance(each, str) for each in listed):
        raise _uncovered(name, value)
    listed = [each.lower() for each in listed]
    if set(listed) - _WATCHED_METRICS.keys() - _OTHER_METRICS - _NO_METRIC:
        raise _uncovered(name, value)
    if watches and name and not (listed and listed[0] in _WATCHED_METRICS):
        raise UnsupportedFit(f"stopping early by {name}={value!r} is not covered")
    known = [_WATCHED_METRICS.get(each, each) for each in listed]
    kinds = {"none" if m in _NO_METRIC else "multi" if m.startswith("multi") else "" for m in known}
    first = known[:1] if watches else []
    return (*first, *sorted(kinds - {"none"} if "metric" in given else ()))


def _read_class_weight(weights: Any, classifier: bool) -> Any:
    if weights is None or (classifier and isinstance(weights, str) and weights == "balanced"):
        return weights
    if classifier and type(weights) is dict and all(_is_a(w, Real) for w in weights.values()):
        return tuple(weights.items())
    raise _uncovered("class_weight", weights)
