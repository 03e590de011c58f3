"""XGBoost's estimators, on one machine and on Dask."""

import sys
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import MappingProxyType
from typing import Any

import numpy as np
from scipy.stats import loguniform, randint, uniform
from sklearn.base import is_classifier

from shmtune.booster.xgboost.recipe import NEWEST_KNOWN, xgboost_version
from shmtune.estimators import (
    STOPS_EARLY,
    USUAL_ROUNDS,
    Adapter,
    BoosterAdapter,
    GpuRequest,
    Grown,
    SearchFacts,
    StoppingRows,
    TrainingRows,
    fit_counting,
    objection_to_unknown,
)
from shmtune.records import Activity, Params, ProgressCallback


def is_xgboost(estimator: Any) -> bool:
    """Tell whether this is exactly XGBoost's classifier or regressor, without importing XGBoost."""
    xgboost = sys.modules.get("xgboost")
    return xgboost is not None and type(estimator) in (xgboost.XGBClassifier, xgboost.XGBRegressor)


class XGBoostModelAdapter(Adapter):
    """Describes any of XGBoost's estimators, such as a ranker or a forest of one round."""

    classes: tuple[str, ...] = (
        *("XGBModel", "XGBRanker", "XGBRFClassifier", "XGBRFRegressor"),
        *("DaskXGBRFClassifier", "DaskXGBRFRegressor"),
    )
    devices = ("device", "tree_method", "gpu_id")
    threads = ("n_jobs", "num_threads", "num_thread", "nthread", "nthreads")
    has_fixed_seed = True
    memory_factor = 7
    reads_raw_tables = True
    table_settings = MappingProxyType({"enable_categorical": True})
    extra_keywords = ("tweedie_variance_power", "huber_slope", "quantile_alpha", "rate_drop")

    def keywords(self, model: Any) -> Collection[str]:
        return getattr(model, "kwargs", None) or ()  # its `get_params` takes a millisecond

    def gpu_request(self, params: Params) -> GpuRequest | None:
        """Before 3.1, it also takes `gpu_id` and `tree_method="gpu_hist"`."""
        request = super().gpu_request({"device": params.get("device")})
        if (number := str(params.get("gpu_id"))).isdecimal():
            request = GpuRequest(int(number), {"gpu_id": 0})
        elif request is None and params.get("tree_method") == "gpu_hist":
            request = GpuRequest()
        return request and request._replace(falls_back=True)


