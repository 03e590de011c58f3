"""Histories of searches that never ran, for the tests of reports."""

import numpy as np

from shmtune.report.history import Fits, History


def history(table, params=None, n_workers=2, metric="score", **others):
    """`table` has a score or a status for each candidate and split. A fit ends every second."""
    cells = [cell for row in table for cell in row]
    n_splits, places = len(table[0]) if table else 0, np.arange(len(cells))
    status = np.array([cell if isinstance(cell, str) else "ok" for cell in cells], object)
    fits = Fits(
        candidate=places // max(n_splits, 1),
        split=places % max(n_splits, 1),
        status=status,
        scores={metric: np.array([np.nan if isinstance(c, str) else c for c in cells], float)},
        error=np.where(status == "failed", "ValueError: no", None),
        method=np.full(len(cells), "plain", object),
        worker=places % n_workers,
        seconds=np.ones(len(cells)),
        ended=places + 1.0,
        n_rounds=np.full(len(cells), np.nan),
    )
    return History(
        **{"title": "Search", "resources": np.full(len(table), np.nan)} | others,
        params=params or [{"k": row} for row in range(len(table))],
        n_splits=n_splits,
        fits=fits,
    )
