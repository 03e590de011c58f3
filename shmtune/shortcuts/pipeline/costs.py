"""Guesses the time of a pipeline's steps on one fold, and the width of what they hand on.

The time is infinite from the first step on that is not listed here, or that holds the user's code.
An encoder's width is taken from the distinct values in a sample of the rows.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from shmtune.folds.fold import take
from shmtune.folds.problem import count_columns
from shmtune.folds.sklearn_private import count_rows, take_rows
from shmtune.shortcuts.contract import Setting
from shmtune.shortcuts.equality import EqualityKeys
from shmtune.shortcuts.pipeline.repeating import is_foreign
from shmtune.shortcuts.pipeline.sklearn_private import column_numbers
from shmtune.shortcuts.pipeline.steps import Step, is_skipped
from shmtune.shortcuts.randomness import is_repeatable
from shmtune.shortcuts.text.sizes import SECONDS_PER_DOCUMENT, SECONDS_PER_TERM, Lengths

VECTORISERS = ("CountVectorizer", "TfidfVectorizer")

# Seconds for each cell and for each column, to fit on a fold and to pass over its test rows.
_RATES = {
    "Binarizer": (1e-8, 0.0),
    "FunctionTransformer": (1e-8, 0.0),
    "KBinsDiscretizer": (1.2e-7, 1e-3),
    "MaxAbsScaler": (1e-8, 0.0),
    "MinMaxScaler": (1e-8, 0.0),
    "MissingIndicator": (5e-9, 0.0),
    "Normalizer": (1e-8, 0.0),
    "OneHotEncoder": (1.5e-7, 7e-4),
    "OrdinalEncoder": (1.2e-7, 7e-4),
    "PCA": (1e-8, 0.0),
    "PolynomialFeatures": (5e-9, 0.0),
    "PowerTransformer": (5e-7, 1e-2),
    "QuantileTransformer": (2.5e-7, 1e-4),
    "RobustScaler": (3e-8, 1e-4),
    "SelectKBest": (1e-8, 0.0),
    "SelectPercentile": (1e-8, 0.0),
    "SimpleImputer": (7e-8, 2e-4),
    "StandardScaler": (1e-8, 0.0),
    "TargetEncoder": (2.5e-7, 1e-3),
    "VarianceThreshold": (1e-8, 0.0),
    "RandomOverSampler": (1e-8, 0.0),
    "RandomUnderSampler": (1e-8, 0.0),
    "SMOTE": (3e-8, 0.0),
    "BernoulliNB": (1.5e-8, 0.0),
    "ComplementNB": (1.5e-8, 0.0),
    "GaussianNB": (1.5e-8, 0.0),
    "MultinomialNB": (1.5e-8, 0.0),
}
# Seconds for each entry of a matrix of terms. Those of classifiers are for each class.
_SPARSE_RATES = {
    **dict.fromkeys(("MaxAbsScaler", "Normalizer", "TfidfTransformer"), 3e-8),
    **dict.fromkeys(("SelectKBest", "SelectPercentile"), 6e-8),
    **dict.fromkeys(("BernoulliNB", "ComplementNB", "MultinomialNB"), 1e-8),
    **dict.fromkeys(("Perceptron", "SGDClassifier", "SGDRegressor"), 4e-8),
}
_JOINERS = ("ColumnTransformer", "FeatureUnion", "Pipeline")
_LISTED = {*_RATES, *_SPARSE_RATES, *_JOINERS, *VECTORISERS}
_KEEP_CATEGORIES = ("SimpleImputer", "OrdinalEncoder")  # an encoder after them finds as many
_QUICK_TESTS = ("chi2", "f_classif", "f_regression", "r_regression")
_AVERAGES = {"mean": (2e-8, 0.0), "median": (6e-8, 0.0)}  # rates of `SimpleImputer` by strategy
_PER_CALL = 1.5e-3
_PER_BRANCH = 3e-3
_PER_FRAME = 3e-3
_PER_NAMED_COLUMN = 5e-5  # each check of a frame goes through its columns' types
_PER_PRODUCT = 1e-10  # of PCA's, and of SMOTE's distances
_PER_OUTPUT = 3e-9  # a cell of a wider table
_PER_MONOMIAL = 2e-8  # a cell that `PolynomialFeatures` works out
_SAMPLED_ROWS = 1000
_WIDEST = 2000  # columns that steps make; a wider table may be sparse, and its width says little


class Guess(NamedTuple):
    """What a run of steps should come to."""

    seconds: tuple[float, ...]  # of each step
    n_columns: int | None  # after the last one, if that is known


class _Table(NamedTuple):
    n_columns: int
    sample: Any = None  # some rows with its columns and their categories, while those are known
    is_sparse: bool = False  # it comes from texts, and `n_columns` counts the entries of a row


class _Unknown(Exception):
    """The step may take any time."""


class Costs:
    """Follows one search's table through steps. It remembers each start of a pipeline."""

    def __init__(self, setting: Setting, equality: EqualityKeys) -> None:
        self._setting, self._equality = setting, equality
        self._n_rows = setting.n_train + setting.n_test
        self._after: dict[Hashable, tuple[float, _Table | None]] = {}

    def of(self, steps: Sequence[Step]) -> Guess:
        """Return the guess for steps that begin a pipeline."""
        table, key, seconds = self._start, tuple[Hashable, ...](), []
        for step in steps:
            key += (step.key(self._equality),)
            if key not in self._after:
                self._after[key] = self._guess(step, table)
            own, table = self._after[key]
            seconds.append(own * (2 if self._setting.train_scores else 1))
        return Guess(tuple(seconds), table.n_columns if table and not table.is_sparse else None)

    @cached_property
    def _start(self) -> _Table | None:
        X = self._setting.X
        is_frame = type(X).__name__ == "DataFrame" and isinstance(X.shape[0], int)
        if not (
            is_frame or isinstance(X, np.ndarray | list | tuple) or type(X).__name__ == "Series"
        ):
            return None
        n_rows = count_rows(X)
        return _Table(count_columns(X), _Sample(X, min(n_rows, _SAMPLED_ROWS)))

    def _guess(self, step: Step, table: _Table | None) -> tuple[float, _Table | None]:
        if table is None or type(step.base).__name__ not in _LISTED:
            return math.inf, None
        try:
            if is_foreign(estimator := _with_params(step)):
                raise _Unknown
            seconds, after = self._through(estimator, table)
        except Exception:  # if a parameter is wrong, the step's own `fit` says so
            return math.inf, None
        is_wide = not after.is_sparse and after.n_columns > max(_WIDEST, self._setting.n_columns)
        return (math.inf, None) if is_wide else (seconds, after)

    def _through(self, estimator: Any, table: _Table) -> tuple[float, _Table]:
        if is_skipped(estimator):
            return 0.0, table
        match type(estimator).__name__:
            case "Pipeline":
                total = 0.0
                for _, step in estimator.steps:
                    seconds, table = self._through(step, table)
                    total += seconds
                return total, table
            case "FeatureUnion":
                return self._side_by_side((each, table) for _, each in estimator.transformer_list)
            case "ColumnTransformer":
                return self._side_by_side(_branches(estimator, table))
            case name if name in VECTORISERS:
                return self._vectorised(estimator, table)
            case name if name.startswith("Select"):
                if estimator.score_func.__name__ not in _QUICK_TESTS:
                    raise _Unknown
        if table.is_sparse:
            return self._sparse_seconds(estimator, table), table
        if isinstance(table.sample and table.sample.X, list | tuple):
            raise _Unknown  # rows in lists, whose width has not been counted
        n_columns = self._width(estimator, table)
        seconds = self._seconds(estimator, table)
        if n_columns > table.n_columns:
            multiplies = type(estimator).__name__ == "PolynomialFeatures"
            seconds += (_PER_MONOMIAL if multiplies else _PER_OUTPUT) * self._n_rows * n_columns
        keeps = type(estimator).__name__ in _KEEP_CATEGORIES
        return seconds, _Table(n_columns, table.sample if keeps else None)

    def _side_by_side(self, branches: Iterable[tuple[Any, _Table]]) -> tuple[float, _Table]:
        outcomes = [
            self._through(estimator, table)
            for estimator, table in branches
            if table.n_columns and estimator != "drop"
        ]
        n_columns = sum(table.n_columns for _, table in outcomes)
        joining = _PER_BRANCH * len(outcomes) + _PER_OUTPUT * self._n_rows * n_columns
        joined = _Table(n_columns, is_sparse=any(table.is_sparse for _, table in outcomes))
        return joining + sum(seconds for seconds, _ in outcomes), joined

    def _vectorised(self, vectoriser: Any, table: _Table) -> tuple[float, _Table]:
        if vectoriser.input != "content":
            raise _Unknown
        (low, high), rows = vectoriser.ngram_range, table.sample.rows
        lengths = Lengths.of(rows, 0 if len(getattr(rows, "shape", ())) == 2 else None)
        n_terms = lengths.count_terms(vectoriser.analyzer, range(low, high + 1))
        seconds = self._n_rows * (SECONDS_PER_DOCUMENT + 2 * SECONDS_PER_TERM * n_terms)
        return seconds, _Table(math.ceil(n_terms), is_sparse=True)

    def _sparse_seconds(self, estimator: Any, table: _Table) -> float:
        name = type(estimator).__name__
        if not is_repeatable(estimator, self._n_rows):  # threads have no seeds of their own
            raise _Unknown
        n_fits = self._setting.n_classes if hasattr(estimator, "predict") else 1
        n_fits = 1 if n_fits == 2 or name.endswith("Regressor") else n_fits
        return _PER_CALL + n_fits * self._n_rows * table.n_columns * _SPARSE_RATES[name]

    def _seconds(self, estimator: Any, table: _Table) -> float:
        name = type(estimator).__name__
        per_call, (per_cell, per_column) = _PER_CALL, _RATES[name]
        if name == "SimpleImputer":
            per_cell, per_column = _AVERAGES.get(estimator.strategy, _RATES[name])
        if name == "PCA":
            per_cell += _PER_PRODUCT * min(self._n_rows, table.n_columns)
        if name == "SMOTE":  # which finds neighbours within each of the smaller classes
            per_cell += _PER_PRODUCT * self._n_rows / self._setting.n_classes
        if name == "KBinsDiscretizer" and estimator.strategy == "kmeans":
            raise _Unknown
        if name == "FunctionTransformer" and not isinstance(estimator.func, np.ufunc | None):
            raise _Unknown
        if table.sample and not isinstance(table.sample.X, np.ndarray):
            per_call, per_column = per_call + _PER_FRAME, per_column + _PER_NAMED_COLUMN
        return per_call + table.n_columns * (per_column + self._n_rows * per_cell)

    def _width(self, estimator: Any, table: _Table) -> int:
        """Return the number of columns that the step hands on, erring on the high side."""
        n_columns = table.n_columns
        match type(estimator).__name__:
            case "OneHotEncoder":
                counts = table.sample.count_categories(self._setting.n_train)
                return sum(min(count, estimator.max_categories or count) for count in counts)
            case "KBinsDiscretizer" if estimator.encode != "ordinal":
                return int(np.broadcast_to(estimator.n_bins, n_columns).sum())
            case "PolynomialFeatures":
                return math.comb(n_columns + int(np.max(estimator.degree)), n_columns)
            case "SimpleImputer" if estimator.add_indicator:
                return 2 * n_columns
            case "TargetEncoder" if estimator.target_type in ("auto", "multiclass"):
                is_numbers = np.asarray(take(self._setting.y, np.arange(1))).dtype.kind == "f"
                n_classes = self._setting.n_classes
                return n_columns * (1 if is_numbers or n_classes == 2 else n_classes)
        return n_columns