class XGBoostAdapter(XGBoostModelAdapter, BoosterAdapter):
    """Describes XGBoost's classifier and regressor."""

    classes = ("XGBClassifier", "XGBRegressor")
    is_threaded = is_flat = True
    own_patience = ("early_stopping_rounds",)
    own_rows = ("eval_set", "sample_weight_eval_set", "base_margin_eval_set", "xgb_model")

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

    def space(self) -> dict[str, Any]:
        return {
            "n_estimators": list(USUAL_ROUNDS),
            "learning_rate": loguniform(0.02, 0.3),
            "max_depth": randint(2, 15),
            "min_child_weight": loguniform(0.01, 20),
            "subsample": uniform(0.5, 0.5),
            "colsample_bytree": uniform(0.05, 0.95),
            "reg_lambda": loguniform(0.2, 20),
        }

    def can_use_threads(self, model: Any, y: Any) -> bool:
        # Its multiclass intercept is summed per thread in float32, and `gblinear` races by design.
        multiclass = is_classifier(model) and len(np.unique(np.asarray(y, str))) > 2
        return self.is_threaded and model.booster != "gblinear" and not multiclass

    def counting_rounds(
        self, model: Any, on_progress: ProgressCallback
    ) -> AbstractContextManager[list[int]]:
        # On Dask, a callback runs on other machines.
        return _counting_rounds(model, on_progress) if is_xgboost(model) else nullcontext([])

    def size(self, params: Params) -> Any:
        return self.DEFAULT_SIZE if params["n_estimators"] is None else params["n_estimators"]

    def objection_to_cutting(self, base: Any, params: Params, search: SearchFacts) -> str | None:
        if params["booster"] not in (None, "gbtree"):
            return f"with booster={params['booster']!r}, later rounds change earlier ones"
        if params["early_stopping_rounds"] is not None:
            return STOPS_EARLY
        if params["callbacks"] or callable(params["objective"]):
            return "callbacks and objective functions see every round of every fit"
        if reason := self.objection_to_seed(params):
            return reason
        extras = {*params.get("kwargs", ()), *(params.keys() - vars(base).keys())}
        if xgboost_version() > NEWEST_KNOWN:  # its estimators may have parameters of a new kind
            extras |= _given(params) - self.CONTINUING - self.SHARES - {"callbacks", "coll_cfg"}
        reason = objection_to_unknown(extras, self.EXTRAS)
        return reason or objection_to_unknown(search.fit_params, self.FIT_PARAMS)

    def shorten(self, model: Any, size: int) -> None:
        model._Booster = model.get_booster()[:size]

    def objection_to_extending(self, params: Params, search: SearchFacts) -> str | None:
        given = _given(params) - {name for name in self.SHARES if params[name] == 1}
        if params["device"] not in (None, "cpu"):
            return "it is known to continue exactly only on the CPU"
        if params["tree_method"] not in (None, "auto", "hist", "exact", "approx"):
            return f"it is not known how tree_method={params['tree_method']!r} continues"
        if xgboost_version() < (3, 4) and given & self.SHARES:
            return "before 3.4, XGBoost samples other rows and columns when it continues a fit"
        if params["tree_method"] == "approx" and "subsample" in given:
            return "tree_method='approx' takes its cuts from the rows that its first round samples"
        return objection_to_unknown(given, self.CONTINUING | self.SHARES | self.EXTRAS)

    def add_rounds(
        self, model: Any, earlier: Grown, fold: TrainingRows, on_progress: ProgressCallback
    ) -> None:
        params = {**fold.fit_params, "xgb_model": earlier.model.get_booster()}
        self.fit_more(model, self.size(vars(model)) - earlier.size, fold, params, on_progress)

    def objection_to_stopping(self, model: Any) -> str | None:
        from xgboost.callback import EarlyStopping

        extras = getattr(model, "kwargs", {})
        if model.booster not in (None, "gbtree"):
            return f"with booster={model.booster!r}, later rounds change earlier ones"
        if extras.get("rate_drop") or extras.get("one_drop"):
            return "when trees are dropped, later rounds change earlier ones"
        if any(isinstance(each, EarlyStopping) for each in model.callbacks or ()):
            return "the estimator has an EarlyStopping callback of its own"
        return None

    def fit_stopping(
        self,
        model: Any,
        X: Any,
        y: Any,
        params: Params,
        on: StoppingRows,
        on_progress: ProgressCallback,
    ) -> int:
        model.early_stopping_rounds = on.patience
        params = {"verbose": False, **params, "eval_set": [(on.X, on.y)]}
        params |= on.renamed("{}_eval_set", "sample_weight", "base_margin")
        fit_counting(model, X, y, params, on_progress)
        return int(model.best_iteration) + 1


class DaskXGBoostAdapter(XGBoostAdapter):
    """Describes the classifier and the regressor that train across a cluster's workers."""

    classes = ("DaskXGBClassifier", "DaskXGBRegressor")
    is_threaded = is_flat = False

    def objection_to_extending(self, params: Params, search: SearchFacts) -> str | None:
        return "it is known to continue exactly only on one machine"


def _given(params: Params) -> set[str]:
    return {name for name, value in params.items() if value is not None and name[0] != "_"}


@contextmanager
def _counting_rounds(estimator: Any, on_progress: ProgressCallback) -> Iterator[list[int]]:
    from xgboost.callback import TrainingCallback

    class Counter(TrainingCallback):
        def __hash__(self) -> int:
            """Come first in the set in which XGBoost up to 3.1.0 keeps callbacks.

            It calls none after the one that stops the fit, so the last round would go uncounted.
            """
            return 0

        def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
            rounds.append(epoch)
            on_progress(Activity.ROUNDS, len(rounds), estimator.get_num_boosting_rounds())
            return False

    rounds: list[int] = []
    own = estimator.callbacks
    estimator.callbacks = [Counter(), *(own or ())]
    try:
        yield rounds
    finally:
        estimator.callbacks = own


ADAPTERS = (XGBoostAdapter(), DaskXGBoostAdapter(), XGBoostModelAdapter())
