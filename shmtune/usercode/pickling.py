"""Pickles the user's own code by value, together with the variables that it reads.

cloudpickle does that for `__main__` only. It sends other modules by name, and a worker then runs
whatever is on disk, with the variables as they were at import.

Each class and function that is sent gets a key, by which both sides name it from then on.
Unpickling a class by value where it was defined would replace its methods with copies.
"""

import builtins
import dis
import functools
import io
import marshal
import pickle
import random
import re
import sys
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import cloudpickle
import numpy as np

from shmtune.fingerprint.references import closure_values, global_values, hints_of
from shmtune.memory.shared_object import Packer, Reduction
from shmtune.usercode import modules
from shmtune.usercode.caches import LRU_CACHE, cached, cached_results
from shmtune.usercode.classes import empty_class, fill_class, reduce_class
from shmtune.usercode.hints import reduce_hint
from shmtune.usercode.modules import FLAGS, MUTABLE_CLASS, is_own_module

Binding = tuple[Any, str, Any]  # a namespace, a name in it, and its value

# The last comes from a type hint that is evaluated only now.
UNPICKLABLE = pickle.PicklingError, TypeError, AttributeError, RuntimeError, ValueError, NameError

_GENERATORS = {"numpy": np.random.random.__self__, "random": random.random.__self__}  # type: ignore[attr-defined]
_ATTRIBUTES = ("__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")
_IN_BAND = (np.ndarray, tuple)  # named tuples need no help, and a search sends thousands
_BY_TEXT = frozenset({"globals", "eval", "exec"})
_IN_A_QUERY = re.compile(r"@(\w+)")  # as in pandas' `frame.query("age > @LIMIT")`

_keys: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
_definitions: WeakValueDictionary[str, Any] = WeakValueDictionary()
received: list[Any] = []  # in a worker, the classes and functions that have come by value


class KeyPacker(Packer):
    """Names by key the classes and functions that the caller has sent, or has itself.

    With `local`, the pickle stays in this process, so every class of the user's gets a key.
    """

    def __init__(self, local: bool = False) -> None:
        super().__init__()
        self._local = local

    def reducer_override(self, obj: Any) -> Any:
        if _is_definition(obj) and (obj in _keys or (self._local and _is_own_class(obj))):
            return _definition, (_key_of(obj),)
        return super().reducer_override(obj)


