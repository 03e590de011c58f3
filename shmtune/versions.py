"""Reads a library's version, for the code that has to follow what differs between them."""

from types import ModuleType


def version_of(library: ModuleType) -> tuple[int, int]:
    """Return the major and the minor version, such as (1, 6) for "1.6.1" or "1.6.dev0"."""
    major, minor = library.__version__.split(".")[:2]
    return int(major), int(minor)
