"""Takes a class apart for pickling, and rebuilds it without running any of the user's code.

cloudpickle makes an empty class and then fills it in alphabetical order. That calls metaclasses and
`__init_subclass__` without the body that they expect, and drops slots and enum members' attributes.
"""

import abc
import enum
from contextlib import ExitStack, suppress
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any

from shmtune.fingerprint.references import hints_of
from shmtune.usercode.hints import LAZY_HINTS
from shmtune.usercode.modules import is_own_module

_FIELDS = (GetSetDescriptorType, MemberDescriptorType)  # which Python makes along with the class
_OF_THE_BODY = ("__module__", "__slots__", "__dict__")  # these cannot be set afterwards
_ENUM_TABLES = ("_member_map_", "_value2member_map_")


def reduce_class(kind: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Return the arguments of `empty_class`, and the state for `fill_class`."""
    members = {
        name: value
        for name, value in vars(kind).items()
        if name not in ("_abc_impl", *LAZY_HINTS)
        and not (type(value) in _FIELDS and value.__objclass__ is kind)
    }
    if any(vars(kind).get(name) for name in LAZY_HINTS):
        members["__annotations__"] = hints_of(kind)
    body = {name: members.pop(name) for name in _OF_THE_BODY if name in members}
    constants = []
    if isinstance(kind, enum.EnumType):
        base = kind._member_type_  # type: ignore[attr-defined]
        constants = [
            (name, each._name_, each._value_, base, () if base is object else _plain(each, base))
            for name, each in vars(kind).get("_member_map_", {}).items()
        ]
        members = {name: members[name] for name in members if name not in _ENUM_TABLES}
    registered = abc._get_dump(kind)[0] if isinstance(kind, abc.ABCMeta) else ()  # type: ignore[attr-defined]
    attributes = {name: vars(kind._member_map_[name]) for name, *_ in constants}
    state = members, attributes, [each() for each in registered]
    return (type(kind), kind.__name__, kind.__bases__, body, constants), state


def _plain(member: Any, base: Any) -> Any:
    """Return the arguments that make the `str`, `int` or tuple which an enum's member also is."""
    return base.__getnewargs__(member) if hasattr(base, "__getnewargs__") else (member.value,)


def empty_class(
    meta: type, name: str, bases: tuple[type, ...], body: dict[str, Any], constants: list[Any]
) -> type:
    """Make a class that has only its slots and, if it is an enum, its members."""
    # What metaclasses and hooks made of the body comes with the state.
    with ExitStack() as stack:
        for owner in {each for base in bases for each in base.__mro__}:
            hook = vars(owner).get("__init_subclass__")
            if hook and (is_own_module(owner.__module__) or owner.__module__ == "typing"):
                type.__setattr__(owner, "__init_subclass__", classmethod(lambda _: None))
                stack.callback(type.__setattr__, owner, "__init_subclass__", hook)
        kind = _library_metaclass(meta).__new__(meta, name, bases, dict(body))
    if isinstance(kind, enum.EnumType):
        _add_members(kind, constants)
    return kind


def _library_metaclass(meta: type) -> Any:
    """Return the nearest that must see a class made and changed, as one written in C must."""
    others = (each for each in meta.__mro__ if each.__module__ not in ("enum", "typing"))
    return next(each for each in others if not is_own_module(each.__module__))


def _add_members(kind: Any, constants: list[Any]) -> None:
    by_name: dict[str, Any] = {}
    by_value = {}
    for name, first_name, value, base, arguments in constants:
        if name == first_name:
            by_name[name] = member = base.__new__(kind, *arguments)
            vars(member).update(_name_=name, _value_=value)
            with suppress(TypeError):  # an enum finds an unhashable value by comparing
                by_value[value] = member
        by_name[name] = by_name[first_name]
    for table, value in zip(_ENUM_TABLES, (by_name, by_value), strict=True):
        type.__setattr__(kind, table, value)


def fill_class(kind: Any, state: tuple[Any, ...]) -> None:
    """Give an empty class its attributes, in the order in which the original has them."""
    members, attributes, registered = state
    assign = _library_metaclass(type(kind)).__setattr__
    for name, value in members.items():
        assign(kind, name, value)
    for name, values in attributes.items():
        vars(kind._member_map_[name]).update(values)
    for each in filter(None, registered):
        kind.register(each)
