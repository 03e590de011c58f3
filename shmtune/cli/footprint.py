"""The memory of a process tree, read from /proc."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path


def tree_pss(root: int) -> int:
    """Bytes. PSS divides each shared page among its users, so the sum counts it once."""
    children = defaultdict(list)
    for stat in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # processes come and go
            parent = (stat / "stat").read_bytes().rpartition(b")")[2].split()[1]
            children[int(parent)].append(int(stat.name))
    tree = [root]
    for pid in tree:
        tree.extend(children[pid])
    return sum(map(_pss, tree))


def _pss(pid: int) -> int:
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines():
            if line.startswith("Pss:"):
                return int(line.split()[1]) * 1024
    return 0
