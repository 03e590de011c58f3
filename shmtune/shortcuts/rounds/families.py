"""For each kind of ensemble: when its first trees are a smaller ensemble, how to cut it, and how
to extend it."""

import copy
import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from shmtune.booster.recipe import xgboost_version
from shmtune.folds.fitting import fit_estimator
from shmtune.folds.fold import Fold
from shmtune.folds.passes import hash_rows
from shmtune.folds.sklearn_private import keep_iterations
from shmtune.records import Activity, Params, Pulse
from shmtune.shortcuts.contract import Candidate, Declined, Setting

Cut = Callable[[int], Any]  # from a size to the fitted estimator of that size

UNSEEDED = "without a random_state, each fit draws trees of its own"
STOPS_EARLY = "the estimator stops early by itself"
GENERATOR = "random_state is a generator, not a seed"
WARM = "warm_start is set"


class Grown(NamedTuple):
    """A fitted ensemble that a later fit of the same candidate may extend."""

    model: Any
    size: int
    trained_on: str | None = None  # a hash of the training rows' predictions, as the fit saw them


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

    def extend(self, model: Any, earlier: Grown | None, fold: Fold, pulse: Pulse) -> Grown:
        """Fit the fresh `model`, starting from the trees of `earlier`, which is used up."""
        if earlier is None:
            fit_estimator(model, fold.X_train, fold.y_train, fold.fit_params, pulse)
        else:
            self._add_trees(model, earlier, fold, pulse)
        return Grown(model, int(self.size(vars(model))))

    def _add_trees(self, model: Any, earlier: Grown, fold: Fold, pulse: Pulse) -> None:
        own = model.get_params(deep=False)
        vars(model).update({**vars(earlier.model), **own, "warm_start": True})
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
    SHARES = frozenset({"subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode"})
    CONTINUING = frozenset(  # settings under which a continued fit is known to equal a fresh one
        {"base_score", "booster", "device", "enable_categorical", "eval_metric", "feature_types"}
        | {"feature_weights", "gamma", "grow_policy", "importance_type", "interaction_constraints"}
        | {"kwargs", "learning_rate", "max_bin", "max_cat_threshold", "max_cat_to_onehot"}
        | {"max_delta_step", "max_depth", "max_leaves", "min_child_weight", "missing"}
        | {"monotone_constraints", "multi_strategy", "n_estimators", "n_jobs", "num_parallel_tree"}
        | {"objective", "random_state", "reg_alpha", "reg_lambda", "sampling_method"}
        | {"scale_pos_weight", "tree_method", "validate_parameters", "verbosity"}
    )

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
        given = {name for name, value in params.items() if value is not None and name[0] != "_"}
        given -= {name for name in self.SHARES if params[name] == 1}
        if params["device"] not in (None, "cpu"):
            return "it is known to continue exactly only on the CPU"
        if params["tree_method"] not in (None, "auto", "hist", "exact", "approx"):
            return f"it is not known how tree_method={params['tree_method']!r} continues"
        if xgboost_version() < (3, 4) and given & self.SHARES:
            return "before 3.4, XGBoost samples otherwise when it continues"
        if params["tree_method"] == "approx" and "subsample" in given:
            return "tree_method='approx' takes its cuts from the rows that its first round samples"
        return _unknown(given, self.CONTINUING | self.SHARES | self.EXTRAS)

    def _add_trees(self, model: Any, earlier: Grown, fold: Fold, pulse: Pulse) -> None:
        params = {**fold.fit_params, "xgb_model": earlier.model.get_booster()}
        _fit_more(model, self.size(vars(model)) - earlier.size, fold, params, pulse)


class DaskXGBoost(XGBoost):
    def objection_to_extending(self, params: Params, setting: Setting) -> str | None:
        return "it is known to continue exactly only on one machine"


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

    def extend(self, model: Any, earlier: Grown | None, fold: Fold, pulse: Pulse) -> Grown:
        """Start over unless the earlier trees predict the training rows as their own fit did.

        LightGBM trains on bundles of sparse columns, in which a row keeps one value of several,
        but it goes on from predictions for the rows as they are given.
        """
        size, seen = int(model.n_estimators), []

        def note(predictions: Any, dataset: Any) -> tuple[str, float, bool]:
            seen.append(_hash_predictions(predictions))
            return "unused", 0.0, False

        def after_round(round_: Any) -> None:
            if fold.keeps and round_.iteration + 1 == round_.end_iteration:
                round_.model.eval_train(note)

        params, n_more = {**fold.fit_params, "callbacks": [after_round]}, size
        if earlier and earlier.trained_on == self._predicted(earlier.model, fold):
            params["init_model"], n_more = earlier.model.booster_, size - earlier.size
        _fit_more(model, n_more, fold, params, pulse)
        return Grown(model, size, seen[-1] if seen else None)

    def _predicted(self, model: Any, fold: Fold) -> str:
        with warnings.catch_warnings(action="ignore"):  # a fresh fit would give none of these
            if not is_classifier(model):
                return _hash_predictions(model.predict(fold.X_train))
            chances = model.predict_proba(fold.X_train)
        return _hash_predictions(chances[:, 1] if chances.shape[1] == 2 else chances)


def _hash_predictions(predictions: Any) -> str:
    return hash_rows(np.ascontiguousarray(predictions))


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
    ("xgboost.dask", "DaskXGB"): DaskXGBoost(),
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
