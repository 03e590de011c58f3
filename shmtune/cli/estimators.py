"""Makes the estimator that a command names, with the user's settings."""

import ast
import json
import os
import pkgutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from sklearn.base import clone, is_classifier, is_regressor

from shmtune.cli.arguments import ESTIMATORS
from shmtune.cli.console import explained, suggestion
from shmtune.estimators import adapter_of, final_prefix, final_step


def allow_local_imports() -> None:
    """Let imports find the working folder's modules, after the installed packages."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def imported(name: str) -> Any:
    """Return the estimator at an import path.

    A short name gives None, since its class depends on the task.
    """
    if name in ESTIMATORS:
        if find_spec(library := ESTIMATORS[name][0].partition(".")[0]) is None:
            raise ValueError(f"--estimator {name} needs its library: pip install {library}.")
        return None
    if "." not in name and ":" not in name:
        raise ValueError(
            f"--estimator: {name!r} is unknown. Give one of {', '.join(ESTIMATORS)}, or an import "
            f"path such as sklearn.svm.NuSVC.{suggestion(name.lower(), ESTIMATORS)}"
        )
    allow_local_imports()
    return _made(name)


def task_of(estimator: Any) -> str | None:
    """Return "classification" or "regression", or None for an estimator that does neither."""
    if is_classifier(estimator):
        return "classification"
    return "regression" if is_regressor(estimator) else None


def configured(name: str, own: Any, has_classes: bool, seed: int) -> Any:
    """Return the estimator with its seeds set, so that a run can be repeated and resumed."""
    if own is None:
        module, classifier, regressor = ESTIMATORS[name]
        own = _made(f"{module}:{classifier if has_classes else regressor}")
        if type(own).__name__ == "LogisticRegression":
            own.set_params(max_iter=1000)
    estimator = clone(own).set_params(**adapter_of(own, exact=True).table_settings)
    params = estimator.get_params()
    seeds = ("random_state", adapter_of(final_step(own)).seed)
    unseeded = [key for key in params if key.endswith(seeds) and params[key] is None]
    adapter = adapter_of(model := final_step(estimator))
    if (own_seed := adapter.name_for(model, adapter.seed)) and own_seed not in model.get_params():
        unseeded.append(final_prefix(estimator) + own_seed)  # it lists only what has been set
    return estimator.set_params(**dict.fromkeys(unseeded, seed))


def under_own_names(estimator: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values under the aliases that the estimator has, as it may refuse a second one."""
    adapter = adapter_of(estimator)
    return {adapter.name_for(estimator, name) or name: value for name, value in values.items()}


def set_fixed(estimator: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Set the values, and return those that each candidate must bring, since no clone could."""
    adapter, own, left = adapter_of(estimator), dict[str, Any](), dict[str, Any]()
    for name, value in values.items():
        if adapter.clones_containers or not isinstance(value, list | dict):
            own[name] = value
        elif name == adapter.categories:  # which the steps before the estimator must know
            own[name] = tuple(value)
        else:
            left[name] = value
    estimator.set_params(**own)
    return left


def fixed_values(settings: Sequence[str]) -> dict[str, Any]:
    """Return the values of `--set NAME=VALUE` by name. Nothing in them is run."""
    values = {}
    for setting in settings:
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not name or not equals:
            raise ValueError(f"--set takes NAME=VALUE, such as max_depth=6, not {setting!r}.")
        if name == "early_stopping_rounds":
            raise ValueError(f"--set cannot set {name}. Use --early-stopping-rounds N.")
        values[name] = _literal(text)
    return values


def _literal(text: str) -> Any:
    """A value as Python or JSON spells it, and otherwise the text. Nothing is run."""
    for parse in (ast.literal_eval, json.loads):
        with suppress(ValueError, SyntaxError, TypeError):
            return parse(text)
    return text


def check_names(estimator: Any, names: Iterable[str], option: str) -> None:
    """Raise ValueError for a name that is no parameter of the estimator.

    XGBoost and LightGBM would take a misspelt name, and tune nothing by it.
    """
    adapter = adapter_of(estimator, exact=True)
    known = {*estimator.get_params(), *adapter.keywords(estimator)}
    for name in names:
        if name not in known and name not in adapter.extra_keywords:
            hint = suggestion(name, sorted(known)) or f" It has {', '.join(sorted(known)[:40])}."
            raise ValueError(
                f"{option}: {type(estimator).__name__} has no parameter {name!r}.{hint}"
            )


def _made(path: str) -> Any:
    """The path may lead to a class, a function that makes an estimator, or an estimator."""
    try:
        found = pkgutil.resolve_name(path)
        estimator = found if hasattr(found, "fit") and not isinstance(found, type) else found()
    except Exception as error:  # the user's module may raise anything
        cause = f"{type(error).__name__}: {explained(error)}"
        raise ValueError(
            f"--estimator: cannot make {path} ({cause}). Give the import path of an estimator, or "
            "of a class or function that makes one without arguments."
        ) from error
    if not all(hasattr(estimator, method) for method in ("fit", "predict", "__sklearn_tags__")):
        raise ValueError(
            f"--estimator: {path} is not a scikit-learn estimator that predicts. "
            "It must inherit from sklearn.base.BaseEstimator, and have fit and predict."
        )
    return estimator
