"""CatBoost's classifier and regressor.

They keep only the parameters that were given, in a private dict, and refuse two aliases of one
parameter. None is no way to unset one, and a fitted model takes no new ones.
"""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from inspect import signature
from types import MappingProxyType, SimpleNamespace
from typing import Any

import numpy as np
from scipy.stats import loguniform, randint, uniform

from shmtune.estimators import (
    USUAL_ROUNDS,
    BoosterAdapter,
    Cut,
    GpuRequest,
    SearchFacts,
    StoppingRows,
    TrainingRows,
    objection_to_unknown,
)
from shmtune.estimators.effects import catboost as effects
from shmtune.estimators.effects import is_one_of, is_whole
from shmtune.estimators.effects.catboost import aliases_of, given_names, loss_of, value_of
from shmtune.records import Activity, Params, ProgressCallback

_DEFAULT_SIZE = 1000
_LONG = 200  # rounds, below which CatBoost lowers two defaults
_WIDE = 20  # columns, from which it leaves `leaf_estimation_iterations` alone
_LONG_CTR_COMPLEXITY = 4
_ONE_STEP_LOSSES = ("RMSE", "MAE", "MAPE", "Quantile", "MultiClass")  # one step a leaf by default
_CELLS_PER_ROUND = 2000  # of a table, at which a callback costs a few percent of the fit
_VERBOSITY = ("verbose", "verbose_eval", "silent", "logging_level")
_COLUMN_KINDS = ("cat_features", "text_features", "embedding_features")
# Setting any of these turns the automatic learning rate off.
_FIX_THE_RATE = (
    *("learning_rate", "l2_leaf_reg"),
    *("leaf_estimation_method", "leaf_estimation_iterations"),
)


