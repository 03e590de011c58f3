"""Gives ready search spaces: the adapters' own, and those for scikit-learn's other models."""

from collections.abc import Callable
from typing import Any

from scipy.stats import loguniform, randint, uniform

from shmtune.estimators import adapter_of, all_adapters, final_prefix, final_step

Values = dict[str, Any]

ROUNDS = [100, 200, 500]


def _between(low: float, high: float) -> Any:
    return uniform(low, high - low)


def _boosting(_: Any) -> Values:
    return {
        "n_estimators": list(ROUNDS),
        "learning_rate": loguniform(0.02, 0.3),
        "max_depth": randint(2, 9),
        "min_samples_leaf": [1, 2, 5, 10, 20, 50],
        "subsample": _between(0.5, 1),
        "max_features": _between(0.1, 1),
    }


def _ada_boost(_: Any) -> Values:
    return {"n_estimators": [50, *ROUNDS], "learning_rate": loguniform(0.05, 2)}


def _forest(_: Any) -> Values:
    return {
        "n_estimators": list(ROUNDS),
        "max_features": _between(0.05, 1),
        "min_samples_leaf": [1, 2, 3, 5, 10, 20],
        "max_depth": [8, 16, None],
    }


def _svm(model: Any) -> Values:
    space: Values = {"nu": _between(0.02, 0.5)} if hasattr(model, "nu") else {}
    if type(model).__name__ != "NuSVC":
        space["C"] = loguniform(0.01, 1000)
    if getattr(model, "kernel", "linear") in ("rbf", "poly", "sigmoid"):
        space["gamma"] = loguniform(1e-4, 1)
    if type(model).__name__ in ("SVR", "LinearSVR"):
        space["epsilon"] = loguniform(1e-3, 1)
    return space


def _logistic(model: Any) -> Values:
    mixes = {"l1_ratio": _between(0, 1)} if model.solver == "saga" else {}
    # From scikit-learn 1.10 it is alpha, or 1 / C, unless the user has set C.
    return {"alpha" if model.C == "deprecated" else "C": loguniform(1e-3, 1000), **mixes}


def _ridge(_: Any) -> Values:
    return {"alpha": loguniform(1e-3, 1e4)}


def _lasso(_: Any) -> Values:
    return {"alpha": loguniform(1e-4, 10)}


def _elastic_net(model: Any) -> Values:
    return _lasso(model) | {"l1_ratio": _between(0.05, 1)}


def _sgd(_: Any) -> Values:
    penalty = {"penalty": ["l2", "l1", "elasticnet"], "l1_ratio": _between(0.05, 0.95)}
    return {"alpha": loguniform(1e-7, 0.1), **penalty}


def _neighbours(_: Any) -> Values:
    sizes = [1, 2, 3, 5, 7, 10, 15, 20, 30, 50]
    return {"n_neighbors": sizes, "weights": ["uniform", "distance"], "p": [1, 2]}


def _both(stem: str) -> str:
    return f"{stem}Classifier {stem}Regressor"


_LISTED: dict[Callable[[Any], Values], str] = {
    _boosting: _both("GradientBoosting"),
    _ada_boost: _both("AdaBoost"),
    _forest: f"{_both('RandomForest')} {_both('ExtraTrees')}",
    _svm: "SVC SVR NuSVC NuSVR LinearSVC LinearSVR",
    _logistic: "LogisticRegression",
    _ridge: "Ridge RidgeClassifier",
    _lasso: "Lasso PoissonRegressor GammaRegressor TweedieRegressor",
    _elastic_net: "ElasticNet",
    _sgd: f"{_both('SGD')} {_both('Hogwild')}",
    _neighbours: _both("KNeighbors"),
}
_SPACES = {name: make for make, names in _LISTED.items() for name in names.split()}


def known_names() -> list[str]:
    """Return the names of the classes that have a ready space."""
    return [*(name for each in all_adapters() if each.space() for name in each.classes), *_SPACES]


def _listed_space(model: Any) -> Values | None:
    """A user's subclass counts as its parent; a library's does not."""
    ours = (k for k in type(model).__mro__ if k.__module__.split(".")[0] in ("sklearn", "shmtune"))
    make = _SPACES.get(next(ours, object).__name__)
    return make(model) if make else None


def default_space(estimator: Any) -> dict[str, Any]:
    """Return a search space that suits the estimator on most tables.

    Ranges for SVMs, linear models and neighbours assume scaled columns.

    Parameters
    ----------
    estimator : estimator
        One of XGBoost's, LightGBM's or CatBoost's; one of scikit-learn's boosters, forests, SVMs,
        linear models or neighbours; or a pipeline that ends in one.

    Returns
    -------
    dict
        Lists and SciPy distributions by parameter name. It is new, and yours to change.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from shmtune import default_space
    >>> list(default_space(make_pipeline(StandardScaler(), Ridge())))
    ['ridge__alpha']
    """
    if isinstance(estimator, type):
        raise TypeError(f"default_space takes an estimator, not a class: {estimator.__name__}().")
    prefix, model = final_prefix(estimator), final_step(estimator)
    if (space := adapter_of(model).space() or _listed_space(model)) is None:
        raise ValueError(
            f"There is no ready space for {type(model).__name__}: write a dict of values for it. "
            f"There are spaces for {', '.join(known_names())}, and for pipelines that end in one."
        )
    names = {key: adapter_of(model).name_for(model, key) for key in space}
    return {prefix + name: space[key] for key, name in names.items() if name}
