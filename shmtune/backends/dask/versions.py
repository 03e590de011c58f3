"""The libraries that decide a score, which a cluster must have as the caller has them."""

import sys
from collections.abc import Mapping
from importlib import metadata

Versions = Mapping[str, str | None]


def _installed(*distributions: str) -> str | None:
    """Without importing the library, which would weigh on a Dask worker for good."""
    found = (each for name in distributions for each in metadata.distributions(name=name))
    return next((each.version for each in found), None)


VERSIONS: Versions = {
    "Python": "{}.{}".format(*sys.version_info),
    "shmtune": _installed("shmtune"),
    "XGBoost": _installed("xgboost", "xgboost-cpu"),
    "scikit-learn": _installed("scikit-learn"),
}


def differences(ours: Versions, theirs: Versions) -> list[str]:
    # Whoever answers has shmtune. It has no version where it runs from a checkout.
    unknown = {"shmtune"} if None in (ours["shmtune"], theirs.get("shmtune")) else set()
    return [
        f"has {name} {theirs[name]}, not {version}" if theirs.get(name) else f"lacks {name}"
        for name, version in ours.items()
        if name not in unknown and theirs.get(name) != version
    ]
