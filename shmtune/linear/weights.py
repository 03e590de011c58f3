"""Reads and trains a model's weights, either in place or through a store's pull and push.

Either way they lie as `coef_` row by row, then `intercept_`.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from shmtune.linear.hot import hot_table, positions, scratch
from shmtune.linear.records import Rows, Rule, Scratch, Vector
from shmtune.linear.scan import read_only
from shmtune.linear.schedule import PendingPenalty
from shmtune.linear.threads import ThreadGroup
from shmtune.memory.store import ParameterStore

_CHUNK = 1 << 18  # values pulled at a time in a pass over a store

# Given an epoch's rows and some of its blocks, takes their steps and returns the sum of the losses.
Runner = Callable[[Rows, Vector], float]


class Diverged(ValueError):
    """Says that the steps grew without bound, so that the weights are of no use."""


class WeightKeys(NamedTuple):
    """Says where one linear function's weights lie. With several classes, each has its own."""

    coef: slice
    intercept: slice


class InPlace:
    """Trains weights in an array that the kernels write to directly."""

    round_nonzeros = 50_000_000  # per worker, between two chances for Ctrl-C

    def __init__(self, values: Vector) -> None:
        self._values = values

    def read(self) -> Vector:
        return self._values

    def write(self, keys: slice, values: Vector) -> None:
        self._values[keys] = values

    def any(self) -> bool:
        return bool(self._values.any())

    def clear(self) -> None:
        self._values[:] = 0

    def apply_penalty(
        self, part: WeightKeys, pending: PendingPenalty, threads: ThreadGroup
    ) -> bool:
        """Apply the pending penalty to the raw values, and return whether all are finite."""
        raw = self._values[part.coef]
        finite = threads.share(lambda keys: _kernel().apply_penalty(raw[keys], *pending), len(raw))
        return all(finite) and bool(np.isfinite(self._values[part.intercept]))

    def runner(
        self, part: WeightKeys, rule: Rule, rows: Rows, length: int, threads: ThreadGroup
    ) -> Runner:
        raw, bias = self._values[part.coef], self._values[part.intercept]
        hot, longest = hot_table(rows, length, threads.size), _longest(rows.visits)
        scratches = [scratch(hot, length, longest, raw.dtype) for _ in range(threads.size)]

        def run(rows: Rows, blocks: Vector) -> float:
            cursor = np.zeros(1, np.int64)

            def work(own: Scratch) -> float:
                return _kernel().descend(rows, blocks, cursor, rule, raw, bias, own)

            return sum(threads.each(work, scratches))

        return run


class ThroughStore:
    """Trains weights that can be reached only through a store's `pull` and `push`.

    It pushes nothing that is not finite, since no later push could undo that.
    """

    round_nonzeros = 1_000_000

    def __init__(self, store: ParameterStore, size: int, dtype: np.dtype[Any]) -> None:
        self._store, self._all, self._dtype = store, slice(0, size), dtype

    def read(self) -> Vector:
        values = np.empty(self._all.stop, self._dtype)
        for keys in _chunks(self._all):
            values[keys] = self._pull(keys, keys.stop - keys.start)
        values.flags.writeable = False  # the store would never learn of a change to this copy
        return values

    def write(self, keys: slice, values: Vector) -> None:
        """Set values that are zero."""
        for chunk in _chunks(keys):
            some = values[chunk.start - keys.start : chunk.stop - keys.start]
            self._store.push(chunk, some.astype(self._dtype))

    def any(self) -> bool:
        return next(self._nonzeros(self._all), None) is not None

    def clear(self) -> None:
        for keys, values in self._nonzeros(self._all):
            self._store.push(keys, -values)

    def apply_penalty(
        self, part: WeightKeys, pending: PendingPenalty, threads: ThreadGroup
    ) -> bool:
        for keys, raw in self._nonzeros(part.coef):
            weights = raw.copy()
            if not _kernel().apply_penalty(weights, *pending):
                return False
            if pending != PendingPenalty():
                # A raw value can dwarf its weight, so their difference would round the weight away.
                self._store.push(keys, -raw)
                self._store.push(keys, weights)
        return bool(np.isfinite(self._pull(part.intercept, 1)))

    def runner(
        self, part: WeightKeys, rule: Rule, rows: Rows, length: int, threads: ThreadGroup
    ) -> Runner:
        def run(rows: Rows, blocks: Vector) -> float:
            waiting = iter(range(len(blocks)))

            def work(_: int) -> float:
                return sum(self._take(rows, blocks[k : k + 1], rule, part) for k in waiting)

            return sum(threads.each(work, range(threads.size)))

        return run

    def _take(self, rows: Rows, block: Vector, rule: Rule, part: WeightKeys) -> float:
        """Pull the weights that one block touches, take its steps on them, and push the change."""
        small, features, counts = _renumbered(rows, block[0])
        keys = np.append(features.astype(np.int64) + part.coef.start, part.intercept.start)
        pulled = self._pull(keys, len(keys))
        # Others' steps stay unseen for the whole block, so all that it touches twice is hot.
        repeated = np.flatnonzero((counts > 1) & (rule.gain > 1))
        hot = np.full(1 << len(features).bit_length(), -1, small.indices.dtype)
        hot[repeated] = repeated
        own = scratch(hot, len(small.visits), _longest(small.visits), self._dtype)
        values, block = pulled.copy(), block.copy()
        block["first"] = 0
        loss = _kernel().descend(
            small, block, np.zeros(1, np.int64), rule, values[:-1], values[-1:], own
        )
        if not np.isfinite(values).all():
            raise Diverged
        self._store.push(keys, values - pulled)
        return loss

    def _pull(self, keys: slice | Vector, count: int) -> Vector:
        values = np.array(self._store.pull(keys), self._dtype)
        if values.shape != (count,):
            raise ValueError(
                f"{type(self._store).__name__}.pull gave shape {values.shape} for {count} keys. "
                "ParameterStore.check tests a store against its contract."
            )
        return values

    def _nonzeros(self, keys: slice) -> Iterator[tuple[Vector, Vector]]:
        for chunk in _chunks(keys):
            values = self._pull(chunk, chunk.stop - chunk.start)
            if len(found := np.flatnonzero(values)):
                yield found + chunk.start, values[found]


Weights = InPlace | ThroughStore


def _kernel() -> Any:
    """Imported late: a model that only predicts needs no Numba."""
    from shmtune.linear import kernel

    return kernel


def _renumbered(rows: Rows, block: Any) -> tuple[Rows, Vector, Vector]:
    """A block's rows over only the features that it has, those features, and their counts."""
    steps = np.arange(block["first"], block["first"] + block["count"])
    visits = rows.visits[(rows.offset + steps * rows.stride) % len(rows.visits)]
    at, lengths = positions(visits), visits["stop"] - visits["start"]
    features, local, counts = np.unique(rows.indices[at], return_inverse=True, return_counts=True)
    visits["stop"] = np.cumsum(lengths)
    visits["start"] = visits["stop"] - lengths
    indices = read_only(local.astype(rows.indices.dtype))
    return Rows(read_only(rows.data[at]), indices, visits), features, counts


def _longest(visits: Vector) -> int:
    return int((visits["stop"] - visits["start"]).max())


def _chunks(keys: slice) -> Iterator[slice]:
    for start in range(keys.start, keys.stop, _CHUNK):
        yield slice(start, min(start + _CHUNK, keys.stop))
