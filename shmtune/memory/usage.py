"""How much memory a process holds and how much is left, in bytes and in words."""

import math
import numbers
import re
from pathlib import Path
from typing import NamedTuple

from shmtune.memory.cgroups import ROOT, Cgroup, lineage, read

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
    """What a process holds now, or zeros if it is gone. Pages copied on write are private."""
    status = read(f"/proc/{pid}/status")
    return Usage(1024 * _field(status, "RssShmem:"), 1024 * _field(status, "RssAnon:"))


class Peaks:
    """The most memory that each process was seen to hold, in the form of a search's `memory_`."""

    def __init__(self) -> None:
        self.by_process: dict[str, dict[str, int]] = {}

    def record(self, name: str, now: Usage) -> None:
        peak = self.by_process.setdefault(name, {"shared": 0, "private": 0})
        peak["shared"] = max(peak["shared"], now.shared)
        peak["private"] = max(peak["private"], now.private)


def free_bytes(root: Path = ROOT) -> int:
    """How much more this process can take before the machine or one of its cgroups runs out."""
    available = 1024 * _field(read(f"{root}/proc/meminfo"), "MemAvailable:")
    rooms = [_headroom(group) for group in lineage("memory", root)]
    return max(0, min([available, *(room for room in rooms if room is not None)]))


def _headroom(group: Cgroup) -> int | None:
    """Bytes under the cgroup's limit, if it has one.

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


def _field(text: str, label: str) -> int:
    """The number on the line that starts with `label`, or 0."""
    rest = f"\n{text}".partition(f"\n{label}")[2]
    return int(rest.split(maxsplit=1)[0]) if rest else 0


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


def format_bytes(nbytes: float) -> str:
    """Write a size in decimal units, such as "21.3 GB"."""
    if abs(nbytes) < 999.5:
        return f"{nbytes:.0f} B"
    for prefix in "kMGT":
        nbytes /= 1000
        if abs(nbytes) < 999.95:
            return f"{nbytes:.1f} {prefix}B"
    return f"{nbytes / 1000:.1f} PB"
