"""`Pool`: any function over any items, on the workers and shared memory that the searches use.

`mapper.py` is the caller's side of a map, and `serving.py` the workers'. `inputs.py` lays the
function and the items in shared memory for them.
"""

import threading
import weakref
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any, Literal, NoReturn, Self, TypeVar

import numpy as np

from shmtune.workers.pool.mapper import Mapper, count_workers
from shmtune.workers.pool.progress import counting

T = TypeVar("T")
R = TypeVar("R")


class Pool:
    """Worker processes that hold one copy of the data between them.

    Use it as a context manager. Objects from `share` travel by reference, and everyone sees
    everyone's writes to them. Other arrays are copied once per map, and writes to them stay in
    the worker.

    Parameters
    ----------
    n_jobs : int or None, default=None
        The number of workers, each with one thread. None is what `joblib.parallel_config` says, or
        else one per usable core. Negative numbers count as in joblib. Where that comes to 1, the
        calling process does the work, on the objects themselves.
    progress : "auto" or bool, default="auto"
        Show each map's progress on stderr. "auto" stays silent for a short map.

    Examples
    --------
    >>> import numpy as np
    >>> from shmtune import Pool, share
    >>> table = share(np.arange(6).reshape(3, 2))
    >>> with Pool(2) as pool:
    ...     pool.map(lambda row: int(table[row].sum()), range(3))
    [1, 5, 9]
    """

    def __init__(
        self, n_jobs: int | None = None, *, progress: bool | Literal["auto"] = "auto"
    ) -> None:
        if not isinstance(progress, bool) and progress != "auto":
            raise ValueError(f"progress is {progress!r}. Give 'auto', True or False.")
        self._progress = progress
        self._mapper = Mapper(count_workers(n_jobs))
        self._turn = threading.RLock() if self._mapper.size else nullcontext()
        self._closed = False
        weakref.finalize(self, self._mapper.close)  # for a pool that is used without `with`

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Call `function` on each item, and return the results in the items' order.

        If the map fails or is interrupted, its other items are stopped and the pool stays usable.

        Parameters
        ----------
        function : callable
            Takes one item. It may be a lambda, a closure or a `functools.partial`.
        items : iterable
            Read to its end before the work starts.

        Returns
        -------
        list

        Raises
        ------
        Exception
            What `function` raised, with a note that names the item.
        RuntimeError
            If a worker died. The message names the item.

        Examples
        --------
        >>> from shmtune import Pool
        >>> with Pool(2) as pool:
        ...     pool.map(abs, [-2, 1])
        [2, 1]
        """
        if not callable(function):
            raise TypeError(f"map takes a function and then the items, not {type(function)} first.")
        # An array travels whole, which is far quicker than as a list of its rows.
        listed: Any = items if type(items) in (range, np.ndarray) else list(items)
        with self._turn:
            self._check_open()
            with counting(self._progress, len(listed)) as advance:
                values = self._mapper.map(function, listed, advance)
            self._mapper.sample()
        return values

    def memory(self) -> dict[str, dict[str, int]]:
        """Return the most memory that each process was seen to hold, as a search's `memory_` does.

        Returns
        -------
        dict
            For "caller", "worker 0" and so on, the resident bytes that are "shared" and "private".
            A shared page counts in each process that has touched it, though it exists once.

        Examples
        --------
        >>> from shmtune import Pool
        >>> with Pool(2) as pool:
        ...     _ = pool.map(abs, [-2, 1])
        ...     sorted(pool.memory())
        ['caller', 'worker 0', 'worker 1']
        """
        if not self._closed:
            self._mapper.sample()
        peaks = self._mapper.peaks.by_process
        # By length first, so that "worker 10" comes after "worker 9".
        return {name: dict(peaks[name]) for name in sorted(sorted(peaks), key=len)}

    def __enter__(self) -> Self:
        with self._turn:
            self._check_open()
            self._mapper.start(self._mapper.size)
        return self

    def __exit__(self, *exception: object) -> None:
        with self._turn:
            self._closed = True
            self._mapper.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Pool belongs to one process, so open another inside the function")

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError("This pool's `with` block has ended. Make a new Pool.")