class ValuePacker(Packer):
    """Packs the user's code by value, except for the definitions whose keys are in `sent`."""

    def __init__(self, sent: Collection[str] = ()) -> None:
        super().__init__()
        self._sent, self._tokens = sent, dict[tuple[str, int], _Reduced]()
        self._postponed: list[list[_Reduced]] = []  # for each class that is being packed
        self.definitions: dict[str, Any] = {}  # by key, those packed by value
        self.callees: set[int] = set()  # ids of what some packed function reads by name
        self.callables: list[Any] = []  # methods, partials and objects that bind arguments
        self.libraries: set[str] = set()  # the modules that packed names belong to
        self.extensions: set[str] = set()  # the modules of packed functions that are written in C
        self.names: set[str] = set()  # of the globals and attributes that packed code uses

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is _Reduced:
            return obj.reduction() if callable(obj.reduction) else obj.reduction
        if _is_definition(obj):
            return self._reduce_definition(obj)
        if issubclass(kind, ModuleType):
            return self._reduce_module(obj)
        if kind is BuiltinFunctionType and obj.__module__:
            self.extensions.add(obj.__module__)
        if kind is MethodType or kind is functools.partial or _is_own_class(kind):
            self.callables += [obj] * callable(obj)
        return reduce_by_parts(obj) or super().reducer_override(obj)

    def member(self, module: str, name: str | None) -> object:
        """Return what unpickles as a module of the user's with one member, or with all."""
        home = sys.modules[module]
        bindings = list(self._imported(module))
        if name is not None:
            bindings.append((self._namespace(vars(home)), name, getattr(home, name)))
        return _Reduced(home, (_bind, (self._shell(home) if name else home, bindings)))

    def _reduce_definition(self, obj: Any) -> Any:
        if _keys.get(obj) in self._sent:
            return _definition, (_keys[obj],)
        if not is_own_module(obj.__module__) and _is_importable(obj):
            bases = obj.__mro__ if isinstance(obj, type) else [obj]
            self.libraries.update(str(each.__module__) for each in bases)
            return super().reducer_override(obj)
        if isinstance(obj, type) and obj.__flags__ & FLAGS != MUTABLE_CLASS:  # written in C
            return super().reducer_override(obj)
        self.definitions[key := _key_of(obj)] = obj
        home = sys.modules.get(obj.__module__) if is_own_module(obj.__module__) else None
        shell = self._shell(home) if home and vars(home).get(obj.__qualname__) is obj else None
        if isinstance(obj, type):
            parts, state = reduce_class(obj)
            hints = list(self._hinted(obj, vars(home))) if home else []
            making = key, shell, obj.__qualname__, empty_class, *parts
            return _define, making, self._filling(obj, state, hints), None, None, _ignore
        if type(obj) is LRU_CACHE:
            parts = obj.__wrapped__, obj.cache_parameters(), (results := dict[Any, Any]())
            making = key, shell, obj.__qualname__, cached, *parts
            return _define, making, (results, cached_results(obj)), None, None, _fill_cache
        self.names.update(name for code in _codes(obj.__code__) for name in code.co_names)
        space = self._namespace(obj.__globals__)
        arguments = [key, shell, obj.__qualname__, _empty_function, obj.__code__, space]
        return _define, tuple(arguments), self._function_state(obj), None, None, _fill_function

    def _filling(self, kind: type, state: Any, hints: list[Binding]) -> list["_Reduced"]:
        """Return the steps that fill a class, and only then bind the globals of its methods.

        Those may hold instances of the class, which need its `__setstate__` and `__hash__`.
        """

        def begin() -> Reduction:
            self._postponed.append([_Reduced(kind, (_bind, (None, hints)))])
            return fill_class, (kind, state)

        def end() -> Reduction:
            return _ignore, tuple(self._postponed.pop())

        return [_Reduced(kind, begin), _Reduced(kind, end)]

    def _function_state(self, function: FunctionType) -> tuple[Any, ...]:
        names = (*_ATTRIBUTES, "__name__", "__dict__")
        attributes = {name: getattr(function, name) for name in names}
        attributes["__annotations__"] = hints_of(function)
        cells, bindings = {}, list[Binding]()
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # the variable has no value yet
                cells[name] = cell.cell_contents
        for path, value in closure_values(function).items():
            if "." in path:
                bindings += self._bindings(cells[(name := path.partition(".")[0])], path, value)
                cells[name] = self._shell(cells[name])
        space = function.__globals__
        if _module_of(space) is None or is_own_module(space["__name__"]):
            bindings += self._global_bindings(function)
        self.callees.update(id(value) for _, _, value in bindings)
        submodules = _submodules(function.__code__, bindings)
        if self._postponed and _module_of(space) is not None:
            place = 0 if function.__name__.startswith("__") else len(self._postponed[-1])
            self._postponed[-1].insert(place, _Reduced(function, (_bind, (None, bindings))))
            return attributes, cells, [], submodules
        return attributes, cells, bindings, submodules

    def _global_bindings(self, function: FunctionType) -> Iterator[Binding]:
        space, token = function.__globals__, self._namespace(function.__globals__)
        codes = list(_codes(function.__code__))
        texts = (each for code in codes for each in code.co_consts if type(each) is str)
        names = {name for text in texts for name in _IN_A_QUERY.findall(text)} & space.keys()
        if any(_BY_TEXT.intersection(code.co_names) for code in codes):
            names |= _read_by_text(function)
        yield from ((token, name, space[name]) for name in names)
        yield from self._hinted(function, space)
        for path, value in global_values(function).items():
            match path.split():
                case ["from", name, "import", member] if is_own_module(name):
                    yield from self._imported(name)
                    if member in vars(sys.modules[name]):
                        yield self._namespace(vars(sys.modules[name])), member, value
                case ["import", name]:
                    yield from self._imported(name)
                    yield {}, name, value  # all of a module of the user's
                case [_] if "." in path:
                    first = path.partition(".")[0]
                    yield token, first, self._shell(space[first])
                    yield from self._bindings(space[first], path, value)
                case [_]:
                    yield token, path, value

    def _hinted(self, obj: Any, space: dict[str, Any]) -> Iterator[Binding]:
        """Bind the names in annotations that are text, which `typing.get_type_hints` evaluates."""
        texts = [hint for hint in hints_of(obj).values() if type(hint) is str]
        for name in space.keys() & re.findall(r"(?<![\w.])\w+", " ".join(texts)):
            value = space[name]
            if isinstance(value, ModuleType) and is_own_module(value.__name__):
                yield self._namespace(space), name, self._shell(value)
            elif callable(value) or type(value).__module__ in ("builtins", "types", "typing"):
                yield self._namespace(space), name, value

    def _bindings(self, module: Any, path: str, value: Any) -> Iterator[Binding]:
        """Bind each step of `module.inner.member`, and leave the modules' other members out."""
        module = module.of if isinstance(module, _Reduced) else module
        *inner, last = path.split(".")[1:]
        for name in inner:
            yield self._namespace(vars(module)), name, self._shell(module := vars(module)[name])
        yield self._namespace(vars(module)), last, value

    def _imported(self, name: str) -> Iterator[Binding]:
        """Bind the packages that an import statement passes through."""
        while is_own_module(name):
            package, _, last = name.rpartition(".")
            space = vars(sys.modules[package]) if is_own_module(package) else None
            yield self._namespace(space) if space else {}, last, self._shell(sys.modules[name])
            name = package

    def _reduce_module(self, module: ModuleType) -> Any:
        if not is_own_module(module.__name__):
            self.libraries.add(module.__name__)
            return NotImplemented
        space, members = self._namespace(vars(module)), _public(vars(module))
        members |= {name: vars(module)[name] for name in ("__getattr__",) if name in vars(module)}
        self.callees.update(map(id, members.values()))
        bindings = [(space, name, value) for name, value in members.items()]
        return _same, (self._shell(module),), bindings, None, None, _bind

    def _shell(self, module: Any) -> "_Reduced":
        """Stand for a module of the user's, without its members."""
        if isinstance(module, _Reduced):
            return module
        # Importing `a.b` imports `a` too, as pickle does when it looks a class up.
        package = module.__name__.rpartition(".")[0]
        outer = self._shell(sys.modules[package]) if is_own_module(package) else None
        return self._token(
            "module", module, lambda: (modules.rebuild, (*modules.describe(module), outer))
        )

    def _namespace(self, space: dict[str, Any]) -> "_Reduced":
        """Stand for a function's globals. Each function binds those that it reads."""

        def reduction() -> tuple[Any, ...]:
            if (module := _module_of(space)) is None:
                names = ("__name__", "__package__", "__file__")
                return _loose_namespace, ({name: space[name] for name in names if name in space},)
            return vars, (self._shell(module) if is_own_module(module.__name__) else module,)

        return self._token("globals", space, reduction)

    def _token(self, kind: str, of: Any, reduction: Callable[[], tuple[Any, ...]]) -> "_Reduced":
        if (kind, id(of)) not in self._tokens:
            self._tokens[kind, id(of)] = _Reduced(of, reduction())
        return self._tokens[kind, id(of)]


