"""Compiles the kernels of the booster and of the tree engine, and keeps them on disk.

    jit         the decorators that make a function a kernel
    program     has LLVM optimise an entry and its kernels once, as one program
    sources     names machine code by the files and the CPU that it depends on
    disk        loads it from Numba's cache
    cache       tells whether kernels are compiled, and compiles them now or in the background

Nothing is imported here, so that planning a search does not load Numba.
"""
