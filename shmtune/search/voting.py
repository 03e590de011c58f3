"""Puts fitted models into scikit-learn's voting models, and scores predictions as theirs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.preprocessing import LabelEncoder
from sklearn.utils import Bunch

from shmtune.folds.sklearn_private import score
from shmtune.memory.shared_object import is_on_device
from shmtune.records import Params
from shmtune.search.selection import Array, Judge
from shmtune.shortcuts.cached_predictor import CachedClassifier, CachedRegressor, Side


def voting_model(
    members: Mapping[str, Any], weights: Sequence[float], labels: Any, originals: Iterable[Any] = ()
) -> Any:
    """Return the fitted blend of fitted members. `labels` is None for regressors.

    Its own `fit` would fit each member again, without shortcuts. `originals` are the members before
    their fits, if those may have changed their parameters.
    """
    unfitted = list(zip(members, list(originals) or map(clone, members.values()), strict=True))
    if labels is None:
        model = VotingRegressor(unfitted, weights=list(weights))
    else:
        model = VotingClassifier(unfitted, voting="soft", weights=list(weights))
        _learn_classes(model, labels, list(members.values()))
    model.estimators_, model.named_estimators_ = list(members.values()), Bunch(**members)
    for member in members.values():
        if hasattr(member, "feature_names_in_"):
            model.feature_names_in_ = member.feature_names_in_
    return model


def blendable(values: Array, are_probabilities: bool) -> Array:
    """Return one model's predictions in double precision.

    Metrics warn of probabilities that add up to 1 only in single precision.
    """
    values = values.astype(float)
    return values / values.sum(axis=1, keepdims=True) if are_probabilities else values.ravel()


def judge_of(scorer: Any, y: Array, classes: Array | None, params: Params) -> Judge:
    """Return what scores predictions for y's rows, as if a voting model had made them."""

    def model(blend: Array) -> Any:
        if classes is None:
            return CachedRegressor(predict=lambda _: blend)
        if blend.ndim == 1:  # the labels of a single model that has no probabilities
            return CachedClassifier(classes, predict=lambda _: blend.astype(classes.dtype))
        return CachedClassifier(
            classes, predict=lambda _: classes[blend.argmax(axis=1)], predict_proba=lambda _: blend
        )

    return lambda blend: float(score(model(blend), Side.TEST, y, scorer, params, "raise"))


def _learn_classes(model: Any, y: Array, members: Sequence[Any]) -> None:
    """The members keep the real labels, which a parameter such as `class_weight` may name."""
    model.le_ = LabelEncoder().fit(y)
    model.classes_ = model.le_.classes_
    for member in members:
        own = member.classes_.get() if is_on_device(member.classes_) else member.classes_
        if np.asarray(own).tolist() != model.classes_.tolist():
            raise ValueError(
                f"The classes_ of {type(member).__name__} are not the sorted labels of y, so a "
                "VotingClassifier would misread its probabilities. Leave it out of the search."
            )
