import datetime
from collections import namedtuple

import joblib
import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pytest
import scipy.sparse as sp
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_array_equal

from shmtune.memory import SharedObject, share, shared_object
from shmtune.versions import version_of

seeded = settings(
    derandomize=True, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)


def through_shared_object(obj):
    with SharedObject(obj) as shared_object:
        return shared_object.ticket.open()


def lent(obj):
    return through_shared_object(share(obj))


trips = pytest.mark.parametrize("trip", [share, through_shared_object, lent])


def copied_bytes(obj):
    """How much of `obj` a shared object has to copy, because it is not in shared memory."""
    with SharedObject(obj) as shared_object:
        return shared_object.ticket.table.offset


@st.composite
def arrays_and_views(draw):
    """An array of random bytes, and a function that slices and transposes one of its shape."""
    dtype = np.dtype(draw(st.sampled_from(["u1", ">i4", "f4", "c16", "M8[ns]", "S3", "u1,f8"])))
    shape = draw(hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=6))
    noise = np.random.default_rng(draw(st.integers(0, 99))).bytes(6**4 * dtype.itemsize)
    array = np.ndarray(shape, dtype, noise).copy(draw(st.sampled_from("CF")))
    index = (*(draw(st.just(slice(None)) | st.slices(side)) for side in shape), ...)
    axes = draw(st.permutations(range(len(shape))))
    return array, lambda whole: whole[index].transpose(axes)


def assert_same_array(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()
    assert actual.flags.writeable


@seeded
@given(arrays_and_views(), st.sampled_from([1, 40, 1 << 20]))
def test_a_copied_view_has_the_bytes_and_layout_of_numpys_own_copy(case, block):
    array, view = case
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shared_object, "_BLOCK", block)
        actual = through_shared_object(view(array))
    expected = view(array).copy("K")
    assert_same_array(actual, expected)
    assert actual.flags.c_contiguous == expected.flags.c_contiguous
    assert actual.flags.f_contiguous == expected.flags.f_contiguous


@seeded
@given(arrays_and_views())
def test_any_view_of_a_shared_array_is_lent(case):
    array, view = case
    with SharedObject(view(share(array))) as shared_object:
        assert shared_object.ticket.payload.offset == 0
        assert_same_array(shared_object.ticket.open(), view(array))


@trips
@pytest.mark.parametrize(
    "array",
    [
        np.array([[1, "a"], [None, (2, 3)]], object, order="F"),
        np.array(["a", "a rather longer string"], np.dtypes.StringDType()),
        np.broadcast_to(np.arange(3), (4, 3)),
        np.array([(1, 2.0), (3, 4.0)], "u1,f8")["f1"],
        np.rec.array([(1, 2.0)], names="a,b"),
        np.zeros(3, []),
    ],
    ids=["object", "string", "broadcast", "field", "records", "no fields"],
)
def test_unusual_arrays_come_back_equal_and_writable(trip, array):
    actual = trip(array)
    assert type(actual) is type(array) and actual.flags.writeable
    assert (actual.dtype, actual.tolist()) == (array.dtype, array.tolist())


def test_an_unaligned_field_of_a_shared_array_is_lent():
    records = share(np.array([(1, 2.0), (3, 4.0)], "u1,f8"))
    assert through_shared_object(records["f1"]).tolist() == [2.0, 4.0]


def test_a_shared_memmap_leaves_its_file_and_still_suits_joblib(tmp_path):
    np.save(tmp_path / "X.npy", np.asfortranarray(np.arange(2e5).reshape(-1, 4)))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    shared = share(mapped)
    shared[0] = -1
    assert type(shared) is np.memmap and shared.flags.f_contiguous
    assert mapped[0, 0] == 0 and copied_bytes(shared) < 1000
    joblib.dump(shared, tmp_path / "again")
    assert_array_equal(joblib.load(tmp_path / "again"), shared)


@trips
@pytest.mark.parametrize("mask", [np.ma.nomask, np.eye(100, dtype=bool)], ids=["none", "some"])
def test_a_masked_array_keeps_its_mask_and_fill_value(trip, mask):
    array = np.ma.array(np.ones((100, 100), order="F"), mask=mask, fill_value=-9, hard_mask=True)
    actual = trip(array)
    assert_array_equal(actual.filled(), array.filled())
    assert actual.fill_value == -9 and actual.hardmask and actual.flags.f_contiguous
    assert copied_bytes(share(array)) < 1000


@trips
@pytest.mark.parametrize(
    "kind", [sp.csr_matrix, sp.csr_array, sp.csc_array, sp.coo_array, sp.bsr_array, sp.lil_matrix]
)
def test_sparse_matrices_keep_their_format(trip, kind):
    matrix = kind(sp.random(40, 30, 0.2, dtype=np.float32, random_state=0))
    actual = trip(matrix)
    assert type(actual) is kind
    assert_array_equal(actual.toarray(), matrix.toarray(), strict=True)


def test_scipy_does_not_copy_a_shared_matrix_when_it_checks_it():
    matrix = share(sp.random(400, 300, 0.2, "csr", random_state=0))
    matrix.check_format()
    assert copied_bytes(sp.csr_array(matrix)) < 1000


