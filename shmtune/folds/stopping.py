"""Early stopping by each library's own `fit`, on the stopping rows of a fold."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from inspect import signature
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from shmtune.folds.fitting import Detour, final_step, fit_estimator
from shmtune.folds.fold import Fold
from shmtune.folds.sklearn_private import keep_iterations
from shmtune.records import Activity, Params, Pulse

KNOWN = (
    "XGBClassifier, XGBRegressor, LGBMClassifier, LGBMRegressor, HistGradientBoostingClassifier "
    "and HistGradientBoostingRegressor"
)


class Watched(NamedTuple):
    """The stopping rows as the booster sees them."""

    X: Any
    y: Any
    params: Params  # their share of the booster's parameters of `fit`, under the same names
    patience: int


class Library(ABC):
    own_patience: ClassVar[tuple[str, ...]]  # parameters that the search's patience replaces
    own_rows: ClassVar[tuple[str, ...]]  # parameters of `fit` that bring other rows, or trees

    def objection(self, model: Any) -> str | None:
        """Why the model's first rounds are no model of their own, or it would stop elsewhere."""
        return None

    def conflicts(self, name: str, value: Any) -> bool:
        """Whether this parameter of `fit` has its own say in where the fit stops."""
        return name in self.own_rows

    @abstractmethod
    def fit(self, model: Any, X: Any, y: Any, params: Params, on: Watched, pulse: Pulse) -> int:
        """Leave a model that predicts as at its best round, and return that number of rounds."""

    @abstractmethod
    def fixed_rounds(self, model: Any, n_rounds: int) -> Params:
        """Return the parameters that make the model fit exactly this many rounds."""


class XGBoost(Library):
    own_patience = ("early_stopping_rounds",)
    own_rows = ("eval_set", "sample_weight_eval_set", "base_margin_eval_set", "xgb_model")

    def objection(self, model: Any) -> str | None:
        from xgboost.callback import EarlyStopping

        extras = getattr(model, "kwargs", {})
        if model.booster not in (None, "gbtree"):
            return f"with booster={model.booster!r}, later rounds change earlier ones"
        if extras.get("rate_drop") or extras.get("one_drop"):
            return "when trees are dropped, later rounds change earlier ones"
        if any(isinstance(each, EarlyStopping) for each in model.callbacks or ()):
            return "the estimator has an EarlyStopping callback of its own"
        return None

    def fit(self, model: Any, X: Any, y: Any, params: Params, on: Watched, pulse: Pulse) -> int:
        model.early_stopping_rounds = on.patience
        params = {"verbose": False, **params, "eval_set": [(on.X, on.y)]}
        params |= _renamed(on.params, "{}_eval_set", "sample_weight", "base_margin")
        fit_estimator(model, X, y, params, pulse)
        return int(model.best_iteration) + 1

    def fixed_rounds(self, model: Any, n_rounds: int) -> Params:
        return {"n_estimators": n_rounds, **_unset(model, self.own_patience)}


class LightGBM(Library):
    own_patience = (
        *("early_stopping_round", "early_stopping_rounds"),
        *("early_stopping", "n_iter_no_change"),
    )
    own_rows = ("eval_set", "eval_X", "eval_y", "eval_sample_weight", "init_model")
    # Each of these overrules `n_estimators`.
    ROUNDS = (
        *("num_iterations", "num_iteration", "n_iter", "num_tree", "num_trees", "num_round"),
        *("num_rounds", "nrounds", "num_boost_round", "max_iter"),
    )

    def objection(self, model: Any) -> str | None:
        if "dart" in (
            getattr(model, name, None) for name in ("boosting_type", "boosting", "boost")
        ):
            return "with 'dart' boosting, later rounds change earlier ones"
        return None

    def conflicts(self, name: str, value: Any) -> bool:
        stops = name == "callbacks" and any(hasattr(each, "stopping_rounds") for each in value)
        return stops or super().conflicts(name, value)

    def fit(self, model: Any, X: Any, y: Any, params: Params, on: Watched, pulse: Pulse) -> int:
        from lightgbm import early_stopping

        def beat(round_: Any) -> None:
            pulse(Activity.ROUNDS, round_.iteration + 1, round_.end_iteration)

        model.set_params(**_unset(model, self.own_patience))
        stopper = early_stopping(on.patience, first_metric_only=True, verbose=False)
        params = {**params, "callbacks": [beat, *(params.get("callbacks") or ()), stopper]}
        params |= _renamed(on.params, "eval_{}", "sample_weight", "init_score")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The argument 'eval_set' is deprecated")
            model.fit(X, y, **params, **self._rows(model, y, on))
        return int(model.best_iteration_ or model.n_iter_)

    def fixed_rounds(self, model: Any, n_rounds: int) -> Params:
        aliases = [name for name in model.get_params() if name in self.ROUNDS]
        rounds = dict.fromkeys(("n_estimators", *aliases), n_rounds)
        return {**rounds, **_unset(model, self.own_patience)}

    def _rows(self, model: Any, y: Any, on: Watched) -> Params:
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


