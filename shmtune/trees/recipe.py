"""Says which estimators the engine covers, and reads the limits of their trees."""

import math
from collections.abc import Mapping
from functools import cache
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
import sklearn
from numpy.typing import NDArray

from shmtune.versions import version_of

Array = NDArray[Any]

VERSION = version_of(sklearn)
UNLIMITED = 2**31 - 1
MAX_TABULATED = 2**24  # cells of a fold whose values are copied row by row, for random cuts
MAX_FINDINGS = 2**19  # best cuts of a column in a node, which one thread keeps for other limits
TREE, FOREST, BOOSTING = "tree", "forest", "boosting"

_FAMILIES = {
    (f"sklearn.{module}", stem + task): family
    for module, stem, family in (
        ("tree._classes", "DecisionTree", TREE),
        ("tree._classes", "ExtraTree", TREE),
        ("ensemble._forest", "RandomForest", FOREST),
        ("ensemble._forest", "ExtraTrees", FOREST),
        ("ensemble._gb", "GradientBoosting", BOOSTING),
    )
    for task in ("Classifier", "Regressor")
}
# Candidates that differ only in these may share a tree.
SHARING = frozenset(
    {"ccp_alpha", "max_depth", "max_leaf_nodes", "min_impurity_decrease", "min_samples_split"}
)
_COVERED = SHARING | {
    *("alpha", "bootstrap", "class_weight", "learning_rate", "loss", "max_features", "max_samples"),
    *("min_samples_leaf", "min_weight_fraction_leaf", "n_estimators", "n_jobs", "oob_score"),
    *("random_state", "splitter", "subsample", "tol", "validation_fraction"),
}
_COVERED_VALUES: dict[str, tuple[Any, ...]] = {
    "categorical_features": (None,),
    "criterion": ("gini", "entropy", "log_loss", "squared_error", "friedman_mse"),
    "init": (None,),
    "monotonic_cst": (None,),
    "n_iter_no_change": (None,),
    "verbose": (0,),
    "warm_start": (False,),
}


class Uncovered(Exception):
    """The tree engine cannot promise scikit-learn's own result. The message says why."""


def family_of(estimator: Any) -> str | None:
    """Return `TREE`, `FOREST` or `BOOSTING`, or None for any other type, a subclass included."""
    return _FAMILIES.get((type(estimator).__module__, type(estimator).__name__))


def check_covered(estimator: Any) -> None:
    """Raise `Uncovered` unless the engine knows the estimator and each of its parameters."""
    family = family_of(estimator)
    if family is None:
        raise Uncovered(f"{type(estimator).__name__} is not covered")
    if not (1, 6) <= VERSION <= (1, 10):
        raise Uncovered(
            f"it covers scikit-learn 1.6 to 1.10, and not {sklearn.__version__}; upgrade shmtune"
        )
    if sklearn.get_config()["array_api_dispatch"]:
        raise Uncovered("array API dispatch is on")
    try:
        estimator._validate_params()
    except ValueError:
        raise Uncovered("a parameter has a value that the estimator rejects") from None
    values = _COVERED_VALUES
    if family == BOOSTING and VERSION >= (1, 9):  # any other value warns
        values = values | {"criterion": ("deprecated",)}
    for name in _param_names(estimator.__class__):
        value = getattr(estimator, name)
        is_plain = value is None or np.isscalar(value)
        if name not in _COVERED and not (is_plain and value in values.get(name, ())):
            raise Uncovered(f"{f'{name}={value!r}' if is_plain else name} is not covered")
    if family == FOREST and callable(estimator.oob_score):
        raise Uncovered("a function as oob_score is not covered; pass True or False")
    if (
        family == FOREST
        and not estimator.bootstrap
        and (estimator.max_samples or estimator.oob_score)
    ):
        raise Uncovered("max_samples and oob_score need bootstrap=True")


@cache
def _param_names(kind: Any) -> tuple[str, ...]:
    return tuple(kind().get_params(deep=False))


def check_fit_params(params: Mapping[str, Any]) -> None:
    """Raise `Uncovered` for any argument of `fit` but `sample_weight`."""
    if unknown := params.keys() - {"sample_weight"}:
        raise Uncovered(f"the fit parameter {min(unknown)} is not covered")


def count_trees(estimator: Any) -> int:
    """Return the number of trees, or in boosting of rounds."""
    return int(getattr(estimator, "n_estimators", 1))


def cuts_at_random(estimator: Any) -> bool:
    is_extra = type(estimator).__name__.startswith("ExtraTrees")
    return is_extra or getattr(estimator, "splitter", None) == "random"


class Limits(NamedTuple):
    """What bounds a tree, with fractions turned into counts as scikit-learn turns them."""

    max_features: int
    min_leaf: int
    min_weight_fraction: Any
    min_split: int
    max_depth: int
    max_leaves: int  # 0 for any number
    min_decrease: float
    alpha: float

    @classmethod
    def of(cls, estimator: Any, n_rows: int, n_columns: int) -> Self:
        def rows(value: Any) -> int:
            count = int(value) if isinstance(value, Integral) else math.ceil(value * n_rows)
            return min(count, n_rows + 1)

        min_leaf = rows(estimator.min_samples_leaf)
        return cls(
            min(int(count_features(estimator.max_features, n_columns)), n_columns),
            min_leaf,
            estimator.min_weight_fraction_leaf,
            max(rows(estimator.min_samples_split), 2 * min_leaf),
            min(int(estimator.max_depth or UNLIMITED), UNLIMITED),
            min(int(estimator.max_leaf_nodes or 0), UNLIMITED),
            float(estimator.min_impurity_decrease),
            float(estimator.ccp_alpha),
        )

    def strictness(self) -> tuple[float, ...]:
        """Return a key that sorts limits before all those that their tree might serve."""
        return self.min_split, -self.max_depth, self.min_decrease, -self.max_leaves


def keeps_findings(limits: Limits, n_columns: int) -> bool:
    """Return whether so many columns are drawn that other limits get the same splits."""
    return 2 * limits.max_features > n_columns


def count_features(max_features: Any, n_columns: int) -> Any:
    """Return the `max_features_` of a fitted tree."""
    if isinstance(max_features, str):
        return max(1, int((np.sqrt if max_features == "sqrt" else np.log2)(n_columns)))
    if max_features is None:
        return n_columns
    is_count = isinstance(max_features, Integral)
    return max_features if is_count else max(1, int(max_features * n_columns))
