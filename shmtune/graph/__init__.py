"""Batches of k-hop neighbourhoods, sampled by workers from one shared graph."""

from shmtune.graph.loader import NeighborLoader

__all__ = ["NeighborLoader"]
