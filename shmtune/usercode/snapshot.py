"""All that a fit could see of the calling process, packed so that a worker sees the same."""

import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from typing import Any, NamedTuple

from shmtune.memory import Parcel
from shmtune.records import Pulse, no_pulse
from shmtune.usercode import modules, pickling
from shmtune.usercode.changes import Reader, Watch, foresee_change, handed_over, readers_of
from shmtune.usercode.patches import (
    NUMERICAL,
    Patch,
    Variable,
    find_patches,
    find_variables,
    modules_of,
)
from shmtune.usercode.pickling import ValuePacker
from shmtune.usercode.settings import applied, library_settings

_ABSENT = object()


class NeedsCaller(Exception):
    """Workers could not do what the calling process would. The message says why."""


class Findings(NamedTuple):
    """What a look at the user's objects shows, before any of them has run."""

    unsendable: str | None = None  # why no worker can have them
    side_effect: str | None = None  # what would be lost or missed in a worker
    patch: str | None = None  # a patch to a library whose code the shortcuts stand in for
    has_settings: bool = False  # whether a library's settings differ from a new thread's


class _Libraries(NamedTuple):
    settings: dict[str, Any]
    patches: list[Patch]
    variables: list[Variable]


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
        side_effect = f"{change}, and in a worker it would change only a copy"
    elif packer.filled_caches:
        side_effect = f"{packer.filled_caches[0]} has cached results that workers would lack"
    elif own := [type(each) for each in callbacks if modules.is_own_module(type(each).__module__)]:
        side_effect = f"Workers would call only copies of your callback {own[0].__name__}"
    patch = next((f"{each.owner.__name__}.{each.name}" for each in patches), None)
    return Findings(unsendable, side_effect, patch, bool(library_settings()))


class Snapshot:
    """An object with the user's code that it reaches, and the state of the libraries it uses.

    Raises NeedsCaller if any of that cannot be pickled. `what` names the object in the message.
    """

    def __init__(self, obj: object, what: str) -> None:
        packer = ValuePacker()
        with _pickling(what):
            self._packed = [packer.pack((obj, _Afterwards(packer)))]
        self._definitions = packer.definitions  # workers name them by key for as long as they live
        self.own_modules = modules.own_modules() if packer.definitions else []

    def shared(self, pulse: Pulse = no_pulse) -> Parcel:
        """Lay the snapshot in shared memory, for `OpenSnapshot`. This can be done once."""
        return Parcel.of_parts([self._packed.pop()], pulse)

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
        with ExitStack() as stack, _loading("the estimator, the scorer or the data"):
            stack.enter_context(modules.withheld(own_modules))
            stack.callback(pickling.received.clear)
            self.obj, libraries = load()
            stack.enter_context(applied(libraries.settings))
            for patch in libraries.patches:
                _replace(stack, *patch)
            self._readers = list(_set_variables(stack, libraries.variables))
            self.push(stack.pop_all())

    def watch(self, objects: dict[str, Any], params: dict[str, Any]) -> None:
        """Have `check` watch the user's state, `params`, and `objects` if any code is theirs."""
        held = dict(objects) if pickling.received else {}
        held |= {f"the parameter {name}": handed_over(value) for name, value in params.items()}
        self._watch = Watch()
        self._watch.add((name, partial(held.get, name)) for name in held if held[name] != [])
        self._watch.add([*self._readers, *readers_of([*pickling.received, *modules.rebuilt()])])

    def loads(self, pickled: bytes) -> Any:
        """Unpickle what `Snapshot.dumps` has made. Code that comes with it is watched too."""
        n_before = len(pickling.received)
        with _loading("a candidate's parameters or a callback"):
            obj = pickle.loads(pickled)
        if self._watch and (new := pickling.received[n_before:]):
            self._watch.add(readers_of([*new, *modules.rebuilt()]))
        del pickling.received[n_before:]
        return obj

    def check(self) -> None:
        """Raise NeedsCaller if the work so far has not been what the caller's would have been."""
        _check_nothing_missed()
        if self._watch and (name := self._watch.first_change()):
            raise NeedsCaller(f"A fit or scorer changes {name}, of which workers have only copies")

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Raise NeedsCaller in place of an error that may come from what was not sent."""
        try:
            yield
        except Exception:
            _check_nothing_missed()
            raise


class _Afterwards:
    """Pickled last, when the packer knows which libraries the rest refers to."""

    def __init__(self, packer: ValuePacker) -> None:
        self._packer = packer

    def __reduce__(self) -> tuple[Any, ...]:
        names = [name for name in self._packer.libraries if name in sys.modules]
        packages = {name.partition(".")[0] for name in names} - sys.stdlib_module_names
        others = packages - NUMERICAL - {"shmtune", "cloudpickle"}
        # A package that the user wrote and installed looks like any library.
        holders = [sys.modules[name] for name in names if name.partition(".")[0] in NUMERICAL]
        variables = find_variables([*holders, *modules_of(others)])
        settings = library_settings(printing=bool(self._packer.definitions))
        return _Libraries, (settings, find_patches(NUMERICAL | others), variables)


@contextmanager
def _pickling(what: str) -> Iterator[None]:
    try:
        yield
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError, ValueError) as error:
        raise NeedsCaller(f"Workers cannot be sent {what}: {error}") from error


@contextmanager
def _loading(what: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, OSError):  # of shared memory, and no fault of the user's objects
        raise
    except Exception as error:
        why = f"{type(error).__name__}: {error}"
        raise NeedsCaller(f"A worker could not load {what} ({why})") from error


def _check_nothing_missed() -> None:
    if name := modules.first_missed():
        raise NeedsCaller(f"A fit looks up {name} by a computed name, so workers were not sent it")


def _set_variables(stack: ExitStack, variables: list[Variable]) -> Iterator[tuple[str, Reader]]:
    """Give libraries' variables the caller's values. Yield readers of any that are the user's."""
    for module, path, value in variables:
        owner = reduce(_member, path[:-1], sys.modules.get(module))
        if owner is not None and _differs(_member(owner, path[-1]), value):
            _replace(stack, owner, path[-1], value)
        if owner is not None and module.partition(".")[0] not in NUMERICAL:
            yield ".".join([module, *path]), partial(_member, owner, path[-1])


def _member(owner: Any, name: str) -> Any:
    return getattr(owner, "__dict__", {}).get(name)


def _differs(ours: Any, theirs: Any) -> bool:
    return type(ours) is not type(theirs) or (ours != theirs and repr(ours) != repr(theirs))


def _replace(stack: ExitStack, owner: Any, name: str, value: Any) -> None:
    """Set an attribute until the stack closes, even that of a frozen dataclass."""
    kind: Any = type if isinstance(owner, type) else object
    before = vars(owner).get(name, _ABSENT)
    kind.__setattr__(owner, name, value)
    if before is _ABSENT:
        stack.callback(kind.__delattr__, owner, name)
    else:
        stack.callback(kind.__setattr__, owner, name, before)