class CatBoostAdapter(BoosterAdapter):
    """Describes CatBoost's classifier and regressor."""

    classes = ("CatBoostClassifier", "CatBoostRegressor")
    seed = "random_seed"
    has_fixed_seed = reads_raw_tables = True
    is_threaded = False  # on one-hot columns, its trees can depend on the number of threads
    devices = ("task_type", "devices", "device_config")
    threads = ("thread_count",)
    memory_factor = 3
    table_settings = MappingProxyType({"allow_writing_files": False})
    categories = "cat_features"
    clones_containers = False
    conditional = effects.CONDITIONAL
    rounds = "iterations"
    rounds_aliases = aliases_of("iterations")
    own_patience = ("early_stopping_rounds", "od_wait", "od_pval", "od_type", "use_best_model")
    own_rows = ("eval_set", "init_model", "early_stopping_rounds", "use_best_model")

    # Under these, and their aliases, a round depends only on the rounds before it.
    CUTTABLE = frozenset(
        {"iterations", "learning_rate", "depth", "l2_leaf_reg", "model_size_reg", "rsm"}
        | {"loss_function", "objective", "eval_metric", "custom_metric", "boost_from_average"}
        | {"border_count", "feature_border_type", "per_float_feature_quantization", "nan_mode"}
        | {"leaf_estimation_iterations", "leaf_estimation_method", "leaf_estimation_backtracking"}
        | {"bootstrap_type", "subsample", "bagging_temperature", "mvs_reg", "sampling_frequency"}
        | {"grow_policy", "min_data_in_leaf", "max_leaves", "score_function", "random_strength"}
        | {"boosting_type", "fold_len_multiplier", "fold_permutation_block", "has_time"}
        | {"cat_features", "one_hot_max_size", "max_ctr_complexity", "ignored_features"}
        | {"class_weights", "auto_class_weights", "scale_pos_weight", "class_names"}
        | {"classes_count", "allow_const_label", "feature_weights", "first_feature_use_penalties"}
        | {"monotone_constraints", "model_shrink_rate", "od_wait", "od_pval", "od_type"}
        | {"random_seed", "thread_count", "task_type", "allow_writing_files", "train_dir", "name"}
        | {"metric_period", *_VERBOSITY}
    )

    def name_for(self, model: Any, name: str) -> str | None:
        params = model.get_params()
        if name == "rsm" and _is_on_gpu(params):
            return None
        return next(iter(given_names(params, name)), name if name in self.keywords(model) else None)

    def keywords(self, model: Any) -> Collection[str]:
        own = next(kind for kind in type(model).__mro__ if kind.__name__ in self.classes)
        return signature(own).parameters

    def gpu_request(self, params: Params) -> GpuRequest | None:
        if not _is_on_gpu(params):
            return None
        if not (names := [name for name in self.devices[1:] if params.get(name) is not None]):
            return GpuRequest()
        named = params[names[0]]  # such as "1", "0:2", "0-3" or [0, 2]
        text = ":".join(map(str, named)) if isinstance(named, list | tuple) else str(named)
        if text.isdecimal():
            return GpuRequest(int(text), dict.fromkeys(names, "0"))
        return GpuRequest(is_movable=False)

    def space(self) -> dict[str, Any]:
        return {
            "iterations": list(USUAL_ROUNDS),
            "learning_rate": loguniform(0.02, 0.3),
            "depth": randint(3, 10),
            "l2_leaf_reg": loguniform(0.5, 30),
            "random_strength": loguniform(0.1, 10),
            "rsm": uniform(0.1, 0.9),
        }

    def without_effect(self, base: Any, params: Params, search: SearchFacts) -> dict[str, str]:
        return effects.without_effect(base, params, search)

    def set_threads(self, model: Any, n_threads: int) -> None:
        """Also keep a fold's fit from writing logs, since all fits would share one folder."""
        if model.is_fitted():  # as inside a `FrozenEstimator`
            return
        params, changes = model.get_params(), dict[str, Any](thread_count=n_threads)
        if not given_names(params, *_VERBOSITY):
            changes["verbose"] = False
        if not given_names(params, "save_snapshot", "output_borders"):
            changes["allow_writing_files"] = False
        takes = signature(type(model)).parameters  # a subclass is cloned by its own constructor
        is_open = any(each.kind is each.VAR_KEYWORD for each in takes.values())
        model.set_params(**{name: changes[name] for name in changes if is_open or name in takes})

    @contextmanager
    def counting_rounds(self, model: Any, on_progress: ProgressCallback) -> Iterator[list[int]]:
        """Stand in for the model's `fit`, which alone takes callbacks, until the block ends."""
        rounds: list[int] = []

        def fit(X: Any, y: Any = None, **params: Any) -> Any:
            del model.fit
            self._fit(model, X, y, params, on_progress)
            rounds.extend(range(model.tree_count_))
            return model

        model.fit = fit
        try:
            yield rounds
        finally:
            vars(model).pop("fit", None)

    def settings(self, model: Any) -> Params:
        return model.get_params()

    def size(self, params: Params) -> Any:
        return value_of(params, "iterations", _DEFAULT_SIZE)

    def difference_from_longer(self, base: Any, params: Params, search: SearchFacts) -> str | None:
        if self.size(params) >= _LONG:
            return None
        has_categories = "cat_features" in params or "cat_features" in search.fit_params
        shape: Any = getattr(search.X, "shape", ())
        n_columns = shape[1] if len(shape) == 2 else 0
        if has_categories and "max_ctr_complexity" not in params:
            return f"below {_LONG} iterations, CatBoost has another max_ctr_complexity"
        if _takes_fewer_steps(params, loss_of(base, params, search.y), n_columns):
            return f"below {_LONG} iterations, CatBoost has another leaf_estimation_iterations"
        return None

    def objection_to_cutting(self, base: Any, params: Params, search: SearchFacts) -> str | None:
        if not given_names(params, *_FIX_THE_RATE):
            return (
                "without a learning_rate, CatBoost picks one from the number of iterations; set it"
            )
        if reason := _objection_to_first_trees(params):
            return reason
        if _is_on_gpu(params):
            return "on a GPU, CatBoost's results differ from one run to the next"
        if search.needs_estimator:
            return "the scorer may look inside the model, which holds the later trees too"
        named = given_names(params, "loss_function", "objective", "eval_metric")
        if not all(isinstance(params[name], str) for name in named):
            return "an objective or metric of your own sees every round of every fit"
        reason = objection_to_unknown(params, given_names(params, *self.CUTTABLE))
        return reason or objection_to_unknown(search.fit_params, effects.FIT_PARAMS)

    def grow(self, longest: Any, fold: TrainingRows, on_progress: ProgressCallback) -> Cut:
        """Make smaller models by zeroing later leaves, as `shrink` takes only symmetric trees."""
        params, size = longest.get_params(), int(self.size(longest.get_params()))
        asked = {**params, **fold.fit_params}
        is_silent = not any(asked.get(name) for name in ("verbose", "verbose_eval"))
        # Nobody reads the loss on the training rows, which costs a pass in each round.
        unread = is_silent and not given_names(asked, "metric_period", "logging_level", "silent")
        fit_params = {**fold.fit_params, **({"metric_period": size} if unread else {})}
        self._fit(longest, fold.X_train, fold.y_train, fit_params, on_progress)
        leaves, ends = longest.get_leaf_values().copy(), longest.get_tree_leaf_counts().cumsum()
        # The plan has gone by all the labels, and a fold may have fewer classes.
        loss = longest.get_all_params()["loss_function"]
        has_more_steps = size >= _LONG and _takes_fewer_steps(params, loss, longest.n_features_in_)

        def cut(n_rounds: int) -> Any:
            if len(ends) < size or (has_more_steps and n_rounds < _LONG):
                raise ValueError("a shorter fit would not have the first trees of this one")
            n_kept = int(ends[n_rounds - 1]) * (len(leaves) // int(ends[-1]))
            longest.set_leaf_values(np.where(np.arange(len(leaves)) < n_kept, leaves, 0.0))
            return longest.copy()  # a model that has predicted keeps the leaves that it had then

        return cut

    def objection_to_stopping(self, model: Any) -> str | None:
        params = model.get_params()
        if params.get("eval_fraction"):
            return "with eval_fraction, the estimator holds out rows of its own"
        return _objection_to_first_trees(params)

    def fit_stopping(
        self,
        model: Any,
        X: Any,
        y: Any,
        params: Params,
        on: StoppingRows,
        on_progress: ProgressCallback,
    ) -> int:
        from catboost import Pool

        asked = {**model.get_params(), **{k: v for k, v in params.items() if v is not None}}
        columns = {name: list(asked[name]) for name in given_names(asked, *_COLUMN_KINDS)}
        weight, baseline = on.params.get("sample_weight"), on.params.get("baseline")
        rows = Pool(on.X, on.y, weight=weight, baseline=baseline, thread_count=1, **columns)
        stopping = {"eval_set": rows, "early_stopping_rounds": on.patience, "use_best_model": True}
        self._fit(model, X, y, {**params, **stopping}, on_progress)
        return int(model.tree_count_)

    def fixed_rounds(self, model: Any, n_rounds: int) -> Params:
        rounds = self.name_for(model, "iterations") or "iterations"
        return {rounds: n_rounds, **self.without_patience(model)}

    def without_patience(self, model: Any) -> Params:
        """The other parameters for stopping do nothing without an `eval_set`."""
        return {"use_best_model": False} if model.get_param("use_best_model") else {}

    def defaults_of_ceiling(self, model: Any, n_rounds: int, y: Any) -> Params:
        params = model.get_params()
        kept: dict[str, Any] = {}
        has_rate = bool(given_names(params, *_FIX_THE_RATE))
        becomes_short = n_rounds < _LONG <= self.size(params)
        if y is None or (has_rate and not becomes_short):
            return kept
        chosen = _defaults_when_stopping(model, y)
        if not has_rate:
            kept["learning_rate"] = round(chosen["learning_rate"], 6)
        if becomes_short:
            kept["max_ctr_complexity"] = _LONG_CTR_COMPLEXITY
            if chosen["leaf_estimation_iterations"] != 1:
                kept["leaf_estimation_iterations"] = chosen["leaf_estimation_iterations"]
        return {name: value for name, value in kept.items() if name not in params}

    def _fit(
        self, model: Any, X: Any, y: Any, params: Params, on_progress: ProgressCallback
    ) -> None:
        """Fit, printing only if the user has asked for it, and report rounds where that is cheap.

        CatBoost copies the losses of all earlier rounds for each call of a callback.
        """
        own, params = model.get_params(), dict(params)
        if not given_names({**own, **params}, *_VERBOSITY):
            params["verbose"] = False
        size = self.size(own)
        n_cells = np.prod(getattr(X, "shape", 0))
        is_cheap = is_whole(size) and n_cells >= _CELLS_PER_ROUND * size
        if _is_on_gpu(own) or params.get("callbacks") is not None or not is_cheap:
            model.fit(X, y, **params)
            return
        with _reporting(partial(on_progress, Activity.ROUNDS), size) as callback:
            model.fit(X, y, **{**params, "callbacks": [callback]})
        _forget_callbacks(model)


@contextmanager
def _reporting(on_round: Any, size: int) -> Iterator[Any]:
    """Yield a callback. What `on_round` raises ends the fit, and is raised as it is afterwards."""
    raised: list[BaseException] = []

    def after_iteration(info: Any) -> bool:
        try:
            on_round(info.iteration, size)
        except BaseException as error:  # CatBoost would turn it into an error of its own
            raised.append(error)
        return not raised

    yield SimpleNamespace(after_iteration=after_iteration)
    if raised:
        raise raised.pop()


def _forget_callbacks(model: Any) -> None:
    """Take them out of the model's record, or `load_model` would bring them as a parameter."""
    metadata = model.get_metadata()
    record = json.loads(metadata["params"])
    record["flat_params"].pop("callbacks", None)
    metadata["params"] = json.dumps(record)


def _defaults_when_stopping(model: Any, y: Any) -> Params:
    """Return what CatBoost chooses for these labels and an `eval_set`, by fitting one round."""
    import catboost

    params = model.get_params()
    deciding = given_names(
        params,
        *("iterations", "loss_function", "objective", "eval_metric", "target_border"),
        *("boost_from_average", *_FIX_THE_RATE),
    )
    is_classifier = isinstance(model, catboost.CatBoostClassifier)
    kind = catboost.CatBoostClassifier if is_classifier else catboost.CatBoostRegressor
    quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
    probe = kind(**{name: params[name] for name in deciding}, depth=1, **quiet)
    X = (np.arange(len(y)) % 2)[:, None]
    one_round = SimpleNamespace(after_iteration=lambda _: False)
    return probe.fit(X, y, eval_set=(X, y), callbacks=[one_round]).get_all_params()


def _takes_fewer_steps(params: Params, loss: Any, n_columns: int) -> bool:
    """Tell whether a short fit may take fewer steps to a leaf's value than a long one."""
    if "leaf_estimation_iterations" in params or n_columns >= _WIDE:
        return False
    return "leaf_estimation_method" in params or str(loss).partition(":")[0] not in _ONE_STEP_LOSSES


def _objection_to_first_trees(params: Params) -> str | None:
    """Say why a fit's first trees are not those of a shorter fit with the same settings."""
    if "model_shrink_rate" in params and not params.get("posterior_sampling"):
        shrinks = params["model_shrink_rate"] != 0
    else:  # each of these brings a rate of its own
        names = ("langevin", "posterior_sampling", "diffusion_temperature", "monotone_constraints")
        shrinks = any(not is_one_of(params.get(name), None, False) for name in names)
    return "CatBoost shrinks earlier trees in each round (model_shrink_rate)" if shrinks else None


def _is_on_gpu(params: Params) -> bool:
    return is_one_of(params.get("task_type"), "GPU")


ADAPTERS = (CatBoostAdapter(),)
