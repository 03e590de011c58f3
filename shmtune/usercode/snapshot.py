"""All that a fit could see of the calling process, packed so that a worker sees the same."""

import pickle
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial, reduce
from typing import Any, NamedTuple

from shmtune.memory import SharedObject
from shmtune.records import Logged, ProgressCallback, no_progress
from shmtune.usercode import modules, pickling
from shmtune.usercode.changes import Reader, Watch, foresee_change, handed_over, readers_of
from shmtune.usercode.logs import forwarding, levels
from shmtune.usercode.patches import (
    NUMERICAL,
    Overload,
    Patch,
    Variable,
    find_overloads,
    find_patches,
    find_variables,
    modules_of,
)
from shmtune.usercode.pickling import UNPICKLABLE, ValuePacker
from shmtune.usercode.settings import applied, library_settings

_UNSEEN = "and you would not see a change made in a worker"

_ABSENT = object()
# Their variables describe this process, of which a worker has its own.
_RUNTIME = {"cloudpickle", "joblib", "loky", "shmtune", "threadpoolctl"}
_UNWATCHED = NUMERICAL | {"llvmlite", "numba"}  # compiling changes their variables
# Packages whose code is trusted not to crash, and modules whose names occur in their pickles.
_KNOWN = (
    NUMERICAL
    | {"imblearn", "joblib", "pyarrow", "cloudpickle", "shmtune.memory", "shmtune.usercode"}
    | {"abc", "builtins", "collections", "copyreg", "datetime", "enum", "functools", "_functools"}
    | {"math", "numbers", "operator", "_operator", "pathlib", "re", "typing", "zoneinfo"}
)


class NeedsCaller(Exception):
    """Workers could not do what the calling process would. The message says why."""


class NotSent(NeedsCaller):
    """A fit has looked up something by a computed name. A new `Snapshot` can carry it."""

    def __init__(self, module: str, member: str | None) -> None:
        super().__init__(module, member)

    def __str__(self) -> str:
        return f"Workers lack {_dotted(self.args)}, which a fit imports or looks up only as it runs"


class Findings(NamedTuple):
    """What a look at the user's objects shows, before any of them has run."""

    unsendable: str | None = None  # why no worker can have them
    side_effect: str | None = None  # what would be lost or missed in a worker
    patch: str | None = None  # a patch to a library whose code the shortcuts stand in for
    known_modules: frozenset[str] | None = None  # as the function of that name returns them


class _Libraries(NamedTuple):
    settings: dict[str, Any]
    patches: list[Patch]
    variables: list[Variable]
    log_levels: dict[str | None, int]
    overloads: list[Overload]
    subclasses: list[type]  # of the user's classes, if their code asks for any


def examine(objects: dict[str, object], callbacks: Sequence[object] = ()) -> Findings:
    """Look at the objects, given by the names that a message should call them."""
    packer, patches, unsendable, side_effect = ValuePacker(), find_patches(), None, None
    try:
        for what, obj in {**objects, "a patch to a library": patches}.items():
            with _pickling(what):
                packer.dump(obj)
    except NeedsCaller as error:
        unsendable = str(error)
    if packer.definitions and (change := foresee_change(packer)):
        side_effect = f"{change}, {_UNSEEN}"
    elif own := [type(each) for each in callbacks if not _is_built_in(type(each))]:
        side_effect = f"Your callback {own[0].__name__} would lose what it records in a worker"
    patch = next((f"{each.owner.__name__}.{each.name}" for each in patches), None)
    known = None if unsendable or side_effect or patch else _known_modules(packer)
    return Findings(unsendable, side_effect, patch, known)


def known_modules(objects: Sequence[object]) -> frozenset[str] | None:
    """Return the modules of the objects' code, or None unless all are of libraries that we know."""
    if not objects:
        return frozenset()
    try:
        with _pickling("the objects"):
            (packer := ValuePacker()).dump(objects)
    except NeedsCaller:
        return None
    return _known_modules(packer)


def _known_modules(packer: ValuePacker) -> frozenset[str] | None:
    names = frozenset(packer.libraries | packer.extensions)
    are_known = all({name.partition(".")[0], name.rpartition(".")[0]} & _KNOWN for name in names)
    return names if are_known and not packer.definitions else None


