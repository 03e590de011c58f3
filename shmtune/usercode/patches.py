"""What the user has changed in installed libraries since importing them.

A worker imports libraries afresh, so it would otherwise lack these changes.
"""

import gc
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, cached_property, partial, partialmethod
from importlib.metadata import Distribution
from itertools import chain
from operator import attrgetter, methodcaller
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from shmtune.usercode.dict_changes import change_counter
from shmtune.usercode.modules import FLAGS, MUTABLE_CLASS, is_own_module

# Any fit may run these. Shortcuts stand in for their code, so a patch to one rules them out.
NUMERICAL = frozenset(
    {"catboost", "lightgbm", "numpy", "pandas", "polars", "scipy", "sklearn", "xgboost"}
)

_SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
_WRAPPERS = {
    property: "fget",
    staticmethod: "__func__",
    classmethod: "__func__",
    partial: "func",
    partialmethod: "func",
}
_NAMES_SETTINGS = re.compile(r"_(\w+_)?(config|cfg|settings|options|defaults)", re.I)
_MOST_VALUES = 10_000  # in one variable; a larger one is a table that came with the library


class Patch(NamedTuple):
    """The user's own code, put in the place of a library's or beside it."""

    owner: Any  # a module or a class
    name: str
    value: Any


class Variable(NamedTuple):
    """A variable of a library that holds plain values, such as a list of column names."""

    module: str
    path: tuple[str, ...]  # of attributes, from the module
    value: Any


class Overload(NamedTuple):
    """How compiled code calls a function of the user's, as `numba.extending.overload` was told."""

    function: Callable[..., Any]
    implement: Callable[..., Any]
    options: Any
    is_strict: bool

    def register(self) -> None:
        from numba.extending import overload

        overload(self.function, self.options, self.is_strict)(self.implement)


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
        for name, module in (sys.modules.copy().items() if starts else ())
        if name.startswith(starts)
        and name.partition(".")[0] in packages
        and type(module) is ModuleType
        and not is_own_module(name)
    ]


def find_variables(modules: Iterable[ModuleType]) -> list[Variable]:
    """Return the plain variables of the modules, and of the classes and objects they define.

    A library's private ones say what it has set up in this process, so they are left out unless
    their name says that they are its settings.
    """
    return [
        Variable(module.__name__, path, value)
        for module in modules
        for path, value in _variables(module, module.__name__.partition(".")[0], ())
    ]


def find_overloads(definitions: Iterable[Any]) -> list[Overload]:
    """Return the overloads of these functions. Numba has no public list of them."""
    own = {id(each) for each in definitions if is_own_module(each.__module__)}
    if not own or (templates := sys.modules.get("numba.core.typing.templates")) is None:
        return []
    return [
        Overload(function, each._overload_func, each._jit_options, each._strict)
        for function, kind in templates.builtin_registry.globals
        if id(function) in own
        for each in getattr(kind, "templates", ())
        if hasattr(each, "_overload_func")
    ]


class _Scan:
    """One package's patches, and a list of all its attributes that tells when to look again.

    There are some 100,000 attributes. Comparing them goes by identity and in C, and is spared while
    Python has counted no change to their dicts. They are in one list, since a container for each
    class would set off a full garbage collection.
    """

    def __init__(self, package: str) -> None:
        self._package, self._n_imported = package, len(sys.modules)
        self._modules = modules_of([package])
        self._values = _values_of(self._modules)
        by_type = _by_type(self._values)
        found = {
            id(each): each for kind in by_type if issubclass(kind, type) for each in by_type[kind]
        }
        classes = [each for each in found.values() if _is_of(package, each)]
        self._owners = [*self._modules, *classes]
        self._values += (in_classes := _values_of(classes))
        self._counts: object = None  # as they were before the latest comparison
        self.patches: list[Patch] = []
        if _has_own(by_type) or _has_own(_by_type(in_classes)):  # seldom, so all are asked at once
            self.patches = [
                Patch(owner, name, value)
                for owner in self._owners
                if _has_own(_by_type(_values_of([owner])))
                for name, value in list(vars(owner).items())
                if _has_own({type(value): [value]})
            ]

    def is_current(self) -> bool:
        if len(sys.modules) != self._n_imported and modules_of([self._package]) != self._modules:
            return False
        self._n_imported = len(sys.modules)
        if (counts := self._count_changes()) == self._counts:
            return True
        try:
            is_same = _values_of(self._owners) == self._values
        except Exception:  # a new value, such as an array, has an `==` of its own
            return False
        self._counts = counts if is_same else None
        return is_same

    @cached_property
    def _count_changes(self) -> Callable[[], object]:
        self._dicts = [_dict_of(owner) for owner in self._owners]
        return change_counter(self._dicts)


