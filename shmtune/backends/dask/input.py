"""Finds the Dask collections among the arguments of `fit`, and the data inside their graphs."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from dask.base import compute, is_dask_collection
from dask.task_spec import DataNode

from shmtune.backends.dask.tables import nbytes_of

LONGEST = 100  # a longer list is data, not a list of evaluation sets
LITERAL_BYTES = 4 << 10  # a larger value in a graph is data
LARGE = 1 << 20  # bytes in graphs, which should not make a round trip to a cluster


def computed(arguments: Any) -> Any:
    """Compute the collections into this process, all at once so that their rows agree."""
    collections = collections_in(arguments)
    graphs = [dict(lowered(each).__dask_graph__()) for each in collections]
    kinds = {type(node).__name__ for graph in graphs for node in graph.values()}
    nbytes = sum(nbytes_of(value) for graph in graphs for value in literals_of(graph).values())
    scheduler = "threads" if nbytes > LARGE and "Future" not in kinds else None
    with warnings.catch_warnings():  # its advice is to compute them apart
        warnings.filterwarnings("ignore", "Computing mixed collections")
        return with_values(arguments, compute(*collections, scheduler=scheduler))


def is_table(value: object) -> bool:
    """Whether it is a Dask array, frame or series, as opposed to a bag or a delayed value."""
    return is_dask_collection(value) and getattr(value, "ndim", None) in range(1, 64)


def collections_in(value: Any, depth: int = 4) -> list[Any]:
    """Return the collections in a value, and in its dicts, lists and tuples to that depth."""
    found: list[Any] = []
    _mapped(value, found.append, depth)
    return found


def with_values(value: Any, values: Iterable[Any], depth: int = 4) -> Any:
    """Return `value` with these in the places of `collections_in(value)`."""
    remaining = iter(values)
    return _mapped(value, lambda _: next(remaining), depth)


def _mapped(value: Any, change: Callable[[Any], Any], depth: int) -> Any:
    """Whatever holds no collection stays the object that it was."""
    if is_dask_collection(value):
        return change(value)
    if not depth or type(value) not in (dict, list, tuple) or len(value) > LONGEST:
        return value
    items = list(value.values() if type(value) is dict else value)
    changed = [_mapped(item, change, depth - 1) for item in items]
    if all(new is old for new, old in zip(changed, items, strict=True)):
        return value
    return dict(zip(value, changed, strict=True)) if type(value) is dict else type(value)(changed)


def lowered(collection: Any) -> Any:
    """Return it with one task for each block of rows, and none fused with its data."""
    if hasattr(type(collection), "divisions"):
        return collection.optimize(fuse=False)
    if hasattr(type(collection), "rechunk"):
        return collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return collection


def literals_of(graph: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return the data in a task graph, where `from_pandas` and `from_array` leave theirs."""
    values = ((k, node.value if isinstance(node, DataNode) else node) for k, node in graph.items())
    return {k: v for k, v in values if hasattr(type(v), "shape") and nbytes_of(v) > LITERAL_BYTES}
