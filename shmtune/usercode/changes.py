"""Notices fits and scorers that change the user's own objects, such as a list they append to.

In a worker such a change would be lost. Most show in the code, before anything has run. For the
others, a worker compares its copies of those objects with what it was sent.
"""

import dis
import inspect
import io
import re
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle
import xxhash

from shmtune.usercode.modules import is_own_module
from shmtune.usercode.pickling import ValuePacker, is_global_generator, reduce_by_parts

Reader = Callable[[], object]

_ALWAYS_CALLED = frozenset(
    {"__call__", "fit", "fit_resample", "fit_transform", "predict", "score", "transform"}
)
_CHANGERS = frozenset({"add", "append", "appendleft", "extend", "insert", "pop", "update"})
_CONTAINERS = (list, dict, set, deque)
_NAME_LOADS, _STORES = ("LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF"), ("STORE_ATTR", "STORE_SUBSCR")
_ON_A_LOCAL = re.compile("LOAD_FAST|STORE_FAST")
_CLASS_CACHES = ("_abc_impl", "_value2member_map_")
_QUICK = 0.005  # seconds; an object that takes longer to compare is compared now and then
_PAUSE = 10  # times as long as that took


def foresee_change(packer: ValuePacker) -> str | None:
    """Name a variable that the packed code is sure to change, without running any of it."""
    bound = dict(filter(None, map(_bound_arguments, packer.callables)))
    for function in packer.definitions.values():
        if not isinstance(function, FunctionType):
            continue
        is_method = not f"<locals>.{function.__qualname__}".endswith(
            f"<locals>.{function.__name__}"
        )
        if function in bound or (
            function.__name__ in _ALWAYS_CALLED if is_method else id(function) not in packer.callees
        ):
            name = _first_change(function, dict(bound.get(function, {})))
            if name is not None:
                return f"{function.__qualname__} changes {name}"
    return None


def _bound_arguments(obj: Any) -> tuple[FunctionType, dict[str, Any]] | None:
    if isinstance(obj, partial):
        function, values, keywords = obj.func, obj.args, obj.keywords
    elif isinstance(obj, MethodType):
        function, values, keywords = obj.__func__, (obj.__self__,), {}
    else:
        function, values, keywords = type(obj).__call__, (obj,), {}
    if not isinstance(function, FunctionType):
        return None
    return function, dict(zip(function.__code__.co_varnames, values, strict=False)) | keywords


def _first_change(function: FunctionType, arguments: dict[str, Any]) -> str | None:
    """Return the first outer variable that the function changes outside any branch or loop."""
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the variable has no value yet
            cells[name] = cell.cell_contents
    spaces = {"LOAD_GLOBAL": function.__globals__, "LOAD_DEREF": cells, "LOAD_FAST": arguments}
    starts: dict[object, str] = {}  # where an expression begins with such a variable
    value, path, branch_end = None, "", 0
    for step in _instructions(function.__code__):
        space = spaces.get(step.opname.removesuffix("_BORROW"), {})
        start = _start(step)
        if step.opname.startswith("STORE_FAST"):  # the name now stands for something else
            arguments.pop(step.argval, None)
        if step.opcode in dis.hasjrel:
            branch_end = max(branch_end, step.argval)
        elif step.offset < branch_end:
            continue
        elif step.opname == "STORE_GLOBAL" or (
            step.opname == "STORE_DEREF" and step.argval in cells
        ):
            return str(step.argval)
        elif step.opname in _STORES and start in starts:
            return starts[start]
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            if step.argval in _CHANGERS and isinstance(value, _CONTAINERS):
                return path
            value, path = inspect.getattr_static(value, step.argval, None), f"{path}.{step.argval}"
        elif space and step.argval in space and not _is_library(space[step.argval]):
            value, path = space[step.argval], step.argval
            starts[start] = path
        else:
            value = None
        if step.opname.startswith("RETURN") and step.offset >= branch_end:
            break  # what follows handles exceptions
    return None


@lru_cache(maxsize=256)
def _instructions(code: CodeType) -> tuple[dis.Instruction, ...]:
    """Return one instruction for each step. From Python 3.13, two on local names may be one."""
    steps = list(dis.get_instructions(code))
    loads = {_start(each) for each in steps if each.opname.startswith(_NAME_LOADS)}
    # The second of a pair has no position. In `self.seen = value`, it has that of the store.
    unplaced = [each for each in steps if each.opname in _STORES and _start(each) not in loads]
    single = []
    for step in steps:
        if len(names := _ON_A_LOCAL.findall(step.opname)) < 2:
            single.append(step)
            continue
        store = next((each for each in unplaced if _is_value_of(each, step)), None)
        places = step.positions, store and store.positions
        single += [
            step._replace(opname=name, argval=variable, positions=place)
            for name, variable, place in zip(names, step.argval, places, strict=True)
        ]
    return tuple(single)


def _start(step: dis.Instruction) -> tuple[int | None, int | None] | None:
    return step.positions and (step.positions.lineno, step.positions.col_offset)