class _Reduced:
    """Unpickles as `reduction` says, and only once however often it is referred to.

    A function in its place is called when the pickler gets here, and returns the reduction.
    """

    def __init__(self, of: Any, reduction: Reduction | Callable[[], Reduction]) -> None:
        self.of, self.reduction = of, reduction


def subclasses(definitions: Iterable[Any]) -> list[type]:
    """Return the user's subclasses of these classes, each one's in the order of definition."""
    found = [each for each in definitions if isinstance(each, type)]
    n_given = len(found)
    for kind in found:
        found += filter(_is_own_class, type.__subclasses__(kind))
    return found[n_given:]


def dumps(obj: object, packer: Packer | None = None) -> bytes:
    """Pickle into plain bytes, with the packer's treatment of code. By default that is by key."""
    file = io.BytesIO()
    pickler = _InBand(file)
    pickler.packer = packer or KeyPacker()
    pickler.dump(obj)
    return file.getvalue()


class _InBand(cloudpickle.Pickler):
    packer: Packer

    def reducer_override(self, obj: Any) -> Any:
        is_plain = isinstance(obj, _IN_BAND)
        return NotImplemented if is_plain else self.packer.reducer_override(obj)


def reduce_lru_cache(function: Any) -> tuple[Any, ...]:
    """Reduce a cached function by value. Its copy starts with an empty cache."""
    return cached, (function.__wrapped__, function.cache_parameters(), {})


def is_global_generator(obj: Any) -> bool:
    return any(obj is generator for generator in _GENERATORS.values())


def _is_definition(obj: Any) -> bool:
    is_own_cache = type(obj) is LRU_CACHE and is_own_module(getattr(obj, "__module__", ""))
    return is_own_cache or type(obj) is FunctionType or issubclass(type(obj), type)


def _is_own_class(obj: Any) -> bool:
    return issubclass(type(obj), type) and is_own_module(obj.__module__)


