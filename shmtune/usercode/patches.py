"""What the user has changed in installed libraries since importing them.

A worker imports libraries afresh, so it would otherwise lack these changes.
"""

import sys
from collections.abc import Collection, Iterable, Iterator
from functools import cache, partial, partialmethod
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from shmtune.fingerprint.libraries import library_version

# Any fit may run these. Shortcuts stand in for their code, so a patch to one rules them out.
NUMERICAL = frozenset({"lightgbm", "numpy", "pandas", "polars", "scipy", "sklearn", "xgboost"})

_SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
_MUTABLE_CLASS, _FLAGS = 1 << 9, 1 << 9 | 1 << 8  # a heap type that is not marked immutable
_MOST_VALUES = 10_000  # in one variable; a larger one is a table that came with the library


class Patch(NamedTuple):
    """The user's own code, put in the place of a library's or beside it."""

    owner: Any  # a module or a class
    name: str
    value: Any


class Variable(NamedTuple):
    """A public variable of a library that holds plain values, such as a list of column names."""

    module: str
    path: tuple[str, ...]  # of attributes, from the module
    value: Any


def find_patches(packages: Collection[str] = NUMERICAL) -> list[Patch]:
    """Return the user's functions, classes and objects in the packages' modules and classes."""
    patches = []
    for module in modules_of(packages):
        patches += _patches_of(module)
        for kind in _classes.get(module, ()):
            patches += _patches_of(kind)
    return patches


def modules_of(packages: Collection[str]) -> list[ModuleType]:
    """Return the imported modules of those packages that are installed libraries."""
    return [
        module
        for name, module in sys.modules.copy().items()
        if (package := name.partition(".")[0]) in packages
        and type(module) is ModuleType
        and not _is_own_package(package)
    ]


def find_variables(modules: Iterable[ModuleType]) -> list[Variable]:
    """Return the plain variables of the modules, and of the classes and objects they define."""
    return [
        Variable(module.__name__, path, value)
        for module in modules
        for path, value in _variables(module, module.__name__.partition(".")[0], ())
    ]


# There are some 100,000 attributes to look at. Comparing each owner's with those of the last look
# goes by identity and in C, so only a first search pays for a closer one.
_seen: dict[Any, tuple[list[int], list[Any], list[Patch]]] = {}
_classes: dict[ModuleType, list[type]] = {}


def _patches_of(owner: Any) -> list[Patch]:
    values = list(vars(owner).values())
    identities = list(map(id, values))
    if owner not in _seen or _seen[owner][0] != identities:
        members = dict(vars(owner))
        patches = [Patch(owner, name, value) for name, value in members.items() if _is_own(value)]
        _seen[owner] = identities, values, patches
        if isinstance(owner, ModuleType):
            _classes[owner] = [value for value in values if _is_class_of(owner, value)]
    return _seen[owner][2]


def _is_class_of(module: ModuleType, value: Any) -> bool:
    if not issubclass(type(value), type) or value.__flags__ & _FLAGS != _MUTABLE_CLASS:
        return False
    return value.__module__ == module.__name__


def _is_own(value: Any) -> bool:
    """Whether the value is or wraps the user's code. It asks nothing of a lazy proxy."""
    kind = type(value)
    if kind is FunctionType:
        wrapped = value.__dict__.get("__wrapped__")
        return _is_own_home(value.__globals__.get("__name__")) or (
            wrapped is not None and _is_own(wrapped)
        )
    if kind in _SCALARS or kind is ModuleType:
        return False
    if kind is property:
        return _is_own(value.fget)
    if kind is staticmethod or kind is classmethod:
        return _is_own(value.__func__)
    if kind is partial or kind is partialmethod:
        return _is_own(value.func)
    if kind.__module__ == "pandas.core.accessor":  # as registered by the user
        return _is_own(getattr(value, "_accessor", None))
    return _is_own_home((value if issubclass(kind, type) else kind).__module__)


def _is_own_home(module: object) -> bool:
    return isinstance(module, str) and (
        module == "unittest.mock" or _is_own_package(module.partition(".")[0])
    )


def _is_own_package(package: str) -> bool:
    """Code that a library generates may name a module that does not exist."""
    return package in sys.modules and _is_imported_own(package)


@cache
def _is_imported_own(package: str) -> bool:
    module = sys.modules[package]
    made_by_a_library = package != "__main__" and not getattr(module, "__spec__", None)
    return not made_by_a_library and library_version(package) is None


def _variables(
    owner: Any, package: str, path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Any]]:
    for name, value in list(vars(owner).items()):
        if not isinstance(name, str) or name.startswith("_"):
            continue
        kind = value if issubclass(type(value), type) else type(value)
        is_settings = kind is SimpleNamespace or str(kind.__module__).partition(".")[0] == package
        if _count_plain(value) <= _MOST_VALUES:
            yield (*path, name), value
        elif is_settings and len(path) < 2 and hasattr(value, "__dict__"):
            yield from _variables(value, package, (*path, name))


def _count_plain(value: Any, depth: int = 0) -> float:
    """Count the scalars in nested containers. Anything else makes the count infinite."""
    kind = type(value)
    if kind in _SCALARS:
        return 1
    if kind not in (list, tuple, set, frozenset, dict) or depth > 4 or len(value) > _MOST_VALUES:
        return float("inf")
    parts = value.items() if kind is dict else value
    return sum(_count_plain(part, depth + 1) for part in parts)
