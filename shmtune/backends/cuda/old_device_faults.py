"""Tells a GPU's faults from their words, as each library has exceptions of its own."""

import re

# CuPy's and PyTorch's pools, the CUDA runtime and driver, XGBoost, cuML's RMM, and cuBLAS.
_NO_MEMORY = re.compile(
    r"OutOfMemoryError|cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY"
    r"|Memory allocation error on worker|CUDA.{0,40}out of memory|bad_alloc: out_of_memory"
    r"|CU[A-Z]+_STATUS_ALLOC_FAILED"
)
_ANY = re.compile(r"cudaError[A-Z]|CUDA_ERROR_|CUDA error")


def is_out_of_device_memory(error: str) -> bool:
    return _NO_MEMORY.search(error) is not None


def may_spoil_context(error: str) -> bool:
    """After some CUDA errors, every later call in that process fails too."""
    return _ANY.search(error) is not None
