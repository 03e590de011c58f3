"""scikit-learn's searches with the same scores, many times sooner."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shmtune.memory import share
    from shmtune.search.exhaustive import GridSearchCV, RandomizedSearchCV

__all__ = ["GridSearchCV", "RandomizedSearchCV", "share"]

# Imported on first use, so that a worker or the command line starts without scikit-learn.
_HOMES = {
    "GridSearchCV": "shmtune.search.exhaustive",
    "RandomizedSearchCV": "shmtune.search.exhaustive",
    "share": "shmtune.memory",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'shmtune' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