def _dict_of(owner: Any) -> dict[str, Any]:
    """A class shows only a proxy of its dict."""
    space = vars(owner)
    return space if isinstance(space, dict) else gc.get_referents(space)[0]


def _values_of(owners: Iterable[Any]) -> list[Any]:
    return list(chain.from_iterable(map(methodcaller("values"), map(vars, owners))))


_scans: dict[str, _Scan] = {}


def _is_of(package: str, kind: type) -> bool:
    is_mutable = kind.__flags__ & FLAGS == MUTABLE_CLASS
    return is_mutable and str(kind.__module__).partition(".")[0] == package


def _by_type(values: Iterable[Any]) -> dict[type, list[Any]]:
    by_type = defaultdict(list)
    for value in values:
        by_type[type(value)].append(value)
    return by_type


def _has_own(by_type: dict[type, list[Any]]) -> bool:
    """Whether any value is or wraps the user's code. It asks nothing of a lazy proxy."""
    homes, wrapped = {kind.__module__ for kind in by_type}, list[Any]()
    for kind, values in by_type.items():
        if kind is FunctionType:  # a wrapper has the module of what it wraps, and its own globals
            homes.update({each.__globals__.get("__name__") for each in values})
        if kind is FunctionType or issubclass(kind, type):
            homes.update(map(attrgetter("__module__"), values))
        elif kind in _WRAPPERS:
            wrapped += map(attrgetter(_WRAPPERS[kind]), values)
        elif kind.__module__ == "pandas.core.accessor":  # as registered by the user
            wrapped += (getattr(value, "_accessor", None) for value in values)
    is_own = any(type(h) is str and (h == "unittest.mock" or is_own_module(h)) for h in homes)
    return is_own or (bool(wrapped) and _has_own(_by_type(wrapped)))


@cache
def _is_from_source(package: str) -> bool:
    """Whether pip installed it from a folder or a repository, as users do with their own."""
    if package in NUMERICAL or package == "shmtune":
        return False
    folder = Path(getattr(sys.modules.get(package), "__file__", None) or "/").parent
    site = folder.parent if folder.name == package else folder
    for origin in site.glob("*.dist-info/direct_url.json"):
        found = Distribution.at(origin.parent)
        names = (line.partition("/")[0] for line in (found.read_text("RECORD") or "").split())
        if any(name == package or name.startswith(f"{package}.py,") for name in names):
            # conda's packages name the folder that they were built in.
            is_conda = "conda" in (found.read_text("INSTALLER") or "")
            return not is_conda and "archive_info" not in origin.read_text()
    return False


def _variables(
    owner: Any, package: str, path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Any]]:
    private = ("__", "_abc_") if _is_from_source(package) else "_"
    # The numerical libraries' settings travel through their own functions.
    is_numerical = package in NUMERICAL
    for name, value in list(vars(owner).items()):
        if is_numerical and callable(value) and not issubclass(type(value), type):
            continue  # one of their thousands of functions
        if not isinstance(name, str):
            continue
        if name.startswith(private) and (is_numerical or not _NAMES_SETTINGS.fullmatch(name)):
            continue
        kind = value if issubclass(type(value), type) else type(value)
        if kind is value and kind.__flags__ & FLAGS != MUTABLE_CLASS:
            continue  # written in C, so nobody has changed it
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
