"""Compiles the kernels of LightGBM's rules ahead of their use."""


def compile_kernels() -> None:
    """Compile or load every entry. There are none yet."""