def _is_importable(obj: Any) -> bool:
    """Whether a fresh process finds it under its name."""
    if isinstance(obj, FunctionType) and is_own_module(obj.__globals__.get("__name__", "")):
        return False  # the user's wrapper, under the name of what it wraps
    found: Any = sys.modules.get(obj.__module__)
    for name in obj.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is obj


def _key_of(obj: Any) -> str:
    if obj not in _keys:
        _keys[obj] = key = uuid.uuid4().hex
        _definitions[key] = obj
    return _keys[obj]


def _module_of(space: dict[str, Any]) -> ModuleType | None:
    module = sys.modules.get(space.get("__name__", ""))
    return module if getattr(module, "__dict__", None) is space else None


def _public(space: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in space.items() if not name.startswith(("__", "@"))}


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _read_by_text(function: FunctionType) -> set[str]:
    """Return all globals if the function looks names up by text. `model.eval()` does not."""
    steps = (step for code in _codes(function.__code__) for step in dis.get_instructions(code))
    by_text = any(step.opname == "LOAD_GLOBAL" and step.argval in _BY_TEXT for step in steps)
    return set(_public(function.__globals__)) if by_text else set()


def _submodules(code: CodeType, bindings: list[Binding]) -> list[str]:
    """Return those that `import scipy.stats` has loaded for the code's `scipy.stats.norm`."""
    names = {name for each in _codes(code) for name in each.co_names}
    found = [value.__name__ for _, _, value in bindings if isinstance(value, ModuleType)]
    for package in found:
        found += [f"{package}.{name}" for name in names if f"{package}.{name}" in sys.modules]
    return [name for name in found if "." in name and not is_own_module(name)]


def reduce_by_parts(obj: Any) -> tuple[Any, ...] | None:
    """Reduce what pickle would refuse, send by name, or copy though it belongs to the process."""
    kind = type(obj)
    if kind is functools.cached_property:
        return _cached_property, (obj.func, obj.attrname)
    if kind is CodeType:  # cloudpickle drops the file's name, which tracebacks and warnings show
        return marshal.loads, (marshal.dumps(obj),)
    if kind is WeakKeyDictionary or kind is WeakValueDictionary:  # as in `functools.singledispatch`
        return kind, (), None, None, iter(list(obj.items()))
    if kind is np.vectorize:  # it keeps the ufuncs that it has made
        return object.__new__, (kind,), vars(obj) | {"_ufunc": {}}
    name = next((name for name, generator in _GENERATORS.items() if obj is generator), None)
    return (_generator, (name,)) if name else reduce_hint(obj)


# Unpickling calls the functions below.


def _definition(key: str) -> Any:
    return _definitions[key]


def _define(key: str, home: ModuleType | None, name: str, make: Any, *arguments: Any) -> Any:
    # A class whose base refers to it is pickled twice, and so is a cached recursive function.
    if (known := _definitions.get(key)) is not None and any(known is each for each in received):
        return known
    received.append(obj := make(*arguments))
    _keys[obj], _definitions[key], obj.__qualname__ = key, obj, name
    if home is not None:  # so that the user's own pickling finds it
        setattr(home, name, obj)
    return obj


def _empty_function(code: CodeType, space: dict[str, Any]) -> FunctionType:
    return FunctionType(code, space, closure=tuple(CellType() for _ in code.co_freevars))


def _fill_function(function: FunctionType, state: tuple[Any, ...]) -> None:
    attributes, cells, bindings, submodules = state
    for name, value in attributes.items():
        setattr(function, name, value)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if name in cells:
            cell.cell_contents = cells[name]
    _bind(function, bindings)
    for name in submodules:
        import_module(name)


def _ignore(*_: object) -> None:
    """Unpickling the arguments has done the work."""


def _fill_cache(_: object, state: tuple[dict[Any, Any], dict[Any, Any]]) -> None:
    state[0].update(state[1])


def _bind(_: object, bindings: list[Binding]) -> None:
    for space, name, value in bindings:
        if name not in space or name == "__getattr__":  # a later order leaves the state as it is
            space[name] = value


def _loose_namespace(identity: dict[str, Any]) -> dict[str, Any]:
    return {**identity, "__builtins__": builtins}


def _same(value: Any) -> Any:
    return value


def _generator(name: str) -> Any:
    return _GENERATORS[name]


def _cached_property(function: Callable[..., Any], name: str | None) -> Any:
    made = functools.cached_property(function)
    made.attrname = name
    return made
