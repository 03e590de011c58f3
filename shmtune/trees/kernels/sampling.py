"""Begins a tree of a forest with the draws that NumPy's `RandomState` makes from its seed."""

from typing import Any

import numpy as np

from shmtune.compiled.jit import inlined, kernel
from shmtune.trees.kernels.lanes import LANES, bit_length, load, store, where
from shmtune.trees.kernels.state import LOW, RAND_MAX, TWISTER_WORDS


@kernel
def _twist(work: Any) -> None:
    """Set `work.tempered` to the Mersenne Twister's next numbers.

    The new words are also written behind the state, so that no index has to wrap around.
    """
    state, tempered = work.twister, work.tempered
    for i in range(0, TWISTER_WORDS, LANES):
        joined = load(state, i) & 0x80000000 | load(state, i + 1) & 0x7FFFFFFF
        words = load(state, i + 397) ^ joined >> 1
        words = where(joined & 1 == 1, words ^ 0x9908B0DF, words)
        store(state, i, words)
        store(state, i + TWISTER_WORDS, words)
        words = words ^ words >> 11
        words = words ^ words << 7 & 0x9D2C5680
        words = words ^ words << 15 & 0xEFC60000
        store(tempered, i, words ^ words >> 18)


@inlined
def _start(work: Any, seed: int) -> None:
    state = work.twister
    for i in range(TWISTER_WORDS):
        state[i], seed = seed, 1812433253 * (seed ^ seed >> 30) + i + 1 & LOW
    _twist(work)


@inlined
def _draw_evenly(work: Any) -> None:
    """Count the rows of `randint`, which drops the numbers whose low bits are too large."""
    weights, order, tempered, n_train = work.weights, work.order, work.tempered, work.n_train
    mask, n_wanted = (1 << bit_length(n_train - 1)) - 1, work.n_draws
    while True:
        for i in range(TWISTER_WORDS):
            number = tempered[i] & mask
            counts = np.int64((number < n_train) & (n_wanted > 0))
            weights[order[number >> 1 - counts]] += counts
            n_wanted -= counts
        if not n_wanted:
            return
        _twist(work)


@inlined
def _draw_by_chances(work: Any) -> None:
    """Count the rows of `choice`, which looks uniform numbers up among the running chances."""
    weights, order, tempered, chances = work.weights, work.order, work.tempered, work.chances
    i = 0
    for _ in range(work.n_draws):
        if i == TWISTER_WORDS:
            _twist(work)
            i = 0
        uniform = ((tempered[i] & LOW) >> 5 << 26 | (tempered[i + 1] & LOW) >> 6) * 2.0**-53
        place, span, i = 0, work.n_train, i + 2
        while span > 1:
            half = span >> 1
            place, span = place + half * (chances[place + half - 1] <= uniform), span - half
        weights[order[place]] += 1


@inlined
def sample_rows(work: Any, seed: int) -> int:
    """Weigh the rows by their bootstrap, if there is one. Return the seed of the tree's stream."""
    _start(work, seed)
    first = 0
    while work.tempered[first] & RAND_MAX == RAND_MAX:
        first += 1
    stream = work.tempered[first] & RAND_MAX
    if work.n_draws:
        weights, order = work.weights, work.order
        for place in range(work.n_train):
            weights[order[place]] = 0
        if work.is_uneven:
            _draw_by_chances(work)
        else:
            _draw_evenly(work)
    return stream
