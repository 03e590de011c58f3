"""LightGBM's estimators."""

import warnings
from inspect import signature
from types import MappingProxyType
from typing import Any

import joblib
import numpy as np
from scipy.stats import loguniform, uniform
from sklearn.base import is_classifier

from shmtune.estimators import (
    USUAL_ROUNDS,
    Adapter,
    BoosterAdapter,
    Cut,
    GpuRequest,
    Grown,
    SearchFacts,
    StoppingRows,
    TrainingRows,
    objection_to_unknown,
)
from shmtune.estimators.effects import lightgbm as effects
from shmtune.records import Activity, Params, ProgressCallback


class LightGBMModelAdapter(Adapter):
    """Describes any of LightGBM's estimators, such as a ranker.

    They remember what `set_params` was given, and prefer that to their attributes.
    """

    classes = ("LGBMModel", "LGBMRanker")
    threads = ("n_jobs", "num_threads", "num_thread", "nthread", "nthreads")
    devices = (
        *("device_type", "device", "num_gpu"),
        *("gpu_device_id", "gpu_device_id_list", "gpu_platform_id"),
    )
    has_fixed_seed = True
    reads_raw_tables = True
    table_settings = MappingProxyType({"verbose": -1})
    extra_keywords = ("max_bin", "extra_trees", "path_smooth", "cat_smooth", "cat_l2", "device")

    def gpu_request(self, params: Params) -> GpuRequest | None:
        """Its "gpu" is OpenCL, which has a numbering of its own and serves any make of GPU."""
        # LightGBM reads each value as text. These are its ways to leave one unset.
        texts = {name: str(value).lower() for name, value in params.items()}
        given = {name: text for name, text in texts.items() if text not in ("none", "", "-1")}
        kind, number = given.get("device_type", given.get("device")), given.get("gpu_device_id")
        if kind not in ("cuda", "gpu"):
            return None
        if given.get("num_gpu", "1") != "1" or "gpu_device_id_list" in given:
            return GpuRequest(is_movable=False)
        if kind == "gpu":
            return GpuRequest(is_movable=number is None and "gpu_platform_id" not in given)
        if number is not None and number.isdecimal():
            return GpuRequest(int(number), {"gpu_device_id": 0})
        return GpuRequest()


