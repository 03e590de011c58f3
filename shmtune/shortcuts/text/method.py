"""Runs the method of a pipeline's last step behind a vectoriser that has read no document.

The labels of texts are mostly names. A classifier sorts and compares them several times in each
fit, as Python objects and with the GIL held, so the usual ones are fitted on their numbers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmtune.folds.fold import Fold
from shmtune.records import ProgressCallback
from shmtune.shortcuts.contract import Fitted, Plain
from shmtune.shortcuts.wrapper import Wrapper

NAME = "text"

# scikit-learn's classifiers that go by the order of the labels, and keep them in `classes_` alone.
_BY_ORDER = frozenset(
    {"BernoulliNB", "ComplementNB", "LinearSVC", "LogisticRegression", "MultinomialNB"}
    | {"Perceptron", "SGDClassifier"}
)


@dataclass(frozen=True)
class Text(Wrapper):
    """Gives the inner method's models, which have the labels that the search was given."""

    shortcut = NAME

    def fit(
        self, estimators: Sequence[Any], fold: Fold, on_progress: ProgressCallback
    ) -> Iterator[Fitted]:
        is_one_fit = isinstance(self.inner, Plain) and fold.n_calls is None and not fold.stopping
        coded = is_one_fit and all(map(_goes_by_order, estimators)) and _numbered(fold.y_train)
        if not coded:
            yield from self.inner.fit(estimators, fold, on_progress)
            return
        names, numbers = coded
        for fitted in self.inner.fit(estimators, fold.replace(y_train=numbers), on_progress):
            fitted.model.classes_ = names[fitted.model.classes_]
            yield fitted


def _goes_by_order(estimator: Any) -> bool:
    kind = type(estimator)
    is_listed = kind.__name__ in _BY_ORDER and kind.__module__.startswith("sklearn.")
    return is_listed and isinstance(getattr(estimator, "class_weight", None), str | None)


def _numbered(y: Any) -> tuple[NDArray[Any], NDArray[np.intp]] | None:
    """Return the sorted names and each row's place among them, if y holds Python's texts."""
    labels = np.asarray(y)
    if labels.dtype != object or labels.ndim != 1 or set(map(type, labels)) != {str}:
        return None
    names = sorted(set(labels))
    places = {name: place for place, name in enumerate(names)}
    return np.array(names, object), np.fromiter(map(places.get, labels), np.intp, len(labels))
