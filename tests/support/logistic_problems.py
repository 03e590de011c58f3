"""Seeded problems for `LogisticRegression`, and a comparison of fitted models."""

from collections import Counter
from contextlib import contextmanager

import numpy as np
from recording_warnings import recorded_warnings
from scipy import sparse

from shmtune.logistic.sklearn_private import HAS_MULTI_CLASS


def penalty(l1_ratio):
    """Return the parameters by which the installed scikit-learn asks for this penalty."""
    if not HAS_MULTI_CLASS:
        return {"l1_ratio": l1_ratio}
    name = {0: "l2", 1: "l1"}.get(l1_ratio)
    return {"penalty": name} if name else {"penalty": "elasticnet", "l1_ratio": l1_ratio}


def both_penalties(prefix=""):
    """Return a grid of the L2 and the L1 penalty."""
    ((name, first),) = penalty(0).items()
    return {prefix + name: [first, penalty(1)[name]]}


def rows_of(seed, form="dense", dtype=np.float64, n_classes=2, n_rows=150):
    """Return numbers and one-hot columns, some of them rare, and classes that depend on them."""
    random = np.random.default_rng(seed)
    levels = np.minimum(random.geometric(0.35, (n_rows, 2)), 9) - 1
    X = np.column_stack([random.standard_t(4, (n_rows, 3)), *np.eye(9)[levels.T]])
    signal = X @ random.standard_normal((X.shape[1], n_classes))
    y = (signal + 2 * random.gumbel(size=signal.shape)).argmax(axis=1)
    y[:n_classes] = range(n_classes)
    return FORMS[form](X.astype(dtype)), y


def _unsorted(X):
    X = sparse.csr_matrix(X[:, ::-1])
    return sparse.csr_matrix((X.data, X.shape[1] - 1 - X.indices, X.indptr), X.shape)


def _with_empty_rows(X):
    return sparse.csr_array(X * (np.arange(len(X)) % 7 > 0)[:, None])


FORMS = {
    "dense": np.asarray,
    "sparse": sparse.csr_array,
    "unsorted": _unsorted,
    "empty rows": _with_empty_rows,
}


@contextmanager
def counting_warnings():
    """Leave in the counter how often each kind of warning has come with each text."""
    counts = Counter()
    with recorded_warnings() as caught:
        yield counts
    texts = ((each.category, str(each.message)) for each in caught)
    # Before 1.7.1, scikit-learn passes SciPy an option that is deprecated. Our solver does not.
    counts.update(each for each in texts if "`iprint` options" not in each[1])


def assert_same_model(ours, theirs):
    assert vars(ours).keys() == vars(theirs).keys()
    for name, expected in vars(theirs).items():
        if name.endswith("_"):
            found = getattr(ours, name)
            assert type(found) is type(expected), name
            np.testing.assert_array_equal(found, expected, f"{name} of {theirs}", strict=True)