class _Sample:
    """Evenly spaced rows of a table, which are taken only when somebody looks at them."""

    def __init__(self, X: Any, n_rows: int) -> None:
        self.X, self._n_rows = X, n_rows

    @cached_property
    def rows(self) -> Any:
        return take(self.X, np.arange(self._n_rows) * (count_rows(self.X) // self._n_rows))

    def narrowed(self, columns: list[int]) -> "_Sample":
        return _Sample(take_rows(self.rows, columns, axis=1), self._n_rows)

    def count_categories(self, n_rows: int) -> list[int]:
        """Guess each column's distinct values among more rows. Those seen once promise others."""
        counts = []
        for column in range(count_columns(self.rows)):
            values = np.asarray(take_rows(self.rows, column, axis=1)).tolist()
            seen = list(Counter(map(str, values)).values())  # as texts, all NaN are one value
            unseen = seen.count(1) ** 2 / len(values) * max(0, n_rows / len(values) - 1)
            counts.append(len(seen) + math.ceil(unseen))
        return counts


def _with_params(step: Step) -> Any:
    """Return the step's estimator to look at, without the cost of a clone where none is needed."""
    if any("__" in name or name not in vars(step.base) for name in step.params):
        return step.build()
    estimator = copy(step.base)
    vars(estimator).update(step.params)
    return estimator


def _branches(joiner: Any, table: _Table) -> Iterable[tuple[Any, _Table]]:
    """Yield each transformer of a `ColumnTransformer`, its remainder too, with what it is given."""
    sample, left = table.sample, dict.fromkeys(range(table.n_columns))
    for _, estimator, columns in joiner.transformers:
        numbers = column_numbers(
            sample.rows, columns(sample.rows) if callable(columns) else columns
        )
        for number in numbers:
            left.pop(number, None)
        yield estimator, _Table(len(numbers), sample.narrowed(numbers) if numbers else None)
    yield joiner.remainder, _Table(len(left), sample.narrowed(list(left)) if left else None)


def guess_rows(estimators: Iterable[Any], setting: Setting) -> int:
    """Guess the number of training rows after these steps. It errs on the high side."""
    growing = ("imblearn.over_sampling.", "imblearn.combine.")
    grows = any(type(each).__module__.startswith(growing) for each in estimators)
    return setting.n_balanced if grows else setting.n_train
