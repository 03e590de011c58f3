"""What the user has changed in installed libraries since importing them.

A worker imports libraries afresh, so it would otherwise lack these changes.
"""

import sys
from collections.abc import Collection, Iterable, Iterator
from functools import partial, partialmethod
from types import BuiltinFunctionType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from shmtune.usercode.modules import FLAGS, MUTABLE_CLASS, is_own_module

# Any fit may run these. Shortcuts stand in for their code, so a patch to one rules them out.
NUMERICAL = frozenset({"lightgbm", "numpy", "pandas", "polars", "scipy", "sklearn", "xgboost"})

_SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
_NEVER_OWN = _SCALARS | {ModuleType, BuiltinFunctionType, dict, list, tuple}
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
    for package in packages:
        if package not in _scans or not _scans[package].is_current():
            _scans[package] = _Scan(package)
        patches += _scans[package].patches
    return patches


def modules_of(packages: Collection[str]) -> list[ModuleType]:
    """Return the imported modules of those packages that are installed libraries."""
    starts = tuple(packages)
    return [
        module
        for name, module in sys.modules.copy().items()
        if name.startswith(starts)
        and name.partition(".")[0] in packages
        and type(module) is ModuleType
        and not is_own_module(name)
    ]


def find_variables(modules: Iterable[ModuleType]) -> list[Variable]:
    """Return the plain variables of the modules, and of the classes and objects they define."""
    return [
        Variable(module.__name__, path, value)
        for module in modules
        for path, value in _variables(module, module.__name__.partition(".")[0], ())
    ]


class _Scan:
    """One package's patches, and a copy of all its attributes that tells when to look again.

    There are some 100,000 attributes. Comparing them goes by identity and in C.
    """

    def __init__(self, package: str) -> None:
        self._package, self._n_imported = package, len(sys.modules)
        self._modules = modules_of([package])
        values = (value for module in self._modules for value in list(vars(module).values()))
        classes = {id(value): value for value in values if issubclass(type(value), type)}
        owners = [*self._modules, *(each for each in classes.values() if _is_of(package, each))]
        self._live = [vars(owner) for owner in owners]
        self._copies = [members.copy() for members in self._live]
        self.patches = [
            Patch(owner, name, value)
            for owner, members in zip(owners, self._copies, strict=True)
            for name, value in members.items()
            if type(value) not in _NEVER_OWN and _is_own(value)
        ]

    def is_current(self) -> bool:
        if len(sys.modules) != self._n_imported and modules_of([self._package]) != self._modules:
            return False
        self._n_imported = len(sys.modules)
        try:
            return self._live == self._copies
        except Exception:  # a new value, such as an array, has an `==` of its own
            return False


_scans: dict[str, _Scan] = {}


def _is_of(package: str, kind: type) -> bool:
    is_mutable = kind.__flags__ & FLAGS == MUTABLE_CLASS
    return is_mutable and str(kind.__module__).partition(".")[0] == package


def _is_own(value: Any) -> bool:
    """Whether the value is or wraps the user's code. It asks nothing of a lazy proxy."""
    kind = type(value)
    if kind is FunctionType:
        wrapped = value.__dict__.get("__wrapped__")
        return _is_own_home(value.__globals__.get("__name__")) or (
            wrapped is not None and _is_own(wrapped)
        )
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
    return type(module) is str and (module == "unittest.mock" or is_own_module(module))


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