class HistGradientBoosting(Library):
    own_patience = ("early_stopping", "n_iter_no_change", "validation_fraction")
    own_rows = ("X_val", "y_val", "sample_weight_val")

    def fit(self, model: Any, X: Any, y: Any, params: Params, on: Watched, pulse: Pulse) -> int:
        model.set_params(early_stopping=True, n_iter_no_change=on.patience)
        weights = on.params.get("sample_weight")
        model.fit(X, y, **params, X_val=on.X, y_val=on.y, sample_weight_val=weights)
        n_rounds = int(np.argmax(model.validation_score_[1:])) + 1  # the first is of no trees
        keep_iterations(model, n_rounds)
        return n_rounds

    def fixed_rounds(self, model: Any, n_rounds: int) -> Params:
        return {"max_iter": n_rounds, **({"early_stopping": False} if model.early_stopping else {})}


_LIBRARIES: Mapping[tuple[str, str], Library | None] = {
    ("xgboost", "XGB"): XGBoost(),
    ("xgboost", "XGBRF"): None,  # a subclass, whose forest is one round
    ("xgboost", "DaskXGB"): XGBoost(),
    ("xgboost", "DaskXGBRF"): None,
    ("lightgbm", "LGBM"): LightGBM(),
    ("sklearn", "HistGradientBoosting"): HistGradientBoosting(),
}


def library_of(model: Any) -> Library | None:
    """Of the known boosters and their subclasses, without importing anything."""
    for kind in type(model).__mro__:
        stem = kind.__name__.removesuffix("Classifier").removesuffix("Regressor")
        if (key := (kind.__module__.partition(".")[0], stem)) in _LIBRARIES:
            return _LIBRARIES[key]
    return None


def stopped_params(estimator: Any, n_rounds: int) -> Params:
    """Return what to set on a booster, or its pipeline, so that it fits exactly these rounds."""
    prefix, model = "", estimator
    while isinstance(model, Pipeline):
        name, model = model.steps[-1]
        prefix += f"{name}__"
    library = library_of(model)
    assert library is not None
    return {prefix + name: value for name, value in library.fixed_rounds(model, n_rounds).items()}


def fit_stopping(estimator: Any, fold: Fold, pulse: Pulse) -> int | None:
    """Fit a booster or a pipeline that ends in one, and return its best number of rounds."""
    _Watching(estimator, fold).install()
    return fit_estimator(estimator, fold.X_train, fold.y_train, fold.fit_params, pulse)


class _Watching(Detour):
    """When a pipeline calls the booster, its transformers are ready for the stopping rows."""

    def __init__(self, estimator: Any, fold: Fold) -> None:
        super().__init__(final_step(estimator))
        self._estimator, self._fold = estimator, fold

    def run(self, X: Any, y: Any, params: Params) -> int:
        library, fold = library_of(self.model), self._fold
        if library is None or fold.stopping is None:
            raise TypeError(f"{type(self.model).__name__} cannot stop early; {KNOWN} can.")
        X_stop = fold.X_stop
        for transformer in _transformers(self._estimator):
            X_stop = transformer.transform(X_stop)
        on = Watched(X_stop, fold.y_stop, _stopping_share(params, fold), fold.stopping.patience)
        return library.fit(self.model, X, y, params, on, self.pulse)


def _transformers(estimator: Any) -> Iterator[Any]:
    while isinstance(estimator, Pipeline):
        *before, estimator = (step for _, step in estimator.steps)
        yield from (step for step in before if hasattr(step, "transform"))


def _stopping_share(params: Params, fold: Fold) -> Params:
    """A pipeline hands a value on as it is, under a name that routing may have changed."""
    names = {id(value): name for name, value in fold.fit_params.items() if value is not None}
    return {
        own: fold.stop_params[names[id(value)]]
        for own, value in params.items()
        if id(value) in names
    }


def _unset(model: Any, names: tuple[str, ...]) -> Params:
    """Return None for each of these parameters to which the model gives a value."""
    params = model.get_params()
    return {name: None for name in names if params.get(name) is not None}


def _renamed(params: Params, pattern: str, *names: str) -> dict[str, Any]:
    return {pattern.format(name): [params[name]] for name in names if name in params}
