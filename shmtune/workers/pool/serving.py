"""The workers' side of a map: running a job's items, and the form in which results travel back.

Each value is wrapped as soon as it is returned, because a later item may change it. A job's list of
them goes through the worker's channel. A large value, or a large list, goes through shared memory.
"""

import atexit
import gc
import os
import pickle
import sys
import time
import traceback
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from mmap import mmap
from typing import Any, NamedTuple

import numpy as np

from shmtune.memory import SharedObject, Ticket, usage
from shmtune.memory.segment import SharedMap, private_view, shared_view
from shmtune.memory.shared_object import Loan, Packer
from shmtune.records import Activity, Cancelled, Ended, Link
from shmtune.workers.child import trim_heap
from shmtune.workers.pool.inputs import InputLocation, ItemGroup, sent_class
from shmtune.workers.supervisor import WorkerTraceback
from shmtune.workers.surroundings import forwarding_warnings

# The rest of a job's items are handed back after this many seconds, or this many large results.
_MAX_SECONDS, _MAX_LARGE = 0.2, 16
_LOOK_SECONDS = 0.001  # between looks at whether the job should stop
_MAX_INLINE = 32 << 10  # bytes, so few that a worker need not wait for the caller to read them
SCALARS = {type(None), bool, int, float, str, bytes, np.bool_, np.int64, np.float32, np.float64}


class MapOrder(NamedTuple):
    """Call the function on the items at these indices, which are all in one group."""

    job: int
    worker: int
    indices: range
    group: ItemGroup


class Answered(NamedTuple):
    """The values of a job's first items."""

    values: object  # a packed list of wrapped values
    # Those in that list. It may lie in a segment, where the channel would not see what they name.
    tickets: list[Ticket]


class Failed(NamedTuple):
    """The worker's current item has raised an exception."""

    error: object  # wrapped
    summary: str  # stands in for an error that the caller cannot rebuild
    traceback: str

    def rebuild(self) -> BaseException:
        """In the caller, return the exception, with the worker's traceback as its cause."""
        try:
            error: BaseException = unwrap(self.error)
        except Exception:  # such as a class whose arguments are not its `args`
            error = RuntimeError(self.summary)
        error.__cause__ = WorkerTraceback(f"\n\n{self.traceback}")
        return error


class _Pickled(NamedTuple):
    payload: bytes
    buffers: list[bytearray]


class _OpenMap:
    """This worker's view of one map."""

    def __init__(self, link: Link, location: InputLocation) -> None:
        self._maps = location.maps()
        _warm[:] = [view for view in self._maps if isinstance(view.obj, SharedMap)]
        self.copies = [weakref.ref(view.obj) for view in self._maps if type(view.obj) is mmap]
        surroundings, current = location.setup.load(self._maps)
        filters, self._current = surroundings.adopt(), current.data
        self._function, self._classes = location.function.load(self._maps)
        _filtering.enter_context(forwarding_warnings(filters, link.send))
        _class_keys.update({id(kind): key for key, kind in self._classes.items()})
        self._group: ItemGroup | None = None
        self._items: Sequence[Any] = ()

    def run(self, link: Link, order: MapOrder) -> None:
        if order.group != self._group:
            self._group, self._items = order.group, order.group.ticket.load(self._maps)
        start = time.monotonic()
        try:
            answers = self._answers(link, order, start + _MAX_SECONDS)
        finally:
            _flush()
        ended = Ended(time.monotonic() - start)
        answered = Answered(_pack(answers), [each.ticket for each in _large])
        for message in (answered, usage(os.getpid()), ended):
            link.send(message)

    def _answers(self, link: Link, order: MapOrder, deadline: float) -> list[object]:
        """Call the function on the job's first items. A trivial item costs what this loop does."""
        function, items, first = self._function, self._items, order.group.indices.start
        current, worker, clock = self._current, order.worker, time.monotonic
        answers, next_look = [], 0.0
        for index in order.indices:
            current[worker] = index
            value = function(items[index - first])
            answers.append(value if type(value) in SCALARS else _wrap(value))
            del value
            if clock() > next_look or _large:
                _flush()
                link.beat(order.job, Activity.STARTED)  # raises once the map is cancelled
                next_look = clock() + _LOOK_SECONDS
                if next_look > deadline or len(_large) >= _MAX_LARGE:
                    break
        return answers


