"""The structures that the kernels share with Python, and the object that keeps their memory."""

import math
from typing import Any

import numpy as np
from numpy import float32, float64, int32, int64, uint8, uint32

from shmtune.trees.kernels.pointers import Struct

LOOK_AHEAD = 8  # rows that are drawn before their turn, so that the cache can fetch them
# The vectors of a batch's `settings`.
STEP, PROX_STEP, DECAY, TOLERANCE, RUNNING = range(5)
N_SETTINGS = 5
# The vectors that a column has in `state`. The last two follow again for each further class.
STEPS_THEN, PROX_THEN, WEIGHT, SUM = range(4)
IN_EVERY_ROW = -1  # in `caught_up`, for a column that never misses more than one step
_CACHE_LINES = 128  # bytes, of the pair of lines that a core fetches at once


def _batch(real: type) -> Struct:
    """Describe eight fits by SAG or SAGA. A field of floats holds vectors, unless it is by row."""
    return Struct(
        f"SagaBatch{real.__name__}",
        n_rows=int64,
        n_columns=int64,
        n_outputs=int64,  # 1 for two classes
        is_sparse=uint8,
        has_ones=uint8,  # so many that it pays to look for them
        is_saga=uint8,
        fits_intercept=uint8,
        intercept_decay=float64,
        values=[real],
        columns=[int32],  # of dense rows, the one list that all of them share
        starts=[int32],  # of sparse rows
        targets=[real],  # by row, the number of its class and its weight
        settings=[float64],
        exp_table=[float64],
        seed=uint32,
        drawn=[int32],  # a ring of the next rows
        n_drawn=int64,
        seen=[uint8],
        n_seen=int64,
        state=[real],
        caught_up=[int32],  # for each column, the step of the epoch to which it is up to date
        intercepts=[real],  # for each class, its value and its sum of gradients
        gradients=[real],  # for each class, of the present row
        memory=[real],  # for each row and class, its last gradient
        previous=[real],  # the weights after the last epoch
        run_starts=[int32],  # of the stretches of an epoch with equal steps
        run_steps=[real],  # for each run, its gradient step and its proximal step
    )


BATCHES = {np.dtype(real): _batch(real) for real in (float64, float32)}

# liblinear's rows come sorted by class, and a row's cost is C times its weight.
ROWS = Struct(
    "LiblinearRows",
    n_rows=int64,
    signs=[float64],  # by row, 1 or -1 for its class
    starts=[int64],
    columns=[int32],
    values=[float64],
    costs=[float64],
    margins=[float64],
    curvatures=[float64],
)

DESCENT = Struct(
    "LiblinearDescent",
    n_rows=int64,
    signs=[float64],
    n_columns=int64,
    starts=[int64],
    rows=[int32],
    values=[float64],
    all_ones=[uint8],  # by column, whether its values need not be read
    costs=[float64],
    odds=[float64],  # by row, e to its margin
    new_odds=[float64],
    slopes=[float64],
    curvatures=[float64],
    moves=[float64],  # by row, how far the proposal would move its margin
    weights=[float64],
    proposal=[float64],
    gradient=[float64],
    diagonal=[float64],
    negative_sums=[float64],  # by column, of cost times value over the rows with the sign -1
    order=[int32],
    n_active=int64,
    twister=[uint32],
    n_used=int64,  # of the twister's numbers
    tolerance=float64,
    inner_tolerance=float64,
    first_violation=float64,
    worst_violation=float64,
    norm=float64,
    n_steps=int64,
    n_idle=int64,  # steps in a row that have changed nothing
)


class Record:
    """One structure, and the arrays that it points to. Kernels are given its `address`."""

    def __init__(self, struct: Struct, **fields: Any) -> None:
        self._struct, self._memory = struct, _zeros((1,), struct.dtype)
        self._arrays: dict[str, Any] = {}
        self.address = self._memory.ctypes.data
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                self._arrays[name] = np.ascontiguousarray(value, struct.element_dtype(name))
                value = self._arrays[name].ctypes.data
            self._memory[name] = value

    def read(self, name: str) -> Any:
        """Return the number that the kernels have left in a field."""
        return self._memory[name][0]

    def allot(self, name: str, *shape: int) -> Any:
        """Point a field at new zeros, and return them."""
        zeros = _zeros(shape, self._struct.element_dtype(name))
        self._arrays[name], self._memory[name] = zeros, zeros.ctypes.data
        return zeros


def _zeros(shape: tuple[int, ...], dtype: Any) -> Any:
    """Return zeros in cache lines of their own, for which no other thread will compete."""
    size = math.prod(shape) * dtype.itemsize
    padded = np.zeros(size + 2 * _CACHE_LINES, uint8)
    return padded[-padded.ctypes.data % _CACHE_LINES :][:size].view(dtype).reshape(shape)
