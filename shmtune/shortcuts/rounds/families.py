"""For each kind of ensemble: when its first trees are a smaller ensemble, how to cut it, and how
to extend it."""

import copy
import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from functools import partial
from numbers import Integral
from typing import Any

from shmtune.booster.recipe import xgboost_version
from shmtune.folds.fitting import fit_estimator
from shmtune.folds.fold import Fold
from shmtune.folds.sklearn_private import keep_iterations
from shmtune.records import Activity, Params, Pulse
from shmtune.shortcuts.contract import Candidate, Declined, Setting

Cut = Callable[[int], Any]  # from a size to the fitted estimator of that size

UNSEEDED = "without a random_state, each fit draws trees of its own"
STOPS_EARLY = "the estimator stops early by itself"
GENERATOR = "random_state is a generator, not a seed"
WARM = "warm_start is set"


class Family(ABC):
    counter = "n_estimators"

    def size(self, params: Params) -> Any:
        return params[self.counter]

    @abstractmethod
    def objection(self, base: Any, params: Params, setting: Setting) -> str | None:
        """Why a short fit with these parameters may not be the start of a long one."""

    def grow(self, longest: Any, fold: Fold, pulse: Pulse) -> Cut:
        fit_estimator(longest, fold.X_train, fold.y_train, fold.fit_params, pulse)
        return partial(self._cut, longest)

    def _cut(self, longest: Any, size: int) -> Any:
        model = copy.copy(longest)
        setattr(model, self.counter, size)
        self.shorten(model, size)
        return model

    @abstractmethod
    def shorten(self, model: Any, size: int) -> None:
        """Drop the later trees of a shallow copy, leaving the original whole."""

    def objection_to_extending(self, params: Params, setting: Setting) -> str | None:
        """Why a short fit and then more trees may not be a long fit, beyond `objection`."""
        return None if isinstance(params["random_state"], Integral | None) else GENERATOR

    def extend(self, model: Any, earlier: Any, n_more: int, fold: Fold, pulse: Pulse) -> None:
        """Fit the fresh `model`, starting from the trees of `earlier`, which is used up."""
        own = model.get_params(deep=False)
        vars(model).update({**vars(earlier), **own, "warm_start": True})
        with warnings.catch_warnings():
            # This one is about warm starts on other rows.
            warnings.filterwarnings("ignore", "class_weight presets")
            fit_estimator(model, fold.X_train, fold.y_train, fold.fit_params, pulse)
        model.warm_start = False


class Forest(Family):
    def objection(self, base: Any, params: Params, setting: Setting) -> str | None:
        if params["warm_start"]:
            return WARM
        if params["random_state"] is None:
            return UNSEEDED
        if params["oob_score"] and setting.needs_estimator:
            return "the scorer may read oob_score_, which depends on every tree"
        return _unknown(setting.fit_params, {"sample_weight"})

    def shorten(self, model: Any, size: int) -> None:
        model.estimators_ = model.estimators_[:size]


class GradientBoosting(Family):
    def objection(self, base: Any, params: Params, setting: Setting) -> str | None:
        if params["warm_start"]:
            return WARM
        if params["n_iter_no_change"] is not None:
            return STOPS_EARLY
        if params["random_state"] is None:  # even without sampling, it breaks ties at random
            return UNSEEDED
        if not (params["init"] is None or isinstance(params["init"], str)):
            return "init is an estimator"
        return _unknown(setting.fit_params, {"sample_weight"})

    def shorten(self, model: Any, size: int) -> None:
        model.n_estimators_ = size
        for name in ("estimators_", "train_score_", "oob_improvement_", "oob_scores_"):
            if hasattr(model, name):
                setattr(model, name, getattr(model, name)[:size])
        if hasattr(model, "oob_scores_"):
            model.oob_score_ = model.oob_scores_[-1]


class HistGradientBoosting(Family):
    counter = "max_iter"
    AUTO_STOP_ROWS = 10_000  # above this, early_stopping="auto" is on
    BINNED_ROWS = 200_000  # above this, bins come from a random sample

    def objection(self, base: Any, params: Params, setting: Setting) -> str | None:
        stopping = params["early_stopping"]
        if params["warm_start"]:
            return WARM
        if stopping == "auto" and setting.n_train > self.AUTO_STOP_ROWS:
            return f"{STOPS_EARLY} on this many rows, unless early_stopping=False"
        if stopping not in ("auto", False):
            return STOPS_EARLY
        samples = params["max_features"] != 1 or setting.n_train > self.BINNED_ROWS
        if samples and params["random_state"] is None:
            return UNSEEDED
        return _unknown(setting.fit_params, {"sample_weight"})

    def shorten(self, model: Any, size: int) -> None:
        if model.do_early_stopping_:
            raise Declined(STOPS_EARLY)
        keep_iterations(model, size)


