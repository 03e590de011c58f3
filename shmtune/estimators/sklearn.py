"""scikit-learn's pipelines, meta-estimators and ensembles. The default adapter suits the rest."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
from scipy.stats import loguniform, uniform
from sklearn.utils.validation import has_fit_parameter

from shmtune.estimators import (
    STOPS_EARLY,
    USUAL_ROUNDS,
    Adapter,
    BoosterAdapter,
    EnsembleAdapter,
    Fit,
    Grown,
    MetaAdapter,
    SearchFacts,
    StoppingRows,
    TargetFacts,
    TrainingRows,
    fit_counting,
    objection_to_unknown,
)
from shmtune.estimators.effects import sklearn as effects
from shmtune.records import Params, ProgressCallback

WARM = "warm_start is set"


class PipelineAdapter(Adapter):
    """Describes a pipeline, which wraps its last step."""

    classes = ("Pipeline",)

    def resamples(self, step: Any) -> bool:
        """Tell whether the pipeline lets this step change its training rows and their targets."""
        return False

    def unwrap(self, wrapper: Any) -> tuple[str, Any] | None:
        return (wrapper.steps[-1][0], wrapper.steps[-1][1]) if wrapper.steps else None

    def fit_wrapper(self, wrapper: Any, X: Any, y: Any, params: Params, fit: Fit) -> None:
        """Put a proxy in the last step's place, until the pipeline comes to fit that step.

        The pipeline thus caches, routes and calls back as ever, and the model is not touched.
        """
        name, model = wrapper.steps[-1]

        def put_back() -> None:
            if type(wrapper.steps[-1][1]) is _Proxy:
                wrapper.steps[-1] = (name, model)

        def fit_model(X: Any, y: Any = None, **params: Any) -> Any:
            put_back()
            fit(model, X, y, params)
            return model

        wrapper.steps = [*wrapper.steps[:-1], (name, _Proxy(model, fit_model))]
        try:
            wrapper.fit(*((X,) if y is None else (X, y)), **params)
        finally:
            put_back()

    def transform(self, wrapper: Any, X: Any) -> Any:
        for _, step in wrapper.steps[:-1]:
            if hasattr(step, "transform"):
                X = step.transform(X)
        return X


class _Proxy:
    """Has the attributes of a model, its class among them, but another `fit`."""

    def __init__(self, model: Any, fit: Any) -> None:
        object.__setattr__(self, "parts", (model, fit))

    def __getattribute__(self, name: str) -> Any:
        model, fit = object.__getattribute__(self, "parts")
        return fit if name == "fit" else getattr(model, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(object.__getattribute__(self, "parts")[0], name, value)

    def __delattr__(self, name: str) -> None:
        delattr(object.__getattribute__(self, "parts")[0], name)


class TransformedTargetAdapter(MetaAdapter):
    """Describes the regressor that is fitted on a transformed y."""

    classes = ("TransformedTargetRegressor",)
    inner = "regressor"


class MultiOutputAdapter(MetaAdapter):
    """Describes the wrappers that make one fit for each column of y."""

    classes = ("MultiOutputClassifier", "MultiOutputRegressor")

    def count_fits(self, wrapper: Any, targets: TargetFacts) -> int:
        return targets.n_targets

    def example_target(self, y: Any) -> Any:
        targets = np.asarray(y)
        if targets.ndim != 2:
            return None
        are_binary = {len(np.unique(column)) <= 2 for column in targets.T}
        return targets[:, 0] if len(are_binary) == 1 else None


class OneVsRestAdapter(MetaAdapter):
    """Describes the classifier that makes one binary fit for each class or label."""

    classes = ("OneVsRestClassifier",)
    reads_classes = True

    def count_fits(self, wrapper: Any, targets: TargetFacts) -> int:
        is_multiclass = targets.n_targets == 1 and targets.n_classes > 2
        return targets.n_classes if is_multiclass else targets.n_targets

    def example_target(self, y: Any) -> Any:
        return np.arange(2)


class FixedThresholdAdapter(MetaAdapter):
    """Describes the classifier that cuts one model's scores at a given threshold."""

    classes = ("FixedThresholdClassifier",)
    after_fits = ("threshold", "pos_label")
    reads_classes = True


