"""Defines the interface of a vector that many workers add to, and its default in shared memory."""

import operator
import os
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.lib import format as npy
from numpy.lib.array_utils import byte_bounds
from numpy.typing import ArrayLike, DTypeLike, NDArray

from shmtune._native import store_push
from shmtune.memory.segment import MapIndex, empty
from shmtune.memory.store.contract import check_store
from shmtune.memory.store.keys import Keys, checked_deltas, checked_keys

_DTYPES = tuple(map(np.dtype, ("float32", "float64", "int32", "int64")))
_BLOCK = 1 << 18  # values pushed or loaded at a time, so a long range costs no private memory


class ParameterStore(ABC):
    """The interface of a vector that many workers read and add to.

    Subclass it and write `pull` and `push` to keep a model's weights where you like, then run
    `ParameterStore.check` on it. A new store holds zeros. Its keys run from 0 to its size less
    one, and several threads may call both methods at once.

    Examples
    --------
    >>> import threading
    >>> import numpy as np
    >>> from shmtune import ParameterStore
    >>> class LockedStore(ParameterStore):
    ...     def __init__(self, size, dtype):
    ...         self.values, self.lock = np.zeros(size, dtype), threading.Lock()
    ...     def indices(self, keys):
    ...         if isinstance(keys, slice):
    ...             stop = len(self.values) if keys.stop is None else keys.stop
    ...             keys = range(keys.start or 0, stop, keys.step or 1)
    ...         keys = np.asarray(keys, np.int64)
    ...         if ((keys < 0) | (keys >= len(self.values))).any():
    ...             raise IndexError("A key is out of range.")
    ...         return keys
    ...     def pull(self, keys):
    ...         with self.lock:
    ...             return self.values[self.indices(keys)]
    ...     def push(self, keys, deltas):
    ...         with self.lock:
    ...             np.add.at(self.values, self.indices(keys), deltas)
    >>> ParameterStore.check(LockedStore)
    """

    @abstractmethod
    def pull(self, keys: Keys) -> NDArray[Any]:
        """Return a new array of the values at `keys`, in their order.

        Parameters
        ----------
        keys : array-like of int, or slice
            Raises IndexError if one is negative or past the end. A slice is never cut to fit.
        """

    @abstractmethod
    def push(self, keys: Keys, deltas: ArrayLike) -> None:
        """Add `deltas` to the values at `keys`, atomically per value, so that none is lost.

        Parameters
        ----------
        keys : array-like of int, or slice
            As in `pull`. A repeated key gets each of its deltas.
        deltas : array-like
            One per key, else ValueError. A push that raises has changed nothing.
        """

    @staticmethod
    def check(make_store: Callable[[int, np.dtype[Any]], "ParameterStore"]) -> None:
        """Run the contract suite on a kind of store. It needs no test framework.

        Parameters
        ----------
        make_store : callable
            `make_store(size, dtype)` returns a new store. A class will often do.

        Raises
        ------
        AssertionError
            Lists every rule that the store breaks.

        Examples
        --------
        >>> from shmtune import ParameterStore, SharedParameterStore
        >>> ParameterStore.check(SharedParameterStore)
        """
        check_store(make_store)

    def __sklearn_clone__(self) -> Self:
        # scikit-learn would take a deep copy, and the copy of a client talks to the same server.
        raise TypeError(
            f"An estimator that holds a {type(self).__name__} cannot be cloned, as searches and "
            "cross-validation do: the clones could train on each other's weights. Pass as `store` "
            "a class or function that makes a new store from (size, dtype)."
        )


