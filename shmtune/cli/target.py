"""What a target column asks for, and its values as an estimator takes them."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shmtune.files.names import listed
from shmtune.files.options import shown

Task = Literal["classification", "regression"]

_MAX_CLASSES = 30  # among whole numbers
_ROWS_PER_CLASS = 5


def infer_task(y: pd.Series, asked: Task | None = None) -> Task:
    """`y` has no gaps."""
    n_values, is_number = y.nunique(), y.dtype.kind in "iuf"
    if y.dtype.kind in "Mm":
        raise ValueError("The target holds dates. Give a --target of numbers or labels.")
    if n_values < 2:
        value = f"only the value {shown(str(y.iloc[0]))}" if n_values else "no values"
        raise ValueError(f"The target has {value}, so there is nothing to learn.")
    if asked == "regression" and not is_number and y.dtype.kind != "b":
        raise ValueError(f"Regression needs numbers, and the target holds {shown(str(y.iloc[0]))}.")
    if asked is None and is_number and n_values > 2:
        is_few = n_values <= min(_MAX_CLASSES, len(y) // _ROWS_PER_CLASS)
        return "classification" if is_few and (y % 1 == 0).all() else "regression"
    if asked != "regression" and n_values > max(_MAX_CLASSES, len(y) // 2):
        raise ValueError(
            f"The target has {n_values:,} different values in {len(y):,} rows, too many for "
            "classes. Is it the right column?"
        )
    return asked or "classification"


def classes_of(y: pd.Series) -> NDArray[Any]:
    """Sorted. Whole numbers are integers, also where gaps have made the column's type float."""
    labels = sorted(y.unique().tolist())
    if all(isinstance(label, float) and label.is_integer() for label in labels):
        labels = [int(label) for label in labels]
    return np.array(labels, object if isinstance(labels[0], str) else None)


def encode(y: pd.Series, classes: NDArray[Any] | None) -> NDArray[Any]:
    if classes is None:
        return y.to_numpy(float)
    rows, labels = pd.factorize(y)
    places = {label: place for place, label in enumerate(classes.tolist())}
    if unknown := [str(label) for label in labels if label not in places]:
        raise ValueError(
            f"The validation file has labels that the training file lacks: {listed(unknown, 4)}. "
            f"The training labels are {listed([str(label) for label in classes], 4)}."
        )
    return np.array([places[label] for label in labels], np.intp)[rows]


def describe(y: pd.Series, classes: NDArray[Any] | None, is_inferred: bool) -> str:
    name = "the target" if y.name is None else shown(str(y.name))
    if classes is None:
        return f"Regression: {name} runs from {float(y.min()):.6g} to {float(y.max()):.6g}."
    labels = listed([str(label) for label in classes], 5)
    is_doubtful = is_inferred and len(classes) > 2 and y.dtype.kind in "iuf"
    advice = " If they are amounts, pass --task regression." if is_doubtful else ""
    return f"Classification: {name} has {len(classes):,} classes, {labels}.{advice}"
