"""Lays a table's columns in shared memory, and makes a pandas frame over them with no copy."""

import threading
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shmtune.files.names import unique_names
from shmtune.files.pandas_private import frame_of_blocks
from shmtune.files.type_inference import Column
from shmtune.memory import Segment
from shmtune.memory.segment import SharedMap

_ALIGNMENT = 64


class Frame:
    """Stores a table's columns in one shared segment, and makes a pandas frame over them.

    Plain columns of one dtype are one block, which `to_numpy` need not copy.
    """

    def __init__(self, columns: Sequence[Column], n_rows: int) -> None:
        self._columns, self._n_rows = columns, n_rows
        slots = [slot for column in columns for slot in _slots(column)]
        heights: dict[tuple[np.dtype[Any], bool], int] = {}
        places = []
        for slot in slots:
            places.append((slot, heights.get(slot, 0)))
            heights[slot] = places[-1][1] + 1
        sizes = {slot: height * n_rows * slot[0].itemsize for slot, height in heights.items()}
        *starts, end = accumulate((size + -size % _ALIGNMENT for size in sizes.values()), initial=0)
        offsets = dict(zip(sizes, starts, strict=True))
        # Not reserved, so that it grows only as fast as the kept blocks are freed.
        self._segment, self._lock = Segment(end, reserve=False), threading.Lock()
        memory = np.frombuffer(SharedMap(self._segment), np.uint8, end)
        self._blocks = {
            slot: memory[offsets[slot] :][:size].view(slot[0]).reshape(heights[slot], n_rows)
            for slot, size in sizes.items()
        }
        self._arrays = [self._blocks[slot][row] for slot, row in places]  # in `convert`'s order
        self._offsets = [offsets[slot] + row * n_rows * slot[0].itemsize for slot, row in places]

    def write(self, row: int, arrays: Iterator[NDArray[Any]]) -> None:
        """Takes as many arrays as it has. Raises TypeError if one is of another kind."""
        self._segment.check_room()
        with self._lock:  # the kernel takes one write at a time, and the others would spin
            for array, offset in zip(self._arrays, self._offsets, strict=True):
                values = next(arrays).astype(array.dtype, "C", "same_kind", copy=False)
                self._segment.write(values.view(np.uint8).data, offset + row * array.itemsize)

    def finish(self, index: Any) -> Any:
        arrays, names = iter(self._arrays), list[str]()
        plain: dict[np.dtype[Any], list[int]] = {}
        blocks = []
        for column in self._columns:
            own = [next(arrays) for _ in _slots(column)]
            for position in range(column.width):
                if _is_plain(column):
                    plain.setdefault(column.dtype, []).append(len(names))
                else:
                    wrapped = _wrap(column, *own[position :: column.width])
                    blocks.append((wrapped, np.array([len(names)])))
                names.append(column.name if column.width == 1 else f"{column.name}_{position}")
        blocks += [(self._blocks[dtype, True], np.array(at)) for dtype, at in plain.items()]
        labels = pd.Index(names if len(set(names)) == len(names) else unique_names(names))
        return frame_of_blocks(blocks, index, labels)


def _is_plain(column: Column) -> bool:
    return column.kind != "text" and not column.masked


def _slots(column: Column) -> Iterator[tuple[np.dtype[Any], bool]]:
    yield from [(column.dtype, _is_plain(column))] * column.width
    yield from [(np.dtype(bool), False)] * (column.width * column.masked)


def _wrap(column: Column, values: NDArray[Any], missing: NDArray[Any] | None = None) -> Any:
    if missing is None:
        return pd.Categorical.from_codes(values, dtype=column.levels, validate=False)
    masked = pd.arrays.BooleanArray if column.kind == "boolean" else pd.arrays.IntegerArray
    return masked(values, missing)
