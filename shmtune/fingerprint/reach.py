"""Collects the user's code, the libraries and the texts that some values lead to."""

import dis
import functools
import gc
import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, Self

from shmtune.fingerprint.code import Attributes, home, is_definition, is_own
from shmtune.fingerprint.hashing import fingerprint
from shmtune.fingerprint.libraries import library_version
from shmtune.fingerprint.sklearn_private import callbacks_on

_LONGEST_TEXT, _MOST_TEXTS = 4096, 2000  # beyond these it is data
_GLOBALS_BY_TEXT = frozenset({"globals", "eval", "exec", "modules", "f_globals", "__globals__"})
_MODULES_BY_TEXT = frozenset({"import_module", "__import__", "modules"})
_COMMAND_LINE = frozenset({"argv", "parse_args", "parse_known_args"})
_PROSE_AND_PLACES = {
    "__doc__": "__doc__",
    "getdoc": "__doc__",
    "__file__": "__file__",
    "__module__": "__module__",
    "__path__": "__path__",
    "__qualname__": "__qualname__",
}
_CACHED = type(functools.cache(abs))


@dataclass
class Reach:
    """Collects what a fingerprint comes across. Pass `visit` to `fingerprint` to fill it."""

    own: dict[int, Any] = field(default_factory=dict)  # the user's definitions, by id
    borrowed: dict[int, Any] = field(default_factory=dict)  # libraries' definitions, by id
    modules: set[str] = field(default_factory=set)  # of libraries
    names: set[str] = field(default_factory=set)  # of attributes and globals, in the user's code
    texts: set[str] = field(default_factory=set)
    parameters: set[str] = field(default_factory=set)  # the texts that libraries are given
    orders: list[list[str]] = field(default_factory=list)  # of the keys of dicts and objects
    callbacks: list[Any] = field(default_factory=list)
    caches: list[Any] = field(default_factory=list)  # functions under `functools.cache`

    def __or__(self, other: Self) -> Self:
        pairs = ((getattr(self, each.name), getattr(other, each.name)) for each in fields(self))
        return type(self)(*(a + b if isinstance(a, list) else a | b for a, b in pairs))

    @property
    def packages(self) -> set[str]:
        """The libraries, Python's own aside."""
        return {name.partition(".")[0] for name in self.modules} - sys.stdlib_module_names

    def visit(self, value: Any) -> None:
        kind = type(value)
        if kind in (list, tuple, set, frozenset):
            self._note_texts(value)
        elif kind is dict or kind is Attributes:
            self._visit_mapping(value)
        elif is_definition(value):
            self._visit_definition(value)
        else:
            self._visit_object(value)

    def note_parameters(self, values: Iterable[object]) -> None:
        for value in values:
            inner = value.values() if type(value) is dict else [value]
            self.parameters.update(str(v) for v in inner if isinstance(v, str | PurePath))

    def rest(self) -> str:
        """Return a fingerprint of what counts for these values beyond their own fingerprint.

        That is the order of keys, callbacks, and what the user's code looks up by text. Whatever
        those lead to is added here in turn.
        """
        prints: dict[str, str] = {}
        while fresh := {name: v for name, v in self._indirect() if name not in prints}:
            prints |= {name: self.include(fresh[name]) for name in sorted(fresh)}
        return fingerprint(prints, sorted(self.orders))

    def include(self, value: Any) -> str:
        """Return the value's fingerprint, or its type's if it has no readable state."""
        try:
            return fingerprint([value], visit=self.visit)
        except TypeError:
            return fingerprint(type(value).__qualname__)

    def cached_results(self) -> dict[str, str]:
        """Return a fingerprint of what each cache holds already, as no fit will read that anew."""
        return {
            getattr(cached, "__qualname__", ""): Reach().include(_results(cached))
            for cached in self.caches
            if cached.cache_info().currsize
        }

    def _note_texts(self, values: Any) -> None:
        if len(values) <= _MOST_TEXTS:
            self.texts.update(v for v in values if type(v) is str and len(v) <= _LONGEST_TEXT)

    def _visit_mapping(self, mapping: dict[Any, Any]) -> None:
        self._note_texts(mapping.values())
        if type(mapping) is dict and len(mapping) > 1:
            self.orders.append([fingerprint(list(mapping))])

    def _visit_definition(self, definition: Any) -> None:
        is_module = isinstance(definition, ModuleType)
        module = definition.__name__ if is_module else home(definition)
        if library_version(module) is not None:
            self.borrowed[id(definition)] = definition
            self.modules.add(module)
            return
        self.own[id(definition)] = definition
        if isinstance(definition, FunctionType):
            self._visit_code(definition.__code__, definition.__doc__)

    def _visit_code(self, code: CodeType, docstring: str | None) -> None:
        self.names.update(code.co_names)
        module = ""
        for step in dis.get_instructions(code):
            if step.opname == "IMPORT_NAME":
                module = step.argval if library_version(step.argval) else ""
            if module and step.opname in ("IMPORT_NAME", "IMPORT_FROM"):  # a member may be a module
                self.modules.add(
                    module if step.opname == "IMPORT_NAME" else f"{module}.{step.argval}"
                )
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self._visit_code(constant, None)
            elif constant is not docstring:
                self._note_texts(constant if type(constant) in (tuple, frozenset) else [constant])

    def _visit_object(self, value: Any) -> None:
        if isinstance(value, PurePath):
            self.texts.add(str(value))
        elif type(value) is _CACHED and is_own(getattr(value, "__wrapped__", _CACHED)):
            self.caches.append(value)
        self.callbacks += callbacks_on(value)
        if hasattr(type(value), "get_params") and not is_own(type(value)):
            self.note_parameters(getattr(value, "__dict__", {}).values())
        if type(value) is SimpleNamespace or (is_own(type(value)) and not hasattr(value, "fit")):
            self.orders.append(list(map(str, getattr(value, "__dict__", ()))))

    def _indirect(self) -> Iterator[tuple[str, object]]:
        # scikit-learn's own callbacks only watch.
        deciding = [each for each in self.callbacks if not home(type(each)).startswith("sklearn.")]
        yield from ((f"callback {place}", each) for place, each in enumerate(deciding))
        own = list(self.own.values())
        for attribute in {_PROSE_AND_PLACES.get(name) for name in self.names} - {None}:
            yield str(attribute), sorted(str(getattr(each, str(attribute), "")) for each in own)
        if self.names & _COMMAND_LINE:
            yield "command line", sys.argv[1:]
        spaces = {id(f.__globals__): f.__globals__ for f in own if isinstance(f, FunctionType)}
        for space in spaces.values():
            for name in self._named_among(list(space)):
                yield f"{space.get('__name__')}.{name}", space[name]
        if self.names & _MODULES_BY_TEXT:
            yield from _own_modules(self.texts)

    def _named_among(self, names: Iterable[str]) -> list[str]:
        """Return the globals that text names, as in `globals()["LIMIT"]` or `query("x > @LIMIT")`.

        A word such as `LIMIT_` may be the start of a name that is put together.
        """
        if self.names & _GLOBALS_BY_TEXT:
            pattern = r"[^\W\d]\w*"
        elif "query" in self.names:
            pattern = r"@(\w+)"
        else:
            return []
        words = {word for text in self.texts for word in re.findall(pattern, text)}
        starts = tuple(word for word in words if word.endswith("_") and word.strip("_"))
        words |= self.names if "modules" in self.names else set()  # sys.modules[__name__].LIMIT
        return [n for n in names if (n in words or n.startswith(starts)) and n[:2] != "__"]


