"""Records the files and environment variables that fits read, in the process where they run.

Python's audit events tell of files, SQLite databases, sockets and programs. `os.environ` raises
none, so it gets a subclass while anything is recorded.
"""

import importlib.util
import os
import stat
import sys
import threading
import traceback
import urllib.parse
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import FrameType
from typing import Any

from shmtune.checkpoint import sources
from shmtune.checkpoint.sources import Reads, merge, normalized, stamp
from shmtune.fingerprint.libraries import library_version
from shmtune.records import Activity, Link, Read
from shmtune.workers.child import ENVIRONMENT

# These read only about the machine, the display and the source code. The same goes for whatever
# they call, short of the user's code.
_INFRASTRUCTURE = frozenset(
    {"importlib", "traceback", "inspect", "logging", "warnings", "platform", "ctypes"}
    | {"threadpoolctl", "loky", "numba", "llvmlite", "psutil", "rich", "tqdm", "ipykernel"}
    | {"coverage", "cupy", "cuda", "distributed"}
    | {"shmtune.compiled"}  # reads the kernels' sources, which change with an upgrade
)
# Of the environment, these read how to run and not what to compute.
_ENGINES = frozenset(
    {"sklearn", "numpy", "scipy", "joblib", "xgboost", "lightgbm", "pandas", "polars", "pyarrow"}
    | {"shmtune", "dask"}
)
_LOADERS = "_frozen_importlib", "importlib._bootstrap"
_IMPORTING = "_find_and_load", "_find_spec"  # the fingerprint covers what `import` brings in
_POOLS = frozenset({"concurrent.futures.thread", "multiprocessing.pool"})
_JOBLIB_CACHE = "joblib.memory", "joblib._store_backends"  # whose files are named by their inputs
_PASSING_ON = frozenset({"os", "posixpath", "pathlib", "collections", "string", "configparser"})
_MOST_OUTPUTS = 100  # that are remembered. Beyond these, each fit likely writes a file of its own
_WRITING = os.O_WRONLY | os.O_APPEND | os.O_TRUNC | os.O_EXCL

_active: list["Recorder"] = []
_changing = threading.Lock()
_thread = threading.local()


class Recorder:
    """Records the files and variables that jobs read.

    It keeps the reads of all its jobs, since a later job may use what an earlier one cached.
    """

    def __init__(self) -> None:
        self.reads: Reads = {}
        self._statuses: dict[str, object] = {}  # so that an unchanged file is hashed once
        self._made: set[str] = set()  # files and folders that the running job may read back
        self._n_outputs = 0
        self._other_threads = {thread.ident for thread in threading.enumerate()}

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Record what this thread reads in the block, and what threads that work for it do."""
        self._other_threads.discard(threading.get_ident())
        self._made.clear()
        with _changing:
            _hook_audit_events()
            _active.append(self)
            _set_environment_class(_RecordedEnviron)
        try:
            yield
        finally:
            with _changing:
                _active.remove(self)
                if not _active:
                    _set_environment_class(os._Environ)

    def note(self, kind: str, name: str, flags: int = 0) -> None:
        """Record that the running thread has opened or asked for something."""
        is_own_output = name in self._made or os.path.dirname(name) in self._made
        if is_own_output or (threading.get_ident() in self._other_threads and not _runs_a_task()):
            return
        if flags & _WRITING:
            self._note_output(name, flags)
            return
        source = f"{kind}:{name}"
        status = _status(name) if kind == sources.FILE else None
        if status is not None and stat.S_ISFIFO(status[0]):
            source = f"{sources.UNKNOWABLE}:a pipe"
        if status is None or self._statuses.get(name) != status:
            self._statuses[name] = status
            merge(self.reads, {source: stamp(source)})

    def _note_output(self, name: str, flags: int) -> None:
        if flags & (os.O_TRUNC | os.O_EXCL) and not os.path.isdir(name):
            self._made.add(name)
        if self.reads.get(f"{sources.FILE}:{name}") == sources.MISSING:  # a cache is being filled
            del self.reads[f"{sources.FILE}:{name}"]
        is_new = not flags & os.O_EXCL and sources.WRITTEN + name not in self.reads
        if is_new and self._n_outputs < _MOST_OUTPUTS:
            self.reads[sources.WRITTEN + name] = ""
            self._n_outputs += 1
        if flags & os.O_RDWR and not flags & (os.O_TRUNC | os.O_EXCL):  # as with mode "a+"
            self.note(sources.FILE, name)


class RecordingLink:
    """Tells the caller what was read before it hears of anything that was made from it."""

    def __init__(self) -> None:
        self._recorder = Recorder()
        self._told: Reads | None = None

    @contextmanager
    def around(self, link: Link) -> Iterator[Link]:
        """Record the block's reads, and yield the link that it is to use in place of `link`."""
        self._link = link
        with self._recorder.recording():
            yield self

    def send(self, message: object) -> None:
        with unrecorded():  # in the calling process, this stores trials and runs `on_result`
            if self._recorder.reads != self._told:
                self._told = dict(self._recorder.reads)
                self._link.send(Read(self._told))
            self._link.send(message)

    def beat(self, job: int, activity: Activity, done: int = 0, total: int = 0) -> None:
        with unrecorded():
            self._link.beat(job, activity, done, total)


