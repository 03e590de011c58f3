"""Lays any object in shared memory, and rebuilds it in any process without copying its buffers.

A `Packer` takes the object apart into a pickle and its buffers. A `SegmentLayout` copies them into
one new segment. A `SharedObject` does both and owns the result, which its `Ticket` opens.

    own segment:    | buffer | buffer | ... | pickle | table of extents |
    lent segments:  buffers that were in shared memory already
"""

import copy
import io
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple, Self

import cloudpickle
import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from shmtune.memory.segment import Handle, MapIndex, Segment, SharedMap
from shmtune.records import Activity, ProgressCallback, no_progress

_ALIGNMENT = 64  # a cache line, and what Arrow and AVX-512 ask for
_BLOCK = 4 << 20  # bytes copied at a time: all the private memory that a strided view costs

# Other subclasses may carry state that only their own pickling knows.
_PLAIN_ARRAYS = (np.ndarray, np.memmap, np.matrix, np.recarray)


class Extent(NamedTuple):
    """Where a buffer is. Segment 0 is the new one; the others are lent."""

    segment: int
    offset: int
    nbytes: int


class Loan(NamedTuple):
    """A buffer that is in shared memory already."""

    segment: Segment
    offset: int
    nbytes: int


# An array stands for its bytes in C order, which are yet to be copied.
Piece = Loan | NDArray[Any]
Packed = tuple[bytes, list[Piece]]
Reduction = tuple[Callable[..., Any], tuple[Any, ...]]


@dataclass(frozen=True, slots=True)
class Ticket:
    """Rebuilds the object for as long as its `SharedObject` is open.

    In another process it lasts while the call runs, or the message is handled, that brought it.
    """

    handles: tuple[Handle, ...]
    payload: Extent
    table: Extent

    def open(self, private: bool = True) -> Any:
        """Rebuild the object on new maps, which go when it does and may outlive its owners.

        Its arrays are writable. Writes stay in this object if `private`, else everyone sees them.
        """
        return self.load([_map(handle, private) for handle in self.handles])

    def load(self, maps: Sequence[memoryview]) -> Any:
        """Rebuild the object on given maps, one for each handle."""

        def at(segment: int, offset: int, nbytes: int) -> memoryview:
            return maps[segment][offset : offset + nbytes]

        extents = np.frombuffer(at(*self.table), np.int64).reshape(-1, 3).tolist()
        return pickle.loads(at(*self.payload), buffers=[at(*extent) for extent in extents])


def _map(handle: Handle, private: bool) -> memoryview:
    if not private:
        return memoryview(SharedMap(Segment.open(handle)))
    with Segment.open(handle) as segment:
        return memoryview(segment.map(private=True))


class SharedObject:
    """Owns the shared copy of an object. `nbytes` is all that it keeps alive, lent or not."""

    def __init__(self, obj: object, on_progress: ProgressCallback = no_progress) -> None:
        self._lay([Packer().pack(obj)], on_progress)

    @classmethod
    def of_parts(cls, parts: Sequence[Packed], on_progress: ProgressCallback = no_progress) -> Self:
        """Lay several objects in one segment. Each of `tickets` rebuilds one of them alone."""
        shared_object = cls.__new__(cls)
        shared_object._lay(parts, on_progress)
        return shared_object

    def _lay(self, parts: Sequence[Packed], on_progress: ProgressCallback) -> None:
        layout = SegmentLayout([piece for _, pieces in parts for piece in pieces])
        extents, entries = iter(layout.extents), []
        for pickled, pieces in parts:
            payload = layout.add(np.frombuffer(pickled, np.uint8))
            table = layout.add(np.array([next(extents) for _ in pieces], np.int64))
            entries.append((payload, table))
        self._hold([layout.fill(on_progress), *layout.lent], entries)

    @classmethod
    def adopt(cls, ticket: Ticket) -> Self:
        """Become another owner of a shared object, without unpickling it. OSError if it is gone."""
        shared_object = cls.__new__(cls)
        with ExitStack() as on_failure:
            segments = [on_failure.enter_context(Segment.open(each)) for each in ticket.handles]
            shared_object._hold(segments, [(ticket.payload, ticket.table)])
            on_failure.pop_all()
        return shared_object

    def _hold(self, segments: list[Segment], entries: list[tuple[Extent, Extent]]) -> None:
        self._segments = segments
        self.nbytes = sum(segment.nbytes for segment in segments)
        handles = tuple(segment.handle for segment in segments)
        self.tickets = [Ticket(handles, payload, table) for payload, table in entries]
        self.ticket = self.tickets[0]

    def co_owner(self) -> Self:
        """Return another owner in this process. The ticket lasts until both are closed."""
        other = copy.copy(self)
        other._segments = list(self._segments)
        return other

    def close(self) -> None:
        """Let go of the segments. Objects that are open already keep their memory."""
        # Arrays may still use a lent segment, so each one closes with its last reference.
        self._segments.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def is_on_device(value: object) -> bool:
    """Whether this is a CuPy array. Nobody holds one without having imported CuPy."""
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