class CrossFittingAdapter(MetaAdapter):
    """Describes a wrapper that fits on the splits of its own `cv`, and perhaps on all its rows."""

    keeps_rows = False
    reads_classes = True

    def count_fits(self, wrapper: Any, targets: TargetFacts) -> int:
        return self._count_splits(wrapper.cv) + (not self.predicts_twice(wrapper))

    def count_held_out(self, wrapper: Any, n_rows: int) -> int:
        return n_rows // max(self._count_splits(wrapper.cv), 2)

    def _count_splits(self, cv: Any) -> int:
        if isinstance(cv, float):
            return 1
        count = len(cv) if isinstance(cv, list | tuple) else getattr(cv, "n_splits", cv)
        return max(int(count), 1) if isinstance(count, Integral) else 5


class CalibratedAdapter(CrossFittingAdapter):
    """Describes the classifier that calibrates probabilities on held-out rows."""

    classes = ("CalibratedClassifierCV",)
    after_fits = ("method", "n_jobs")

    def shaping_params(self, wrapper: Any) -> Params:
        # That method alone hands on labels that are texts as numbers.
        return {**super().shaping_params(wrapper), "encodes": wrapper.method == "temperature"}

    def handed_on(self, wrapper: Any, params: Params) -> Params:
        weighs = has_fit_parameter(wrapper.estimator, "sample_weight")
        return {name: value for name, value in params.items() if weighs or name != "sample_weight"}

    def predicts_twice(self, wrapper: Any) -> bool:
        return bool(wrapper.ensemble)

    def guess_seconds(self, n_rows: int) -> float:
        return 6e-3 + 3e-7 * n_rows


class TunedThresholdAdapter(CrossFittingAdapter):
    """Describes the classifier that chooses its threshold on held-out rows."""

    classes = ("TunedThresholdClassifierCV",)
    after_fits = ("scoring", "thresholds", "store_cv_results", "n_jobs")

    def guess_seconds(self, n_rows: int) -> float:
        return 1e-2 + 1e-6 * n_rows


class WarmStartAdapter(EnsembleAdapter):
    """Describes an ensemble that `warm_start` continues."""

    def objection_to_extending(self, params: Params, search: SearchFacts) -> str | None:
        return self.objection_to_seed(params)

    def add_rounds(
        self, model: Any, earlier: Grown, fold: TrainingRows, on_progress: ProgressCallback
    ) -> None:
        own = model.get_params(deep=False)
        vars(model).update({**vars(earlier.model), **own, "warm_start": True})
        with warnings.catch_warnings():
            # This one is about warm starts on other rows.
            warnings.filterwarnings("ignore", "class_weight presets")
            fit_counting(model, fold.X_train, fold.y_train, fold.fit_params, on_progress)
        model.warm_start = False


class ForestAdapter(WarmStartAdapter):
    """Describes the forests, whose trees are grown apart."""

    classes = (
        *("RandomForestClassifier", "RandomForestRegressor"),
        *("ExtraTreesClassifier", "ExtraTreesRegressor"),
    )
    is_threaded = True

    def prepare_to_predict(self, model: Any) -> None:
        if model.n_jobs not in (None, 1):  # threads add up the trees' predictions in any order
            model.n_jobs = 1

    def objection_to_cutting(self, base: Any, params: Params, search: SearchFacts) -> str | None:
        if params["warm_start"]:
            return WARM
        if params["oob_score"] and search.needs_estimator:
            return "the scorer may read oob_score_, which depends on every tree"
        return objection_to_unknown(search.fit_params, {"sample_weight"})

    def shorten(self, model: Any, size: int) -> None:
        model.estimators_ = model.estimators_[:size]


