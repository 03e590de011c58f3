"""Draws each node's columns for `max_features`, as NumPy's `Generator` on PCG64 would."""

import numpy as np
from numpy.random import Generator

from shmtune.booster.state import Array
from shmtune.compiled.jit import inlined, kernel

# The words of a stream. Each step gives 64 bits, whose upper half is kept for the next draw.
_HIGH, _LOW, _STEP_HIGH, _STEP_LOW, _HAS_KEPT, _KEPT = range(6)
_FACTOR_HIGH, _FACTOR_LOW = np.uint64(0x2360ED051FC65DA4), np.uint64(0x4385DF649FCCF645)
_HALF, _HALF_MASK = np.uint64(32), np.uint64(2**32 - 1)


def stream_of(generator: Generator) -> Array:
    """Return the generator's state in the form that the draws below advance."""
    state = generator.bit_generator.state
    words = *divmod(state["state"]["state"], 2**64), *divmod(state["state"]["inc"], 2**64)
    return np.array([*words, state["has_uint32"], state["uinteger"]], np.uint64)


def generator_of(stream: Array, seed: int) -> Generator:
    """Return the generator with this seed, as it is after the draws that the stream has had."""
    generator = np.random.default_rng(seed)
    state, words = dict(generator.bit_generator.state), stream.tolist()
    state["state"]["state"] = words[_HIGH] << 64 | words[_LOW]
    generator.bit_generator.state = state | {
        "has_uint32": words[_HAS_KEPT],
        "uinteger": words[_KEPT],
    }
    return generator


@kernel
def shuffle(stream: Array, flags: Array) -> None:
    """Shuffle the flags in place."""
    high, low, kept = stream[_HIGH], stream[_LOW], stream[_KEPT]
    has_kept, last, mask = stream[_HAS_KEPT] != 0, len(flags) - 1, 2**32 - 1
    while last > 0:
        while mask >> 1 >= last:
            mask >>= 1
        if has_kept:
            bits = kept
        else:
            high, low = _step(high, low, stream[_STEP_HIGH], stream[_STEP_LOW])
            bits = _bits_of(high, low)
            kept = bits >> _HALF
        has_kept, drawn = not has_kept, int(np.int64(bits)) & mask
        here, there = np.uint64(last), np.uint64(min(drawn, last))  # a rejected draw swaps nothing
        flags[here], flags[there] = flags[there], flags[here]
        last -= drawn <= last
    stream[_HIGH], stream[_LOW], stream[_HAS_KEPT], stream[_KEPT] = high, low, has_kept, kept


@kernel
def choose(stream: Array, n_chosen: int, flags: Array, shuffled: Array) -> None:
    """Flag the places that `choice` would take without replacement, and clear all others."""
    n = len(flags)
    for place in range(n):
        flags[place], shuffled[place] = False, place
    is_large = n > 10_000 and n_chosen > n // 50
    for step in range(n_chosen):
        if is_large:  # the end of a shuffled list
            last = n - 1 - step
            drawn = _draw_up_to(stream, last)
            flags[shuffled[drawn]], shuffled[drawn] = True, shuffled[last]
        else:  # Floyd's algorithm
            last = n - n_chosen + step
            drawn = _draw_up_to(stream, last)
            flags[last if flags[drawn] else drawn] = True
    for last in range(0 if is_large else n_chosen - 1, 0, -1):  # NumPy shuffles what it took
        _draw_up_to(stream, last)


@kernel
def _draw_up_to(stream: Array, last: int) -> int:
    """Draw a number from 0 to `last` by Lemire's method."""
    size = np.uint64(last + 1)
    while last:
        bits = stream[_KEPT]
        if not stream[_HAS_KEPT]:
            high, low = _step(stream[_HIGH], stream[_LOW], stream[_STEP_HIGH], stream[_STEP_LOW])
            bits = _bits_of(high, low)
            stream[_HIGH], stream[_LOW], stream[_KEPT] = high, low, bits >> _HALF
        stream[_HAS_KEPT] ^= np.uint64(1)
        product = (bits & _HALF_MASK) * size
        rest = product & _HALF_MASK
        if rest >= size or rest >= (_HALF_MASK - np.uint64(last)) % size:
            return int(np.int64(product >> _HALF))
    return 0


@inlined
def _bits_of(high: np.uint64, low: np.uint64) -> np.uint64:
    mixed, turn = high ^ low, high >> np.uint64(58)
    return mixed >> turn | mixed << (np.uint64(64) - turn & np.uint64(63))


@inlined
def _step(
    high: np.uint64, low: np.uint64, add_high: np.uint64, add_low: np.uint64
) -> tuple[np.uint64, np.uint64]:
    """Multiply and add in 128 bits."""
    a, b = low >> _HALF, low & _HALF_MASK
    c, d = _FACTOR_LOW >> _HALF, _FACTOR_LOW & _HALF_MASK
    first = a * d + (b * d >> _HALF)
    second = b * c + (first & _HALF_MASK)
    carried = a * c + (first >> _HALF) + (second >> _HALF)
    new_low = low * _FACTOR_LOW + add_low
    new_high = carried + high * _FACTOR_LOW + low * _FACTOR_HIGH + add_high
    return new_high + np.uint64(new_low < add_low), new_low
