import copy
import os
import pickle
import threading
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.base import clone

from shmtune.memory import SharedObject
from shmtune.memory.store import ParameterStore, SharedParameterStore

ALL = slice(None)


class DictStore(ParameterStore):
    """Shares nothing with the default."""

    def __init__(self, size, dtype):
        self.size, self.dtype = size, dtype
        self.values, self.lock = defaultdict(dtype.type), threading.Lock()

    def listed(self, keys):
        if isinstance(keys, slice):
            keys = range(keys.start or 0, keys.stop or self.size, keys.step or 1)
        keys = np.asarray(keys).tolist()
        if not all(0 <= key < self.size for key in keys):
            raise IndexError(keys)
        return keys

    def pull(self, keys):
        with self.lock:
            return np.array([self.values[key] for key in self.listed(keys)], self.dtype)

    def push(self, keys, deltas):
        pairs = list(zip(self.listed(keys), np.asarray(deltas, self.dtype), strict=True))
        with self.lock:
            for key, delta in pairs:
                self.values[key] += delta


@pytest.mark.parametrize("kind", [SharedParameterStore, DictStore])
def test_the_contract_holds(kind):
    assert ParameterStore.check(kind) is None


class DropsRepeats(SharedParameterStore):
    def push(self, keys, deltas):
        self.pull(keys)
        self._values[keys] += deltas


class LendsItsMemory(SharedParameterStore):
    def pull(self, keys):
        super().pull(keys)
        return self._values[keys]


class WrapsAround(SharedParameterStore):
    def push(self, keys, deltas):
        super().push(keys if isinstance(keys, slice) else np.mod(keys, self.size), deltas)


class Races(SharedParameterStore):
    def push(self, keys, deltas):
        before = self.pull(ALL)
        super().push(keys, deltas)
        after = self.pull(ALL)
        threading.Event().wait(1e-4)  # lets another thread in
        self._values[:] = before + (after - before)


@pytest.mark.parametrize(
    ("kind", "rule"),
    [
        (DropsRepeats, "a repeated key gets every delta"),
        (LendsItsMemory, "a pull is a copy"),
        (WrapsAround, "a key out of range raises"),
        (Races, "threads lose no push"),
    ],
)
def test_the_contract_names_the_rule_that_a_store_breaks(kind, rule):
    with pytest.raises(AssertionError, match=rule):
        ParameterStore.check(kind)


@given(
    st.sampled_from(["float32", "float64", "int32", "int64"]),
    st.lists(st.tuples(st.integers(0, 9), st.integers(-99, 99)), max_size=40),
)
def test_a_push_equals_add_at(dtype, pairs):
    keys, deltas = np.array(pairs, int).reshape(-1, 2).T  # both strided
    store, expected = SharedParameterStore(10, dtype), np.zeros(10, dtype)
    store.push(keys, deltas)
    np.add.at(expected, keys, deltas)
    assert_array_equal(store.pull(ALL), expected, strict=True)


@given(*[st.none() | st.integers(0, 9)] * 2, st.sampled_from([None, 1, 3, -1, -4]))
def test_a_slice_means_what_it_does_to_numpy(start, stop, step):
    keys = slice(start, stop, step)
    store, expected = SharedParameterStore(10), np.arange(10.0)
    store.push(range(10), expected)
    store.push(keys, 0.5)
    expected[keys] += 0.5
    assert_array_equal(store.pull(keys), expected[keys])
    assert_array_equal(store.pull(ALL), expected)


@pytest.mark.parametrize(
    ("keys", "deltas", "error"),
    [
        ([0, 4], 1, IndexError),
        (np.array([0, 2**63], np.uint64), 1, IndexError),
        (np.append(np.zeros(300_000, int), 4), 1, IndexError),
        (slice(-2, None), 1, IndexError),
        (slice(4, None, -1), 1, IndexError),
        (range(5), 1, IndexError),
        ([0.0], 1, TypeError),
        ([True, False, True, True], 1, TypeError),
        ([[0]], 1, ValueError),
        ([0, 1], [1], ValueError),
        ([0], [0.5], TypeError),
        ([0], ["1"], TypeError),
        ([0, 1], [1, 2**31], OverflowError),
    ],
)
def test_a_bad_push_raises_and_changes_nothing(keys, deltas, error):
    store = SharedParameterStore(4, "int32")
    with pytest.raises(error):
        store.push(keys, deltas)
    assert not store.pull(ALL).any()


