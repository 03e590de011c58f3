"""Which processes can share memory: those that may open each other's descriptors in /proc."""

import os

from shmtune.memory.usage import read

_CREDENTIALS = ("Uid:", "Gid:", "CapEff:", "CapPrm:")


def host_key() -> str:
    """Equal where the kernel, the process numbers and all that its access check reads are equal.

    A name or an address says neither: containers on one machine may share both and no memory.
    """
    status = read("/proc/self/status").splitlines()
    return " ".join(
        [
            read("/proc/sys/kernel/random/boot_id"),
            os.readlink("/proc/self/ns/pid"),
            os.readlink("/proc/self/ns/user"),
            read("/proc/self/attr/current"),  # the SELinux or AppArmor label
            *(line for line in status if line.startswith(_CREDENTIALS)),
        ]
    )
