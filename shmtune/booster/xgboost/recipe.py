"""Reads an XGBoost estimator's parameters, and refuses any that the booster does not cover."""

import re
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

import numpy as np

from shmtune.booster.errors import UnsupportedFit
from shmtune.versions import version_of


@dataclass(frozen=True)
class Recipe:
    """Holds all the parameters that shape the trees, under XGBoost's names.

    Floats have the values that XGBoost parses them to.
    """

    objective: str = "reg:squarederror"
    classifier: bool = False
    learning_rate: float = float(np.float32(0.3))
    max_depth: int = 6
    max_leaves: int = 0
    grow_policy: str = "depthwise"
    max_bin: int = 256
    min_child_weight: float = 1.0
    gamma: float = 0.0
    reg_lambda: float = 1.0
    reg_alpha: float = 0.0
    max_delta_step: float = 0.0
    scale_pos_weight: float = 1.0
    subsample: float = 1.0
    colsample_bytree: float = 1.0
    colsample_bylevel: float = 1.0
    colsample_bynode: float = 1.0
    base_score: float | None = None
    random_state: int = 0
    tweedie_variance_power: float = 1.5
    huber_slope: float = 1.0
    quantile_alpha: tuple[float, ...] = ()
    max_cat_to_onehot: int = 4
    max_cat_threshold: int = 64
    monotone_constraints: tuple[tuple[int | str, int], ...] = ()  # (position or name, direction)
    missing: float | None = None  # a value that is missing as NaN is
    enable_categorical: bool = False
    eval_metric: tuple[str, ...] = ()
    early_stopping_rounds: int = 0

    def written(self, name: str) -> str:
        """Return a text that XGBoost parses to exactly the value of this float parameter."""
        value = getattr(self, name)
        whole, fraction = divmod(abs(value), 1)
        text = f"{'-' * (value < 0)}{int(whole)}{f'{fraction:.19f}'[1:]}"
        if parse_float(text) != value:
            raise UnsupportedFit(f"{name}={value} is not covered")
        return text


@dataclass(frozen=True)
class BinSpec:
    """Holds all that a fold's bins depend on besides the fold, so equal specs share bins."""

    max_bin: int
    missing: float | None
    categorical: bool
    watches: bool  # the stopping rows, or the last `eval_set`, are binned too
    train_scores: bool
    models: bool  # real models are made, which need the edges and every `eval_set`

    @classmethod
    def of(cls, recipe: Recipe, train_scores: bool, models: bool) -> "BinSpec":
        reading = recipe.max_bin, recipe.missing, recipe.enable_categorical
        return cls(*reading, recipe.early_stopping_rounds > 0, train_scores, models)


NEWEST_KNOWN = (3, 5)  # a later XGBoost gets the rules of this one, and is checked more closely
MAX_CODES = 2**15  # bins or categories in one column
HISTOGRAM_BYTES = 2**28  # a fit keeps at most about this much for subtraction
_COLUMNS_PER_THREAD = 32  # with fewer, the work that every thread repeats outweighs their share
_HUGE = 1e30
_FLOATS = {
    "learning_rate": (0, _HUGE),
    "min_child_weight": (0, _HUGE),
    "gamma": (0, _HUGE),
    "reg_lambda": (0, _HUGE),
    "reg_alpha": (0, _HUGE),
    "max_delta_step": (0, _HUGE),
    "scale_pos_weight": (0, _HUGE),
    "subsample": (1e-6, 1),
    "colsample_bytree": (1e-6, 1),
    "colsample_bylevel": (1e-6, 1),
    "colsample_bynode": (1e-6, 1),
    "tweedie_variance_power": (1, 1.9999),
    "huber_slope": (1e-15, 1e15),
}
_INTEGERS = {
    "max_depth": (0, 2**30),
    "max_leaves": (0, 2**30),
    "max_bin": (2, MAX_CODES),
    "random_state": (-(2**63), 2**63 - 1),
    "max_cat_to_onehot": (1, 2**30),
    "max_cat_threshold": (1, 2**30),
    "early_stopping_rounds": (0, 2**30),
    "n_estimators": (1, 2**30),
    "n_jobs": (-(2**30), 2**30),
    "nthread": (-(2**30), 2**30),
    "verbosity": (0, 3),
    "num_parallel_tree": (1, 1),
    "num_class": (3, 2**30),  # the classifier overwrites it when there are over two classes
}
_CHOICES = {
    "grow_policy": ("depthwise", "lossguide"),
    "booster": ("gbtree",),
    "tree_method": ("hist", "auto"),
    "device": ("cpu",),
    "sampling_method": ("uniform",),
    "multi_strategy": ("one_output_per_tree",),
    "importance_type": ("weight", "gain", "cover", "total_gain", "total_cover"),
    "enable_categorical": (False, True),
    "validate_parameters": (False, True),
    "use_label_encoder": (False, True),  # from old scripts; XGBoost ignores it
}
_ALIASES = {
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
    "seed": "random_state",
}
LOGISTIC = ("binary:logistic", "reg:logistic")
MULTICLASS = ("multi:softprob", "multi:softmax")
LOG_LINK = ("count:poisson", "reg:tweedie", "reg:gamma")
SQUARED_LOG = ("reg:squaredlogerror", "reg:squaredlog1perror")  # its name from 3.5
QUANTILES = ("reg:absoluteerror", "reg:quantileerror")
_CLASSIFYING = ("binary:logistic", *MULTICLASS)
_REGRESSING = (
    *("reg:squarederror", "reg:pseudohubererror"),
    *(*LOGISTIC, *LOG_LINK, *SQUARED_LOG, *QUANTILES),
)
_METRIC = re.compile(
    r"rmse|rmsle|mae|mape|mphe|m?logloss|m?error|auc|aucpr|poisson-nloglik|tweedie-nloglik@1\.\d+"
    r"|gamma-nloglik|gamma-deviance|quantile"
)
_FIELDS = {field.name for field in fields(Recipe)}


