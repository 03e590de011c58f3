"""Carries the caller's path, environment and warning filters to a worker, and warnings back."""

import os
import pickle
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import invalidate_caches
from typing import Any, Self

import cloudpickle

from shmtune.records import Warned
from shmtune.workers.child import ENVIRONMENT, pickled


@dataclass(frozen=True)
class Surroundings:
    """What may have changed in the caller since a warm worker started."""

    path: list[str]
    folder: str
    environment: dict[str, str]
    filters: list[bytes]  # pickled one by one, as their categories may need `path`

    @classmethod
    def here(cls, filters: list[Any] | None = None) -> Self:
        """Return those of this process, with its own warning filters unless others are given."""
        entries = warnings.filters if filters is None else filters
        pickles = [cloudpickle.dumps(entry) for entry in entries]
        return cls(list(sys.path), os.getcwd(), dict(os.environ), pickles)

    def adopt(self) -> list[Any]:
        """Take these surroundings on, and return the warning filters."""
        sys.path[:] = self.path
        invalidate_caches()
        os.chdir(self.folder)
        wanted = self.environment | ENVIRONMENT
        for name in os.environ.keys() - wanted.keys():
            del os.environ[name]
        os.environ.update(wanted)
        filters = []
        for entry in self.filters:
            with suppress(ImportError, AttributeError):  # such a category cannot be raised here
                filters.append(pickle.loads(entry))
        return filters


@contextmanager
def forwarding_warnings(filters: list[Any], send: Any) -> Iterator[None]:
    """Apply the caller's filters, and `send` each warning that they let through."""

    def forward(message: Any, category: Any, filename: str, line: int, *_: Any, **__: Any) -> None:
        send(Warned(portable(message, UserWarning), filename, line))

    with warnings.catch_warnings():
        warnings.resetwarnings()
        warnings.filters[:] = filters  # type: ignore[index]
        warnings.showwarning = forward  # type: ignore[assignment]
        yield


def portable(error: Any, otherwise: type[Exception]) -> Any:
    """Return what unpickles as the exception if anything does, or else its text in another."""
    for attempt in (error, _WithoutInit(error)):
        with suppress(Exception):
            pickle.loads(pickled(attempt))
            return attempt
    return otherwise(f"{type(error).__name__}: {error}")


@dataclass(frozen=True)
class _WithoutInit:
    """Pickles an exception whose constructor takes other arguments than its `args`."""

    error: BaseException

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (type(self.error), self.error.args, vars(self.error))


def _rebuilt(kind: type[BaseException], args: tuple[Any, ...], state: dict[str, Any]) -> Any:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(state)
    return error
