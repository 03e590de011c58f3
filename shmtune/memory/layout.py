"""Lays the pieces of a packed object in one new segment, and says where each one is."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmtune.memory.packing import Loan, Piece
from shmtune.memory.segment import Segment
from shmtune.records import Activity, Pulse

_ALIGNMENT = 64  # a cache line, and what Arrow and AVX-512 ask for
_BLOCK = 4 << 20  # bytes copied at a time: all the private memory that a strided view costs


class Place(NamedTuple):
    """Where a buffer is. Segment 0 is the new one; the others are lent."""

    segment: int
    offset: int
    nbytes: int


class Layout:
    """A place for each piece. `nbytes` is the room that the pieces to be copied take."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self.places: list[Place] = []
        self.lent: list[Segment] = []
        self.nbytes = 0
        self._copies: list[tuple[NDArray[Any], int]] = []
        self._numbers: dict[tuple[int, int], int] = {}
        for piece in pieces:
            self.places.append(self._borrow(piece) if isinstance(piece, Loan) else self.add(piece))

    def add(self, array: NDArray[Any]) -> Place:
        """Make room for one more array at the end of the new segment."""
        offset = -(-self.nbytes // _ALIGNMENT) * _ALIGNMENT
        self._copies.append((array, offset))
        self.nbytes = offset + array.nbytes
        return Place(0, offset, array.nbytes)

    def _borrow(self, loan: Loan) -> Place:
        # One segment can be open several times here; the receiver should map it once.
        number = self._numbers.setdefault(loan.segment.identity, len(self.lent) + 1)
        if number > len(self.lent):
            self.lent.append(loan.segment)
        return Place(number, loan.offset, loan.nbytes)

    def fill(self, pulse: Pulse) -> Segment:
        """Make the new segment and copy into it, with a pulse per block and one at the end."""
        segment = Segment(self.nbytes)
        try:
            reported = 0
            for array, offset in self._copies:
                for block in _blocks(array):
                    if offset - reported >= _BLOCK // 2:
                        pulse(Activity.BYTES, reported := offset, self.nbytes)
                    segment.write(block, offset)
                    offset += len(block)
            pulse(Activity.BYTES, self.nbytes, self.nbytes)
        except BaseException:
            segment.close()
            raise
        return segment


def _blocks(array: NDArray[Any]) -> Iterator[memoryview]:
    """The array's bytes in C order, a block or less at a time."""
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
