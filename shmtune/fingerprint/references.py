"""Finds the values outside a function that its bytecode and its type hints refer to."""

import dis
import importlib.util
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from shmtune.fingerprint.libraries import library_version

_GLOBAL_LOADS = "LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"
_CELL_LOADS = "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"
_ATTRIBUTE_LOADS = "LOAD_ATTR", "LOAD_METHOD"
_LOOKUPS_BY_TEXT = "globals", "eval", "exec"


def hints_of(obj: Any) -> dict[str, Any]:
    """Return a function's or class's annotations, as text if they cannot be evaluated."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format, get_annotations

        try:
            return get_annotations(obj)
        except Exception:  # such as a name that is imported only for type checkers
            return get_annotations(obj, format=Format.STRING)
    return inspect.get_annotations(obj)


def closure_values(function: FunctionType) -> dict[str, object]:
    """Return the function's closure by name, with only the used members of the user's modules."""
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the variable has no value yet
            cells[name] = cell.cell_contents
    modules = {name: cells.pop(name) for name in list(cells) if _is_own_module(cells[name])}
    if modules:
        cells |= _loaded(_steps(function.__code__), _CELL_LOADS, modules)
    return cells


def global_values(function: FunctionType) -> dict[str, object]:
    """Return the globals that the function names, and what its own imports bring in."""
    steps, space = _steps(function.__code__), function.__globals__
    values = _loaded(steps, _GLOBAL_LOADS, space) | dict(_imports(steps, space.get("__package__")))
    if any(step.opname in _GLOBAL_LOADS and step.argval in _LOOKUPS_BY_TEXT for step in steps):
        # Any function or class may be meant. Other globals would include the search's own results.
        values |= {
            name: value
            for name, value in space.items()
            if isinstance(value, type | FunctionType) and not name.startswith("__")
        }
    return values


@lru_cache(maxsize=256)
def _steps(code: CodeType) -> list[dis.Instruction]:
    """The instructions of the code and of the functions written inside it."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            steps += _steps(constant)
    return steps


def _loaded(
    steps: list[dis.Instruction], loads: tuple[str, ...], space: dict[str, object]
) -> dict[str, object]:
    """By dotted name. Of the user's module `a`, `a.scale` takes one member and a bare `a` all."""
    values = {}
    for at, step in enumerate(steps):
        if step.opname in loads and step.argval in space:
            name, value = step.argval, space[step.argval]
            while _is_own_module(value):
                at += 1
                member = steps[at].argval
                if steps[at].opname not in _ATTRIBUTE_LOADS or member not in vars(value):
                    break
                name, value = f"{name}.{member}", vars(value)[member]
            values[name] = value
    return values


def _imports(steps: list[dis.Instruction], package: str | None) -> Iterator[tuple[str, object]]:
    """The user's modules are imported here, so it is no matter whether the function has run."""
    for at, step in enumerate(steps):
        if step.opname != "IMPORT_NAME":
            continue
        level, members = steps[at - 2].argval, steps[at - 1].argval or ()
        with suppress(ImportError):  # the function may well expect that
            name = importlib.util.resolve_name("." * level + step.argval, package)
            if version := library_version(name):
                yield f"import {name}", version
            elif members:
                module = __import__(name, fromlist=members)
                yield from ((f"from {name} import {m}", getattr(module, m, None)) for m in members)
            else:
                yield f"import {name}", __import__(name)


def _is_own_module(value: object) -> bool:
    return isinstance(value, ModuleType) and library_version(value.__name__) is None
