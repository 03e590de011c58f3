"""All that a fit could see of the calling process, packed so that a worker sees the same."""

import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from typing import Any, NamedTuple

from shmtune.memory.packing import Packed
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

    unsendable: str | None  # why no worker can have them
    side_effect: str | None  # what would be lost or missed in a worker
    patch: str | None  # a patch to a library whose code the shortcuts stand in for
    has_settings: bool  # whether a library's settings differ from a new thread's


class _Libraries(NamedTuple):
    settings: dict[str, Any]
    patches: list[Patch]
    variables: list[Variable]


class Snapshot:
    """An object with the user's code that it reaches, and the state of the libraries it uses.

    Raises NeedsCaller if any of that cannot be pickled.
    """

    def __init__(self, obj: object, what: str, packer: ValuePacker | None = None) -> None:
        self._packer = packer = packer or ValuePacker()
        with _pickling(what):
            self.packed: Packed = packer.pack((obj, _Afterwards(packer)))
        self.own_modules = modules.own_modules() if packer.definitions else []

    def dumps(self, obj: object, what: str) -> bytes:
        """Pickle something more for a worker that has opened this snapshot."""
        with _pickling(what):
            return pickling.dumps(obj, ValuePacker(self._packer.definitions.keys()))


def examine(objects: dict[str, object]) -> Findings:
    """Look at the objects, given by the names that a message should call them."""
    packer, unsendable = ValuePacker(), None
    try:
        for what, obj in {**objects, "a patch to a library": _Afterwards(packer)}.items():
            with _pickling(what):
                packer.dump(obj)
    except NeedsCaller as error:
        unsendable = str(error)
    side_effect = foresee_change(packer)
    if side_effect is None and packer.filled_caches:
        side_effect = f"{packer.filled_caches[0]} has cached results that workers would lack"
    patch = next((f"{each.owner.__name__}.{each.name}" for each in find_patches()), None)
    return Findings(unsendable, side_effect, patch, bool(library_settings()))


@contextmanager
def opened(
    load: Callable[[], Any], own_modules: Sequence[str]
) -> Iterator[tuple[Any, list[tuple[str, Reader]]]]:
    """In a worker, yield a snapshot's object, and readers of the user's state that came with it.

    `load` unpickles `Snapshot.packed`. All that this changes in the worker is undone at the end.
    """
    with ExitStack() as stack:
        stack.enter_context(modules.withheld(own_modules))
        stack.callback(pickling.received.clear)
        obj, libraries = load()
        stack.enter_context(applied(libraries.settings))
        for patch in libraries.patches:
            _replace(stack, *patch)
        readers = list(readers_of([*pickling.received, *modules.rebuilt_modules()]))
        for module, path, value in libraries.variables:
            owner = reduce(_member, path[:-1], sys.modules.get(module))
            if owner is not None and _differs(_member(owner, path[-1]), value):
                _replace(stack, owner, path[-1], value)
            if owner is not None and module.partition(".")[0] not in NUMERICAL:
                readers.append((".".join([module, *path]), partial(_member, owner, path[-1])))
        yield obj, readers


def watch(
    readers: list[tuple[str, Reader]], objects: dict[str, Any], params: dict[str, Any]
) -> Watch:
    """Watch the user's state, the `objects` if any code is theirs, and their fit parameters."""
    shared = dict(objects) if pickling.received else {}
    shared |= {f"the parameter {name}": handed_over(value) for name, value in params.items()}
    return Watch(
        [*readers, *((name, partial(shared.get, name)) for name in shared if shared[name] != [])]
    )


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
