"""Picks a search's backend from its arguments, without importing one that it will not use."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from shmtune.backends.local import LocalBackend
from shmtune.engine.backend import Backend
from shmtune.estimators import final_step, is_device_parameter, peek_params
from shmtune.folds.problem import Problem
from shmtune.records import Listener
from shmtune.workers.thread import FEW_FULL_COLLECTIONS

Arguments = tuple[Any, Any, dict[str, Any]]  # of `fit`: X, y and the other parameters


class Placement(NamedTuple):
    """A search's backend, and its arguments as the engine is to see them."""

    backend: Backend
    arguments: Arguments  # in host memory; on a cluster, X may be only an outline
    given: tuple[Any, Any] | None  # X and y for a refit and callbacks, if those need other ones
    make_problem: Callable[..., Problem]


@contextmanager
def place(
    search: Any, space: Any, arguments: Arguments, listener: Listener, fits: bool = True
) -> Iterator[Placement]:
    """Recognise a Dask client, Dask collections, CuPy arrays and parameters that name a GPU.

    `space` is the search's grid or distributions. Without `fits`, only a plan will be made. All
    that the backend holds is released at the end.
    """
    with FEW_FULL_COLLECTIONS, ExitStack() as stack:
        placement = Placement(LocalBackend(), arguments, None, Problem)
        in_partitions = _trains_across_workers(search.estimator)
        if search.client is not None or in_partitions:
            from shmtune.backends.dask.backend import on_cluster

            opening = on_cluster(search, arguments, listener, fits, in_partitions)
            placement = Placement(*stack.enter_context(opening), Problem)
        elif _holds(arguments, "dask"):
            from shmtune.backends.dask.input import computed

            placement = placement._replace(arguments=computed(arguments))
        may_ask = _may_ask_for_gpu([search.estimator, space]) or _has_own_strategy(search)
        if may_ask or _holds(placement.arguments, "cupy"):
            from shmtune.backends.cuda.backend import on_gpu

            placement = Placement(*on_gpu(*placement[:3]))
        yield placement


def _trains_across_workers(estimator: Any) -> bool:
    module = sys.modules.get("xgboost.dask")
    return module is not None and isinstance(final_step(estimator), module.DaskScikitLearnBase)


def _holds(value: Any, library: str, depth: int = 4) -> bool:
    """Whether there is a Dask collection or a CuPy array, also in a list such as an `eval_set`."""
    if library not in sys.modules:
        return False
    if type(value) not in (dict, list, tuple):
        is_lazy = library == "dask" and hasattr(type(value), "__dask_graph__")
        return is_lazy or isinstance(value, getattr(sys.modules[library], "ndarray", ()))
    parts = list(value.values()) if type(value) is dict else value
    # A long list is data.
    return (
        depth > 0 and len(parts) <= 100 and any(_holds(each, library, depth - 1) for each in parts)
    )


def _may_ask_for_gpu(value: Any, name: str = "") -> bool:
    """Whether an estimator or a space may set a device to a GPU. The backend finds out for sure."""
    if name.endswith("gpu_id"):  # the one parameter that asks with a number
        return is_device_parameter(name)
    if hasattr(value, "get_params") and not isinstance(value, type):
        value = {key: each for key, each in peek_params(value).items() if is_device_parameter(key)}
    # The choices of scikit-optimize's `Categorical` and of Optuna's `CategoricalDistribution`.
    elif type(value).__module__.startswith(("skopt.", "optuna.")):
        value = getattr(value, "categories", getattr(value, "choices", ()))
    if isinstance(value, Mapping):
        return any(_may_ask_for_gpu(each, str(key)) for key, each in value.items())
    if hasattr(value, "rvs"):  # SciPy's draw numbers, but the user's own may draw anything
        return not type(value).__module__.startswith("scipy.")
    if isinstance(value, np.ndarray):
        value = value.ravel().tolist() if value.dtype.kind in "OUT" else ()
    if isinstance(value, Sequence | Set) and not isinstance(value, str | bytes | range):
        return any(_may_ask_for_gpu(each, name) for each in value if type(each) not in (int, float))
    return is_device_parameter(name) and str(value).lower().startswith(("cuda", "gpu"))


def _has_own_strategy(search: Any) -> bool:
    """Whether a subclass proposes the candidates, which may then be in no space."""
    strategy = getattr(search, "_run_search", None)  # which a call of cross-validation lacks
    return strategy is not None and not strategy.__module__.startswith("shmtune.")
