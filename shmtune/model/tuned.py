"""Wraps a tuned estimator so that it takes raw rows and answers in the file's own labels."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from shmtune.files.request import Types
from shmtune.model import FORMAT_VERSION, restore
from shmtune.model.features import Features
from shmtune.model.stored import Parts, packed
from shmtune.search.voting import blendable


class TunedModel:
    """Predicts from rows like those of the file that it was tuned on.

    Attributes
    ----------
    estimator_ : estimator
        The fitted winner or blend. It takes what `transform` returns, and predicts places in
        `classes_`.
    classes_ : ndarray or None
        The file's own labels, in the order of `predict_proba`'s columns. None for regression.
    """

    def __init__(
        self, estimator: Any, features: Features | None, labels: list[Any] | None, types: Types
    ) -> None:
        self.estimator_, self.classes_ = estimator, None if labels is None else as_array(labels)
        self._features, self._types = features, types

    def __repr__(self) -> str:
        return f"TunedModel({type(self.estimator_).__name__}, target={self._types.target!r})"

    def transform(self, X: Any) -> Any:
        """The estimator's input. A frame may have its columns in any order, and others too."""
        if self._features is not None:
            return self._features.apply(self._spread(self._with_index(self._named(X))))
        if self._types.family == "sparse":
            return sparse.csr_matrix(X)  # to a booster, a stored zero differs from an absent one
        used = [name for name in self._types.kinds if name != self._types.target]
        return X if np.shape(X)[-1] == len(used) else self._named(X)[used].to_numpy()

    def predict(self, X: Any) -> NDArray[Any]:
        """A label of the file's own, or a number, for each row."""
        answers = np.asarray(self.estimator_.predict(self.transform(X)))
        return answers if self.classes_ is None else self.classes_[answers.astype(np.intp)]

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """For each row, the probability of each of `classes_`."""
        chances = np.asarray(self.estimator_.predict_proba(self.transform(X)))
        return blendable(chances, True) if hasattr(self.estimator_, "voting") else chances

    def _named(self, X: Any) -> pd.DataFrame:
        """Columns that have only positions are the file's, with or without its target."""
        frame = X.to_pandas() if hasattr(X, "to_pandas") else pd.DataFrame(X)
        names, target = self._types.names, self._types.target
        if list(frame.columns) == list(range(frame.shape[1])):
            for layout in (names, [name for name in names if name != target]):
                if len(layout) == frame.shape[1]:
                    return frame.set_axis(layout, axis=1)
        return frame

    def _with_index(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Make a column of each level of the index that the model was tuned on as a column."""
        needed = self._types.kinds.keys() - {self._types.target, *frame.columns}
        levels = {
            str(name): frame.index.get_level_values(at).array
            for at, name in enumerate(frame.index.names)
            if name is not None and str(name) in needed
        }
        return frame.assign(**levels) if levels else frame

    def _spread(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A column of lists becomes one for each place, as it does in the loader."""
        for name, width in self._types.widths.items():
            if name in frame.columns:
                rows = [dict(enumerate(np.atleast_1d(cell))) for cell in frame[name]]
                places = pd.DataFrame(rows, frame.index, range(width))
                frame = pd.concat([frame, places.add_prefix(f"{name}_")], axis=1)
        return frame

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (FORMAT_VERSION, packed(parts_of(self)))


def parts_of(model: TunedModel) -> Parts:
    """Return the model's estimator, features, labels and file types."""
    labels = None if model.classes_ is None else model.classes_.tolist()
    return Parts(model.estimator_, model._features, labels, model._types)


def as_array(labels: list[Any]) -> NDArray[Any]:
    """Return the labels as an array, in which texts stay Python strings."""
    return np.array(labels, object if isinstance(labels[0], str) else None)