@contextmanager
def unrecorded() -> Iterator[None]:
    """Record nothing of what this thread does in the block."""
    before, _thread.is_unrecorded = getattr(_thread, "is_unrecorded", False), True
    try:
        yield
    finally:
        _thread.is_unrecorded = before


class _RecordedEnviron(os._Environ):  # type: ignore[type-arg]
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str | bytes):
            _report("variable", (os.fsdecode(key),), sys._getframe(1))
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[Any]:
        _report("variables", ("",), sys._getframe(1))
        return super().__iter__()


def _set_environment_class(kind: type) -> None:
    for environment in (os.environ, os.environb):
        if isinstance(environment, os._Environ):  # a test may have put a dict there
            environment.__class__ = kind


@cache
def _hook_audit_events() -> None:
    """Python cannot remove such a hook, so it is added once and idles between jobs."""
    events = frozenset(
        {"open", "os.listdir", "os.scandir", "sqlite3.connect", "socket.connect", "socket.sendto"}
        | {"tempfile.mkdtemp"}
        | {"subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"}
    )

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _active and event in events:
            _report(event, arguments, sys._getframe().f_back)

    sys.addaudithook(hook)


def _report(event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
    if getattr(_thread, "is_unrecorded", False):
        return
    with unrecorded():
        callers = _callers(frame)
        if callers is not None and (read := _read(event, arguments, callers)):
            for recorder in list(_active):
                recorder.note(*read)


def _runs_a_task() -> bool:
    """Whether this is a pool's thread, which a fit may use, and runs no search of its own."""
    stack = [str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(None)]
    is_search = any(name.startswith("shmtune.") and name != __name__ for name in stack)
    return not is_search and not _POOLS.isdisjoint(stack)


def _callers(frame: FrameType | None) -> list[str] | None:
    """Return the packages on the stack, innermost first, as far as the user's code or the job.

    The user's code is "__main__". Return None if the stack shows mere housekeeping.
    """
    packages: list[str] = []
    while frame is not None:
        module = str(frame.f_globals.get("__name__") or "__main__")
        is_import = module.startswith(_LOADERS) and frame.f_code.co_name in _IMPORTING
        if is_import or module.startswith(("zipimport", "joblib.externals")):
            return None
        if module in _JOBLIB_CACHE and set(packages) - sys.stdlib_module_names <= _ENGINES:
            return None
        if module.startswith(("importlib.resources", *_LOADERS)):  # which read for their caller
            module = "pkgutil"
        if library_version(module) is None:
            return [*packages, "__main__"]
        packages.append(module.partition(".")[0])
        if packages[-1] in _INFRASTRUCTURE or module.rpartition(".")[0] in _INFRASTRUCTURE:
            return None
        if module.startswith("shmtune.engine"):
            break
        frame = frame.f_back
    return packages


def _read(event: str, arguments: tuple[Any, ...], callers: list[str]) -> tuple[Any, ...] | None:
    """Return the kind, the name and any flags of what the event reads, if that can matter."""
    if event in ("variable", "variables"):
        reader = next((name for name in callers if name not in _PASSING_ON), "shmtune")
        is_routine = reader in _ENGINES or reader in sys.stdlib_module_names
        # Workers get thread limits of their own, so the caller could not compare them.
        return None if is_routine or arguments[0] in ENVIRONMENT else (event, arguments[0])
    if event == "tempfile.mkdtemp":
        return sources.FOLDER, normalized(os.fsdecode(arguments[0])), os.O_EXCL
    if event.startswith("socket."):
        return sources.UNKNOWABLE, "a network connection"
    if event not in ("open", "os.listdir", "os.scandir", "sqlite3.connect"):
        starter = next((name for name in callers if name not in sys.stdlib_module_names), "shmtune")
        return None if starter in _ENGINES else (sources.UNKNOWABLE, "another program")
    if isinstance(arguments[0], int):  # a descriptor, whose opening was an event of its own
        return None
    name = os.fsdecode(arguments[0] or ".")
    if event == "sqlite3.connect":
        if name.startswith("file:"):
            name = urllib.parse.unquote(urllib.parse.urlsplit(name).path)
        return None if name in (":memory:", ".") else (sources.DATABASE, normalized(name))
    if sources.describes_machine(name):
        return None
    if event == "open":
        if name.endswith(".pyc"):  # Python has checked that it matches its source
            with suppress(ValueError):
                name = importlib.util.source_from_cache(name)
        return sources.FILE, normalized(name), arguments[2]
    return sources.FOLDER, normalized(name)


def _status(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