@cache
def xgboost_version() -> tuple[int, int]:
    """Return the major and minor version of the installed XGBoost, which it imports."""
    import xgboost

    return version_of(xgboost)


def is_newer() -> bool:
    """Tell whether XGBoost is 3.5 or later, which changed gains, hessians and defaults."""
    return xgboost_version() >= (3, 5)


def has_one_base_score() -> bool:
    """Tell whether XGBoost is older than 3.1, and starts all outputs from one score."""
    return xgboost_version() < (3, 1)


def useful_threads(n_threads: int, n_columns: int, is_sparse: bool) -> int:
    """Return how many of the threads that a fit is given can make it sooner."""
    return 1 if is_sparse else max(min(n_threads, n_columns // _COLUMNS_PER_THREAD), 1)


def read_recipe(estimator: Any, patience: int | None = None) -> Recipe:
    """Return the recipe of an unfitted `XGBClassifier` or `XGBRegressor`, `n_estimators` aside.

    A search's `patience` takes the place of the estimator's own.
    """
    import xgboost

    if xgboost_version() < (2, 1):
        raise UnsupportedFit(f"XGBoost {xgboost.__version__} is too old; upgrade to 2.1.4 or later")
    if estimator.missing is None:
        raise UnsupportedFit("missing=None is not covered")
    classifier = isinstance(estimator, xgboost.XGBClassifier)
    values = {name: _read(name, value) for name, value in _given(estimator).items()}
    if patience:
        values["early_stopping_rounds"] = min(int(patience), 2**30)
    objective = values.get("objective")
    is_too_new = objective == SQUARED_LOG[1] and not is_newer()
    if objective not in (_CLASSIFYING if classifier else _REGRESSING) or is_too_new:
        raise UnsupportedFit(f"objective={objective!r} is not covered")
    if "num_class" in values and objective not in MULTICLASS:
        raise UnsupportedFit("num_class needs a multiclass objective")
    if objective == "reg:quantileerror" and "quantile_alpha" not in values:
        raise UnsupportedFit("reg:quantileerror needs quantile_alpha")
    if is_newer():
        values.setdefault("max_cat_to_onehot", 2**30)
    elif objective == "count:poisson":
        values.setdefault("max_delta_step", parse_float(0.7))
    return Recipe(classifier=classifier, **{k: v for k, v in values.items() if k in _FIELDS})


def parse_float(value: Any) -> float:
    """Return the float32 that XGBoost reads from a parameter's text.

    It parses in float32 steps, which often end one unit in the last place from the nearest value.
    """
    if (text := str(value)).startswith("-"):
        return -parse_float(text[1:])
    mantissa, _, exponent = text.partition("e")
    whole, _, decimals = mantissa.partition(".")
    decimals = decimals[:19]
    fraction = float(int(decimals or 0)) / float(10 ** len(decimals))
    number = np.float32(int(whole)) + np.float32(fraction)
    power, scale = int(exponent or 0), np.float32(1)
    for factor in [1e8] * (abs(power) // 8) + [10.0] * (abs(power) % 8):
        scale *= np.float32(factor)
    return float(number / scale if power < 0 else number * scale)


def _given(estimator: Any) -> dict[str, Any]:
    """The parameters that are set. `get_params` is slow, and draws from a `RandomState`."""
    given = {k: v for k, v in vars(estimator).items() if v is not None and not k.startswith("_")}
    for alias, value in given.pop("kwargs", {}).items():
        name = _ALIASES.get(alias, alias)
        if name in given:
            raise UnsupportedFit(f"{name} is given twice, under two of its names; keep one")
        if value is not None:
            given[name] = value
    return given


def _read(name: str, value: Any) -> Any:
    if name in _FLOATS and _is_number(value):
        low, high = _FLOATS[name]
        if low <= value <= high and (value == 0 or value > 1 / _HUGE) and value < 2**63:
            return parse_float(value)
    elif name in _INTEGERS and _is_integer(value):
        if _INTEGERS[name][0] <= value <= _INTEGERS[name][1]:
            return int(value)
    elif name in _CHOICES and isinstance(value, str | bool) and value in _CHOICES[name]:
        return value
    elif name == "objective" and isinstance(value, str):
        return str(value)
    elif name == "base_score" and _is_number(value) and abs(value) < _HUGE:
        if not has_one_base_score():
            return float(np.float32(str(value)))
        if value == 0 or 1 / _HUGE < abs(value) < 2**63:
            return parse_float(value)
    elif name == "missing" and _is_number(value) and not abs(value) > _HUGE:
        return None if np.isnan(value) else float(np.float32(value))
    elif name == "monotone_constraints":
        return _read_constraints(value)
    elif name == "quantile_alpha":
        return _read_alphas(value)
    elif name == "eval_metric":
        is_many = isinstance(value, (list, tuple) if xgboost_version() >= (3, 1) else list)
        metrics = tuple(value) if is_many else (value,)
        if all(isinstance(metric, str) and _METRIC.fullmatch(metric) for metric in metrics):
            return metrics
    raise UnsupportedFit(f"{name}={value!r:.60} is not covered")


def _read_constraints(value: Any) -> tuple[tuple[int | str, int], ...]:
    if isinstance(value, str) and re.fullmatch(r"\((-1|0|1)(, ?(-1|0|1))*,?\)", value):
        value = tuple(int(sign) for sign in re.findall(r"-?\d", value))
    pairs: list[tuple[int | str, Any]] = []
    if isinstance(value, tuple):
        pairs.extend(enumerate(value))
    elif isinstance(value, dict) and all(isinstance(name, str) for name in value):
        pairs.extend(value.items())
    if not pairs or any(type(sign) is not int or abs(sign) > 1 for _, sign in pairs):
        raise UnsupportedFit(f"monotone_constraints={value!r:.60} is not covered")
    return tuple(pairs)


def _read_alphas(value: Any) -> tuple[float, ...]:
    given = value.tolist() if isinstance(value, np.ndarray) else value
    alphas = given if isinstance(given, list) else [given]
    # A list travels as its text, in which NumPy's numbers are not plain ones.
    is_readable = _is_number(given) or all(type(alpha) in (int, float) for alpha in alphas)
    if xgboost_version() < (3, 1):  # it rejects 0 and 1 as integers
        is_readable = is_readable and not any(map(_is_integer, alphas))
    if not alphas or not is_readable or not all(0 <= alpha <= 1 for alpha in alphas):
        raise UnsupportedFit(f"quantile_alpha={value!r:.60} is not covered")
    if xgboost_version() >= (3, 4) and alphas != sorted(alphas):
        raise UnsupportedFit("quantile_alpha is not in ascending order")
    return tuple(float(np.float32(str(alpha))) for alpha in alphas)


def _is_integer(value: Any) -> bool:
    return type(value) is int or isinstance(value, np.integer)


def _is_number(value: Any) -> bool:
    return _is_integer(value) or type(value) in (float, np.float32, np.float64)
