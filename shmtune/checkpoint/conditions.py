"""Finds what decides a candidate's scores beyond their key, as far as is known before a fit."""

import os
import sys
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Number
from types import FunctionType
from typing import Any

from shmtune.checkpoint import named_files
from shmtune.checkpoint.sources import FILE, normalized, stamp
from shmtune.fingerprint import libraries
from shmtune.fingerprint.code import home
from shmtune.fingerprint.hashing import fingerprint
from shmtune.fingerprint.reach import Reach
from shmtune.records import Params
from shmtune.usercode.patches import NUMERICAL, find_patches, find_variables, modules_of
from shmtune.usercode.settings import library_settings


@dataclass(frozen=True, eq=False)
class Conditions:
    """Describes the libraries, settings and files on which a candidate's scores depend.

    A stored score holds only under the conditions that it was made in.
    """

    digest: str  # of settings, patches, libraries, callbacks and what is looked up by text
    variables: dict[str, str]  # a fingerprint of the plain variables of libraries, by module
    files: dict[str, str]  # the stamps of the files that code or parameters name
    present: frozenset[str]  # the paths that exist, of those that the user's code may ask about
    cached: dict[str, str]  # a fingerprint of each cache that holds results already
    reach: Reach
    is_stock: bool  # only libraries run, as they were installed and with their default settings
    reads_unseen: bool  # the user's code calls a compiled reader

    @cached_property
    def own_code(self) -> frozenset[int]:
        return frozenset(self.reach.own)


class ConditionFinder:
    """Finds the conditions of a search's candidates. Most candidates have the same."""

    def __init__(self, shared: Reach, checkpoint: str) -> None:
        """`shared` is what the estimator, the scorer and the parameters of `fit` lead to."""
        self._shared, self._checkpoint = shared, os.path.realpath(os.path.expanduser(checkpoint))
        self._settings = _deciding_settings()
        self._known: dict[Hashable, Conditions] = {}
        self._stamps: dict[str, str] = {}
        self._installed: dict[Hashable, tuple[list[Any], dict[str, str], dict[str, str]]] = {}

    def of(self, params: Params, callbacks: Sequence[Any]) -> Conditions:
        """Return a candidate's conditions, as one object for all candidates that share them."""
        values = [params[name] for name in sorted(params)]
        values = [value for value in values if not isinstance(value, Number | None)]
        own = Reach(callbacks=list(callbacks))
        if values:
            fingerprint(values, visit=own.visit)
            own.note_parameters(values)
        key = (
            frozenset({*own.own, *own.borrowed, *own.texts, *map(id, own.callbacks)}),
            repr(own.orders),
        )
        if key not in self._known:
            self._known[key] = self._find(self._shared | own)
        return self._known[key]

    def _find(self, reach: Reach) -> Conditions:
        patches, edits, variables = self._libraries(reach)
        patched = sorted(
            (f"{getattr(owner, '__module__', '')} {owner.__name__} {name}", reach.include(value))
            for owner, name, value in patches
        )
        rest = reach.rest()
        required = {name: libraries.requirements(name) for name in reach.packages}
        reads_unseen = named_files.calls_compiled_reader(reach)
        if reads_unseen or named_files.loads_files(reach):
            files = named_files.files_suggested(reach, _with_variables(reach.texts))
        else:  # the user's own code opens the files that it names through Python
            files = named_files.files_named(reach.parameters)
        asked = reach.texts if named_files.asks_for_presence(reach) else ()
        return Conditions(
            digest=fingerprint(self._settings, patched, edits, required, rest, _borrowed(reach)),
            variables=variables,
            files={path: self._stamp(path) for path in self._foreign(files)},
            present=frozenset(map(normalized, self._foreign(filter(os.path.exists, asked)))),
            cached=reach.cached_results(),
            reach=reach,
            is_stock=not (reach.own or self._settings or patched or edits),
            reads_unseen=reads_unseen,
        )

    def _libraries(self, reach: Reach) -> tuple[list[Any], dict[str, str], dict[str, str]]:
        """Return the patches to the libraries that are used, their edited files and variables."""
        key = frozenset(reach.modules)
        if key not in self._installed:
            packages = reach.packages - {"shmtune"}
            edits = {f: h for each in packages for f, h in libraries.edited_files(each).items()}
            # The large libraries have thousands of modules, so only those count that are named.
            named = [m for m in modules_of(packages & NUMERICAL) if m.__name__ in reach.modules]
            by_module: dict[str, list[Any]] = {}
            for variable in find_variables([*named, *modules_of(packages - NUMERICAL)]):
                by_module.setdefault(variable.module, []).append(variable[1:])
            variables = {module: fingerprint(dict(each))[:12] for module, each in by_module.items()}
            self._installed[key] = find_patches(NUMERICAL | packages), edits, variables
        return self._installed[key]

    def _foreign(self, paths: Iterable[str]) -> list[str]:
        """Leave out the checkpoint and SQLite's files beside it."""
        own = {self._checkpoint + ending for ending in ("", "-wal", "-shm")}
        return [path for path in paths if os.path.realpath(path) not in own]

    def _stamp(self, path: str) -> str:
        if path not in self._stamps:
            self._stamps[path] = stamp(f"{FILE}:{path}")
        return self._stamps[path]


def _deciding_settings() -> dict[str, dict[str, Any]]:
    """Return the libraries' settings, less one of speed alone that importing Dask changes."""
    settings = library_settings()
    settings.get("pandas", {}).pop("compute.use_numexpr", None)
    return {library: values for library, values in settings.items() if values}


def _with_variables(texts: set[str]) -> set[str]:
    """Add the values of the environment variables that the texts name, as they may be paths."""
    return texts | {os.environ[name] for name in texts.intersection(os.environ)}


def _borrowed(reach: Reach) -> dict[str, dict[str, str]]:
    """Return where the methods of the libraries' classes come from, which a swap would change."""
    classes = [each for each in reach.borrowed.values() if isinstance(each, type)]
    return {
        f"{base.__module__}.{base.__qualname__}": {
            name: f"{home(method)}.{method.__code__.co_qualname}"
            for name, method in vars(base).items()
            if type(method) is FunctionType
        }
        for kind in classes
        for base in kind.__mro__
        if base.__module__.partition(".")[0] not in {"shmtune", *sys.stdlib_module_names}
    }
