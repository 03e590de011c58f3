"""Tests the rules that every parameter store keeps. Each test is named for its rule."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from typing import Any

import numpy as np

SIZE = 1000
EVERYTHING = slice(0, SIZE)
OUT_OF_RANGE = ([0, SIZE], [0, -1], [0, 2**32], slice(SIZE - 1, SIZE + 1))  # two keys each

Make = Callable[[], Any]


def check_store(make_store: Callable[[int, np.dtype[Any]], Any]) -> None:
    """Run each rule on new stores, and raise one AssertionError that lists all broken ones."""
    broken: dict[str, Exception] = {}
    for rule in RULES:
        for dtype in map(np.dtype, ("float64", "float32")):
            try:
                rule(lambda: make_store(SIZE, dtype))  # noqa: B023 (called at once)
            except Exception as error:
                broken.setdefault(rule.__name__.replace("_", " "), error)
    if broken:
        lines = [f"- {rule}: {type(error).__name__}: {error}" for rule, error in broken.items()]
        heading = f"The store breaks {len(broken)} of {len(RULES)} rules:"
        raise AssertionError("\n".join([heading, *lines])) from next(iter(broken.values()))


def a_new_store_holds_zeros(make: Make) -> None:
    _expect(make().pull(EVERYTHING), np.zeros(SIZE))


def two_stores_are_independent(make: Make) -> None:
    first, second = make(), make()
    first.push(np.array([3]), np.array([1.0]))
    _expect(second.pull(np.array([3])), [0])


def a_push_adds(make: Make) -> None:
    store = make()
    store.push([0, SIZE - 1], [1.5, -2.0])
    store.push(np.array([0, 7], np.int32), np.array([0.25, 4.0], np.float32))
    _expect(store.pull([0, 1, 7, SIZE - 1]), [1.75, 0, 4, -2])


def a_repeated_key_gets_every_delta(make: Make) -> None:
    store = make()
    store.push(np.array([5, 2, 5, 5]), np.array([1.0, 8.0, 2.0, 4.0]))
    _expect(store.pull(np.array([2, 5])), [8, 7])


def a_pull_keeps_the_order_of_its_keys(make: Make) -> None:
    _expect(_counting(make).pull(np.array([9, 2, 9, 0])), [9, 2, 9, 0])


def a_pull_is_a_copy(make: Make) -> None:
    store = make()
    pulled = store.pull(EVERYTHING)
    store.push(EVERYTHING, np.ones(SIZE))
    _expect(pulled, np.zeros(SIZE))
    pulled[:] = 5
    _expect(store.pull(EVERYTHING), np.ones(SIZE))


def a_slice_stands_for_its_indices(make: Make) -> None:
    store, expected = _counting(make), np.arange(SIZE, dtype=float)
    for keys in (slice(3, 8), slice(None, 4), slice(SIZE - 2, None), slice(1, 20, 3)):
        store.push(keys, expected[keys].copy())
        expected[keys] *= 2
        _expect(store.pull(keys), expected[keys])
    _expect(store.pull(slice(None)), expected)


def no_keys_is_no_error(make: Make) -> None:
    store = make()
    for keys in (np.empty(0, np.int64), slice(4, 4)):
        store.push(keys, np.empty(0))
        _expect(store.pull(keys), [])


def pushing_minus_a_value_leaves_exactly_zero(make: Make) -> None:
    store = make()
    for seed in range(2):
        store.push(EVERYTHING, np.random.default_rng(seed).lognormal(0, 10, SIZE))
    store.push(EVERYTHING, -store.pull(EVERYTHING))
    _expect(store.pull(EVERYTHING), np.zeros(SIZE))


def a_key_out_of_range_raises_and_changes_nothing(make: Make) -> None:
    store = make()
    for keys in OUT_OF_RANGE:
        given = keys if isinstance(keys, slice) else np.array(keys)
        _expect_error(IndexError, store.pull, given)
        _expect_error(IndexError, store.push, given, np.ones(2))
    _expect(store.pull(EVERYTHING), np.zeros(SIZE))


def a_wrong_number_of_deltas_raises_and_changes_nothing(make: Make) -> None:
    store = make()
    for count in (2, 4):
        _expect_error(ValueError, store.push, np.arange(3), np.ones(count))
    _expect(store.pull(EVERYTHING), np.zeros(SIZE))


def threads_lose_no_push(make: Make) -> None:
    store, n_threads, n_pushes, repeats = make(), 4, 25, 8
    keys, start = np.tile(np.arange(SIZE), repeats), Barrier(n_threads)

    def work(_: int) -> None:
        start.wait()
        for _ in range(n_pushes):
            store.push(keys, np.ones(len(keys)))
            store.push(EVERYTHING, np.ones(SIZE))
            store.pull(EVERYTHING)

    with ThreadPoolExecutor(n_threads) as threads:
        list(threads.map(work, range(n_threads)))
    _expect(store.pull(EVERYTHING), np.full(SIZE, n_threads * n_pushes * (repeats + 1)))


RULES = (
    a_new_store_holds_zeros,
    two_stores_are_independent,
    a_push_adds,
    a_repeated_key_gets_every_delta,
    a_pull_keeps_the_order_of_its_keys,
    a_pull_is_a_copy,
    a_slice_stands_for_its_indices,
    no_keys_is_no_error,
    pushing_minus_a_value_leaves_exactly_zero,
    a_key_out_of_range_raises_and_changes_nothing,
    a_wrong_number_of_deltas_raises_and_changes_nothing,
    threads_lose_no_push,
)


def _counting(make: Make) -> Any:
    """A store whose values are their keys."""
    store = make()
    store.push(np.arange(SIZE), np.arange(SIZE, dtype=float))
    return store


def _expect(pulled: Any, expected: Any) -> None:
    if not isinstance(pulled, np.ndarray):
        raise AssertionError(f"pull gave a {type(pulled).__name__}, not a NumPy array")
    if not np.array_equal(pulled, expected):
        with np.printoptions(threshold=8):
            raise AssertionError(f"pull gave {pulled}, not {np.asarray(expected)}")


def _expect_error(kind: type[Exception], method: Callable[..., Any], *arguments: Any) -> None:
    try:
        method(*arguments)
    except kind:
        return
    raise AssertionError(f"{method.__name__}{arguments} raised no {kind.__name__}")
