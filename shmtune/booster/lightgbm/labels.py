"""Reads a fit's targets and weights as LightGBM's estimators do, and settles its objective."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.preprocessing import LabelEncoder
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.lightgbm.recipe import BINARY, EPSILON, MULTICLASS, POISSON, TWEEDIE, Recipe
from shmtune.booster.state import Array, Floats

_LARGEST = 1e38  # LightGBM cuts larger labels and weights down to this


@dataclass(frozen=True)
class Targets:
    """Holds what is the same for every candidate: y as numbers, and the sample weights."""

    y: Floats
    weights: Array | None
    classes: Array | None


@dataclass(frozen=True)
class Labels:
    """Holds the targets as one recipe trains on them. `weights` is None if they are all 1."""

    objective: int
    n_outputs: int
    y: Floats
    weights: Floats | None


def read_targets(
    y: Any, weights: Any, n_rows: int, classifier: bool, like: Targets | None = None
) -> Targets:
    """Check and convert y and its weights. Targets `like` others number their classes alike."""
    if np.shape(y) != (n_rows,):
        raise UnsupportedFit("y does not hold one value for each row")
    classes = None
    if classifier:
        check_classification_targets(y)
        encoder = LabelEncoder().fit(like.classes if like else y)
        y, classes = encoder.transform(y), encoder.classes_
    y = _read_vector(y, "y", n_rows).astype(np.float32)
    weights = None if weights is None else _read_vector(weights, "sample_weight", n_rows)
    return Targets(y, weights, classes)


def read_labels(recipe: Recipe, targets: Targets) -> Labels:
    """Raise `UnsupportedFit` where LightGBM would raise, or would leave a class without trees."""
    y, weights = targets.y, targets.weights
    n_classes = 0 if targets.classes is None else len(targets.classes)
    default = MULTICLASS if n_classes > 2 else BINARY
    objective = default if recipe.objective is None else recipe.objective
    if recipe.classifier and (objective != default or n_classes < 2):
        raise UnsupportedFit(f"the objective does not suit y, which has {n_classes} class(es)")
    if objective != MULTICLASS and recipe.num_class not in (None, 1):
        raise UnsupportedFit("num_class is set, but the objective has one output")
    if any(name.startswith("multi") != (objective == MULTICLASS) for name in recipe.metrics):
        raise UnsupportedFit("a metric does not suit the objective")
    if objective in (POISSON, TWEEDIE) and (y.min() < 0 or not y.any()):
        raise UnsupportedFit("y is negative or all zero")
    if recipe.class_weight is not None:
        by_class = compute_sample_weight(_by_number(recipe, targets), y.astype(np.intp))
        weights = by_class if weights is None else weights * by_class
    weights = as_weights(weights)
    if recipe.classifier and weights is not None:
        shares = np.bincount(y.astype(np.intp), weights) / weights.sum(dtype=np.float64)
        if shares.min() < 4 * EPSILON:
            raise UnsupportedFit("a class has no weight")
    return Labels(objective, n_classes if objective == MULTICLASS else 1, y, weights)


def as_weights(weights: Array | None) -> Floats | None:
    """Return weights as LightGBM keeps them, which is not at all if they are all 1."""
    if weights is None or (weights == 1).all():
        return None
    narrow = weights.astype(np.float32)
    if not 0 <= narrow.min() <= narrow.max() < _LARGEST or not narrow.any():
        raise UnsupportedFit("the weights are negative, infinite or all zero")
    return narrow


def _read_vector(values: Any, name: str, n_rows: int) -> Array:
    """Beside a frame, LightGBM takes only lists, arrays and series of plain or nullable numbers."""
    if not isinstance(values, list | np.ndarray) and type(values).__name__ != "Series":
        raise UnsupportedFit(f"{name} of type {type(values).__name__} is not covered")
    if (kind := str(getattr(values, "dtype", ""))).endswith(("category", "[pyarrow]")):
        raise UnsupportedFit(f"{name} of dtype {kind} is not covered")
    vector = np.asarray(values)
    if vector.shape != (n_rows,) or vector.dtype.kind not in "biuf" or vector.itemsize > 8:
        raise UnsupportedFit(f"{name} does not hold one number for each row")
    if vector.dtype.kind == "f" and not float(np.abs(vector).max()) < _LARGEST:
        raise UnsupportedFit(f"{name} holds NaN, or a value too large for float32")
    return vector


def _by_number(recipe: Recipe, targets: Targets) -> str | dict[int, float]:
    if isinstance(recipe.class_weight, str):
        return recipe.class_weight
    numbers = {name: at for at, name in enumerate(np.asarray(targets.classes))}
    if any(name not in numbers for name, _ in recipe.class_weight or ()):
        raise UnsupportedFit("class_weight names a class that y lacks")
    return {numbers[name]: weight for name, weight in recipe.class_weight or ()}
