"""Computes Dask collections for a search that runs on this machine."""

import warnings
from collections.abc import Sequence
from typing import Any

from dask.base import compute

from shmtune.workers.cluster.literals import literals_of, lowered
from shmtune.workers.cluster.tables import nbytes_of

LARGE = 1 << 20  # bytes


def computed(collections: Sequence[Any]) -> Sequence[Any]:
    """All at once, so that their rows agree."""
    with warnings.catch_warnings():  # its advice is to compute them apart
        warnings.filterwarnings("ignore", "Computing mixed collections")
        return compute(*collections, scheduler="threads" if _are_here(collections) else None)


def _are_here(collections: Sequence[Any]) -> bool:
    """Whether their data is in their graphs, which should not make a round trip to a cluster."""
    graphs = [dict(lowered(each).__dask_graph__()) for each in collections]
    kinds = {type(node).__name__ for graph in graphs for node in graph.values()}
    nbytes = sum(nbytes_of(value) for graph in graphs for value in literals_of(graph).values())
    return nbytes > LARGE and "Future" not in kinds
