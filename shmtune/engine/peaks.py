"""The most memory that each process of a search was seen to hold."""

import os

from shmtune.memory.usage import Usage, usage


class Peaks:
    def __init__(self) -> None:
        self.by_process: dict[str, dict[str, int]] = {}

    def look(self, name: str, pid: int) -> int:
        """Take a sample, and return its private bytes."""
        return self.record(name, usage(pid))

    def record(self, name: str, now: Usage) -> int:
        peak = self.by_process.setdefault(name, {"shared": 0, "private": 0})
        peak["shared"] = max(peak["shared"], now.shared)
        peak["private"] = max(peak["private"], now.private)
        return now.private

    def look_at_caller(self) -> int:
        return self.look("caller", os.getpid())
