"""Samples batches of k-hop neighbourhoods on workers that share one graph."""

from shmtune.graph.loader import NeighborLoader

__all__ = ["NeighborLoader"]
