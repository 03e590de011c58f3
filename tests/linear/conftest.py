import numpy as np
import pytest
from scipy import sparse


def draw(loss="log_loss", n_rows=3000, n_features=200, nonzeros=8):
    """Rows whose features have power-law frequencies, and targets that suit the loss."""
    random = np.random.default_rng(0)
    columns = (n_features ** random.random(n_rows * nonzeros)).astype(np.int32) - 1
    indptr = np.arange(0, len(columns) + 1, nonzeros, dtype=np.int32)
    X = sparse.csr_array(
        (random.normal(0.3, 1, len(columns)), columns, indptr), (n_rows, n_features)
    )
    X.sum_duplicates()
    margins = X @ (random.normal(size=n_features) * (random.random(n_features) < 0.3)) + 0.5
    if loss == "poisson":
        return X, random.poisson(np.exp(margins / 4)).astype(float)
    noisy = margins + random.logistic(size=n_rows)
    return X, noisy if loss == "squared_error" else (noisy > 0).astype(int)


@pytest.fixture
def problem():
    return draw
