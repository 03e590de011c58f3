"""Builds the C extension. Everything else is in pyproject.toml."""

import sys

from setuptools import Extension, setup

if sys.platform != "linux":
    sys.exit(
        f"shmtune runs on Linux only, and this is {sys.platform}: it shares memory through /proc. "
        "Use WSL on Windows, or a Linux container on macOS."
    )

setup(
    ext_modules=[
        Extension(
            "shmtune._native",
            sources=["native/module.c", "native/ring.c", "native/store.c"],
            depends=["native/ring.h", "native/store.h"],
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            extra_compile_args=["-std=c11", "-Wall", "-Wextra"],
            py_limited_api=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
