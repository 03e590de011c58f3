"""Takes an object apart into a pickle and the buffers that stay out of it."""

import io
import pickle
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from shmtune.memory.arrow import reduce_through_arrow
from shmtune.memory.device import reduce_shared_array
from shmtune.memory.mapping import Atlas
from shmtune.memory.segment import Segment

# Other subclasses may carry state that only their own pickling knows.
_PLAIN_ARRAYS = (np.ndarray, np.memmap, np.matrix, np.recarray)

Reduction = tuple[Callable[..., Any], tuple[Any, ...]]


class Loan(NamedTuple):
    """A buffer that is in shared memory already."""

    segment: Segment
    offset: int
    nbytes: int


# An array stands for its bytes in C order, which are yet to be copied.
Piece = Loan | NDArray[Any]
Packed = tuple[bytes, list[Piece]]


class Packer(cloudpickle.Pickler):
    """A pickler for one object that copies no buffer, but lists them all as pieces."""

    def __init__(self) -> None:
        self._file = io.BytesIO()
        self._buffers: list[pickle.PickleBuffer] = []
        self._stand_ins: dict[pickle.PickleBuffer, Piece] = {}
        self._atlas = Atlas()
        # A bound method of self here would be a cycle, and would keep the data until a collection.
        super().__init__(self._file, protocol=5, buffer_callback=self._buffers.append)

    def pack(self, obj: object) -> Packed:
        """The pickle, and the pieces in the order in which unpickling asks for them."""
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
        reduced = reduce_through_arrow(obj) or reduce_shared_array(obj)
        return reduced or super().reducer_override(obj)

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
        stand_in = pickle.PickleBuffer(bytearray())
        self._stand_ins[stand_in] = piece
        return _array, (stand_in, type(obj), array.dtype, array.shape, start, strides)

    def _piece(self, buffer: pickle.PickleBuffer) -> Piece:
        if buffer in self._stand_ins:
            return self._stand_ins[buffer]
        array = np.frombuffer(buffer.raw(), np.uint8)
        return self._loan(array) or array

    def _loan(self, array: NDArray[Any]) -> Loan | None:
        if array.flags.owndata or not array.nbytes:
            return None
        low, high = byte_bounds(array)
        found = self._atlas.find(low, high)
        return Loan(*found, high - low) if found else None


def _compact(array: NDArray[Any]) -> tuple[NDArray[Any], tuple[int, ...] | None]:
    """A view whose C order is the array's order in memory, and the strides of a gapless copy."""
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