class SharedParameterStore(ParameterStore):
    """A `ParameterStore` in shared memory, with no lock.

    In a `Pool` it travels by reference, and everyone sees everyone's pushes. `pickle` and
    `copy.deepcopy` give an independent copy, and scikit-learn's `clone` a new store of zeros.

    Parameters
    ----------
    size : int
        How many values. All start at zero.
    dtype : {"float64", "float32", "int64", "int32"}, default="float64"

    Examples
    --------
    >>> from shmtune import SharedParameterStore
    >>> store = SharedParameterStore(5, "float32")
    >>> store.push([1, 3, 1], [0.5, 2.0, 0.25])
    >>> store.pull(slice(0, 4)).tolist()
    [0.0, 0.75, 0.0, 2.0]
    """

    def __init__(self, size: int, dtype: DTypeLike = "float64") -> None:
        if operator.index(size) < 0:
            raise ValueError(f"A store cannot have {size} values. Give a size of 0 or more.")
        if np.dtype(dtype) not in _DTYPES:
            raise TypeError(
                f"A store cannot add {np.dtype(dtype)} atomically. "
                "Use float32, float64, int32 or int64."
            )
        self._values = empty(size, dtype)

    @property
    def size(self) -> int:
        """How many values it holds."""
        return len(self._values)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its values."""
        return self._values.dtype

    def pull(self, keys: Keys) -> NDArray[Any]:
        """Return a new array of the values at `keys`, as `ParameterStore.pull` describes."""
        keys = checked_keys(keys, self.size)
        if isinstance(keys, range):
            return self._values[keys.start :: keys.step][: len(keys)].copy()
        return self._values.take(keys)

    def push(self, keys: Keys, deltas: ArrayLike) -> None:
        """Add `deltas`, or one number for all `keys`, as `ParameterStore.push` describes."""
        keys = checked_keys(keys, self.size)
        deltas = checked_deltas(deltas, len(keys), self.dtype)
        for start in range(0, len(keys), _BLOCK):
            some = keys[start : start + _BLOCK]
            if isinstance(some, range):
                some = np.arange(some.start, some.stop, some.step)
            store_push(
                self._values,
                self.dtype.kind,
                np.require(some, np.int64, ["C", "A"]),
                np.require(deltas[start : start + _BLOCK], self.dtype, ["C", "A"]),
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the values in `.npy` format. `path` is its old self or the whole new file, always.

        Parameters
        ----------
        path : str or path-like
            Used as it is, with no suffix added.

        Examples
        --------
        >>> import tempfile
        >>> from shmtune import SharedParameterStore
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     SharedParameterStore(3).save(f"{folder}/weights.npy")
        ...     SharedParameterStore.load(f"{folder}/weights.npy")
        SharedParameterStore(3, 'float64')
        """
        target = Path(path).resolve()
        if target.is_dir() or not target.parent.is_dir():
            kind = IsADirectoryError if target.is_dir() else FileNotFoundError
            raise kind(f"Cannot save to {path}. Name a file in a folder that exists.")
        draft = target.with_name(f".{uuid.uuid4().hex}.part")
        try:
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(self._values))
                # The kernel may copy bytewise, and so catch a value halfway through a push.
                for start in range(0, self.size, _BLOCK):
                    file.write(self._values[start : start + _BLOCK].copy().data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a one-dimensional `.npy` file into a new store. See `save` for an example.

        Parameters
        ----------
        path : str or path-like
        """
        try:
            saved = npy.open_memmap(path, mode="r")
        except ValueError as error:
            raise ValueError(f"{path} is not a whole .npy file of numbers: {error}") from error
        if saved.ndim != 1:
            raise ValueError(f"{path} has shape {saved.shape}. Save a store's values as a vector.")
        store = cls(len(saved), saved.dtype.newbyteorder("="))
        store._values[:] = saved
        return store

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.size}, {self.dtype.name!r})"

    def __sklearn_clone__(self) -> Self:
        return type(self)(self.size, self.dtype)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        values = self._values
        if not MapIndex().find(*byte_bounds(values)):  # it came by value, or copy-on-write
            self._values = empty(len(values), values.dtype)
            self._values[:] = values


def values_in_place(store: ParameterStore) -> NDArray[Any] | None:
    """Return the store's own array, or None if that would go around its `pull` and `push`."""
    return store._values if type(store) is SharedParameterStore else None
