"""A tuned estimator with what turns raw rows into its input, and its answers into labels."""

import pickle
import sys
from dataclasses import asdict, fields
from typing import Any, Self

import cloudpickle
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from shmtune.files.request import Types
from shmtune.model import FORMAT_VERSION, restore
from shmtune.model.features import Features


class TunedModel:
    """Predicts from rows like those of the file that it was tuned on.

    Attributes
    ----------
    estimator_ : estimator
        The refitted winner. It takes what `transform` returns, and predicts places in `classes_`.
    classes_ : ndarray or None
        The file's own labels, in the order of `predict_proba`'s columns. None for regression.
    """

    def __init__(
        self, estimator: Any, features: Features | None, classes: NDArray[Any] | None, types: Types
    ) -> None:
        self.estimator_, self.classes_ = estimator, classes
        self._features, self._types = features, types

    def __repr__(self) -> str:
        return f"TunedModel({type(self.estimator_).__name__}, target={self._types.target!r})"

    def transform(self, X: Any) -> Any:
        """The estimator's input. A frame may have its columns in any order, and others too."""
        if self._features is not None:
            return self._features.apply(self._named(X))
        # To a booster, a cell that is not stored differs from a stored zero.
        return sparse.csr_matrix(X) if self._types.family == "sparse" else X

    def predict(self, X: Any) -> NDArray[Any]:
        """A label of the file's own, or a number, for each row."""
        answers = np.asarray(self.estimator_.predict(self.transform(X)))
        return answers if self.classes_ is None else self.classes_[answers.astype(np.intp)]

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """For each row, the probability of each of `classes_`."""
        return np.asarray(self.estimator_.predict_proba(self.transform(X)))

    def strangers(self, X: Any) -> list[str]:
        """A line for each column in which most values are new, and so count as gaps."""
        return [] if self._features is None else self._features.strangers(self._named(X))

    def origin(self) -> tuple[Types, dict[str, Any]]:
        """The loader's types and options, with which it reads another file like the first."""
        return self._types, dict(self._features.spelling) if self._features else {}

    def _named(self, X: Any) -> pd.DataFrame:
        """Columns that have only positions are the file's, with or without its target."""
        frame = X.to_pandas() if hasattr(X, "to_pandas") else pd.DataFrame(X)
        names, target = self._types.names, self._types.target
        if list(frame.columns) == list(range(frame.shape[1])):
            for layout in (names, [name for name in names if name != target]):
                if len(layout) == frame.shape[1]:
                    return frame.set_axis(layout, axis=1)
        return frame

    def __reduce__(self) -> tuple[Any, ...]:
        state = {
            "estimator": _portable(self.estimator_),
            "features": None if self._features is None else asdict(self._features),
            "classes": None if self.classes_ is None else self.classes_.tolist(),
            "types": asdict(self._types),
        }
        return restore, (FORMAT_VERSION, cloudpickle.dumps(state, protocol=5))

    @classmethod
    def from_payload(cls, payload: bytes) -> Self:
        state = pickle.loads(payload)
        features, classes = state["features"], state["classes"]
        if classes is not None:
            classes = np.array(classes, object if isinstance(classes[0], str) else None)
        known = {column.name for column in fields(Types)}
        types = Types(**{name: value for name, value in state["types"].items() if name in known})
        return cls(_revived(state["estimator"]), features and Features(**features), classes, types)


def _portable(estimator: Any) -> Any:
    """XGBoost promises that later versions read its model format, but not its pickles."""
    xgboost = sys.modules.get("xgboost")
    kind = type(estimator).__name__.removeprefix("Dask")
    is_own = type(estimator).__module__.startswith("xgboost.")
    if xgboost is None or not is_own or kind not in ("XGBClassifier", "XGBRegressor"):
        return estimator
    params = {name: value for name, value in estimator.get_params().items() if value is not None}
    for name in ("device", "n_jobs", "callbacks"):  # of the machine that tuned it
        params.pop(name, None)
    return {"kind": kind, "params": params, "model": bytes(estimator.get_booster().save_raw("ubj"))}


def _revived(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return stored
    import xgboost

    estimator = getattr(xgboost, stored["kind"])(**stored["params"])
    estimator.load_model(bytearray(stored["model"]))
    return estimator
