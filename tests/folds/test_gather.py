import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from shmtune.folds.gather import gathered


@settings(max_examples=60)
@given(
    shape=st.tuples(st.integers(1, 150), st.integers(1, 9)),
    dtype=st.sampled_from(["f4", "f8", "i8", "?", ">f4"]),
    layout=st.sampled_from([np.ascontiguousarray, np.asfortranarray, lambda X: X[::-1, ::2]]),
    seed=st.integers(0, 100),
)
def test_gather_equals_fancy_indexing(shape, dtype, layout, seed):
    random = np.random.default_rng(seed)
    matrix = layout((random.random(shape) * 3).astype(int).astype(dtype))
    rows = random.integers(len(matrix), size=random.integers(200))
    assert_array_equal(gathered(matrix, rows), matrix[rows], strict=True)
