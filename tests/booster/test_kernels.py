"""Kernels whose mistakes would be too rare for whole fits to show."""

import numpy as np
import pytest
import twin
from numpy.testing import assert_array_equal

from shmtune.booster import codes, routing
from shmtune.booster.builds import FUSES
from shmtune.booster.exponential import write_exponentials
from shmtune.booster.fusing import multiply_add
from shmtune.booster.sorting import sort_order
from shmtune.booster.xgboost import cuts, sampling
from shmtune.compiled.jit import entry


@entry
def exponentials(values, out):
    write_exponentials(values, out)


@entry
def shuffle(engine, seed, items, older):
    sampling._seed(engine, seed)
    sampling._shuffle(engine, items, older)


@entry
def sort(keys, order):
    sort_order(keys, order)


@entry
def multiplied_and_added(a, b, c):
    return multiply_add(a, b, c)


@entry
def divide(rows, packed, bits, goes_left, out):
    return routing.divide(rows, packed, bits, (1 << bits) - 1, goes_left, out)


@pytest.mark.parametrize("bits", [9, 16])
@pytest.mark.parametrize("n_rows", [1, 7, 8, 9, 1003])
def test_rows_are_divided_by_packed_codes_as_by_plain_ones(bits, n_rows):
    random = np.random.default_rng(n_rows)
    plain = random.integers(2**bits, size=n_rows, dtype=np.uint16)
    packed = np.full(-(-n_rows * bits // 8) + 1, 255, np.uint8)
    codes._pack(plain, bits, packed)
    assert packed[-1] == 255  # the next column's
    rows = random.permutation(n_rows).astype(np.uint32)
    goes_left, out = random.integers(2, size=2**bits, dtype=np.uint8), np.empty_like(rows)
    n_left = divide(rows, packed, bits, goes_left, out)
    assert_array_equal(np.sort(out[:n_left]), np.flatnonzero(goes_left[plain]))
    assert_array_equal(np.sort(out[n_left:]), np.flatnonzero(1 - goes_left[plain]))


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_a_product_is_rounded_before_it_is_added_except_on_arm(kind):
    step = np.finfo(kind).eps
    found = multiplied_and_added(kind(1) + step, kind(1) - step, kind(-1))
    assert found == (-step * step if FUSES else 0)


def test_exponentials_are_the_c_librarys():
    random = np.random.default_rng(0)
    edges = [0, 88.7, 89, -87.4, -104, -1e30, np.inf, -np.inf, np.nan]
    values = np.r_[random.normal(0, 5, 400_000), random.uniform(-110, 90, 50_000), edges]
    values = values.astype(np.float32)
    out = np.empty_like(values)
    exponentials(values, out)
    assert_array_equal(out, twin.libm("expf", values))


@pytest.mark.parametrize("older", [False, True])
@pytest.mark.parametrize("size", [1, 2, 3, 10, 9001, 66000])
def test_shuffles_of_both_libraries(size, older):
    items = np.arange(size)
    shuffle(np.zeros(sampling.WORDS + 1, np.int64), 5, items, older)
    assert items.tolist() == twin.Twister(5, older).shuffled(range(size))


@pytest.mark.parametrize("size", [0, 1, 11, 500])
def test_sorting_is_stable(size):
    keys, order = np.random.default_rng(0).integers(9, size=size) / 2, np.zeros(size, np.int64)
    sort(keys, order)
    assert_array_equal(order, np.argsort(keys, kind="stable"))


@pytest.mark.parametrize("max_bin", [2, 7, 256, 1000])
@pytest.mark.parametrize("n_rows", [1, 2, 5, 257, 3000, 70_000])
def test_own_cuts_are_xgboosts(n_rows, max_bin):
    block = np.random.default_rng(n_rows).standard_normal((10, n_rows), np.float32)
    block[1], block[2], block[3] = block[1].round(), block[2].round(3), np.sort(block[3].round(3))
    block[4], block[5], block[6] = np.maximum(block[4], 1), block[5] - 9, np.exp(9 * block[6])
    block[7, block[7] < 1] = block[8] = np.nan
    theirs = cuts.xgboost_edges(block, None, max_bin)
    for ours, expected in zip(cuts.own_edges(block, max_bin), theirs, strict=True):
        assert_array_equal(ours, expected, strict=True)