class Packer(cloudpickle.Pickler):
    """A pickler for one object that copies no buffer, but lists them all as pieces."""

    def __init__(self) -> None:
        self._file = io.BytesIO()
        self._buffers: list[pickle.PickleBuffer] = []
        self._placeholders: dict[pickle.PickleBuffer, Piece] = {}
        self._map_index = MapIndex()
        # A bound method of self here would be a cycle, and would keep the data until a collection.
        super().__init__(self._file, protocol=5, buffer_callback=self._buffers.append)

    def pack(self, obj: object) -> Packed:
        """Return the pickle, and the pieces in the order in which unpickling asks for them."""
        self.dump(obj)
        return self._file.getvalue(), [self._piece(buffer) for buffer in self._buffers]

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind in _PLAIN_ARRAYS and not obj.dtype.hasobject:
            return self._reduce_array(obj)
        if kind is np.ma.MaskedArray:
            return _masked, (obj.data, np.ma.getmask(obj), obj._fill_value, obj.hardmask)
        if kind is np.float64 or kind is np.int64:
            return kind, (obj.item(),)  # grids are full of these, and NumPy's own way is slow
        if is_on_device(obj):
            from shmtune.memory.device import reduce_shared_array

            return reduce_shared_array(obj) or super().reducer_override(obj)
        return _reduce_through_arrow(obj) or super().reducer_override(obj)

    def _reduce_array(self, obj: NDArray[Any]) -> Reduction:
        """NumPy's own pickling copies strided, mapped and datetime arrays, and keeps read-only."""
        array = np.asarray(obj)
        strides: tuple[int, ...] | None
        piece: Piece | None = self._loan(array)
        if piece is not None:
            start, strides = array.ctypes.data - byte_bounds(array)[0], array.strides
        else:
            start, (piece, strides) = 0, _compact(array)
        # Pickle takes only contiguous buffers, so an empty one holds the place of the piece.
        placeholder = pickle.PickleBuffer(bytearray())
        self._placeholders[placeholder] = piece
        return _array, (placeholder, type(obj), array.dtype, array.shape, start, strides)

    def _piece(self, buffer: pickle.PickleBuffer) -> Piece:
        if buffer in self._placeholders:
            return self._placeholders[buffer]
        array = np.frombuffer(buffer.raw(), np.uint8)
        return self._loan(array) or array

    def _loan(self, array: NDArray[Any]) -> Loan | None:
        if array.flags.owndata or not array.nbytes:
            return None
        low, high = byte_bounds(array)
        found = self._map_index.find(low, high)
        return Loan(*found, high - low) if found else None


def _compact(array: NDArray[Any]) -> tuple[NDArray[Any], tuple[int, ...] | None]:
    """Return a view whose C order is the order in memory, and the strides of a gapless copy."""
    if array.flags.c_contiguous:
        return array, None
    # A broadcast axis has no place in memory; outermost keeps a repeated row in C order.
    axes = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis] or sys.maxsize))
    strides, step = [0] * array.ndim, array.itemsize
    for axis in reversed(axes):
        strides[axis] = step
        step *= array.shape[axis]
    return array.transpose(axes), tuple(strides)


def _array(
    buffer: memoryview,
    kind: type[NDArray[Any]],
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    start: int,
    strides: tuple[int, ...] | None,
) -> NDArray[Any]:
    if not buffer:
        array = np.empty(shape, dtype)
    else:
        # SciPy copies an array whose base has over twice its elements, as a base of bytes would.
        base = np.frombuffer(buffer, np.uint8 if len(buffer) % dtype.itemsize else dtype)
        array = np.ndarray(shape, dtype, base, start, strides)
    return array if kind is np.ndarray else array.view(kind)


