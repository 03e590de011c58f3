"""Tells which modules belong to an installed library, and to which build of it."""

import base64
import csv
import hashlib
import importlib.machinery
import importlib.metadata
import importlib.util
import os
import re
import sys
import sysconfig
from contextlib import suppress
from functools import cache
from pathlib import Path

import xxhash

# Stands for shmtune's own models, such as `HogwildClassifier`. Checkpoints hold it, so it changes
# only when a release changes what those models compute.
MODELS_REVISION = "e87ca9f9da3388e3"
_MODELS_REQUIRE = "numba", "numpy", "scikit-learn", "scipy"


def library_version(module: str) -> str | None:
    """Return the build of the library that a module belongs to.

    The user's own modules give None, editable installs included, since their code can change.
    """
    package = module.partition(".")[0]
    if package == "__main__":
        return None
    if package == "builtins":
        return "builtins"
    if package == "shmtune":
        return MODELS_REVISION
    return _installed_version(package, _locations(package))


def compiled_content(module: str) -> str | None:
    """Return a hash of an extension module's file, or None for any other module.

    Its functions have no code to read.
    """
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    if not file.endswith(tuple(importlib.machinery.EXTENSION_SUFFIXES)):
        return None
    return xxhash.xxh3_128_hexdigest(Path(file).read_bytes())


@cache
def requirements(package: str) -> dict[str, str]:
    """Return the versions of the distributions that a library requires, directly or in turn."""
    names = [record.parent.name.partition("-")[0] for record, _ in _installed_files(package)]
    pending, versions = list(_MODELS_REQUIRE if package == "shmtune" else names), {}
    while pending:
        name = re.sub(r"[-_.]+", "-", pending.pop()).lower()
        if name not in versions and (found := _distribution(name)):
            versions[name], required = found
            pending += required
    return versions


@cache
def edited_files(package: str) -> dict[str, str]:
    """Return a hash of each of a library's source files that differs from what was installed.

    Only files that were written after the installer's list, or have another size, are read.
    """
    edited = {}
    for record, lines in _installed_files(package):
        installed, folder = record.stat().st_mtime_ns, str(record.parents[1])
        for name, recorded, size in (row for row in csv.reader(lines) if len(row) == 3):
            if name.endswith(".py") and recorded.startswith("sha256="):
                with suppress(OSError):  # some images delete the tests
                    status = os.stat(f"{folder}/{name}")
                    if status.st_mtime_ns > installed or str(status.st_size) != size:
                        digest = hashlib.sha256(Path(folder, name).read_bytes()).digest()
                        now = base64.urlsafe_b64encode(digest).decode().rstrip("=")
                        if recorded not in (f"sha256={now}", f"sha256={digest.hex()}"):
                            edited[name] = now
    return edited


@cache
def _distribution(name: str) -> tuple[str, list[str]] | None:
    """Return its version and the names of what it always requires, or None if it is missing."""
    try:
        metadata = importlib.metadata.metadata(name)
    except importlib.metadata.PackageNotFoundError:
        return None
    always = [line for line in metadata.get_all("Requires-Dist") or () if "extra ==" not in line]
    return metadata["Version"], [re.split(r"[^\w.-]", line)[0] for line in always]


def _installed_files(package: str) -> list[tuple[Path, list[str]]]:
    if package == "shmtune" or package in sys.stdlib_module_names:
        return []
    return [found for place in _locations(package) for found in _records(Path(place))]


def _locations(package: str) -> tuple[str, ...]:
    """The package's folders or the module's file, found without importing it."""
    if package in sys.modules:
        spec = getattr(sys.modules[package], "__spec__", None)
    else:
        spec = importlib.util.find_spec(package) if package else None
    if spec is None:
        return ()
    return tuple(spec.submodule_search_locations or filter(None, [spec.origin]))


@cache
def _installed_version(package: str, locations: tuple[str, ...]) -> str | None:
    versions = [_version_at(package, Path(location)) for location in locations]
    return " ".join(filter(None, versions)) if versions and all(versions) else None


def _version_at(package: str, location: Path) -> str | None:
    in_python = location.is_relative_to(sysconfig.get_path("stdlib"))
    if str(location) in ("built-in", "frozen") or (
        in_python and package in sys.stdlib_module_names
    ):
        return sys.implementation.cache_tag
    if builds := _recorded_builds(location):
        return " ".join(builds)
    if location.parent.name in ("site-packages", "dist-packages"):
        # System packages come without a list of their files.
        names = importlib.metadata.packages_distributions().get(package, [])
        return " ".join(importlib.metadata.version(name) for name in sorted(names)) or None
    return None


def _recorded_builds(location: Path) -> list[str]:
    """The distributions that installed `location`, each with a hash of its files' hashes.

    The hash tells two builds of one version apart, as when users reinstall their own package.
    """
    hashes = ((record, "\n".join(lines).encode()) for record, lines in _records(location))
    return [f"{record.parent.stem}+{xxhash.xxh3_64_hexdigest(text)}" for record, text in hashes]


@cache
def _records(location: Path) -> list[tuple[Path, list[str]]]:
    """Return each installer's list that names files in `location`, with the lines that do."""
    records = []
    starts = f"{location.name}/", f"{location.name},"
    for record in sorted(location.parent.glob("*.dist-info/RECORD")):
        text = record.read_text(errors="replace")
        if location.name in text:
            lines = [line for line in text.splitlines() if line.startswith(starts)]
            if files := sorted(line for line in lines if "__pycache__" not in line):
                records.append((record, files))
    return records
