"""Runs one search both ways and compares all that it leaves."""

import numpy as np
from numpy.testing import assert_array_equal
from sklearn import model_selection
from threadpoolctl import threadpool_limits

import shmtune


def both(estimator, space, X, y=None, *, kind="GridSearchCV", fit=None, ours=None, **arguments):
    with threadpool_limits(1):
        theirs = getattr(model_selection, kind)(estimator, space, **arguments)
        theirs.fit(X, y, **(fit or {}))
    search = getattr(shmtune, kind)(estimator, space, **arguments, **(ours or {}))
    return search.fit(X, y, **(fit or {})), theirs


def assert_same_results(ours, theirs, atol=0):
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    for key, expected in theirs.cv_results_.items():
        if key.endswith("_time") or (atol and key.startswith("rank")):
            continue
        if key.startswith("param"):
            assert repr(ours.cv_results_[key]) == repr(expected)
        elif atol:
            np.testing.assert_allclose(ours.cv_results_[key], expected, rtol=atol, atol=atol)
        else:
            assert_array_equal(ours.cv_results_[key], expected, strict=True, err_msg=key)
    assert getattr(ours, "best_index_", None) == getattr(theirs, "best_index_", None)
