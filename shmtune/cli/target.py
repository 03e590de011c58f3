"""Infers the task from a target column, and encodes its values for an estimator."""

from collections import defaultdict
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shmtune.files.names import listed
from shmtune.files.options import shown
from shmtune.model.tuned import as_array

Task = Literal["classification", "regression"]

_MAX_CLASSES = 30  # among whole numbers
_ROWS_PER_CLASS = 5
_MOST_UNKNOWN = 0.1  # of validation rows; more than this are another spelling, and no rare classes


def infer_task(y: pd.Series, asked: Task | None = None) -> Task:
    """Return the task, or raise ValueError if the target cannot be learnt as asked.

    Labels and a few whole numbers mean classification. `y` must have no missing values.
    """
    n_values, is_number = y.nunique(), y.dtype.kind in "iuf"
    if y.dtype.kind in "Mm":
        raise ValueError("The target holds dates. Give a --target of numbers or labels.")
    if n_values < 2:
        value = f"only the value {shown(str(y.iloc[0]))}" if n_values else "no values"
        raise ValueError(f"The target has {value}, so there is nothing to learn. Check --target.")
    if asked == "regression" and not is_number and y.dtype.kind != "b":
        raise ValueError(
            f"Regression needs numbers, and the target holds {shown(str(y.iloc[0]))}. "
            f"Use --task classification, or another --target."
        )
    if asked is None and is_number and n_values > 2:
        is_few = n_values <= min(_MAX_CLASSES, len(y) // _ROWS_PER_CLASS)
        return "classification" if is_few and (y % 1 == 0).all() else "regression"
    if asked != "regression" and n_values > max(_MAX_CLASSES, len(y) // 2):
        raise ValueError(
            f"The target has {n_values:,} different values in {len(y):,} rows, too many for "
            "classes. Check --target, or for numbers pass --task regression."
        )
    return asked or "classification"


def classes_of(y: pd.Series) -> NDArray[Any]:
    """Return the sorted labels.

    Whole numbers are integers, also where missing values have made the column's type float.
    """
    labels = sorted(y.unique().tolist())
    if all(isinstance(label, float) and label.is_integer() for label in labels):
        labels = [int(label) for label in labels]
    return as_array(labels)


def encode(y: pd.Series, classes: NDArray[Any] | None) -> NDArray[Any]:
    """Return floats for regression, or else each label's place in `classes`, or -1."""
    if classes is None:
        return y.to_numpy(float)
    rows, labels = pd.factorize(y)
    places = {label: place for place, label in enumerate(classes.tolist())}
    return np.array([places.get(label, -1) for label in labels], np.intp)[rows]


def encode_validation(y: pd.Series, classes: NDArray[Any] | None, notes: list[str]) -> NDArray[Any]:
    """Encode a validation file's target, and raise ValueError if many labels are new.

    A label that is spelt almost as one class is, and as no other, is that class.
    """
    codes = encode(y, classes)
    if classes is None:
        return codes
    groups, unmatched = _by_normalized(classes), y[codes < 0].astype(object)
    similar = {label: groups.get(_normalized(label), []) for label in unmatched.unique()}
    meant = {label: found[0] for label, found in similar.items() if len(found) == 1}
    if meant:
        codes[codes < 0] = encode(unmatched.map(lambda label: meant.get(label, label)), classes)
        pairs = [f"{shown(label)} as {shown(own)}" for label, own in meant.items()]
        more = " and so on" if len(pairs) > 3 else ""
        notes.append(f"Reading the validation labels {', '.join(pairs[:3])}{more}.")
    unknown = listed([str(label) for label in similar if label not in meant], 4)
    n_rows = np.count_nonzero(codes < 0)
    if n_rows > _MOST_UNKNOWN * len(y):
        raise ValueError(
            f"The validation file has labels that the training file lacks: {unknown}. "
            f"The training labels are {listed([str(label) for label in classes], 4)}. "
            "Spell the labels the same way in both files."
        )
    if n_rows:
        notes.append(
            f"Left out {n_rows:,} validation row(s) of classes that the training file lacks: "
            f"{unknown}."
        )
    return codes


def _normalized(label: Any) -> Any:
    """Without case, outer spaces and a closing full stop."""
    return label.casefold().strip().removesuffix(".") if isinstance(label, str) else label


def _by_normalized(classes: NDArray[Any]) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for label in classes.tolist():
        groups[_normalized(label)].append(label)
    return groups


def describe(y: pd.Series, classes: NDArray[Any] | None, is_inferred: bool) -> str:
    """Return a line that tells the user the task, and the target's range or classes."""
    name = "the target" if y.name is None else shown(str(y.name))
    if classes is None:
        return f"Regression: {name} runs from {float(y.min()):.6g} to {float(y.max()):.6g}."
    labels = listed([str(label) for label in classes], 5)
    is_doubtful = is_inferred and len(classes) > 2 and y.dtype.kind in "iuf"
    advice = " If they are quantities, pass --task regression." if is_doubtful else ""
    if similar := next(
        (group for group in _by_normalized(classes).values() if len(group) > 1), None
    ):
        advice = f" Note that {listed(similar)} count as different classes."
    return f"Classification: {name} has {len(classes):,} classes, {labels}.{advice}"
