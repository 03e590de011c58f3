"""Tells a checkpoint whether a value is the one that it saw in an earlier run."""

from shmtune.fingerprint.hashing import fingerprint

__all__ = ["fingerprint"]
