"""Names the cause and the fix of failures that the estimator's own error leaves obscure.

Nothing is refused beforehand, since an estimator may take what its relatives do not. A cause is
named when the arguments of `fit` show it and the error is of the kind that it leads to.
"""

import re
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier, is_regressor
from sklearn.pipeline import Pipeline

from shmtune.estimators import BoosterAdapter, adapter_of, final_step
from shmtune.folds.problem import Split
from shmtune.records import Params
from shmtune.report.failures import cause_of

Lacking = Mapping[int, Sequence[Any]]  # by split, the classes that its training rows lack

_SHOWN = 5  # labels or splits in one message
_EVALUATION_ROWS = ("eval_set", "eval_X", "X_val")
_NOT_FROM_ZERO = "Invalid classes inferred"  # XGBoost's
_UNSORTABLE = re.compile(r"'<' not supported|Mix of label input types|uniformly strings or numbers")
_MISSING = re.compile(r"(Input( y)?|Label) contains NaN|boolean value of NA")
_LABEL_TYPE = re.compile(r"Unknown label type|a mix of (unknown|continuous)|Supported target types")
_NO_NUMBER = re.compile(r"convert string to float|Unicode-\d+ is not|dtype='numeric'")
_CLASSES = re.compile(r"(?<!<)\b(class|classes|labels?)\b|num_class", re.IGNORECASE)
_OTHER_COLUMNS = re.compile(
    r"dtypes.* must be|feature.names?\b|number of (features|columns)|num_col|has \d+ features"
    r"|categor|could not convert|Unicode-\d+ is not",
    re.IGNORECASE,
)
_OBJECTS = (
    "y holds numbers but has the dtype object, which scikit-learn accepts only for strings. "
    "Convert it with y.astype(int)."
)


class LabelSummary:
    """The distinct labels in sorted order, and each row's place among them."""

    def __init__(self, y: Any) -> None:
        values = np.ravel(np.asarray(y))
        self.is_object = values.dtype == object
        self.codes: NDArray[np.intp]
        if self.is_object:  # which may not compare, and would be slow to sort
            from pandas import factorize

            codes, found = factorize(values)
            order = sorted(range(len(found)), key=lambda at: _sorting(found[at]))
            self.codes, distinct = np.append(np.argsort(order), -1)[codes], found[order]
        else:
            distinct, self.codes = np.unique(values, return_inverse=True)
            distinct = distinct[distinct == distinct]  # NaN sorts last
            self.codes[self.codes >= len(distinct)] = -1
        self.distinct: list[Any] = distinct.tolist()
        self.missing = np.flatnonzero(self.codes < 0)
        self.words = [each for each in self.distinct if isinstance(each, str | bytes)]

    @property
    def are_continuous(self) -> bool:
        return any(isinstance(each, float) and not each.is_integer() for each in self.distinct)

    @property
    def count_from_zero(self) -> bool:
        return self.distinct == list(range(len(self.distinct)))

    def lacking(self, splits: Sequence[Split]) -> dict[int, list[Any]]:
        """Return the classes that have no training row, by the number of each such split."""
        found = {}
        for number, (train, *_) in enumerate(splits):
            counts = np.bincount(self.codes[train] + 1, minlength=len(self.distinct) + 1)[1:]
            if not counts.all():
                found[number] = [self.distinct[at] for at in np.flatnonzero(counts == 0)]
        return found


class Diagnosis:
    """Explains errors by one search's estimator, data and fit parameters."""

    def __init__(self, estimator: Any, X: Any, y: Any, fit_params: Params) -> None:
        self._estimator, self._X, self._y, self._fit_params = estimator, X, y, fit_params
        self._name = type(final_step(estimator)).__name__

    def lacking(self, splits: Sequence[Split]) -> Lacking:
        """Return the classes that a classifier's training folds lack."""
        labels = self._labels if is_classifier(self._estimator) else None
        return {} if labels is None or labels.are_continuous else labels.lacking(splits)

    def of_arguments(self, error: str) -> str | None:
        """Explain a traceback by the labels or the evaluation rows, if they account for it."""
        return self._refused_labels(cause_of(error)) or self._refused_rows(error)

    def unscorable_labels(self) -> str | None:
        """Describe labels that some estimators fit, and that scikit-learn's metrics refuse."""
        if (labels := self._labels) is None:
            return None
        if len(labels.missing):
            return _of_missing(labels)
        is_refused = is_classifier(self._estimator) and labels.is_object and not labels.words
        return _OBJECTS if is_refused else None

    def raw_rows(self) -> str | None:
        """Describe evaluation rows that are laid out like X, and that no step will transform."""
        model, transformed = final_step(self._estimator), _transformed_inputs(self._estimator)
        if transformed is None or not isinstance(adapter_of(model), BoosterAdapter):
            return None
        for name, value in self._fit_params.items():
            own = name.rpartition("__")[2]
            is_raw = own in _EVALUATION_ROWS and not {own, name} & transformed
            if is_raw and any(_layout(rows) == _layout(self._X) for rows in _tables(own, value)):
                return (
                    f"A Pipeline does not transform the fit parameter {name}, so {self._name} "
                    "would be validated on raw rows and trained on transformed ones. Leave it "
                    "out, and give the search early_stopping_rounds=30 or so, which holds rows "
                    "out of each training fold and transforms them."
                )
        return None

    @cached_property
    def _labels(self) -> LabelSummary | None:
        return _labels_of(self._y)

    def _refused_rows(self, error: str) -> str | None:
        """A step that fails, or XGBoost on its training rows, has another cause."""
        in_step = "_fit_transform_one" in error or "train_dmatrix = " in error
        return self.raw_rows() if _OTHER_COLUMNS.search(cause_of(error)) and not in_step else None

    def _refused_labels(self, said: str) -> str | None:
        if (labels := self._labels) is None:
            return None
        if len(labels.missing) and (_MISSING.search(said) or _UNSORTABLE.search(said)):
            return _of_missing(labels)
        if is_classifier(self._estimator):
            return self._refused_classes(labels, said)
        is_quoted = "to float" not in said or any(repr(word) in said for word in labels.words)
        if is_regressor(self._estimator) and labels.words and _NO_NUMBER.search(said) and is_quoted:
            return (
                f"{self._name} predicts numbers, but y holds strings: {_listed(labels.words)}. "
                "Use a classifier, or convert y to numbers."
            )
        return None

    def _refused_classes(self, labels: LabelSummary, said: str) -> str | None:
        found = _listed(labels.distinct)
        if labels.are_continuous and (_NOT_FROM_ZERO in said or _LABEL_TYPE.search(said)):
            return (
                f"{self._name} predicts classes, but y holds continuous values: {found}. Use a "
                "regressor, or cut y into classes."
            )
        if 0 < len(labels.words) < len(labels.distinct) and _UNSORTABLE.search(said):
            return f"y mixes numbers and strings: {found}. Convert it with y.astype(str)."
        if _NOT_FROM_ZERO in said and not labels.count_from_zero:
            return (
                f"{self._name} takes only labels that count from 0, but y holds {found}. Encode "
                "them with y = sklearn.preprocessing.LabelEncoder().fit_transform(y)."
            )
        if labels.is_object and not labels.words and _LABEL_TYPE.search(said):
            return _OBJECTS
        if len(labels.distinct) == 1 and is_about_classes(said):
            return f"y holds the one class {found}, and {self._name} needs at least two."
        return None