def _own_modules(texts: Iterable[str]) -> Iterator[tuple[str, object]]:
    """Yield the user's modules that the texts name.

    One that is not imported counts by its source, since a mere word may name a script.
    """
    for text in list(texts):
        if not re.fullmatch(r"[^\W\d]\w*(\.\w+)*", text) or text == "__main__":
            continue
        if text in sys.modules and library_version(text) is None:
            yield f"import {text}", sys.modules[text]
        elif text not in sys.modules:
            stems = [Path(folder, *text.split(".")) for folder in sys.path]
            files = (file for stem in stems for file in (f"{stem}.py", stem / "__init__.py"))
            if (file := next(filter(os.path.isfile, files), None)) and not library_version(text):
                yield f"import {text}", Path(file).read_bytes()


def _results(cached: Any) -> list[object]:
    """Return a cache's arguments and results. Only the garbage collector can list them."""
    held = [each for each in gc.get_referents(cached) if not is_definition(each)]
    held = [each for each in held if each is not vars(cached)]
    if cached.cache_info().maxsize is not None:  # they come one by one, beside a dict of links
        return [e for e in held if not (type(e) is dict and _holds_links(e))]
    return held


def _holds_links(mapping: dict[Any, Any]) -> bool:
    return any(type(value).__name__ == "_lru_list_elem" for value in mapping.values())
