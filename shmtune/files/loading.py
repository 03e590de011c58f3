"""Loads files in two passes, so that the data is never in memory much more than once.

    paths ─make_request→ shards ─scan_shard→ scans ─infer_schema→ schema ─allocate→ sink
                            └────────────────────────fill_shard───────────────────────┘

The second pass reads the files again, but for those blocks of a CSV that are in the cache.
Each step takes and gives picklable values, so a cluster can run the same steps, with no cache.
"""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from types import ModuleType
from typing import Any, NamedTuple

from shmtune.files import npy, svmlight, table, workbook
from shmtune.files.block_cache import BlockCache
from shmtune.files.formats import format_by_name, format_of
from shmtune.files.meter import Meter, check_room
from shmtune.files.options import FileOptions, note
from shmtune.files.paths import Paths, find_shards, sets_apart
from shmtune.files.request import Request, Types
from shmtune.files.sink import Sink
from shmtune.files.threads import map_shards
from shmtune.records import Activity, ProgressCallback, no_progress
from shmtune.workers.machine import Machine

Schema = table.TableSchema | svmlight.SparseSchema | npy.ArraySchema

_SINKS: dict[str, Callable[..., Sink]] = {
    table.FAMILY: table.TableSink,
    svmlight.FAMILY: svmlight.SparseSink,
    npy.FAMILY: npy.ArraySink,
}
_MOST_THREADS = 16  # each holds a few blocks, and more would only queue for the GIL
_CSV = ("csv", "tsv")
_SPELT = (*_CSV, "xlsx", "json", "arff")
_APPLIES_TO = {
    **dict.fromkeys(("units", "decimal", "thousands", "date_order", "number"), _SPELT),
    **dict.fromkeys(("delimiter", "quotes"), _CSV),
    "header": (*_CSV, "xlsx"),
    "sheet": ("xlsx",),
}


class Loaded(NamedTuple):
    """Holds the loaded data, and the types with which a later file can be read alike."""

    X: Any
    y: Any
    types: Types


def load(
    path: Paths,
    options: FileOptions,
    on_progress: ProgressCallback = no_progress,
    like: Types | None = None,
) -> Loaded:
    """Read the files into shared memory, on several threads.

    With `like`, the columns and their kinds are those of an earlier file.
    """
    request = make_request(path, options, like)
    cores = min(Machine.here().cores, _MOST_THREADS)
    at_once = min(cores, len(request.shards))
    cache = BlockCache(options.room())
    request = replace(
        request, threads=-(-cores // at_once), cache=cache if request.layout else None
    )
    scan_share = 0.8 if request.cache else 0.3  # of the time, roughly
    progress = _Progress(on_progress)

    def each_shard(work: Callable[[int, Meter], Any], start: float, share: float) -> list[Any]:
        meter = Meter(request.shards, options)
        tick = lambda: progress.show(meter, start, share)  # noqa: E731
        return map_shards(
            lambda index: work(index, meter), len(request.shards), at_once, meter, tick
        )

    def scan_all(asked: Request) -> list[Any]:
        cache.clear()
        return each_shard(lambda index, meter: scan_shard(asked, index, meter), 0, scan_share)

    def fill(index: int, meter: Meter) -> None:
        fill_shard(sink, request, schema, index, meter)

    try:
        schema = infer_schema(request, scan_all)
        cache.make_room(schema.nbytes)
        sink = allocate(request, schema)
        each_shard(fill, scan_share, 1 - scan_share)
    finally:
        cache.clear()
        workbook.forget()
    progress.finish()
    return Loaded(*sink.finish(), schema.types)


def make_request(path: Paths, options: FileOptions, like: Types | None = None) -> Request:
    """Find the shards and their format, and check the options against the first shard."""
    shards, format, partitions = find_shards(path, options.format)
    if format is None:
        format, named = format_of(shards), format_by_name(shards[0])
        for shard in shards:
            if named and format_by_name(shard) not in (None, named):
                raise ValueError(
                    f"{shard!r} is not {named}, as the first file is. Give files of one format."
                )
    request = Request(shards, format, replace(options, format=format), like, partitions=partitions)
    steps = _steps(request)
    if like is not None and like.family != steps.FAMILY:
        first = {"table": "a table", "sparse": "svmlight", "array": ".npy"}[like.family]
        raise ValueError(
            f"{shards[0]!r} is {format}, but the training data was {first}. Save it the same way."
        )
    if like is None:
        idle = (name for name, formats in _APPLIES_TO.items() if format not in formats)
        options.refuse(f"{format} files", *idle)
        if apart := sets_apart(shards):  # a shell makes such a list of data/*.csv
            note(
                f"Joining {apart}, so none of their rows are set aside for testing. "
                "To keep a test set apart, give only the training file."
            )
    return steps.prepare(request)


def scan_shard(request: Request, index: int, meter: Meter | None = None) -> Any:
    """Run the first pass on one shard, and return what it holds without storing its rows."""
    path = request.shards[index]
    return _steps(request).scan(request, path, meter or Meter([path], request.options))


def infer_schema(request: Request, scan_all: Callable[[Request], Sequence[Any]]) -> Schema:
    """Scan all shards through `scan_all`, and return the data's sizes and types.

    It scans a second time only if some blocks of a text column held nothing but numbers.
    """
    outcome: Request | Schema = request
    while isinstance(outcome, Request):
        scans = scan_all(outcome)
        if not any(scan.rows for scan in scans):
            raise ValueError(
                f"{request.shards[0]!r} has no rows. Check that it was written completely."
            )
        outcome = _steps(request).merge(outcome, scans)
    return outcome


def fill_shard(
    sink: Sink, request: Request, schema: Schema, index: int, meter: Meter | None = None
) -> None:
    """Run the second pass on one shard, which writes its rows to the sink."""
    path = request.shards[index]
    pieces = _steps(request).read(request, schema, path, meter or Meter([path], request.options))
    with closing(pieces):
        sink.fill(index, pieces)


def allocate(request: Request, schema: Schema, indices: Sequence[int] | None = None) -> Sink:
    """Return a sink with room for these shards in this order, or by default for all.

    It raises MemoryError if they do not fit.
    """
    if indices is None:
        indices, nbytes = range(len(schema.rows)), schema.nbytes
    else:
        nbytes = sum(map(schema.bytes_of, indices))
    check_room(nbytes, request.options)
    return _SINKS[_steps(request).FAMILY](request, schema, indices)


def _steps(request: Request) -> ModuleType:
    return {"svmlight": svmlight, "npy": npy}.get(request.format, table)


class _Progress:
    """Both passes as one count of the files' bytes, which never goes back."""

    def __init__(self, on_progress: ProgressCallback) -> None:
        self._on_progress, self._done, self._total = on_progress, 0, 0

    def show(self, meter: Meter, start: float, share: float) -> None:
        self._total = meter.total
        self._done = max(self._done, int(start * meter.total + share * meter.done))
        self._on_progress(Activity.BYTES, min(self._done, self._total), self._total)

    def finish(self) -> None:
        self._on_progress(Activity.BYTES, self._total, self._total)