class XGBoost(Family):
    DEFAULT_SIZE = 100
    EXTRAS = frozenset(
        {"alpha", "eta", "lambda", "min_split_loss", "nthread", "num_class", "seed"}
        | {"huber_slope", "quantile_alpha", "tweedie_variance_power", "use_label_encoder"}
    )
    FIT_PARAMS = frozenset({"sample_weight", "base_margin", "feature_weights", "verbose"})

    def size(self, params: Params) -> Any:
        return self.DEFAULT_SIZE if params["n_estimators"] is None else params["n_estimators"]

    def objection(self, base: Any, params: Params, setting: Setting) -> str | None:
        if params["booster"] not in (None, "gbtree"):
            return f"with booster={params['booster']!r}, later rounds change earlier ones"
        if params["early_stopping_rounds"] is not None:
            return STOPS_EARLY
        if params["callbacks"] or callable(params["objective"]):
            return "callbacks and objective functions see every round of every fit"
        if not isinstance(params["random_state"], Integral | None):
            return GENERATOR
        extras = {*params.get("kwargs", ()), *(params.keys() - vars(base).keys())}
        return _unknown(extras, self.EXTRAS) or _unknown(setting.fit_params, self.FIT_PARAMS)

    def shorten(self, model: Any, size: int) -> None:
        model._Booster = model.get_booster()[:size]

    def objection_to_extending(self, params: Params, setting: Setting) -> str | None:
        shares = ("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode")
        if xgboost_version() < (3, 4) and any(params[name] not in (None, 1) for name in shares):
            return "before 3.4, XGBoost samples otherwise when it continues"
        return None

    def extend(self, model: Any, earlier: Any, n_more: int, fold: Fold, pulse: Pulse) -> None:
        params = {**fold.fit_params, "xgb_model": earlier.get_booster()}
        _fit_more(model, n_more, fold, params, pulse)


class LightGBM(Family):
    EXTRAS = frozenset(
        {"verbose", "verbosity", "deterministic", "force_col_wise", "force_row_wise", "metric"}
        | {"max_bin", "min_data_in_bin", "min_data_in_leaf", "min_sum_hessian_in_leaf", "seed"}
        | {"bagging_fraction", "bagging_freq", "feature_fraction", "feature_fraction_bynode"}
        | {"lambda_l1", "lambda_l2", "min_gain_to_split", "max_delta_step", "path_smooth"}
        | {"is_unbalance", "scale_pos_weight", "extra_trees", "monotone_constraints", "alpha"}
        | {"cat_l2", "cat_smooth", "max_cat_threshold", "max_cat_to_onehot", "min_data_per_group"}
        | {"num_class", "tweedie_variance_power", "boost_from_average", "data_sample_strategy"}
    )
    FIT_PARAMS = frozenset({"sample_weight", "init_score", "categorical_feature", "feature_name"})

    def objection(self, base: Any, params: Params, setting: Setting) -> str | None:
        if params["boosting_type"] not in ("gbdt", "goss"):
            return f"with {params['boosting_type']!r} boosting, later rounds change earlier ones"
        if setting.needs_estimator:
            return "the scorer may look inside the model, which holds the later trees too"
        if callable(params["objective"]):
            return "an objective function sees every round of every fit"
        if not isinstance(params["random_state"], Integral | None):
            return GENERATOR
        extras = {*base._other_params, *(params.keys() - vars(base).keys())}
        return _unknown(extras, self.EXTRAS) or _unknown(setting.fit_params, self.FIT_PARAMS)

    def grow(self, longest: Any, fold: Fold, pulse: Pulse) -> Cut:
        kept: list[int] = []  # after each round: one that finds no split leaves no tree

        def count(round_: Any) -> None:
            kept.append(round_.model.current_iteration())
            pulse(Activity.ROUNDS, len(kept), longest.n_estimators)

        longest.fit(fold.X_train, fold.y_train, callbacks=[count], **fold.fit_params)
        return lambda size: self._cut(longest, kept[size - 1])

    def shorten(self, model: Any, size: int) -> None:
        model.booster_.best_iteration = size  # where predictions stop

    def objection_to_extending(self, params: Params, setting: Setting) -> str | None:
        shares = ("subsample", "colsample_bytree", "bagging_fraction", "feature_fraction")
        samples = any(params.get(name, 1) != 1 for name in (*shares, "feature_fraction_bynode"))
        goss = "goss" in (params["boosting_type"], params.get("data_sample_strategy"))
        if samples or goss or params.get("extra_trees"):
            return "LightGBM samples otherwise when it continues"
        return _unknown(setting.fit_params, self.FIT_PARAMS - {"init_score"})

    def extend(self, model: Any, earlier: Any, n_more: int, fold: Fold, pulse: Pulse) -> None:
        _fit_more(model, n_more, fold, {**fold.fit_params, "init_model": earlier.booster_}, pulse)


def _fit_more(model: Any, n_more: int, fold: Fold, params: Params, pulse: Pulse) -> None:
    """To a library that is given a model to start from, `n_estimators` counts the new rounds."""
    size, model.n_estimators = model.n_estimators, n_more
    fit_estimator(model, fold.X_train, fold.y_train, params, pulse)
    model.n_estimators = size


_FAMILIES: dict[tuple[str, str], Family] = {
    ("sklearn.ensemble", "RandomForest"): Forest(),
    ("sklearn.ensemble", "ExtraTrees"): Forest(),
    ("sklearn.ensemble", "GradientBoosting"): GradientBoosting(),
    ("sklearn.ensemble", "HistGradientBoosting"): HistGradientBoosting(),
    ("xgboost", "XGB"): XGBoost(),
    ("xgboost.dask", "DaskXGB"): XGBoost(),
    ("lightgbm", "LGBM"): LightGBM(),
}


def family_of(kind: type) -> Family | None:
    """Of exactly these types, and without importing a library that the user has not."""
    for (module, stem), family in _FAMILIES.items():
        named = kind.__name__ in (f"{stem}Classifier", f"{stem}Regressor")
        if named and getattr(sys.modules.get(module), kind.__name__, None) is kind:
            return family
    return None


def settings_of(candidate: Candidate) -> dict[str, Any]:
    """The attributes that the candidate's estimator would have, without the cost of a clone."""
    return {**vars(candidate.base), **candidate.params}


def is_count(size: object) -> bool:
    return isinstance(size, Integral) and not isinstance(size, bool) and int(size) > 0


def _unknown(names: Iterable[str], known: Collection[str]) -> str | None:
    strange = sorted(name for name in names if name not in known)
    return f"it is not known how {', '.join(strange)} acts on the rounds" if strange else None
