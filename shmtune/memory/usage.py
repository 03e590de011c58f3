"""How much memory a process holds and how much is left, in bytes and in words.

What is left depends on the control groups, v1 or v2, whose limits bind this process. psutil ignores
them, so `lineage` finds them for any controller.
"""

import errno
import math
import numbers
import os
import re
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path("/")

_UNITS = {"": 1} | {
    prefix + infix: base**power
    for power, prefix in enumerate("kmgtp", start=1)
    for infix, base in (("", 1000), ("i", 1024))
}
_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*([kmgtp]i?|)b?\s*")
_V1_UNLIMITED = 2**62  # v1 spells "no limit" as a number just under 2**63


class Usage(NamedTuple):
    """Resident bytes. A shared page counts in every process that has touched it."""

    shared: int
    private: int


def usage(pid: int) -> Usage:
    """Return what a process holds, or zeros if it is gone. Pages copied on write are private.

    macOS does not tell shared pages from private ones, so there all count as private.
    """
    try:
        held = _process(pid).memory_info()
    except psutil.Error:
        return Usage(0, 0)
    # psutil's "shared" includes the code of libraries.
    shared = 1024 * _field(read(f"/proc/{pid}/status"), "RssShmem:")
    return Usage(shared, held.rss - getattr(held, "shared", 0))


_process = lru_cache(maxsize=512)(psutil.Process)


class Peaks:
    """The most memory that each process was seen to hold, in the form of a search's `memory_`."""

    def __init__(self) -> None:
        self.by_process: dict[str, dict[str, int]] = {}

    def record(self, name: str, now: Usage) -> None:
        """Raise the peaks of the process called `name` to what it holds now."""
        peak = self.by_process.setdefault(name, {"shared": 0, "private": 0})
        peak["shared"] = max(peak["shared"], now.shared)
        peak["private"] = max(peak["private"], now.private)


def parse_bytes(size: int | float | str) -> int:
    """Read a size such as 8_000_000_000, "8GB" or "1.5 GiB". GB is 1000³ bytes and GiB is 1024³."""
    nbytes: float = 0
    if isinstance(size, str):
        if match := _SIZE.fullmatch(size.lower()):
            nbytes = float(match[1]) * _UNITS[match[2]]
    elif isinstance(size, numbers.Real) and not isinstance(size, bool):
        nbytes = size
    if not 1 <= nbytes < math.inf:
        raise ValueError(
            f"{size!r} is not a memory size. "
            "Give a positive number of bytes, or a string such as '8GB' or '1.5 GiB'."
        )
    return round(nbytes)


def parse_limit(limit: int | float | str | None) -> int | None:
    """Read a `memory_limit` argument as whole bytes. An empty one is handed on as it is."""
    return limit and parse_bytes(limit if isinstance(limit, str) else int(limit))  # type: ignore[return-value]


def format_bytes(nbytes: float) -> str:
    """Write a size in decimal units, such as "21.3 GB"."""
    if abs(nbytes) < 999.5:
        return f"{nbytes:.0f} B"
    for prefix in "kMGT":
        nbytes /= 1000
        if abs(nbytes) < 999.95:
            return f"{nbytes:.1f} {prefix}B"
    return f"{nbytes / 1000:.1f} PB"


def free_bytes(root: Path = ROOT) -> int:
    """Return how much more this process can take before the machine or a cgroup runs out."""
    available = psutil.virtual_memory().available
    rooms = [_headroom(group) for group in lineage("memory", root)]
    return max(0, min([available, *(room for room in rooms if room is not None)]))


class Cgroup(NamedTuple):
    """One control group, and the folder that holds its files."""

    version: int
    folder: str

    def read(self, name: str) -> str:
        """Return the text of one of the group's files, or "" if it has none of that name."""
        return read(f"{self.folder}/{name}")


def _headroom(group: Cgroup) -> int | None:
    """Return the bytes left under the cgroup's limit, if it has one.

    The file lists are cache that the kernel drops on demand. They leave out shared memory, which
    the "cache" and "file" totals include.
    """
    if group.version == 2:
        # Above memory.high nothing is killed, but without swap everything crawls.
        texts = (group.read("memory.max"), group.read("memory.high"))
        limits = [int(text) for text in texts if text.isdecimal()]
        if not limits:
            return None
        limit, stat, used = min(limits), group.read("memory.stat"), group.read("memory.current")
        cache = ("active_file ", "inactive_file ")
    else:
        stat = group.read("memory.stat")
        # The hierarchical limit also covers ancestors that a container cannot see.
        limit = _field(stat, "hierarchical_memory_limit ") or int(
            group.read("memory.limit_in_bytes") or _V1_UNLIMITED
        )
        if limit >= _V1_UNLIMITED:
            return None
        used = group.read("memory.usage_in_bytes")
        cache = ("total_active_file ", "total_inactive_file ")
    return limit - int(used or 0) + sum(_field(stat, name) for name in cache)


def lineage(controller: str, root: Path = ROOT) -> list[Cgroup]:
    """Return this process's cgroup for `controller` and its visible ancestors, outermost first."""
    version, path = _membership(controller, root)
    for top, mount_point in _mounts(controller, version, root):
        # A container may be told its path on the host yet have only its own subtree mounted.
        if f"{path}/".startswith(f"{top.rstrip('/')}/"):
            steps = [step for step in path.removeprefix(top).split("/") if step]
            return [
                Cgroup(version, "/".join([f"{root}{mount_point}", *steps[:depth]]))
                for depth in range(len(steps) + 1)
            ]
    return []


def _membership(controller: str, root: Path) -> tuple[int, str]:
    """Return the cgroup's version and path. On a hybrid host, v1 holds the controllers it names."""
    unified = "/"
    for line in read(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            return 1, path
        if not controllers:
            unified = path
    return 2, unified


@cache
def _mounts(controller: str, version: int, root: Path) -> list[tuple[str, str]]:
    """Return the hierarchy's mounts, latest first, each as its top cgroup and its mount point."""
    marker = " - cgroup2 " if version == 2 else " - cgroup "
    mounts = []
    for line in reversed(read(f"{root}/proc/self/mountinfo").splitlines()):
        if marker in line:
            fields = line.split()
            if version == 2 or controller in fields[-1].split(","):
                # mountinfo writes a space or a backslash in octal; systemd's names have the latter.
                top = fields[3].replace(r"\040", " ").replace(r"\134", "\\")
                mounts.append((top, fields[4]))
    return mounts


def read(path: str) -> str:
    """Return the text of a file in /proc or /sys, or "" if the kernel does not offer it."""
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read()).strip()
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise  # the file may well be there, and "" would pass for no limit or no memory
        return ""


def _field(text: str, label: str) -> int:
    """Return the number on the line that starts with `label`, or 0."""
    rest = f"\n{text}".partition(f"\n{label}")[2]
    return int(rest.split(maxsplit=1)[0]) if rest else 0