class LightGBMAdapter(LightGBMModelAdapter, BoosterAdapter):
    """Describes LightGBM's classifier and regressor."""

    classes = ("LGBMClassifier", "LGBMRegressor")
    conditional = effects.CONDITIONAL
    own_patience = (
        *("early_stopping_round", "early_stopping_rounds"),
        *("early_stopping", "n_iter_no_change"),
    )
    own_rows = ("eval_set", "eval_X", "eval_y", "eval_sample_weight", "init_model")
    # Each of these overrules `n_estimators`.
    ROUNDS_ALIASES = (
        *("num_iterations", "num_iteration", "n_iter", "num_tree", "num_trees", "num_round"),
        *("num_rounds", "nrounds", "num_boost_round", "max_iter"),
    )
    EXTRAS = frozenset(
        {"verbose", "verbosity", "deterministic", "force_col_wise", "force_row_wise", "metric"}
        | {"max_bin", "min_data_in_bin", "min_data_in_leaf", "min_sum_hessian_in_leaf", "seed"}
        | {"bagging_fraction", "bagging_freq", "feature_fraction", "feature_fraction_bynode"}
        | {"lambda_l1", "lambda_l2", "min_gain_to_split", "max_delta_step", "path_smooth"}
        | {"is_unbalance", "scale_pos_weight", "extra_trees", "monotone_constraints", "alpha"}
        | {"cat_l2", "cat_smooth", "max_cat_threshold", "max_cat_to_onehot", "min_data_per_group"}
        | {"num_class", "tweedie_variance_power", "boost_from_average", "data_sample_strategy"}
    )
    FIT_PARAMS = effects.FIT_PARAMS

    def space(self) -> dict[str, Any]:
        return {
            "n_estimators": list(USUAL_ROUNDS),
            "learning_rate": loguniform(0.02, 0.3),
            "num_leaves": [4, 8, 16, 31, 64, 128, 256],
            "min_child_samples": [2, 5, 10, 20, 50, 100],
            "subsample": uniform(0.5, 0.5),
            "subsample_freq": [1],  # or it does not sample
            "colsample_bytree": uniform(0.05, 0.95),
            "reg_lambda": loguniform(0.2, 20),
        }

    def without_effect(self, base: Any, params: Params, search: SearchFacts) -> dict[str, str]:
        return effects.without_effect(base, params, search)

    def objection_to_cutting(self, base: Any, params: Params, search: SearchFacts) -> str | None:
        if params["boosting_type"] not in ("gbdt", "goss"):
            return f"with {params['boosting_type']!r} boosting, later rounds change earlier ones"
        if search.needs_estimator:
            return "the scorer may look inside the model, which holds the later trees too"
        if callable(params["objective"]):
            return "an objective function sees every round of every fit"
        if reason := self.objection_to_seed(params):
            return reason
        extras = {*base._other_params, *(params.keys() - vars(base).keys())}
        reason = objection_to_unknown(extras, self.EXTRAS)
        return reason or objection_to_unknown(search.fit_params, self.FIT_PARAMS)

    def grow(self, longest: Any, fold: TrainingRows, on_progress: ProgressCallback) -> Cut:
        kept: list[int] = []  # after each round: one that finds no split leaves no tree

        def count(round_: Any) -> None:
            kept.append(round_.model.current_iteration())
            on_progress(Activity.ROUNDS, len(kept), longest.n_estimators)

        longest.fit(fold.X_train, fold.y_train, callbacks=[count], **fold.fit_params)
        return lambda size: self.cut(longest, kept[size - 1])

    def shorten(self, model: Any, size: int) -> None:
        model.booster_.best_iteration = size  # where predictions stop

    def objection_to_extending(self, params: Params, search: SearchFacts) -> str | None:
        shares = ("subsample", "colsample_bytree", "bagging_fraction", "feature_fraction")
        samples = any(params.get(name, 1) != 1 for name in (*shares, "feature_fraction_bynode"))
        goss = "goss" in (params["boosting_type"], params.get("data_sample_strategy"))
        if samples or goss or params.get("extra_trees"):
            return "LightGBM samples other rows and columns when it continues a fit"
        return objection_to_unknown(search.fit_params, self.FIT_PARAMS - {"init_score"})

    def extend(
        self, model: Any, earlier: Grown | None, fold: TrainingRows, on_progress: ProgressCallback
    ) -> Grown:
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
        self.fit_more(model, n_more, fold, params, on_progress)
        return Grown(model, size, seen[-1] if seen else None)

    def _predicted(self, model: Any, fold: TrainingRows) -> str:
        with warnings.catch_warnings(action="ignore"):  # a fresh fit would give none of these
            if not is_classifier(model):
                return _hash_predictions(model.predict(fold.X_train))
            chances = model.predict_proba(fold.X_train)
        return _hash_predictions(chances[:, 1] if chances.shape[1] == 2 else chances)

    def objection_to_stopping(self, model: Any) -> str | None:
        if "dart" in (
            getattr(model, name, None) for name in ("boosting_type", "boosting", "boost")
        ):
            return "with 'dart' boosting, later rounds change earlier ones"
        return None

    def conflicts(self, name: str, value: Any) -> bool:
        stops = name == "callbacks" and any(hasattr(each, "stopping_rounds") for each in value)
        return stops or super().conflicts(name, value)

    def fit_stopping(
        self,
        model: Any,
        X: Any,
        y: Any,
        params: Params,
        on: StoppingRows,
        on_progress: ProgressCallback,
    ) -> int:
        from lightgbm import early_stopping

        def beat(round_: Any) -> None:
            on_progress(Activity.ROUNDS, round_.iteration + 1, round_.end_iteration)

        model.set_params(**self.without_patience(model))
        stopper = early_stopping(on.patience, first_metric_only=True, verbose=False)
        params = {**params, "callbacks": [beat, *(params.get("callbacks") or ()), stopper]}
        params |= on.renamed("eval_{}", "sample_weight", "init_score")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The argument 'eval_set' is deprecated")
            model.fit(X, y, **params, **self._rows(model, y, on))
        return int(model.best_iteration_ or model.n_iter_)

    def fixed_rounds(self, model: Any, n_rounds: int) -> Params:
        aliases = [name for name in model.get_params() if name in self.ROUNDS_ALIASES]
        rounds = dict.fromkeys(("n_estimators", *aliases), n_rounds)
        return {**rounds, **self.without_patience(model)}

    def _rows(self, model: Any, y: Any, on: StoppingRows) -> Params:
        """Return the parameters of `fit` that bring the stopping rows, with their own labels.

        The classifier turns labels into 0, 1, 2 and so on. Every version does that for `eval_set`,
        which 4.7 deprecates, but 4.7 forgets it for `eval_y` (LightGBM's bug 7400). So `eval_y`
        serves where the labels are those numbers already, or once `eval_set` is gone.
        """
        from lightgbm import LGBMModel

        taken = signature(LGBMModel.fit).parameters
        classes = np.unique(y).tolist() if is_classifier(model) else []
        needs_encoding = classes != list(range(len(classes)))
        if "eval_set" in taken and (needs_encoding or "eval_X" not in taken):
            return {"eval_set": [(on.X, on.y)]}
        return {"eval_X": on.X, "eval_y": on.y}


def _hash_predictions(predictions: Any) -> str:
    return str(joblib.hash(np.ascontiguousarray(predictions), hash_name="sha1"))


ADAPTERS = (LightGBMAdapter(), LightGBMModelAdapter())