def mixed_frame(n):
    rng = np.random.default_rng(0)
    words = rng.choice(["ant", "bee", None], n)
    days = pd.date_range("2020-01-01", periods=n, tz="Europe/Paris")
    columns = {
        "float": rng.random(n, np.float32),
        "category": pd.Categorical(words, ["bee", "ant", "unused"], ordered=True),
        "str": pd.array(words, "str" if version_of(pd) >= (3, 0) else "string[pyarrow_numpy]"),
        "string": pd.array(words, "string[pyarrow]"),
        "nullable": pd.array([None, *range(n - 1)], "Int32"),
        "arrow": pd.array([None, *range(n - 1)], "int64[pyarrow]"),
        "zoned": days,
        7: days - days[0],
    }
    return pd.DataFrame(columns, index=pd.Index(rng.permutation(n), name="row"))


@trips
@pytest.mark.parametrize("rows", [slice(None), slice(3, 6), slice(None, None, -2), slice(0)])
def test_a_pandas_frame_keeps_dtypes_names_and_index(trip, rows):
    frame = mixed_frame(50).assign(object=[(1, 2)] * 50).iloc[rows]
    pd.testing.assert_frame_equal(trip(frame), frame, check_exact=True)
    pd.testing.assert_series_equal(trip(frame["str"]), frame["str"])


def test_every_column_of_a_shared_pandas_frame_is_lent_and_writable():
    frame = share(mixed_frame(20_000))
    assert copied_bytes(frame) < 5000
    opened = through_shared_object(frame)
    opened.iloc[0] = opened.iloc[1]
    pd.testing.assert_frame_equal(frame, mixed_frame(20_000))


def test_a_few_rows_do_not_bring_their_whole_string_column():
    assert copied_bytes(mixed_frame(20_000)["str"].iloc[:5]) < 5000


@trips
@pytest.mark.parametrize("order", "CF")
def test_a_frame_gives_estimators_the_same_layout(trip, order):
    frame = pd.DataFrame(np.ones((6, 4), order=order), copy=False)
    assert np.asarray(trip(frame)).strides == np.asarray(frame).strides


POLARS_COLUMNS = [
    pl.Series("", [1.5, None, 3.0], pl.Float32),
    pl.Series("string", ["a", None, "longer than an inline view"]),
    pl.Series("category", ["b", "a", None], pl.Categorical),
    pl.Series("enum", ["b", "a", None], pl.Enum(["z", "b", "a"])),
    pl.Series("time", [datetime.datetime(2020, 1, 1)] * 3).dt.replace_time_zone("Asia/Tokyo"),
    pl.Series("list", [[1], [], None]),
]


@trips
@pytest.mark.parametrize(
    "frame",
    [
        pl.select(POLARS_COLUMNS),
        pl.select(POLARS_COLUMNS)[1:],
        pl.select(POLARS_COLUMNS).clear(),
        pl.concat([pl.select(POLARS_COLUMNS)] * 2, rechunk=False),
        pl.DataFrame({"wide": [2**100]}, {"wide": pl.Int128}),
    ],
    ids=["mixed", "sliced", "no rows", "chunked", "not in Arrow"],
)
def test_a_polars_frame_keeps_dtypes_and_names(trip, frame):
    polars.testing.assert_frame_equal(trip(frame), frame, check_exact=True)
    for column in frame:
        polars.testing.assert_series_equal(trip(column), column, check_exact=True)


def test_a_shared_polars_frame_is_lent():
    frame = pl.DataFrame({"x": np.arange(1e4), "text": [f"{n:020}" for n in range(10_000)]})
    assert copied_bytes(share(frame)) < 2000


def test_a_polars_object_column_is_refused_and_not_sent_as_pointers():
    with pytest.raises(Exception, match=r"(?i)object"):
        share(pl.Series([object()], dtype=pl.Object))


def test_a_container_takes_one_segment_which_goes_with_its_last_array(held):
    Pair = namedtuple("Pair", "X y")
    shared = share({"pair": Pair(np.ones((9, 2)), np.arange(9)), "more": [np.ones(3)] * 50})
    assert type(shared["pair"]) is Pair
    assert len(held()) <= 3  # a descriptor, a map, and the map's own descriptor
    y = shared["pair"].y
    del shared
    assert y.sum() == 36
    del y
    assert not held()


def test_sharing_twice_copies_once():
    once = share(np.zeros(10))
    share(once)[0] = 1
    assert once[0] == 1


def test_sharing_an_instance_leaves_its_class_alone(script):
    code = """
        from shmtune.memory import share

        class Table:
            def factor(self):
                return FACTOR

        FACTOR = 1
        table = share(Table())
        FACTOR = 2
        print(type(table) is Table, table.factor())
    """
    assert script(code) == "True 2"


def test_the_bottom_layers_import_no_heavy_library(script):
    code = """
        import sys, shmtune.memory, shmtune.workers.machine, shmtune.workers.ring
        print({"numba", "pandas", "polars", "pyarrow", "scipy", "sklearn"} & set(sys.modules))
    """
    assert script(code) == "set()"