def test_a_nan_hides_no_delta_that_is_too_large():
    with pytest.raises(OverflowError):
        SharedParameterStore(2, "float32").push([0, 1], [np.nan, 1e300])


def test_a_bad_size_or_dtype_is_named():
    with pytest.raises(ValueError, match="-1 values"):
        SharedParameterStore(-1)
    with pytest.raises(TypeError, match="float16"):
        SharedParameterStore(1, "float16")


def test_fifty_million_values():
    store = SharedParameterStore(50_000_000, "float32")
    store.push(slice(49_000_000, None), np.arange(1_000_000))
    assert store.pull([0, 49_600_000, 49_999_999]).tolist() == [0, 600_000, 999_999]


def test_two_processes_lose_no_push(elsewhere):
    def hammer(ticket):
        store = ticket.open(private=False)
        for _ in range(50):
            store.push(np.zeros(20_000, int), 1)
        store.push([1], 1)

    store, pushes = SharedParameterStore(2), 0
    with SharedObject(store) as shared_object:
        other = threading.Thread(target=elsewhere, args=(hammer, shared_object.ticket))
        other.start()
        while other.is_alive():
            store.push(np.zeros(20_000, int), 1)
            pushes += 1
    assert store.pull(ALL).tolist() == [(50 + pushes) * 20_000, 1]


def through_a_private_shared_object(store):
    with SharedObject(store) as shared_object:
        return shared_object.ticket.open()


@pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s)), through_a_private_shared_object],
)
def test_a_copy_is_independent_and_can_be_shared_in_turn(duplicate):
    store = SharedParameterStore(2)
    store.push([0], [1])
    other = duplicate(store)
    with SharedObject(other) as shared_object:
        shared_object.ticket.open(private=False).push([1], [2])
    assert (store.pull(ALL).tolist(), other.pull(ALL).tolist()) == ([1, 0], [1, 2])


def test_a_clone_is_new_or_refused():
    store = SharedParameterStore(2, "float32")
    store.push([0], [1])
    assert_array_equal(clone(store).pull(ALL), np.zeros(2, "float32"), strict=True)
    with pytest.raises(TypeError, match="each other's weights"):
        clone(DictStore(2, np.dtype(float)))


@pytest.mark.parametrize("size", [0, 300_000])
def test_a_saved_store_is_plain_npy(size, tmp_path):
    store, values = SharedParameterStore(size, "float32"), np.arange(size, dtype="float32")
    store.push(ALL, values)
    store.save(tmp_path / "weights")
    assert os.listdir(tmp_path) == ["weights"]
    assert_array_equal(np.load(tmp_path / "weights"), values, strict=True)
    loaded = SharedParameterStore.load(tmp_path / "weights")
    assert_array_equal(loaded.pull(ALL), values, strict=True)


def test_a_save_keeps_the_files_mode_and_names_a_bad_path(tmp_path):
    store, path = SharedParameterStore(3), tmp_path / "weights.npy"
    path.touch(0o600)
    store.save(path)
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(FileNotFoundError, match=r"missing/weights\.npy"):
        store.save(tmp_path / "missing" / "weights.npy")
    with pytest.raises(IsADirectoryError, match="Name a file"):
        store.save(tmp_path)


def test_a_save_that_runs_out_of_room_leaves_the_old_file(tmp_path, script):
    np.save(tmp_path / "weights.npy", [7.0])
    printed = script(f"""
        import resource, sys
        from shmtune.memory.store import SharedParameterStore
        store = SharedParameterStore(100_000)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        try:
            store.save("{tmp_path}/weights.npy")
        except OSError as error:
            print(error.strerror, "numba" in sys.modules)
    """)
    assert printed == "File too large False"
    assert os.listdir(tmp_path) == ["weights.npy"]
    assert np.load(tmp_path / "weights.npy").tolist() == [7]


def test_a_file_that_is_no_vector_is_named(tmp_path):
    path = tmp_path / "weights.npy"
    np.save(path, np.zeros((30, 2)))
    with pytest.raises(ValueError, match=r"shape \(30, 2\)"):
        SharedParameterStore.load(path)
    os.truncate(path, 200)
    with pytest.raises(ValueError, match="not a whole"):
        SharedParameterStore.load(path)
