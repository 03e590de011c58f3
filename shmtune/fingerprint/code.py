"""Reduces functions, classes and modules to the parts that a fingerprint hashes.

A library's count by name and version, and the user's own by content.
"""

import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from shmtune.fingerprint.libraries import compiled_content, library_version
from shmtune.fingerprint.references import closure_values, global_values, hints_of

# What the interpreter keeps in classes and modules: places, prose and caches. Annotations count
# through `_declared`, and places and prose through `reach`, if the user's code asks for them.
_BOOKKEEPING = frozenset(
    {
        "__abstractmethods__",
        "__annotate__",
        "__annotate_func__",
        "__annotations__",
        "__annotations_cache__",
        "__builtins__",
        "__cached__",
        "__dict__",
        "__doc__",
        "__file__",
        "__firstlineno__",
        "__loader__",
        "__module__",
        "__path__",
        "__slotnames__",
        "__spec__",
        "__static_attributes__",
        "__warningregistry__",
        "__weakref__",
        "_abc_impl",
    }
)
# A class written in Python has the first of these flags and not the second.
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


class Attributes(dict[str, Any]):
    """Marks a dict of values by name, so that its order never counts in a fingerprint."""


def is_definition(value: object) -> bool:
    """Tell whether the value is a class, a Python function or a module."""
    return isinstance(value, type | FunctionType | ModuleType)


def is_own(definition: Any) -> bool:
    """Tell whether a class or function is the user's, and so may change with no new version."""
    return library_version(home(definition)) is None


def definition_parts(definition: Any) -> Iterable[object]:
    """Yield the simpler values that identify a class, function or module."""
    if isinstance(definition, ModuleType):
        yield from ("module", definition.__name__, _origin(definition.__name__))
        if library_version(definition.__name__) is None:
            yield from (_contents(definition), _declared(definition))
    elif not is_own(definition) and _is_importable(definition):
        yield from name_parts(definition.__module__, definition.__qualname__)
    elif isinstance(definition, type):
        yield from name_parts(home(definition), definition.__qualname__)
        if definition.__flags__ & _HEAP_TYPE and not definition.__flags__ & _IMMUTABLE_TYPE:
            yield from (type(definition), definition.__bases__, _contents(definition))
            if is_own(definition):
                yield _declared(definition)
    else:
        yield from _function_parts(definition)


def name_parts(module: str, name: str) -> tuple[object, ...]:
    """Return what identifies a definition by name: its module, its name and its build."""
    return "name", module, name, _origin(module)


def code_parts(code: CodeType) -> tuple[object, ...]:
    """Return what the code does, without where it was written."""
    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    steps = code.co_code, code.co_exceptiontable, code.co_consts, code.co_flags
    return "code", sys.implementation.cache_tag, arguments, names, steps


def _origin(module: str) -> str | None:
    return library_version(module) or compiled_content(module)


def home(definition: Any) -> str:
    """Return the name of the module in which a class or function was written."""
    # A decorator's wrapper borrows __module__ from what it wraps, but has its own globals.
    if isinstance(definition, FunctionType):
        return definition.__globals__.get("__name__") or "__main__"
    module = definition.__module__
    return module if isinstance(module, str) else "builtins"  # Cython's metatype has none


def _is_importable(definition: Any) -> bool:
    """False for what is made at run time, such as a closure: its name does not say what it is."""
    module = definition.__module__
    if not isinstance(module, str) or library_version(module) is None:
        return False
    found: object = sys.modules.get(module)
    for name in definition.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is definition or (isinstance(found, MethodType) and found.__func__ is definition)


def _contents(holder: type | ModuleType) -> Attributes:
    return Attributes({k: v for k, v in vars(holder).items() if k not in _BOOKKEEPING})


def _declared(holder: type | ModuleType) -> tuple[object, ...]:
    """Return the annotations and the order of the fields, from which code may list columns."""
    fields = [
        name
        for name, value in vars(holder).items()
        if not name.startswith("_") and not callable(value) and not is_definition(value)
    ]
    return hints_of(holder), fields


def _function_parts(function: FunctionType) -> Iterator[object]:
    if home(function) == "functools" and hasattr(function, "registry"):
        yield from ("singledispatch", dict(function.registry))  # its closure holds a cache
        return
    yield from ("function", _origin(home(function)), function.__name__, function.__code__)
    yield from (function.__defaults__, Attributes(function.__kwdefaults__ or {}))
    yield from (Attributes(vars(function)), Attributes(closure_values(function)))
    if is_own(function):
        yield from (Attributes(global_values(function)), hints_of(function))
