"""Fingerprints work whose outcome follows from values in this process alone.

A fingerprint covers the user's code and all the state that it names, but no file, database, clock
or environment. So work is taken to be pure only if it keeps to libraries that compute, and names
none of their ways to the outside.
"""

import re
from typing import Any, NamedTuple

from shmtune.fingerprint.code import is_definition, is_own
from shmtune.fingerprint.hashing import fingerprint
from shmtune.fingerprint.libraries import library_version
from shmtune.fingerprint.reach import Reach

# Packages, with the modules in C behind those of the standard library.
_COMPUTING = re.compile(
    "_?(catboost|imblearn|lightgbm|numpy|pandas|polars|pyarrow|scipy|shmtune|sklearn|xgboost"
    "|abc|bisect|builtins|collections|copy|copyreg|dataclasses|datetime|enum|functools|heapq|html"
    "|itertools|math|numbers|operator|re|statistics|string|types|typing|unicodedata|warnings)"
)
# Names that read or write files, read the clock, draw unseeded numbers, or run text as code.
_OUTSIDE = re.compile(
    r"(?i:read|load|file|open|save|write|store|dump|fetch|^scan_|^sink_|memmap|genfromtxt|source)"
    r"|^to_(csv|excel|feather|hdf|json|parquet|pickle|sql)$"
    r"|^(print|input|eval|exec|globals|__globals__|__import__)$"
    r"|now$|^today$|^(default_rng|Generator|RandomState|SeedSequence|PCG64|MT19937)$"
)
_OUTSIDE_TEXTS = frozenset({"file", "filename", "now", "today"})  # as in `input="filename"`


class Pure(NamedTuple):
    """The fingerprint of some pure work."""

    fingerprint: str
    has_own_code: bool


def fingerprint_if_data(*values: object) -> str | None:
    """Return None unless the values hold their own contents, unlike a path or a lazy document."""

    def visit(value: Any) -> None:
        package = type(value).__module__.partition(".")[0]
        if not _COMPUTING.fullmatch(package) or (is_definition(value) and is_own(value)):
            raise TypeError

    try:
        return fingerprint(*values, visit=visit)
    except TypeError:
        return None


def fingerprint_if_pure(work: object) -> Pure | None:
    """Return None if running the work might depend on more than a fingerprint can cover."""
    reach, modules, names = Reach(), set[str](), set[str]()

    def visit(value: Any) -> None:
        reach.visit(value)
        if not is_definition(value):  # a function in C is no definition, and has a module too
            modules.add(type(value).__module__)
            if callable(value) and isinstance(getattr(value, "__name__", None), str):
                modules.add(getattr(value, "__module__", None) or "builtins")
                names.add(value.__name__)

    try:
        direct = fingerprint(work, visit=visit)
    except TypeError:
        return None
    indirect = reach.rest()
    if not _OUTSIDE_TEXTS.isdisjoint(reach.texts | reach.parameters):
        return None
    libraries = {name for name in modules | reach.modules if library_version(name) is not None}
    packages = {name.partition(".")[0] for name in libraries}
    names |= reach.names | {each.__name__ for each in reach.borrowed.values()}
    if not all(map(_COMPUTING.fullmatch, packages)) or any(map(_OUTSIDE.search, names)):
        return None
    return Pure(fingerprint(direct, indirect), bool(reach.own))
