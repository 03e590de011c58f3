"""Tells the user's own modules from libraries, and rebuilds the former in a worker.

A worker never reads the user's source files, which may have changed since the caller imported
them. It gets empty modules, which unpickling fills with the members that the search reaches.
"""

import builtins
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from types import ModuleType
from typing import Any

from shmtune.fingerprint.libraries import library_version

# A class written in Python is a heap type that is not marked immutable.
MUTABLE_CLASS, FLAGS = 1 << 9, 1 << 9 | 1 << 8

Wanted = tuple[str, str | None]  # a module's name, and a member's or None for all

_IDENTITY = ("__doc__", "__file__", "__package__", "__path__")
_INSTALLED = ("/site-packages/", "/dist-packages/")
_STANDARD = os.path.dirname(os.__file__)
_GENERATED = ("_", "cython_runtime")

_verdicts: dict[str, tuple[object, bool]] = {}  # by name, with the module that it was about
_rebuilt: dict[str, ModuleType] = {}  # in a worker, for the search that it serves
_missed: list[Wanted] = []


def is_own_module(name: str) -> bool:
    """Whether this is an imported module whose Python code is the user's, and not a library's."""
    module = sys.modules.get(name)
    if name not in _verdicts or _verdicts[name][0] is not module:
        _verdicts[name] = module, isinstance(module, ModuleType) and _is_own(name, module)
    return _verdicts[name][1]


def _is_own(name: str, module: ModuleType) -> bool:
    if name in ("__main__", "__mp_main__") or _rebuilt.get(name) is module:
        return True
    place = vars(module).get("__file__") or next(iter(vars(module).get("__path__") or ()), "")
    if not place:  # built in, or made at run time, as Cython's own are
        package = name.rpartition(".")[0]
        is_made = vars(module).get("__spec__") is None and not name.startswith(_GENERATED)
        return is_made and (not package or is_own_module(package))
    # Looking up a library's version takes a tenth of a second, and these need none.
    if place.startswith(_STANDARD) and name.partition(".")[0] in sys.stdlib_module_names:
        return False
    if place.endswith(tuple(EXTENSION_SUFFIXES)) or any(part in place for part in _INSTALLED):
        return False
    return name.partition(".")[0] != "shmtune" and library_version(name) is None


def own_modules() -> list[str]:
    """Return the names of the user's modules that this process has imported."""
    names = list(sys.modules)
    packages = {name for name in names if "." not in name and is_own_module(name)}
    return [name for name in names if name.partition(".")[0] in packages and is_own_module(name)]


def describe(module: ModuleType) -> tuple[str, dict[str, Any], list[str]]:
    """Return the first arguments of `rebuild` for one of the user's modules."""
    members = vars(module)
    identity = {name: members[name] for name in _IDENTITY if name in members}
    if "__path__" in identity:
        identity["__path__"] = list(identity["__path__"])
    return module.__name__, identity, [name for name in members if not name.startswith("__")]


def rebuild(
    name: str, identity: dict[str, Any], members: Collection[str], package: object
) -> ModuleType:
    """Return the worker's copy of a module. `members` are all that the caller's has.

    `package` is passed only so that unpickling rebuilds it first.
    """
    if name not in _rebuilt:
        _rebuilt[name] = sys.modules[name] = module = ModuleType(name)
        vars(module).update(identity, __spec__=_spec(name, identity), __builtins__=builtins)
        vars(module)["__getattr__"] = partial(_lack, name, set(members))
        vars(module)["__dir__"] = partial(_list_members, module, members)
    return _rebuilt[name]


def _spec(name: str, identity: dict[str, Any]) -> ModuleSpec:
    """Through its loader, `importlib.resources` and `pkgutil` find the data files of a package."""
    file, folders = identity.get("__file__"), identity.get("__path__")
    if file and name != "__main__":
        spec = spec_from_file_location(name, file, submodule_search_locations=folders)
    elif folders:
        spec = PathFinder.find_spec(name, [os.path.dirname(folder) for folder in folders])
    else:
        spec = None
    return spec or ModuleSpec(name, None)


def rebuilt() -> list[ModuleType]:
    """Return the worker's copies of the user's modules."""
    return list(_rebuilt.values())


def first_missed() -> Wanted | None:
    """Return what a fit has asked for by a computed name, and the worker was not sent."""
    return next(iter(_missed), None)


@contextmanager
def withheld(names: Collection[str]) -> Iterator[None]:
    """In a worker, let these modules come from `rebuild` only. Afterwards, forget the copies."""
    hidden = {name: sys.modules.pop(name) for name in names if name in sys.modules}
    if "__main__" in hidden:  # which the standard library takes for granted
        sys.modules["__main__"] = hidden["__main__"]
    sys.meta_path.insert(0, guard := _ImportGuard(set(names)))
    try:
        yield
    finally:
        sys.meta_path.remove(guard)
        for name in _rebuilt:
            sys.modules.pop(name, None)
        sys.modules.update(hidden)
        for forgotten in (_rebuilt, _missed, _verdicts):
            forgotten.clear()


class _ImportGuard:
    def __init__(self, names: set[str]) -> None:
        self._names = names

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name in self._names:
            _missed.append((name, "__name__"))
            raise ImportError(f"The module {name} was not sent to the workers.", name=name)


def _list_members(module: ModuleType, members: Collection[str]) -> list[str]:
    if set(members) - vars(module).keys():
        _missed.append((module.__name__, None))
    return list(vars(module))


def _lack(module: str, members: set[str], name: str) -> None:
    if name in members:
        _missed.append((module, name))
    raise AttributeError(f"module {module!r} has no attribute {name!r}")