def uncloneable(error: str) -> str | None:
    """Explain why scikit-learn cannot clone one of CatBoost's estimators."""
    found = re.search(r"Cannot clone object CatBoost.* modifies parameter (\w+)", error, re.DOTALL)
    if found is None:
        return None
    return (
        f"scikit-learn cannot clone a CatBoost estimator whose {found[1]} is a list or a dict. "
        f'Give a tuple instead, or put it in the search space as {{"{found[1]}": [value]}}.'
    )


def is_about_classes(error: str) -> bool:
    said = cause_of(error)
    return bool(_CLASSES.search(said)) and not said.startswith("InvalidParameterError")


def lacking_classes(lacking: Lacking, subsampled: bool) -> str:
    """Say which training folds lack which classes, and what to do about it."""
    told = [
        f"split {split} lack {'class' if len(classes) == 1 else 'classes'} {_listed(classes)}"
        for split, classes in list(lacking.items())[:_SHOWN]
    ]
    n_more = len(lacking) - len(told)
    more = f", and those of {n_more:,} more split(s) lack some too" if n_more else ""
    fix = (
        "This iteration of halving takes a sample of each fold, so raise min_resources"
        if subsampled
        else "Use a cv that keeps every class in every training fold, as StratifiedKFold does for "
        "classes of two rows or more"
    )
    return (
        f"The training rows of {'; those of '.join(told)}{more}. {fix}, or merge or leave out "
        "the rarest classes."
    )


@contextmanager
def explaining(explain: Callable[[str], str | None]) -> Iterator[None]:
    """Put the explanation of an error's traceback, if it has one, at the head of its message.

    The exception stays the same object, so it is caught where scikit-learn's would be.
    """
    try:
        yield
    except Exception as error:
        if explanation := explain("".join(traceback.format_exception(error))):
            if error.args == (str(error),):
                error.args = (f"{explanation}\nThe error was: {error}",)
            if explanation not in str(error):  # its class makes its own message
                error.add_note(explanation)
        raise


def _of_missing(labels: LabelSummary) -> str:
    return (
        f"y has no value in {len(labels.missing):,} row(s), first at position {labels.missing[0]}. "
        "Leave those rows out of X and y."
    )


def _transformed_inputs(estimator: Any) -> set[str] | None:
    """Return the fit parameters that a pipeline's steps transform, or None if it has no steps."""
    names: set[str] | None = None
    while isinstance(estimator, Pipeline) and estimator.steps:
        *before, last = (step for _, step in estimator.steps)
        if any(hasattr(step, "transform") for step in before):
            names = {*(names or ()), *(estimator.transform_input or ())}
        estimator = last
    return names


def _tables(name: str, value: Any) -> list[Any]:
    if name != "eval_set":
        return list(value) if isinstance(value, tuple) else [value]
    pairs = value if isinstance(value, list) else [value]
    return [pair[0] for pair in pairs if isinstance(pair, tuple | list) and pair]


def _layout(table: Any) -> Any:
    """Return a table's column names, or else its shape but for the number of rows."""
    if hasattr(table, "columns"):
        return list(table.columns)
    return table.shape[1:] if hasattr(table, "shape") else table and np.shape(table[:1])[1:]


def _labels_of(y: Any) -> LabelSummary | None:
    """Return None unless `y` has one label for each row."""
    try:
        array = np.asarray(y)
        return LabelSummary(array) if array.ndim and array.size == len(array) else None
    except (TypeError, ValueError):  # such as lists of labels, which the estimator may well take
        return None


def _listed(values: Sequence[Any]) -> str:
    more = f" and {len(values) - _SHOWN:,} more" if len(values) > _SHOWN else ""
    return ", ".join(f"{value!r:.40}" for value in values[:_SHOWN]) + more


def _sorting(label: Any) -> tuple[bool, Any]:
    return (False, label) if isinstance(label, Number) else (True, str(label))