class Snapshot:
    """An object with the user's code that it reaches, and the state of the libraries it uses.

    Raises NeedsCaller if any of that cannot be pickled. `what` names the object in the message.
    `wanted` are what workers have lacked so far, each as the arguments of its `NotSent`.
    """

    def __init__(self, obj: object, what: str, wanted: Sequence[modules.Wanted] = ()) -> None:
        packer = ValuePacker()
        with _pickling(_dotted(wanted[-1]) if wanted else what):
            members = [packer.member(*each) for each in wanted]
            self._packed = [packer.pack((members, obj, _Afterwards(packer)))]
        packer.clear_memo()  # a cycle through it would hold the data
        self._definitions = packer.definitions  # workers name them by key for as long as they live
        self.own_modules = modules.own_modules() if packer.definitions or wanted else []

    def shared(self, on_progress: ProgressCallback = no_progress) -> SharedObject:
        """Lay the snapshot in shared memory, for `OpenSnapshot`. This can be done once."""
        return SharedObject.of_parts([self._packed.pop()], on_progress)

    def dumps(self, obj: object, what: str) -> bytes:
        """Pickle something more, for `OpenSnapshot.loads`."""
        with _pickling(what):
            return pickling.dumps(obj, ValuePacker(self._definitions.keys()))


class OpenSnapshot(ExitStack):
    """In a worker, a snapshot's object `obj`, with the caller's code and settings in effect.

    `load` unpickles the shared snapshot. All that this changes in the worker is undone at the end.
    """

    def __init__(self, load: Callable[[], Any], own_modules: Sequence[str]) -> None:
        super().__init__()
        self._watch: Watch | None = None
        self._has_scored = False  # until then, some of the user's code is yet to run
        with ExitStack() as stack, _loading("the estimator, the scorer or the data"):
            stack.enter_context(modules.withheld(own_modules))
            stack.callback(pickling.received.clear)
            with self.explaining():
                _, self.obj, libraries = load()
            for kind in libraries.subclasses:  # which makes it the last of its bases' subclasses
                type.__setattr__(kind, "__bases__", kind.__bases__)
            for overload in libraries.overloads:
                overload.register()
            self._log_levels = libraries.log_levels
            self._classes = {_full_name(c): c for c in pickling.received if isinstance(c, type)}
            stack.enter_context(applied(libraries.settings))
            for patch in libraries.patches:
                _replace(stack, *patch)
            self._readers = list(_set_variables(stack, libraries.variables))
            self.push(stack.pop_all())

    def watch(self, estimator: Any, scorer: Any, params: dict[str, Any]) -> None:
        """Have `check` watch the user's state, the parameters, and the scorer unless it is None.

        The estimator is watched if any code is the user's. Fits get clones of it.
        """
        held = {"the estimator": estimator} if pickling.received else {}
        held |= {} if scorer is None else {"the scorer": scorer}
        held |= {f"the parameter {name}": handed_over(value) for name, value in params.items()}
        self._watch = Watch()
        self._watch.add((name, partial(held.get, name)) for name in held if held[name] != [])
        self._watch.add([*self._readers, *readers_of([*pickling.received, *modules.rebuilt()])])

    def loads(self, pickled: bytes) -> Any:
        """Unpickle what `Snapshot.dumps` has made. Code that comes with it is watched too."""
        n_before = len(pickling.received)
        with _loading("a candidate's parameters or a callback"), self.explaining():
            obj = pickle.loads(pickled)
        if self._watch and (new := pickling.received[n_before:]):
            self._watch.add(readers_of([*new, *modules.rebuilt()]))
        del pickling.received[n_before:]
        return obj

    def check(self, has_scored: bool) -> None:
        """Raise NeedsCaller if the work so far has not been what the caller's would have been."""
        self.check_nothing_missed()
        if self._watch and (name := self._watch.first_change(not self._has_scored)):
            raise NeedsCaller(f"A fit or scorer changes {name}, {_UNSEEN}")
        self._has_scored |= has_scored

    def check_nothing_missed(self) -> None:
        """Raise NotSent if the work so far has looked in vain for something of the user's."""
        if wanted := modules.first_missed():
            raise NotSent(*wanted)

    def own_filters(self, filters: list[Any]) -> list[Any]:
        """Return the warning filters, with the snapshot's copies of the user's categories."""

        def own(category: Any) -> Any:
            if isinstance(category, tuple):
                return tuple(map(own, category))
            return self._classes.get(_full_name(category), category)

        return [(*entry[:2], own(entry[2]), *entry[3:]) for entry in filters]

    def forwarding_logs(self, send: Callable[[Logged], None]) -> AbstractContextManager[None]:
        """Log at the caller's levels, and `send` each record to the caller's handlers."""
        return forwarding(self._log_levels, send)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Raise NeedsCaller in place of an error that may come from what was not sent."""
        try:
            yield
        except Exception:
            self.check_nothing_missed()
            raise


class _Afterwards:
    """Pickled last, when the packer knows which libraries the rest refers to."""

    def __init__(self, packer: ValuePacker) -> None:
        self._packer = packer

    def __reduce__(self) -> tuple[Any, ...]:
        names = [name for name in self._packer.libraries if name in sys.modules]
        packages = {name.partition(".")[0] for name in names} - sys.stdlib_module_names
        others = packages - NUMERICAL - _RUNTIME
        # A package that the user wrote and installed looks like any library.
        holders = [sys.modules[name] for name in names if name.partition(".")[0] in NUMERICAL]
        variables = find_variables([*holders, *modules_of(others)])
        settings = library_settings(printing=bool(self._packer.definitions))
        own, asks = self._packer.definitions.values(), "__subclasses__" in self._packer.names
        patches, log_levels = find_patches(NUMERICAL | others), levels() if own or others else {}
        subclasses = pickling.subclasses(own) if asks else []
        overloads = find_overloads(own)
        return _Libraries, (settings, patches, variables, log_levels, overloads, subclasses)


@contextmanager
def _pickling(what: str) -> Iterator[None]:
    try:
        yield
    except UNPICKLABLE as error:
        raise NeedsCaller(f"Workers cannot be sent {what}: {error}") from error


@contextmanager
def _loading(what: str) -> Iterator[None]:
    try:
        yield
    except (NotSent, MemoryError, OSError):  # the last two are no fault of the user's objects
        raise
    except Exception as error:
        why = f"{type(error).__name__}: {error}"
        raise NeedsCaller(f"A worker could not load {what} ({why})") from error


def _is_built_in(callback: type) -> bool:
    """Whether it is one of scikit-learn's callbacks, which report back from workers."""
    return callback.__module__.startswith("sklearn.callback._")