_opened: dict[InputLocation, _OpenMap] = {}  # the one map that this worker serves
_class_keys: dict[int, int] = {}  # for each class that came by value, its id here and in the caller
_filtering = ExitStack()  # lasts a map, as each change of filters lets a warning show once more
_large: list[SharedObject] = []  # the last job's large results, which their tickets do not hold
_warm: list[memoryview] = []  # shared objects stay mapped, or each map would fault them in again

atexit.register(_filtering.close)  # or it would close after the warnings module is torn down


def serve(link: Link, location: InputLocation, order: MapOrder) -> None:
    """Run a job. Send its answers in one message and then `Ended`, or else send `Failed`."""
    _large.clear()
    link.beat(order.job, Activity.STARTED)
    try:
        if location not in _opened:
            end_map(link)
            _opened[location] = _OpenMap(link, location)
        _opened[location].run(link, order)
    except Cancelled:
        raise
    except BaseException as error:
        summary = "".join(traceback.format_exception_only(error)).strip()
        try:
            wrapped = _pack(error)
        except Exception:
            wrapped = _pack(RuntimeError(summary))
        link.send(Failed(wrapped, summary, "".join(traceback.format_exception(error))))


def end_map(link: Link) -> None:
    """Let go of a map's function, items and results."""
    copies = [copy for opened in _opened.values() for copy in opened.copies]
    for held in (_large, _opened, _class_keys):
        held.clear()
    _filtering.close()
    _collect(copies)


def leave(link: Link) -> None:
    """Let go of all that the maps have sent, before the process goes back to the cache."""
    end_map(link)
    shared = [weakref.ref(view.obj) for view in _warm]
    _warm.clear()
    _collect(shared)
    trim_heap()
    os.chdir("/")  # an idle worker should not keep a folder busy


def unwrap(message: object) -> Any:
    """In the caller, return the value that a worker has wrapped."""
    if type(message) is _Pickled:
        return pickle.loads(message.payload, buffers=map(memoryview, message.buffers))
    if type(message) is Ticket:
        own, *lent = message.handles
        return message.load([private_view(own), *map(shared_view, lent)])
    return message


def _wrap(value: Any) -> object:
    """Return what stands for the value as it is now. For a container of scalars, that is a copy."""
    kind = type(value)
    if kind is tuple or kind is list or kind is dict:
        members = (*value, *value.values()) if kind is dict else value
        if SCALARS.issuperset(map(type, members)):
            return kind(value)
    return _pack(value)


def _pack(value: object) -> _Pickled | Ticket:
    pickled, pieces = _ResultPacker().pack(value)
    copies = [piece for piece in pieces if not isinstance(piece, Loan)]
    if len(copies) == len(pieces) and len(pickled) + sum(c.nbytes for c in copies) <= _MAX_INLINE:
        return _Pickled(pickled, [bytearray(copy.tobytes()) for copy in copies])
    _large.append(SharedObject.of_parts([(pickled, pieces)]))
    return _large[-1].ticket


class _ResultPacker(Packer):
    """Names the caller's own classes.

    Unpickling a class of `__main__` where it was defined would replace its methods with copies
    that no longer see the script's globals.
    """

    def reducer_override(self, obj: Any) -> Any:
        if id(obj) in _class_keys:
            return sent_class, (_class_keys[id(obj)],)
        return super().reducer_override(obj)


def _collect(maps: Sequence[weakref.ref[Any]]) -> None:
    """Unmap what a reference cycle holds. A collection would cost more than most maps do."""
    if any(memory() is not None for memory in maps):
        gc.collect()


def _flush() -> None:
    """Workers end by being killed, which would lose what the function has printed."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
