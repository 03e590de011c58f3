"""The structures that Python and the kernels both see."""

from typing import Any

import numpy as np
from numpy import float32, float64, int32, int64, uint8, uint32

from shmtune.trees.kernels.pointers import Struct, pointer_to

POINTS = Struct(
    "SvmPoints",
    n_rows=int64,
    n_columns=int64,
    is_sparse=int64,
    ddot=int64,  # the address of the BLAS function that libsvm calls
    values=[float64],  # row by row
    starts=[int64],  # of each row's values, and then the column of each value, if sparse
    columns=[uint32],
    # The rest is set for training rows only.
    squares=[float64],
    lengths=[float64],
    across=[float64],  # [tile][column][row], or column by column if sparse
    column_starts=[int64],
    column_rows=[uint32],
    has_products=int64,
    products=[float64],  # [row][padded row], summed in any order
)

MATRIX = Struct(
    "SvmMatrix",
    points=[POINTS],
    kind=int64,
    gamma=float64,
    coef0=float64,
    degree=int64,
    diagonal=[float64],
    width=int64,  # of a stored row
    stored=[float32],  # [place][width]
    n_places=int64,
    n_filled=int64,  # so far; places are used again in turn
    place_of=[int64],  # by row, or -1
    row_in=[int64],  # by place
    fewest_filled=int64,  # values, below which a request does not pay for a whole row
    near=[float64],  # one row's products, then the least that its values may be
    high=[float64],  # and the most
    work=int64,  # roughly, the multiplications so far
)

# A variable that may move with its sign is UP, and against it DOWN. A free variable is both.
UP, DOWN, FREE = 1, 2, 3
RUNNING, SOLVED, TIMED_OUT = range(3)
LINE = 16  # stored values in a line of the CPU's cache

# Arrays with an element for each variable, in the order that `active` describes.
BY_SLOT = {
    "pull": float64,  # minus the sign times the gradient
    "ceiling": float64,  # infinite if it may rise, and else minus that
    "gain": float64,  # from a step with the pair's first variable
    "rank": int32,
    "alpha": float64,
    "bound": float64,
    "sign": float64,
    "diagonal": float64,
    "row": uint32,  # of the table
    "variable": uint32,
    "ways": uint8,  # in which it may move; none while it is inactive
}
SOLVER = Struct(
    "SvmSolver",
    matrix=[MATRIX],
    tol=float64,
    shrinking=int64,
    max_iter=int64,
    n_variables=int64,
    n_active=int64,
    **{name: [kind] for name, kind in BY_SLOT.items()},
    n_falling=int64,
    slot_of=[uint32],  # by rank
    first_pull=[float64],  # by variable
    n_rows=int64,  # of the problem; a regression has two variables for each
    rows=[uint32],
    n_lines=int64,
    lines=[int64],  # the first columns of those lines of a stored row that the problem reads
    bounded_pull=[float64],  # by row of the table, the part of its pull from variables at C
    spare=[float32],
    ring=[float32],  # recent rows of the matrix, in the order of slots
    n_ring=int64,
    head=int64,  # offsets in the ring only ever grow
    floor=int64,  # rows before it are gone
    offset_of=[int64],  # by row of the table
    swaps_seen=[int64],  # by row of the table
    n_swaps=int64,  # since the ring was last emptied
    most_swaps=int64,
    swapped=[uint32],  # two slots for each
    n_iter=int64,
    countdown=int64,  # to the next shrinking
    has_unshrunk=int64,
    met_bound=int64,  # whether any step may have depended on C
    rho=float64,
)

SCORED = Struct(
    "SvmScored",
    matrix=[MATRIX],
    points=[POINTS],
    has_measures=int64,
    measures=[float64],  # [training row][row], exact distances or products
    width=int64,  # of a place
    stored=[float64],  # [place][row], kernel values; then a spare place for each of the offsets
    n_places=int64,
    n_filled=int64,  # places are not used again, as every model reads its rows in the same order
    place_of=[int64],  # by training row, or -1
    offsets=[int64],  # in `stored`, of the vectors that are being added
    differences=[float64],  # a value for each column
)

points_at, matrix_at, solver_at, scored_at = map(pointer_to, (POINTS, MATRIX, SOLVER, SCORED))


class Record:
    """One structure, which keeps alive all that it points to."""

    def __init__(self, struct: Struct, /, **fields: Any) -> None:
        self._fields, memory = fields, np.zeros(1, struct.dtype)
        self.address, self.values = memory.ctypes.data, memory[0]
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                if value.dtype != struct.element_dtype(name) or not value.flags.c_contiguous:
                    raise TypeError(f"{name} must be contiguous {struct.element_dtype(name)}")
                value = value.ctypes.data
            self.values[name] = value.address if isinstance(value, Record) else value
