"""Public files as their makers wrote them, against pandas and scikit-learn."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.datasets import load_svmlight_file

from shmtune import load_dataset

FOLDER = Path(os.environ.get("SHMTUNE_TEST_DATA") or "/nonexistent")
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="SHMTUNE_TEST_DATA names no folder")

TABLES = {
    "adult.data.gz": {"skipinitialspace": True},
    "adult.test.gz": {"skipinitialspace": True},
    "adult_test.csv.gz": {},
    "bank-full.csv.gz": {"sep": ";"},
    "CASP.csv.gz": {"header": 0, "names": ["RMSD", *(f"F{n}" for n in range(1, 10))]},
    "facebook_edges.csv.gz": {},
    "facebook_target.csv.gz": {"converters": {"page_name": str.strip}},
    "housing.csv.gz": {},
    "letter-recognition.data.gz": {"names": list(map(str, range(17)))},
    "toy.csv": {},
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", TABLES)
def test_a_table_needs_no_option(name):
    expected = pd.read_csv(FOLDER / name, **TABLES[name])
    expected = expected.astype(dict.fromkeys(expected.select_dtypes("str"), "category"))
    assert_frame_equal(load_dataset(FOLDER / name)[0], expected, check_exact=True)


@pytest.mark.parametrize("name", ["a9a.gz", "a9a.t.gz"])
def test_a9a(name):
    (X, y), (X_peer, y_peer) = load_dataset(FOLDER / name), load_svmlight_file(FOLDER / name)
    assert (X.shape, X.nnz, (X_peer != X).nnz) == (X_peer.shape, X_peer.nnz, 0)
    assert_array_equal(y, y_peer)


def test_the_adult_tfrecord_equals_its_csv_twin():
    X, y = load_dataset(FOLDER / "adult_test.recordio.gz", target="income")
    X_twin, y_twin = load_dataset(FOLDER / "adult_test.csv.gz", target="income")
    assert_frame_equal(X, X_twin.sort_index(axis=1))
    assert y.equals(y_twin)
    assert X.isna().any(axis=1).sum() == 753


@pytest.mark.parametrize("name", ["toy.tfe-tfrecord@2", "toy.nocompress-tfe-tfrecord@*"])
def test_the_toy_shards_equal_their_csv_twin(name):
    X, twin = load_dataset(FOLDER / name)[0], load_dataset(FOLDER / "toy.csv")[0]
    assert sorted(X) == sorted(twin)
    for column in twin:
        if column.startswith("Cat_set"):  # lower case in the records
            twin[column] = twin[column].cat.rename_categories(str.lower)
        found, expected = (np.asarray(frame[column], object) for frame in (X, twin))
        assert pd.Series(found).fillna("").tolist() == pd.Series(expected).fillna("").tolist()


def test_a_matlab_file_is_named():
    with pytest.raises(ValueError, match="is a MATLAB file"):
        load_dataset(FOLDER / "isolet5.mat.gz")