def _masked(data: NDArray[Any], mask: NDArray[np.bool_], fill_value: Any, hard: bool) -> Any:
    return np.ma.MaskedArray(data, mask, fill_value=fill_value, hard_mask=hard)


def _reduce_through_arrow(obj: Any) -> Any:
    """Reduce polars objects and pandas' Arrow columns through pyarrow, which lends its buffers.

    Their own pickling copies every buffer first. None means that it is still the better way.
    """
    library = type(obj).__module__
    if not isinstance(library, str):  # Cython's function types put a descriptor here
        return None
    if library.startswith("polars."):
        return _reduce_polars(obj)
    if library.startswith("pandas."):
        return _reduce_pandas(obj)
    return None


def _reduce_pandas(obj: Any) -> Any:
    if not isinstance(obj, sys.modules["pandas"].arrays.ArrowExtensionArray):
        return None
    column = obj.__arrow_array__()
    if 2 * column.nbytes < column.get_total_buffer_size():
        return None  # pyarrow would send all of the column that this one was sliced from
    return _pandas, (obj.dtype, column)


def _pandas(dtype: Any, column: Any) -> Any:
    return dtype.__from_arrow__(column)


def _reduce_polars(obj: Any) -> Any:
    polars = sys.modules["polars"]
    if type(obj) not in (polars.DataFrame, polars.Series) or not find_spec("pyarrow"):
        return None
    is_series = isinstance(obj, polars.Series)
    frame = obj.to_frame() if is_series else obj
    # Arrow would lose the height of a frame with no columns, and take objects as raw pointers.
    if frame.is_empty() or polars.Object in frame.dtypes:
        return None
    try:
        table = frame.to_arrow(compat_level=polars.CompatLevel.newest())
    except ValueError:  # a type that Arrow lacks, such as Int128
        return None
    return _polars, (table, is_series)


def _polars(table: Any, is_series: bool) -> Any:
    import polars

    # polars would rename a column called "", so the names go on afterwards.
    numbered = table.rename_columns([str(index) for index in range(table.num_columns)])
    frame = polars.DataFrame(polars.from_arrow(numbered, rechunk=False))
    frame.columns = table.column_names
    return frame.to_series() if is_series else frame


class SegmentLayout:
    """Gives each piece its place in `extents`. `nbytes` is the size of the segment to be made."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self.extents: list[Extent] = []
        self.lent: list[Segment] = []
        self.nbytes = 0
        self._copies: list[tuple[NDArray[Any], int]] = []
        self._numbers: dict[bytes, int] = {}
        for piece in pieces:
            self.extents.append(self._borrow(piece) if isinstance(piece, Loan) else self.add(piece))

    def add(self, array: NDArray[Any]) -> Extent:
        """Make room for one more array at the end of the new segment."""
        offset = -(-self.nbytes // _ALIGNMENT) * _ALIGNMENT
        self._copies.append((array, offset))
        self.nbytes = offset + array.nbytes
        return Extent(0, offset, array.nbytes)

    def _borrow(self, loan: Loan) -> Extent:
        # One segment can be open several times here; the receiver should map it once.
        number = self._numbers.setdefault(loan.segment.key, len(self.lent) + 1)
        if number > len(self.lent):
            self.lent.append(loan.segment)
        return Extent(number, loan.offset, loan.nbytes)

    def fill(self, on_progress: ProgressCallback) -> Segment:
        """Make the new segment and copy into it, reporting progress block by block."""
        segment = Segment(self.nbytes)
        try:
            reported = 0
            for array, offset in self._copies:
                for block in _blocks(array):
                    if offset - reported >= _BLOCK // 2:
                        on_progress(Activity.BYTES, reported := offset, self.nbytes)
                    segment.write(block, offset)
                    offset += len(block)
            on_progress(Activity.BYTES, self.nbytes, self.nbytes)
        except BaseException:
            segment.close()
            raise
        return segment


def _blocks(array: NDArray[Any]) -> Iterator[memoryview]:
    """Yield the array's bytes in C order, a block or less at a time."""
    if not array.nbytes:
        return
    if array.nbytes <= _BLOCK or array.size == 1:
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    elif len(array) == 1:
        yield from _blocks(array[0])
    else:
        step = max(1, _BLOCK * len(array) // array.nbytes)
        for start in range(0, len(array), step):
            yield from _blocks(array[start : start + step])
