"""Builds the C extension. Everything else is in pyproject.toml."""

import sys

from setuptools import Extension, setup

if sys.platform not in ("linux", "darwin"):
    sys.exit(
        f"shmtune runs on Linux and macOS, and this is {sys.platform}. "
        "On Windows, install it in WSL or in a Linux container."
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
