"""Which modules belong to an installed library, and which build of it."""

import importlib.machinery
import importlib.metadata
import importlib.util
import sys
import sysconfig
from functools import cache
from pathlib import Path

import xxhash


def library_version(module: str) -> str | None:
    """None for the user's own modules, editable installs included: their code can change."""
    package = module.partition(".")[0]
    if package == "__main__":
        return None
    if package == "builtins":
        return "builtins"
    if package == "shmtune":
        return _own_version()
    return _installed_version(package, _locations(package))


def compiled_content(module: str) -> str | None:
    """A hash of the user's own extension module, whose functions have no code to read."""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    if not file.endswith(tuple(importlib.machinery.EXTENSION_SUFFIXES)):
        return None
    return xxhash.xxh3_128_hexdigest(Path(file).read_bytes())


@cache
def _own_version() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return xxhash.xxh3_64_hexdigest(b"".join(source.read_bytes() for source in sources))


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
    builds = []
    starts = f"{location.name}/", f"{location.name},"
    for record in sorted(location.parent.glob("*.dist-info/RECORD")):
        text = record.read_text(errors="replace")
        if location.name in text:
            lines = [line for line in text.splitlines() if line.startswith(starts)]
            if files := sorted(line for line in lines if "__pycache__" not in line):
                digest = xxhash.xxh3_64_hexdigest("\n".join(files).encode())
                builds.append(f"{record.parent.stem}+{digest}")
    return builds
