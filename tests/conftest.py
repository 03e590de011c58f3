import gzip
import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def _folder():
    folder = os.environ.get("SHMTUNE_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("SHMTUNE_TEST_DATA names no folder of public tables")
    return Path(folder)


def _with_categories(frame, target):
    y = frame.pop(target)
    text = frame.select_dtypes(exclude="number").columns
    return frame.astype(dict.fromkeys(text, "category")), y


@cache
def _frame(name):
    import pandas as pd

    if name == "adult":
        frame = pd.read_csv(_folder() / "adult.data.gz", skipinitialspace=True, na_values="?")
        X, y = _with_categories(frame, "target")
        return X, (y == ">50K").to_numpy(int)
    if name == "bank":
        X, y = _with_categories(pd.read_csv(_folder() / "bank-full.csv.gz", sep=";"), "y")
        return X, (y == "yes").to_numpy(int)
    X, y = _with_categories(pd.read_csv(_folder() / "housing.csv.gz"), "median_house_value")
    return X, y.to_numpy()


@cache
def _table(name):
    import pandas as pd
    from scipy.io import loadmat
    from sklearn.datasets import load_svmlight_file

    if name in ("adult", "housing", "bank"):
        X, y = _frame(name)
        codes = {c: X[c].cat.codes.replace(-1, np.nan) for c in X.select_dtypes("category")}
        return X.assign(**codes).to_numpy(float), y
    if name == "casp":
        table = pd.read_csv(_folder() / "CASP.csv.gz").to_numpy()
        return table[:, 1:], table[:, 0]
    if name == "letter":
        frame = pd.read_csv(_folder() / "letter-recognition.data.gz", header=None)
        return frame.iloc[:, 1:].to_numpy(), np.unique(frame[0].to_numpy(), return_inverse=True)[1]
    if name == "isolet":
        with gzip.open(_folder() / "isolet5.mat.gz") as file:
            arrays = loadmat(file)
        return arrays["fea"], arrays["gnd"].ravel().astype(int) - 1
    X, y = load_svmlight_file(_folder() / f"{name}.gz")
    return X, (y > 0).astype(int)


@pytest.fixture
def real_table():
    return _table


@pytest.fixture
def real_frame():
    return _frame
