"""Checks a loader's arguments."""

import numbers
from collections.abc import Iterable, Mapping, Set

import numpy as np
from numpy.typing import ArrayLike

from shmtune.graph.budget import ALL
from shmtune.graph.graph import Ids, id_type


def check_fanouts(fanouts: Iterable[int]) -> tuple[int, ...]:
    """Return the fanouts as a tuple, or raise unless each is a whole number from -1 up."""
    in_order = np.iterable(fanouts) and not isinstance(fanouts, (Set, Mapping))
    listed = tuple(fanouts) if in_order else ()
    if not listed or not all(_is_whole(fanout) and fanout >= ALL for fanout in listed):
        raise ValueError(
            f"fanouts is {fanouts!r}. Give a list with a number of neighbours for each layer, "
            "such as [15, 10, 5]; -1 takes all."
        )
    return tuple(map(int, listed))


def check_batch_size(batch_size: int) -> int:
    """Return the batch size as an int, or raise unless it is a whole number from 1 up."""
    if not _is_whole(batch_size) or batch_size < 1:
        raise ValueError(f"batch_size is {batch_size!r}. Give a whole number, 1 or more.")
    return int(batch_size)


def check_nodes(nodes: ArrayLike, n_nodes: int) -> Ids:
    """Return a new array of distinct node ids, from a list of ids or a boolean mask."""
    ids = np.asarray(nodes)
    if ids.dtype == bool and ids.shape == (n_nodes,):
        ids = np.flatnonzero(ids)
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise ValueError(
            f"nodes has dtype {ids.dtype} and shape {ids.shape}. Give a list of integer ids, or a "
            f"boolean mask with an entry for each of the graph's {n_nodes} nodes."
        )
    rising = np.sort(ids)
    for extreme in (*rising[:1], *rising[-1:]):
        if not 0 <= extreme < n_nodes:
            raise ValueError(f"nodes holds {extreme}, but the graph's are 0 to {n_nodes - 1}.")
    if len(repeated := rising[1:][rising[1:] == rising[:-1]]):
        raise ValueError(f"nodes holds {repeated[0]} more than once. Pass np.unique(nodes).")
    return ids.astype(id_type(n_nodes))


def _is_whole(number: object) -> bool:
    return isinstance(number, numbers.Integral) and not isinstance(number, bool)
