"""Finds the control groups, v1 or v2, whose limits bind this process."""

import errno
import os
from pathlib import Path
from typing import NamedTuple

ROOT = Path("/")


class Cgroup(NamedTuple):
    version: int
    folder: str

    def read(self, name: str) -> str:
        return read(f"{self.folder}/{name}")


def read(path: str) -> str:
    """The text of a file in /proc or /sys, or "" if the kernel does not offer it."""
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read()).strip()
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise  # the file may well be there, and "" would pass for no limit or no memory
        return ""


def lineage(controller: str, root: Path = ROOT) -> list[Cgroup]:
    """This process's cgroup for `controller` and every ancestor in sight, outermost first."""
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
    """The version and path of the cgroup. On a hybrid host, v1 holds the controllers it names."""
    unified = "/"
    for line in read(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            return 1, path
        if not controllers:
            unified = path
    return 2, unified


def _mounts(controller: str, version: int, root: Path) -> list[tuple[str, str]]:
    """Each mount of the hierarchy, latest first, as the cgroup at its top and its mount point."""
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