def _dotted(wanted: Sequence[str | None]) -> str:
    return ".".join(filter(None, wanted)).removesuffix(".__name__")


def _full_name(kind: type) -> tuple[str, str]:
    return kind.__module__, kind.__qualname__


def _set_variables(stack: ExitStack, variables: list[Variable]) -> Iterator[tuple[str, Reader]]:
    """Give libraries' variables the caller's values. Yield readers of any that are the user's."""
    for module, path, value in variables:
        owner = reduce(_member, path[:-1], sys.modules.get(module))
        if owner is not None and _differs(_member(owner, path[-1]), value):
            _replace(stack, owner, path[-1], value)
        # Libraries keep what they make on first use, such as a thread, in a variable that is None.
        if owner is not None and value is not None and module.partition(".")[0] not in _UNWATCHED:
            yield ".".join([module, *path]), partial(_member, owner, path[-1])


def _member(owner: Any, name: str) -> Any:
    return getattr(owner, "__dict__", {}).get(name)


def _differs(ours: Any, theirs: Any) -> bool:
    return type(ours) is not type(theirs) or (ours != theirs and repr(ours) != repr(theirs))


def _replace(stack: ExitStack, owner: Any, name: str, value: Any) -> None:
    """Set an attribute until the stack closes, even that of a frozen dataclass."""
    kind: Any = next(base for base in (type, threading.local, object) if isinstance(owner, base))
    before = vars(owner).get(name, _ABSENT)
    kind.__setattr__(owner, name, value)
    if before is _ABSENT:
        stack.callback(kind.__delattr__, owner, name)
    else:
        stack.callback(kind.__setattr__, owner, name, before)
