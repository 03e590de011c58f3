"""Packs a model in the format that docs/cli.md describes and every later release must read."""

import pickle
import re
from dataclasses import asdict
from typing import Any, NamedTuple

import cloudpickle
import sklearn
from sklearn.ensemble import VotingClassifier, VotingRegressor

from shmtune.files.request import Types
from shmtune.model.features import Features
from shmtune.search.voting import voting_model
from shmtune.versions import version_of

_OF_THE_MACHINE = ("device", "n_jobs", "callbacks", "coll_cfg")
# As each library writes its own version: in an estimator's pickle, and at the end of UBJSON.
_SKLEARN_VERSION = re.compile(rb"_sklearn_version\x94\x8c.(\d[\w.]*)", re.DOTALL)
_XGBOOST_VERSION = re.compile(rb"version\[#L.{8}i(.)i(.)i.\}\Z", re.DOTALL)
# From this version, XGBoost stores its intercept as a list. Earlier ones silently read 0.5 for it.
_LISTS_INTERCEPT = (3, 1)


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
    try:
        state = pickle.loads(payload)
    except MemoryError:
        raise
    except Exception as error:  # unpickling may raise anything
        raise _unreadable(payload, error) from error
    features = state["features"] and Features(**state["features"])
    return Parts(_restored(state["estimator"]), features, state["classes"], Types(**state["types"]))


def _unreadable(payload: bytes, error: Exception) -> Exception:
    missing = (error.name or "") if isinstance(error, ModuleNotFoundError) else ""
    if missing and "." not in missing:
        return ModuleNotFoundError(
            f"The model needs the module {missing!r}, which cannot be imported. Install it, or "
            "if it is your own, run this from its folder.",
            name=missing,
        )
    cause = f"{type(error).__name__}: {_first_line(error)}"
    if (found := _SKLEARN_VERSION.search(payload)) and found[1].decode() != sklearn.__version__:
        return ValueError(
            f"The model was saved with scikit-learn {found[1].decode()}, and the installed "
            f"{sklearn.__version__} cannot read it. Run pip install "
            f"scikit-learn=={found[1].decode()}, or tune the model again here. ({cause})"
        )
    return ValueError(
        "The model cannot be read with the libraries installed here. Install the versions of "
        f"Python, pandas and NumPy that it was tuned with, or tune it again here. ({cause})"
    )


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:200]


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
    return _xgboost_model(stored)


def _xgboost_model(stored: dict[str, Any]) -> Any:
    import xgboost

    found, installed = _XGBOOST_VERSION.search(stored["model"][-64:]), version_of(xgboost)
    saved = (ord(found[1]), ord(found[2])) if found else installed
    too_old = ValueError(
        f"The model was saved with XGBoost {saved[0]}.{saved[1]}, and the installed "
        f"{xgboost.__version__} is too old to read it. Run pip install "
        f"'xgboost>={saved[0]}.{saved[1]}', or tune the model again here."
    )
    if installed < _LISTS_INTERCEPT <= saved:
        raise too_old
    estimator = getattr(xgboost, stored["kind"])(**stored["params"])
    try:
        estimator.load_model(bytearray(stored["model"]))
    except xgboost.core.XGBoostError as error:
        if installed < saved:
            raise too_old from error
        raise
    if estimator.get_booster().feature_names:
        check_xgboost_reads_frames()
    return estimator


def check_xgboost_reads_frames() -> None:
    """Raise ValueError where XGBoost would lose a frame's names, categories and missing values."""
    from shmtune.booster.xgboost.tables import knows_pandas_frames

    if not knows_pandas_frames():
        raise ValueError(
            "XGBoost 3.1 cannot read the tables of pandas 3. Run pip install 'xgboost>=3.2'."
        )
