"""Packs a model in the format that docs/cli.md describes and every later release must read."""

import pickle
from dataclasses import asdict
from typing import Any, NamedTuple

import cloudpickle
from sklearn.ensemble import VotingClassifier, VotingRegressor

from shmtune.files.request import Types
from shmtune.model.features import Features
from shmtune.search.voting import voting_model

_OF_THE_MACHINE = ("device", "n_jobs", "callbacks", "coll_cfg")


class Parts(NamedTuple):
    """Holds all that a saved model consists of."""

    estimator: Any
    features: Features | None  # None unless the file has named columns
    labels: list[Any] | None  # None for regression
    types: Types


def packed(parts: Parts) -> bytes:
    """Return the parts as a pickle of plain values, which names no private class of shmtune."""
    state = {
        "estimator": _portable(parts.estimator),
        "features": parts.features and asdict(parts.features),
        "classes": parts.labels,
        "types": asdict(parts.types),
    }
    return cloudpickle.dumps(state, protocol=5)


def unpacked(payload: bytes) -> Parts:
    """Return the parts that `packed` stored. Like any unpickling, it can run code."""
    state = pickle.loads(payload)
    features = state["features"] and Features(**state["features"])
    return Parts(_restored(state["estimator"]), features, state["classes"], Types(**state["types"]))


def as_saved(estimator: Any) -> Any:
    """Return the estimator as a saved model has it, which needs no cluster and no GPU."""
    return _restored(_portable(estimator))


def _portable(estimator: Any) -> Any:
    """XGBoost promises that later versions read its model format, but not its pickles."""
    if type(estimator) in (VotingClassifier, VotingRegressor) and _is_plain_blend(estimator):
        members = {name: _portable(each) for name, each in estimator.named_estimators_.items()}
        classes = estimator.classes_.tolist() if type(estimator) is VotingClassifier else None
        weights = list(estimator.weights)
        return {"kind": "blend", "members": members, "weights": weights, "classes": classes}
    kind = type(estimator).__name__.removeprefix("Dask")
    is_own = type(estimator).__module__.startswith("xgboost.")
    if not is_own or kind not in ("XGBClassifier", "XGBRegressor"):
        return estimator
    params = {
        name: value
        for name, value in estimator.get_params().items()
        if value is not None and name not in _OF_THE_MACHINE
    }
    return {"kind": kind, "params": params, "model": bytes(estimator.get_booster().save_raw("ubj"))}


def _is_plain_blend(model: Any) -> bool:
    """A user's own voting model may have settings that `voting_model` would lose."""
    is_soft = getattr(model, "voting", "soft") == "soft" and getattr(
        model, "flatten_transform", True
    )
    has_all = len(model.estimators_) == len(model.estimators) and model.weights is not None
    return is_soft and has_all and model.n_jobs is None and not model.verbose


def _restored(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return stored
    if stored["kind"] == "blend":
        members = {name: _restored(each) for name, each in stored["members"].items()}
        return voting_model(members, stored["weights"], stored["classes"])
    import xgboost

    estimator = getattr(xgboost, stored["kind"])(**stored["params"])
    estimator.load_model(bytearray(stored["model"]))
    return estimator
