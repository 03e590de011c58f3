"""Finds the data in a task graph: `from_pandas` and `from_array` leave their partitions there."""

from collections.abc import Mapping
from typing import Any

from dask.task_spec import DataNode

from shmtune.workers.cluster.tables import nbytes_of

LITERAL_BYTES = 4 << 10  # a larger value is data


def lowered(collection: Any) -> Any:
    """With one task a block of rows, and none fused with the data that it reads."""
    if hasattr(type(collection), "divisions"):
        return collection.optimize(fuse=False)
    if hasattr(type(collection), "rechunk"):
        return collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return collection


def literals_of(graph: Mapping[Any, Any]) -> dict[Any, Any]:
    values = {
        key: node.value if isinstance(node, DataNode) else node for key, node in graph.items()
    }
    return {
        key: value
        for key, value in values.items()
        if hasattr(type(value), "shape") and nbytes_of(value) > LITERAL_BYTES
    }