def _is_value_of(store: dis.Instruction, load: dis.Instruction) -> bool:
    """Whether the load runs before the store, and stands to the right of it."""
    target, value = store.positions or dis.Positions(), load.positions or dis.Positions()
    is_right = (value.col_offset or 0) > (target.end_col_offset or 0)
    return load.offset < store.offset and value.lineno == target.end_lineno and is_right


def _is_library(value: Any) -> bool:
    return isinstance(value, ModuleType) and not is_own_module(value.__name__)


class Watch:
    """Remembers the state of some objects, and tells which of them has changed since."""

    def __init__(self) -> None:
        self._states: dict[str, tuple[Reader, bytes | None]] = {}
        self._due: dict[str, float] = {}

    def add(self, readers: Iterable[tuple[str, Reader]]) -> None:
        """Watch what these return from now on. Each has a name, which a later one may take over."""
        places = Counter[str]()
        for name, read in readers:
            places[name] += 1  # as lambdas all have one name
            self._states[f"{name}\0{places[name]}"] = read, _digest(read)

    def first_change(self, is_thorough: bool) -> str | None:
        """Name an object that has changed. Unless thorough, compare large ones now and then."""
        for key, (read, before) in self._states.items():
            if (start := time.thread_time()) >= self._due.get(key, 0) or is_thorough:
                if _digest(read) != before:
                    return key.partition("\0")[0]
                if (seconds := time.thread_time() - start) > _QUICK:
                    self._due[key] = start + _PAUSE * seconds
        return None


def readers_of(definitions: Iterable[Any]) -> Iterator[tuple[str, Reader]]:
    """Yield a name and a reader for each place where the user's code can keep state."""
    spaces = {}
    for each in definitions:
        if isinstance(each, FunctionType):
            if is_own_module(name := each.__globals__.get("__name__", "")):
                spaces[id(each.__globals__)] = name, each.__globals__
            if name.partition(".")[0] not in sys.stdlib_module_names or is_own_module(name):
                yield f"a variable of {each.__qualname__}", partial(_function_state, each)
        else:
            spaces[id(each)] = getattr(each, "__qualname__", each.__name__), vars(each)
    for owner, space in spaces.values():
        yield f"the variables of {owner}", partial(_variable_names, space)
        for name in _variable_names(space):
            yield f"{owner}.{name}".removeprefix("__main__."), partial(space.get, name)


def handed_over(value: Any) -> list[Any]:
    """Return the parts of a fit parameter that are the user's to look at afterwards.

    Of a library's object, those are its constructor's arguments: LightGBM's `record_evaluation`
    fills the user's dict, while what its `early_stopping` counts is its own affair.
    """
    kind = type(value)
    if hasattr(kind, "shape") or kind in (str, int, float, bool, type(None)):
        return []
    if kind in (list, tuple) and value:
        return [part for each in value[:100] for part in handed_over(each)]
    if is_own_module(kind.__module__) or not hasattr(value, "__dict__"):
        return [value]
    names = getattr(getattr(kind.__init__, "__code__", None), "co_varnames", ())
    return [part for name in names for part in handed_over(vars(value).get(name))]


def _variable_names(space: Any) -> list[str]:
    return [name for name in space if not name.startswith("__") and name not in _CLASS_CACHES]


def _function_state(function: FunctionType) -> object:
    state = function.__closure__, function.__defaults__, function.__kwdefaults__, vars(function)
    return state if any(state) else None


def _digest(read: Reader) -> bytes | None:
    """Pickle's bytes serve here, as they are compared within one process."""
    digest, file = xxhash.xxh3_128(), io.BytesIO()
    try:
        if (state := read()) is None or _is_code(state):  # as most are, and a pickler starts slowly
            return b"%d" % id(state)
        _StatePickler(file, 5, lambda buffer: digest.update(buffer.raw())).dump(state)
    except Exception:
        return None
    digest.update(file.getbuffer())
    return digest.digest()


class _StatePickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if obj is not int and (_is_code(obj) or is_global_generator(obj)):
            return int, (id(obj),)
        if (contents := _contents(obj)) is not None:
            return tuple, (contents,)
        return reduce_by_parts(obj) or NotImplemented


def _contents(obj: Any) -> list[Any] | None:
    """Return what a library's object holds, if merely reading it can change its pickle."""
    kind = type(obj)
    home = str(kind.__module__)
    if home.startswith("pandas") and kind.__name__ == "DataFrame":  # it merges its blocks
        return [obj.columns, obj.index, obj.attrs, *obj._iter_column_arrays()]
    if home.startswith("scipy.sparse") and hasattr(obj, "sum_duplicates"):  # it sorts its entries
        (rows := obj.tocsr(copy=True)).sum_duplicates()
        return [rows.shape, rows.data, rows.indices, rows.indptr]
    if home.startswith("sklearn.neighbors") and hasattr(obj, "get_tree_stats"):  # it counts queries
        return [obj.get_arrays()]
    if home == "sklearn.feature_extraction.text" and hasattr(obj, "get_stop_words"):
        return [vars(obj) | {"_stop_words_id": None}]
    return None


def _is_code(obj: Any) -> bool:
    """Caches and compiled functions count too: filling them changes no result."""
    is_wrapper = callable(obj) and "__wrapped__" in getattr(obj, "__dict__", ())
    return is_wrapper or isinstance(obj, type | FunctionType | ModuleType)
