"""Names the machine code that a file compiles to, by the sources and the CPU that it depends on."""

import hashlib
import os
import re
import sys
from functools import cache
from pathlib import Path

import numba
from llvmlite import binding
from numba.core import codegen

PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from shmtune(\S*) import (\([^)]*|.*)", re.MULTILINE)


@cache
def fingerprint(path: Path) -> str:
    """Hash the file, all files of ours that it imports at its top, the compiler and the CPU."""
    digest = hashlib.sha256()
    for source in sorted(_sources(path)):
        digest.update(source.read_bytes())
    host = binding.get_host_cpu_name(), codegen.get_host_cpu_features()
    target = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    digest.update(repr((host, target, numba.__version__, sys.version_info[:2])).encode())
    return digest.hexdigest()[:16]


def _sources(path: Path) -> set[Path]:
    found, waiting = set(), [path]
    while waiting:
        if (source := waiting.pop()) not in found:
            found.add(source)
            waiting += _imported(source)
    return found


@cache
def _imported(path: Path) -> list[Path]:
    found = []
    for module, names in _IMPORT.findall(path.read_text("utf-8")):
        place = PACKAGE.joinpath(*module.split("."))
        found += [place.with_suffix(".py"), *(place / f"{n}.py" for n in re.findall(r"\w+", names))]
    return [each for each in found if each.is_file()]
