"""The functions that a pool calls in its workers."""

import ctypes
import gc
import os
import sys
import time
import traceback
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from mmap import mmap
from typing import Any

from shmtune.memory import Parcel, Ticket, usage
from shmtune.memory.mapping import SharedMap
from shmtune.records import Activity
from shmtune.workers.child import Cancelled, Link
from shmtune.workers.pool.answers import Done, Failed, wrap
from shmtune.workers.pool.cargo import Manifest
from shmtune.workers.surroundings import forwarding_warnings

# The rest of a call's items are handed back after this many seconds, or this many parcels.
_CALL_SECONDS = 0.2
_CALL_PARCELS = 16


class _Map:
    """This worker's view of one map."""

    def __init__(self, link: Link, manifest: Manifest) -> None:
        self._maps = manifest.maps()
        _warm[:] = [view for view in self._maps if isinstance(view.obj, SharedMap)]
        self.copies = [weakref.ref(view.obj) for view in self._maps if type(view.obj) is mmap]
        filters = manifest.surroundings.load(self._maps).adopt()
        self.function, self._classes = manifest.function.load(self._maps)
        _filtering.close()
        _filtering.enter_context(forwarding_warnings(filters, link.send))
        self.class_keys = {id(kind): key for key, kind in self._classes.items()}
        self._group: tuple[Ticket, Sequence[Any]] | None = None

    def items(self, group: Ticket) -> Sequence[Any]:
        if self._group is None or self._group[0] != group:
            self._group = group, group.load(self._maps)
        return self._group[1]


_opened: dict[Manifest, _Map] = {}  # the one map that this worker serves
_filtering = ExitStack()  # lasts a map, as each change of filters lets a warning show once more
_parcels: list[Parcel] = []  # the last call's answers, until the caller has opened them
_warm: list[memoryview] = []  # shared objects stay mapped, or each map would fault them in again


def serve(link: Link, manifest: Manifest, group: Ticket, positions: range) -> None:
    """Answer the items at `positions` of a group, one message each, and then say `Done`."""
    _parcels.clear()
    class_keys: dict[int, int] = {}
    try:
        if manifest not in _opened:
            _opened.clear()
            _opened[manifest] = _Map(link, manifest)
        class_keys = _opened[manifest].class_keys
        _answer(link, _opened[manifest], group, positions)
    except Cancelled:
        raise
    except BaseException as error:
        link.send(_failure(error, class_keys))


def rest(link: Link) -> None:
    """Let go of a map's function, items and answers."""
    _parcels.clear()
    copies = [copy for work in _opened.values() for copy in work.copies]
    _opened.clear()
    _filtering.close()
    _collect(copies)


def leave(link: Link) -> None:
    """Let go of all that the pool has sent."""
    rest(link)
    shared = [weakref.ref(view.obj) for view in _warm]
    _warm.clear()
    _collect(shared)
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc only
        trim(0)
    os.chdir("/")  # an idle worker should not keep a folder busy


def _collect(maps: Sequence[weakref.ref[Any]]) -> None:
    """Unmap what a reference cycle holds. A collection would cost more than most maps do."""
    if any(memory() is not None for memory in maps):
        gc.collect()


def _answer(link: Link, work: _Map, group: Ticket, positions: range) -> None:
    items, start = work.items(group), time.monotonic()
    for position in positions:
        link.beat(position, Activity.STARTED)  # raises once the map is cancelled
        try:
            value = work.function(items[position])
        finally:
            _flush()
        link.send(wrap(value, work.class_keys, _parcels))
        del value
        if time.monotonic() - start > _CALL_SECONDS or len(_parcels) >= _CALL_PARCELS:
            break
    link.send(Done(time.monotonic() - start, usage(os.getpid())))


def _flush() -> None:
    """Workers end by being killed, which would lose what the function has printed."""
    for stream in (sys.stdout, sys.stderr):
        if stream:
            stream.flush()


def _failure(error: BaseException, class_keys: dict[int, int]) -> Failed:
    summary = "".join(traceback.format_exception_only(error)).strip()
    trace = "".join(traceback.format_exception(error))
    try:
        return Failed(wrap(error, class_keys, _parcels), summary, trace)
    except Exception:
        return Failed(wrap(RuntimeError(summary), {}, _parcels), summary, trace)