class GradientBoostingAdapter(WarmStartAdapter):
    """Describes the boosters with exact splits."""

    classes = ("GradientBoostingClassifier", "GradientBoostingRegressor")

    def objection_to_cutting(self, base: Any, params: Params, search: SearchFacts) -> str | None:
        if params["warm_start"]:
            return WARM
        if params["n_iter_no_change"] is not None:
            return STOPS_EARLY
        if not (params["init"] is None or isinstance(params["init"], str)):
            return "init is an estimator"
        return objection_to_unknown(search.fit_params, {"sample_weight"})

    def shorten(self, model: Any, size: int) -> None:
        model.n_estimators_ = size
        for name in ("estimators_", "train_score_", "oob_improvement_", "oob_scores_"):
            if hasattr(model, name):
                setattr(model, name, getattr(model, name)[:size])
        if hasattr(model, "oob_scores_"):
            model.oob_score_ = model.oob_scores_[-1]


class HistGradientBoostingAdapter(WarmStartAdapter, BoosterAdapter):
    """Describes the boosters that split on histograms."""

    classes = ("HistGradientBoostingClassifier", "HistGradientBoostingRegressor")
    rounds = "max_iter"
    is_threaded = True
    own_patience = ("early_stopping", "n_iter_no_change", "validation_fraction")
    own_rows = ("X_val", "y_val", "sample_weight_val")

    AUTO_STOP_ROWS = 10_000  # above this, early_stopping="auto" is on

    def space(self) -> dict[str, Any]:
        return {
            "max_iter": list(USUAL_ROUNDS),
            "learning_rate": loguniform(0.02, 0.3),
            "max_leaf_nodes": [4, 8, 16, 31, 64, 128, 256],
            "min_samples_leaf": [2, 5, 10, 20, 50, 100],
            "max_features": uniform(0.05, 0.95),
            "l2_regularization": loguniform(0.2, 20),
        }

    def objection_to_cutting(self, base: Any, params: Params, search: SearchFacts) -> str | None:
        stopping = params["early_stopping"]
        if params["warm_start"]:
            return WARM
        if stopping == "auto" and search.n_train > self.AUTO_STOP_ROWS:
            return f"{STOPS_EARLY} on this many rows, unless early_stopping=False"
        if stopping not in ("auto", False):
            return STOPS_EARLY
        return objection_to_unknown(search.fit_params, {"sample_weight"})

    def shorten(self, model: Any, size: int) -> None:
        if model.do_early_stopping_:
            raise ValueError(STOPS_EARLY)
        model._predictors = model._predictors[:size]

    def fit_stopping(
        self,
        model: Any,
        X: Any,
        y: Any,
        params: Params,
        on: StoppingRows,
        on_progress: ProgressCallback,
    ) -> int:
        from shmtune.estimators.sklearn_private import fit_hist_booster

        model.set_params(early_stopping=True, n_iter_no_change=on.patience)
        fit_hist_booster(model, X, y, params, on.X, on.y, on.params.get("sample_weight"))
        n_rounds = int(np.argmax(model.validation_score_[1:])) + 1  # the first is of no trees
        model._predictors = model._predictors[:n_rounds]
        return n_rounds

    def fixed_rounds(self, model: Any, n_rounds: int) -> Params:
        return {"max_iter": n_rounds, **({"early_stopping": False} if model.early_stopping else {})}


ADAPTERS = (
    PipelineAdapter(),
    TransformedTargetAdapter(),
    MultiOutputAdapter(),
    OneVsRestAdapter(),
    FixedThresholdAdapter(),
    CalibratedAdapter(),
    TunedThresholdAdapter(),
    ForestAdapter(),
    GradientBoostingAdapter(),
    HistGradientBoostingAdapter(),
    *effects.ADAPTERS,
)
