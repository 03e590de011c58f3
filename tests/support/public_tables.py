"""Public tables (UCI, StatLib, LIBSVM), read from a folder outside the project."""

import gzip
from functools import cache

import numpy as np
import pandas as pd
from scipy.io import loadmat
from sklearn.datasets import load_svmlight_file


def _with_categories(frame, target):
    y = frame.pop(target)
    text = frame.select_dtypes(exclude="number").columns
    return frame.astype(dict.fromkeys(text, "category")), y


@cache
def frame_of(folder, name):
    """adult, bank or housing, with its text as category columns."""
    if name == "adult":
        frame = pd.read_csv(folder / "adult.data.gz", skipinitialspace=True, na_values="?")
        X, y = _with_categories(frame, "target")
        return X, (y == ">50K").to_numpy(int)
    if name == "bank":
        X, y = _with_categories(pd.read_csv(folder / "bank-full.csv.gz", sep=";"), "y")
        return X, (y == "yes").to_numpy(int)
    X, y = _with_categories(pd.read_csv(folder / "housing.csv.gz"), "median_house_value")
    return X, y.to_numpy()


@cache
def table_of(folder, name):
    """Those three, casp, letter, isolet or a9a, all numeric."""
    if name in ("adult", "housing", "bank"):
        X, y = frame_of(folder, name)
        codes = {c: X[c].cat.codes.replace(-1, np.nan) for c in X.select_dtypes("category")}
        return X.assign(**codes).to_numpy(float), y
    if name == "casp":
        table = pd.read_csv(folder / "CASP.csv.gz").to_numpy()
        return table[:, 1:], table[:, 0]
    if name == "letter":
        frame = pd.read_csv(folder / "letter-recognition.data.gz", header=None)
        return frame.iloc[:, 1:].to_numpy(), np.unique(frame[0].to_numpy(), return_inverse=True)[1]
    if name == "isolet":
        with gzip.open(folder / "isolet5.mat.gz") as file:
            arrays = loadmat(file)
        return arrays["fea"], arrays["gnd"].ravel().astype(int) - 1
    X, y = load_svmlight_file(folder / f"{name}.gz")
    return X, (y > 0).astype(int)
