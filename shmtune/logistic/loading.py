"""Compiles the kernels for logistic regression ahead of their use."""

from numba import float64, int64

from shmtune.logistic.kernels import descent, exponential, saga, trust_region


def compile_kernels() -> None:
    """Compile or load every entry."""
    vector = float64[::1]
    exponential.count_misses.compile((vector, vector))
    saga.run_float64.compile((int64, int64, int64))
    saga.run_float32.compile((int64, int64, int64))
    trust_region.measure_loss.compile((int64, vector))
    trust_region.add_gradient.compile((int64, vector))
    trust_region.add_hessian_product.compile((int64, vector, vector))
    descent.take_step.compile((int64,))
