"""Functions, classes and modules: a library's by name and version, the user's own by content."""

import dis
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from shmtune.engine.fingerprint_libraries import compiled_content, library_version

# What the interpreter keeps in classes and modules: places, prose and caches.
_BOOKKEEPING = frozenset(
    {
        "__abstractmethods__",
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
_LOOKUP_BY_TEXT = frozenset({"getattr", "vars", "__dict__"})


class Attributes(dict[str, Any]):
    """Values by name, whose order never matters."""


def is_definition(value: object) -> bool:
    return isinstance(value, type | FunctionType | ModuleType)


def is_own(definition: Any) -> bool:
    """Whether a class or function is the user's, and so may change without a new version."""
    return library_version(_home(definition)) is None


def definition_parts(definition: Any) -> Iterator[object]:
    if isinstance(definition, ModuleType):
        yield from ("module", definition.__name__, _origin(definition.__name__))
        if library_version(definition.__name__) is None:
            yield _contents(definition)
    elif not is_own(definition) and _is_importable(definition):
        yield from name_parts(_home(definition), definition.__qualname__)
    elif isinstance(definition, type):
        yield from name_parts(_home(definition), definition.__qualname__)
        if definition.__flags__ & _HEAP_TYPE and not definition.__flags__ & _IMMUTABLE_TYPE:
            yield from (type(definition), definition.__bases__, _contents(definition))
    else:
        yield from _function_parts(definition)


def name_parts(module: str, name: str) -> tuple[object, ...]:
    return "name", module, name, _origin(module)


def code_parts(code: CodeType) -> tuple[object, ...]:
    """What the code does, without where it was written."""
    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    steps = code.co_code, code.co_exceptiontable, code.co_consts, code.co_flags
    return "code", sys.implementation.cache_tag, arguments, names, steps


def _origin(module: str) -> str | None:
    return library_version(module) or compiled_content(module)


def _home(definition: Any) -> str:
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


def _function_parts(function: FunctionType) -> Iterator[object]:
    code = function.__code__
    yield from ("function", _origin(_home(function)), function.__name__, code)
    yield from (function.__defaults__, Attributes(function.__kwdefaults__ or {}))
    yield Attributes(vars(function))
    steps = list(_instructions(code))
    used = _closure(code, function.__closure__ or ())
    if is_own(function):
        names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        used |= {name: function.__globals__[name] for name in names & function.__globals__.keys()}
        used |= _imports(steps, function.__globals__.get("__package__"))
    mentioned = {step.argval for step in steps if step.opcode in dis.hasname}
    yield Attributes({name: _narrow(value, mentioned) for name, value in used.items()})


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _closure(code: CodeType, cells: tuple[CellType, ...]) -> dict[str, object]:
    values = {}
    for name, cell in zip(code.co_freevars, cells, strict=True):
        with suppress(ValueError):  # the variable has no value yet
            values[f"nonlocal {name}"] = cell.cell_contents
    return values


def _imports(steps: list[dis.Instruction], package: str | None) -> dict[str, object]:
    """What import statements inside a function bring in, whether or not they have run yet."""
    modules: dict[str, object] = {}
    for at, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            level, members = steps[at - 2].argval, steps[at - 1].argval
            with suppress(ImportError):  # the function may well expect that
                name = importlib.util.resolve_name("." * level + step.argval, package)
                module = library_version(name) or __import__(name, fromlist=members)
                modules[f"import {name} {members}"] = module
    return modules


def _narrow(value: object, names: set[str], outer: tuple[object, ...] = ()) -> object:
    """Of one of the user's modules, only the members that a function mentions."""
    if not isinstance(value, ModuleType) or library_version(value.__name__) is not None:
        return value
    if any(value is module for module in outer):
        return value.__name__
    members = names & vars(value).keys()
    if not members or names & _LOOKUP_BY_TEXT:
        return value
    return Attributes({m: _narrow(vars(value)[m], names, (*outer, value)) for m in members})
