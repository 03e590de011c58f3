"""Moves an object's buffers into shared memory and gives it back as the same type."""

import io
import pickle
from types import FunctionType
from typing import Any, TypeVar

from shmtune.memory.segment import SharedMap
from shmtune.memory.shared_object import Packer, SegmentLayout, is_on_device
from shmtune.records import no_progress

T = TypeVar("T")


def share(obj: T) -> T:
    """Return a copy of `obj` whose buffers are in shared memory, freed when it is collected.

    It takes NumPy arrays, SciPy sparse matrices, pandas and polars frames, and anything picklable
    that contains them. A search uses such buffers where they are, so dropping the original leaves
    one copy of the data. Buffers that are shared already are not copied again. Python objects,
    such as the cells of an object column, stay private. A CuPy array stays on its GPU, in memory
    that a `Pool`'s workers open through CUDA IPC.

    Parameters
    ----------
    obj : object
        The data. It is left as it is.

    Returns
    -------
    object
        Equal to `obj`, and of its type.

    Raises
    ------
    MemoryError
        If the machine or container has no room for the copy.

    Examples
    --------
    >>> import numpy as np
    >>> from shmtune import share
    >>> share(np.arange(3.0))
    array([0., 1., 2.])
    """
    packer = _LocalPacker()
    pickled, pieces = packer.pack(obj)
    layout = SegmentLayout(pieces)
    maps = [memoryview(SharedMap(segment)) for segment in (layout.fill(no_progress), *layout.lent)]
    buffers = [
        maps[segment][offset : offset + nbytes] for segment, offset, nbytes in layout.extents
    ]
    unpickler = _LocalUnpickler(io.BytesIO(pickled), buffers=buffers)
    unpickler.code = packer.code
    return unpickler.load()


class _LocalPacker(Packer):
    """Sets classes and functions aside.

    Unpickling a class of `__main__` where it was defined would replace its methods with copies
    that no longer see the script's globals.
    """

    def __init__(self) -> None:
        super().__init__()
        self.code: list[object] = []
        self._on_device: list[object] = []  # their tickets are good only while they live

    def reducer_override(self, obj: Any) -> Any:
        if is_on_device(obj):
            from shmtune.memory.device import share_array

            self._on_device.append(obj := share_array(obj))
        return super().reducer_override(obj)

    def persistent_id(self, obj: object) -> int | None:
        if not isinstance(obj, (type, FunctionType)):
            return None
        self.code.append(obj)
        return len(self.code) - 1


class _LocalUnpickler(pickle.Unpickler):
    code: list[object]

    def persistent_load(self, index: int) -> Any:
        return self.code[index]
