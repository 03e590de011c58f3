"""Replaces scikit-learn's searches and cross-validation functions wherever they can be imported.

The modules that define them stay as they are. shmtune's own derive from those, and run their code.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import update_wrapper
from importlib import import_module
from pkgutil import resolve_name
from traceback import walk_stack
from types import ModuleType
from typing import Any

from sklearn import model_selection as theirs

from shmtune import model_selection as ours
from shmtune.accel import searches
from shmtune.accel.tally import Tally
from shmtune.engine.engine import OBSERVERS
from shmtune.model_selection.call import WHEN_LEFT
from shmtune.model_selection.sklearn_private import NAMES

SEARCHES = ("GridSearchCV", "RandomizedSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV")
# Imported later, one would put scikit-learn's halving back, and one give `RidgeCV` our search.
_FIRST = ("sklearn.experimental.enable_halving_search_cv", "sklearn.linear_model")


@contextmanager
def swapped() -> Iterator[Tally]:
    """Swap within the block, also in modules that are imported already, and count what is run."""
    for name in _FIRST:
        import_module(name)
    tally = Tally()
    new = {name: getattr(searches, name) for name in SEARCHES}
    new |= {name: _Function(name, getattr(ours, name), tally) for name in NAMES}
    new["permutation_test_score"] = _Function("permutation_test_score", None, tally)
    by_address = {id(getattr(theirs, name)): value for name, value in new.items()}
    with ExitStack() as stack:
        for module in _modules():
            for name, old in list(vars(module).items()):
                if id(old) in by_address and not _must_keep(module, old):
                    stack.callback(setattr, module, name, old)
                    setattr(module, name, by_address[id(old)])
        OBSERVERS.append(tally.note_served)
        stack.callback(OBSERVERS.remove, tally.note_served)
        WHEN_LEFT.append(tally.note_left)
        stack.callback(WHEN_LEFT.remove, tally.note_left)
        yield tally


class _Function:
    """Stands for one of scikit-learn's functions. It calls `own`, if there is one and it may."""

    def __init__(self, name: str, own: Callable[..., Any] | None, tally: Tally) -> None:
        self._name, self._own, self._tally = name, own, tally
        self._original = getattr(theirs, name)
        update_wrapper(self, own or self._original)

    def __call__(self, *values: Any, **named: Any) -> Any:
        if self._tally.note_served in OBSERVERS and not _is_inside_shmtune():
            if self._own:
                return self._own(*values, **named)
            self._tally.note_left(self._name)
        return self._original(*values, **named)

    def __reduce__(self) -> tuple[Any, ...]:
        return resolve_name, (f"sklearn.model_selection:{self._name}",)


def _is_inside_shmtune() -> bool:
    """Tell whether the call is part of a fit that shmtune is making, as a stacked model's is."""
    names = (str(frame.f_globals.get("__name__")) for frame, _ in walk_stack(None))
    return any(name.startswith("shmtune.") and not name.startswith(__package__) for name in names)


def _modules() -> list[ModuleType]:
    return [
        module
        for name, module in sys.modules.copy().items()
        if type(module) is ModuleType and name.partition(".")[0] != "shmtune"
    ]


def _must_keep(module: ModuleType, old: Any) -> bool:
    """Tell whether the module defines this function or class, or builds on the class."""
    if module is theirs:
        return False
    if not isinstance(old, type):
        return bool(old.__module__ == module.__name__)
    heirs: list[type] = old.__subclasses__()
    return module.__name__.startswith("sklearn.") or module.__name__ in [
        each.__module__ for each in heirs
    ]
