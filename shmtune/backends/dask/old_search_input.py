"""Finds the Dask collections among the arguments of `fit`. Imports Dask only if there are any."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

from shmtune.folds.fitting import final_step

Arguments = tuple[Any, Any, dict[str, Any]]  # of `fit`: X, y and the other parameters

_LONGEST = 100  # a longer list is data, not a list of evaluation sets


def is_collection(value: object) -> bool:
    base = sys.modules.get("dask.base")
    return base is not None and bool(base.is_dask_collection(value))


def is_table(value: object) -> bool:
    """A Dask array, frame or series, as opposed to a bag or a delayed value."""
    return is_collection(value) and getattr(value, "ndim", None) in range(1, 64)


def trains_across_workers(estimator: Any) -> bool:
    module = sys.modules.get("xgboost.dask")
    return module is not None and isinstance(final_step(estimator), module.DaskScikitLearnBase)


def in_this_process(arguments: Arguments) -> Arguments:
    if not (collections := collections_in(arguments)):
        return arguments
    from shmtune.search.cluster.local import computed

    return with_values(arguments, computed(collections))


def collections_in(value: Any, depth: int = 4) -> list[Any]:
    found: list[Any] = []
    _mapped(value, found.append, depth)
    return found


def with_values(value: Any, values: Iterable[Any], depth: int = 4) -> Any:
    """`value` with these in the places of `collections_in(value)`."""
    remaining = iter(values)
    return _mapped(value, lambda _: next(remaining), depth)


def _mapped(value: Any, change: Callable[[Any], Any], depth: int) -> Any:
    """Whatever holds no collection stays the object that it was."""
    if is_collection(value):
        return change(value)
    if not depth or type(value) not in (dict, list, tuple) or len(value) > _LONGEST:
        return value
    items = list(value.values() if type(value) is dict else value)
    changed = [_mapped(item, change, depth - 1) for item in items]
    if all(new is old for new, old in zip(changed, items, strict=True)):
        return value
    return dict(zip(value, changed, strict=True)) if type(value) is dict else type(value)(changed)
