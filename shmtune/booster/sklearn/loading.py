"""Compiles the kernels of the rules of `HistGradientBoosting*` ahead of their use."""


def compile_kernels() -> None:
    """Compile or load every entry. There are none yet."""
