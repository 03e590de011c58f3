"""Turns an estimator's `store` argument into weights that belong to that estimator alone."""

from typing import Any, NamedTuple

import numpy as np

from shmtune.linear.records import Vector
from shmtune.linear.weights import InPlace, ThroughStore, WeightKeys, Weights
from shmtune.memory.store import ParameterStore, values_in_place


class ModelShape(NamedTuple):
    """Gives a model's size, and where each linear function lies among its weights."""

    functions: int  # 1, or the number of classes if that is over 2
    features: int

    @property
    def size(self) -> int:
        return self.functions * (self.features + 1)

    @property
    def whole(self) -> WeightKeys:
        edge = self.functions * self.features
        return WeightKeys(slice(0, edge), slice(edge, self.size))

    def part(self, k: int) -> WeightKeys:
        first, intercept = k * self.features, self.whole.intercept.start + k
        return WeightKeys(slice(first, first + self.features), slice(intercept, intercept + 1))


class Holding(NamedTuple):
    """Ties a fitted estimator to the weights that it trains on. It is never pickled."""

    argument: Any
    store: ParameterStore | None
    weights: Weights
    coef: Vector | None = None  # as published, to tell if the user has put others in their place
    intercept: Vector | None = None


def hold(argument: Any, shape: ModelShape, dtype: np.dtype[Any]) -> Holding:
    """Return the weights that a `store` argument stands for, having checked size and dtype."""
    if argument is None:
        return Holding(None, None, InPlace(np.zeros(shape.size, dtype)))
    store = argument if isinstance(argument, ParameterStore) else argument(shape.size, dtype)
    if not isinstance(store, ParameterStore):
        raise TypeError(f"`store` made {store!r}. Have it return a subclass of ParameterStore.")
    dtype = _probe(store, shape)
    values = values_in_place(store)
    if values is None:
        return Holding(argument, store, ThroughStore(store, shape.size, dtype))
    return Holding(argument, store, InPlace(values[: shape.size]))


def refuse_used(holding: Holding) -> None:
    """Raise ValueError if the store holds weights, which may be another model's."""
    if holding.store is not None and holding.weights.any():
        raise ValueError(
            f"The {type(holding.store).__name__} holds weights that this estimator did not put "
            "there. Give it a store of zeros, or a function that makes a new one at each call. To "
            "go on from those weights, give the store itself to a new estimator with "
            "warm_start=True."
        )


def _probe(store: ParameterStore, shape: ModelShape) -> np.dtype[Any]:
    """The store's dtype, if it has the room."""
    try:
        dtype = np.asarray(store.pull(np.array([shape.size - 1]))).dtype
    except IndexError as error:
        raise ValueError(
            f"The store is too small. This model needs {shape.size:,} values: {shape.functions} × "
            f"({shape.features:,} features + 1 intercept)."
        ) from error
    if dtype not in (np.float32, np.float64):
        raise TypeError(f"The store holds {dtype}. Make it with float32 or float64.")
    return dtype
