"""The memory of a process tree, read from /proc."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def tree_pss(root: int) -> int:
    """Bytes. PSS divides each shared page among its users, so the sum counts it once.

    It misses segments that are held but not mapped at the moment, so those count in full.
    """
    children = defaultdict(list)
    for stat in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # processes come and go
            parent = (stat / "stat").read_bytes().rpartition(b")")[2].split()[1]
            children[int(parent)].append(int(stat.name))
    tree = [root]
    for pid in tree:
        tree.extend(children[pid])
    total, mapped = map(sum, zip(*map(_pss, tree), strict=True))
    held = {file: size for pid in tree for file, size in _segments(pid)}
    return total + max(0, sum(held.values()) - mapped)


def _pss(pid: int) -> tuple[int, int]:
    """All of it, and the part that is shared memory."""
    with suppress(OSError):
        text = Path(f"/proc/{pid}/smaps_rollup").read_text()
        sizes = dict(re.findall(r"^(Pss|Pss_Shmem):\s+(\d+)", text, re.MULTILINE))
        return 1024 * int(sizes.get("Pss", 0)), 1024 * int(sizes.get("Pss_Shmem", 0))
    return 0, 0


def _segments(pid: int) -> Iterator[tuple[tuple[int, int], int]]:
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                if str(link.readlink()).startswith(("/dev/shm/", "/memfd:")):
                    status = link.stat()
                    yield (status.st_dev, status.st_ino), status.st_size
