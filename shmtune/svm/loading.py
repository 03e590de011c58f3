"""Compiles the kernels of `SVC` and `SVR` ahead of their use."""

from numba import boolean, float64, int64, uint32

from shmtune.svm.kernels import decisions, probabilities, products, solver, values


def compile_kernels() -> None:
    """Compile or load every entry."""
    vector, table, rows = float64[::1], float64[:, ::1], uint32[::1]
    products.write_measures.compile((int64, int64, boolean, int64, vector, table))
    products.write_squares.compile((int64, vector))
    values.write_diagonal.compile((int64,))
    solver.begin.compile((int64, rows, int64, vector, vector, float64))
    solver.advance.compile((int64, int64, vector))
    decisions.add_decisions.compile((int64, rows, rows, table, int64, int64, rows, table))
    probabilities.fit_sigmoid.compile((vector, int64, vector))
    probabilities.couple.compile((table, table, table, table, table))
