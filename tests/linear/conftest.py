import numpy as np
import pytest
from scipy import sparse

from shmtune.linear import kernel
from shmtune.linear.threads import ThreadGroup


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


@pytest.fixture
def in_turn(monkeypatch):
    """A fit's workers run one after the other, so the first takes every block of rows."""
    monkeypatch.setattr(ThreadGroup, "each", lambda _, work, items: list(map(work, items)))


@pytest.fixture(params=["in turn", "in step"])
def schedule(request, in_turn, monkeypatch):
    """The two extremes between which real threads run, each of which repeats exactly.

    In step, all workers begin a block from the same hot weights, and then all add their changes.
    """

    def in_step(rows, blocks, cursor, rule, raw, bias, own, descend=kernel.descend):
        hot, n_workers, loss = own.hot[own.used], int(rule.gain), 0.0
        for first in range(cursor[0], len(blocks), n_workers):
            seen, changes = np.append(raw[hot], bias), 0.0
            for at in range(first, min(first + n_workers, len(blocks))):
                loss += descend(rows, blocks[at : at + 1], np.zeros(1, int), rule, raw, bias, own)
                changes += np.append(raw[hot], bias) - seen
                raw[hot], bias[:] = np.split(seen, [-1])
            raw[hot], bias[:] = np.split(seen + changes, [-1])
        cursor[0] = len(blocks)
        return loss

    if request.param == "in step":
        monkeypatch.setattr(kernel, "descend", in_step)
