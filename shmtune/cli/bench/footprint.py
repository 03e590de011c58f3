"""The memory of a process tree."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from shmtune.memory.usage import read


def tree_pss(root: int) -> int:
    """Bytes. PSS divides each shared page among its users, so the sum counts it once.

    It misses segments that are held but not mapped at the moment, so those count in full. Only
    Linux has it: elsewhere, a shared page counts in every process that has touched it.
    """
    try:
        tree = [top := psutil.Process(root), *top.children(recursive=True)]
    except psutil.Error:  # processes come and go
        return 0
    total, mapped = map(sum, zip(*map(_pss, tree), strict=True))
    held = {file: size for process in tree for file, size in _segments(process.pid)}
    return total + max(0, sum(held.values()) - mapped)


def _pss(process: psutil.Process) -> tuple[int, int]:
    """All of it, and the part that is shared memory, which psutil does not tell."""
    if text := read(f"/proc/{process.pid}/smaps_rollup"):
        sizes = dict(re.findall(r"^(Pss|Pss_Shmem):\s+(\d+)", text, re.MULTILINE))
        return 1024 * int(sizes.get("Pss", 0)), 1024 * int(sizes.get("Pss_Shmem", 0))
    with suppress(psutil.Error):
        return process.memory_info().rss, 0
    return 0, 0


def _segments(pid: int) -> Iterator[tuple[tuple[int, int], int]]:
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                if str(link.readlink()).startswith(("/dev/shm/", "/memfd:")):
                    status = link.stat()
                    yield (status.st_dev, status.st_ino), status.st_size
